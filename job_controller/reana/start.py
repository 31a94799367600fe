"""Puts the parts together, and serves until the pod ends."""

import logging
import os
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

import click
import flask

from job_controller import api
from job_controller.api import server
from job_controller.api.access import TOKEN_VARIABLE, checked_token
from job_controller.config.file import Config
from job_controller.core.controller import Controller
from job_controller.core.homes import Home
from job_controller.core.jobs import JobSpec
from job_controller.errors import ControllerError
from job_controller.process import private_folder, tune_interpreter
from job_controller.reana import old_mirrors, own_pod, rules
from job_controller.reana.configuration import configure
from job_controller.reana.job_table import JobTable, connection_settings
from job_controller.reana.variables import Variables

# Of the 120 s that REANA gives its pod.
GRACE_SECONDS = 112
CLEAN_UP_SECONDS = 10
# The last is from uWSGI's master: see docker/reana/additions.ini.
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGURG)
_LOG_FORMAT = "%(asctime)s | %(name)s | %(threadName)s | %(levelname)s | %(message)s"

logger = logging.getLogger(__name__)


def create_app() -> NoReturn:
    """Serves at the address of `flask run`, instead of returning to it.

    Flask's own server is not for production. In debug mode, which any user's secret can switch on, it would
    also start a second manager and offer a Python console.
    """
    context = click.get_current_context(silent=True)
    if context is None or context.command.name != "run":
        raise click.ClickException("This application is only for `flask run`. See `job-controller serve`.")
    for number in _STOP_SIGNALS:
        signal.signal(number, _exit_once)
    tune_interpreter()
    variables = Variables(os.environ)
    _start_logging(variables)
    try:
        listener, url = _listen(context.params["host"], context.params["port"])
        with listener, ExitStack() as stack:
            http = server.make_server(_Pod(variables, stack).app, listener)
            logger.info("Listening on %s", url)
            http.run()
    except ControllerError as error:
        raise click.ClickException(str(error)) from None
    sys.exit(0)


def _exit_once(*_: object) -> NoReturn:
    """uWSGI repeats its signal every second, which must not cut the cancelling of jobs short."""
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)  # children would inherit SIG_IGN
    sys.exit(0)


def _listen(host: str, port: int) -> tuple[socket.socket, str]:
    """Behind uWSGI, `host` is unix://PATH."""
    if host.startswith("unix://"):
        return server.listen_for_proxy(Path(host.removeprefix("unix://"))), host
    listener = server.listen(server.resolve(host), port)
    return listener, "http://{}:{}".format(*listener.getsockname())


class _Pod:
    def __init__(self, variables: Variables, stack: ExitStack) -> None:
        private = private_folder(tempfile.gettempdir(), "job-controller")  # the account has no home
        config = Config(state_dir=private / "state")
        self._secrets = own_pod.UserSecrets(variables)
        self._namespace = variables.namespace()
        self._token = self._problem = database = None
        try:
            if uri := variables.text("REANA_SQLALCHEMY_DATABASE_URI"):
                database = connection_settings(uri)
            if token := variables.text(TOKEN_VARIABLE):
                self._token = checked_token(token, f"${TOKEN_VARIABLE}")
            configuration = configure(variables, private, own_pod.SECRET_FILES)
            self._rules, config = rules.JobRules(variables, configuration), configuration.config
        except ControllerError as error:
            # Users see the reason of a refused job. Of a container that ends, they see nothing.
            self._problem = f"The job controller's settings are wrong. {error}"
            logger.error("%s", self._problem)
        if not uri:
            logger.warning("REANA_SQLALCHEMY_DATABASE_URI is not set, so users see no jobs and no logs.")
        with suppress(ControllerError):  # each job asks again, and reports it
            self._secrets()

        home = Home.of_serve(config.state_dir)
        self._controller = stack.enter_context(closing(Controller(config, home, self._secrets)))
        self._table = JobTable(self._controller, database) if database else None
        self._controller.subscribe(partial(old_mirrors.sweep_once, dict(config.backends)))
        self._controller.start()
        stack.callback(self._stop_jobs)
        policy = api.AccessPolicy(loopback=False)
        self.app = api.create_app(self._controller, policy, self._check, self._review, self._amend)

    def _check(self, request: flask.Request) -> None:
        rules.check_sender(request, self._token, self._namespace)
        if request.method == "POST" and self._problem:
            self._secrets.warnings()  # a secret that hides a setting is the likelier cause
            raise ControllerError(self._problem)
        if (request.method, request.path) == ("GET", "/shutdown"):
            deadline = time.monotonic() + GRACE_SECONDS

            @flask.after_this_request
            def hold_back(response: flask.Response) -> flask.Response:
                """The answer lets the kubelet end the pod, and the journal with it."""
                self._settle(deadline)
                return response

    def _review(self, spec: JobSpec) -> Sequence[str]:
        return [*self._secrets.warnings(), *self._rules.review(spec)]

    def _amend(self, spec: JobSpec) -> JobSpec:
        return self._rules.amend(spec)

    def _stop_jobs(self) -> None:
        """For a pod that ends without /shutdown: no later start would take its jobs up."""
        self._controller.stop_all(CLEAN_UP_SECONDS)
        self._settle(time.monotonic() + CLEAN_UP_SECONDS)

    def _settle(self, deadline: float) -> None:
        """Waits until the secrets have left the cluster, and the last states are in the database."""
        self._controller.wait_for_clean_up(deadline - time.monotonic())
        if self._table:
            self._table.flush(deadline - time.monotonic())


def _start_logging(variables: Variables) -> None:
    try:
        logging.basicConfig(level=logging.WARNING, format=variables.text("REANA_LOG_FORMAT", _LOG_FORMAT))
    except ValueError:
        logging.basicConfig(level=logging.WARNING, format=_LOG_FORMAT)
    # Only our own loggers follow the level: the Kubernetes client's debug lines hold Secrets.
    level = logging.getLevelNamesMapping().get(variables.text("REANA_LOG_LEVEL").upper(), logging.INFO)
    for name in ("job_controller", "job_controller_batch", "job_controller_kubernetes"):
        logging.getLogger(name).setLevel(level)
