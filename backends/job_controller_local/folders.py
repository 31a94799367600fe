"""For this backend, the folders of the cluster are those of this machine."""

import os

from job_controller.backend import ControllerError, JobSpec
from job_controller.toolkit import ClusterFolder, asked_folders, objection, too_many_files
from job_controller_agent.login import data
from job_controller_agent.login.calls import Refusal

_LISTING_SECONDS = 86400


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
    try:
        found = data.list_files(pattern, "", _LISTING_SECONDS, deep=deep, limit=limit)
    except (Refusal, OSError) as error:
        raise ControllerError(f"Cannot list {pattern}: {error}") from None
    if len(found) > limit:
        raise too_many_files(pattern, limit)
    return found
