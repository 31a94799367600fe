"""The step option `secrets`, and the user's umask, from the workflow file to the files on disk."""

import json
import os
from contextlib import suppress
from pathlib import Path

import pytest
from runs.projects import IMAGE, serial, stage, step, yadage

from job_controller import Session
from job_controller.errors import ControllerError

MARKER = "hush-$(a) 'b' 7f3a"
# It proves that the value arrived, and leaves it in no file.
MEASURE = 'printf %s "$KEY" | wc -c'


def files_with(text, *folders):
    found = []
    for path in (Path(top, name) for each in folders for top, _, names in os.walk(each) for name in names):
        with suppress(OSError):
            if path.is_file() and text.encode() in path.read_bytes():
                found.append(path)
    return found


def test_a_serial_step_gets_its_secrets_and_its_env(project, call, monkeypatch):
    monkeypatch.setenv("KEY", MARKER)
    monkeypatch.setenv("SHARED", "for all")
    command = f"{MEASURE} > out; echo $SHARED $RATE >> out".replace("$", "$$")
    project.write(
        serial(command, secrets=["KEY"], env={"RATE": 2.5}) | {"resources": {"secrets": ["SHARED"]}}
    )
    run = ("run", project.reana_yaml, "--workspace", project.workspace)
    assert "SHARED, KEY" in call(*run, "--dry-run").output
    said = call(*run).output
    call("report", "-o", project.root / "report.html")
    assert project.result("out").split("\n")[:2] == [str(len(MARKER)), "for all 2.5"]
    assert "7f3a" not in said
    assert files_with("7f3a", project.root) == []

    monkeypatch.delenv("KEY")
    assert "has no variable KEY" in call(*run, "--resume", status=1).output
    assert len(project.jobs()) == 1


def test_a_private_folder_of_inputs_stays_private(project, call):
    project.add("data/input", "private").parent.chmod(0o700)
    project.write(serial("true"), inputs={"files": ["data/input"]})
    call("run", project.reana_yaml, "--workspace", project.workspace)
    assert (project.workspace / "data").stat().st_mode & 0o777 == 0o700


def test_a_missing_secret_of_a_later_step_is_named_before_the_first_is_submitted(project, call):
    later = step("true", resources=[{"secrets": ["NOT_SET", "NOR_THIS"]}])
    project.write(yadage(stage("first", "true"), stage("later", later, after=["first"])))
    said = call("run", project.reana_yaml, "--workspace", project.workspace, status=1).output
    assert "has no variable NOT_SET, NOR_THIS" in said
    assert project.jobs() == []


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"options": {"secrets": ["KEY=7f3a"]}}, "only the names"),
        ({"options": {"secrets": {"KEY": "7f3a"}}}, "must be a list"),
        ({"options": {"secrets": ["NOT_SET"]}}, "no variable NOT_SET"),
        ({"options": {"secrets": ["HOME"]}, "env": {"HOME": "/"}}, "a variable HOME already"),
    ],
)
def test_a_session_refuses_what_names_no_secret(project, given, words):
    with Session(project.workspace, config=project.config) as session:
        with pytest.raises(ControllerError, match=words) as refusal:
            session.submit("true", image=IMAGE, **given)
        assert session.steps() == []
    assert "7f3a" not in str(refusal.value)


def test_a_session_keeps_the_value_of_the_submission_and_a_later_one_says_that_it_has_none(
    project, monkeypatch
):
    def submit(session, gate):
        first = session.submit(f"until [ -e {gate} ]; do sleep 0.05; done", image=IMAGE)
        monkeypatch.setenv("KEY", MARKER)
        second = session.submit(MEASURE, image=IMAGE, options={"secrets": ["KEY"]}, after=[first])
        monkeypatch.delenv("KEY")
        return second

    config = json.loads(project.config.read_text())
    with Session(project.workspace, config=config) as session:
        measured = submit(session, "go")
        (project.workspace / "go").touch()
        measured.wait(timeout=120)
        assert measured.log().split()[0] == str(len(MARKER))
        submit(session, "go-on")
    (project.workspace / "go-on").touch()
    with Session(project.workspace, config=config) as session:
        session.wait(session.steps(), timeout=120, check=False)
        assert [each.status for each in session.steps()] == ["finished"] * 3 + ["failed"]
        assert "has no variable KEY" in session.steps()[-1].reason
    assert files_with("7f3a", project.root) == []
