"""`run --detach`, `status --follow`, and `cancel` of a run or stage, on the local backend."""

import json
import os
import shlex
import signal
from contextlib import closing
from dataclasses import replace

import pytest
from runs.projects import files_in, serial, stage, until_exists, wait_for, yadage
from set_up.user import User
from watching.away import await_running, invocation_of, kill_detached, seen, statuses
from watching.records import ended_job, record

from job_controller.core.homes import Home
from job_controller.core.journal import Journal
from job_controller.core.states import State
from job_controller.runs import run_monitor
from job_controller.watching.invocations import begin_invocation


def test_a_detached_run_is_followed_fails_and_is_resumed(project, call):
    project.write(serial(f"{until_exists('go')}; exit 3", "echo done > result"))
    said = project.run("--detach").stdout  # returns only once nothing holds its pipes
    assert list(statuses(call)) == ["s1"]
    follow = shlex.split(said.partition("To follow it: job-controller ")[2].splitlines()[0])
    os.kill(invocation_of(project).facts.pid, signal.SIGHUP)

    follower = project.start(*follow)
    assert any("s1: running" in line for line in follower.stdout)
    follower.send_signal(signal.SIGINT)
    assert "left alone" in project.finish(follower, status=130).stderr
    assert statuses(call) == {"s1": "running"} and invocation_of(project).is_alive()

    (project.workspace / "go").touch()
    assert "Error: The step s1 failed" in call(*follow, status=1).stdout
    project.write(serial(until_exists("go-on"), "echo done > result"))
    assert "in the background" in project.run("--resume", "--detach").stdout
    (project.workspace / "go-on").touch()
    followed = call("status", "--follow").stdout
    assert "The workflow finished" in followed and "failed on" not in followed
    assert project.result("result") == "done\n"


def test_a_mistake_comes_in_the_foreground(project, call):
    project.write(serial("echo ${missing}"))
    refused = project.run("--detach", status=1)
    assert "'missing' has no value" in refused.stderr and "background" not in refused.stdout
    assert "no `run` to follow" in call("status", "--follow", status=1).stderr


def test_a_stage_and_then_the_whole_run_are_cancelled(project, call):
    wait = until_exists(project.root / "never")
    project.write(yadage(stage("fit", wait, scatter="n", n=[1, 2]), stage("plot", wait)))
    said = project.run("--detach", "--keep-going").stdout
    await_running(project, "fit_0", "fit_1", "plot")
    assert "These have begun: fit, plot." in call("cancel", "--stage", "fot", status=1).stderr
    assert "this stops 2 jobs: fit_0, fit_1." in call("cancel", "--stage", "f*").stdout
    assert statuses(call) == {"fit_0": "stopped", "fit_1": "stopped", "plot": "running"}

    stop = shlex.split(said.partition("To stop it:   job-controller ")[2])
    stopped = call(*stop, "--json")
    assert "with 1 job: plot." in stopped.stderr
    assert [(job["job_name"], job["status"]) for job in json.loads(stopped.stdout)["jobs"]] == [
        ("plot", "stopped")
    ]
    assert not invocation_of(project).home.is_claimed()
    assert "cancel` stops this run" in call("status", "--follow", status=130).stdout
    assert "Nothing is under way" in call("cancel", "--run").stdout


def test_sigterm_leaves_the_jobs_and_status_asks_and_cancel_keeps_what_succeeded(project, call):
    go = until_exists(project.root / "go")
    project.write(
        yadage(stage("good", go), stage("bad", f"{go}; exit 3"), stage("slow", until_exists("never")))
    )
    project.run("--detach")
    await_running(project, "good", "bad", "slow")
    os.kill(invocation_of(project).facts.pid, signal.SIGTERM)
    assert "left its jobs as they are" in call("status", "--follow", status=143).stdout
    wait_for(lambda: not invocation_of(project).home.is_claimed(), "its end")
    journalled = project.jobs()
    (project.root / "go").touch()
    wait_for(lambda: statuses(call) == {"good": "ended", "bad": "ended", "slow": "running"}, "two ends")
    assert "exit code 3" in seen(call)["bad"]["reason"]
    assert "It succeeded. It is not collected yet." in call("status", "good").stdout
    assert project.jobs() == journalled

    call("cancel", "--run")
    assert statuses(call) == {"good": "finished", "bad": "stopped", "slow": "stopped"}


@pytest.mark.slow
def test_questions_are_asked_before_detaching_and_the_terminal_can_close(project, call):
    user = User(project.root)
    run = ("run", project.reana_yaml, "--workspace", project.workspace, "--detach")
    project.write(serial(until_exists("never")))
    user.on_terminal(*run, answers=[])
    await_running(project, "s1")
    assert "Nothing was cancelled" in user.on_terminal("cancel", "--run", answers=[("Go on?", "n")], code=1)
    kill_detached(project)
    assert "left no exit code" in call("status", "--follow", status=1).stderr

    project.write(serial(f"{until_exists('go')}; echo new > result"))
    user.on_terminal(*run, "--resume", answers=[("Cancel them", "n")], code=1)
    assert statuses(call) == {"s1": "running"}
    assert "in the background" in user.on_terminal(*run, "--resume", answers=[("Cancel them", "y")])
    (project.workspace / "go").touch()
    call("status", "--follow")
    assert project.result("result") == "new\n"


@pytest.mark.slow
def test_a_foreground_run_is_followed_and_cancelled_too(project, call):
    project.write(serial(until_exists("never"), "touch second"))
    run = project.start_run()
    project.wait_until_running(run, "s1")
    assert "s1 (" in call("cancel", "--run").stdout
    assert call("status", "-f", status=130).stdout.startswith(project.finish(run, 130).stdout.splitlines()[0])
    assert project.states() == [("s1", "stopped")]


def begun(project, workspace):
    """An invocation that is alive, and the descriptors that keep it so."""
    home = Home.of_run(project.state_dir, workspace)
    claim = home.claim()
    with closing(Journal(home.folder)) as journal:
        journal.add([replace(ended_job(project, "fit"), state=State.RUNNING)])
    invocation, lock = begin_invocation(home, workspace, project.reana_yaml)
    return invocation, [claim, lock]


def test_with_several_runs_under_way_none_is_guessed(project, call):
    first, held = begun(project, project.workspace)
    held += begun(project, project.root / "other")[1]
    for command in (["cancel", "--run"], ["cancel", "--stage", "fit"], ["status", "--follow"]):
        assert "2 runs are under way" in call(*command, status=1).stderr
    assert not first.stop_file.read_text()
    for descriptor in held:
        os.close(descriptor)


def test_the_databases_of_a_run_on_another_machine_are_not_opened(project, call):
    project.write(serial("true"))
    invocation, held = begun(project, project.workspace)
    home = invocation.home
    (home.folder / "lock").write_text("7\nlogin2\nanother-kernel")
    for name in ("journal.sqlite", "runs.sqlite"):
        (home.folder / name).write_text("Whoever opens this finds it damaged." * 100)
    before = files_in(home.folder)
    assert "at work on login2" in call("status").stderr
    assert "at work on login2. Cancel its stage there" in call("cancel", "--stage", "fit", status=1).stderr
    assert "still at work, on login2" in call("run", project.reana_yaml, "--resume", status=1).stderr
    assert files_in(home.folder) == before

    canceller = project.start("cancel", "--run")
    wait_for(invocation.stop_file.read_text, "the request")
    invocation.log.write_text("stopped\n")
    os.write(held[1], b"130\n")
    os.close(held[1])
    assert "from login2" in project.finish(canceller).stdout
    assert call("status", "--follow", status=130).stdout == "stopped\n"
    os.close(held[0])


def test_what_cannot_be_asked_is_unknown(project, call):
    running = replace(ended_job(project, "lost"), state=State.RUNNING)
    record(
        project,
        replace(running, spec=replace(running.spec, backend="removed")),
        replace(ended_job(project, "new"), state=State.ACCEPTED),
        replace(ended_job(project, "over"), state=State.COLLECTING),
    )
    assert statuses(call) == {"lost": "unknown", "new": "queued", "over": "ended"}
    assert "'removed' is not in the config" in call("status").stdout


@pytest.mark.parametrize(
    "arguments",
    [["cancel"], ["cancel", "fit", "--run"], ["fetch"], ["status", "fit", "-f"], ["status", "-f", "--json"]],
)
def test_words_that_do_not_go_together(call, arguments):
    assert "Usage:" in call(*arguments, status=2).stderr


@pytest.mark.parametrize(
    ("cgroup", "logind", "expected"),
    [
        ("user-1.slice/session-c7.scope", "echo KillUserProcesses=yes", True),
        ("user-1.slice/session-7.scope", "echo KillUserProcesses=no", False),
        ("user-1.slice/session-7.scope", "exit 1", False),
        ("user-1.slice/user@1.service/app.slice/run-u5.scope", "echo KillUserProcesses=yes", False),
    ],
)
def test_whether_a_logout_would_end_the_run(tmp_path, monkeypatch, cgroup, logind, expected):
    (tmp_path / "cgroup").write_text(f"0::/user.slice/{cgroup}\n")
    (tmp_path / "loginctl").write_text(f"#!/bin/sh\n{logind}\n")
    (tmp_path / "loginctl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(run_monitor, "_CGROUPS", tmp_path / "cgroup")
    assert run_monitor.is_killed_at_logout() is expected
