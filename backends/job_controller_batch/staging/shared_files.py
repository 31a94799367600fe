"""Mends a mirror of version 1 on the cluster, with no upload.

Its large inputs were mostly hard links to the cache, and had the mtime of the first upload of their bytes.
"""

from collections.abc import Mapping

from job_controller.staging import FILE, Entry, staged_mode
from job_controller_batch.cluster import Cluster
from job_controller_batch.login_node.cache import CachedInput
from job_controller_batch.login_node.shared_files import (
    MirroredFile,
    copy_mirrored_files,
    list_mirrored_files,
)
from job_controller_batch.login_node.times import SECOND
from job_controller_batch.staging.mirror_plan import Source


def copy_shared_files(cluster: Cluster, key: str, held: Mapping[bytes, Entry]) -> dict[bytes, Source | None]:
    """For each file that needs one, a copy of its own with the right mtime, or None if that failed."""
    mirror, incoming = cluster.layout.mirror(key), cluster.layout.incoming(key)
    files = [
        CachedInput("-", staged_mode(FILE, version.mode), version.size, version.mtime_ns, path)
        for path, found in list_mirrored_files(cluster.shell, mirror).items()
        if (version := held.get(path)) and version.kind == FILE and _is_shared(found, version)
    ]
    if not files:
        return {}
    copied = copy_mirrored_files(cluster.shell, mirror, incoming, files, cluster.settings.command_timeout)
    return {
        file.path: Source(incoming, held[file.path]) if is_there else None
        for file, is_there in zip(files, copied, strict=True)
    }


def _is_shared(found: MirroredFile, version: Entry) -> bool:
    if found.links > 1 or found.mtime_ns is None:
        return True
    # One of the two disks may keep whole seconds only.
    tick = SECOND if found.mtime_ns % SECOND == 0 or version.ctime_ns % SECOND == 0 else 1
    return found.mtime_ns // tick != version.mtime_ns // tick
