"""The lab itself: other tests prove nothing if it does not hide, count and break what it claims to."""

import os
import select
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest
from lab import Registry, SlurmLab
from lab.machine import is_listening
from lab.slurm import parse_completion
from lab.waiting import wait_until

MEBIBYTE = 2**20


def ssh_command(lab, command, host="lab"):
    return ["ssh", "-F", lab.ssh_config, "-o", "BatchMode=yes", host, command]


def ssh(lab, command, host="lab", stdin=b""):
    return subprocess.run(ssh_command(lab, command, host), input=stdin, capture_output=True, timeout=120)


def test_the_cluster_can_neither_read_nor_write_the_workspaces(lab):
    private = lab.workspaces / "private.txt"
    private.write_text("mine")
    assert lab.run(["ls", "-A", lab.workspaces]).stdout == ""
    assert ssh(lab, f"echo theirs > {private}").returncode == 1
    assert private.read_text() == "mine"


def test_a_job_submitted_over_ssh_runs_a_container_on_an_overlay(lab):
    folder = Path(lab.run(["mktemp", "-d", "-p", lab.scratch]).stdout.strip())
    in_view = (
        "mount -t overlay overlay -o userxattr,lowerdir=lower,upperdir=upper,workdir=work view && "
        f"unshare -U --map-user={lab.uid} --map-group={lab.gid} "
        f"apptainer exec --contain -B view:/data {lab.image} bash -c 'echo $IMAGE_VARIABLE > /data/result'"
    )
    script = f"#!/bin/bash\nmkdir lower upper work view\nunshare -Urm bash -c {shlex.quote(in_view)}\n"
    submitted = ssh(lab, f"sbatch --parsable -D {folder} -o log -J overlay", stdin=script.encode())
    job_id = submitted.stdout.decode().strip()

    def records():
        return [job for job in lab.completed_jobs() if job["id"] == job_id]

    wait_until(records, "the job to end")
    assert [job["state"] for job in records()] == ["COMPLETED"], (folder / "log").read_text()
    assert (folder / "upper/result").read_text() == "from-image\n"


def test_a_completion_record_keeps_spaces_in_a_name():
    line = "JobId=7 Name=two words JobState=FAILED Partition=short TimeLimit=60 Account= ExitCode=3:0 "
    record = parse_completion(line)
    assert (record["name"], record["Account"], record["exit_code"]) == ("two words", "", "3:0")


@pytest.mark.parametrize(
    ("host", "connections", "logins"), [("lab", 1, 1), ("lab-direct", 0, 1), ("lab-via-jump", 1, 2)]
)
def test_connections_logins_and_bytes_are_counted(lab, host, connections, logins):
    lab.reset()
    assert ssh(lab, "cat", host, stdin=os.urandom(MEBIBYTE)).returncode == 0
    assert (lab.relay.connections, lab.logins()) == (connections, logins)
    for count in (lab.relay.bytes_up, lab.relay.bytes_down):
        assert count == pytest.approx(connections * MEBIBYTE, rel=0.05)


def test_the_relay_cuts_once_at_the_given_byte(lab):
    lab.reset()
    download = f"head -c {2 * MEBIBYTE} /dev/zero"
    lab.relay.cut_after(MEBIBYTE, "down")
    assert ssh(lab, download).returncode == 255
    assert lab.relay.bytes_down == MEBIBYTE
    assert len(ssh(lab, download).stdout) == 2 * MEBIBYTE


def test_the_relay_refuses_and_recovers(lab):
    with lab.relay.refusing():
        assert b"Connection refused" in ssh(lab, "true").stderr
    assert ssh(lab, "true").returncode == 0


def test_a_silenced_link_delivers_afterwards(lab):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(ssh_command(lab, "echo ready; cat"), **pipes) as session:
        assert session.stdout.readline() == b"ready\n"
        with lab.relay.silenced():
            session.stdin.write(b"late\n")
            assert select.select([session.stdout], [], [], 0.3)[0] == []
        assert session.communicate()[0] == b"late\n"


@pytest.mark.slow
def test_the_relay_limits_the_rate(lab):
    lab.relay.rate = MEBIBYTE
    started = time.monotonic()
    assert len(ssh(lab, f"head -c {MEBIBYTE} /dev/zero").stdout) == MEBIBYTE
    assert time.monotonic() - started > 1
    lab.relay.clear_faults()


def test_programs_can_be_wrapped_and_hidden(lab):
    with lab.shim("sinfo", 'echo notice; exec "$REAL" "$@"'), lab.hidden("sbatch") as folder:
        assert ssh(lab, "sinfo -h -o %P").stdout == b"notice\nshort*\nlong\n"
        assert ssh(lab, "bash -lc 'sbatch --version'").returncode == 127
        assert ssh(lab, f"{folder}/sbatch --version").returncode == 0
    assert ssh(lab, "sbatch --version >/dev/null && sinfo -h -o %P").stdout == b"short*\nlong\n"


@pytest.mark.slow
def test_the_login_shell_changes_and_reads_its_login_script(lab):
    (lab.home / ".tcshrc").write_text("echo hello\n")
    with lab.login_shell("/usr/bin/tcsh"):
        assert ssh(lab, "echo $0").stdout == b"hello\ntcsh\n"
    lab.reset()
    assert ssh(lab, "echo $0").stdout == b"bash\n"


@pytest.mark.slow
def test_reset_empties_the_queue_and_resumes_the_node(lab):
    lab.run(["sbatch", "--output=/dev/null", "--wrap=sleep 600"])
    lab.run(["scontrol", "update", f"NodeName={lab.node}", "State=DOWN", "Reason=test"])
    lab.reset()
    assert lab.run("squeue -h; sinfo -h -o %T").stdout == "idle\n"


@pytest.mark.slow
def test_the_cluster_pulls_from_a_private_registry(lab):
    folder = lab.run(["mktemp", "-d", "-p", lab.scratch]).stdout.strip()
    credentials = "APPTAINER_DOCKER_USERNAME=reader APPTAINER_DOCKER_PASSWORD=secret"
    with Registry(auth=("reader", "secret")) as registry:
        registry.push("tools/bash:5", marker="pushed")
        pull = f"apptainer pull --disable-cache {folder}/image.sif docker://{registry.address}/tools/bash:5"
        assert b"authentication required" in ssh(lab, pull).stderr
        assert registry.blob_downloads == 0
        pulled = ssh(lab, f"{credentials} {pull}")
        assert pulled.returncode == 0, pulled.stderr
        assert registry.blob_downloads > 0
    assert lab.run(f"apptainer exec --unsquash --contain {folder}/image.sif cat /marker").stdout == "pushed"


@pytest.mark.slow
@pytest.mark.lab
def test_nothing_outlives_a_killed_owner():
    owner_script = (
        "from lab import SlurmLab\nwith SlurmLab() as lab:\n    print(lab.root, flush=True)\n    input()\n"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", owner_script], cwd=Path(__file__).parent, **pipes) as owner:
        root = Path(owner.stdout.readline().strip())
        settings = dict(line.split("=", 1) for line in (root / "slurm/slurm.conf").read_text().splitlines())
        owner.kill()
    wait_until(lambda: not root.exists(), "the lab's folder to go")
    assert not is_listening(int(settings["SlurmctldPort"]))


def test_a_test_that_make_check_runs_can_start_no_lab():
    with pytest.raises(AssertionError, match=r"pytest\.mark\.lab"), SlurmLab():
        pass
