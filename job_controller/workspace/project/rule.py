"""The one rule for what stays at home, which `run`, Session and Snakemake's plugin share."""

import os
from collections.abc import Callable, Set
from contextlib import suppress
from enum import StrEnum
from functools import cache
from typing import NamedTuple

from job_controller.workspace.paths import GIT_FOLDER, ancestors, folders_above, join, parent
from job_controller.workspace.project.ignore_files import GitIgnored, PatternFiles

MARKERS = (b"pyvenv.cfg", b"conda-meta/history", b"conda-meta", b"HEAD")
"""The first of these that an environment or a `.git` holds stands for all of it."""
_FOLDER_KEEPERS = (b".git", b".keep", b"readme")


class Reason(StrEnum):
    GIT = "git"
    REANAIGNORE = "reanaignore"
    ENVIRONMENT = "environment"
    HISTORY = "history"
    LINK = "link"

    @property
    def is_indivisible(self) -> bool:
        """Part of such a folder is of no use, and a step's files would spoil it."""
        return self in (Reason.ENVIRONMENT, Reason.HISTORY)


class Ignored(NamedTuple):
    root: bytes
    """The path itself, or the folder above it to which the reason applies."""
    reason: Reason
    is_wanted: bool = False
    """The workflow declares or names it, so it goes all the same."""


def is_environment(place: bytes) -> bool:
    return os.path.isfile(place + b"/pyvenv.cfg") or os.path.isdir(place + b"/conda-meta")


class ProjectRule:
    """Of one moment. What steps made goes too, which only the index knows."""

    def __init__(
        self, folder: bytes, declared: Set[bytes], named: Set[bytes], followed: Set[bytes] = frozenset()
    ) -> None:
        """`folder` has no links in its path. The other paths are relative to it, and need not exist.

        `followed` are links out of it that count as what they lead to. That goes only if it is wanted.
        """
        self._folder, self._declared, self._followed = folder, declared, followed
        self._named = {*named, *declared}
        self._holding_declared = folders_above(declared)
        self.holding_named = folders_above(self._named)
        self._git = GitIgnored(folder)
        self._reanaignore = PatternFiles(folder, b".reanaignore")
        self._of_folder = cache(lambda path: self._judge(path, True, False) if path else None)
        self._holds_only_ignored = cache(lambda folder: self._holds_only(folder, self._is_ignored))
        self._holds_only_links = cache(lambda folder: self._holds_only(folder, lambda _, e: e.is_symlink()))

    def ignored(self, path: bytes, *, is_folder: bool, is_link: bool = False) -> Ignored | None:
        return self._of_folder(path) if is_folder else self._judge(path, False, is_link)

    def may_ignore_files_in(self, folder: bytes) -> bool:
        """Plain ones that are not called `.git`. It spares a question for each."""
        has_lines = self._reanaignore.has_lines_for(folder)
        return has_lines or bool(self._of_folder(folder)) or self._git.may_ignore_in(folder)

    def may_send_from(self, folder: bytes) -> bool:
        """False if all that is in it stays at home."""
        found = self._of_folder(folder)
        if found is None or found.is_wanted:
            return True
        if found.reason is Reason.ENVIRONMENT:
            return False
        return folder in self.holding_named or self._reanaignore.has_exceptions(folder)

    def _judge(self, path: bytes, is_folder: bool, is_link: bool) -> Ignored | None:
        above = self._of_folder(parent(path))
        if above and above.reason is Reason.ENVIRONMENT:
            return above
        listed = self._reanaignore.lists(path, is_folder)
        if listed is False:
            return None
        if (is_folder or is_link) and is_environment(self._folder + b"/" + path):
            return Ignored(path, Reason.ENVIRONMENT)
        if above and above.reason is Reason.REANAIGNORE:
            return above
        if listed:
            return Ignored(path, Reason.REANAIGNORE)
        if above and path in self._named:
            above = above._replace(is_wanted=True)
        if above and above.reason is not Reason.LINK:
            return above
        if os.path.basename(path) == GIT_FOLDER:
            return Ignored(path, Reason.HISTORY, GIT_FOLDER in self._named or path in self._named)
        if self._git.ignores(path, is_folder):
            return Ignored(path, Reason.GIT, self._is_wanted(path))
        if path in self._followed and not above:
            return Ignored(path, Reason.LINK, path in self._holding_declared or self._wants_all_behind(path))
        return above

    def uses_link(self, path: bytes) -> bool:
        found = self._judge(path, False, True)
        if found and found.reason in (Reason.REANAIGNORE, Reason.ENVIRONMENT):
            return False
        is_let_in = self._reanaignore.lists(path, True) is False
        return is_let_in or path in self.holding_named or self._wants_all_behind(path)

    def _wants_all_behind(self, link: bytes) -> bool:
        if link in self._named or not self._declared.isdisjoint(ancestors(link)):
            return True
        return parent(link) in self._named and self._holds_only_links(parent(link))

    def _is_wanted(self, path: bytes) -> bool:
        if path in self._named or path in self._holding_declared:
            return True
        # `data/*` and `*.csv` leave the folder itself in git. To name it is to ask for its files.
        return not os.path.basename(path).startswith(b".") and any(
            folder in self._named and self._holds_only_ignored(folder) for folder in ancestors(path)
        )

    def _holds_only(self, folder: bytes, fits: Callable[[bytes, os.DirEntry[bytes]], bool]) -> bool:
        with suppress(OSError), os.scandir(self._folder + b"/" + folder) as listing:
            others = (item for item in listing if not item.name.lower().startswith(_FOLDER_KEEPERS))
            return all(fits(join(folder, item.name), item) for item in others)
        return False

    def _is_ignored(self, path: bytes, item: os.DirEntry[bytes]) -> bool:
        is_folder = item.is_dir(follow_symlinks=False)
        return self._git.ignores(path, is_folder) or (is_folder and self._holds_only_ignored(path))
