"""`run` on the local backend."""

import contextlib
import os
import pty
import re
import signal
from pathlib import Path

import pytest
from runs.projects import EXAMPLES, LOCAL, files_in, serial, stage, until_exists, wait_for, yadage

RESULTS = {
    "multistep": ("sum/total.txt", "91\n"),
    "mixed": ("sum/total.txt", "91\n"),
    "nested": ("sum/total.txt", "180\n"),
    "serial": ("results/top.txt", "3 muon\n2 electron\n"),
}


def test_the_examples_run_at_once_with_one_config_in_fresh_workspaces(project):
    runs = {
        name: project.start("run", EXAMPLES / name / "reana.yaml", "--backend", "LOCAL") for name in RESULTS
    }
    for name, (path, content) in RESULTS.items():
        done = project.finish(runs[name])
        workspace = Path(re.search("^Workspace: (.*)", done.stdout, re.MULTILINE)[1])
        assert (workspace.parent, workspace.name.split("-")[:2]) == (project.root, [name, "run"])
        assert (workspace / path).read_text() == content
        assert done.stdout.endswith(f"{workspace / path}\n")
        assert done.stderr.count("runs on the host") == 1
        assert "\x1b" not in done.stdout
    assert {job.spec.workdir for job in project.jobs()} >= {None, "square_5", "row_2/cell_1"}


def test_with_no_config_it_uses_local_and_says_so(project):
    # No runtime is on this PATH, so nothing asks a registry for the image.
    (project.root / "bin").mkdir()
    for folder in ("/usr/bin", "/bin"):
        for name in set(os.listdir(folder)) - {"apptainer", "singularity", "podman", "docker"}:
            with contextlib.suppress(FileExistsError):
                (project.root / "bin" / name).symlink_to(Path(folder, name))
    project.config, project.environment = None, {"PATH": str(project.root / "bin")}
    project.write(serial("echo hi > out", compute_backend="kubernetes"))
    done = project.run(status=1)
    assert "There is no config file" in done.stdout and not (project.workspace / "out").exists()
    config = Path(os.environ["XDG_CONFIG_HOME"], "job-controller/config.yaml")
    config.parent.mkdir(parents=True)
    config.write_text(re.search("in this config: `(.*)`", done.stderr)[1])
    project.run("--resume")
    assert project.result("out") == "hi\n"


def test_steps_choose_their_backend_and_local_need_not_be_listed(project):
    project.configure(first=LOCAL, second=LOCAL)
    workflow = serial("true", "true", "true")
    for step, backend in zip(workflow["specification"]["steps"][1:], ["Second", "local"], strict=True):
        step["compute_backend"] = backend
    project.write(workflow)
    project.run()
    assert [job.spec.backend for job in project.jobs()] == ["first", "second", "local"]


def test_a_failure_gives_the_step_its_cause_and_its_log(project):
    project.write(serial(r"seq 100; printf '[red]oops\e[2J\n'; exit 3", "touch never"))
    message = project.run(status=1).stderr
    assert re.search("The step s1 failed on local: .*3", message)
    assert "| 100\n  | [red]oops\\x1b[2J\n" in message
    assert "| 50\n" not in message
    assert Path(re.search("The whole log: (.*)", message)[1]).read_text().startswith("1\n2\n")
    assert project.states() == [("s1", "failed")]


def test_a_missing_output_fails_the_run(project):
    project.write(serial("touch made"), outputs={"files": ["made", "absent"]})
    done = project.run(status=1)
    assert "Error: The output absent" in done.stderr


@pytest.mark.parametrize(
    ("workflow", "arguments", "message"),
    [
        (serial("true"), ["--backend", "lsf"], "no backend 'lsf'"),
        (
            serial("true", compute_backend="slurmcern"),
            [],
            "reana.yaml, line 6: There is no backend 'slurmcern'",
        ),
        (serial("true", environment="-x"), [], "reana.yaml, line 6: docker_img"),
        (yadage(stage("a", "true", scatter="x", x=3)), [], "Only a list can be scattered"),
        (serial("true"), ["--resume"], "nothing to resume"),
    ],
)
def test_bad_input_creates_nothing(project, workflow, arguments, message):
    project.write(workflow)
    assert message in project.run(*arguments, status=1).stderr
    assert not project.workspace.exists()
    assert not list(project.state_dir.glob("runs/*"))


def test_inputs_arrive_and_a_users_differing_file_is_kept(project):
    project.add("code/run.sh", "echo first > out").chmod(0o755)
    (project.folder / "code/empty").mkdir()
    (project.folder / "code/link").symlink_to(project.add("elsewhere", "linked"))
    project.write(serial("code/run.sh"), inputs={"directories": ["code"]})
    (project.workspace / "code").mkdir(parents=True)
    (project.workspace / "code/run.sh").write_text("mine")
    kept = re.search("is kept in (.*): code/run.sh", project.run().stderr)[1]
    assert Path(kept, "code/run.sh").read_text() == "mine"
    assert files_in(project.workspace / "code") == {
        "empty": False,
        "link": b"linked",
        "run.sh": b"echo first > out",
    }

    project.add("code/run.sh", "echo second > out")
    assert re.findall("is kept in .*: (.*)", project.run().stderr) == ["out"]
    assert project.result("out") == "second\n"


def test_an_earlier_runs_files_are_not_taken_for_results(project):
    project.reana_yaml = EXAMPLES / "multistep/reana.yaml"
    project.run()
    kept = re.search("is kept in (.*): numbers, ", project.run("-p", "count=3").stderr)[1]
    assert project.result("sum/total.txt") == "14\n"
    assert Path(kept, "sum/total.txt").read_text() == "91\n"


def test_a_second_run_on_a_workspace_refuses_whatever_its_state_dir(project):
    project.write(serial(until_exists(project.root / "go")))
    first = project.start_run()
    project.wait_until_running(first, "s1")
    assert "Another run is already using" in project.run(status=1).stderr
    project.state_dir = project.root / "other-state"
    project.configure(local=LOCAL)
    assert "Another run is already using" in project.run(status=1).stderr
    (project.root / "go").touch()
    project.finish(first)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_cancels_the_jobs_and_waits(project, number):
    project.write(yadage(stage("a", "sleep 200", scatter="x", x=[1, 2]), stage("b", "true", ["a"])))
    process = project.start_run()
    project.wait_until_running(process, "a_0", "a_1")
    os.killpg(process.pid, number)
    assert "interrupted" in project.finish(process, 128 + number).stderr
    assert project.states() == [("a_0", "stopped"), ("a_1", "stopped")]


def test_a_second_interrupt_leaves_at_once_and_the_run_can_be_resumed(project):
    project.write(serial(f"trap '' TERM; touch ready; {until_exists(project.root / 'go')}"))
    process = project.start_run()
    wait_for((project.workspace / "ready").exists, "the step")
    process.send_signal(signal.SIGINT)
    assert any("Cancelling" in line for line in process.stdout)
    process.send_signal(signal.SIGINT)
    assert "Leaving at once" in project.finish(process, 130).stderr
    (project.root / "go").touch()
    project.run("--resume")
    assert project.states() == [("s1", "stopped"), ("s1", "finished")]


def test_a_closed_pipe_does_not_end_the_run(project):
    project.write(serial("true", "touch last"))
    process = project.start_run()
    process.stdout.close()
    assert process.wait() == 0
    assert (project.workspace / "last").exists()


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_a_table(project, no_color):
    project.write(serial("true", name="[bold]first"))
    project.environment = {"TERM": "xterm-256color", "NO_COLOR": no_color}
    screen, terminal = pty.openpty()
    process = project.start_run(stdout=terminal, stderr=terminal)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as reader, contextlib.suppress(OSError):
        while chunk := reader.read(4096):
            shown += chunk
    assert process.wait() == 0
    text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", shown.decode())
    assert re.search(r"stage +queued +running +finished.*\n\[bold\]first +1", text)
    assert (b"\x1b[32m" in shown) == (not no_color)


def test_a_missing_output_points_to_its_namesake_in_a_steps_folder(project):
    project.write(yadage(stage("fit", "touch {dir}/plot.png")), outputs={"files": ["plot.png", "other.png"]})
    first, second = (line for line in project.run(status=1).stderr.splitlines() if "no step made it" in line)
    assert first.endswith("Did you mean fit/plot.png?") and second.endswith("no step made it.")
