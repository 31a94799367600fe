"""Keeps `__reana.job`, from which users get states and logs, up to date. No job ever waits for it."""

import json
import logging
import re
import threading
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qsl, unquote

import psycopg

from job_controller.core.controller import Controller
from job_controller.core.jobs import Job
from job_controller.core.logs import printable
from job_controller.core.repeats import RepeatLog
from job_controller.core.states import State
from job_controller.errors import ControllerError
from job_controller.reana.batch_sites import COMPUTE4PUNCH

GATHER_SECONDS = 0.2
LONGEST_PAUSE = 5.0

# REANA does not escape the password, so libpq's own parser would misread some.
_URI = re.compile(
    r"postgres(?:ql)?(?:\+\w+)?://(?:(?P<user>[^:/]*)(?::(?P<password>.*))?@)?"
    r"(?:\[(?P<hostaddr>[^]]+)]|(?P<host>[^:/?]*))(?::(?P<port>\d+))?/(?P<dbname>[^?]*)(?:\?(?P<query>.*))?",
    re.DOTALL,
)
_NOTICE_SILENCE = {"connect_timeout": "10", "keepalives_idle": "10", "tcp_user_timeout": "30000"}

_BACKEND_TITLES = {"kubernetes": "Kubernetes", "slurm": "Slurm", "htcondor": "HTCondor"}

logger = logging.getLogger(__name__)


def connection_settings(uri: str) -> dict[str, str]:
    """From SQLAlchemy's kind of address."""
    if not (match := _URI.fullmatch(uri)):
        raise ControllerError(
            "The variable REANA_SQLALCHEMY_DATABASE_URI cannot be read. "
            "Write it like postgresql+psycopg2://USER:PASSWORD@HOST:5432/reana."
        )
    parts = match.groupdict("")
    query = dict(parse_qsl(parts.pop("query")))
    return _NOTICE_SILENCE | {key: unquote(value) for key, value in parts.items() if value} | query


class JobTable:
    """Writes whole rows, so a write is safe to repeat, and the newest makes up for all that were missed."""

    def __init__(self, controller: Controller, settings: dict[str, str]) -> None:
        self._controller = controller
        self._settings = settings
        self._changed = threading.Condition()
        self._unwritten: dict[str, Job] = {}
        self._problems = RepeatLog(logger, "REANA's database")
        # This brings every job of the journal, so a restart leaves no row behind.
        controller.subscribe(self._note)
        threading.Thread(target=self._keep_writing, name="job table", daemon=True).start()

    def flush(self, timeout: float) -> None:
        with self._changed:
            if not self._changed.wait_for(lambda: not self._unwritten, timeout):
                logger.error("The rows of %d jobs are out of date in REANA's database.", len(self._unwritten))

    def _note(self, jobs: Sequence[Job]) -> None:
        with self._changed:
            self._unwritten.update((job.id, job) for job in jobs)
            self._changed.notify_all()

    def _keep_writing(self) -> None:
        pause = GATHER_SECONDS
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._unwritten)
            time.sleep(pause)
            try:
                self._write_all()
            except Exception as error:
                cause = str(error).partition("\n")[0]
                trace = None if isinstance(error, psycopg.Error) else error
                self._problems.failed(f"{cause}. States and logs reach users once it works.", trace=trace)
                pause = min(2 * pause, LONGEST_PAUSE)
            else:
                self._problems.worked()
                pause = GATHER_SECONDS

    def _write_all(self) -> None:
        with self._changed:
            jobs = list(self._unwritten.values())
        # Each workflow has a controller, and most are idle, so none holds on to a connection.
        # Prepared statements would not survive PgBouncer.
        address = psycopg.conninfo.make_conninfo(**self._settings, client_encoding="UTF8")
        with psycopg.connect(address, autocommit=True, prepare_threshold=None) as connection:
            for job in jobs:
                self._write(connection, job)
                with self._changed:
                    if self._unwritten[job.id] is job:
                        del self._unwritten[job.id]
                        self._changed.notify_all()

    def _write(self, connection: psycopg.Connection[Any], job: Job) -> None:
        settings = self._controller.config.backends.get(job.spec.backend)
        log = self._controller.log_text(job.id, live=False)
        row = _row(job, settings.type if settings else job.spec.backend, log, time.time())
        try:
            connection.execute(
                f"INSERT INTO __reana.job ({', '.join(row)}) VALUES ({', '.join(['%s'] * len(row))}) "
                f"ON CONFLICT (id_) DO UPDATE SET {', '.join(f'{name} = EXCLUDED.{name}' for name in row)}",
                list(row.values()),
            )
        except (psycopg.DataError, psycopg.IntegrityError) as error:
            # It would be refused for ever, and hold up the rows after it.
            cause = str(error).partition("\n")[0]
            logger.error("REANA's database refuses job %s: %s. Check its workflow_uuid.", job.id, cause)


def _row(job: Job, backend_type: str, log: str, now: float) -> dict[str, Any]:
    spec, times = job.spec, job.times
    backend_job_id = job.progress.backend_job_id
    ended = times[job.state] if job.state.is_final else None
    # A short step can be over before it is seen running.
    started = times.get(State.RUNNING) or times.get(State.COLLECTING) or ended
    title = spec.backend if spec.backend == COMPUTE4PUNCH else _BACKEND_TITLES.get(backend_type, backend_type)
    return {
        "id_": job.id,
        "workflow_uuid": spec.workflow_uuid,
        "backend_job_id": backend_job_id and str(backend_job_id)[:256],
        "compute_backend": title[:30],
        "docker_img": spec.image[:256],
        "job_name": spec.name,
        "cvmfs_mounts": spec.options.get("cvmfs_mounts", ""),
        "shared_file_system": spec.options.get("shared_file_system", True),
        "deleted": False,
        "status": job.status,
        "logs": log or None,
        "prettified_cmd": json.dumps(printable(spec.pretty_command)),
        # REANA stores these two as JSON strings that hold JSON.
        "cmd": json.dumps(json.dumps(spec.command)),
        "env_vars": json.dumps(json.dumps(dict(spec.env))),
        # It keeps the first two in UTC and the others in local time, all without a zone.
        "created": _utc(times[State.ACCEPTED]),
        "updated": _utc(now),
        "started_at": _local(started),
        "finished_at": None if job.state is State.STOPPED else _local(ended),
    }


def _utc(moment: float) -> datetime:
    return datetime.fromtimestamp(moment, UTC).replace(tzinfo=None)


def _local(moment: float | None) -> datetime | None:
    return None if moment is None else datetime.fromtimestamp(moment)
