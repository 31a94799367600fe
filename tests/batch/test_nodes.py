"""Compute nodes that differ: their groups and container runtime."""

import os
import stat
from pathlib import Path

import pytest
from batch.bench import Bench, tree_of
from lab import Registry, SlurmLab

PACKING = {"allocations": 1, "steps_at_once": 2}


@pytest.fixture
def project(lab):
    if lab.project_gid is None:
        pytest.skip("only root can give the lab's account a second group")
    folder = lab.run(["mktemp", "-d", "-p", lab.scratch]).stdout.strip()
    lab.run(f"chgrp project {folder} && chmod 2770 {folder}")
    return Path(folder)


def strays(folder):
    """What is not of the folder's group, or would not hand it down."""
    found = {path: path.lstat() for path in folder.rglob("*")}
    return [
        path
        for path, status in found.items()
        if status.st_gid != folder.stat().st_gid
        or (stat.S_ISDIR(status.st_mode) and not status.st_mode & stat.S_ISGID)
    ]


@pytest.mark.slow_except("{}")
@pytest.mark.parametrize(
    "settings",
    [
        {},
        pytest.param({"packing": PACKING}, marks=pytest.mark.slow),
        pytest.param({"isolation": "overlay"}, marks=pytest.mark.slow),
        {"isolation": "overlay", "packing": PACKING},
        pytest.param({"isolation": "readonly"}, marks=pytest.mark.slow),
        pytest.param({"container": "none"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_under_a_projects_folder_all_keeps_its_group(slurm, workspace, project, settings):
    for name in "ab":
        (workspace / name / "d").mkdir(parents=True)
        (workspace / name / "d/old").write_text("old\n")
    (workspace / "a/large").write_bytes(os.urandom(1 << 20))
    bench = slurm(remote_root=str(project / "root"), cache={"min_input_size": 1 << 20}, **settings)
    step = "cd {}; echo x > d/new; echo more >> d/old; mkdir e; chmod 00755 e; touch e/1"
    is_readonly = settings.get("isolation") == "readonly"
    specs = [bench.spec(step.format(name), workdir=name if is_readonly else None) for name in "ab"]
    for job in bench.controller.submit_all(specs):
        assert "container of its own" not in bench.wait(job.id)
    assert (workspace / "b/d/old").read_text() == "old\nmore\n" and (workspace / "a/e/1").exists()
    assert tree_of(bench.mirror).keys() == tree_of(workspace).keys()
    bench.until(lambda: not list(project.glob("root/*/trash/*")), "an empty trash")
    assert list(project.glob("root/*/cache-v1/entries/*/data")) and strays(project) == []


@pytest.mark.slow
def test_a_mirror_with_files_of_another_group_is_mended(slurm, lab, workspace, project):
    (workspace / "d").mkdir()
    (workspace / "d/old").write_text("old\n")
    bench = slurm(remote_root=str(project / "root"), isolation="overlay")
    with lab.hidden("sg"):
        assert "needs `sg`" in bench.run("true", "failed")
    lab.run(f"chmod g-s {bench.mirror}/d; chgrp -R {lab.gid} {bench.mirror}/d")
    assert bench.run("echo more >> d/old; exit 3", "failed").endswith("exit code 3.\n")
    assert (workspace / "d/old").read_text() == "old\nmore\n" and strays(bench.mirror) == []


def counting_unpacks(calls):
    """The runtime cannot mount an image file, even where the machine has FUSE."""
    return f"""[[ $2 != build ]] || echo >> {calls}
        [[ $2 != exec || $* != *.sif\\ * ]] || {{ echo 'FATAL: no FUSE' >&2; exit 255; }}
        exec "$REAL" "$@" """


def test_an_image_is_unpacked_once_for_steps_that_start_together(slurm, lab):
    bench = slurm(image_map={"docker.io/library/bash:5": str(lab.sif)})
    calls = bench.counter()
    with lab.shim("apptainer", counting_unpacks(calls)):
        jobs = bench.submit_all(["echo $IMAGE_VARIABLE; ! touch /x 2>/dev/null"] * 3)
        assert [bench.wait(job) for job in jobs] == ["from-image\n"] * 3
    assert calls.read_text() == "\n"


@pytest.mark.slow
def test_few_unpacked_images_are_kept_and_none_goes_while_it_is_used(slurm, lab):
    bench = slurm()
    calls = bench.counter()
    sif = f"{calls}.sif"
    with lab.shim("apptainer", counting_unpacks(calls)):
        running = bench.submit_gated(after="cat /etc/group", image=str(lab.sif))
        for _ in range(6):
            lab.run(["cp", lab.sif, sif])
            bench.run("true", image=sif)
        assert calls.read_text() == "\n" * 7
        assert len(list(lab.node_tmp.glob("job-controller-images.*/*/root"))) == 5
        bench.open_gate(running)
        assert "root" in bench.wait(running)


@pytest.mark.slow
def test_singularity(tmp_path):
    with SlurmLab(runtime="singularity") as lab, Registry() as registry:
        registry.push("tool:1", marker="pulled", workdir="/opt")
        (lab.home / ".bashrc").write_text("export SINGULARITY_DISABLE_CACHE=true SINGULARITY_NOHTTPS=true")
        image = f"{registry.address}/tool:1"
        bench = Bench(lab, lab.workspaces, tmp_path / "state", {"packing": PACKING})
        calls = bench.counter()
        try:
            with lab.shim("singularity", f'[[ $2 != build ]] || echo >> {calls}; exec "$REAL" "$@"'):
                look = "cat /marker; echo; echo $SINGULARITY_CONTAINER"
                jobs = [bench.submit(look, image=image)]
                bench.wait(jobs[0])
                jobs += [job.id for job in bench.controller.submit_all([bench.spec(look, image=image)] * 2)]
                [log] = {bench.wait(job) for job in jobs}
            assert log.startswith("pulled\n/tmp/job-controller-images.") and len(log.splitlines()) == 2
            assert {bench.job(job).details["isolation"] for job in jobs} == {"copy"}
            assert calls.read_text() == "\n"
            with lab.shim("singularity", 'exec "$REAL" "$1" "$2" --novel "${@:3}"'):
                assert "unknown flag: --novel" in bench.run("true", "failed")
        finally:
            bench.controller.close()
