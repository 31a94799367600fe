"""Which results stay on a cluster, and what the controller needs from a backend that can leave them."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

from job_controller.core.jobs import JobSpec
from job_controller.workspace.left_results.placeholders import Placeholders
from job_controller.workspace.paths import matches

LEAVE, NEVER_LEAVE = "leave_on_cluster", "never_leave"
"""Keys of `JobSpec.options`, which only `run` sets: more patterns, and those that overrule all others."""
EVERYTHING = "*"


class RemoteResultStore(ABC):
    """A Backend may also inherit this. The methods need no controller, and are safe beside running ones."""

    @property
    @abstractmethod
    def leave_patterns(self) -> Sequence[str]:
        """From its settings."""

    @abstractmethod
    def origin(self, workspace: str) -> str:
        """Steps here see the results whose placeholders have this origin, with no transfer."""

    @abstractmethod
    def shared_folders(self, *, has_image: bool) -> Sequence[str]:
        """Where a step that asks for no folder finds what `list_files` does."""

    @abstractmethod
    def checksums(self, sizes: Mapping[str, int]) -> Mapping[str, str]:
        """Of the files at these absolute paths on the cluster, without those that have gone."""

    @abstractmethod
    def remove_deleted(self, workspace: str) -> None:
        """The left results whose placeholders are gone. This one needs a controller."""

    @abstractmethod
    def lost_results(self, wanted: Placeholders) -> Collection[bytes]:
        """Those that are sure to be gone. Raises ControllerError if that cannot be told."""

    @abstractmethod
    def download_results(
        self,
        wanted: Placeholders,
        folder: Path,
        *,
        is_retry: bool,
        abandoned: Callable[[], bool],
        progress: Callable[[str], None],
    ) -> Mapping[bytes, bytes]:
        """For each that is not lost, where in `folder` its file should now be. The caller verifies that."""


def checked_pattern(text: str) -> str:
    """In the form that `matches` reads. Raises ValueError for one that could never fit."""
    pattern = re.sub(r"^\./+", "/", text.strip())
    pattern = re.sub(r"^\*\*/(?=[^/]+/?$)", "", pattern)
    *folders, name = pattern.strip("/").split("/")
    if {"", ".", ".."} & {*folders, name} or "**" in folders or not pattern.isprintable():
        raise ValueError(
            f"{text!r} fits no path in a workspace. Write a name for any depth, like '*.root', "
            "or a path from the workspace down, like 'data/*.bin', with no '..' and no '**' within it"
        )
    return pattern


def chosen_to_leave(paths: Iterable[bytes], spec: JobSpec, patterns: Sequence[str]) -> set[bytes]:
    leave, never = [*patterns, *spec.options.get(LEAVE, ())], spec.options.get(NEVER_LEAVE, ())
    return {path for path in paths if matches(path, leave) and not matches(path, never)} if leave else set()


def from_the_top(path: str) -> list[str]:
    """The patterns for a path or glob that is relative to the workspace, whichever of the two it is."""
    if os.path.normpath(path) == ".":
        return [EVERYTHING]
    return list(dict.fromkeys((f"/{path}", "/" + re.sub(r"([*?[])", r"[\1]", path))))
