"""Workflows and sessions that use folders of the cluster."""

import os
from dataclasses import replace
from pathlib import Path

import pytest
from runs.projects import IMAGE, serial, stage, yadage

from job_controller import ControllerError, Session
from job_controller.config.cluster_folders import ClusterFolder
from job_controller.core.jobs import JobSpec
from job_controller.runs import cluster_data
from job_controller_local.folders import mounted_folders


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    for name in ("a.txt", "b{x}.txt", "notes"):
        (tmp_path / "data" / name).write_text(f"{name}\n")
    return tmp_path / "data"


def write_scatter(project, data, pattern="*.txt"):
    each = stage("each", "cat '{file}' >{dir}/out", scatter="file", file={"step": "init", "output": "files"})
    workflow = yadage(each) | {"resources": {"cluster_folders": [str(data)]}}
    project.write(workflow, inputs={"parameters": {"files": f"{data}/{pattern}"}})


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("~/data", "absolute"),
        ("/data/$USER", "in full"),
        ("/data:/mnt", "only :ro or :rw"),
        ("/data/*.root", "name the folder"),
        ("/data/../etc", "without"),
        ("/.", "below /"),
    ],
)
def test_mistakes_in_a_folder(text, answer):
    with pytest.raises(ValueError, match=answer):
        ClusterFolder.parse(text)


def test_spellings():
    assert [str(ClusterFolder.parse(text)) for text in (" //data/./x/:RW", "/data:ro")] == [
        "/data/x:rw",
        "/data",
    ]


def test_a_scatter_over_a_glob_runs_again_only_for_new_and_changed_files(project, data):
    write_scatter(project, data)
    project.run()
    assert [project.result(f"each_{n}/out") for n in (0, 1)] == ["a.txt\n", "b{x}.txt\n"]
    (data / "a.txt").write_text("changed\n")
    (data / "c.txt").write_text("c\n")
    done = project.run("--resume")
    said = done.stdout + done.stderr
    assert f"each_0 runs: its data in {data} changed" in said
    assert f"each_1 kept: no change was seen, but files in {data} that it does not name have changed" in said
    assert [project.result(f"each_{n}/out") for n in (0, 2)] == ["changed\n", "c\n"]
    assert len(project.jobs()) == 4


@pytest.mark.slow
def test_a_glob_that_finds_nothing_stops_the_run_before_it_writes(project, data):
    write_scatter(project, data, "*.root")
    assert "Nothing on the cluster fits" in project.run(status=1).stderr
    assert not project.workspace.exists()


@pytest.mark.slow
def test_folders_add_up_and_all_of_one_counts_for_a_step_that_names_nothing(project, data, tmp_path):
    (tmp_path / "out").mkdir()
    project.add("read.sh", f"cat {data}/notes >seen")
    workflow = serial("bash read.sh", cluster_folders=[f"{tmp_path}/out:rw"])
    project.write(workflow | {"resources": {"cluster_folders": [str(data)]}}, inputs={"files": ["read.sh"]})
    project.run()
    done = project.run("--resume", "--dry-run")
    assert f"{tmp_path}/out is not watched" in done.stdout + done.stderr
    (data / "notes").write_text("newer\n")
    project.run("--resume")
    assert project.result("seen") == "newer\n"


def test_a_session_lists_and_reuses(project, data, monkeypatch, caplog):
    def submit():
        step = session.submit(f"cat {data}/a.txt >out", image=IMAGE, options=options, reuse=True)
        step.wait()
        return step.id

    options = {"cluster_folders": [data.as_posix()]}
    with Session(project.workspace, config=project.config) as session:
        assert session.glob(data / "*.txt") == [f"{data}/a.txt", f"{data}/b{{x}}.txt"]
        with pytest.raises(ControllerError, match="not absolute"):
            session.glob("*.txt")
        first = submit()
        assert submit() == first
        os.utime(data / "a.txt", (5, 5))
        second = submit()
        assert second != first
        monkeypatch.setattr(cluster_data, "MOST_WATCHED", 2)
        assert not caplog.text
        assert submit() == second and "only the files that it names" in caplog.text


@pytest.mark.parametrize(
    ("options", "cure"),
    [({"mpi": "pmix"}, "cannot run a step with `mpi`"), ({"mpi": True}, "pmix for Open MPI")],
)
def test_mpi_is_refused_with_the_cure(project, options, cure):
    with (
        Session(project.workspace, config=project.config) as session,
        pytest.raises(ControllerError, match=cure),
    ):
        session.submit("true", image=IMAGE, options=options)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["slurm", "apptainer"])
def test_a_scatter_in_containers(project, lab, workspace, backend, apptainer):
    data = Path(lab.run(["mktemp", "-d", "-p", lab.scratch]).stdout.strip())
    lab.run(f"cd {data} && chmod 755 . && echo one >a.txt && echo two >'b c.txt'")
    local = {"type": "local", "runtime": "apptainer", "image_map": {IMAGE: str(lab.image)}}
    project.configure(only=lab.backend_config() if backend == "slurm" else local)
    project.workspace = workspace
    write_scatter(project, data)
    project.run()
    lab.run(f"echo three >{data}/a.txt")
    project.run("--resume")
    assert [project.result(f"each_{n}/out") for n in (0, 1)] == ["three\n", "two\n"]
    assert len(project.jobs()) == 3
    project.write(serial(f"touch {data}/new", cluster_folders=[str(data)]))
    assert "Read-only file system" in project.run(status=1).stderr


def test_the_local_backend_follows_symlinks_before_it_checks(data, tmp_path):
    (data / "out").symlink_to(tmp_path)
    spec = JobSpec(name="", workspace="/w", image="", command="", allowed_folders=[str(data)])
    assert mounted_folders(replace(spec, options={"cluster_folders": [str(data)]}), "/state")
    with pytest.raises(ControllerError, match="allows no step"):
        mounted_folders(replace(spec, options={"cluster_folders": [f"{data}/out"]}), "/state")
