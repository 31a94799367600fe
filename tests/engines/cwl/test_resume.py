"""--resume with CWL."""

import shutil

from engines.cwl.documents import file, globbed, step, tool, workflow
from runs.projects import EXAMPLES, until_exists


def test_only_what_an_edit_touches_runs_again(project):
    project.run_one_at_a_time()
    shutil.copytree(EXAMPLES / "multistep-cwl", project.folder, dirs_exist_ok=True)
    project.reana_yaml.write_text(
        project.reana_yaml.read_text().replace("inputs:", "inputs:\n  directories: [.]")
    )
    project.says("-p", "count=2")
    said = project.says("--resume")
    assert " runs: " not in said and "Warning" not in said and "set-aside" not in said
    assert project.ran("-p", "count=3") == ["numbers", "square_2", "sum"]
    project.add("sum.cwl", (project.folder / "sum.cwl").read_text().replace("print total", "print -total"))
    assert "sum runs: its command changed" in project.says("--resume", "--dry-run")
    assert project.ran() == ["sum"]
    assert project.outputs() == {"total.txt": "-14\n"}
    aside = project.workspace.glob(".job-controller/set-aside/*/outputs/total.txt")
    assert sorted(path.read_text() for path in aside) == ["14\n", "5\n"]


def test_an_edited_input_outside_the_folder_counts_through_a_link(project):
    project.run_one_at_a_time()
    outside = project.root / "outside.txt"
    outside.write_text("1\n")
    link = {"requirements": {"InitialWorkDirRequirement": {"listing": ["$(inputs.data)"]}}}
    steps = {
        "link": step(tool("true", {"out": globbed("outside.txt")}, link, data="File"), data="data"),
        "read": step(tool('cat "$1"', data="File"), data="link/out"),
        "other": step(tool("true")),
    }
    project.describe(workflow({"data": "File"}, "read/out", **steps), data=file(str(outside)))
    project.says()
    outside.write_text("2\n")
    assert project.ran() == ["link", "read"]
    assert project.outputs() == {"out.stdout": "2\n"}


def test_names_that_cwltool_makes_up_rerun_nothing(project):
    read = step(tool('cat "$1"', data="File"), data="data")
    literal = {"class": "File", "contents": "text"}
    project.describe(workflow({"data": "File"}, "read/out", read=read), "v1.0", data=literal)
    project.says()
    assert project.ran() == []
    assert project.outputs() == {"out.stdout": "text"}


def test_a_killed_run_takes_its_jobs_up_and_can_go_on_detached(project):
    gate, starts = project.root / "gate", project.root / "starts"
    wait = tool(f"echo $1 >> {starts}; {until_exists(gate)}; echo $1", x="int")
    project.describe(workflow({"xs": "int[]"}, "wait/out", wait=step(wait, "x", x="xs")), xs=[1, 2])
    process = project.start_run()
    project.wait_until_running(process, "wait_0", "wait_1")
    project.kill(process)
    assert "in the background" in project.run("--resume", "--detach").stdout
    gate.touch()
    assert "The workflow finished" in project.call("status", "--follow").stdout
    assert project.outputs() == {"out.stdout": "1\n", "out.stdout_2": "2\n"}
    assert sorted(starts.read_text().split()) == ["1", "2"]


def test_work_that_may_not_be_reused_runs_again(project):
    more = {"requirements": {"WorkReuse": {"enableReuse": "$(inputs.reuse)"}}}
    each = step(tool("true", None, more, reuse="boolean"), "reuse", reuse="flags")
    project.describe(workflow({"flags": "boolean[]"}, "each/out", each=each), flags=[True, False])
    project.says()
    assert project.ran() == ["each_1"]
    assert project.ran("--keep", "each_1") == []
