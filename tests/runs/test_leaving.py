"""`run --leave`, `get`, and what the other commands make of results that stay on the cluster."""

import json
import os
import shutil

import pytest
from runs.projects import LOCAL, serial, stage, step, yadage

from job_controller.errors import ControllerError
from job_controller.runs.reuse.contents import content_of
from job_controller.workspace.left_results.placeholders import (
    Placeholder,
    placeholders_in,
    placeholders_under,
)
from job_controller.workspace.left_results.store import checked_pattern, from_the_top
from job_controller.workspace.paths import matches
from job_controller.workspace.scan import entry_at

SHA256_OF_A = "87428fc522803d31065e7bce3cf03fe475096631e5e07bbd7a0fde60c4cf25c7"
PLACEHOLDER = Placeholder("my/slurm", "key-1", 2, 0o755, SHA256_OF_A)


@pytest.fixture
def cluster(project, lab, workspace):
    project.settings = lab.backend_config()
    project.configure(slurm=project.settings, local=LOCAL)
    project.workspace = workspace / "run"
    return project


def left(project):
    return sorted(map(os.fsdecode, placeholders_in(project.workspace)))


def mirrors(project):
    return list(project.root.joinpath(project.settings["remote_root"]).glob("*/workspaces/*/mirror"))


def get(project, *paths, status=0):
    return project.call("get", *paths, "--workspace", project.workspace, status=status)


def test_a_placeholder_of_version_1_is_read_and_a_newer_one_refused():
    target = f"/left-on-cluster/v1/my%2Fslurm/key-1/2-755-{SHA256_OF_A}"
    assert Placeholder.parse(target) == PLACEHOLDER and PLACEHOLDER.target == target
    assert Placeholder.parse(target.replace("key-1", "..")) is None
    with pytest.raises(ControllerError, match="newer job-controller"):
        Placeholder.parse(target.replace("/v1/", "/v2/"))


@pytest.mark.parametrize("mode", ["r", "w", "a"])
def test_no_program_opens_a_placeholder(tmp_path, mode):
    (tmp_path / "a").symlink_to(PLACEHOLDER.target)
    with pytest.raises(FileNotFoundError):
        (tmp_path / "a").open(mode)


def test_resuming_takes_a_placeholder_for_its_file(tmp_path):
    (tmp_path / "left").symlink_to(PLACEHOLDER.target)
    (tmp_path / "here").write_text("a\n")
    (tmp_path / "here").chmod(0o755)
    assert len({content_of(path, entry_at(path)) for path in tmp_path.iterdir()}) == 1


def test_placeholders_are_found_through_links_that_stay_in_the_workspace(tmp_path):
    workspace = tmp_path / "workspace"
    (workspace / "out").mkdir(parents=True)
    for path in ("workspace/meant", "workspace/other", "outside"):
        (tmp_path / path).symlink_to(PLACEHOLDER.target)
    for name, target in {"a": "../meant", "loop": "loop", "away": "../../outside"}.items():
        (workspace / "out" / name).symlink_to(target)
    assert placeholders_under(workspace, ["out"]) == {b"meant": PLACEHOLDER}


@pytest.mark.parametrize(
    ("pattern", "fitting"),
    [
        ("*.root", ["a.root", "data/b.root"]),
        ("**/*.root", ["a.root", "data/b.root"]),
        ("./*.root", ["a.root"]),
        (" data/ ", ["data/b.root", "data/c"]),
        ("data/**", ["data/b.root", "data/c"]),
    ],
)
def test_patterns(pattern, fitting):
    paths = ["a.root", "data/b.root", "data/c"]
    assert [path for path in paths if matches(path.encode(), [checked_pattern(pattern)])] == fitting


@pytest.mark.parametrize("pattern", ["", "/", "../a", "a//b", "a/**/b", "a\nb"])
def test_a_pattern_that_could_never_fit_is_refused(pattern):
    with pytest.raises(ValueError, match="fits no path"):
        checked_pattern(pattern)


def test_an_output_may_be_a_name_that_looks_like_a_glob():
    assert matches(b"a[1]/b", from_the_top("a[1]")) and not matches(b"x/a[1]", from_the_top("a[1]"))


def test_mistakes_are_named(project):
    project.write(serial("echo > a"))
    assert "fits no path" in project.run("--leave", "../a", status=2).stderr
    assert "--leave has no effect" in project.run("--leave", "a").stderr
    assert "'b' fits nothing" in get(project, "b", status=1).stderr
    assert "Give --workspace" in project.call("get", "a", status=1).stderr
    (project.workspace / "b").symlink_to(PLACEHOLDER.target)
    assert "which this config lacks" in get(project, "b", status=1).stderr


@pytest.mark.slow
def test_outputs_come_back_and_the_rest_is_listed_and_got(cluster):
    make = "mkdir out; for n in a b c 'd d' out/e; do echo $n > \"$n.big\"; done; ln -s ../a.big out/link"
    cluster.write(serial(make.replace("$", "$$")), outputs={"directories": ["out"]})
    ran = cluster.run("--leave", "*.big", "--leave", "*.typo")
    assert "Left on the cluster: 3 files, 8 B" in ran.stdout and "*.typo fits no path" in ran.stderr
    assert left(cluster) == ["b.big", "c.big", "d d.big"]
    assert cluster.result("out/e.big") + cluster.result("out/link") == "out/e\na\n"
    assert "4 B   slurm    d d.big\n2 B   slurm    b.big\n" in cluster.call("status").stdout
    listed = json.loads(cluster.call("status", "--json").stdout)["left_on_cluster"]
    assert [(each["path"], each["size"]) for each in listed] == [("b.big", 2), ("c.big", 2), ("d d.big", 4)]

    get(cluster, "d*")
    assert cluster.result("d d.big") == "d d\n"
    assert "nothing to get" in get(cluster, "d d.big").stdout
    cluster.call("get", cluster.workspace / "c.big")
    assert left(cluster) == ["b.big"]

    cluster.write(serial(make.replace("$", "$$")), outputs={"files": ["b.big"]})
    assert "s1 kept" in cluster.run("--resume").stdout
    assert cluster.result("b.big") == "b\n"


@pytest.mark.slow
def test_a_step_on_another_backend_gets_them_and_that_is_no_change(cluster):
    workflow = serial("echo a > a.big", "cat a.big > b.big", "cat b.big a.big > c.big")
    workflow["specification"]["steps"][1]["compute_backend"] = "local"
    cluster.write(workflow)
    cluster.run("--leave", "*.big")
    assert (cluster.result("b.big"), left(cluster)) == ("a\n", ["c.big"])
    assert cluster.run("--resume").stdout.count(" kept: ") == 3
    get(cluster, ".")
    assert cluster.result("c.big") == "a\na\n"


@pytest.mark.slow
def test_yadage_finds_them_and_reads_what_it_must(cluster):
    globbing = {"publisher_type": "fromglob-pub", "globexpression": "*.big", "outputkey": "files"}
    exact = {"publisher_type": "fromparjq-pub", "script": '{file: "n.big"}', "relative_paths": True}
    from_yaml = {"publisher_type": "fromyaml-pub", "yamlfile": "n.yaml"}
    files, file = {"step": "make", "output": "files"}, {"step": "name", "output": "file"}
    cluster.write(
        yadage(
            stage("make", step("cd {dir}; echo 1 > 1.big; echo 2 > 2.big", globbing)),
            stage("name", step("echo 3 > {dir}/n.big", exact)),
            stage("say", step("echo 'n: 4' > {dir}/n.yaml", from_yaml)),
            stage(
                "use",
                "(cat {x} {file}; echo {n}) > {dir}/sum",
                after=["make", "name", "say"],
                scatter="x",
                x=files,
                file=file,
                n={"step": "say", "output": "n"},
            ),
        ),
        outputs={"files": ["use_*/sum"]},
    )
    cluster.run("--leave", "*")
    assert left(cluster) == ["make/1.big", "make/2.big", "name/n.big"]
    assert [cluster.result(f"use_{item}/sum") for item in (0, 1)] == ["1\n3\n4\n", "2\n3\n4\n"]


@pytest.mark.slow
def test_resume_makes_a_purged_result_again_and_keeps_a_replaced_one(cluster):
    steps = ["echo ${x} > a.big", "echo b > b.big", "cat a.big b.big > c"]
    cluster.write(serial(*steps), inputs={"parameters": {"x": 1}})
    cluster.run("--leave", "*.big")
    (mirrors(cluster)[0] / "b.big").unlink()
    resumed = cluster.run("--resume")
    assert "gone from there: b.big" in resumed.stderr
    assert all(said in resumed.stdout for said in ("s1 kept", "s2 runs: its results are missing", "s3 kept"))

    cluster.run("--resume", "-p", "x=2")
    assert (cluster.result("c"), left(cluster)) == ("2\nb\n", ["a.big", "b.big"])
    [earlier] = cluster.workspace.glob(".job-controller/set-aside/*/a.bi[g]")
    get(cluster, earlier)
    assert earlier.read_text() == "1\n"

    cluster.run("--resume", "--rerun", "s2", "--leave", "")
    assert left(cluster) == ["a.big"]


@pytest.mark.slow
def test_gc_spares_them_unless_told(cluster):
    cluster.write(serial("echo a > a.big"))
    cluster.run("--leave", "a.big")
    for arguments in (["--older-than", "0"], ["--workspace", cluster.workspace]):
        assert "--left-too removes them" in cluster.call("gc", *arguments).stdout
    assert (mirrors(cluster)[0] / "a.big").exists()
    cluster.call("gc", "--older-than", "0", "--left-too")
    assert mirrors(cluster) == []
    assert "are gone from there" in get(cluster, "a.big", status=1).stderr
    assert "s1 runs" in cluster.run("--resume").stdout
    get(cluster, "a.big")
    assert cluster.result("a.big") == "a\n"


@pytest.mark.slow
def test_they_outlive_state_dir_and_a_move_of_the_workspace(cluster):
    cluster.write(serial("echo a > a.big"))
    cluster.run("--leave", "a.big")
    shutil.rmtree(cluster.state_dir)
    cluster.workspace = cluster.workspace.rename(cluster.workspace.with_name("moved"))
    cluster.write(serial("cat a.big > b"))
    cluster.run()
    assert cluster.result("b") == "a\n"


@pytest.mark.slow
def test_compare_leaves_nothing(cluster):
    cluster.configure(slurm=cluster.settings | {"leave_on_cluster": ["*.big"]}, local=LOCAL)
    cluster.write(serial("echo a > a.big"))
    arguments = ["--backends", "local,slurm", "--workspace", cluster.workspace]
    assert "The runs agree" in cluster.call("compare", cluster.reana_yaml, *arguments).stdout
    assert cluster.result("2-slurm/a.big") == "a\n"
