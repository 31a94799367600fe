"""Files that a network file system shows late, short or never; full disks; removals that are refused."""

import hashlib
import os
import subprocess
import sys
from contextlib import closing

import pytest
from batch.bench import MIB, tree_of

from job_controller.errors import ControllerError
from job_controller.workspace.manifest import Manifest, Written
from job_controller_batch.staging.arriving import ArrivingFiles


def ended_unseen(bench, command):
    """Runs the step to its receipt while no controller is there. Returns the job and its try's folder."""
    job = bench.submit_gated(after=command)
    bench.controller.close()
    bench.open_gate(job)
    bench.slurm_runs()
    return job, bench.folder(job) / "try-0"


@pytest.mark.parametrize("fault", ["short", "same size", "folder", "receipt"])
def test_late_results_are_waited_for(slurm, workspace, fault):
    bench = slurm()
    job, folder = ended_unseen(bench, "mkdir d; echo whole > d/result; echo other > other")
    file = folder / ("receipt" if fault == "receipt" else "out/d/result")
    content = file.read_bytes()
    if fault == "folder":
        (folder / "out/d").rename(folder / "held")
    else:
        file.write_bytes(content.upper() if fault == "same size" else content[: len(content) // 2])
    bench.open()
    bench.until(lambda: "Waiting for" in bench.job(job).reason)
    assert tree_of(workspace) == {}
    if fault == "folder":
        (folder / "held").rename(folder / "out/d")
    else:
        file.write_bytes(content)
    bench.wait(job)
    assert (workspace / "d/result").read_text() == "whole\n"


@pytest.mark.slow_except("large")
@pytest.mark.parametrize(
    "command",
    ["head -c 9000000 /dev/urandom > 5", "for n in $(seq 600); do echo result $n > $n; done"],
    ids=["large", "many"],
)
def test_a_result_that_is_verified_as_it_arrives_is_no_less_verified(slurm, lab, workspace, command):
    bench = slurm()
    job, folder = ended_unseen(bench, command)
    content = (folder / "out/5").read_bytes()
    (folder / "out/5").write_bytes(content.swapcase())
    lab.relay.rate = 8 * MIB
    bench.open()
    bench.until(lambda: "Waiting for 5 to" in bench.job(job).reason)
    assert tree_of(workspace) == {}
    (folder / "out/5").write_bytes(content)
    bench.wait(job)
    assert (workspace / "5").read_bytes() == content


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_large_file_counts_as_verified_only_if_it_is_the_one_that_was_read(tmp_path, is_replaced):
    content, part = os.urandom(8 * MIB), tmp_path / ".large.AbC123"
    written = Written("f", 0o644, len(content), hashlib.sha256(content).hexdigest())
    with closing(ArrivingFiles(tmp_path, Manifest({b"large": written}))) as arriving:
        for piece in (content[:MIB], content[MIB:]):
            with part.open("ab") as file:
                file.write(piece)
            arriving.catch_up()
        assert not arriving.verified
        if is_replaced:
            part.unlink()
            part.write_bytes(bytes(len(content)))
        part.rename(tmp_path / "large")
        arriving.catch_up()
    assert arriving.verified == (set() if is_replaced else {b"large"})


@pytest.mark.slow_except("out/result")
@pytest.mark.parametrize("name", ["out/result", "receipt"])
def test_results_that_never_come_fail_the_step_and_can_be_fetched_later(slurm, workspace, tmp_path, name):
    bench = slurm(sync_timeout=1, keep_failed=0)
    job, folder = ended_unseen(bench, "echo whole > result; echo other > other")
    content = (folder / name).read_bytes()
    (folder / name).write_bytes(content[:3])
    bench.open()
    log = bench.wait(job, "failed")
    assert os.path.basename(name) in log and f"job-controller fetch {job}" in log
    bench.until(lambda: bench.job(job).released)
    bench.controller.close()
    assert list(workspace.iterdir()) == []

    (folder / name).write_bytes(content)
    command = [sys.executable, "-m", "job_controller", "fetch", job, "--config", bench.write_config()]
    subprocess.run(command, check=True)
    assert (workspace / "result").read_text() == "whole\n"
    assert bench.folder(job) is None


def test_a_receipt_cannot_lead_out_of_the_workspace(slurm, workspace):
    bench = slurm()
    (victim := workspace.with_name(f"{workspace.name}-victim")).touch()
    job, folder = ended_unseen(bench, "echo x > result")
    receipt = folder / "receipt"
    receipt.write_bytes(
        receipt.read_bytes().replace(b"\0end\0", f"\0deleted ./../{victim.name}\0end\0".encode())
    )
    bench.open()
    assert "leads out of the workspace" in bench.wait(job, "failed")
    assert victim.exists() and tree_of(workspace) == {}


def test_a_fixed_wait_trusts_no_sizes(slurm, workspace):
    bench = slurm(fixed_wait=0.5)
    job, folder = ended_unseen(bench, "echo whole > wrong; echo whole > unknown")
    receipt = folder / "receipt"
    changed = receipt.read_bytes().replace(b"f 644 6 ", b"f 644 0 ", 1).replace(b"f 644 6 ", b"f 644 - ", 1)
    assert b"f 644 - " in changed
    receipt.write_bytes(changed)
    bench.open()
    bench.wait(job)
    assert (workspace / "wrong").read_text() == (workspace / "unknown").read_text() == "whole\n"


@pytest.mark.parametrize(("stale", "arrives"), [("ne", True), ("old", True), ("old", False)])
def test_the_wrapper_waits_for_its_inputs(slurm, lab, workspace, stale, arrives):
    (workspace / "input").write_text("new")
    bench = slurm(sync_timeout=120 if arrives else 1)
    with lab.shim("sbatch", '"$REAL" --hold "$@"'):
        slurm_id = bench.slurm_id(job := bench.submit("cat input; touch ran"))
    (bench.mirror / "input").write_text(stale)
    lab.run(f"scontrol release {slurm_id}")
    if arrives:
        bench.until(lambda: list(bench.remote_root.glob("*/controllers/*/signals/*.stale")))
        (bench.mirror / "input").write_text("new")
        assert bench.wait(job) == "new"
    else:
        assert "the command did not run: input" in bench.wait(job, "failed")
        assert not (workspace / "ran").exists()
        assert bench.run("cat input") == "new"


@pytest.mark.slow
def test_in_a_long_list_of_changes_the_last_of_each_path_counts(slurm, lab, workspace):
    odd = "z odd\n. name"
    for name in (*(f"input-{number:0100}" for number in range(1200)), "z-replaced", "z-removed", odd):
        (workspace / name).write_text("old")
    bench = slurm(sync_timeout=1)
    with lab.shim("sbatch", '"$REAL" --hold "$@"'):
        bench.slurm_id(bench.submit("true"))
        (workspace / "z-replaced").write_text("longer")
        (workspace / "z-removed").unlink()
        slurm_id = bench.slurm_id(job := bench.submit("true"))
    (bench.mirror / odd).write_text("")
    lab.run(f"scontrol release {slurm_id}")
    late = bench.wait(job, "failed").partition("the command did not run: ")[2]
    assert "z odd" in late and "z-" not in late and "input" not in late
    assert bench.run("cat z-* z\\ *") == "longerold"


def test_no_room_on_the_cluster_fails_and_says_where(slurm, lab, workspace):
    (workspace / "input").write_bytes(os.urandom(2 * MIB))
    with lab.shim("rsync", 'trap "" XFSZ; ulimit -f 1024; exec "$REAL" "$@"'):
        bench = slurm()
        log = bench.run("true", "failed")
    assert "on lab" in log and "File too large" in log and "quota" in log
    assert not (bench.mirror / "input").exists()


def test_no_room_here_keeps_the_clusters_copy(slurm, workspace, tmp_path, monkeypatch):
    (shims := tmp_path / "bin").mkdir()
    (shims / "rsync").write_text('#!/bin/bash\ntrap "" XFSZ; ulimit -f 1024; exec /usr/bin/rsync "$@"\n')
    (shims / "rsync").chmod(0o755)
    monkeypatch.setenv("PATH", f"{shims}:{os.environ['PATH']}")
    bench = slurm(keep_failed=0)
    large, small = bench.submit_all(["head -c 2097152 /dev/urandom > large", "echo x > small"])
    assert "controller's side" in bench.wait(large, "failed")
    bench.wait(small)
    assert tree_of(workspace).keys() == {b"small"}
    bench.until(lambda: bench.job(large).released)
    (shims / "rsync").unlink()
    bench.controller.fetch(large)
    bench.wait(large)
    assert (workspace / "large").stat().st_size == 2 * MIB
    with pytest.raises(ControllerError, match="nothing left to fetch"):
        bench.controller.fetch(large)


def test_finished_folders_go_and_failed_ones_stay_for_a_time(slurm):
    bench, brief = slurm(), slurm(keep_failed=2)
    finished, failed, expiring = (
        bench.submit("echo x > x"),
        bench.submit("echo y > y; false"),
        brief.submit("false"),
    )
    bench.wait(finished), bench.wait(failed, "failed"), brief.wait(expiring, "failed")
    bench.until(lambda: bench.job(failed).released and bench.folder(finished) is None)
    brief.until(lambda: brief.folder(expiring) is None)
    bench.until(
        lambda: not [*bench.remote_root.glob("*/trash/*"), *bench.remote_root.glob("*/controllers/*/*/*")]
    )
    assert (bench.folder(failed) / "try-0/out/y").read_text() == "y\n"


def test_a_refused_removal_delays_no_job_and_is_tried_again(slurm, lab):
    if os.geteuid():
        pytest.skip("only root can make a folder that the lab's account cannot empty")
    bench = slurm()
    bench.run("echo x > x")
    [trash] = bench.remote_root.glob("*/trash")
    (trash / "stuck/inner").mkdir(parents=True)
    assert bench.run("cat x") == "x\n"
    bench.until(lambda: os.listdir(trash) == ["stuck"])
    for folder in ("stuck/inner", "stuck"):
        os.chown(trash / folder, trash.stat().st_uid, -1)
    bench.until(lambda: not os.listdir(trash))
