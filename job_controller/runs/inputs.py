"""The files that a reana.yaml lists as inputs, and their way into the workspace."""

import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from job_controller.config.yaml_models import Warn
from job_controller.config.yaml_reader import Node
from job_controller.engines.paths import OWN_FOLDER, relative_path
from job_controller.errors import ControllerError
from job_controller.runs.workspaces import Workspace, is_workspace

FOLDER = "folder"


class Inputs:
    """Links are followed, so that the workspace gets the content."""

    def __init__(self, folder: Path, listed: Sequence[Node], warn: Warn) -> None:
        self.folder = folder
        self._warn = warn
        self.contents: dict[str, str] = {}
        """From each path, folders before what they hold, to FOLDER or a file's digest."""
        for node in listed:
            path = relative_path(node, "An input")
            if not os.path.exists(folder / path):
                cure = "Write '/' between folders." if "\\" in path else "Create it, or correct the path."
                raise node.error(f"The input {(folder / path).absolute()} does not exist. {cure}")
            try:
                self.contents.update({str(above): FOLDER for above in reversed(Path(path).parents)})
                self._add(path)
            except OSError as error:
                raise node.error(
                    f"Cannot read the input {error.filename}: {error.strerror}. Check its permissions."
                ) from error
        self.contents.pop(".", None)

    def copy_to(
        self, workspace: Workspace, earlier: Mapping[str, Collection[str]], set_aside: Callable[[str], None]
    ) -> None:
        """What is in the way is set aside, unless it is a copy that an `earlier` run made. Safe to repeat."""
        for path, content in self.contents.items():
            source, target = self.folder / path, workspace.path / path
            if target.exists() and target.samefile(source):
                continue
            if target.is_symlink() or (target.exists() and target.is_dir() != (content == FOLDER)):
                set_aside(path)
            if content == FOLDER:
                target.mkdir(exist_ok=True)
                continue
            if target.exists():
                found = _digest(target) if target.is_file() else None
                if found == content:
                    continue
                if found not in earlier.get(path, ()):
                    set_aside(path)
            shutil.copy2(source, workspace.unfinished_file)
            workspace.unfinished_file.replace(target)

    def _add(self, top: str) -> None:
        waiting: list[tuple[str, frozenset[tuple[int, int]]]] = [(top, frozenset())]
        while waiting:
            path, above = waiting.pop()
            source = self.folder / path
            status = source.stat() if source.exists() else source.lstat()
            identity = (status.st_dev, status.st_ino)
            if stat.S_ISREG(status.st_mode):
                self.contents[path] = self.contents.get(path) or _digest(source)
            elif not stat.S_ISDIR(status.st_mode):
                self._warn(f"The input {source} is left out: it is a broken link or a special file.")
            elif identity in above:
                raise ControllerError(f"The input {source} is a link to a folder that holds it. Remove it.")
            elif path == top or not is_workspace(source):
                self.contents[path] = FOLDER
                names = sorted(set(os.listdir(source)) - {OWN_FOLDER}, reverse=True)
                waiting += [(str(Path(path, name)), above | {identity}) for name in names]


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        executable = "x" if os.fstat(file.fileno()).st_mode & stat.S_IXUSR else "-"
        return executable + hashlib.file_digest(file, "sha256").hexdigest()
