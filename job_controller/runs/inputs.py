"""The files that a reana.yaml lists as inputs, and their way into the workspace."""

import os
import re
import shutil
import stat
import sys
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from job_controller.config.yaml_models import Warn
from job_controller.config.yaml_reader import Node
from job_controller.engines.paths import OUTSIDE_INPUTS, OWN_FOLDER, input_path, relative_path
from job_controller.errors import ControllerError
from job_controller.runs.reuse.contents import file_digest
from job_controller.runs.reuse.names import folders_above, folders_holding, is_litter
from job_controller.runs.reuse.values import FOLDER
from job_controller.runs.workspaces import Workspace, is_workspace
from job_controller.workspace.left_results.placeholders import leads_to_placeholder
from job_controller.workspace.mentions import paths_named, with_targets
from job_controller.workspace.paths import outermost, parent
from job_controller.workspace.project.rule import ProjectRule
from job_controller.workspace.spellings import show_spellings, spelling_on_disk, taken_for_others
from job_controller.workspace.tree import Tree

_SETTLED_NS = 2 * 10**9
"""Until a file is this old, another write may leave its times as they are."""


class KnownInputs(NamedTuple):
    """`Inputs.contents` and `Inputs.stamps` of an earlier run."""

    contents: Mapping[str, str] = {}
    stamps: Mapping[str, int] = {}


class Inputs:
    """Links are followed, so that the workspace gets the content."""

    def __init__(
        self,
        folder: Path,
        listed: Sequence[Node],
        warn: Warn,
        needed: Collection[Path] = (),
        texts: Iterable[str] = (),
        known: KnownInputs | None = None,
    ):
        """`needed` are those that the workflow itself declares. Ignore files do not apply to them.

        `texts` are what its commands are made of.
        """
        self.folder = folder
        self._warn = warn
        self.contents: dict[str, str] = {}
        """From each path, folders before what they hold, to FOLDER or a file's digest."""
        self.stamps: dict[str, int] = {}
        """While a file has its stamp, it has that digest, and need not be read again."""
        self._known = known or KnownInputs()
        self.dates_updates = False
        """A copy that replaces another version gets the present time, for an engine that goes by mtimes."""
        self._tops = [relative_path(node, "An input") for node in listed]
        real = os.path.realpath(folder)
        declared = with_targets([*self._tops, *map(str, needed)], real)
        self._rule = ProjectRule(os.fsencode(real), declared, paths_named(map(_with_globs, texts), real))
        self._has_outside_inputs = False
        self.wanted: set[str] = set()
        """The inputs that git ignores, and those that are links."""
        self._left_out: set[str] = set()
        for node, path in zip(listed, self._tops, strict=True):
            if leads_to_placeholder(folder / path):
                cure = "`job-controller get` brings it."
                raise node.error(f"The input {folder / path} is on a cluster. {cure}")
            if not os.path.exists(folder / path):
                cure = "Write '/' between folders." if "\\" in path else "Create it, or correct the path."
                raise node.error(f"The input {(folder / path).absolute()} does not exist. {cure}")
            self.contents.update({str(above): FOLDER for above in reversed(Path(path).parents)})
            self._add(path, node.error)
        self._add_needed(needed)
        self.contents.pop(".", None)
        filled = folders_holding(self.contents) if self._left_out else set()
        held = outermost(map(os.fsencode, self._left_out - filled - self.wanted))
        self.at_home = [path + b"/" * (folder / os.fsdecode(path)).is_dir() for path in held]
        """What the listed folders hold, and is no input. A folder's path ends in a slash."""

    def source(self, path: str) -> Path:
        """The original of an input."""
        return Path("/", path.partition("/")[2]) if self._is_outside(path) else self.folder / path

    def would_hold(self, path: str) -> bool:
        """True if a file at this path beside the reana.yaml would be an input."""
        is_inside = any(path.startswith(f"{top}/") or top == "." for top in self._tops)
        return is_inside and not self.stays_at_home(path)

    def stays_at_home(self, path: str) -> bool:
        """For a file beside the reana.yaml."""
        found = self._rule.ignored(os.fsencode(path), is_folder=False)
        return bool(found and not found.is_wanted) and path not in self.contents

    def copy_to(
        self,
        workspace: Workspace,
        earlier: Mapping[str, Collection[str]],
        set_aside: Callable[[str], None],
        only: Collection[str] | None = None,
    ) -> None:
        """What is in the way is set aside, unless it is a copy that an `earlier` run made. Safe to repeat."""
        if not (wanted := [path for path in self.contents if only is None or path in only]):
            return
        for later, first in taken_for_others([*map(os.fsencode, self.contents)], str(workspace.path)).items():
            raise ControllerError(
                f"The disk of {workspace.path} takes the inputs {show_spellings(first, later)} for one name. "
                "Rename one, or choose a --workspace on another disk."
            )
        names = cache(lambda folder: set(os.listdir(bytes(workspace.path) + b"/" + folder)))
        for path in wanted:
            content, source, target = self.contents[path], self.source(path), workspace.path / path
            if is_update := os.path.lexists(target):
                if target.exists() and target.samefile(source):
                    continue
                with Tree(workspace.path) as tree:
                    other = spelling_on_disk(tree, os.fsencode(path), names(parent(os.fsencode(path))))
                if other != os.fsencode(path):  # a cluster would get that name
                    set_aside(os.fsdecode(other))
                if target.is_symlink() or (target.exists() and target.is_dir() != (content == FOLDER)):
                    set_aside(path)
            if content == FOLDER:
                target.mkdir(source.stat().st_mode & 0o777 | 0o700, exist_ok=True)  # private stays private
                continue
            if is_update and target.exists():
                found = file_digest(target) if target.is_file() else None
                if found == content:
                    continue
                if found not in earlier.get(path, ()):
                    set_aside(path)
            shutil.copy2(source, workspace.unfinished_file)
            if is_update and self.dates_updates:
                os.utime(workspace.unfinished_file)
            workspace.unfinished_file.replace(target)

    def _is_outside(self, path: str) -> bool:
        return self._has_outside_inputs and path.partition("/")[0] == OUTSIDE_INPUTS

    def _add_needed(self, needed: Collection[Path]) -> None:
        folder, listed = Path(os.path.realpath(self.folder)), set(self._tops)
        for source in sorted(needed):
            path = input_path(source, folder)
            self._has_outside_inputs |= not source.is_relative_to(folder)
            if path in self.contents and not listed.isdisjoint([".", path, *folders_above(path)]):
                continue
            self._add(path, ControllerError, filtered=False)

    def _add(self, top: str, error_with: Callable[[str], ControllerError], *, filtered: bool = True) -> None:
        try:
            self._add_tree(top, filtered)
        except OSError as error:
            cause = f"Cannot read the input {error.filename}: {error.strerror}"
            raise error_with(f"{cause}. Check its permissions.") from error

    def _add_tree(self, top: str, filtered: bool) -> None:
        waiting: list[tuple[str, frozenset[tuple[int, int]]]] = [(top, frozenset())]
        while waiting:
            path, above = waiting.pop()
            source = self.source(path)
            if path != top and is_litter(path):
                continue
            is_exempt = not filtered or (path == top and source.is_file())
            is_left_out = self._is_left_out(path, is_exempt=is_exempt, is_folder=source.is_dir())
            if is_left_out and not (source.is_dir() and self._rule.may_send_from(os.fsencode(path))):
                continue
            if source.is_symlink() and not is_left_out:
                self.wanted.add(path)
            status = source.stat() if source.exists() else source.lstat()
            identity = (status.st_dev, status.st_ino)
            if stat.S_ISREG(status.st_mode):
                self._add_file(path, status)
            elif leads_to_placeholder(source):
                self._warn(f"The input {source} is left out: it is on a cluster. Use `job-controller get`.")
            elif not stat.S_ISDIR(status.st_mode):
                self._warn(f"The input {source} is left out: it is a broken link or a special file.")
            elif identity in above:
                raise ControllerError(f"The input {source} is a link to a folder that holds it. Remove it.")
            elif path == top or not is_workspace(source):
                if not is_left_out:
                    self._add_folder(path)
                waiting += [(each, above | {identity}) for each in self._add_plain_files(path, filtered)]

    def _add_plain_files(self, folder: str, filtered: bool) -> list[str]:
        """Returns the folder's other paths, the last first. There may be very many, so it makes no Path."""
        prefix, others = "" if folder == "." else f"{folder}/", []
        with os.scandir(self.source(folder)) as listing:
            items = {item.name: item for item in listing if item.name != OWN_FOLDER}
        is_judged = not self._is_outside(folder) and self._rule.may_ignore_files_in(os.fsencode(prefix[:-1]))
        for name in () if is_litter(folder) else sorted(items):
            path, item = sys.intern(prefix + name), items.pop(name)
            if name == ".git" or not item.is_file(follow_symlinks=False) or is_litter(name):
                others.append(path)
            elif not (is_judged and self._is_left_out(path, is_exempt=not filtered, is_folder=False)):
                self._add_file(path, item.stat())
        return others[::-1]

    def _add_folder(self, path: str) -> None:
        self.contents.update(dict.fromkeys(filter(None, reversed([path, *folders_above(path)])), FOLDER))

    def _add_file(self, path: str, status: os.stat_result) -> None:
        if path in self.contents:
            return
        if (folder := path.rpartition("/")[0]) not in self.contents:
            self._add_folder(folder)
        stamp = hash((status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino))
        if (known := self._known.stamps.get(path)) == stamp:
            self.stamps[path], self.contents[path] = known, self._known.contents[path]
            return
        if status.st_ctime_ns < time.time_ns() - _SETTLED_NS:
            self.stamps[path] = stamp
        self.contents[path] = file_digest(self.source(path))

    def _is_left_out(self, path: str, *, is_exempt: bool, is_folder: bool) -> bool:
        if path == "." or self._is_outside(path):
            return False
        found = self._rule.ignored(os.fsencode(path), is_folder=is_folder)
        if found and not (found.is_wanted or is_exempt):
            self._left_out.add(path)
            return True
        if found and self.wanted.isdisjoint(folders_above(path)):
            self.wanted.add(path)
        return False


def _with_globs(text: str) -> str:
    """In a workflow, `data/{sample}.csv` stands for files as `data/*.csv` does."""
    return re.sub(r"/[^\s'\"$]*", lambda path: re.sub(r"\{\w+\}", "*", path[0]), text)
