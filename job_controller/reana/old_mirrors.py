"""Removes what earlier workflows left on a cluster. Their pods are gone, and no REANA user runs `gc`."""

import logging
import threading
from collections.abc import Sequence

from job_controller.backend import BackendSettings, ControllerError, Job
from job_controller.core.registry import backend_class
from job_controller.upkeep import Upkeep

IDLE_SECONDS = 7 * 86400

logger = logging.getLogger(__name__)


def sweep_once(unswept: dict[str, BackendSettings], jobs: Sequence[Job]) -> None:
    """Takes a backend out of `unswept` and sweeps it, when one of its jobs has shown that the login works."""
    for job in jobs:
        if job.progress.backend_job_id and (settings := unswept.pop(job.spec.backend, None)):
            threading.Thread(target=_sweep, args=(settings,), name="old mirrors", daemon=True).start()


def _sweep(settings: BackendSettings) -> None:
    if issubclass(backend := backend_class(settings.type), Upkeep):
        try:
            backend.collect_garbage(settings, IDLE_SECONDS, dry_run=False)
        except ControllerError as error:
            logger.warning("Old workflows' folders stay on the cluster for now. %s", error)
