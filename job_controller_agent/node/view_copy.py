"""The default view: a private copy of the mirror, on the shared disk.

A step leaves its copy in views/ for a later one. A copy is taken and put back by one rename, so it has one
user at a time, and one whose step crashed goes with that job's folder.

Large files may be lent. A lent file is a hard link to the mirror's, with a read-only bind on top. So the step
cannot change it, and it stays whole whatever happens to the mirror.
"""

import os
from contextlib import suppress
from typing import Collection, List, Optional, Sequence, Set

from job_controller_agent.files import records
from job_controller_agent.files.copying import copy_file
from job_controller_agent.files.disks import (
    read_file,
    write_file,
)
from job_controller_agent.files.hashing import checksum
from job_controller_agent.files.receipts import version_of
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.files.walking import Found
from job_controller_agent.node.changes import (
    Changes,
    decode_listing,
    encode_listing,
    inode_of,
    is_folder,
    parent,
    size_of,
    with_folders_above,
)
from job_controller_agent.node.hints import log_lines
from job_controller_agent.node.inputs import read_changes
from job_controller_agent.node.scheduler import HOST
from job_controller_agent.node.step import Problem, Step
from job_controller_agent.node.tree_copy import TreeCopy
from job_controller_agent.node.view import Mount, View

LENT_FROM = 16 << 20
MOST_LENT = 256
# So much of the large files, the smallest first, is copied for a step that has no sibling.
COPIED_WHEN_ALONE = 8 << 30
# The first is for copies that have all their large files. Steps try it first.
_POOLS = ("0", "1")
_STATE_VERSION = "1"


class PrivateCopy(View):
    name = "copy"

    def __init__(self, step: Step) -> None:
        super().__init__(step, ".")
        self._views = f"{step.job.spec.workspace_folder}/views"
        self._worker = f"{HOST}-{step.job.scheduler.batch_id}-"
        self._position = step.spec.changes_to
        """The copy has all that the list of changes names up to here."""

    def mounts(self, place: str) -> List[Mount]:
        lent = (os.fsdecode(path[1:]) for path in self.copy.linked)
        return [
            Mount(self.step.out, place),
            *(Mount(self.step.out + path, place + path, False) for path in lent),
        ]

    def stop_lending(self) -> None:
        """For a step that can have no mounts."""
        lent, self.copy.linked = self.copy.linked, []
        if lent:
            self._write_down(self.copy.update(lent))

    def changes(self) -> Changes:
        changes, out = super().changes(), os.fsencode(self.step.out)
        self._check_that_step_wrote(changes)
        # A lent file whose folder the step has renamed is a result, and a result must be a file of its own.
        lent = {inode_of(self.copy.listing[path]) for path in self.copy.linked}
        for path in changes.checksums if lent else ():
            if inode_of(changes.written[path]) in lent:
                copy_file(out + path[1:], out + b".moving")
                os.chmod(out + parent(path)[1:], os.stat(out + parent(path)[1:]).st_mode | 0o700)
                os.rename(out + b".moving", out + path[1:])
        return changes

    def keep(self, changes: Changes) -> None:
        """Afterwards TRY/out holds only the results."""
        unchanged = (version for path, version in self.after.items() if path not in changes.written)
        worth = sum(1 + (size_of(version) >> 16) for version in unchanged)
        if worth <= len(changes.written) + 8:
            return  # a new copy costs less than taking this one apart
        folder, out = self.step.try_folder, os.fsencode(self.step.out)
        results, kept = os.fsencode(f"{folder}/results"), f"{folder}/kept"
        paths = with_folders_above(changes.written)
        try:
            for path in paths:
                if is_folder(self.after[path]):
                    os.mkdir(results + path[1:])
                else:
                    os.link(out + path[1:], results + path[1:], follow_symlinks=False)
            os.mkdir(kept)
            os.chmod(out, os.stat(out).st_mode | 0o700)
            os.unlink(f"{folder}/scope")
            os.rename(out, f"{kept}/tree")
        except OSError:
            remove_tree(results)
            return
        os.rename(results, out)
        with suppress(OSError):
            self._put_back(kept, [*paths, *self.copy.linked], changes.deleted)
        remove_tree(kept)

    def explain(self, exit_code: int) -> None:
        """A script may go on after such an error and end with 0. Its files would then be wrong."""
        lent = [os.fsdecode(path[2:]) for path in self.copy.linked]
        if not lent:
            return
        shown = ", ".join(lent[:5]) + (f", and {len(lent) - 5} more" if len(lent) > 5 else "")
        advice = (
            f"These large inputs were lent to the step read-only: {shown}. "
            "If it has to change, rename, link or delete one, set isolation: copy."
        )
        signs = ("read-only file", "cross-device link", "other link", "than one hard link", "resource busy")
        refusals = log_lines(self.step, signs)
        # A rename onto a mount point may be reported under its source's name.
        names = ["resource busy", *(os.path.basename(path).lower() for path in lent)]
        if any(name in line.lower() for line in refusals for name in names):
            raise Problem(f"The step was refused a change. {advice}")
        if exit_code or refusals:
            self.step.notes.append(advice)

    def _fill(self) -> Sequence[bytes]:
        outdated = self._take_idle_copy()
        if outdated is not None:
            with suppress(OSError):
                return self.copy.update(outdated, self._choose_lent)
            remove_tree(self.step.out)
        self.copy.listing, self.copy.linked, self._position = {}, [], self.step.spec.changes_to
        return self.copy.update([], self._choose_lent)

    def _write_down(self, placed: Sequence[bytes]) -> None:
        lines = [b" %s %s\n" % (inode_of(self.copy.listing[path]), path) for path in self.copy.linked]
        if lines or os.path.exists(f"{self.step.try_folder}/scope"):
            write_file(f"{self.step.try_folder}/lent", b"".join(lines))
        super()._write_down(placed)

    def _choose_lent(self, files: Sequence[Found]) -> Collection[bytes]:
        spec, chosen = self.step.spec, []
        room = COPIED_WHEN_ALONE if spec.lending == "alone" else 0
        large = sorted((status.st_size, path) for path, status in files if status.st_size >= LENT_FROM)
        for size, path in large if spec.lending else ():
            if b"\n" not in path and not path.startswith(os.fsencode(f"./{spec.workdir}/")):
                room -= size
                chosen += [path] * (room < 0)
        return set(chosen[-MOST_LENT:])

    def _take_idle_copy(self) -> Optional[Set[bytes]]:
        """Into TRY/out. Gives the paths in which it may differ from the mirror."""
        idle = []
        for pool in _POOLS:
            with suppress(OSError):
                # A worker takes its own again. Steps that start together should not all try the same.
                for name in os.listdir(f"{self._views}/{pool}"):
                    idle.append((not name.startswith(self._worker), pool, os.urandom(4), name))
        taken = f"{self.step.try_folder}/taken"
        for _, pool, _, name in sorted(idle):
            try:
                os.rename(f"{self._views}/{pool}/{name}", taken)
            except OSError:
                continue
            try:
                return self._take_over(taken)
            except (OSError, ValueError):
                return None
            finally:
                remove_tree(taken)
        return None

    def _take_over(self, taken: str) -> Optional[Set[bytes]]:
        head, outdated, listing = read_file(f"{taken}/state").split(b"\0\0")
        version, epoch, position = os.fsdecode(head).split()
        if (version, epoch) != (_STATE_VERSION, self.step.spec.epoch):
            return None
        self.copy.listing, tree = decode_listing(listing), os.fsencode(f"{taken}/tree")
        # A purge shows in a folder's mtime. Opening it also makes NFS forget what it knew of this copy.
        for path in [path for path, known in self.copy.listing.items() if is_folder(known)]:
            descriptor = os.open(tree + path[1:], os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            found = version_of(os.fstat(descriptor))
            os.close(descriptor)
            if found.split()[1:4:2] != self.copy.listing[path].split()[1:4:2]:
                return None
            self.copy.listing[path] = found
        changed = read_changes(self.step, int(position))
        self._position = max(int(position), self._position)
        os.rename(tree, self.step.out)
        return {*outdated.split(b"\0"), *changed}

    def _put_back(self, kept: str, touched: Sequence[bytes], deleted: Sequence[bytes]) -> None:
        """No file of an idle copy may be another name of a result, or of a file of the mirror."""
        copy = TreeCopy(self.step.job.mirror, f"{kept}/tree")
        copy.listing = self.after
        paths = with_folders_above(path for path in touched if path in self.after)
        folders = [path for path in paths if is_folder(self.after[path])]
        for path in paths:
            copy.open_folder(path) if is_folder(self.after[path]) else copy.remove(path)
        for path in folders:
            copy.record(path)
        head = f"{_STATE_VERSION} {self.step.spec.epoch} {self._position}".encode()
        parts = (head + b"\0", records.joined([*paths, *deleted]), encode_listing(copy.listing))
        write_file(f"{kept}/state", b"\0".join(parts))
        pool = f"{self._views}/{_POOLS[bool(self.copy.linked)]}"
        os.makedirs(pool, exist_ok=True)
        # The name is new, so no NFS client has it cached.
        os.rename(kept, f"{pool}/{self._worker}{self.step.id}.{self.step.try_number}")

    def _check_that_step_wrote(self, changes: Changes) -> None:
        """An idle copy's files are not looked at when it is taken. One that changed meanwhile shows now."""
        if self.step.spec.mpi or not os.path.exists(f"{self.step.try_folder}/scope"):
            return  # other nodes have other clocks
        began = os.stat(f"{self.step.try_folder}/scope").st_ctime_ns
        for path, sha256 in changes.checksums.items():
            known, found = self.copy.listing.get(path, b""), changes.written[path]
            if inode_of(known) != inode_of(found) or int(found.split()[4].replace(b".", b"")) // 10 >= began:
                continue
            with suppress(OSError):
                if checksum(os.open(os.fsencode(self.step.job.mirror) + path[1:], os.O_RDONLY)) == sha256:
                    continue
            raise Problem(
                f"Somebody changed {os.fsdecode(path[2:])} in an idle copy of the workspace under "
                f"{self._views}, and the step got that copy. So nothing is published. Run the step again."
            )
