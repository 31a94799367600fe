"""A backend that belongs to no controller, to be asked questions and given no jobs."""

import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from job_controller.backend import Backend, BackendContext, Secrets
from job_controller.config.file import Config
from job_controller.core.jobs import Job
from job_controller.core.registry import backend_class
from job_controller.errors import ControllerError


@contextmanager
def detached_backend(
    config: Config, name: str, controller_id: str, jobs: Callable[[], Sequence[Job]] = tuple
) -> Iterator[Backend]:
    """What it writes goes to a throwaway folder, so it cannot disturb a controller that is at work."""
    if name not in config.backends:
        raise ControllerError(f"The backend {name!r} is not in the config. Use the job's own config.")
    settings = config.backends[name]
    with tempfile.TemporaryDirectory(prefix="job-controller-") as folder:
        context = BackendContext(
            name=name,
            controller_id=controller_id,
            folder=Path(folder),
            log_path=lambda job_id: Path(folder, f"{job_id}.log"),
            record=lambda reports: None,
            job=lambda job_id: {job.id: job for job in jobs()}[job_id],
            live_jobs=lambda: [job for job in jobs() if not job.state.is_final],
            wake=lambda: None,
            secrets=Secrets,
            closing=threading.Event(),
        )
        with closing(backend_class(settings.type)(settings, context)) as backend:
            try:
                yield backend
            finally:
                context.closing.set()
