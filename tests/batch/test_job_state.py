"""Every end is noticed and has its cause, and nothing that is not an end is taken for one."""

import logging
import os

import pytest
from batch.bench import tree_of

pytestmark = pytest.mark.each_slurm


def test_the_receipt_decides_once_slurm_has_forgotten_the_job(slurm, lab, workspace):
    with (
        lab.slurm_settings({"MinJobAge": "2"}),
        lab.shim("squeue", '"$REAL" "$@" | grep -e PENDING -e RUNNING; true'),
    ):
        bench = slurm(sync_timeout=2)
        good, bad = bench.submit_gated(after="echo x > x"), bench.submit_gated(after="exit 3")
        lost = bench.submit_gated("echo partial; echo y > own/y", workdir="own")
        bench.controller.close()
        bench.open_gate(good), bench.open_gate(bad)
        lab.run(f"scancel --full --signal=KILL {bench.slurm_id(lost)}")
        bench.until(lambda: len(lab.completed_jobs()) == 3)
        (bench.folder(lost) / "try-0/receipt").unlink(missing_ok=True)
        for signal in bench.remote_root.glob(f"*/controllers/*/signals/{lost}.0.interrupted*"):
            signal.unlink()
        bench.open()
        bench.wait(good)
        assert "exit code 3" in bench.wait(bad, "failed")
        log = bench.wait(lost, "failed")
    assert "partial" in log and "Slurm has forgotten it" in log
    assert tree_of(workspace).keys() == {b"x", b"own", b"own/y"}


def test_accounting_gives_the_words_for_a_forgotten_job(slurm, lab):
    bench = slurm()
    name = bench.counter()
    sbatch = f"""printf '%s\\n' "$@" | sed -n s/^--job-name=//p > {name}; echo 4711"""
    sacct = f'echo "4711|CANCELLED by 1001|0:0|01:00:00|$(< {name})"'
    with lab.shim("sbatch", sbatch), lab.shim("sacct", sacct):
        assert "CANCELLED by 1001" in bench.run("true", "failed")


def test_failing_questions_and_a_restart_of_slurm_change_nothing(slurm, lab, caplog):
    bench = slurm(poll_interval=0.1, sync_timeout=0.5)
    job, calls = bench.submit_gated(), bench.counter()
    bench.until(lambda: bench.job(job).state == "running")
    with (
        caplog.at_level(logging.WARNING),
        lab.shim("squeue", f"echo >> {calls}; echo 'Socket timed out' >&2; exit 1"),
    ):
        bench.until(lambda: len(calls.read_text()) > 15)
    assert len([record for record in caplog.records if "Socket timed out" in record.getMessage()]) == 1
    lab.restart_slurmctld()
    assert bench.job(job).state == "running"
    bench.open_gate(job)
    bench.wait(job)


def test_a_job_that_dies_before_its_wrapper_starts_fails(slurm, lab):
    with lab.shim("sbatch", '"$REAL" "${@:1:$#-3}" --wrap "echo prolog broke; exit 7"'):
        log = slurm().run("true", "failed")
    assert "without a receipt" in log and "exit code 7" in log and "prolog broke" in log


def test_a_node_that_goes_down_fails_the_step(slurm, lab):
    bench = slurm()
    job = bench.submit_gated("echo partial")
    lab.run(f"scontrol update NodeName={lab.node} State=DOWN Reason='fan broke'")
    log = bench.wait(job, "failed")
    assert "NODE_FAIL" in log and "node1 went down" in log and "partial" in log
    assert lab.run("squeue -h -t PENDING").stdout == ""


def test_scancel_from_outside_ends_with_the_reason_and_the_partial_results(slurm, lab, workspace):
    bench = slurm(poll_interval=300)
    job = bench.submit_gated("echo partial; echo x > x")
    lab.run(["scancel", bench.slurm_id(job)])
    log = bench.wait(job, "failed")
    assert log.startswith("partial\n") and "cancelled from outside (Slurm: CANCELLED" in log
    assert (workspace / "x").exists()


def test_a_state_never_seen_before(slurm, lab):
    with lab.shim("squeue", '"$REAL" "$@" | sed -E "s/[|](RUNNING|COMPLETING|CANCELLED)[|]/|LEVITATING|/"'):
        bench = slurm()
        job = bench.submit_gated("echo partial")
        bench.until(lambda: "LEVITATING" in bench.job(job).reason)
        lab.run(["scancel", bench.slurm_id(job)])
        log = bench.wait(job, "failed")
    assert "partial" in log and "LEVITATING" in log


def test_suspension_and_requeue_are_no_end_and_the_rerun_starts_clean(slurm, lab, workspace):
    bench = slurm()
    job = bench.submit_gated("echo try >> own/tries; echo try >> tries; echo said", workdir="own")
    slurm_id = bench.slurm_id(job)
    lab.run(["scontrol", "suspend", slurm_id])
    bench.until(lambda: "SUSPENDED" in bench.job(job).reason)
    lab.run(f"scontrol resume {slurm_id}; scontrol requeue {slurm_id}")
    bench.until(lambda: bench.job(job).state == "pending")
    bench.open_gate(job)
    log = bench.wait(job)
    assert log.count("said") == 1 and "requeued" in log
    assert (workspace / "own/tries").read_text() == (workspace / "tries").read_text() == "try\n"
    earlier = workspace / f".job-controller/{job}/earlier-tries"
    assert str(earlier) in log and "said\n" in (earlier / "try-0/log").read_text()
    assert (
        (earlier / "try-0/out/own/tries").read_text() == (earlier / "try-0/out/tries").read_text() == "try\n"
    )


@pytest.mark.slow
def test_a_try_that_was_continued_comes_home_without_its_checkpoint(slurm, lab, workspace):
    bench = slurm()
    job = bench.submit_gated("echo try >> saved; echo try >> other; echo said", continue_from=["saved"])
    lab.run(["scontrol", "requeue", bench.slurm_id(job)])
    bench.until(lambda: bench.job(job).state == "pending")
    bench.open_gate(job)
    bench.wait(job)
    assert [(workspace / name).read_text() for name in ("saved", "other")] == ["try\ntry\n", "try\n"]
    earlier = workspace / f".job-controller/{job}/earlier-tries/try-0"
    assert sorted(path.name for path in earlier.rglob("*")) == ["log", "other", "out"]


@pytest.mark.slow
def test_a_job_requeued_as_it_ends_does_not_hold_a_node(slurm, lab, workspace):
    bench = slurm(poll_interval=600, sync_timeout=600)
    quick, slow = bench.submit_all(["echo ran >> quick", "sleep 500"])
    # The sibling keeps the submission's folder there.
    bench.until(lambda: bench.job(quick).released)
    slurm_id = bench.slurm_id(quick)
    bench.until(lambda: lab.run(["scontrol", "requeue", slurm_id], check=False).returncode == 0)
    bench.until(lambda: not lab.run(["squeue", "-h", "-j", slurm_id]).stdout, "the job to leave the queue")
    assert (workspace / "quick").read_text() == "ran\n"
    assert not bench.job(slow).state.is_final


@pytest.mark.slow
def test_a_job_requeued_after_its_files_were_removed_does_not_wait_for_them(slurm, lab, workspace):
    """Newer releases make the folder of a job's output anew, and start the job."""
    bench = slurm(poll_interval=600, sync_timeout=600)
    job = bench.submit("echo ran >> result")
    bench.until(lambda: bench.job(job).released)
    slurm_id = bench.slurm_id(job)
    bench.controller.close()
    bench.until(lambda: lab.run(["scontrol", "requeue", slurm_id], check=False).returncode == 0)
    bench.until(lambda: not lab.run(["squeue", "-h", "-j", slurm_id]).stdout, "the job to leave the queue")
    assert (workspace / "result").read_text() == "ran\n"


def test_a_job_requeued_after_its_step_has_ended_is_taken_out_of_the_queue(slurm, lab):
    bench = slurm()
    requeue = '"$REAL" "$@"; scontrol requeuehold "$SLURM_JOB_ID"; sleep 60'
    with lab.shim("bash", f'[[ $1 == */slurm_script ]] || exec "$REAL" "$@"; {requeue}'):
        bench.run("true")
        assert [run["state"] for run in bench.slurm_runs()][-1] == "CANCELLED"


def test_the_time_limit_is_named_and_the_files_come_back(slurm, lab, workspace):
    bench = slurm()
    job = bench.submit_gated("echo partial; echo x > own/x", workdir="own", slurm_time="30")
    lab.run(f"scontrol update JobId={bench.slurm_id(job)} EndTime=now+1")
    log = bench.wait(job, "failed")
    assert "partial" in log and "time limit of" in log and "TIMEOUT" in log
    assert (workspace / "own/x").read_text() == "x\n"


def test_out_of_memory_with_exit_code_zero(slurm, lab):
    bench = slurm(poll_interval=0.2)
    with lab.shim("squeue", '"$REAL" "$@" | sed -E "s/[|]COMPLETED[|]/|OUT_OF_MEMORY|/"'):
        told_late = bench.submit("true")
        bench.until(lambda: "OUT_OF_MEMORY" in bench.log(told_late))
        known_early = bench.submit_gated()
        bench.controller.close()
        bench.open_gate(known_early)
        bench.slurm_runs()
        bench.open()
        assert "ran out of memory" in bench.wait(known_early, "failed")


def test_one_task_of_an_array_is_cancelled_alone(slurm, lab):
    bench = slurm()
    with lab.shim("sbatch", '"$REAL" --hold "$@"'):
        doomed, spared = bench.submit_all(["echo a", "echo b"])
        assert bench.slurm_id(doomed).endswith("_0")
    bench.until(lambda: "JobHeldUser" in bench.job(spared).reason)
    bench.controller.cancel([doomed])
    bench.wait(doomed, "stopped")
    lab.run(["scontrol", "release", bench.slurm_id(spared)])
    assert bench.wait(spared) == "b\n"


@pytest.mark.parametrize("complaint", ["exit 1", "echo 'scancel: error: timed out' >&2"])
def test_a_waiting_job_counts_as_stopped_only_once_slurm_has_dropped_it(slurm, lab, complaint):
    bench, calls = slurm(poll_interval=300), lab.scratch / "scancel-was-called"
    with lab.shim("sbatch", '"$REAL" --hold "$@"'):
        bench.slurm_id(job := bench.submit("true"))
    with lab.shim("scancel", f'[[ -e {calls} ]] && exec "$REAL" "$@"; touch {calls}; {complaint}'):
        bench.controller.cancel([job])
        bench.wait(job, "stopped")
    calls.unlink()
    assert not lab.run("squeue -h").stdout


def test_waiting_jobs_are_cancelled_without_a_look_at_the_queue(slurm, lab):
    bench = slurm()
    with lab.shim("sbatch", '"$REAL" --hold "$@"'), lab.shim("squeue", "exit 1"):
        jobs = bench.submit_all(["true"] * 20)
        bench.slurm_id(jobs[-1])
        bench.controller.cancel(jobs)
        for job in jobs:
            bench.wait(job, "stopped")
    assert not lab.run("squeue -h").stdout
    bench.until(lambda: not any(map(bench.folder, jobs)), "their folders to go")


def test_a_scancel_that_fails_is_repeated(slurm, lab):
    bench = slurm()
    job, calls = bench.submit_gated(), bench.counter()
    with lab.shim("scancel", f'echo >> {calls}; (($(wc -l < {calls}) > 2)) && "$REAL" "$@"'):
        bench.controller.cancel([job])
        bench.wait(job, "stopped")
    assert [run["state"] for run in bench.slurm_runs()] == ["CANCELLED"]


def test_what_a_step_leaves_running_ends_with_it(slurm, lab):
    slurm().run("sleep 987 &")
    assert (
        "sleep 987"
        not in lab.run(
            "cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' ' | grep -o 'sleep 98[7]'", check=False
        ).stdout
    )


@pytest.mark.slow
def test_a_thousand_steps_that_end_at_once_are_each_reported_once(slurm, lab, workspace):
    """Two cores cannot run them at once, so one real step's ending is copied while the controller is down."""
    bench = slurm()
    with lab.shim("sbatch", '"$REAL" --hold "$@"'):
        jobs = bench.submit_all(["echo x > result"] * 1000)
        bench.slurm_id(jobs[-1])
    bench.controller.close()
    lab.run(["scontrol", "release", bench.slurm_id(jobs[0])])
    bench.until(lab.completed_jobs)
    first, signals = bench.folder(jobs[0]), next(bench.remote_root.glob("*/controllers/*/signals"))
    receipt = (first / "try-0/receipt").read_bytes()
    for job in jobs[1:]:
        out = first.with_name(job) / "try-0/out"
        out.mkdir(parents=True)
        (out / job).write_text("x\n")
        out.with_name("receipt").write_bytes(receipt.replace(b"./result", f"./{job}".encode()))
        for path in (out.parent, out, out / job):
            os.chown(path, lab.uid, lab.gid)
        (signals / f"{job}.0.done.2").touch()
    bench.open()
    endings = []
    bench.controller.subscribe(
        lambda changed: endings.extend(j.id for j in changed if j.state.is_final and not j.released)
    )
    for job in jobs:
        bench.wait(job)
    assert sorted(endings) == sorted(jobs)
    assert len(tree_of(workspace)) == 1000
