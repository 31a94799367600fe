"""What a submission does when `remote_root` is full."""

import logging
import re
from collections.abc import Sequence

from job_controller.backend import ControllerError, Job, TransientError
from job_controller_batch.cluster import Cluster
from job_controller_batch.link.shell import RemoteFailure
from job_controller_batch.login_node.jobs import RoomTaken, Usage, make_room, measure_room
from job_controller_batch.login_node.mirror import discard_incoming

FOLDERS_SHOWN = 3

_FULL = re.compile("No space left|Disk quota exceeded")

logger = logging.getLogger(__name__)


def is_lack_of_room(error: ControllerError) -> bool:
    return isinstance(error, RemoteFailure) and bool(_FULL.search(str(error)))


class Room:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._retried: dict[str, set[str]] = {}
        """For each workspace's key, the jobs that have had their second try."""

    def make_or_explain(self, key: str, jobs: Sequence[Job], error: ControllerError) -> str:
        """Raises TransientError once room has been made. If the jobs still do not fit, says what holds it."""
        shell, layout = self._cluster.shell, self._cluster.layout
        waiting = {job.id for job in jobs}
        try:
            if not waiting & self._retried.pop(key, set()):
                make_room(shell, layout)
                self._retried[key] = waiting
                raise TransientError(f"{error} Failed jobs' folders were removed to make room.") from error
            taken = measure_room(shell, layout)
            # The part of an upload that did fit would keep the disk full for all other workspaces.
            discard_incoming(shell, layout.incoming(key))
        except RemoteFailure as failure:
            logger.info("No room was made. %s", failure)
            return str(error)
        return f"{error} {describe(taken)}"


def describe(taken: RoomTaken) -> str:
    text = f"Of remote_root, most is in: {_listed(taken.folders[:FOLDERS_SHOWN]) or 'not known'}."
    if taken.files:
        text += f" The largest files are: {_listed(taken.files)}."
    return (
        f"{text} A mirror holds all of its workspace, so delete there what steps do not need. "
        "`job-controller gc` and `job-controller cache prune` free the rest."
    )


def _listed(usages: Sequence[Usage]) -> str:
    return ", ".join(f"{path} ({size / 2**20:,.1f} MiB)" for size, path in usages)
