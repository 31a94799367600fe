"""Mends a mirror of version 1 on the cluster, with no upload.

Its large inputs were mostly hard links to the cache, and had the mtime of the first upload of their bytes.
"""

from collections.abc import Mapping

from job_controller.staging import FILE, Entry, staged_mode
from job_controller_agent.login.cache_inputs import LargeFile, copy_mirrored_files
from job_controller_agent.login.left import MIRRORED, Listed, list_left
from job_controller_batch.cluster import Cluster
from job_controller_batch.link.sessions import SLOWEST_DISK
from job_controller_batch.staging.mirror_plan import Source
from job_controller_batch.staging.receipts import SECOND


def copy_shared_files(cluster: Cluster, key: str, held: Mapping[bytes, Entry]) -> dict[bytes, Source | None]:
    """For each file that needs one, a copy of its own with the right mtime, or None if that failed."""
    mirror, incoming = cluster.layout.mirror(key), cluster.layout.incoming(key)
    listing = cluster.call(list_left, cluster.layout.workspace(key), with_mirror=True)
    files = [
        LargeFile(path, version.size, staged_mode(FILE, version.mode), version.mtime_ns, "")
        for path, version in held.items()
        if version.kind == FILE and (found := listing.get(MIRRORED + path)) and _is_shared(found, version)
    ]
    if not files:
        return {}
    seconds = len(files) / 10 + sum(file.size for file in files) / SLOWEST_DISK
    copied = cluster.call_slowly(seconds, copy_mirrored_files, mirror, incoming, files)
    return {
        file.path: Source(incoming, held[file.path]) if is_there else None
        for file, is_there in zip(files, copied, strict=True)
    }


def _is_shared(found: Listed, version: Entry) -> bool:
    if found.links > 1:
        return True
    # One of the two disks may keep whole seconds only.
    tick = SECOND if found.mtime_ns % SECOND == 0 or version.ctime_ns % SECOND == 0 else 1
    return found.mtime_ns // tick != version.mtime_ns // tick
