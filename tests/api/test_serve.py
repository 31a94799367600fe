"""The real command, on loopback."""

import base64
import json
import os
import re
import signal
import socket
import struct
import subprocess
import sys
from contextlib import ExitStack, closing
from http.client import HTTPConnection, HTTPResponse

import pytest
from click.testing import CliRunner
from lab.waiting import wait_until
from runs.forking import run_command, start_command

from job_controller.api.access import peer_uid
from job_controller.cli import main

COMMAND = [sys.executable, "-m", "job_controller", "serve"]
TOKEN = "0123456789abcdef"


class Server:
    def __init__(self, config, *arguments):
        self.process = start_command(
            ["serve", "--config", config, "--port", "0", *arguments], ".", os.environ
        )
        greeting = self.process.stderr.readline()
        self.port = int(re.search(r"Listening on http://\S+:(\d+)|$", greeting)[1])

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
    result = run_command(["serve", *arguments], ".", os.environ)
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


def status_for(address, port, **account):
    """Bash is the client, since another account may be unable to run this Python."""
    ask = r'exec 3<>"/dev/tcp/$0/$1"; printf "GET /jobs HTTP/1.0\r\n\r\n" >&3; head -n 1 <&3'
    answer = subprocess.check_output(["bash", "-c", ask, address, str(port)], cwd="/", timeout=60, **account)
    return int(answer.split()[1])


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as a second account")
@pytest.mark.parametrize(
    ("arguments", "addresses", "for_others"),
    [
        ([], ["127.0.0.1", "::ffff:127.0.0.1"], 403),
        (["--host", "::1"], ["::1"], 403),
        (["--no-token"], ["127.0.0.1"], 200),
    ],
)
def test_with_no_token_only_its_own_account_is_answered(serve, arguments, addresses, for_others):
    port = serve(*arguments).port
    for address in addresses:
        assert status_for(address, port) == 200
        assert status_for(address, port, user=54321) == for_others


def test_a_proxy_of_its_own_account_is_not_answered(serve):
    server = serve()
    for header in ("X-Forwarded-For", "Forwarded", "Via"):
        assert server.ask("GET", "/jobs", **{header: "192.0.2.2"})[0] == 403


@pytest.mark.parametrize("ending", ["closed", "time-wait", "reset"])
def test_a_connection_that_has_ended_is_nobodys(ending):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as client,
        listener.accept()[0] as accepted,
    ):
        if ending == "reset":
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        else:
            client.shutdown(socket.SHUT_WR)  # as netcat does, which still reads the answer
        assert peer_uid(accepted) == os.geteuid()
        client.close()
        if ending == "time-wait":
            accepted.shutdown(socket.SHUT_WR)
        assert peer_uid(accepted) is None


def test_a_token_is_required_where_accounts_cannot_be_told_apart(config):
    # With no uid mapped, every account appears as the same one.
    command = ["unshare", "--user", *COMMAND, "--config", config, "--port", "0"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert "does not tell which account connects to 127.0.0.1" in result.stderr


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
    ("text", "words"), [(None, "is no config"), ("backends: {}", "lists no backends"), ("a: [", "bad.yaml")]
)
def test_a_missing_or_bad_config_is_explained(tmp_path, text, words):
    (tmp_path / "bad.yaml").write_text(text or "")
    result = CliRunner().invoke(main, ["serve", *(["--config", str(tmp_path / "bad.yaml")] if text else [])])
    assert result.exit_code == 1
    assert words in result.output
