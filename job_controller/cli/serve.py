"""`job-controller serve`."""

import ipaddress
import logging
import os
import signal
import sys
from contextlib import closing
from pathlib import Path

import click

from job_controller.api import AccessPolicy, create_app, server
from job_controller.api.access import TOKEN_VARIABLE, can_tell_owners, checked_token
from job_controller.api.pruning import keep_pruning
from job_controller.cli._shared import Call, file_option, subcommand
from job_controller.config.file import default_config_path
from job_controller.core.controller import Controller
from job_controller.core.homes import Home
from job_controller.errors import ControllerError, os_errors_as
from job_controller.process import JsonFormatter

logger = logging.getLogger(__name__)


@subcommand("serve")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=5000, show_default=True, help="0 takes a free one."
)
@file_option(
    "--token-file",
    help=f"Require the token in this file of every client. Default: the one in ${TOKEN_VARIABLE}, if set.",
)
@click.option("--no-token", is_flag=True, help="Let anyone who can reach --host run commands as you.")
@click.option("--json-logs", is_flag=True, help="Write the server's own log as a JSON object on each line.")
def command(
    call: Call, host: str, port: int, token_file: Path | None, no_token: bool, json_logs: bool
) -> None:
    """Serve REANA's job controller API.

    With no token it answers only your own account.
    Jobs go on running when it stops, and the next start takes them up again.

    \b
    Examples:
      job-controller serve --config cluster.yaml
      job-controller serve --host 0.0.0.0 --token-file ~/.config/job-controller/token
    """
    if not (config := call.required_config()).backends:
        raise ControllerError(
            f"{call.config_path or default_config_path()} lists no backends. Add one, such as "
            "`backends: {local: {type: local}}`."
        )
    address = server.resolve(host)
    policy = _policy(address, _token(token_file), no_token)
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    if json_logs:
        logging.getLogger().handlers[0].setFormatter(JsonFormatter())
    logging.getLogger("job_controller").setLevel(logging.INFO)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    with (
        closing(Controller(config, Home.of_serve(config.state_dir))) as controller,
        server.listen(address, port) as listener,
    ):
        http = server.make_server(create_app(controller, policy), listener)
        controller.start()
        keep_pruning(controller)
        shown = f"[{address}]" if ":" in address else address
        backends = ", ".join(config.backends)
        logger.info(
            "Listening on http://%s:%d with the backends: %s", shown, listener.getsockname()[1], backends
        )
        if no_token:
            logger.warning("There is no token: anyone who can reach this address can run commands.")
        http.run()
        logger.info("Stopping. Jobs left for the next start: %d", len(controller.live_jobs()))


def _token(file: Path | None) -> str | None:
    source, text = f"${TOKEN_VARIABLE}", os.environ.get(TOKEN_VARIABLE)
    if file:
        with os_errors_as(f"Cannot read {file}", "Check --token-file."), file.open(errors="replace") as given:
            source, text = str(file), given.read(4096)
    return None if text is None else checked_token(text, source)


def _policy(address: str, token: str | None, no_token: bool) -> AccessPolicy:
    loopback = ipaddress.ip_address(address).is_loopback
    if token and no_token:
        raise ControllerError(f"--no-token contradicts --token-file or ${TOKEN_VARIABLE}. Drop one of them.")
    if token or no_token:
        return AccessPolicy(token=token, loopback=loopback)
    if loopback and can_tell_owners(address):
        return AccessPolicy(account=os.geteuid())
    danger = "This system does not tell which account connects to" if loopback else "Other machines can reach"
    raise ControllerError(
        f"{danger} {address}, and this API runs commands. "
        f"Give a token with --token-file or ${TOKEN_VARIABLE}, or accept that with --no-token."
    )
