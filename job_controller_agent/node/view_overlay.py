"""A view for those who ask for it: the mirror under an overlay, which keeps the step's writes on the node."""

import os
import stat
from contextlib import suppress
from typing import Callable, Optional

from job_controller_agent.files.copying import copy_file, link_or_copy
from job_controller_agent.files.disks import give_group_of
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.files.walking import walk
from job_controller_agent.node import linux
from job_controller_agent.node.changes import Changes, compare, is_folder, list_tree
from job_controller_agent.node.groups import namespace_with_group
from job_controller_agent.node.step import Step
from job_controller_agent.node.view import Mount, ReadOnlyView

# On GPFS, BeeGFS and OceanStor's DPC the mount succeeds, and using it can crash the node.
_NO_OVERLAY = {
    0x47504653: "gpfs",
    0x0BD00BD0: "lustre",
    0xAAD7AAEA: "panfs",
    0x19830326: "beegfs",
    0xF15F: "ecryptfs",
    0xFEA36969: "dpc",
}
# These can be under an overlay, but cannot take its writes.
_NO_UPPER = {0x6969: "nfs", 0x65735546: "fuse"}


def why_no_overlay(path: str, setting: str, takes_writes: bool = False) -> str:
    try:
        kind = linux.file_system_type(path)
    except OSError:
        return f"the file system of {setting} cannot be told, so no overlay is risked"
    name = _NO_OVERLAY.get(kind) or (takes_writes and _NO_UPPER.get(kind))
    danger = "where an overlay fails or can crash the node, so none is tried"
    return f"{setting} is on {name}, {danger}" if name else ""


class OverlayView(ReadOnlyView):
    name = "overlay"
    needs_namespaces = True

    def __init__(self, step: Step) -> None:
        super().__init__(step)
        self._namespace: Optional[int] = None
        self._group = 0

    def prepare(self) -> None:
        mirror, scratch = self.step.job.mirror, self.step.scratch
        obstacle = why_no_overlay(mirror, "remote_root") or why_no_overlay(scratch, "node_scratch", True)
        if obstacle:
            raise OSError(obstacle)
        for name in ("upper", "work", "view", "pinned"):
            os.mkdir(f"{scratch}/{name}")
        try:
            os.setxattr(f"{scratch}/work", "user.job-controller", b"")
        except OSError:
            raise OSError(
                "an overlay cannot rename or replace folders where node_scratch takes no user attributes. "
                "Set node_scratch to a disk that does, such as ext4 or XFS."
            ) from None
        os.chmod(f"{scratch}/upper", 0o755)
        super().prepare()
        pinned = os.fsencode(f"{scratch}/pinned")
        give_group_of(mirror, [f"{scratch}/upper", *(pinned + b"/" + path for path, _ in walk(pinned))])
        self.prepare_namespace()

    def prepare_namespace(self) -> None:
        """A user namespace knows one group, and an overlay in it cannot change another group's file."""
        self._group = os.stat(self.step.job.mirror).st_gid
        if self._group != os.getegid():
            self._namespace = namespace_with_group(self._group)

    def enter_user_namespace(self) -> None:
        if self._namespace is None:
            super().enter_user_namespace()
        else:
            linux.call("setns", self._namespace, linux.NEW_USER)
            os.setresgid(self._group, self._group, self._group)

    def mount_layers(self, reach: Callable[[str], str]) -> None:
        # The paths are relative because mount options cannot hold every character.
        os.chdir(reach(self.step.scratch))
        remove_tree("lower")
        os.symlink(reach(self.step.job.mirror), "lower")
        # Without `volatile`, unmounting would sync the node's whole disk. With it, "work" serves one mount.
        remove_tree("work/work")
        options = "volatile,userxattr,lowerdir=pinned:lower,upperdir=upper,workdir=work"
        linux.mount("overlay", "view", 0, "overlay", options)

    def gather(self, changes: Changes) -> Changes:
        upper, out = os.fsencode(f"{self.step.scratch}/upper"), os.fsencode(self.step.out)
        listing = list_tree(upper)
        # A device is how an overlay writes down a deletion, and an attribute a folder that was made anew.
        deleted = [path for path, version in listing.items() if version.startswith(b"c")]
        for path in deleted:
            del listing[path]
        deleted += [path for path in listing if is_folder(listing[path]) and _is_opaque(upper + path[1:])]
        placed = []
        try:
            for path, version in listing.items():
                if is_folder(version):
                    os.makedirs(out + path[1:], exist_ok=True)
                elif version.startswith((b"f", b"l")):
                    link_or_copy(upper + path[1:], out + path[1:])
                    placed.append(path)
        except OSError:
            for path in placed:
                os.unlink(out + path[1:])
            self.step.notes.append("What the step wrote outside its workdir is lost.")
            raise
        give_group_of(self.step.job.mirror, (out + path[1:] for path in listing))
        own = compare(upper, {}, listing)
        return changes._replace(
            written={**changes.written, **own.written},
            deleted=[*changes.deleted, *deleted],
            checksums={**changes.checksums, **own.checksums},
            is_sparse=changes.is_sparse or own.is_sparse,
        )

    def explain(self, exit_code: int) -> None:
        signs = ("cross-device link", "hardlink different", "file handle")
        lines = " ".join(self.step.log_lines(*signs)).lower()
        if "stale" in lines:
            self.step.notes.append(
                "On NFS, an overlay loses a file that is replaced while the step runs. "
                "To avoid that, set isolation: auto."
            )
        if "cross-device" in lines or "hardlink" in lines:
            self.step.notes.append(
                "With isolation: overlay, a step cannot rename() a folder of an earlier step, link or "
                "rename() across its workdir's edge, or `git clone` a local repository without "
                "--no-hardlinks. If it has to, set isolation: copy."
            )

    def _base(self, place: str) -> Mount:
        return Mount(f"{self.step.scratch}/view", place)

    def _appended_file(self, path: str) -> Optional[str]:
        return super()._appended_file(path) or self._pin(path)

    def _pin(self, path: str) -> str:
        """An overlay shows a sibling's tail as soon as the mirror has it. This layer holds the file still."""
        source, target = self.step.job.mirror, f"{self.step.scratch}/pinned"
        pinned = f"{target}/{path}"
        for name in path.split("/"):
            source, target = f"{source}/{name}", f"{target}/{name}"
            if os.path.lexists(target):
                pass
            elif not os.path.lexists(source):
                os.mknod(target, stat.S_IFCHR | 0o600, 0)
            elif stat.S_ISDIR(os.lstat(source).st_mode):
                os.mkdir(target)
                os.chmod(target, os.stat(source).st_mode | 0o200)
            else:
                copy_file(source, target)
            if not stat.S_ISDIR(os.lstat(target).st_mode):
                break
        return pinned


def _is_opaque(folder: bytes) -> bool:
    with suppress(OSError):
        return os.getxattr(folder, "user.overlay.opaque") == b"y"
    return False
