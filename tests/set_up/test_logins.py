"""Each way of logging in, against the lab's sshd."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from batch.bench import Bench
from lab.one_time_codes import PROMPT, one_time_codes
from lab.waiting import wait_until

from job_controller_batch.cluster import Cluster
from job_controller_batch.link.rsync import Rsync
from job_controller_batch.link.standing_login import socket_folder
from job_controller_batch.link.transport import LinkDown, LoginRefused
from job_controller_slurm.backend import SlurmSettings


def keygen(*arguments):
    subprocess.run(["ssh-keygen", "-q", *arguments], check=True, capture_output=True)


def with_key(lab, key, **settings):
    config = key.with_name("ssh_config")
    config.write_text(lab.ssh_config.read_text().replace(str(lab.key), str(key)))
    return lab.backend_config(ssh_config=str(config), **settings)


def reach(settings):
    """Logs in for commands and for rsync."""
    with closing(Cluster(SlurmSettings(**settings), "id")) as cluster:
        assert cluster.client.run(["echo", "in"]).output == "in\n"
        ssh = [*cluster.link.openssh.client_command(), cluster.link.target.name, "true"]
        subprocess.run(ssh, check=True, stdin=subprocess.DEVNULL)


@pytest.fixture
def locked_key(lab, tmp_path):
    key = shutil.copy(lab.key, tmp_path / "locked")
    shutil.copy(lab.key.with_suffix(".pub"), tmp_path / "locked.pub")
    keygen("-p", "-a", "1", "-N", "open sesame", "-f", key)
    return key


@pytest.mark.parametrize("transport", ["paramiko", "openssh"])
def test_the_agent(lab, locked_key, temporary, monkeypatch, transport):
    settings = with_key(lab, locked_key, transport=transport)
    with pytest.raises(LoginRefused, match="passphrase"):
        reach(settings)
    socket = temporary / "agent"
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL) as agent:
        try:
            wait_until(socket.exists, "the agent")
            monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
            subprocess.run(["ssh-add", "-q", lab.key], check=True)
            reach(settings)
        finally:
            agent.terminate()


def test_a_user_certificate(lab, tmp_path):
    authority, key = tmp_path / "authority", tmp_path / "key"
    for path in (authority, key):
        keygen("-t", "ed25519", "-N", "", "-f", path)
    trusted = shutil.copy(f"{authority}.pub", lab.scratch / "user-authority.pub")
    with lab.sshd_settings({"TrustedUserCAKeys": str(trusted)}):
        with pytest.raises(LoginRefused):
            reach(with_key(lab, key))
        keygen("-s", authority, "-I", "test", "-n", lab.user, f"{key}.pub")
        reach(with_key(lab, key))


@pytest.mark.slow
def test_a_host_certificate(lab, tmp_path):
    authority, known = tmp_path / "authority", tmp_path / "known_hosts"
    keygen("-t", "ed25519", "-N", "", "-f", authority)
    public = shutil.copy(lab.root / "sshd/host_key.pub", lab.scratch / "host.pub")
    keygen("-s", authority, "-I", "test", "-h", "-n", "127.0.0.1", public)
    known.write_text(f"@cert-authority [127.0.0.1]:* {authority.with_suffix('.pub').read_text()}")
    settings = lab.backend_config(known_hosts=str(known))
    with pytest.raises(LoginRefused, match="host key"):
        reach(settings)
    with lab.sshd_settings({"HostCertificate": str(lab.scratch / "host-cert.pub")}):
        reach(settings)


def test_a_passphrase_through_a_jump_host_outlives_the_terminal(user, lab, locked_key):
    user.configure(slurm=(settings := with_key(lab, locked_key, host="lab-via-jump", transport="paramiko")))
    assert "in a terminal" in user.run("login", code=1)
    user.on_terminal("login", answers=[("passphrase", "open sesame")] * 2)
    assert "Already" in user.run("login")
    reach(settings)
    assert lab.logins() == 2
    assert "Ended" in user.run("login", "--end")
    assert "There is no login" in user.run("login", "--end")


def test_init_asks_for_the_host_key_and_a_code_and_doctor_for_nothing(user, lab, tmp_path):
    config = tmp_path / "ssh_config"
    config.write_text(lab.ssh_config.read_text().replace(str(lab.known_hosts), str(tmp_path / "known")))
    answers = [("fingerprint])?", "yes"), (PROMPT, "000000"), (PROMPT, "111111")]
    with one_time_codes(lab, "111111"):
        user.on_terminal("init", "lab", "--ssh-config", config, answers=answers)
        found = user.doctor()
    assert "job-controller login" in found["login"] and found["transfer"].startswith("ok")
    assert lab.logins() == 1


@pytest.mark.slow
def test_jobs_wait_between_two_logins_also_in_a_new_controller(user, lab, workspace, tmp_path):
    def says_why(*jobs):
        bench.until(lambda: all("job-controller login" in bench.job(job).reason for job in jobs))

    with one_time_codes(lab, "111111", "222222"):
        bench = Bench(lab, workspace, tmp_path / "state", {"transport": "paramiko"})
        try:
            user.configure(slurm=bench.settings)
            user.on_terminal("login", answers=[(PROMPT, "111111")])
            (workspace / "input").write_text("x")
            running = bench.submit_gated(after="cp input first")
            user.run("login", "--end")
            says_why(running)
            bench.open_gate(running)

            bench.controller.close()
            bench.open()
            new = bench.submit("cp input second")
            says_why(running, new)
            assert bench.job(new).state == "submitting"

            user.on_terminal("login", answers=[(PROMPT, "111111"), (PROMPT, "222222")])
            bench.wait(running)
            bench.wait(new)
        finally:
            bench.controller.close()
    assert (workspace / "first").read_text() == (workspace / "second").read_text() == "x"
    assert lab.logins() == 2 and lab.relay.connections <= 4


def test_jobs_wait_for_a_session_and_say_so(user, lab, workspace, tmp_path):
    with lab.sshd_settings({"MaxSessions": "3"}), ExitStack() as others:
        bench = Bench(lab, workspace, tmp_path / "state", {})
        with closing(bench.controller):
            user.configure(slurm=bench.settings)
            user.run("login")
            cluster = others.enter_context(closing(Cluster(SlurmSettings(**bench.settings), "other")))
            ssh = [*cluster.link.openssh.client_command(), "lab", "echo in; cat"]
            for _ in range(3):
                holder = subprocess.Popen(ssh, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
                assert others.enter_context(holder).stdout.readline() == b"in\n"
            job = bench.submit("echo x > x")
            bench.until(lambda: "MaxSessions" in bench.job(job).reason)
            others.close()
            bench.wait(job)
    assert (workspace / "x").exists() and lab.logins() == 1


def test_a_sudden_refusal_is_explained_and_a_transfer_sits_it_out(user, lab, tmp_path):
    (tmp_path / "file").write_text("x")
    with lab.sshd_settings({"MaxSessions": "1"}):
        user.configure(slurm=(settings := lab.backend_config()))
        user.run("login")
        with closing(Cluster(SlurmSettings(**settings), "id")) as cluster, ThreadPoolExecutor() as pool:
            link = cluster.link.openssh
            ssh = [*link.client_command(), "lab", "echo in; cat"]
            folder = lab.run(["mktemp", "-d", "-p", lab.scratch]).stdout.strip()
            rsync = Rsync(cluster.link, cluster.settings, lambda _: "rsync")
            with subprocess.Popen(ssh, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
                assert holder.stdout.readline() == b"in\n"
                with pytest.raises(LinkDown, match="MaxSessions"):
                    cluster.client.run(["true"])
                next(socket_folder().glob("*.refused")).unlink()
                upload = pool.submit(rsync.upload, str(tmp_path), [b"file"], folder, abandoned=lambda: False)
                wait_until(link.standing_login.is_crowded, "the refusal", 120)
            assert upload.result() == "" and Path(folder, "file").read_text() == "x"


@pytest.mark.slow
def test_controllers_give_up_idle_sessions_to_each_other(user, lab, workspace, tmp_path):
    # Each keeps one session to listen on, which leaves two for all their commands and transfers.
    with lab.sshd_settings({"MaxSessions": "5"}), ExitStack() as stack:
        benches = []
        for name in "abc":
            (workspace / name).mkdir()
            (workspace / name / "input").write_text(name)
            benches.append(Bench(lab, workspace / name, tmp_path / name, {}))
            stack.callback(benches[-1].controller.close)
        user.configure(slurm=benches[0].settings)
        user.run("login")
        jobs = [bench.submit("cp input output") for bench in benches]
        for bench, job in zip(benches, jobs, strict=True):
            bench.wait(job)
    assert [(workspace / name / "output").read_text() for name in "abc"] == ["a", "b", "c"]
    assert lab.logins() == 1


def test_a_backend_that_has_no_login(user):
    user.configure(local={"type": "local"})
    assert "No backend in the config has a login" in user.run("login", code=1)
