"""Keeps a step from passing over, in silence, what it would have found on a shared disk.

A file or folder that was not sent gets a blank stand-in. A link to something that the step cannot reach is
pointed at an empty folder of ours. A step that opens one of these fails, unless it only overwrites a file.
"""

import os
import re
from contextlib import suppress
from typing import Dict, Iterable, List, Optional, Tuple

from job_controller_agent.files import records
from job_controller_agent.files.disks import read_file, write_file
from job_controller_agent.node.changes import (
    Changes,
    Listing,
    inode_of,
    is_folder,
    of_kind,
    parent,
    shown,
    size_of,
)
from job_controller_agent.node.cluster_folders import IN_ANY_IMAGE, is_within, outside_places, shown_folders
from job_controller_agent.node.launcher import IN_CONTAINER
from job_controller_agent.node.observer import CLOSED, LOST, MODIFIED, ONCE, OPENED, READ, Watches
from job_controller_agent.node.step import Problem, Step
from job_controller_agent.node.tree_copy import TreeCopy

_LINK_CURE = (
    "Put what it leads to in the workspace. If that is on the cluster, ask for it with cluster_folders."
)
_SEEK_HOLE = 4  # some builds of Python 3.6 lack the name
_MARK = b"\xf5"
"""A stand-in's first and last byte, with a hole between them. No UTF-8 text has it."""


class StandIns:
    def __init__(self, step: Step, copy: TreeCopy) -> None:
        self._step, self._copy, self._out = step, copy, os.fsencode(step.out)
        self._cures: Dict[bytes, str] = {}
        """For each file and folder that was not sent."""
        self._traps: Dict[bytes, bytes] = {}
        """For each link, the folder that it now leads to."""
        self._targets: Dict[bytes, bytes] = {}
        """The real target of a link, by the one that it has here."""
        self._other_paths: List[bytes] = []
        self._watches: Optional[Watches] = None
        self.paths: List[bytes] = []
        """All that is not as in the mirror."""

    def place(self, lists: Dict[str, str], can_watch: bool) -> None:
        """`lists` has files of records "KIND SIZE MTIME PATH", each with its cure. A link's kind is "l"."""
        lead_somewhere = set()
        for file, cure in lists.items():
            for record in records.split(read_file(file)):
                kind, size, mtime_ns, path = record.split(b" ", 3)
                if kind == b"l":
                    lead_somewhere.add(path)
                elif path not in self._copy.listing and is_folder(self._copy.listing.get(parent(path), b"")):
                    self._cures[path] = cure
                    self._make(path, None if kind == b"d" else int(size), int(mtime_ns))
        for path, target in self._links():
            if self._is_out_of_reach(path, target, path in lead_somewhere):
                name = f"step/outside/{len(self._traps)}"
                os.makedirs(f"{self._step.folder}/{name}", exist_ok=True)
                self._traps[path] = os.fsencode(f"{self._step.folder}/{name}")
                around = IN_CONTAINER if self._step.job.has_container else self._step.folder
                self._point(path, target, os.fsencode(f"{around}/{name}"))
        places = {**{path: self._out + path[1:] for path in self._cures}, **self._traps}
        try:
            if places and not can_watch:
                raise OSError
            for path, place in places.items():
                self._watches = self._watches or Watches()
                more = READ | MODIFIED | CLOSED if os.path.isfile(place) else ONCE
                self._watches.add(place, path, OPENED | more)
            if self._cures:  # `peek` must not set these watches off
                boot_id = read_file("/proc/sys/kernel/random/boot_id")
                write_file(f"{self._step.try_folder}/watched-on", boot_id)
        except OSError:
            # Then the opening itself fails.
            for path, place in places.items():
                os.chmod(place, 0)
                self._copy.record(path)

    def follow_workspace_to(self, other_paths: List[str]) -> None:
        """For a step that finds the workspace at these paths, and not at the usual one."""
        self._other_paths = [os.fsencode(path) for path in other_paths]
        usual = os.fsencode(self._step.spec.workspace)
        for path, target in self._links():
            if (target + b"/").startswith(usual + b"/"):
                self._point(path, target, self._other_paths[0] + target[len(usual) :])

    def check_use(self, listed: Iterable[bytes]) -> None:
        """`listed` has the folders that were opened. Our own watch ends when a file in one is."""
        masks = {path: OPENED for path in listed if path in self._cures}
        for path, mask, entry in self._watches.events() if self._watches else ():
            masks[path] = masks.get(path, 0) | (0 if entry else mask)
        saw_all = not masks.get(b"", 0) & LOST
        used = [p for p in masks if masks[p] & OPENED and not (saw_all and self._is_overwritten(p, masks[p]))]
        # A failed opening leaves no event, so only the log can tell of one.
        paths = (*self._traps, *self._cures)
        lines = self._step.log_lines("no such file", "permission denied") if paths else []
        for path in paths if lines else ():
            name = re.escape(os.fsdecode(os.path.basename(path)))
            used += [path] * any(re.search(rf"(^|[\s/'\"]){name}[/:'\"]", line) for line in lines)
        for path in used:
            if path in self._traps:
                cause = f"The step followed the link {shown([path])}, which leads out of the workspace."
                raise Problem(f"{cause} {_LINK_CURE}")
            raise Problem(f"The step would have read {shown([path])}, {self._cures[path]}")

    def settle(self, after: Listing) -> None:
        """Gives links among the results their real targets. No stand-in may become a result."""
        if not (self.paths or self._other_paths):
            return
        before, usual = self._copy.listing, os.fsencode(self._step.spec.workspace)
        by_inode = {inode_of(before[path]): path for path in self._cures}
        for path in [path for path, version in after.items() if before.get(path) != version]:
            original = by_inode.get(inode_of(after[path]), b"")
            is_folder_in_place = original == path and is_folder(after[path])
            if original and not is_folder_in_place and _is_same_file(before[original], after[path]):
                raise Problem(f"The step moved or changed {shown([original])}, {self._cures[original]}")
            if after[path].startswith(b"l"):
                target = real = os.readlink(self._out + path[1:])
                for other in self._other_paths:
                    if (target + b"/").startswith(other + b"/"):
                        real = usual + target[len(other) :]
                if self._targets.get(target, real) != target:
                    self._copy.put_link(path, self._targets.get(target, real), after)

    def holding_other_path(self, changes: Changes) -> Iterable[bytes]:
        """The results that name a place which goes with the job."""
        import mmap

        marks = [path[path.rindex(self._step.id.encode()) :] for path in self._other_paths]
        for path in changes.checksums if marks else ():
            # An empty file cannot be mapped.
            with suppress(ValueError), open(self._out + path[1:], "rb") as file:
                content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                if any(content.find(mark) >= 0 for mark in marks):
                    yield path

    def _is_overwritten(self, path: bytes, mask: int) -> bool:
        """Nobody has read the stand-in, and none of it is left. An event does not tell `>` from `>>`."""
        if mask & (READ | MODIFIED | CLOSED) != MODIFIED:
            return False
        before = self._copy.listing[path]
        with suppress(OSError), open(
            os.open(self._out + path[1:], os.O_RDONLY | os.O_NONBLOCK), "rb"
        ) as file:
            status, size, descriptor = os.fstat(file.fileno()), size_of(before), file.fileno()
            ends = os.pread(descriptor, 1, 0) + os.pread(descriptor, 1, max(size - 1, 0))
            has_hole = status.st_size and os.lseek(descriptor, 0, _SEEK_HOLE) < min(size, status.st_size)
            return status.st_ino == int(inode_of(before)) and _MARK not in ends and not has_hole
        return False

    def _links(self) -> List[Tuple[bytes, bytes]]:
        return [(path, os.readlink(self._out + path[1:])) for path in of_kind(self._copy.listing, b"l")]

    def _is_out_of_reach(self, path: bytes, target: bytes, leads_somewhere: bool) -> bool:
        step, relative = self._step, os.fsdecode(os.path.join(parent(path), target))
        place = os.path.normpath(os.path.join(step.spec.workspace, relative))
        if any(is_within(place, folder) for folder in (step.spec.workspace, *outside_places(step))):
            return False
        if not step.job.has_container:
            is_reachable = os.path.exists(place) and (step.spec.mounts_view or target.startswith(b"/"))
            return not is_reachable and (leads_somewhere or os.path.exists(place))
        if re.match(IN_ANY_IMAGE, place) and not place.startswith("/tmp/"):
            return False
        is_shown = any(is_within(place, folder) for folder in shown_folders(step))
        # What is on neither machine may be in the image.
        return not is_shown and (leads_somewhere or os.path.exists(place))

    def _make(self, path: bytes, size: Optional[int], mtime_ns: int) -> None:
        place = self._out + path[1:]
        with self._copy.changing(path, self._copy.listing):
            if size is None:
                os.mkdir(place)
            else:
                with open(place, "xb", 0) as file:
                    for offset in {0, size - 1} if size else ():
                        os.pwrite(file.fileno(), _MARK, offset)
            os.chmod(place, 0o755 if size is None else 0o644)
            os.utime(place, ns=(mtime_ns, mtime_ns))
        self.paths.append(path)

    def _point(self, path: bytes, real: bytes, target: bytes) -> None:
        self._targets[target] = real
        self._copy.put_link(path, target, self._copy.listing)
        self.paths.append(path)


def _is_same_file(before: bytes, after: bytes) -> bool:
    """Of two versions with one inode. A new file may get the number of one that was removed."""
    return before[:1] == after[:1] and before.split()[3] == after.split()[3]
