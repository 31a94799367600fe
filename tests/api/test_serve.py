"""The real command, on loopback."""

import base64
import json
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from http.client import HTTPConnection, HTTPResponse

import pytest
from click.testing import CliRunner
from lab.waiting import wait_until

from job_controller.cli import main

COMMAND = [sys.executable, "-m", "job_controller", "serve"]
TOKEN = "0123456789abcdef"


class Server:
    def __init__(self, config, *arguments):
        self.process = subprocess.Popen(
            [*COMMAND, "--config", config, "--port", "0", *arguments], stderr=subprocess.PIPE, text=True
        )
        greeting = self.process.stderr.readline()
        self.port = int(re.search(r"Listening on http://127\.0\.0\.1:(\d+)|$", greeting)[1])

    def connect(self):
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=60))

    def ask(self, method, path, body=None, **headers):
        with self.connect() as connection:
            headers["Content-Type"] = "application/json"
            connection.request(method, path, body and json.dumps(body), headers)
            answer = connection.getresponse()
            return answer.status, answer.read().decode()

    def close(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def config(tmp_path):
    settings = {
        "state_dir": str(tmp_path / "state"),
        "workspace_roots": [str(tmp_path)],
        "backends": {"local": {"type": "local", "runtime": "none"}},
    }
    (tmp_path / "config.yaml").write_text(json.dumps(settings))
    return str(tmp_path / "config.yaml")


@pytest.fixture
def serve(config):
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(closing(Server(config, *arguments)))


def refusal(*arguments):
    result = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    return result.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_job_outlives_the_server(serve, body, script, number):
    command = b"echo begun; for _ in {1..1200}; do [ -e go ] && exit; sleep 0.05; done; exit 1"
    first = serve()
    _, answer = first.ask("POST", "/jobs", body | {"cmd": base64.b64encode(command).decode()})
    path = f"/jobs/{json.loads(answer)['job_id']}"
    wait_until(lambda: "begun" in first.ask("GET", f"{path}/logs")[1], "the step to start")
    first.process.send_signal(number)
    assert first.process.wait(60) == (-number if number == signal.SIGKILL else 0)
    assert "Traceback" not in first.process.stderr.read()
    second = serve()
    (script.workspace() / "go").touch()
    wait_until(lambda: json.loads(second.ask("GET", path)[1])["status"] == "finished", "the step to finish")
    assert second.ask("GET", f"{path}/logs")[1].count("begun") == 1


def test_300_clients_keep_their_connections(serve):
    server = serve()
    with ExitStack() as stack:
        connections = [stack.enter_context(server.connect()) for _ in range(300)]
        for path, status in (("/jobs", 200), ("/jobs/unknown", 404), ("/health", 200)):
            for connection in connections:
                connection.request("GET", path)
            for connection in connections:
                answer = connection.getresponse()
                answer.read()
                assert (answer.status, answer.will_close) == (status, False)


def test_what_is_not_http_gets_a_message_too(serve):
    server = serve()
    for request, status in [
        (b"GET /jobs HTTP/1.1\r\nno colon\r\n\r\n", 400),
        (b"POST /jobs HTTP/1.1\r\nContent-Length: x\r\n\r\n", 400),
        (b"POST /jobs HTTP/1.1\r\nTransfer-Encoding: odd\r\n\r\n", 400),
        (b"POST /jobs HTTP/1.1\r\nContent-Length: 9999999999\r\n\r\n", 413),
        (b"GET /jobs HTTP/1.1\r\nHost: [\r\n\r\n", 403),
    ]:
        with socket.create_connection(("127.0.0.1", server.port), 60) as connection:
            connection.sendall(request)
            with HTTPResponse(connection) as answer:
                answer.begin()
                assert (answer.status, list(json.load(answer))) == (status, ["message"])


@pytest.mark.parametrize("source", ["file", "variable"])
def test_a_token_can_be_required_on_loopback(serve, tmp_path, monkeypatch, source):
    if source == "file":
        (tmp_path / "token").write_text(f"{TOKEN}\n")
        server = serve("--token-file", tmp_path / "token")
    else:
        monkeypatch.setenv("JOB_CONTROLLER_TOKEN", TOKEN)
        server = serve()
    assert server.ask("GET", "/jobs")[0] == 401
    assert server.ask("GET", "/jobs", Authorization=f"Bearer {TOKEN}")[0] == 200


def test_a_second_server_on_one_state_dir_is_refused(serve, config):
    first = serve()
    assert f"(process {first.process.pid}) is already using" in refusal("--config", config, "--port", "0")


def test_a_busy_port_is_explained(config):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        message = refusal("--config", config, "--port", str(taken.getsockname()[1]))
    assert "Address already in use. Choose another --port" in message


@pytest.mark.parametrize(
    ("arguments", "token", "words"),
    [
        (["--host", "0.0.0.0"], None, "Give a token"),
        (["--host", "::"], None, "Give a token"),
        ([], "", "must be 16 to"),
        (["--no-token"], TOKEN, "contradicts"),
        (["--token-file", "missing"], None, "Cannot read missing"),
    ],
)
def test_unsafe_settings_are_refused_before_listening(config, monkeypatch, arguments, token, words):
    monkeypatch.setattr("job_controller.api.server.listen", lambda *_: pytest.fail("It listens."))
    result = CliRunner().invoke(
        main, ["serve", "--config", config, *arguments], env={"JOB_CONTROLLER_TOKEN": token}
    )
    assert result.exit_code == 1
    assert words in result.output


@pytest.mark.parametrize(
    ("text", "words"), [(None, "needs a config"), ("backends: {}", "lists no backends"), ("a: [", "bad.yaml")]
)
def test_a_missing_or_bad_config_is_explained(tmp_path, text, words):
    (tmp_path / "bad.yaml").write_text(text or "")
    result = CliRunner().invoke(main, ["serve", *(["--config", str(tmp_path / "bad.yaml")] if text else [])])
    assert result.exit_code == 1
    assert words in result.output
