"""`status`, `logs` and `cancel`."""

import json
import os
import subprocess
from contextlib import closing
from dataclasses import replace

from runs.projects import serial, until_exists, wait_for
from watching.records import ended_job, record

from job_controller.core.journal import Journal
from job_controller.core.states import State
from job_controller.watching.phases import seconds_spent


def statuses(call, *arguments):
    return [
        (job["job_name"], job["status"])
        for job in json.loads(call("status", "--json", *arguments).stdout)["jobs"]
    ]


def test_watching_a_run_while_it_goes_and_afterwards(project, call):
    project.write(serial("echo first", f"echo early; {until_exists('go')}; echo late; exit 3"))
    run = project.start_run()
    project.wait_until_running(run, "s2")
    shown = call("status")
    assert "1 finished, 1 running" in shown.stdout
    assert shown.stderr == ""
    follower = project.start("logs", "-f", "s2")
    assert follower.stdout.readline() == "early\n"
    assert call("logs", "s2").stdout == "early\n"

    (project.workspace / "go").touch()
    followed = project.finish(follower)
    assert followed.stdout == "late\n"
    assert "exit code 3" in followed.stderr.splitlines()[-1]
    project.finish(run, status=1)
    assert statuses(call) == [("s1", "finished"), ("s2", "failed")]
    assert "exit code   3" in call("status", project.jobs()[1].id[:6]).stdout
    *pieces, last = map(json.loads, call("logs", "s2", "--json").stdout.splitlines())
    assert pieces == [{"text": "early\nlate\n"}]
    assert last["job"]["details"]["exit_code"] == 3
    assert "had finished already" in call("cancel", "s1").stdout


def test_cancel_beside_a_run(project, call):
    project.write(serial(until_exists("never")))
    run = project.start_run()
    project.wait_until_running(run, "s1")
    assert [job["status"] for job in json.loads(call("cancel", "s1", "--json").stdout)["jobs"]] == ["stopped"]
    assert "was stopped" in project.finish(run, status=1).stderr


def test_after_a_run_was_killed_status_says_so_and_cancel_does_the_work(project, call):
    project.write(serial(f"touch began; {until_exists('never')}"))
    run = project.start_run()
    wait_for((project.workspace / "began").exists, "the command")  # before that, a cancel gives no exit code
    project.wait_until_running(run, "s1")
    project.kill(run)
    assert "No `run` or `serve` is looking after" in call("status").stderr
    assert "No `run` or `serve` is looking after" in call("logs", "s1").stderr
    assert "is stopped" in call("cancel", "s1").stdout
    assert project.jobs()[0].details["exit_code"] > 128


def test_following_ends_with_the_job_also_when_its_run_was_killed(project):
    project.write(serial(f"echo early; {until_exists('go')}; echo late"))
    run = project.start_run()
    project.wait_until_running(run, "s1")
    follower = project.start("logs", "-f", "s1")
    assert follower.stdout.readline() == "early\n"
    project.kill(run)
    assert "is looking after" in follower.stderr.readline()
    (project.workspace / "go").touch()
    followed = project.finish(follower, status=1)
    assert followed.stdout == "late\n" and "The job has ended" in followed.stderr
    project.run("--resume")


def test_following_a_job_that_nobody_will_submit(project, call):
    record(project, replace(ended_job(project, "fit"), state=State.ACCEPTED))
    assert "not submitted yet" in call("logs", "-f", "fit", status=1).stderr


def test_a_second_try_is_followed_from_its_start_and_timed_by_itself(project):
    first = replace(ended_job(project, "fit", run_seconds=4), state=State.RUNNING)
    home = record(project, first)
    home.log_path(first.id).write_text("one\n")
    claim = home.claim()
    follower = project.start("logs", "-f", "fit")
    assert follower.stdout.readline() == "one\n"
    second = replace(
        first, times=first.times | {"submitting": 1e9 + 10, "pending": 1e9 + 11, "running": 1e9 + 12}
    )
    assert seconds_spent(second)["stage_out"] == 0
    assert seconds_spent(second)["run"] > 4
    home.log_path(first.id).write_text("a longer second\n")
    with closing(Journal(home.folder)) as journal:
        journal.update([replace(second, state=State.FINISHED)])
    assert project.finish(follower).stdout.endswith("a longer second\n")
    os.close(claim)


def test_a_name_means_the_newest_run(project, call):
    old, new = ended_job(project, "fit", "failed", run="a"), ended_job(project, "fit", accepted=60, run="b")
    home = record(project, old, new)
    home.log_path(old.id).write_text("old")
    home.log_path(new.id).write_text("new")
    assert statuses(call) == [("fit", "finished")]
    assert statuses(call, "--all") == [("fit", "failed"), ("fit", "finished")]
    assert statuses(call, old.id[:8]) == [("fit", "failed")]
    assert statuses(call, "--workspace", project.root) == []
    assert call("logs", "fit").stdout == "new"
    assert call("logs", old.id[:8]).stdout == "old"
    assert "fits 2 jobs" in call("cancel", "fit", status=1).stderr
    assert "status --all" in call("logs", "unfit", status=1).stderr


def test_a_serial_steps_name_means_its_last_command_and_a_near_miss_gets_names(project, call):
    workflow = serial("echo one")
    workflow["specification"]["steps"][0] |= {"name": "count", "commands": ["echo one", "echo two"]}
    project.write(workflow)
    project.run()
    shown = call("logs", "count")
    assert shown.stdout == "two\n" and project.jobs()[0].id[:8] in shown.stderr
    assert "Names like it: count." in call("logs", "cuont", status=1).stderr


def test_a_pipe_gets_the_very_bytes_of_a_large_log(project, call):
    job = ended_job(project, "large")
    content = b"\xff\x1b[2J" + "π".encode() * 1_200_000
    record(project, job).log_path(job.id).write_bytes(content)
    assert call("logs", "large").stdout_bytes == content
    lines = map(json.loads, call("logs", "large", "--json").stdout.splitlines())
    assert "".join(line.get("text", "") for line in lines) == content.decode(errors="replace")


def test_a_reader_that_leaves_is_no_error(project):
    job = ended_job(project, "large")
    record(project, job).log_path(job.id).write_bytes(b"line\n" * 1_000_000)
    process = project.start("logs", "large", stdout=subprocess.PIPE)
    process.stdout.readline()
    process.stdout.close()
    assert process.stderr.read() == ""


def test_names_and_reasons_cannot_steer_the_terminal(project, call):
    record(project, ended_job(project, "a\x1b]0;title\x07", "failed", "two\nlines \udcff"))
    assert call("status").stdout.splitlines()[2].split()[1:] == [
        *("a\\x1b]0;title\\x07", "local", "failed", "8.0", "s", "two", "lines", "\\udcff")
    ]


def test_with_no_jobs_nothing_is_written(project, call):
    assert "There are no jobs" in call("status").stdout
    assert "no open conflicts" in call("conflicts").stdout
    assert "Run a workflow" in call("report", status=1).stderr
    assert not project.state_dir.exists()
