"""A stand-in for the workspace, where Snakemake can read a workflow without writing in the real one."""

import filecmp
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from job_controller.engines.snakemake import CLUSTER_NOTES, OWN_FOLDER
from job_controller.errors import ControllerError
from job_controller.workspace.scan import scan
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.files.walking import FILE, FOLDER, LINK

_COPIED_UP_TO = 64 * 1024
"""A Snakefile's code may write files, which must not reach the originals. Larger ones are linked."""
_NOTES = (f"{OWN_FOLDER}/metadata/", f"{OWN_FOLDER}/incomplete/", CLUSTER_NOTES)


@contextmanager
def trial_folder(workspace: Path, source: Path, inputs: Collection[str]) -> Iterator[Path]:
    """Holds what the workspace does, with the inputs as a run would bring them up to date."""
    with TemporaryDirectory(prefix="job-controller-") as name:
        trial = Path(os.path.realpath(name))
        try:
            _add_workspace(trial, workspace)
            _add_inputs(trial, workspace, source, inputs)
        except OSError as error:
            raise ControllerError(
                f"Cannot make a trial copy of the workflow's files in {trial}: {error}. "
                "Check that they can be read, and that TMPDIR has room."
            ) from error
        yield trial


def _add_workspace(trial: Path, workspace: Path) -> None:
    entries = scan(str(workspace))[0] if workspace.is_dir() else {}
    for path, entry in sorted((os.fsdecode(path), entry) for path, entry in entries.items()):
        original, target = workspace / path, trial / path
        if path.startswith(_NOTES) and entry.kind == FILE:
            # They hold absolute paths, and another one would look like an edit.
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(original.read_bytes().replace(bytes(workspace), bytes(trial)))
        elif path.startswith((f"{OWN_FOLDER}/", ".git/")):
            continue
        elif entry.kind == FOLDER and path != ".git":
            target.mkdir()
        else:
            is_inner_link = entry.kind == LINK and not os.readlink(original).startswith("..")
            _lend(original, target, os.readlink(original) if is_inner_link else "")


def _add_inputs(trial: Path, workspace: Path, source: Path, inputs: Collection[str]) -> None:
    for path in inputs:
        original, target = Path(os.path.realpath(source / path)), trial / path
        if original.is_dir():
            if target.is_symlink() or target.is_file():
                target.unlink()
            target.mkdir(exist_ok=True)
        elif not (workspace / path).is_file() or not filecmp.cmp(original, workspace / path):
            is_update = os.path.lexists(target)
            remove_tree(target)
            _lend(original, target)
            if is_update:
                os.utime(target, follow_symlinks=False)


def _lend(original: Path, target: Path, link: str = "") -> None:
    status = original.lstat()
    is_small = os.path.isfile(original) and not original.is_symlink() and status.st_size <= _COPIED_UP_TO
    if is_small and os.access(original, os.R_OK):
        shutil.copy(original, target)
    else:
        target.symlink_to(link or original)
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)
