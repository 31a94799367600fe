"""Staging for nodes that do not see remote_root: packs what goes there, and unpacks what comes back.

The mirror stays on the login node. docs/internals/protocols.md follows a step there and back.
"""

import hashlib
import os
import re
from collections.abc import Sequence

from job_controller_agent.login.cargo import Parcel, pack_image, pack_view, unpack_results
from job_controller_batch.cluster import Cluster
from job_controller_batch.progress import BatchProgress
from job_controller_batch.staging.mirror import Mirror, StagedIn
from job_controller_batch.staging.retrieval import Retrieval


class Packer:
    """For one submission. Steps with equal needs share a parcel."""

    def __init__(self, cluster: Cluster, mirror: Mirror, staged: StagedIn, submission: str) -> None:
        self._cluster, self._mirror, self._staged, self._submission = cluster, mirror, staged, submission
        self._views: dict[tuple[str, ...], Parcel] = {}
        self._images: dict[str, Parcel | None] = {}

    def view(self, inputs: Sequence[str], workdir: str | None) -> Parcel:
        patterns: tuple[str, ...] = ()
        if inputs and "." not in inputs:
            patterns = (*inputs, re.sub(r"[][*?\\]", r"\\\g<0>", workdir)) if workdir else tuple(inputs)
        if patterns not in self._views:
            mirror, staged = self._mirror, self._staged
            version = (mirror.key, staged.epoch, staged.generation, staged.changes.stop)
            name = f"view-{_digest(version, patterns)}.tar"
            folder = self._cluster.layout.mirror(mirror.key)
            with mirror.lock:  # or the view could hold half of a sibling's results
                self._views[patterns] = self._cluster.call(
                    pack_view, self._submission, name, folder, patterns
                )
        return self._views[patterns]

    def image(self, path: str) -> Parcel | None:
        """None if there is none to carry."""
        if path.startswith(f"{self._mirror.workspace}/"):
            path = self._cluster.layout.mirror(self._mirror.key) + path.removeprefix(self._mirror.workspace)
        if path and path not in self._images:
            stem = f"image-{_digest(path)}"
            self._images[path] = self._cluster.call(pack_image, self._submission, stem, path)
        return self._images.get(path)


def unpack(cluster: Cluster, retrievals: Sequence[Retrieval]) -> None:
    """Afterwards a job's folder is as the agent leaves it on a shared disk."""
    layout, output_files = cluster.layout, {}
    for retrieval in retrievals:
        progress = BatchProgress.of(retrieval.job)
        output_files[layout.folder_of(retrieval.job)] = cluster.output_file(progress.token, progress.task)
    problems = cluster.call(unpack_results, output_files) if retrievals else []
    for retrieval, problem in zip(retrievals, problems, strict=True):
        if problem:
            retrieval.failure = f"The results cannot be unpacked in remote_root: {problem}."


def _digest(*facts: object) -> str:
    return hashlib.sha256(os.fsencode(repr(facts))).hexdigest()[:24]
