"""Results that stay on the cluster, through a controller as `serve` has it."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from batch.bench import MIB, MODES

from job_controller.core.controller import Controller
from job_controller.core.homes import Home
from job_controller.errors import ControllerError
from job_controller.watching.conflicts import conflicts_of
from job_controller.workspace.left_results.fetcher import RemoteResultFetcher
from job_controller.workspace.left_results.placeholders import placeholder_at, placeholders_in

LEAVE = ["*.big"]
OTHER_MODES = ("overlay-workdir", "readonly", "overlay", "no-container", "packed-copy")


def left(bench):
    return sorted(map(os.fsdecode, placeholders_in(bench.workspace)))


def bring(bench):
    RemoteResultFetcher(workspace=bench.workspace, backends=bench.controller.configured_backend).bring(
        placeholders_in(bench.workspace)
    )


def parked(bench):
    """What is still in left/ once the next stage-in has tidied it."""
    folder = bench.mirror.parent / "left"
    if any(folder.iterdir()):
        bench.run("true")
    return sorted(path.read_text() for path in folder.iterdir())


def crossed(lab):
    return lab.relay.bytes_up + lab.relay.bytes_down


@pytest.mark.parametrize(
    "mode", ["copy", *(pytest.param(mode, marks=pytest.mark.slow) for mode in OTHER_MODES)]
)
def test_later_steps_get_the_file_and_the_link_does_not(slurm, lab, workspace, mode):
    settings, workdir = MODES[mode]
    bench = slurm(leave_on_cluster=LEAVE, **settings)
    lab.relay.reset_counts()
    make = f"mkdir -p own; cd own; head -c {20 * MIB} /dev/urandom > a.big; chmod 750 a.big; echo 1 > small"
    look = "sha256sum < a.big; stat -c '%s %a %Y' a.big"

    def output(command, folder):
        return bench.run(f"{command}; {look}", workdir=workdir and folder).partition("[job-controller]")[0]

    written = output(f"{make}; touch -d @1500000000 a.big", "own")
    assert left(bench) == ["own/a.big"] and (workspace / "own/small").read_text() == "1\n"
    assert output("cd own", "other") == written
    assert crossed(lab) < MIB

    bring(bench)
    here = subprocess.run(["bash", "-c", look], cwd=workspace / "own", capture_output=True, text=True)
    assert (here.stdout, left(bench)) == (written, [])
    lab.relay.reset_counts()
    assert output("cd own", "other") == written
    assert crossed(lab) < MIB


@pytest.mark.slow
@pytest.mark.parametrize("isolation", ["overlay", "copy"])
def test_steps_change_left_files_as_on_a_shared_disk(slurm, workspace, isolation):
    bench = slurm(leave_on_cluster=LEAVE, isolation=isolation)
    bench.run("mkdir d; for n in grown doomed moved home same d/x; do echo $n > $n.big; done; echo y > d/y")
    bench.run(
        "echo more >> grown.big; rm doomed.big; mv moved.big new.big; mv home.big home.txt; mv d e; "
        "cp same.big twin.big; ln same.big linked.big; : > empty.big"
    )
    names = ["e/x", "empty", "grown", "linked", "new", "same", "twin"]
    assert left(bench) == [f"{name}.big" for name in names]
    assert (workspace / "home.txt").read_text() == "home\n"
    expected = "d/x\ngrown\nmore\nsame\nmoved\nsame\nsame\n"
    assert bench.run("cat e/*.big *.big; test ! -e d") == expected
    assert parked(bench) == []
    bring(bench)
    assert "".join((workspace / f"{name}.big").read_text() for name in names) == expected


def test_the_user_moves_copies_removes_and_replaces_placeholders(slurm, workspace):
    bench = slurm(leave_on_cluster=LEAVE)
    bench.run("mkdir d; for n in a b c r d/x; do echo $n > $n.big; done; echo y > d/y")
    assert bench.mirror
    for old, new in [("a.big", "t"), ("b.big", "a.big"), ("t", "b.big"), ("d", "e")]:
        (workspace / old).rename(workspace / new)
    shutil.copy(workspace / "a.big", workspace / "copy.big", follow_symlinks=False)
    (workspace / "c.big").unlink()
    (workspace / "r.big").unlink()
    (workspace / "r.big").write_text("R\n")
    seen = "a.big:b\nb.big:a\ncopy.big:b\nr.big:R\ne/x.big:d/x\ne/y:y\n"
    assert bench.run("grep . *.big e/*") == seen
    assert parked(bench) == []

    # Now with no stage-in between the swap and the transfer.
    for old, new in [("a.big", "t"), ("b.big", "a.big"), ("t", "b.big")]:
        (workspace / old).rename(workspace / new)
    bring(bench)
    assert [(workspace / f"{name}.big").read_text() for name in ("a", "b", "copy")] == ["a\n", "b\n", "b\n"]


@pytest.mark.slow
def test_both_sides_of_a_clash_survive(slurm, workspace):
    bench = slurm(leave_on_cluster=LEAVE)
    slow = bench.submit_gated(after="echo slow > a.big")
    bench.run("echo fast > a.big")
    bench.open_gate(slow)
    assert "Clash on a.big" in bench.wait(slow, "failed")
    assert bench.run("cat a.big") == "fast\n"
    [conflict] = conflicts_of(bench.job(slow))
    assert set(conflict.versions().values()) == {"file of 5 B, left on slurm"}
    aside = conflict.take("step")
    assert bench.run("cat a.big") == "slow\n"
    other = workspace / os.fsdecode(aside)
    RemoteResultFetcher(workspace=workspace, backends=bench.controller.backend).bring(
        {aside: placeholder_at(other)}
    )
    assert other.read_text() == "fast\n"


@pytest.mark.slow
def test_the_same_tail_from_two_steps_is_a_clash(slurm):
    bench = slurm(leave_on_cluster=LEAVE, isolation="copy")
    bench.run("echo start > a.big")
    slow = bench.submit_gated(before="echo tail >> a.big")
    bench.run("echo tail >> a.big")
    bench.open_gate(slow)
    assert "Clash on a.big" in bench.wait(slow, "failed")


@pytest.mark.slow
def test_getting_a_file_is_no_clash_with_a_step_that_changes_it(slurm, workspace):
    bench = slurm(leave_on_cluster=LEAVE)
    bench.run("echo old > a.big")
    job = bench.submit_gated(after="echo new >> a.big")
    bring(bench)
    assert (workspace / "a.big").read_text() == "old\n"
    bench.open_gate(job)
    bench.wait(job)
    assert bench.mirror
    bring(bench)
    assert (workspace / "a.big").read_text() == "old\nnew\n"


@pytest.mark.slow
def test_failed_and_cancelled_steps_leave_theirs_too(slurm, workspace):
    bench = slurm(leave_on_cluster=LEAVE)
    bench.run("echo failed > a.big; exit 3", "failed")
    job = bench.submit_gated(before="echo cancelled > b.big")
    bench.controller.cancel([job])
    bench.wait(job, "stopped")
    assert left(bench) == ["a.big", "b.big"]
    assert bench.run("cat *.big") == "failed\ncancelled\n"


@pytest.mark.slow
def test_a_purged_or_damaged_file_is_never_taken_for_the_result(slurm, workspace):
    bench = slurm(leave_on_cluster=LEAVE)
    bench.run("echo a > a.big; echo b > b.big; echo c > c.big")
    (bench.mirror / "a.big").unlink()
    log = bench.run("echo ran", "failed")
    assert "are gone from there" in log and "a.big" in log and "ran\n" not in log

    (bench.mirror / "b.big").write_text("X\n")
    with pytest.raises(ControllerError, match=r"gone from there.*a\.big, b\.big"):
        bring(bench)
    assert left(bench) == ["a.big", "b.big"] and (workspace / "c.big").read_text() == "c\n"
    (workspace / "a.big").unlink()
    (workspace / "b.big").unlink()
    assert bench.run("cat *.big") == "c\n"


@pytest.mark.slow
def test_a_purge_stops_a_step_that_is_queued_already(slurm, lab):
    bench = slurm(leave_on_cluster=LEAVE, sync_timeout=4)
    bench.run("echo a > a.big; echo b > b.big")
    mirror = bench.mirror
    job = bench.submit("cat *.big", slurm_options=["--begin=now+1hour"])
    slurm_id = bench.slurm_id(job)
    (mirror / "a.big").unlink()
    lab.run(["scontrol", "update", f"JobId={slurm_id}", "StartTime=now"])
    log = bench.wait(job, "failed")
    assert "`run --resume` makes it again" in log and not log.startswith("b\n")


@pytest.mark.slow
def test_a_workspace_that_is_made_anew_frees_the_cluster(slurm, workspace):
    bench = slurm(leave_on_cluster=LEAVE)
    bench.run("echo a > a.big; echo b > b.big")
    (bench.mirror / "a.big").unlink()
    bench.run("true", "failed")
    assert bench.mirror
    shutil.rmtree(workspace)
    workspace.mkdir()
    assert bench.run("ls") == ""
    assert parked(bench) == [] and not (bench.mirror.parent / "has-left").exists()


@pytest.mark.slow
def test_left_results_outlive_the_index(slurm, workspace):
    bench = slurm(leave_on_cluster=LEAVE)
    bench.run("echo a > a.big; echo b > b.big")
    assert bench.mirror
    bench.controller.close()
    indexes = list(bench.config.state_dir.glob("serve/workspaces/*"))
    assert indexes
    for path in indexes:
        path.unlink()
    (workspace / "a.big").rename(workspace / "z.big")
    bench.open()
    assert bench.run("cat *.big") == "b\na\n"


@pytest.mark.slow
def test_a_transfer_that_was_cut_goes_on(slurm, lab, workspace):
    bench = slurm(leave_on_cluster=LEAVE)
    written = bench.run(f"head -c {8 * MIB} /dev/urandom > a.big; sha256sum < a.big")
    assert bench.mirror
    lab.relay.cut_after(6 * MIB, "down")
    with pytest.raises(ControllerError):
        bring(bench)
    assert left(bench) == ["a.big"]
    lab.relay.reset_counts()
    bring(bench)
    assert crossed(lab) < 5 * MIB
    assert subprocess.getoutput(f"sha256sum < {workspace}/a.big") == written.strip()


SESSIONS = "job_controller_batch.link.sessions"
POINTS = [
    f"before {SESSIONS} Sessions call take_left",
    f"after {SESSIONS} Sessions call take_left",
    "after job_controller.workspace.tree Tree move_to a.big",
    "before job_controller_batch.staging.mirror Mirror promote",
    f"before {SESSIONS} Session request change_mirror",
    f"after {SESSIONS} Session request change_mirror",
]


@pytest.mark.slow
@pytest.mark.parametrize("point", POINTS, ids=lambda point: "-".join([point.split()[0], *point.split()[3:]]))
def test_kill_9_loses_no_left_result(slurm, workspace, point):
    bench = slurm(leave_on_cluster=LEAVE)
    bench.run("echo old > a.big; echo kept > b.big")
    assert bench.mirror
    bench.controller.close()
    unstarted = Controller(bench.config, Home.of_serve(bench.config.state_dir))
    job = unstarted.submit(bench.spec("echo new > a.big; mv b.big c.big")).id
    unstarted.close()

    dying = [sys.executable, Path(__file__).with_name("dying.py"), bench.write_config(), point]
    assert subprocess.run(dying).returncode == -signal.SIGKILL
    bench.open()
    bench.wait(job)
    assert bench.run("grep . *.big") == "a.big:new\nc.big:kept\n"
    assert parked(bench) == []
    bring(bench)
    assert (workspace / "a.big").read_text() == "new\n"
