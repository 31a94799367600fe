"""Removes what earlier workflows left on a cluster. Their pods are gone, and no REANA user runs `gc`."""

import logging
import threading
from collections.abc import Sequence

from job_controller.backend import BackendSettings
from job_controller.config.file import Config
from job_controller.core.jobs import Job
from job_controller.core.registry import backend_class
from job_controller.errors import ControllerError
from job_controller.upkeep import Upkeep

IDLE_SECONDS = 7 * 86400

logger = logging.getLogger(__name__)


class OldMirrors:
    """A listener to jobs. It acts once for each backend, when a job has shown that the login works."""

    def __init__(self, config: Config) -> None:
        self._unswept = dict(config.backends)

    def __call__(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if job.progress.backend_job_id and (settings := self._unswept.pop(job.spec.backend, None)):
                threading.Thread(target=_sweep, args=(settings,), name="old mirrors", daemon=True).start()


def _sweep(settings: BackendSettings) -> None:
    if issubclass(backend := backend_class(settings.type), Upkeep):
        try:
            backend.collect_garbage(settings, IDLE_SECONDS, dry_run=False)
        except ControllerError as error:
            logger.warning("Old workflows' folders stay on the cluster for now. %s", error)
