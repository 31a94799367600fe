"""Spares the link what the workspace has already, by copying it into a job's staging folder."""

import os
from contextlib import suppress

from job_controller.staging import FILE, Tree, WorkspaceStore, checksum, parent
from job_controller_agent.files.copying import copy_content
from job_controller_batch.staging.receipts import parse_time
from job_controller_batch.staging.retrieval import DELTA_FROM, Retrieval

# To ask rsync for files by name costs more than to fetch a few small ones with their folder.
WORTH_COPYING = 256 * 1024


def copy_known_content(retrieval: Retrieval, store: WorkspaceStore) -> None:
    """Results with the bytes of a file in the workspace, under whatever name, are no longer `missing`."""
    written, receipt = retrieval.manifest.written, retrieval.receipt
    sums = {path: sha256 for path in retrieval.missing if (sha256 := written[path].sha256)}
    if not receipt or sum(written[path].size or 0 for path in sums) < WORTH_COPYING:
        return
    with store.lock:
        origins = store.index.paths_by_checksum(set(sums.values()))
    known = [path for path in sums if sums[path] in origins]
    if sum(written[path].size or 0 for path in known) < WORTH_COPYING:
        return
    copied = set()
    with suppress(OSError), Tree(retrieval.job.spec.workspace) as workspace, Tree(retrieval.out) as staged:
        for path in known:
            mtime = parse_time(receipt.statuses[path].mtime)
            # The index may be behind, so each copy is checked. Where that fails, the file is fetched.
            with suppress(OSError, OverflowError):
                is_copied = _copy(workspace, origins[sums[path]], staged, path)
                if is_copied and mtime is not None and checksum(staged.open(path)) == sums[path]:
                    folder, name = staged.locate(path)
                    os.utime(name, ns=(mtime, mtime), dir_fd=folder, follow_symlinks=False)
                    copied.add(path)
    retrieval.missing = [path for path in retrieval.missing if path not in copied]


def lay_basis(retrieval: Retrieval, path: bytes) -> None:
    """So that a step that appends to a large file sends back only the new part."""
    with suppress(OSError), Tree(retrieval.job.spec.workspace) as workspace, Tree(retrieval.out) as staged:
        old = workspace.entry(path)
        if old and old.size >= DELTA_FROM and not staged.entry(path):
            _copy(workspace, path, staged, path)


def _copy(workspace: Tree, origin: bytes, staged: Tree, path: bytes) -> bool:
    """False if the origin is no file. Runs of zeros become holes."""
    entry = workspace.entry(origin)
    if not entry or entry.kind != FILE:
        return False
    staged.make_folders(parent(path))
    folder, name = staged.locate(path)
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)
    with (
        open(workspace.open(origin), "rb") as source,
        open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as copy,
    ):
        copy_content(source, copy, makes_holes=True)
    return True
