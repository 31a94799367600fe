import subprocess
import sys
from pathlib import Path

import pytest
from runs.projects import IMAGE, LOCAL, until_exists, wait_for

from job_controller import ControllerError, Session, StepFailed


def test_a_later_session_takes_up_what_an_earlier_one_left(project, call):
    with Session(project.workspace, config=project.config) as session:
        step = session.submit(
            f"echo $WORD; {until_exists('go')}", image=IMAGE, name="slow", env={"WORD": "hi"}
        )
        wait_for(lambda: step.log().startswith("hi\n"), "the output")
        assert call("logs", "slow").stdout == "hi\n"
        with pytest.raises(TimeoutError):
            step.wait(timeout=0)
        with pytest.raises(ControllerError, match="already using the workspace"):
            Session(project.workspace, config=project.config)
    with pytest.raises(ControllerError, match="closed"):
        step.wait()
    (project.workspace / "go").touch()
    with Session(project.workspace, config=project.config) as session:
        with pytest.raises(ControllerError, match="another session"):
            session.wait([step])
        session.wait(session.steps())
        assert [(each.id, each.exit_code) for each in session.steps()] == [(step.id, 0)]


def test_cancelling_and_mistakes(project):
    config = {"state_dir": str(project.state_dir), "backends": {"local": LOCAL}}
    with Session(project.workspace, config=config) as session:
        for fields, message in [
            ({"options": {"slurm_tim": "1"}}, "slurm_time"),
            ({"backend": "grid"}, "no backend 'grid'"),
            ({"workdir": "../elsewhere"}, "outside the workspace"),
            ({"env": {"N": 1}}, "not a string"),
        ]:
            with pytest.raises(ControllerError, match=message):
                session.submit("true", image=IMAGE, **fields)
        good, endless = (session.submit(command, image=IMAGE) for command in ("true", until_exists("never")))
        endless.cancel()
        with pytest.raises(StepFailed, match="1 of 2") as caught:
            session.wait([good, endless])
        assert caught.value.steps == [endless]
        endless.wait(check=False)
        assert (good.status, endless.status) == ("finished", "stopped")


def test_importing_the_package_does_not_load_the_api():
    check = "import job_controller, sys; sys.exit('pydantic' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_paths_are_taken_and_any_wrong_type_is_named(project):
    for wrong in ({"workspace": 5}, {"workspace": "a\0b"}, {"config": 5}, {"config": ["a"]}):
        with pytest.raises(ControllerError, match=next(iter(wrong))):
            Session(**{"workspace": project.workspace, "config": project.config, **wrong})
    with Session(project.workspace, config=project.config) as session:
        step = session.submit("echo $PWD $FILE", image=IMAGE, workdir=Path("a"), env={"FILE": Path("/b")})
        step.wait(timeout=float("inf"))
        assert step.log().startswith(f"{session.workspace}/a /b\n")
        for name in ("command", "image", "name", "backend", "workdir", "env", "options"):
            for value in (5, b"bytes", ["list"], object(), {5: object()}):
                with pytest.raises(ControllerError, match=name):
                    session.submit(**{"command": "true", "image": IMAGE, name: value})
        for steps, timeout in ((step, None), ([step.id], None), ([step], "5"), ([step], float("nan"))):
            with pytest.raises(ControllerError, match=r"steps|timeout"):
                session.wait(steps, timeout=timeout)
        assert len(session.steps()) == 1
