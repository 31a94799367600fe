"""`run --resume` on the local backend."""

import shutil

import pytest
from runs.projects import LOCAL, serial, stage, step, until_exists, wait_for, yadage

from job_controller_local.step_folder import StepFolder


def counted(project, name, command="true"):
    return f"echo {name} >> {project.root}/starts; {command}"


def starts(project):
    return sorted((project.root / "starts").read_text().split())


@pytest.fixture
def killed(project):
    """A run that was killed with one step finished, two running and one to come."""
    project.write(
        yadage(
            stage("a", counted(project, "a")),
            stage("b", counted(project, "b{x}", until_exists(project.root / "go")), ["a"], "x", x=[0, 1]),
            stage("c", counted(project, "c"), ["b"]),
        )
    )
    process = project.start_run()
    project.wait_until_running(process, "b_0", "b_1")
    project.kill(process)
    steps = [StepFolder(path) for path in project.state_dir.glob("runs/*/backends/*/steps/*")]
    yield project
    (project.root / "go").touch()
    wait_for(lambda: not any(step.is_alive() for step in steps), "their end")  # before `go` is removed


def test_it_finds_the_last_run_and_reattaches(killed):
    process = killed.start("run", killed.reana_yaml, "--resume")
    assert any("b_1: running" in line for line in process.stdout)
    (killed.root / "go").touch()
    assert "4 steps, 1 of them before" in killed.finish(process).stdout
    killed.run("--resume")
    assert starts(killed) == ["a", "b0", "b1", "c"]


def test_a_new_run_refuses_while_the_killed_one_can_be_resumed(killed):
    assert "2 of its jobs may still be running" in killed.run(status=1).stderr
    first_state_dir, killed.state_dir = killed.state_dir, killed.root / "other-state"
    killed.configure(local=LOCAL)
    assert f"state_dir {first_state_dir} was cut off" in killed.run(status=1).stderr


def test_another_workflow_cancels_the_killed_runs_jobs_first(killed):
    killed.reana_yaml = killed.folder / "other.yaml"
    killed.write(serial("true"))
    assert "cannot be resumed: b_0, b_1" in killed.run().stderr
    assert killed.states()[1:] == [("b_0", "stopped"), ("b_1", "stopped"), ("s1", "finished")]


@pytest.mark.parametrize("jobs_before_the_kill", [0, 2, 5])
def test_each_step_runs_once_wherever_the_kill_falls(project, jobs_before_the_kill):
    project.write(serial(*(counted(project, number) for number in range(8))))
    process = project.start_run()
    wait_for((project.workspace / ".job-controller/run.json").exists, "the run to begin")
    wait_for(lambda: len(project.jobs()) >= jobs_before_the_kill, "the jobs")
    project.kill(process)
    project.run("--resume")
    assert starts(project) == list("01234567")


def test_only_the_failed_step_runs_again_and_its_sibling_was_let_finish(project):
    outlasts_the_failure = until_exists(project.root / "go")
    project.write(
        yadage(
            stage("bad", counted(project, "bad", f"test -e {project.root}/go")),
            stage("good", counted(project, "good", outlasts_the_failure)),
            stage("last", counted(project, "last"), ["good"]),
        )
    )
    process = project.start_run()
    assert any("No new steps will start" in line for line in process.stdout)
    (project.root / "go").touch()
    project.finish(process, 1)
    assert project.states() == [("bad", "failed"), ("good", "finished")]
    project.run("--resume")
    assert starts(project) == ["bad", "bad", "good", "last"]


def test_steps_keep_their_inputs_though_the_files_of_a_glob_have_gone(project):
    glob = {"publisher_type": "fromglob-pub", "globexpression": "*", "outputkey": "files"}
    consume = f"[[ {{file}} = */1 || -e {project.root}/go ]] && mv {{file}} {{dir}}"
    files = {"step": "make", "output": "files"}
    project.write(
        yadage(
            stage("make", step("cd {dir}; touch 1 2", glob)),
            stage("use", consume, ["make"], "file", file=files),
        )
    )
    project.run(status=1)
    (project.root / "go").touch()
    project.run("--resume")
    assert (project.workspace / "use_1/2").exists()


def test_it_refuses_a_workspace_that_was_removed(project):
    project.write(serial("false"))
    project.run(status=1)
    shutil.rmtree(project.workspace)
    assert "the workspace has been removed" in project.run("--resume", status=1).stderr
