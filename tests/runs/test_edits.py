"""`run --resume` after edits, on the local backend."""

import os
import pty
import re
import shutil

import pytest
from click.testing import CliRunner
from runs.projects import EXAMPLES, files_in, serial, stage, step, until_exists, wait_for, yadage

from job_controller.cli import main
from job_controller.runs import inputs


def run(project, *arguments, status=0):
    """In this process, which is quicker. What it printed is in `project.said` too."""
    places = [project.reana_yaml, "--workspace", project.workspace, "--config", project.config]
    done = CliRunner().invoke(main, ["run", *map(str, places), *arguments], catch_exceptions=False)
    project.said = done.output
    assert done.exit_code == status, done.output
    return done.output


def resume(project, *arguments, status=0):
    """The steps that it submits."""
    before = len(project.jobs())
    run(project, "--resume", *arguments, status=status)
    return [job.spec.workdir or job.spec.name for job in project.jobs()[before:]]


def set_aside(project, name):
    return sorted(path.read_text() for path in project.workspace.glob(f".job-controller/set-aside/**/{name}"))


@pytest.fixture
def three(project):
    project.add("code/make.sh", "echo 1")
    project.add("code/last.sh", "cat b")
    project.add("code/notes", "")
    project.write(
        serial(
            "mkdir out && bash code/make.sh > out/a", "cat out/a > b", "bash code/last.sh > c; echo $x >> c"
        ),
        inputs={"directories": ["code"], "parameters": {"x": 1}},
        outputs={"files": ["c"]},
    )
    run(project, "-p", "x=2")
    return project


def test_an_edit_reruns_what_it_touches(three):
    three.add("code/.last.sh.swp", "")
    three.add("code/__pycache__/x.pyc", "")
    assert resume(three) == []
    assert "As set with -p before: x=2" in three.said

    three.add("code/last.sh", "cat b b")
    before = files_in(three.workspace)
    assert resume(three, "--dry-run") == []
    assert "s2 kept: nothing" in three.said and "s3 runs: code/last.sh changed" in three.said
    assert files_in(three.workspace) == before
    assert resume(three) == ["s3"]
    assert (three.result("c"), set_aside(three, "c")) == ("1\n1\n2\n", ["1\n2\n"])

    three.add("code/make.sh", "echo 1 # the same bytes")
    assert resume(three) == ["s1"]
    assert three.result("c") == "1\n1\n2\n"
    three.add("code/make.sh", "echo 7")
    resume(three, "--dry-run", "-p", "x=3")
    assert "s2 is decided after s1\ns3 runs: its command changed" in three.said
    assert resume(three) == ["s1", "s2", "s3"]
    assert three.result("c") == "7\n7\n2\n"


@pytest.mark.parametrize(("settled_ns", "read_again"), [(0, []), (10**18, ["last.sh", "make.sh", "notes"])])
def test_only_inputs_that_may_have_changed_are_read_again(three, monkeypatch, settled_ns, read_again):
    read, digest = [], inputs.file_digest
    monkeypatch.setattr(inputs, "_SETTLED_NS", settled_ns)
    for path in three.reana_yaml.with_name("code").iterdir():
        path.touch()
    assert resume(three) == []
    monkeypatch.setattr(inputs, "file_digest", lambda path: read.append(path.name) or digest(path))
    assert resume(three) == []
    assert read == read_again

    script = three.reana_yaml.with_name("code") / "last.sh"
    before = script.stat()
    wait_for(lambda: script.write_text("tac b") and script.stat().st_ctime_ns != before.st_ctime_ns, "a tick")
    os.utime(script, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert script.stat().st_size == before.st_size
    assert resume(three) == ["s3"]


def test_unnamed_inputs_deleted_results_and_overruling(three):
    three.add("code/more", "new")
    assert resume(three, "--keep", "s[12]") == ["s3"]
    assert "s1 kept: --keep names it, although code/more came or went" in three.said
    assert resume(three) == ["s1", "s2"]
    (three.workspace / "b").unlink()
    assert resume(three) == ["s2"]
    assert resume(three, "--rerun", "s3", "-o", "FROM=s2") == ["s3"]
    assert resume(three, "--rerun", "s4", status=1) == []
    assert "No step is named 's4'" in three.said
    assert resume(three, "-o", "FORM=s2", status=1) == []


def test_an_edit_of_the_workspaces_copy_is_a_change(three):
    (three.workspace / "code/last.sh").write_text("echo edited")
    assert resume(three) == ["s3"]
    assert "copy of code/last.sh was edited" in three.said
    assert three.result("c") == "edited\n2\n"
    three.add("code/last.sh", "echo source")
    assert resume(three) == ["s3"]
    assert (three.result("c"), set_aside(three, "last.sh")) == ("source\n2\n", ["echo edited"])


def test_other_resources_rerun_nothing_that_finished(project):
    project.write(serial("touch a", slurm_partition="shrot"))
    run(project)
    project.write(serial("touch a", slurm_partition="short"))
    assert resume(project) == []


@pytest.mark.parametrize(("size", "again"), [(1, ["s2"]), (2_000_000, ["s1", "s2"])])
def test_a_step_that_changes_earlier_files_starts_from_their_earlier_versions(project, size, again):
    project.add("in", "input\n")
    commands = [f"head -c {size} /dev/zero > a; touch gone", "echo $x | tee -a a >> in; rm gone"]
    project.write(serial(*commands), inputs={"files": ["in"], "parameters": {"x": 1}})
    run(project)
    assert resume(project) == []
    assert resume(project, "-p", "x=2") == again
    assert (project.result("a"), project.result("in")) == ("\0" * size + "2\n", "input\n2\n")


def test_a_result_that_came_back_is_undone_in_its_turn(project):
    project.write(serial("echo 1 > a", "mv a b", "echo 3 > a"))
    run(project)
    assert resume(project, "--rerun", "s1") == ["s1", "s2"]
    assert resume(project, "--rerun", "s2") == ["s2"]
    assert (project.result("a"), project.result("b")) == ("3\n", "1\n")


def test_a_try_starts_without_the_last_ones_leftovers(project):
    glob = {"publisher_type": "fromglob-pub", "globexpression": "ev_*", "outputkey": "files"}
    make = step(f"mktemp {{dir}}/ev_XXXXXX; test -e {project.root}/go", glob)
    count = stage(
        "count", "echo {files} | wc -w > {dir}/n", ["make"], files={"step": "make", "output": "files"}
    )
    project.write(yadage(stage("make", make), count))
    run(project, status=1)
    (project.root / "go").touch()
    assert resume(project) == ["make", "count"]
    assert (project.result("count/n"), set_aside(project, "ev_*")) == ("1\n", [""])


def test_an_output_that_this_run_did_not_write_is_not_listed(project):
    command = "if [ $cut -lt 5 ]; then echo $cut > result.txt; fi"
    project.write(serial(command), inputs={"parameters": {"cut": 1}}, outputs={"files": ["result.txt"]})
    run(project)
    assert "Outputs:" in run(project)
    done = run(project, "-p", "cut=9", status=1)
    assert "result.txt is listed in reana.yaml, but no step made it" in done and "Outputs:" not in done
    (project.workspace / "result.txt").touch()
    assert "result.txt. It is left from an earlier run" in run(project, "-p", "cut=9", status=1)


def test_a_scatter_grows_and_shrinks(project):
    project.run_one_at_a_time()
    project.reana_yaml = EXAMPLES / "multistep/reana.yaml"
    run(project, "-p", "count=2")
    assert resume(project, "-p", "count=3") == ["numbers", "square_2", "sum"]
    assert project.result("sum/total.txt") == "14\n"
    # If the squares ran side by side, either may have opened the number that is now gone.
    assert resume(project, "-p", "count=1") in (["numbers", "sum"], ["numbers", "square_0", "sum"])
    assert sorted(os.listdir(project.workspace)) == [".job-controller", "numbers", "square_0", "sum"]


def test_a_step_that_globs_over_a_shorter_scatter_runs_again(project):
    project.run_one_at_a_time()
    items = stage("a", "echo {x} > {dir}/out", scatter="x", x={"step": "init", "output": "x"})
    merge = stage("b", "cat {dir}/../a_*/out > {dir}/out", ["a"])
    project.write(yadage(items, merge), inputs={"parameters": {"x": [1, 2]}})
    run(project)
    assert resume(project, "-p", "x=[1]") == ["b"]
    assert project.result("b/out") == "1\n"


def test_a_scatter_of_subworkflows_grows(project):
    project.run_one_at_a_time()
    project.reana_yaml = EXAMPLES / "nested/reana.yaml"
    run(project, "-p", "rows=[1]")
    assert resume(project, "-p", "rows=[1, 2]") == ["row_1/cell_0", "row_1/cell_1", "row_1/sum", "sum"]
    assert project.result("sum/total.txt") == "90\n"


def test_a_glob_in_a_parameter_finds_new_inputs_and_no_results(project):
    project.run_one_at_a_time()
    project.add("data/a.txt", "A")
    files, word = ({"step": "init", "output": name} for name in ("files", "word"))
    copy = stage("copy", "(cat {file}; echo {word}) > {dir}/out.txt", scatter="file", file=files, word=word)
    inputs = {"directories": ["data"], "parameters": {"files": "*/*.txt", "word": "copy_0"}}
    project.write(yadage(copy), inputs=inputs)
    run(project)
    project.add("data/b.txt", "B")
    resume(project, "--dry-run")
    assert "copy_1 runs: it has not run before" in project.said
    assert resume(project) == ["copy_1"]
    assert project.result("copy_1/out.txt") == "Bcopy_0\n"


def test_a_result_that_a_step_reads_without_naming_it_counts(project):
    project.run_one_at_a_time()
    read = "cd {dir}/..; cat $(echo a)/* > b/out"
    x = {"step": "init", "output": "x"}
    stages = [stage("a", "echo {x} > {dir}/out", x=x), stage("b", read, ["a"]), stage("c", "true", ["b"])]
    project.write(yadage(*stages, stage("apart", "true")), inputs={"parameters": {"x": 1}})
    run(project)
    assert resume(project, "-p", "x=2") == ["a", "b"]


def test_parallel_steps_that_write_outside_their_folders_run_again_together(project):
    x = {"step": "init", "output": "x"}
    stray = stage("a", "echo {x} >> {dir}/../shared", scatter="x", x=x)
    project.write(yadage(stray), inputs={"parameters": {"x": [1, 2]}})
    run(project)
    assert resume(project) == []
    assert resume(project, "-p", "x=[1, 3]") == ["a_0", "a_1"]
    assert "a_0 runs: shared is also the work of a_1" in project.said
    assert sorted(project.result("shared").split()) == ["1", "3"]
    assert resume(project, "-p", "x=[1, 4]", "--keep", "a_0") == ["a_1"]
    assert "shared stays, as --keep asks" in project.said


def test_a_removed_step_and_a_removed_input_leave_nothing_behind(three):
    shutil.rmtree(three.folder / "code")
    three.write(serial("ls > listing"))
    assert resume(three) == ["s1"]
    assert three.result("listing") == "listing\n"


def test_keep_going_lets_other_branches_finish(project):
    stages = [stage("bad", "false"), stage("never", "true", ["bad"])]
    stages += [stage("good", until_exists(project.root / "go")), stage("last", "true", ["good"])]
    project.write(yadage(*stages))
    process = project.start_run("--keep-going")
    assert any("bad: failed" in line for line in process.stdout)
    (project.root / "go").touch()
    project.finish(process, 1)
    assert project.states() == [("bad", "failed"), ("good", "finished"), ("last", "finished")]


def test_a_live_job_that_an_edit_touches_is_named_and_a_terminal_is_asked(project):
    project.add("wait.sh", until_exists(project.root / "go"))
    project.write(serial("bash wait.sh"), inputs={"files": ["wait.sh"]})
    process = project.start_run()
    project.wait_until_running(process, "s1")
    project.kill(process)
    project.add("wait.sh", "true")
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, b"n\n")
        assert project.start_run("--resume", stdin=terminal, stderr=terminal).wait() == 1
        assert re.search(r"(?s)results: s1.*\[y/N\]", os.read(keyboard, 4096).decode())
        assert project.states() == [("s1", "running")]
        assert resume(project) == ["s1"]
    finally:
        (project.root / "go").touch()
        os.close(keyboard), os.close(terminal)
    assert project.states() == [("s1", "stopped"), ("s1", "finished")]


def test_ignore_files_filter_folders_but_not_listed_files(project):
    for name in ("code/a.py", "code/a.log", "code/keep.log", "code/build/x", "code/big.root", "listed.log"):
        project.add(name, "")
    project.add(".gitignore", "*.log\r\n!keep.log\r\nbuild/\r\n")
    (project.folder / ".reanaignore").write_text("*.root\n", encoding="utf-16")
    project.write(serial("true"), inputs={"directories": ["code"], "files": ["listed.log"]})
    assert "Left out of the inputs: code/a.log, code/big.root, code/build/" in run(project)
    assert sorted(os.listdir(project.workspace / "code")) == ["a.py", "keep.log"]
    project.add("code/a.log", "changed")
    assert resume(project) == []
    assert project.result("listed.log") == ""


def test_a_failed_step_continues_from_its_named_files_until_it_is_edited(project):
    script = """mkdir -p state; echo x >> leftover; [ -e state/first ] || cp code/start state/first
        echo x >> state/n; [ `wc -l < state/n` = 3 ]"""
    project.add("code/train.sh", script)
    project.add("code/start", "1")
    project.write(serial("bash code/train.sh", continue_from=["state/*"]), inputs={"directories": ["code"]})
    run(project, status=1)
    assert "it failed, and continues" in run(project, "--resume", status=1)
    assert (project.result("state/n"), project.result("leftover")) == ("x\nx\n", "x\n")

    project.add("code/train.sh", f"{script} # edited")
    assert "starts clean, since code/train.sh changed" in run(project, "--resume", status=1)
    assert project.result("state/n") == "x\n" and "x\nx\n" in set_aside(project, "n")

    project.add("code/train.sh", script)
    run(project, "--resume", "--keep", "s1", status=1)
    assert resume(project) == ["s1"] and resume(project) == []
    project.add("code/start", "2")
    assert "code/start changed" in run(project, "--resume", status=1)
    assert project.result("state/first") == "2"
