"""Walking away from a run on Slurm, and what `status` finds there afterwards."""

import json
import os
import shlex
import subprocess
import time

import pytest
from batch.bench import Bench
from batch.test_on_the_cluster import OnCluster
from lab.waiting import wait_until
from runs.projects import serial, until_exists, wait_for
from watching.away import await_running, invocation_of, seen, statuses


@pytest.fixture
def bench(project, lab, workspace):
    made = Bench(lab, workspace, project.root / "bench", {})
    project.config = made.write_config()
    yield made
    made.controller.close()


def test_a_run_on_the_login_node_outlives_the_logout(lab):
    cluster = OnCluster(lab)
    cluster.configure(container="none")
    gate, reana_yaml = cluster.folder / "go", cluster.folder / "reana.yaml"
    workflow = serial(f"{until_exists(gate)}; echo one > first", "cat first > second")
    reana_yaml.write_text(json.dumps({"workflow": workflow}))
    ssh = ["ssh", "-F", lab.ssh_config, "-oBatchMode=yes"]

    # An interactive shell on a terminal, which hangs up on all its jobs when the connection drops.
    start = cluster.line("run", reana_yaml, "--workspace", cluster.workspace, "--detach")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*ssh, "-tt", lab.host], **pipes) as login:
        try:
            login.stdin.write(f"sleep 600 & echo $$ $! > {cluster.folder}/pids; ({start}); echo code=$?.\n")
            login.stdin.flush()
            said = []
            for line in login.stdout:
                said.append(line)
                if "code=" in line and "echo" not in line and "$?" not in line:
                    break
        finally:
            login.kill()
    assert "code=0." in said[-1], "".join(said)
    for pid in (cluster.folder / "pids").read_text().split():
        wait_until(lambda pid=pid: lab.run(f"kill -0 {pid}", check=False).returncode, "the login's end")

    gate.touch()
    wait_until((cluster.workspace / "second").exists, "the second step, with nobody logged in", 120)
    followed = subprocess.run([*ssh, lab.host, cluster.line("status", "--follow")], capture_output=True)
    assert followed.returncode == 0 and b"The workflow finished: 2 steps" in followed.stdout, followed
    assert (cluster.workspace / "second").read_text() == "one\n"


@pytest.mark.each_slurm
def test_status_asks_the_cluster_and_changes_nothing(project, call, bench, lab):
    begin = int(time.time()) + 7200
    gated = {"good": bench.submit_gated(name="good"), "bad": bench.submit_gated(after="exit 3", name="bad")}
    bench.submit_gated(name="slow")
    late = shlex.quote(f"--begin={time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(begin))}")
    with lab.shim("sbatch", f'TZ=UTC exec "$REAL" {late} "$@"'):
        bench.slurm_id(bench.submit("true", name="late"))
        killed = bench.slurm_id(bench.submit("true", name="killed"))
    wait_for(lambda: seen(call)["late"]["estimated_start"] == begin, "the controller to note the estimate")
    bench.controller.close()

    lab.run(["scancel", killed])
    for job_id in gated.values():
        bench.open_gate(job_id)
    wait_for(lambda: len(lab.run("squeue --noheader").stdout.splitlines()) == 2, "three ends")
    listing = ["find", bench.remote_root, "-printf", "%p %T@ %s\n"]
    before = lab.run(listing).stdout
    jobs = seen(call)
    assert {name: job["status"] for name, job in jobs.items()} == {
        **dict.fromkeys(("good", "bad", "killed"), "ended"),
        **{"slow": "running", "late": "queued"},
    }
    assert "It succeeded" in jobs["good"]["reason"] and "exit code 3" in jobs["bad"]["reason"]
    assert "CANCELLED" in jobs["killed"]["reason"] and jobs["late"]["estimated_start"] == begin
    assert jobs["slow"]["estimated_start"] is None
    assert (
        f"Estimated start: {time.strftime('%Y-%m-%d %H:%M', time.localtime(begin))}" in call("status").stdout
    )

    with lab.shim("squeue", "echo 'Unable to contact slurm controller' >&2; exit 1"):
        assert statuses(call) == dict.fromkeys(jobs, "unknown") | {"good": "ended", "bad": "ended"}
    with lab.relay.refusing():
        assert statuses(call) == dict.fromkeys(jobs, "unknown")
    slow = jobs["slow"]["job_id"]
    unchanged = [
        [line for line in text.splitlines() if slow not in line] for text in (before, lab.run(listing).stdout)
    ]
    assert unchanged[0] == unchanged[1]

    call("cancel", "--run")
    assert statuses(call) == dict.fromkeys(jobs, "stopped") | {"good": "finished"}
    wait_for(lambda: not lab.run("squeue --noheader").stdout, "an empty queue")


def test_gc_of_one_workspace(call, bench, lab, workspace):
    other = workspace.with_name(f"{workspace.name}-other")
    other.mkdir()
    first = bench.submit("true")
    bench.workspace = other
    second = bench.submit("true")
    bench.wait(first)
    bench.wait(second)
    bench.controller.close()

    def removed(*arguments):
        return [item["name"] for item in json.loads(call("gc", "--json", *arguments).stdout)["removed"]]

    assert removed("--workspace", workspace, "--older-than", "1d") == []
    assert removed("--workspace", os.path.relpath(workspace)) == [str(workspace)]
    assert [path.read_text() for path in bench.remote_root.glob("*/workspaces/*/path")] == [f"{other}\n"]


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["paramiko", "openssh"])
def test_a_run_whose_agent_has_gone_waits_for_a_login(project, call, lab, workspace, monkeypatch, transport):
    ssh_config, socket = project.root / "ssh_config", lab.workspaces / f"agent-{transport}"
    public = project.root / "key.pub"
    public.write_text(lab.key.with_suffix(".pub").read_text())
    ssh_config.write_text(lab.ssh_config.read_text().replace(str(lab.key), str(public)))
    settings = lab.backend_config(ssh_config=str(ssh_config), transport=transport, container="none")
    project.configure(slurm=settings)
    project.workspace, gate = workspace, lab.scratch / f"go-{workspace.name}"
    project.write(serial(until_exists(gate), "echo done > result"))
    monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL) as agent:
        try:
            wait_until(socket.exists, "the agent")
            assert "background" not in project.run("--detach", status=1).stdout
            subprocess.run(["ssh-add", "-q", lab.key], check=True)
            project.run("--detach")
        finally:
            agent.terminate()
    await_running(project, "s1")
    lab.relay.cut()
    gate.touch()
    wait_for(lambda: "job-controller login" in invocation_of(project).log.read_text(), "the advice")
    assert statuses(call) == {"s1": "running"}

    ssh_config.write_text(lab.ssh_config.read_text())
    try:
        project.call("login")
        assert "The workflow finished" in call("status", "--follow").stdout
    finally:
        project.call("login", "--end")
    assert project.result("result") == "done\n"
