"""For this backend, the folders of the cluster are those of this machine."""

import glob
import os
import stat
from collections.abc import Iterator
from itertools import islice

from job_controller.backend import ControllerError, JobSpec
from job_controller.toolkit import ClusterFolder, asked_folders, objection, too_many_files


def mounted_folders(spec: JobSpec, state: str) -> dict[str, ClusterFolder]:
    """By the path at which the step sees it, each folder with no symlink in its own path."""
    found = {}
    for asked in asked_folders(spec.options):
        real = found[asked.path] = asked._replace(path=os.path.realpath(asked.path))
        if spec.allowed_folders is not None:
            roots = map(ClusterFolder.parse, spec.allowed_folders)
            allowed = [str(root._replace(path=os.path.realpath(root.path))) for root in roots]
            if objection(real, allowed) or real.holds(os.path.realpath(state)):
                raise ControllerError(
                    f"The cluster folder {asked.path} leads where the admin allows no step."
                )
        if not os.path.isdir(real.path):
            raise ControllerError(
                f"The cluster folder {asked.path} is no folder on this machine. Check its path, "
                "or run the step on the cluster's backend."
            )
    return found


def list_files(pattern: str, *, deep: bool, limit: int) -> dict[str, str]:
    matches = [pattern] if os.path.lexists(pattern) else glob.iglob(pattern, recursive=True)
    found = list(islice((entry for path in matches for entry in _entries(path, deep)), limit + 1))
    if len(found) > limit:
        raise too_many_files(pattern, limit)
    return dict(found)


def _entries(path: str, deep: bool) -> Iterator[tuple[str, str]]:
    if not (deep and os.path.isdir(path)):
        yield path, _stamp(path)
        return
    seen = set()
    for folder, folders, names in os.walk(path, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        yield from ((file := os.path.join(folder, name), _stamp(file)) for name in names)


def _stamp(path: str) -> str:
    facts = os.stat(path, follow_symlinks=os.path.exists(path))
    seconds, fraction = divmod(facts.st_mtime_ns, 10**9)
    return "" if stat.S_ISDIR(facts.st_mode) else f"{facts.st_size} {seconds}.{fraction:09}"
