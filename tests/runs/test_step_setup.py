"""A step's own `setup`, and steps with no image, on the local backend."""

import os
import shutil
import subprocess

import pytest
from runs.projects import serial, stage, step, yadage

from job_controller import Session
from job_controller.core.step_setup import with_setup


@pytest.fixture
def project(project, monkeypatch):
    """Its backend has a runtime, which fails whatever it is asked."""
    (project.root / "apptainer").symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", f"{project.root}:{os.environ['PATH']}")
    project.configure(local={"type": "local", "runtime": "apptainer"})
    return project


@pytest.mark.parametrize(
    ("setup", "status", "output"),
    [
        ("A='it'\\''s' # no newline", 0, "it's\n"),
        ("absent_module\nA=x", 127, "setup failed with exit code 127"),
        ("A=x; (exit 3)", 3, "setup failed with exit code 3"),
        ("if then", 2, ""),
        ("false || A=x", 0, "x\n"),
        ("f() { false; A=x; }; f", 0, "x\n"),
        ("echo 'false; A=x' >env.sh; source ./env.sh", 0, "x\n"),
    ],
)
def test_a_failing_setup_stops_the_step(tmp_path, setup, status, output):
    (tmp_path / "command").write_text(with_setup(setup, 'false; touch ran; echo "$A"'))
    for arguments in (["command"], ["-c", (tmp_path / "command").read_text()]):
        done = subprocess.run(["bash", *arguments], cwd=tmp_path, capture_output=True, text=True, check=False)
        assert (done.returncode, (tmp_path / "ran").exists()) == (status, status == 0)
        assert output in done.stdout + done.stderr


def test_a_changed_setup_or_a_file_that_it_names_runs_the_step_again(project):
    project.add("env.sh", "A=1")

    def run(setup, *arguments):
        workflow = serial("echo $$A$$B >out", "touch other", environment=None, setup="")
        workflow["specification"]["steps"][0]["setup"] = setup
        project.write(workflow, inputs={"files": ["env.sh"]})
        project.run(*arguments)
        return project.result("out")

    assert run("source env.sh") == "1\n"
    assert run("source env.sh; B=x", "--resume") == "1x\n"
    project.add("env.sh", "A=2")
    assert run("source env.sh; B=x", "--resume") == "2x\n"


def test_a_step_with_neither_image_nor_setup_is_refused(project):
    project.write(serial("true", environment=""))
    assert "or a `setup`" in project.run(status=1).stderr


def test_yadage_and_a_session(project):
    body = step("echo $A$B >{dir}/out")
    body["environment"] = {
        "environment_type": "localproc-env",
        "resources": [{"setup": "A=1"}],
        "env": {"B": "2"},
    }
    project.write(yadage(stage("one", body)))
    project.run()
    assert project.result("one/out") == "12\n"
    with Session(project.root / "other", config=project.config) as session:
        session.submit("echo $A >out", image="", options={"setup": "A=3"}).wait()
    assert (project.root / "other/out").read_text() == "3\n"
