"""kill -9 at each point of a step's way, and then a restart."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from batch.bench import tree_of

from job_controller.core.controller import Controller
from job_controller.core.homes import Home

SESSIONS = "job_controller_batch.link.sessions"
POINTS = [
    "after job_controller_batch.link.rsync Rsync upload",
    f"after {SESSIONS} Session request change_mirror",
    f"before {SESSIONS} Sessions call write_files",
    f"before {SESSIONS} Sessions call submit",
    f"after {SESSIONS} Session request submit",
    f"after {SESSIONS} Sessions call submit",
    "before job_controller_batch.link.rsync Rsync download",
    "after job_controller_batch.link.rsync Rsync download",
    "before job_controller.workspace.tree Tree make_folder turned",
    "after job_controller.workspace.tree Tree move_to grown",
    "before job_controller_batch.staging.mirror Mirror promote",
    "after job_controller_batch.staging.mirror Mirror promote",
    f"after {SESSIONS} Session request release_jobs",
]
STEP = "echo ran >> grown; rm -r doomed turned; mkdir turned; echo new > turned/file; echo said"


def kill_at(bench, point, commands):
    bench.controller.close()
    unstarted = Controller(bench.config, Home.of_serve(bench.config.state_dir))
    jobs = [unstarted.submit(bench.spec(command)).id for command in commands]
    unstarted.close()

    dying = [sys.executable, Path(__file__).with_name("dying.py"), bench.write_config(), point]
    assert subprocess.run(dying).returncode == -signal.SIGKILL
    bench.open()
    return jobs


@pytest.mark.parametrize("point", POINTS, ids=lambda point: "-".join([point.split()[0], *point.split()[3:]]))
def test_the_step_runs_once_and_its_results_are_whole(slurm, workspace, point):
    (workspace / "doomed").mkdir()
    for name in ("grown", "turned", "doomed/file"):
        (workspace / name).write_text("old\n")
    bench = slurm()
    (job,) = kill_at(bench, point, [STEP])
    assert bench.wait(job) == "said\n"
    contents = {path: content for path, (_, content) in tree_of(workspace).items()}
    assert contents == {b"grown": b"old\nran\n", b"turned": None, b"turned/file": b"new\n"}
    assert len(bench.slurm_runs()) == 1
    assert bench.run("find . -type f | sort | xargs cat") == "old\nran\nnew\n"
    assert not (workspace / ".job-controller").exists()


@pytest.mark.slow
@pytest.mark.parametrize("linger", [0, 1])
@pytest.mark.parametrize("point", POINTS[2:6], ids=lambda point: "-".join(point.split()[::2]))
def test_packed_steps_run_once_in_one_allocation(slurm, workspace, point, linger):
    bench = slurm(packing={"linger": linger})
    jobs = kill_at(bench, point, ["echo ran >> a", "echo ran >> b"])
    assert [bench.wait(job) for job in jobs] == ["", ""]
    assert [(workspace / name).read_text() for name in "ab"] == ["ran\n"] * 2
    assert len(bench.slurm_runs()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("site", ["slurm", "slurm-linger"])
def test_a_small_run_of_the_chaos_benchmark(site):
    root = Path(__file__).parents[2]
    command = [
        sys.executable,
        root / "benchmarks/chaos.py",
        f"--on={site}",
        "--steps=45",
        "--stage-size=15",
        "--seeds=1",
        "--mean-pause=1.5",
    ]
    ran = subprocess.run(command, cwd=root, env={**os.environ, "PYTHONPATH": "tests"}, stdout=subprocess.PIPE)
    outcome = json.loads(ran.stdout)
    assert (outcome["lost_or_corrupt_files"], outcome["started_twice"], outcome["stuck_or_failed_jobs"]) == (
        0,
        0,
        0,
    )
    assert outcome["faults"]
