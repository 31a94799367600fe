"""`Session.submit` with `reuse` and `after`."""

import pytest
from runs.projects import IMAGE, until_exists

from job_controller import ControllerError, Session


def sweep(project):
    """The names of the steps that were submitted anew."""
    with Session(project.workspace, config=project.config) as session:
        before = len(session.steps())
        parts = [
            session.submit(
                f"bash ../part.sh {n} > out", image=IMAGE, name=f"n{n}", workdir=f"n{n}", reuse=True
            )
            for n in (1, 2)
        ]
        session.submit("cat n?/out > all", image=IMAGE, name="all", after=parts, reuse=True).wait()
        return [step.name for step in session.steps()[before:]]


def test_a_sweep_runs_only_what_changed(project):
    project.workspace.mkdir()
    (project.workspace / "part.sh").write_text("echo $1")
    assert sweep(project) == ["n1", "n2", "all"]
    assert sweep(project) == []
    (project.workspace / "n2/out").unlink()
    assert sweep(project) == ["n2", "all"]
    (project.workspace / "part.sh").write_text("echo $1$1")
    assert sweep(project) == ["n1", "n2", "all"]
    assert sweep(project) == []
    assert project.result("all") == "11\n22\n"


def test_after_outlives_the_session_and_passes_a_failure_on(project):
    with Session(project.workspace, config=project.config) as session:
        first = session.submit(f"{until_exists(project.root / 'go')}; echo 1 > a", image=IMAGE, reuse=True)
        session.submit("cp a b", image=IMAGE, after=[first])
        bad = session.submit("false", image=IMAGE, name="bad", reuse=True)
        never = session.submit("touch never", image=IMAGE, after=[first, bad])
        never.wait(check=False)
        assert (never.status, never.reason) == (
            "stopped",
            "It comes after the step bad, which did not finish.",
        )
        assert session.submit("false", image=IMAGE, name="bad", reuse=True).id != bad.id
        with pytest.raises(ControllerError, match="after must be a list of steps"):
            session.submit("true", image=IMAGE, after=first)
    (project.root / "go").touch()
    with Session(project.workspace, config=project.config) as session:
        session.wait(session.steps(), check=False)
    assert project.result("b") == "1\n"
    assert not (project.workspace / "never").exists()
