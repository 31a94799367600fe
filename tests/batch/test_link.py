"""Logins and the link, on both transports."""

import logging
import os
import random
import socket
import subprocess
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

import paramiko
import pytest
from batch.bench import MIB
from lab.waiting import wait_until

from job_controller.errors import ControllerError
from job_controller_batch.cluster import Cluster
from job_controller_batch.link.transport import LinkDown, LoginRefused
from job_controller_slurm.backend import SlurmSettings


@pytest.fixture(params=["paramiko", "openssh"])
def transport(request):
    return request.param


@pytest.fixture
def linked(slurm, transport):
    return partial(slurm, transport=transport)


def copies_a_file(bench):
    (bench.workspace / "in put").write_text("x")
    assert bench.run("cp 'in put' 'out put'; echo said") == "said\n"
    return (bench.workspace / "out put").read_text() == "x"


def test_noisy_login_scripts(linked, lab):
    (lab.home / ".bashrc").write_text("echo 'Quota: 12345'; echo 678 >&2; printf 42; printf 43 >&2")
    assert copies_a_file(linked())


def test_login_scripts_that_become_noisy(slurm, lab, workspace):
    bench = slurm()
    bench.run("echo first > first")
    (lab.home / ".bashrc").write_text("echo 'Maintenance on Monday'")
    (workspace / "input").write_text("given")
    bench.run("cp input output")
    assert (workspace / "output").read_text() == "given"


@pytest.mark.slow_except("paramiko")
def test_tcsh_and_one_session_a_login(linked, lab):
    (lab.home / ".tcshrc").write_text("echo -n 'Welcome 1'\n")
    with lab.login_shell("/usr/bin/tcsh"), lab.sshd_settings({"MaxSessions": "1"}):
        assert copies_a_file(linked(remote_root=f"$HOME/with space {random.random()}"))


def test_a_jump_host(linked, lab):
    assert copies_a_file(linked(host="lab-via-jump"))
    assert lab.relay.bytes_up > 0


def test_programs_that_need_a_module(slurm, lab):
    with lab.hidden("sbatch", "squeue", "rsync", "apptainer", "singularity") as folder:
        log = slurm().run("true", "failed")
        assert "sbatch" in log and "`setup`" in log
        assert "no such module" in slurm(setup="echo no such module >&2; false").run("true", "failed")
        assert copies_a_file(slurm(setup=f"echo loading; PATH={folder}:$PATH"))
    with lab.hidden("apptainer", "singularity"):
        log = slurm().run("true", "failed")
    assert "apptainer" in log and "`setup`" in log


@pytest.mark.slow_except("paramiko-up", "openssh-down")
@pytest.mark.parametrize("direction", ["up", "down"])
def test_a_cut_transfer_resumes(linked, lab, workspace, direction):
    size = 24 * MIB
    if direction == "up":
        (workspace / "data").write_bytes(random.Random(0).randbytes(size))
    bench = linked()
    lab.relay.cut_after(size * 2 // 3, direction)
    log = bench.run(f"[ -f data ] || head -c {size} /dev/urandom > data; md5sum < data")
    assert log == subprocess.check_output(["md5sum"], input=(workspace / "data").read_bytes()).decode()
    assert lab.logins() > (2 if bench.settings["transport"] == "paramiko" else 1)
    assert size < getattr(lab.relay, f"bytes_{direction}") < 1.3 * size
    assert len(bench.slurm_runs()) == 1


def test_an_upload_resumes_while_the_rsync_of_a_silent_link_still_waits(slurm, lab, workspace):
    size = 24 * MIB
    (workspace / "data").write_bytes(random.Random(0).randbytes(size))
    once = Path(lab.run(["mktemp", "-u", "-p", lab.scratch]).stdout.strip())
    # The first rsync is fed two thirds, and then neither more nor the end of its input.
    stalls = f'exec "$REAL" "$@" < <(stdbuf -o0 head -c {size * 2 // 3}; touch {once}/stalled; sleep 100)'
    with lab.shim("rsync", f'mkdir {once} 2>/dev/null || exec "$REAL" "$@"; {stalls}'):
        bench = slurm()
        job = bench.submit("wc -c < data")
        bench.until((once / "stalled").exists)
        lab.relay.cut()
        assert bench.wait(job) == f"{size}\n"
    assert lab.relay.bytes_up < 1.3 * size


@pytest.mark.slow_except("paramiko-refusing", "openssh-silenced")
@pytest.mark.parametrize("fault", ["refusing", "silenced"])
def test_jobs_wait_out_an_outage_and_say_why(linked, lab, workspace, caplog, fault):
    bench = linked(link_timeout=3, poll_interval=0.2)
    running = bench.submit_gated(after="echo x > x")
    bench.until(lambda: bench.job(running).state == "running")
    with caplog.at_level(logging.WARNING), getattr(lab.relay, fault)():
        new = bench.submit("echo y > y")
        bench.until(lambda: all("lab" in bench.job(job).reason for job in (running, new)))
        bench.open_gate(running)
        bench.slurm_runs()
        assert (bench.job(running).state, bench.job(new).state) == ("running", "submitting")
    assert bench.wait(running) == bench.wait(new) == ""
    assert len(bench.slurm_runs()) == 2
    assert 0 < sum(record.name.startswith("job_controller") for record in caplog.records) < 12


def test_ten_minutes_out_of_reach_cost_few_logins(transport, lab, monkeypatch):
    from job_controller_batch.link import transport as pacing

    clock = type("Clock", (), {"now": 0.0, "monotonic": lambda self: self.now})()
    monkeypatch.setattr(pacing, "time", clock)
    cluster, messages = Cluster(SlurmSettings(**lab.backend_config(transport=transport)), "id"), set()
    attempts = []
    turn = pacing.LoginPacer.turn

    @pacing.contextmanager
    def counted(pacer):
        with turn(pacer):
            attempts.append(clock.now)
            yield

    monkeypatch.setattr(pacing.LoginPacer, "turn", counted)
    with lab.relay.refusing():
        for clock.now in range(600):
            with pytest.raises(LinkDown) as raised:
                cluster.client.run(["true"])
            messages.add(str(raised.value))
    clock.now += 30
    assert cluster.client.run(["echo", "back"]).output == "back\n"
    cluster.close()
    assert len(attempts) < 40 and len(messages) <= 3


def family():
    """This process's descriptors, threads and descendants."""

    def children(pid):
        listed = (path.read_text().split() for path in Path(f"/proc/{pid}/task").glob("*/children"))
        return sum(1 + children(child) for some in listed for child in some)

    while True:
        with suppress(FileNotFoundError, ProcessLookupError):  # a thread or child ended while it was counted
            return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task")), children(os.getpid())


@pytest.mark.parametrize("host", ["lab", "lab-via-jump"])
@pytest.mark.slow
def test_reconnecting_leaks_nothing(transport, lab, host):
    rounds = int(os.environ.get("JOB_CONTROLLER_TEST_RECONNECTIONS", "12"))
    cluster = Cluster(SlurmSettings(**lab.backend_config(transport=transport, host=host)), "id")

    def answers():
        try:
            return cluster.client.run(["echo", "x"]).output == "x\n"
        except LinkDown:
            return False

    def is_flat():
        return all(now <= then + 3 for now, then in zip(family(), before, strict=True))

    assert answers()
    before = family()
    for _ in range(rounds):
        lab.relay.cut()
        wait_until(answers, "a new login")
    assert lab.logins() > rounds
    wait_until(is_flat, "descriptors, threads and processes to be given back", 20)
    cluster.close()


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("key", "refused the login"),
        ("unknown", "not in known_hosts"),
        ("changed", "has changed"),
        ("code", "one-time code"),
    ],
)
def test_a_refused_login_names_the_cure_and_is_not_repeated(linked, lab, tmp_path, fault, words):
    other = tmp_path / "other"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", other], check=True)
    config, hosts = lab.ssh_config.read_text(), tmp_path / "known_hosts"
    name = lab.known_hosts.read_text().split()[0]
    hosts.write_text(f"{name} {other.with_suffix('.pub').read_text()}" if fault == "changed" else "")
    if fault == "key":
        config = config.replace(str(lab.key), str(other))
    elif fault != "code":
        config = config.replace(str(lab.known_hosts), str(hosts))
    (tmp_path / "ssh_config").write_text(config)
    two_factors = {
        "KbdInteractiveAuthentication": "yes",
        "AuthenticationMethods": "publickey,keyboard-interactive",
    }
    with lab.sshd_settings(two_factors if fault == "code" else {}):
        bench = linked(ssh_config=str(tmp_path / "ssh_config"))
        with pytest.raises(ControllerError, match=words):
            bench.controller.backend("slurm").check()
        for _ in range(3):
            assert words in bench.run("true", "failed")
    assert lab.relay.connections == 1
    assert hosts.read_text().count("\n") == (fault == "changed")


def test_a_server_that_hangs_up_after_wrong_keys_has_refused(transport, lab, tmp_path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "other"], check=True)
    config = tmp_path / "ssh_config"
    config.write_text(lab.ssh_config.read_text().replace(str(lab.key), str(tmp_path / "other")))
    settings = SlurmSettings(**lab.backend_config(transport=transport, ssh_config=str(config)))
    with (
        lab.sshd_settings({"MaxAuthTries": "1"}),
        closing(Cluster(settings, "id")) as cluster,
        pytest.raises(LoginRefused, match="Too many authentication failures"),
    ):
        cluster.client.run(["true"])


@pytest.mark.parametrize("fault", ["broken", "silent"])
def test_a_link_that_fails_as_the_key_is_offered_is_no_refusal(lab, tmp_path, monkeypatch, fault):
    # What paramiko says of the second key hides what happened to the first.
    (tmp_path / "unreadable").write_text("no key")
    config = tmp_path / "ssh_config"
    config.write_text(f"{lab.ssh_config.read_text()}Host *\n    IdentityFile {tmp_path}/unreadable\n")
    settings = SlurmSettings(**lab.backend_config(transport="paramiko", ssh_config=str(config)))
    offer = paramiko.Transport.auth_publickey
    with closing(Cluster(settings, "id")) as cluster, ExitStack() as silence:

        def offer_into_the_fault(connection, *arguments):
            silence.enter_context(lab.relay.silenced())
            connection.auth_timeout = 0.2
            if fault == "broken":  # the sender learns of it before the thread that reads does
                connection.sock.shutdown(socket.SHUT_WR)
            return offer(connection, *arguments)

        monkeypatch.setattr(paramiko.Transport, "auth_publickey", offer_into_the_fault)
        with pytest.raises(LinkDown):
            cluster.client.run(["true"])


def test_a_slurm_command_that_hangs_is_given_up(slurm, lab):
    bench = slurm(command_timeout=3)
    calls = bench.counter()
    with lab.shim("sbatch", f'[[ -s {calls} ]] || {{ echo > {calls}; exec sleep 500; }}; "$REAL" "$@"'):
        bench.run("true")
    assert len(bench.slurm_runs()) == 1
