"""Where steps write straight into the workspace, their changes and the user's must be told apart."""

import os

import pytest
from runs.projects import IMAGE, serial, stage, until_exists, wait_for, yadage
from runs.test_edits import resume, run, set_aside

from job_controller import Session


def meanwhile(project, action, *, kill=False):
    """Starts the run, and calls `action` while its step waits in `gate`."""
    process = project.start_run()
    wait_for(lambda: (project.root / "began").exists() or process.poll() is not None, "the step")
    action()
    if kill:
        project.kill(process)
    (project.root / "go").touch()
    if kill:
        wait_for(lambda: list(project.state_dir.glob("runs/*/backends/*/steps/*/exit")), "the step's end")
    else:
        project.finish(process)


def gate(project):
    return f"touch {project.root}/began; {until_exists(project.root / 'go')}"


@pytest.mark.parametrize(
    ("in_place", "command"),
    [(False, "echo x >> input"), (True, "echo x >> input"), (False, "sed -i '1a x' input")],
)
def test_a_step_that_changes_its_input_after_a_kill_runs_once(project, in_place, command):
    project.workspace = project.folder if in_place else project.workspace
    project.add("input", "first\n")
    project.write(serial(f"{gate(project)}; {command}", "cp input copy"), inputs={"files": ["input"]})
    meanwhile(project, lambda: None, kill=True)
    assert resume(project) == ["s2"]
    assert resume(project) == []
    assert project.result("input") == project.result("copy") == "first\nx\n"


def test_an_edit_after_the_end_of_an_unwatched_step_is_the_users(project):
    project.add("input", "first\n")
    project.write(serial(f"{gate(project)}; cp input copy"), inputs={"files": ["input"]})
    meanwhile(project, lambda: None, kill=True)
    (ended,) = project.state_dir.glob("runs/*/backends/*/steps/*/exit")
    edited = project.workspace / "input"
    wait_for(lambda: edited.write_text("edited") and edited.stat().st_ctime > ended.stat().st_mtime, "a tick")
    assert resume(project) == ["s1"]
    assert project.result("copy") == "edited"


@pytest.mark.parametrize(
    ("listed", "flags"),
    [(["fit.sh"], ["--rerun", "s1"]), ([], ["--rerun", "s1"]), (["fit.sh"], []), ([], [])],
)
def test_what_the_user_does_while_a_step_runs_stays(project, listed, flags):
    project.workspace = project.folder
    project.add("fit.sh", f"{gate(project)}; mkdir plots; touch plots/a; echo old >> out; exit")
    for name in ("thesis.tex", "draft.tex", "scrap.tex"):
        project.add(name, "old")
    project.write(serial("bash fit.sh"), inputs={"files": listed})
    edits = {
        "fit.sh": ". ./new.sh",
        "new.sh": "mkdir plots && echo new >> out",
        "thesis.tex": "new",
        "notes/a": "a",
    }

    def edit():
        for name, text in edits.items():
            os.replace(
                project.add("saving", text),
                project.add(name, "") if name != "fit.sh" else project.folder / name,
            )
        (project.folder / "draft.tex").rename(project.folder / "final.tex")
        (project.folder / "scrap.tex").unlink()

    meanwhile(project, edit)
    assert resume(project, *flags) == ["s1"]
    assert {name: project.result(name) for name in edits} == edits
    assert sorted(path.name for path in project.folder.glob("*.tex")) == ["final.tex", "thesis.tex"]
    assert (project.result("out"), set_aside(project, "out")) == ("new\n", ["old\n"])
    assert resume(project) == []


def test_a_folder_that_held_files_is_the_users_too(project):
    project.workspace.mkdir()
    (project.workspace / "thesis.tex").write_text("old")
    project.write(yadage(stage("fit", f"{gate(project)}; echo x >> {{dir}}/out")))
    meanwhile(
        project, lambda: [(project.workspace / name).write_text("new") for name in ("thesis.tex", "b.tex")]
    )
    assert resume(project, "--rerun", "fit") == ["fit"]
    assert [project.result(name) for name in ("thesis.tex", "b.tex", "fit/out")] == ["new", "new", "x\n"]


def test_a_new_run_leaves_the_users_files_in_a_steps_folder(project):
    project.workspace = project.folder
    project.add("fit/notes", "before")
    project.write(yadage(stage("fit", "echo x >> {dir}/out"), stage("plot", "mkdir {dir}/plots")))
    run(project)
    project.add("fit/later", "between")
    run(project)
    assert [project.result(f"fit/{name}") for name in ("notes", "later", "out")] == [
        "before",
        "between",
        "x\n",
    ]


def test_the_user_is_asked_about_an_input_that_either_may_have_changed(project):
    project.workspace = project.folder
    project.add("cuts.yaml", "old")
    project.write(serial(f"cp cuts.yaml out; {gate(project)}"), inputs={"files": ["cuts.yaml"]})
    meanwhile(project, lambda: project.add("cuts.yaml", "new"))
    assert resume(project, status=1) == []
    assert "If you did, add --rerun s1. If the step did, add --keep s1." in project.said
    assert resume(project, "--keep", "s1") == []
    assert resume(project, "--rerun", "s1") == ["s1"]
    assert (project.result("out"), resume(project)) == ("new", [])


def test_the_only_copy_of_an_input_that_a_step_changed_or_moved_is_not_lost(project):
    project.workspace = project.folder
    project.add("small", "1\n")
    project.add("large", "1" * 2_000_000)
    project.add("moved", "1" * 2_000_001)
    commands = ["echo x | tee -a small >> large", "mv moved there || true"]
    project.write(serial(*commands), inputs={"files": ["small", "large"]})
    run(project)
    assert resume(project, "--rerun", "s*") == ["s1", "s2"]
    assert project.result("small") == "1\nx\n"
    assert (
        project.result("large").startswith("1" * 2_000_000) and "may be your own work: large" in project.said
    )
    assert project.result("there") == "1" * 2_000_001


def test_a_session_reuses_a_step_that_appends_to_its_input(project):
    project.workspace.mkdir()
    (project.workspace / "input").write_text("first\n")
    for _ in range(2):
        with Session(project.workspace, config=project.config) as session:
            session.submit("echo x >> input", image=IMAGE, reuse=True).wait()
    assert project.result("input") == "first\nx\n"


def with_a_missing_image(project):
    project.configure(local={"type": "local", "runtime": "auto", "image_map": {IMAGE: "/absent.sif"}})


def test_a_result_from_the_host_does_not_pass_for_one_from_the_image(project):
    project.write(serial("touch a"))
    run(project)
    assert resume(project) == []
    with_a_missing_image(project)
    assert resume(project, "--keep", "s1") == []
    assert resume(project, status=1) == ["s1"]
    assert "s1 runs: it ran on the host" in project.said and "`runtime: none`" in project.said


@pytest.mark.slow
def test_nor_does_it_in_a_session_or_for_snakemake(project):
    def status():
        with Session(project.root / "session", config=project.config) as session:
            step = session.submit("true", image=IMAGE, reuse=True)
            step.wait(check=False)
            return step.status

    project.add("Snakefile", f'rule a:\n  output: "a"\n  container: "docker://{IMAGE}"\n  shell: "touch a"\n')
    project.write({"type": "snakemake", "file": "Snakefile"})
    project.run()
    assert status() == "finished"
    with_a_missing_image(project)
    assert status() == "failed"
    assert "a is not up to date: it ran on the host" in project.run("--resume", status=1).stdout
