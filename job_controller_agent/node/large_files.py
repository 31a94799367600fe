"""Spares parallel steps a copy each of the same large files.

Their views get hard links to one spare copy, which is never the mirror's file. A step may change it.
One that does so in place is known by its events: it withdraws the spare, and leaves a mark for the others.
A file that is declared read-only needs no spare. It is a link to the mirror's, with a read-only bind on top.
"""

import hashlib
import os
import re
import time
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Dict, List, Mapping, NamedTuple, Sequence, Set

from job_controller_agent.files.copying import copy_file
from job_controller_agent.files.disks import read_file, refresh, unlink, write_file
from job_controller_agent.files.walking import Found
from job_controller_agent.node.changes import shown
from job_controller_agent.node.observer import CHANGED_STATUS, CLOSED, CLOSED_WRITABLE, MODIFIED
from job_controller_agent.node.step import Problem, Step

LARGE = 16 << 20
MOST_READ_ONLY = 256
_STALLED_SECONDS = 60
# These refuse a file that has another name.
_COMPRESSORS = rb"\b((g|pig|b?un|gun|b)z(ip2?)?|(un)?xz|(un)?compress)\b"


class _Spare(NamedTuple):
    file: bytes
    facts: Sequence[int]


def _facts(status: os.stat_result) -> Sequence[int]:
    return status.st_size, status.st_mtime_ns, status.st_mode


class LargeFiles:
    def __init__(self, step: Step) -> None:
        self._step = step
        self._mirror, self._out = os.fsencode(step.job.mirror), os.fsencode(step.out)
        self.read_only: Set[bytes] = set()
        self.shared: Dict[bytes, _Spare] = {}
        self._marks: Dict[bytes, bytes] = {}
        """What this step has done to a shared file: b"written" or b"touched"."""
        self._could_write: Set[bytes] = set()
        self._overlapped: Set[bytes] = set()

    def choose(self, files: Sequence[Found], may_share: bool) -> Mapping[bytes, bytes]:
        """For each file that is to be a hard link, the other name."""
        spec, own = self._step.spec, os.fsencode(f"./{self._step.spec.workdir}/")
        large = [found for found in files if found[1].st_size >= LARGE and b"\n" not in found[0]]
        if not large:
            return {}
        patterns = [os.fsencode(f"./{each.strip('/')}{end}") for each in spec.read_only for end in ("", "/*")]
        declared = [path for path, _ in large if any(fnmatchcase(path, pattern) for pattern in patterns)]
        self.read_only = set(declared[:MOST_READ_ONLY])
        large = [found for found in large if found[0] not in self.read_only and not found[0].startswith(own)]
        if may_share and spec.shares_files and large and not self._can_clone(large[0][0]):
            command = read_file(f"{self._step.folder}/step/command")
            compresses = re.search(_COMPRESSORS, command)
            for path, status in large:
                if not (compresses and os.path.basename(path) in command):
                    with suppress(OSError):
                        self.shared[path] = self._spare_of(path, status)
        links = {path: self._mirror + path[1:] for path in self.read_only}
        return {**links, **{path: spare.file for path, spare in self.shared.items()}}

    def keep_only(self, linked: Sequence[bytes]) -> None:
        """The others have become copies."""
        self.read_only &= set(linked)
        self.shared = {path: self.shared[path] for path in linked if path in self.shared}

    def on_event(self, path: bytes, mask: int) -> None:
        """Of a shared file, while the step runs."""
        if mask & CLOSED_WRITABLE:
            self._could_write.add(path)
        if mask & MODIFIED or (mask & CHANGED_STATUS and self._differs(path, self._out + path[1:])):
            self._mark(path, b"written" if mask & MODIFIED else b"touched")
        elif mask & (CLOSED | CLOSED_WRITABLE) and b"written" in self._marks_of_others(path):
            self._overlapped.add(path)

    def was_changed(self, path: bytes, place: bytes, saw_all: bool) -> bool:
        """By this step. `place` is where that shared file is now."""
        others = self._marks_of_others(path)
        # A write through a mapping, or under another name, shows in no event of this path.
        may_be_ours = path in self._could_write or not others
        if path not in self._marks and may_be_ours and self._differs(path, place):
            self._mark(path, b"written")
        if b"written" in others and (path in self._marks or place != self._out + path[1:] or not saw_all):
            self._overlapped.add(path)
        return path in self._marks

    def explain(self, exit_code: int) -> None:
        """A script may go on after such an error and end with 0. Its files would then be wrong."""
        if self._overlapped:
            raise Problem(
                f"A parallel step changed {shown(self._overlapped)} in place while this step used it. "
                "Run the two one after the other, or set isolation: copy, which shares no file between them."
            )
        if self.shared and self._step.log_lines("other link", "than one hard link"):
            raise Problem(
                f"A program refused a file that has another name. Parallel steps share {shown(self.shared)} "
                "in that way. Name the file in the step's command, or set isolation: copy."
            )
        signs = ("read-only file", "cross-device", "resource busy")
        refusals = self._step.log_lines(*signs) if self.read_only else []
        advice = f"The setting `read_only` keeps steps from changing {shown(self.read_only)}."
        # A rename onto a mount point may be reported under its source's name.
        names = ["resource busy", *(os.fsdecode(os.path.basename(path)).lower() for path in self.read_only)]
        if any(name in line.lower() for line in refusals for name in names):
            raise Problem(f"The step was refused a change. {advice}")
        if self.read_only and (exit_code or refusals):
            self._step.notes.append(advice)

    def _can_clone(self, path: bytes) -> bool:
        """Then a copy costs nothing."""
        try:
            copy_file(self._mirror + path[1:], self._out + b".clone", must_clone=True)
        except OSError:
            return False
        os.unlink(self._out + b".clone")
        return True

    def _spare_of(self, path: bytes, status: os.stat_result) -> _Spare:
        """Of steps that start together, one makes it, and the others wait."""
        name = hashlib.sha256(path).hexdigest()[:32]
        folder = os.fsencode(f"{self._step.job.spec.workspace_folder}/views/spares/{name}")
        version, draft = b"%d-%d-" % (status.st_ino, status.st_ctime_ns), folder + b"/draft"
        os.makedirs(folder, exist_ok=True)
        os.utime(folder)
        progress, due = -1, 0.0
        while not self._step.job.stop.is_set:
            files = [folder + b"/" + each for each in os.listdir(folder) if b"-" in each and b"." not in each]
            for file in files:
                if file.startswith(folder + b"/" + version) and _facts(os.lstat(file)) == _facts(status):
                    return _Spare(file, _facts(status))
            try:
                copy_file(self._mirror + path[1:], draft)
            except FileExistsError:
                refresh(draft)
                with suppress(FileNotFoundError):
                    if progress != os.lstat(draft).st_size:
                        progress, due = os.lstat(draft).st_size, time.monotonic() + _STALLED_SECONDS
                    elif time.monotonic() > due:
                        os.unlink(draft)
                time.sleep(0.05)
                continue
            for file in files:
                unlink(file)
            # The name is new, so no NFS client has it cached, and no mark is about it.
            file = folder + b"/" + version + os.urandom(6).hex().encode()
            os.rename(draft, file)
            if _facts(os.lstat(file)) == _facts(status):
                return _Spare(file, _facts(status))
            break
        raise FileNotFoundError("the file has been replaced")

    def _differs(self, path: bytes, place: bytes) -> bool:
        with suppress(OSError):
            return _facts(os.lstat(place)) != self.shared[path].facts
        return False

    def _mark(self, path: bytes, what: bytes) -> None:
        if self._marks.get(path) not in (what, b"written"):
            self._marks[path], file = what, self.shared[path].file
            with suppress(OSError):
                unlink(file)
                write_file(b"%s.%s.%s" % (file, what, self._step.id.encode()))

    def _marks_of_others(self, path: bytes) -> List[bytes]:
        folder, name = os.path.split(self.shared[path].file)
        with suppress(OSError):
            marks = (each.split(b".", 2) for each in os.listdir(folder) if each.startswith(name + b"."))
            return [what for _, what, step in marks if step != self._step.id.encode()]
        return []
