"""A step's private view of the workspace. What the step wrote ends up in TRY/out, at its usual path."""

import os
import time
from abc import ABC, abstractmethod
from typing import Callable, ClassVar, Iterable, Iterator, List, NamedTuple, Optional, Sequence

from job_controller_agent.files.disks import give_group_of, is_plain_file, write_file
from job_controller_agent.files.hashing import checksum
from job_controller_agent.files.reads import ObservedReads
from job_controller_agent.node import linux
from job_controller_agent.node.changes import (
    CTIME,
    MTIME,
    Changes,
    Listing,
    compare,
    encode_listing,
    list_tree,
    time_of,
)
from job_controller_agent.node.step import Step
from job_controller_agent.node.tree_copy import TreeCopy

_LONGEST_TICK = 2.1


class Mount(NamedTuple):
    source: str
    target: str
    is_writable: bool = True


class View(ABC):
    name: ClassVar[str]
    needs_namespaces: ClassVar[bool] = False

    def __init__(self, step: Step, top: str) -> None:
        """`top` is the part of the workspace that the step writes directly in TRY/out: "." or "./FOLDER"."""
        self.step, self.top = step, top
        self.copy = TreeCopy(step.job.mirror, step.out, os.fsencode(top))
        self.after: Listing = {}
        self.bases: List[bytes] = []
        """A receipt's records of what the step finds in the files of the `append` setting."""

    def prepare(self) -> None:
        if self.top:
            self._write_down(self._fill())
        self.bases = list(self._describe_bases())

    @abstractmethod
    def mounts(self, place: str) -> List[Mount]:
        """Those that show the view at that path, in their order."""

    def lent_file(self, place: str) -> str:
        """One that the view at that path shows read-only, if there is any."""
        _, *others = self.mounts(place)
        return others[-1].target if others and not others[-1].is_writable else ""

    def prepare_namespace(self) -> None:  # noqa: B027
        """For `enter_user_namespace`. It is a part of `prepare`."""

    def enter_user_namespace(self) -> None:
        """In the process that is to mount the view."""
        linux.enter_new_user_namespace()

    def mount_layers(self, reach: Callable[[str], str]) -> None:  # noqa: B027
        """In that process, before `mounts`. `reach` gives the name that a path of the node has there."""

    def changes(self) -> Changes:
        """What the step wrote in TRY/out."""
        if not self.top:
            return Changes({}, [], {})
        out = os.fsencode(self.step.out)
        self.after = self._list_after()
        changes = compare(out, self.copy.listing, self.after, self._settle())
        give_group_of(self.step.job.spec.workspace_folder, (out + path[1:] for path in changes.written))
        return changes

    def describe_reads(self, changes: Changes) -> Iterable[bytes]:
        """A receipt's records of what the step found."""
        why = f"reads are not observed with isolation: {self.name}"
        return ObservedReads(unobserved=why, knows_found=False).records()

    def end(self) -> None:  # noqa: B027
        """The step's processes are gone."""

    def gather(self, changes: Changes) -> Changes:
        """Brings what the step wrote elsewhere into TRY/out, and adds it."""
        return changes

    def keep(self, changes: Changes) -> None:  # noqa: B027
        """Leaves what it can to a later step."""

    def explain(self, exit_code: int) -> None:  # noqa: B027
        """Adds a note, or raises a Problem, if the view has refused what a shared disk allows."""

    def _list_after(self) -> Listing:
        return list_tree(os.fsencode(self.step.out), self.copy.top)

    def _settle(self) -> Iterable[bytes]:
        """May mend `after`. Gives the hard links in which a change is not the step's doing."""
        return ()

    def _fill(self) -> Sequence[bytes]:
        """Never with hard links: an edit would reach every other step. Gives the new files."""
        os.makedirs(os.path.dirname(self.step.out + self.top[1:]), exist_ok=True)
        placed = self.copy.update([])
        if self.copy.top not in self.copy.listing:
            raise FileNotFoundError(f"{self.top} is not in the mirror")
        return placed

    def _write_down(self, placed: Sequence[bytes]) -> None:
        """So that the step's files can be listed if it is killed."""
        folder = self.step.try_folder
        write_file(f"{folder}/before", encode_listing(self.copy.listing))
        write_file(f"{folder}/scope", self.copy.top + b"\n")
        # A write within the tick of the disk's clock in which a file was copied could leave no trace.
        newest = 0
        for path in placed:
            ctime = time_of(self.copy.listing[path], CTIME)
            # Where a tick is a second, it is worth the wait only if the mtime would not tell either.
            if ctime % 10**9 or ctime - time_of(self.copy.listing[path], MTIME) < 2 * 10**9:
                newest = max(newest, ctime)
        due, pause = time.monotonic() + _LONGEST_TICK, 0.001
        while newest and os.stat(f"{folder}/scope").st_ctime_ns <= newest and time.monotonic() < due:
            time.sleep(pause)
            pause = min(pause * 2, 0.1)
            os.utime(f"{folder}/scope")

    def _describe_bases(self) -> Iterator[bytes]:
        for path in self.step.spec.append:
            file = self._appended_file(path)
            if file is not None:
                descriptor = os.open(file if is_plain_file(file) else os.devnull, os.O_RDONLY)
                yield os.fsencode(f"base={os.fstat(descriptor).st_size} {checksum(descriptor)} {path}")

    def _appended_file(self, path: str) -> Optional[str]:
        """Where the version is that the step finds. None if the step cannot write it."""
        return f"{self.step.out}/{path}" if self.top and f"./{path}".startswith(f"{self.top}/") else None


class ReadOnlyView(View):
    """The mirror itself, with a copy of the workdir on top."""

    name = "readonly"

    def __init__(self, step: Step) -> None:
        super().__init__(step, f"./{step.spec.workdir}" if step.spec.workdir else "")

    def mounts(self, place: str) -> List[Mount]:
        workdir = [Mount(self.step.out + self.top[1:], place + self.top[1:])] if self.top else []
        return [self._base(place), *workdir]

    def _base(self, place: str) -> Mount:
        return Mount(self.step.job.mirror, place, is_writable=False)
