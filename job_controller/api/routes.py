"""What each route does. The table at the end feeds both the application and the OpenAPI document."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from flask import request
from pydantic import BaseModel
from werkzeug.exceptions import BadRequest, InternalServerError, NotFound, UnsupportedMediaType

from job_controller.api import models
from job_controller.api.live_logs import LiveLogs
from job_controller.api.metrics import Metrics
from job_controller.api.parsing import Review, parse_job, parse_json
from job_controller.core.controller import Controller
from job_controller.core.jobs import Job, JobSpec

SHUTDOWN_TIMEOUT = 100.0
"""REANA gives its pod 120 s of grace."""
_CACHE_QUERY = ("job_spec", "workflow_json", "workflow_workspace")

Amend = Callable[[JobSpec], JobSpec]


class Handlers:
    def __init__(self, controller: Controller, review: Review, amend: Amend) -> None:
        self._controller = controller
        self._review = review
        self._amend = amend
        self._logs = LiveLogs(controller)
        self._metrics = Metrics(controller)
        self._gate = threading.Condition()
        self._submissions = 0
        self._shut_down = False

    def create_job(self) -> models.Accepted:
        if not request.is_json:
            raise UnsupportedMediaType("The request must be JSON. Send `Content-Type: application/json`.")
        spec, warnings = parse_job(request.get_data(), self._controller.config, self._review)
        spec = self._amend(spec)
        with self._gate:
            if self._shut_down:
                raise BadRequest("The controller has been shut down and takes no more jobs. Restart it.")
            self._submissions += 1
        try:
            return models.Accepted(job_id=self._controller.submit(spec, warnings).id)
        finally:
            with self._gate:
                self._submissions -= 1
                self._gate.notify_all()

    def get_jobs(self) -> models.JobList:
        listed = models.ListedJob.model_validate
        return models.JobList(jobs=[{job.id: listed(job)} for job in self._controller.jobs()])

    def get_job(self, job_id: str) -> models.Job:
        return models.Job.model_validate(self._job(job_id))

    def get_details(self, job_id: str) -> models.JobDetails:
        return models.JobDetails.model_validate(self._job(job_id))

    def get_logs(self, job_id: str) -> str:
        return self._logs.text(self._job(job_id))

    def get_output(self, job_id: str) -> models.OutputPiece:
        return self._logs.piece(self._job(job_id), request.args.get("offset", ""))

    def delete_job(self, job_id: str) -> None:
        self._controller.cancel([self._job(job_id).id])

    def check_if_cached(self) -> models.CacheAnswer:
        if missing := [name for name in _CACHE_QUERY if name not in request.args]:
            raise BadRequest(f"The query lacks {', '.join(missing)}.")
        for name in ("job_spec", "workflow_json"):
            parse_json(request.args[name].encode(), name)
        return models.CacheAnswer(cached=False, result_path=None)

    def shutdown(self) -> models.Message:
        with self._gate:
            self._shut_down = True
            self._gate.wait_for(lambda: not self._submissions, SHUTDOWN_TIMEOUT / 10)
        self._controller.stop_all(SHUTDOWN_TIMEOUT)
        if left := [job.id for job in self._controller.live_jobs()]:
            raise InternalServerError(f"These jobs have not stopped yet: {', '.join(left)}. Ask again.")
        return models.Message(message="All jobs are stopped.")

    def health(self) -> models.Health:
        return models.Health(status="shut down" if self._shut_down else "ok")

    def metrics(self) -> str:
        return self._metrics.text()

    def _job(self, job_id: str) -> Job:
        try:
            return self._controller.job(job_id)
        except KeyError:
            raise NotFound(f"There is no job {job_id[:100]!r}. GET /jobs lists them.") from None


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    handler: Callable[..., BaseModel | str | None]
    """Its return type is the answer's: JSON, plain text or nothing."""
    summary: str
    status: int = 200
    errors: Mapping[int, str] = field(default_factory=dict)
    body: type[BaseModel] | None = None
    query: tuple[str, ...] = ()


_UNKNOWN_JOB = {404: "There is no such job."}
_NO_JOURNAL = {503: "The journal cannot be written just now."}
_CANCEL = "Cancel a job. It becomes `stopped` a moment later; one that has ended is left alone."

ROUTES = (
    Route(
        "POST",
        "/jobs",
        Handlers.create_job,
        "Submit a job. The answer comes once it is in the journal.",
        status=201,
        body=models.JobRequest,
        errors={
            400: "The request is malformed, or the controller has been shut down.",
            403: "The workspace is outside `workspace_roots`, a value is over a cap, or access is refused.",
            413: "The request is too large.",
            415: "The request is not JSON.",
            429: "Too many jobs wait or run.",
            **_NO_JOURNAL,
        },
    ),
    Route("GET", "/jobs", Handlers.get_jobs, "List all jobs, ended ones included."),
    Route("GET", "/jobs/<job_id>", Handlers.get_job, "Get a job's status.", errors=_UNKNOWN_JOB),
    Route("DELETE", "/jobs/<job_id>/", Handlers.delete_job, _CANCEL, 204, _UNKNOWN_JOB | _NO_JOURNAL),
    Route("DELETE", "/jobs/<job_id>", Handlers.delete_job, _CANCEL, 204, _UNKNOWN_JOB | _NO_JOURNAL),
    Route("GET", "/jobs/<job_id>/logs", Handlers.get_logs, "Get a job's log so far.", errors=_UNKNOWN_JOB),
    Route(
        "GET",
        "/jobs/<job_id>/output",
        Handlers.get_output,
        "Get a job's output from a byte offset on, to follow it.",
        query=("offset",),
        errors={400: "`offset` is not a number.", 503: "It cannot be read just now.", **_UNKNOWN_JOB},
    ),
    Route("GET", "/jobs/<job_id>/details", Handlers.get_details, "Get more on a job.", errors=_UNKNOWN_JOB),
    Route(
        "GET",
        "/job_cache",
        Handlers.check_if_cached,
        "Ask for a cached result. It is always a miss.",
        query=_CACHE_QUERY,
        errors={400: "A parameter is missing, or `job_spec` or `workflow_json` is not JSON."},
    ),
    Route(
        "GET",
        "/shutdown",
        Handlers.shutdown,
        "Refuse further jobs, and stop every job. The server goes on answering.",
        errors={500: "Some jobs have not stopped yet.", **_NO_JOURNAL},
    ),
    Route("GET", "/health", Handlers.health, "See that the server answers. It needs no token."),
    Route("GET", "/metrics", Handlers.metrics, "Get metrics in Prometheus's text format."),
)
