"""Slurm's signals, preemption, and steps that go on from try to try."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest
from batch.bench import IMAGE, processes_with
from runs.projects import serial, wait_for

pytestmark = pytest.mark.slow

TRAINING = Path(__file__).parents[2] / "workflows/training"


def program(seconds_to_save=0, name="saved"):
    """It runs below the step's shell, and exits with 0 after a SIGTERM."""
    return f"""bash -c 'trap "echo term >> {name}; left=\\${{left:-{seconds_to_save}}}" TERM
        trap "echo warned >> {name}; echo warned" USR1; echo up
        while ((${{left:-1}})); do sleep 1 & wait; [[ ! $left ]] || ((left == 0 || left--)); done
        echo whole >> {name}'"""


def started(bench, command, **fields):
    job = bench.submit(command, **fields)
    bench.until(lambda: "up\n" in bench.log(job) or bench.job(job).state.is_final, "the step")
    return job


def test_a_program_is_warned_and_has_kill_wait_to_save_after_one_sigterm(slurm, lab, workspace):
    with lab.slurm_settings({"KillWait": "30"}):
        bench = slurm(options=["--signal=USR1@30"], time=10)
        job = started(bench, f"echo $SLURM_JOB_ID > id; {program(15)}; echo never > after")
        lab.run(f"scontrol update JobId={bench.slurm_id(job)} EndTime=now+35seconds")
        log = bench.wait(job, "failed")
    assert (workspace / "saved").read_text() == "warned\nterm\nwhole\n"
    assert (workspace / "id").read_text().split() == [bench.slurm_id(job)]
    assert "time limit" in log and "`continue_from`" in log and not (workspace / "after").exists()


@pytest.mark.parametrize("fault", ["kill", "node"])
def test_what_a_step_wrote_comes_back_when_the_agent_is_killed(slurm, lab, workspace, fault):
    # Slurm would start the job of a failed node again.
    bench = slurm(options=["--no-requeue"])
    job = started(bench, "echo half > partial; echo up; sleep 600")
    agents = processes_with(str(bench.remote_root))
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in agents:
            with contextlib.suppress(OSError):
                if b"node.job" in Path(f"/proc/{pid}/cmdline").read_bytes():
                    os.kill(pid, number)
        if fault == "node" and number == signal.SIGSTOP:
            lab.run(f"scontrol update NodeName={lab.node} State=DOWN Reason=test")
    assert "up\n" in bench.wait(job, "failed")
    assert not list(bench.folder(job).glob("try-*/receipt"))
    assert (workspace / "partial").read_text() == "half\n"


def test_tasks_that_exit_with_0_within_the_grace_time_are_preempted(slurm, lab, workspace):
    with lab.slurm_settings({"PreemptType": "preempt/partition_prio", "PreemptMode": "CANCEL"}):
        lab.run("scontrol update PartitionName=short GraceTime=100 PriorityTier=1")
        lab.run("scontrol update PartitionName=long PriorityTier=2")
        bench = slurm(retries={"tries": 2})
        jobs = [
            started(bench, f"[ -e go ] || exec {program(2)}", mpi="none"),
            started(bench, f"[ -e go ] || srun {program(2)}", image=""),
        ]
        (workspace / "go").touch()
        lab.run("sbatch --partition=long --ntasks=16 --output=/dev/null --wrap=true")
        for job in jobs:
            assert "Try 1 failed. The step was preempted" in bench.wait(job)
            assert (workspace / f".job-controller/{job}/failed-try-1/saved").read_text() == "term\nwhole\n"
    assert not (workspace / "saved").exists()


def test_the_controller_continues_steps_that_slurm_does_not_requeue(slurm, lab, workspace):
    bench = slurm(options=["--no-requeue"], time=1)
    tasks = f"[ -e mpi ] || exec {program(2, 'mpi')}; echo continued"
    jobs = [
        bench.submit(tasks, continue_from=["mpi"], mpi="none"),
        bench.submit("sleep 600", continue_from=["nothing"]),
    ]
    assert bench.wait(jobs[0]).startswith("up\n") and "continued\n" in bench.log(jobs[0])
    assert (workspace / "mpi").read_text() == "term\nwhole\n"
    assert "changed no file that `continue_from` names" in bench.wait(jobs[1], "failed")


def test_training_outlasts_its_time_limits_a_requeue_and_its_controller(project, lab, tmp_path):
    project.configure(slurm=lab.backend_config())
    assert IMAGE in (TRAINING / "reana.yaml").read_text()
    project.reana_yaml, project.workspace = TRAINING / "reana.yaml", lab.workspaces / tmp_path.name
    controller = project.start_run()
    project.wait_until_running(controller, "train")
    [job] = project.jobs()

    def has_metrics():
        peek = project.start("peek", job.id, "metrics.csv")
        return "\n3," in peek.communicate()[0]

    wait_for(has_metrics, "the third epoch")
    slurm_id = project.jobs()[0].progress.backend_job_id
    lab.run(f"scontrol requeue {slurm_id}")
    project.kill(controller)
    wait_for(lambda: not lab.run("squeue -h").stdout, "the end of the training", timeout=400)
    assert int(lab.run(f"squeue -h -t all -j {slurm_id} -O RestartCnt").stdout) >= 3
    project.run("--resume")

    subprocess.run(["bash", TRAINING / "code/train.sh", "120", "0"], cwd=tmp_path, check=True)
    for name in ("model.txt", "metrics.csv", "checkpoint"):
        assert project.result(name) == (tmp_path / name).read_text()
    log = project.call("logs", job.id).stdout
    assert log.count("Starting at epoch") >= 4 and log.count("Starting at epoch 0\n") == 1


def test_a_step_that_is_cancelled_between_tries_continues_on_resuming(project, lab, tmp_path):
    project.configure(slurm=lab.backend_config(options=["--no-requeue"], time=1, partition="long"))
    project.workspace = lab.workspaces / tmp_path.name
    command = "[ -e saved ] || { echo first > saved; touch leftover; sleep 600; }; ls > found"
    project.write(serial(command, continue_from=["saved"]))
    controller = project.start_run()
    project.wait_until_running(controller, "s1")
    lab.run("scontrol update PartitionName=long State=DOWN")
    try:
        wait_for(lambda: project.jobs()[0].details.get("attempt"), "the second submission")
        project.call("cancel", project.jobs()[0].id)
        controller.communicate()
    finally:
        lab.run("scontrol update PartitionName=long State=UP")
    assert project.result("saved") == "first\n"
    project.run("--resume")
    assert project.result("found").split() == ["found", "saved"]


def test_steps_of_an_array_requeue_only_themselves_and_keep_their_secrets(slurm, workspace, monkeypatch):
    monkeypatch.setenv("KEY", "hush-hush")
    bench = slurm(time=1)
    command = 'echo ${#KEY} $SLURM_RESTART_COUNT | tee -a long; [ -n "$SLURM_RESTART_COUNT" ] || sleep 600'
    specs = [
        bench.spec(each, continue_from=["long"], secrets=["KEY"]) for each in ("echo once >> short", command)
    ]
    short, long = (job.id for job in bench.controller.submit_all(specs))
    log = bench.wait(long)
    assert bench.slurm_id(long).endswith("_1") and "submitted again" not in log
    assert "requeued" not in bench.wait(short)
    assert (workspace / "long").read_text() + (workspace / "short").read_text() == "9\n9 1\nonce\n"
    earlier = workspace / f".job-controller/{long}/earlier-tries"
    assert str(earlier) in log and (earlier / "try-0/log").read_text().startswith("9\n")


def test_a_sigterm_that_only_warns_leaves_the_step_its_time(slurm, lab, workspace):
    bench = slurm(options=["--signal=TERM@120"], time=10)
    # The lab's KillWait is shorter than this.
    job = started(bench, f"exec {program(10)}")
    lab.run(f"scontrol update JobId={bench.slurm_id(job)} EndTime=now+125seconds")
    bench.wait(job, "failed")
    assert (workspace / "saved").read_text() == "term\nwhole\n"


def test_tasks_get_a_warning_once_and_their_shells_survive_it(slurm, lab, workspace):
    bench = slurm()
    waiting = 'trap "echo warned >> $0; n=1" USR1; echo up; until ((n && n++ > 9)); do sleep 0.1 & wait; done'
    jobs = [
        started(bench, f"bash -c '{waiting}' mpi; echo after >> mpi", mpi="none"),
        started(bench, f"srun bash -c '{waiting}' srun; echo after >> srun", image=""),
    ]
    for job in jobs:
        lab.run(f"scancel --batch --signal=USR1 {bench.slurm_id(job)}")
        bench.wait(job)
    assert {(workspace / name).read_text() for name in ("mpi", "srun")} == {"warned\nafter\n"}


def test_a_limit_that_comes_early_leaves_tasks_time_to_save_and_the_step_requeues_itself(
    slurm, lab, workspace
):
    with lab.slurm_settings({"KillWait": "30"}):
        bench = slurm(time=30)
        job = started(bench, f"[ -e saved ] || {program(8)}", mpi="none", continue_from=["saved"])
        lab.run(f"scontrol update JobId={bench.slurm_id(job)} EndTime=now+1seconds")
        log = bench.wait(job)
    # At a time limit, Slurm signals the tasks of a plain srun twice too.
    assert (workspace / "saved").read_text() in ("term\nwhole\n", "term\nterm\nwhole\n")
    assert "requeued the job" in log and "submitted again" not in log


def test_tasks_that_are_preempted_with_a_requeue_run_again(slurm, lab, workspace):
    with lab.slurm_settings({"PreemptType": "preempt/partition_prio", "PreemptMode": "REQUEUE"}):
        lab.run("scontrol update PartitionName=short GraceTime=100 PriorityTier=1")
        lab.run("scontrol update PartitionName=long PriorityTier=2")
        bench = slurm()
        job = started(bench, f'[ -n "$SLURM_RESTART_COUNT" ] || srun {program()}; echo > done', image="")
        lab.run("sbatch --partition=long --ntasks=16 --output=/dev/null --wrap=true")
        assert "starts afresh" in bench.wait(job)
    assert (workspace / "done").exists() and not (workspace / "saved").exists()
