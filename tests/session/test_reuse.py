"""`Session.submit` with `reuse` and `after`."""

import json
from contextlib import closing

import pytest
from runs.projects import IMAGE, until_exists, wait_for

from job_controller import ControllerError, Session
from job_controller.core.homes import Home
from job_controller.runs.record import Record
from job_controller.runs.reuse.values import Recipe, digest_of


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
    project.run_one_at_a_time()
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


@pytest.mark.parametrize(("prefix", "glob"), [("part_", "part_*"), ("", "x*")])
def test_a_rerun_does_not_find_its_old_files(project, prefix, glob):
    def split_and_join(numbers):
        (project.workspace / "in").write_text("".join(f"{n}\n" for n in numbers))
        with Session(project.workspace, config=project.config) as session:
            before = len(session.steps())
            split = session.submit(f"sleep 1; split -l 1 $(echo ni | rev) {prefix}", image=IMAGE, reuse=True)
            session.submit(f"cat {glob} >> all", image=IMAGE, after=[split], reuse=True).wait()
            return len(session.steps()) - before, project.result("all").split()

    project.workspace.mkdir()
    assert split_and_join([1, 2, 3]) == (2, ["1", "2", "3"])
    assert split_and_join([1, 2, 3]) == (0, ["1", "2", "3"])
    assert split_and_join([7, 8]) == (2, ["7", "8"])


@pytest.mark.parametrize("overlaps", [False, True], ids=["between steps", "while steps run"])
def test_files_that_the_script_writes_stay_its_own(project, overlaps):
    go, awaited = project.root / "go", ["finished", "running"] if overlaps else ["finished"]

    def sweep(texts):
        with Session(project.workspace, config=project.config) as session:
            before, steps = len(session.steps()), []
            if overlaps:
                go.unlink(missing_ok=True)
            else:
                go.touch()
            for n, text in enumerate(texts):
                (project.workspace / f"in{n}").write_text(text)
                command = f"{until_exists(go)}; cat in{n} >> out{n}"
                steps.append(session.submit(command, image=IMAGE, reuse=True))
                # Not with `wait`, which would book the step's changes before the script writes again.
                wait_for(lambda: steps[-1].status in awaited, "the step")
            go.touch()
            session.wait(steps)
            session.submit("cat out? > all", image=IMAGE, reuse=True).wait()
            assert [(project.workspace / f"in{n}").read_text() for n in range(len(texts))] == list(texts)
            assert project.result("all") == texts
            return len(session.steps()) - before

    submitted = [sweep(texts) for texts in ("abc", "abc", "ayc", "xycd")]
    assert not list(project.workspace.glob(".job-controller/set-aside/*/in?"))
    if not overlaps:  # a local step is credited with all that is opened while it runs
        assert submitted == [4, 0, 2, 3]


def test_a_step_of_the_first_release_runs_again_without_its_old_results(project):
    with Session(project.workspace, config=project.config) as session:
        session.submit("echo x >> out", image=IMAGE).wait()
    (job,) = project.jobs()
    step = {"identity": digest_of([Recipe.of(job.spec), "", []]), "at_submit": {}, "outputs": ["out"]}
    with closing(Record(Home.of_run(project.state_dir, project.workspace))) as record:
        record.database.query("INSERT INTO session_steps VALUES (?, ?)", [job.id, json.dumps(step)])
    for _ in range(2):
        with Session(project.workspace, config=project.config) as session:
            session.submit("echo x >> out", image=IMAGE, reuse=True).wait()
        assert (len(project.jobs()), project.result("out")) == (2, "x\n")


def test_a_named_step_replaces_its_namesake_and_another_script_notices(project):
    def script(command, name):
        with Session(project.workspace, config=project.config) as session:
            session.submit(command, image=IMAGE, name=name, reuse=True).wait()

    for numbers in ("1 2", "1 2 3", "7"):
        script(f"for n in {numbers}; do echo $n > part_$n; done", "split")
        script("cat part_* > all", "join")
        assert project.result("all").split() == numbers.split()
