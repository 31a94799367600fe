"""Steps that fill a disk of the cluster."""

import os

import pytest
from batch.bench import MIB

PACKED = {"packing": {"allocations": 1, "steps_at_once": 1}}
WAYS = {name: {"isolation": name} for name in ("overlay", "readonly", "copy")} | {
    "none": {"container": "none"}
}
FILL = "cat /dev/urandom >"


def matrix(quick):
    return [
        pytest.param(settings | packing, id=name, marks=[] if name == quick else [pytest.mark.slow])
        for way, settings in WAYS.items()
        for packing in ({}, PACKED)
        if (name := f"{way}-{'packed' if packing else 'alone'}")
    ]


def run_with_company(bench, command, state):
    """A step is packed only beside another. Returns the job."""
    specs = [bench.spec(text, workdir=own) for own, text in (("other", ":"), ("own", command))]
    if "packing" not in bench.settings:
        del specs[0]
    job = bench.controller.submit_all(specs)[-1]
    bench.wait(job.id, state)
    bench.until(lambda: all(each.released for each in bench.controller.jobs()), "the clean-up")
    return bench.job(job.id)


@pytest.mark.parametrize("settings", matrix(quick="copy-alone"))
def test_a_step_fills_node_scratch_after_its_result(slurm, lab, workspace, settings):
    (workspace / "folder").mkdir()
    (workspace / "folder/old").write_text("old")
    outside = "rm -r folder; mkdir folder; echo 2 > folder/new"
    is_read_only = settings.get("isolation") == "readonly"
    with lab.small_disk(4) as disk:
        bench = slurm(node_scratch=str(disk), **settings)
        place = disk if "container" in settings else "/tmp"
        command = f"echo 1 > own/result; {':' if is_read_only else outside}; {FILL} {place}/junk"
        job = run_with_company(bench, command, "failed")
        log = bench.log(job.id)
        assert job.reason.endswith("exit code 1. There was no room left in node_scratch.")
        assert f"node_scratch ({disk} on {lab.node}) was full" in log and "remote_root" not in log
        assert (workspace / "own/result").read_text() == "1\n"
        assert os.listdir(workspace / "folder") == ["old" if is_read_only else "new"]
        # With no container, the junk is still there.
        assert bench.run("cat own/result").startswith("1\n")


@pytest.mark.parametrize("settings", matrix(quick="copy-alone"))
def test_a_step_fills_remote_root(slurm, lab, workspace, settings):
    with lab.small_disk(8) as disk:
        bench = slurm(remote_root=str(disk / "root"), **settings)
        job = run_with_company(bench, f"echo 1 > own/result; {FILL} own/junk", "failed")
        assert job.reason.endswith("exit code 1. There was no room left in remote_root.")
        assert "KiB in junk" in bench.log(job.id)
        assert (workspace / "own/result").read_text() == "1\n"
        assert (workspace / "own/junk").stat().st_size > 5 * MIB  # the agent takes over one
        assert mebibytes_used(lab, disk) < 1
        (workspace / "own/junk").unlink()
        assert bench.run("cat own/result").startswith("1\n")


@pytest.mark.slow
def test_a_workspace_that_fills_remote_root_is_named_and_can_shrink(slurm, lab, workspace):
    with lab.small_disk(8) as disk:
        bench = slurm(remote_root=str(disk / "root"))
        bench.run(f"{FILL} own/junk; true", workdir="own")
        (workspace / "input").write_bytes(os.urandom(2 * MIB))
        assert "/mirror/own/junk (6." in bench.run("true", "failed")
        lab.run(f"{FILL} {disk}/the-last-bytes", check=False)
        (workspace / "own/junk").unlink()
        (workspace / "input").unlink()
        assert bench.run("echo ran") == "ran\n"


@pytest.mark.slow
def test_failed_steps_folders_give_way_to_an_upload(slurm, lab, workspace):
    with lab.small_disk(8) as disk:
        bench = slurm(remote_root=str(disk / "root"), isolation="overlay")  # a copy would not fit
        job = run_with_company(bench, f"head -c {5 * MIB} /dev/urandom > own/junk; false", "failed")
        (workspace / "own/junk").unlink()
        bench.run("true")
        assert mebibytes_used(lab, disk) >= 5 and "no room" not in job.reason
        (workspace / "input").write_bytes(os.urandom(5 * MIB))
        assert bench.run("wc -c < input") == f"{5 * MIB}\n"


@pytest.mark.slow
def test_the_workdir_comes_back_when_the_overlays_files_or_the_log_do_not_fit(slurm, lab, workspace):
    with lab.small_disk(8) as disk:
        bench = slurm(remote_root=str(disk / "root"), isolation="overlay")
        job = run_with_company(
            bench, f"echo 1 > own/result; head -c {9 * MIB} /dev/urandom > large", "failed"
        )
        assert "no room left in remote_root" in job.reason and "is lost" in bench.log(job.id)
        assert (workspace / "own/result").read_text() == "1\n" and not (workspace / "large").exists()

        job = run_with_company(bench, f"yes | head -c {9 * MIB} && false || exit 7", "failed")
        assert job.details["exit_code"] == 7 and "The log may lack its end" in bench.log(job.id)


def mebibytes_used(lab, disk):
    return int(lab.run(["du", "-sk", "--exclude=agent", disk]).stdout.split()[0]) / 1024
