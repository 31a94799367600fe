"""The live table in a real terminal, plain lines, help and completion."""

import io
import os
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import pytest
from runs.projects import CHECKOUT, serial, stage, wait_for, yadage
from watching.records import ended_job, record

from job_controller.cli import main
from job_controller.core.states import State
from job_controller.engines.interface import WorkflowStep
from job_controller.runs.progress import Progress

COMMAND = str(Path(sys.executable).with_name("job-controller"))


@pytest.fixture
def tmux():
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder:

        def ask(*arguments):
            command = ["tmux", "-f", os.devnull, "-S", f"{folder}/socket", *arguments]
            return subprocess.run(command, capture_output=True, text=True).stdout

        yield ask
        ask("kill-server")


def test_the_live_table_shows_counts_and_slurms_reason_without_colour(project, lab, workspace, tmux):
    project.configure(slurm=lab.backend_config())
    project.write(yadage(stage("fit", "echo {x}", scatter="x", x=[1, 2])))
    run = [COMMAND, "run", project.reana_yaml, "--workspace", workspace, "--config", project.config]
    lab.run("scontrol update PartitionName=short State=DOWN")
    try:
        tmux("new-session", "-d", f"NO_COLOR=1 {shlex.join(map(str, run))}; sleep 300")
        wait_for(lambda: re.search(r"(?s)fit +2 .*PartitionDown", tmux("capture-pane", "-p")), "the reason")
        assert not re.search(r"\x1b\[(\d+;)*3[0-8]", tmux("capture-pane", "-p", "-e"))
    finally:
        lab.run("scontrol update PartitionName=short State=UP")
    wait_for(lambda: "The workflow finished" in tmux("capture-pane", "-p"), "the end")


def test_the_live_table_shows_a_transfers_progress(project, lab, workspace, tmux):
    project.configure(slurm=lab.backend_config())
    (project.folder / "input").write_bytes(os.urandom(32 << 20))
    project.write(serial("true"), inputs={"files": ["input"]})
    run = [COMMAND, "run", project.reana_yaml, "--workspace", workspace, "--config", project.config]
    lab.relay.rate = 1 << 19
    tmux("new-session", "-d", f"{shlex.join(map(str, run))}; sleep 300")
    wait_for(lambda: re.search(r"s1 +1 +Sending.*\d+%", tmux("capture-pane", "-p")), "the figures")
    lab.relay.clear_faults()
    wait_for(lambda: "The workflow finished" in tmux("capture-pane", "-p"), "the end")


def test_a_pipe_is_spared_most_of_a_transfers_figures(project):
    stream = io.StringIO()
    progress = Progress(stream)
    step = WorkflowStep(key="1", label="fit", stage="fit", name="", command="", pretty_command="", needs=None)
    job = replace(ended_job(project, "fit"), state=State.SUBMITTING)
    for reason in ("Sending 10 KiB of 2 GiB.", "Sending 1.5 MiB of 2 GiB.", "Priority"):
        progress.show(step, replace(job, reason=reason))
    assert [line.split(": ")[-1] for line in stream.getvalue().splitlines()] == [
        "Sending 10 KiB of 2 GiB.",
        "Priority",
    ]


@pytest.mark.parametrize("command", ["", *main.list_commands(None), "cache ls", "cache prune"])
def test_help_has_an_example(call, command):
    assert re.search(rf"Examples?:\n +job-controller {command}", call(*command.split(), "--help").stdout)


def test_the_list_of_commands_is_not_cut_short_and_a_typo_gets_the_nearest(call):
    assert "...\n" not in call("--help").stdout.partition("Commands:")[2]
    assert "Did you mean 'status'?" in call("stauts", status=2).stderr


def test_version(call):
    assert version("job-controller") in call("--version").stdout


@pytest.mark.parametrize(
    ("typed", "offered"), [("sta", "status"), ("logs f", "fit_1"), ("run x --backend l", "local")]
)
def test_completion_in_bash(project, typed, offered):
    record(project, ended_job(project, "fit_1"), ended_job(project, "f; rm x"), ended_job(project, "plot"))
    script = f"""
        eval "$(_JOB_CONTROLLER_COMPLETE=bash_source {COMMAND})"
        COMP_WORDS=(job-controller {typed}) COMP_CWORD={len(typed.split())}
        _job_controller_completion {COMMAND}
        printf '%s\\n' "${{COMPREPLY[@]}}"
    """
    environment = os.environ | {"JOB_CONTROLLER_CONFIG": str(project.config)}
    words = subprocess.check_output(["bash", "-c", script], env=environment, text=True).splitlines()
    ids = {job.id for job in project.jobs()}
    assert [word for word in words if word not in ids] == [offered]


def test_completion_in_zsh_with_the_line_in_the_docs(project, tmux):
    record(project, ended_job(project, "fit_1"))
    line = re.search(r"\| zsh \| `(.*)` \|", (CHECKOUT / "docs/guides/watching.md").read_text())[1]
    (project.root / ".zshrc").write_text(f"{line}\nPS1='ready> '\n")
    variables = {"ZDOTDIR": project.root, "JOB_CONTROLLER_CONFIG": project.config}
    variables["PATH"] = f"{Path(COMMAND).parent}:{os.environ['PATH']}"
    tmux("new-session", "-d", shlex.join(["env", *(f"{k}={v}" for k, v in variables.items()), "zsh", "-d"]))
    wait_for(lambda: "ready>" in tmux("capture-pane", "-p"), "zsh")
    tmux("send-keys", "job-controller sta", "Tab", "fi", "Tab")
    wait_for(lambda: "job-controller status fit_1" in tmux("capture-pane", "-p"), "the completion")
