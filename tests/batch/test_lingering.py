"""Allocations that stay for later steps."""

import json
import subprocess
import sys

import pytest
from batch.bench import IMAGE

from job_controller.report.page import Sheet, write_report

ONE = {"allocations": 1, "steps_at_once": 1, "linger": 600}
HELD = 'exec "$REAL" --hold "$@"'


def queue(lab):
    return lab.run("squeue -h -o %T").stdout.split()


def contents(workspace):
    return {path.name: path.read_text() for path in workspace.iterdir() if path.is_file()}


def ids_of(bench, jobs):
    return [bench.job(job).progress.backend_job_id for job in jobs]


def test_a_chain_waits_in_the_queue_once_and_the_allocation_goes_with_its_controller(slurm, workspace):
    bench = slurm(packing=ONE | {"allocations": 4, "steps_at_once": 2})
    assert bench.run("echo 1 > chain; echo first") == "first\n"
    assert "exit code 3" in bench.run("echo 2 >> chain; exit 3", "failed")
    (workspace / "edited").write_text("meanwhile\n")
    assert bench.run("cat chain edited", slurm_time="5") == "1\n2\nmeanwhile\n"
    bench.controller.close()
    assert [run["state"] for run in bench.slurm_runs()] == ["COMPLETED"]
    assert not list(bench.remote_root.glob("*/controllers/*/s*/*"))


@pytest.mark.slow
def test_an_idle_allocation_ends_and_the_report_shows_what_it_cost(slurm, tmp_path):
    bench = slurm(packing=ONE | {"linger": 2})
    first = bench.submit("true")
    bench.wait(first)
    bench.until(lambda: bench.job(first).progress.idle_after, "the idle time")
    assert len(bench.slurm_runs()) == 1
    assert bench.job(first).progress.idle_after >= 2
    bench.run("true")
    sheet = Sheet("", bench.controller.home, bench.controller.jobs())
    assert sheet.idle_seconds >= 2
    write_report(tmp_path / "report.html", "run", [sheet])
    assert "idle in allocations" in (tmp_path / "report.html").read_text()
    assert len(bench.slurm_runs()) == 2


@pytest.mark.slow
def test_more_are_asked_for_up_to_the_limit_and_withdrawn_when_the_work_is_gone(slurm, lab):
    bench = slurm(packing=ONE | {"allocations": 3})
    first = bench.submit_gated()
    with lab.shim("sbatch", HELD):
        later = bench.submit_all([f"echo {n}" for n in range(5)])
        bench.until(lambda: all(ids_of(bench, later)))
    assert sorted(queue(lab)) == ["PENDING", "PENDING", "RUNNING"]
    bench.open_gate(first)
    assert [bench.wait(job) for job in later] == [f"{n}\n" for n in range(5)]
    bench.until(lambda: queue(lab) == ["RUNNING"], "the withdrawal")
    assert set(ids_of(bench, later)) == {bench.slurm_id(first)}


@pytest.mark.slow
def test_a_step_outlives_the_allocation_that_it_expected(slurm, lab):
    bench = slurm(packing=ONE | {"allocations": 2})
    with lab.shim("sbatch", HELD):
        gated = "echo begun; until [ -e /.job-controller/step/go ]; do sleep 0.1; done"
        first, second = bench.submit_all(["true", gated])
        expected = bench.slurm_id(second)
    bench.controller.close()
    (other,) = set(lab.run("squeue -h -o %i").stdout.split()) - {expected}
    lab.run(["scontrol", "release", other])
    bench.until(lambda: list(bench.folder(second).glob("try-0/log")))
    lab.run(["scancel", expected])
    bench.open()
    bench.until(lambda: bench.job(second).state == "running")
    bench.wait(first)
    bench.open_gate(second)
    assert bench.wait(second) == "begun\n"
    assert bench.run("echo third") == "third\n"
    assert set(ids_of(bench, [job.id for job in bench.controller.jobs()])) == {bench.slurm_id(first)}


@pytest.mark.slow
def test_steps_that_come_just_as_an_allocation_leaves_start_once(slurm, lab):
    starts = lab.run(["mktemp", "-d", "-p", lab.scratch]).stdout.strip()
    bench = slurm(packing=ONE, binds=[f"{starts}:/starts"], poll_interval=300)
    bench.run("echo 0 >> /starts/all")
    # It leaves, and its word of that is late.
    (signals,) = bench.remote_root.glob("*/controllers/*/signals")
    (submission,) = bench.remote_root.glob("*/controllers/*/submissions/*")
    (submission / "dismissed").touch()
    assert len(bench.slurm_runs()) == 1
    late = bench.submit_all([f"echo {n} >> /starts/all" for n in (1, 2)])
    bench.until(lambda: all(ids_of(bench, late)))
    (signals / f"{submission.name}.0.done.0").touch()
    for job in late:
        bench.wait(job)
    assert sorted(lab.run(["cat", f"{starts}/all"]).stdout.split()) == ["0", "1", "2"]
    assert not any("retried" in bench.job(job).times for job in late)


@pytest.mark.slow
def test_a_step_starts_only_with_its_whole_time_limit_ahead(slurm):
    bench = slurm(packing=ONE | {"time": "2"})
    jobs = [bench.submit("sleep 2", slurm_time="1")]
    bench.wait(jobs[0])
    for limit in ("1:30", "1:59", "2"):
        jobs.append(bench.submit("true", slurm_time=limit))
        log = bench.wait(jobs[-1])
    first, fitting, too_long, unpacked = ids_of(bench, jobs)
    assert first == fitting and len({first, too_long, unpacked}) == 3
    assert "not packed" in log


@pytest.mark.slow
def test_a_time_limit_or_a_cancel_stops_one_step_and_the_allocation_stays(slurm, workspace):
    bench = slurm(packing=ONE, poll_interval=300)
    log = bench.run("sleep 500", "failed", slurm_time="0:03")
    assert "reached its time limit of 0:00:03. Raise slurm_time" in log
    running, waiting = bench.submit_gated("echo partial"), bench.submit("touch never")
    bench.slurm_id(waiting)
    for job in (waiting, running):
        bench.controller.cancel([job])
        bench.wait(job, "stopped")
    bench.run("echo ran > last")
    assert contents(workspace) == {"last": "ran\n"}
    assert len(set(ids_of(bench, [job.id for job in bench.controller.jobs()]))) == 1


@pytest.mark.slow
def test_a_cancelled_allocation_fails_only_the_step_that_it_had_started(slurm, lab, workspace):
    bench = slurm(packing=ONE)
    started, waiting = bench.submit_gated(), bench.submit("echo ran >> second")
    lab.run(["scancel", bench.slurm_id(waiting)])
    assert "cancelled from outside" in bench.wait(started, "failed")
    bench.wait(waiting)
    assert contents(workspace) == {"second": "ran\n"}


@pytest.mark.slow
def test_other_shapes_get_their_own_and_a_limit_on_submissions_stops_no_step(slurm, lab):
    bench = slurm(packing=ONE | {"allocations": 3})
    small, large = bench.submit("true"), bench.submit("echo $SLURM_CPUS_PER_TASK", slurm_cpus=2)
    assert bench.wait(large) == "2\n" and bench.wait(small) == ""
    assert bench.slurm_id(small) != bench.slurm_id(large)
    with lab.shim("sbatch", "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1"):
        jobs = bench.submit_all(["true"] * 4)
        for job in jobs:
            bench.wait(job)
    assert set(ids_of(bench, jobs)) == {bench.slurm_id(small)}


def run_command(bench, folder, commands):
    bench.controller.close()
    steps = [{"environment": IMAGE, "commands": commands}]
    workflow = folder / "reana.yaml"
    workflow.write_text(json.dumps({"workflow": {"type": "serial", "specification": {"steps": steps}}}))
    options = ["--config", bench.write_config(), "--workspace", bench.workspace]
    return [sys.executable, "-m", "job_controller", "run", workflow, *options]


@pytest.mark.slow
def test_a_run_whose_steps_waited_suggests_the_setting(slurm, lab, tmp_path):
    command = run_command(slurm(), tmp_path, ["true", "true"])
    with lab.shim("sbatch", 'exec "$REAL" --begin=now+8 "$@"'):
        said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "2 of 2 steps waited longer than they ran" in said and "`packing: {linger: 60}`" in said


@pytest.mark.slow
def test_the_allocation_of_a_killed_controller_ends_by_itself(slurm, lab, tmp_path):
    bench = slurm(packing=ONE | {"linger": 1})
    with subprocess.Popen(run_command(bench, tmp_path, ["sleep 2"]), stdout=subprocess.DEVNULL) as run:
        try:
            bench.until(lambda: queue(lab) == ["RUNNING"])
        finally:
            run.kill()
    assert [run["state"] for run in bench.slurm_runs()] == ["COMPLETED"]
