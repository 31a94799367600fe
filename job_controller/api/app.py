"""The WSGI application: access checks, the routes, and one shape for every error."""

import json
import logging
from collections.abc import Callable
from functools import partial

from flask import Flask, Request, Response, request
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from job_controller.api import openapi
from job_controller.api.access import AccessPolicy
from job_controller.api.parsing import SIZE_LIMIT, Review
from job_controller.api.routes import ROUTES, Amend, Handlers, Route
from job_controller.core.controller import Controller, TooManyJobs
from job_controller.core.logs import printable
from job_controller.errors import ControllerError, Forbidden, TransientError

TOO_LARGE = f"The request is larger than {SIZE_LIMIT // 2**20} MiB. Put large data in the workspace."
SAFETY_HEADERS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
_STATUSES = ((TooManyJobs, 429), (TransientError, 503), (Forbidden, 403), (ControllerError, 400))

logger = logging.getLogger(__name__)


def create_app(
    controller: Controller,
    policy: AccessPolicy,
    check: Callable[[Request], None] | None = None,
    review: Review = lambda _: (),
    amend: Amend = lambda spec: spec,
) -> Flask:
    """`check` sees each request that the policy lets in, and `review` each well-formed job.

    Both refuse by raising a ControllerError. `review` returns warnings for the step's log.
    `amend` then gives the job that is submitted.
    """
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = SIZE_LIMIT
    # Merging would answer with a redirect, in HTML.
    app.url_map.merge_slashes = False
    handlers = Handlers(controller, review, amend)
    for route in ROUTES:
        view = partial(_answer, handlers, route)
        app.add_url_rule(route.path, f"{route.method} {route.path}", view, methods=[route.method])
    app.add_url_rule("/apispec", "apispec", lambda: _json(openapi.document(), 200))
    app.register_error_handler(Exception, _error)

    @app.before_request
    def admit() -> None:
        policy.check(request)
        if check:
            check(request)
        # Flask answers HEAD as it does GET, and a mere look must not stop every job.
        if request.method == "HEAD" and request.path == "/shutdown":
            raise MethodNotAllowed(["GET"])

    @app.after_request
    def keep_from_browsers(response: Response) -> Response:
        response.headers.update(SAFETY_HEADERS)
        return response

    return app


def _answer(handlers: Handlers, route: Route, **arguments: str) -> Response:
    result = route.handler(handlers, **arguments)
    if result is None or isinstance(result, str):
        return Response(result, route.status, mimetype="text/plain")
    return _json(result.model_dump(), route.status)


def _error(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _refusal(error)
    for kind, status in _STATUSES:
        if isinstance(error, kind):
            return _message(str(error), status)
    logger.error("%s %r failed", request.method, request.path, exc_info=error)
    return _message(f"Unexpected {type(error).__name__}. The controller's own log has the details.", 500)


def _refusal(error: HTTPException) -> Response:
    text = error.description or error.name
    if error.code == 413:
        text = TOO_LARGE
    elif error.code == 405 or error is request.routing_exception:
        text = f"There is no route {request.method} {request.path[:200]!r}. GET /apispec lists the routes."
    response = _message(text, error.code or 500)
    if isinstance(error, MethodNotAllowed):
        response.allow.update(error.valid_methods or ())
    if error.code == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _message(text: str, status: int) -> Response:
    return _json({"message": printable(text)}, status)


def _json(data: object, status: int) -> Response:
    # Unlike pydantic's, this encoder takes the lone surrogates that stand for odd bytes in file names.
    return Response(json.dumps(data) + "\n", status, mimetype="application/json")
