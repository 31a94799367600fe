"""Which of a step's results stay on the cluster, and the placeholders that are published for them."""

import os
from contextlib import suppress

from job_controller.leaving import Placeholder, chosen_to_leave, open_mark, placeholder_at
from job_controller.staging import FILE, LINK, KnownFile, Manifest, Tree, parent
from job_controller_batch.settings import BatchSettings
from job_controller_batch.staging.mirror import Mirror
from job_controller_batch.staging.retrieval import Retrieval


def choose_placeholders(
    mirror: Mirror, retrieval: Retrieval, settings: BatchSettings
) -> dict[bytes, Placeholder]:
    """A file whose tails are added up has to come back, and so has one that could not be verified later."""
    written = retrieval.manifest.written
    chosen = chosen_to_leave(written, retrieval.job.spec, settings.leave_on_cluster)
    return {
        path: mirror.left.placeholder(file.size, file.mode, file.sha256)
        for path in sorted(chosen - set(map(os.fsencode, settings.append)))
        if (file := written[path]).kind == FILE and file.size is not None and file.sha256
    }


def stage_placeholders(retrieval: Retrieval) -> None:
    """Safe to repeat. Raises OSError."""
    os.close(open_mark(retrieval.job.spec.workspace))
    with Tree(retrieval.out) as staged:
        for path, placeholder in retrieval.left.items():
            staged.make_folders(parent(path))
            folder, name = staged.locate(path)
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)
            os.symlink(os.fsencode(placeholder.target), name, dir_fd=folder)


def files_behind_placeholders(
    mirror: Mirror, manifest: Manifest, generation: int, path: bytes
) -> list[KnownFile]:
    """As the index's `files_since`, which knows a left result with the mode of its link."""
    known = mirror.store.index.files_since(generation, path)
    if all(each.version.kind != LINK for each in known):
        return known
    now = placeholder_at(os.fsencode(mirror.workspace) + b"/" + path)
    mode = now.mode if now else manifest.written[path].mode
    return [
        each._replace(version=each.version._replace(mode=mode)) if each.version.kind == LINK else each
        for each in known
    ]
