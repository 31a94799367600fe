import json
import os
from pathlib import Path

import pytest
from watching.records import ended_job, record


@pytest.fixture
def clash(project):
    """Records a job that clashed on the paths, and returns the folder of its versions."""

    def make(*paths, **details):
        job = ended_job(project, "fit", "failed", conflicts=list(paths), **details)
        record(project, job)
        kept = project.workspace / ".job-controller" / job.id / "kept"
        kept.mkdir(parents=True)
        return kept

    return make


def listed(call, *arguments):
    return json.loads(call("conflicts", "--json", *arguments).stdout)["conflicts"]


def test_each_path_is_settled_by_itself_and_the_other_version_survives(project, call, clash):
    kept = clash("a", "b")
    for name in "ab":
        (project.workspace / name).write_text("same\nworkspace\n")
        (kept / name).write_text("same\nstep")
    assert [(each["path"], each["workspace"], each["step"]) for each in listed(call)] == [
        (name, "file of 15 B", "file of 9 B") for name in "ab"
    ]
    heading = f"# fit ({project.jobs()[0].id[:8]})\n"
    assert call("conflicts", "fit", "./a", "--diff").stdout == heading + (
        "--- workspace/a\n+++ step/a\n@@ -1,2 +1,2 @@\n same\n-workspace\n+step\n\\ No newline\n"
    )

    (first,) = listed(call, "fit", "a", "--take", "step")
    assert project.result("a") == "same\nstep"
    assert Path(first["other_version"]).read_text() == "same\nworkspace\n"
    assert "taken already" in call("conflicts", "fit", "a", "--take", "step", status=1).stderr

    (second,) = listed(call, "fit", "--take", "workspace")
    assert project.result("b") == "same\nworkspace\n"
    assert Path(second["other_version"]).read_text() == "same\nstep"
    assert listed(call) == []
    call("conflicts", "fit", "b", "--take", "step")
    assert project.result("b") == "same\nstep"


@pytest.mark.parametrize(("only_clashed", "state"), [(True, "finished"), (False, "failed")])
def test_a_step_that_only_clashed_is_finished_once_all_is_settled(project, call, clash, only_clashed, state):
    clash("a", "b", only_clashed=only_clashed)
    call("conflicts", "fit", "a", "--take", "step")
    assert project.jobs()[0].state == "failed"
    said = call("conflicts", "fit", "--take", "workspace").stdout
    assert (project.jobs()[0].state, "is now finished" in said) == (state, only_clashed)


def test_taking_a_removal_sets_the_file_aside(project, call, clash):
    name = os.fsdecode(b"odd\xff")
    clash(name)
    (project.workspace / name).write_bytes(b"\0precious")
    assert "Step: absent" in call("conflicts", "--diff").stdout
    (taken,) = listed(call, "fit", "--take", "step")
    assert not (project.workspace / name).exists()
    assert Path(taken["other_version"]).read_bytes() == b"\0precious"


def test_no_link_is_followed(project, call, clash):
    kept, outside = clash("folder", "folder/file", "link"), project.root / "outside"
    outside.mkdir()
    (outside / "file").write_text("private")
    (project.workspace / "folder").symlink_to(outside)
    (project.workspace / "link").symlink_to(outside / "file")
    (kept / "folder").mkdir()
    (kept / "folder/file").write_text("step")
    (kept / "link").write_text("step")
    assert "private" not in call("conflicts", "--diff").stdout
    assert "is a link" in call("conflicts", "fit", "folder/file", "--take", "step", status=1).stderr

    call("conflicts", "fit", "--take", "step")
    assert [path.read_text() for path in outside.iterdir()] == ["private"]
    assert project.result("folder/file") == project.result("link") == "step"
    assert listed(call) == []


def test_a_choice_that_was_cut_off_stays_open(project, call, clash, monkeypatch):
    (clash("a") / "a").write_text("step")
    (project.workspace / "a").write_text("workspace")
    renames = [os.rename]

    def only_once(*arguments, **folders):
        if not renames:
            raise OSError(28, "No space left on device")
        renames.pop()(*arguments, **folders)

    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", only_once)
        assert "No space left" in call("conflicts", "fit", "--take", "step", status=1).stderr
    call("conflicts", "fit", "--take", "step")
    assert project.result("a") == "step"
    assert [path.read_text() for path in project.workspace.glob(".*/set-aside/*/a")] == ["workspace"]


def test_mistakes(call, clash):
    clash("a")
    assert "no conflict on ../a" in call("conflicts", "fit", "../a", "--take", "step", status=1).stderr
    assert "needs a JOB" in call("conflicts", "--take", "step", status=2).stderr
