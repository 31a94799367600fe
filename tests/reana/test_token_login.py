"""The setting `mytoken`, against a real sshd. All schedulers share the link, so Slurm's lab serves."""

import contextlib
import os
import socket

import pytest
from lab.token_login import jwt, token_login
from lab.waiting import wait_until

from job_controller.config.file import parse_config
from job_controller.errors import ControllerError, TransientError
from job_controller_batch.cluster import Cluster

DIRECTORY, EXCHANGE = "/.well-known/mytoken-configuration", "/api/v0/token/access"
DEPLOY, OTP = "/user/deploy", "/user/generate_otp"


@pytest.fixture
def site(lab, tmp_path, monkeypatch):
    with token_login(lab, tmp_path / "site") as started:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(started.authority))
        monkeypatch.setenv("no_proxy", "*")
        yield started


@pytest.fixture
def connect(lab, site, tmp_path):
    with contextlib.ExitStack() as stack:

        def cluster(text=None, upload_command=None, **changes):
            (tmp_path / "mytoken").write_bytes(f"\ufeff{text or site.mytoken}\r\n".encode())
            mytoken = {
                "file": tmp_path / "mytoken",
                "service": site.service,
                "upload_command": upload_command,
            }
            settings = lab.backend_config(
                host=f"127.0.0.1:{lab.relay.port}",
                ssh_config=os.devnull,
                known_hosts=lab.known_hosts,
                mytoken=mytoken,
            )
            config = parse_config({"backends": {"slurm": settings | changes}})
            return stack.enter_context(contextlib.closing(Cluster(config.backends["slurm"], "test")))

        yield cluster


def refusal(cluster):
    with pytest.raises(ControllerError) as caught:
        cluster.link.prepare_route()
    return caught.value


def test_each_login_has_a_new_token_and_the_service_names_the_account(
    connect, lab, site, tmp_path, monkeypatch
):
    (tmp_path / "netrc").write_text("default login other password thing\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    cluster = connect()
    assert cluster.client.user == cluster.link.user() == lab.user
    cluster.link.prepare_route()
    assert lab.logins() == 1
    lab.relay.cut()
    wait_until(lambda: cluster.link.prepare_route() or lab.logins() == 2, "a second login")
    assert site.heard_by_sshd() == site.access_tokens and len(set(site.access_tokens)) == 2


def test_a_token_that_is_too_long_for_ssh_becomes_a_one_time_password(connect, lab, site):
    site.padding = 1000
    assert connect().client.user == lab.user
    assert [len(answer) for answer in site.heard_by_sshd()] == [128]
    site.replies = {OTP: (200, {"supported": False})}
    assert "switch on motley_cue's use_otp" in str(refusal(connect()))


def test_the_token_answers_no_other_question_and_no_unknown_host(connect, site, tmp_path):
    (tmp_path / "empty").touch()
    assert "is not in known_hosts" in str(refusal(connect(known_hosts=tmp_path / "empty")))
    site.ask_with("Password:")
    error = refusal(connect())
    assert "refused the access token" in str(error) and not isinstance(error, TransientError)
    assert site.heard_by_sshd() == [""]


def test_mistakes_are_named_without_the_token(connect, site, monkeypatch):
    unencrypted = site.issuer.replace("https", "http")
    for text, replies, words in [
        ("short-token", {}, "A short token does not work"),
        (jwt(iss=unencrypted), {}, "names an HTTPS server"),
        (jwt(iss=site.issuer), {}, "invalid_token: not known"),
        (None, {DIRECTORY: (200, {"access_token_endpoint": unencrypted})}, "no HTTPS address"),
        (None, {EXCHANGE: (307, f"{site.service}/elsewhere")}, "refused the login (307)"),
        (None, {EXCHANGE: (200, {"access_token": "two\nlines"})}, "gave no access token"),
        (None, {DEPLOY: (403, {"detail": f"{site.mytoken} is in no VO"})}, "[token] is in no VO"),
        (None, {DEPLOY: (200, {"state": "pending", "message": "Wait."})}, "names no account: pending: Wait."),
        (None, {DEPLOY: (200, {"credentials": {"ssh_user": "-v"}})}, "names no account"),
    ]:
        site.replies = replies
        error = refusal(connect(text))
        assert words in str(error) and "eyJ" not in str(error) and not isinstance(error, TransientError)
    assert "/elsewhere" not in site.asked and not site.heard_by_sshd()
    monkeypatch.delenv("REQUESTS_CA_BUNDLE")
    assert "cannot be verified" in str(refusal(connect()))


def test_a_service_that_is_down_or_silent_means_later(connect, lab, site):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        text = jwt(iss=f"https://127.0.0.1:{silent.getsockname()[1]}")
        assert isinstance(refusal(connect(text, link_timeout=1)), TransientError)
    site.replies = {DEPLOY: (503, "busy")}
    cluster = connect()
    assert isinstance(refusal(cluster), TransientError)
    site.replies = {}

    def logs_in():
        with contextlib.suppress(TransientError):
            return cluster.layout

    wait_until(logs_in, "a login")


def test_the_upload_reads_the_mytoken_and_its_failure_is_a_note(connect, lab, site):
    cluster = connect(upload_command="upload")
    with lab.shim("upload", "cat > ~/uploaded"):
        assert cluster.upload_mytoken() == []
    assert lab.run("cat ~/uploaded && rm ~/uploaded").stdout == f"{site.mytoken}\n"
    with lab.shim("upload", 'echo "cannot store $(cat)" >&2; exit 3'):
        assert cluster.upload_mytoken() == [
            "upload did not take the mytoken (exit code 3): cannot store [token]"
        ]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"host": "ada@cluster"}, "finds the account"),
        ({"transport": "paramiko"}, "logs in with OpenSSH"),
        ({"mytoken": {"file": "/t", "service": "http://cluster"}}, "tokens need HTTPS"),
    ],
)
def test_settings_that_do_not_fit(changes, words):
    settings = {"type": "slurm", "host": "cluster", "mytoken": {"file": "/t"}} | changes
    with pytest.raises(ControllerError, match=words):
        parse_config({"backends": {"slurm": settings}})
