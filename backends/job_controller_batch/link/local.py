"""`transport: local`: the controller runs on the cluster itself."""

import getpass
import os
import socket
import stat
from collections.abc import Sequence
from pathlib import Path

from job_controller.backend import ControllerError
from job_controller.set_up import Finding
from job_controller_batch.link.children import Process
from job_controller_batch.link.link import Link, Route
from job_controller_batch.link.transport import SESSION_COMMAND, Stream


class LocalLink(Link):
    is_worth_deltas = False

    def open_stream(self) -> Stream:
        """As behind sshd, what the session has begun goes on without the controller, and then it ends."""
        # Jobs inherit this environment. The controller's own variables may hold its token.
        kept = {name: value for name, value in os.environ.items() if not name.startswith("JOB_CONTROLLER_")}
        return Process(["/bin/sh", "-c", SESSION_COMMAND], piped=True, cwd="/", env=kept)

    def address(self, folder: str) -> str:
        return f"{folder}/"

    def route(self, remote_rsync: str, *, trust_quiet: bool) -> Route:
        return Route((), {})

    def share_file(self, remote_path: bytes, local_path: Path) -> bool:
        try:
            file = os.lstat(remote_path)
            # Quota is counted by group, so the file must have the one that a copy would get.
            has_right_group = file.st_gid == _group_of_new_files(local_path.parent)
            can_be_moved = file.st_nlink == 1 and os.access(os.path.dirname(remote_path), os.W_OK)
            if not (stat.S_ISREG(file.st_mode) and can_be_moved and has_right_group):
                return False
            os.link(remote_path, local_path, follow_symlinks=False)
        except OSError:
            return False
        return True

    def end_sharing(self, remote_path: bytes, local_path: Path) -> bool:
        try:
            is_shared = os.path.samestat(os.lstat(remote_path), local_path.lstat())
        except FileNotFoundError:
            return False
        if is_shared:
            os.unlink(remote_path)
        return is_shared

    def check_workspace(self, workspace: str, remote_root: str) -> None:
        if Path(remote_root).resolve().is_relative_to(Path(workspace).resolve()):
            raise ControllerError(
                f"remote_root, {remote_root}, is within the workspace {workspace}, whose mirror would then "
                "hold itself. Move one of them."
            )

    def user(self) -> str:
        return getpass.getuser()

    def findings(self, remark: str) -> Sequence[Finding]:
        here = f"None is needed: commands run on {socket.gethostname()} itself, as {self.user()}."
        return [Finding("login", "ok", f"{here} {remark}".strip())]


def _group_of_new_files(folder: Path) -> int:
    status = folder.stat()
    return status.st_gid if status.st_mode & stat.S_ISGID else os.getegid()
