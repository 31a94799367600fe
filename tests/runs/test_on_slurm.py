"""`run` and `compare` on the Slurm lab."""

import os
import shutil
import signal
import subprocess

import pytest
from runs.projects import EXAMPLES, LOCAL, serial, stage, wait_for, yadage
from runs.wheel import install_wheel


@pytest.fixture
def cluster(project, lab, workspace):
    project.configure(slurm=lab.backend_config(), local=LOCAL)
    project.workspace = workspace / "run"
    return project


def completed(lab, count):
    """Slurm's record of a job comes a moment after its results."""
    wait_for(lambda: not lab.run("squeue --noheader").stdout, "an empty queue")
    wait_for(lambda: len(lab.completed_jobs()) >= count, "Slurm's records")
    return [job["state"] for job in lab.completed_jobs()]


@pytest.mark.slow_except("serial")
@pytest.mark.parametrize(
    ("example", "path", "content"),
    [
        ("mixed", "sum/total.txt", "91\n"),
        pytest.param("nested", "sum/total.txt", "180\n", marks=pytest.mark.slow),
        ("serial", "results/top.txt", "3 muon\n2 electron\n"),
    ],
)
def test_example(cluster, example, path, content):
    cluster.reana_yaml = EXAMPLES / example / "reana.yaml"
    cluster.run("--backend", "slurmcern")
    assert cluster.result(path) == content


def test_steps_on_two_backends_see_each_others_results(cluster, lab):
    cluster.configure(slurm=lab.backend_config(), kubernetes=LOCAL)
    cluster.reana_yaml = EXAMPLES / "mixed/reana.yaml"
    cluster.run()
    assert cluster.result("sum/total.txt") == "91\n"
    assert completed(lab, 6) == ["COMPLETED"] * 6


def test_a_failed_step_shows_its_log_and_runs_again_on_resume(cluster, lab):
    cluster.write(serial("echo ran >> starts", "cat mended"))
    message = cluster.run(status=1).stderr
    assert "The step s2 failed on slurm" in message
    assert "| cat: can't open 'mended'" in message
    (cluster.workspace / "mended").touch()
    cluster.run("--resume")
    assert cluster.result("starts") == "ran\n"
    assert len(completed(lab, 3)) == 3


def test_receipts_tell_which_parallel_step_wrote_outside_its_folder(cluster):
    x = {"step": "init", "output": "x"}
    workflow = yadage(stage("a", "echo {x} > {dir}/../out_{x}", scatter="x", x=x))
    cluster.write(workflow, inputs={"parameters": {"x": [1, 2]}})
    cluster.run()
    assert "a_0 kept" in cluster.run("--resume", "-p", "x=[1, 3]").stdout
    assert sorted(path.name for path in cluster.workspace.glob("out_*")) == ["out_1", "out_3"]


def test_an_unreachable_host_is_one_message(cluster, lab):
    cluster.write(serial("true"))
    with lab.relay.refusing():
        message = cluster.run(status=1).stderr
    assert message.startswith("Error: The backend 'slurm' cannot run jobs")
    assert not cluster.workspace.exists()


def test_ctrl_c_cancels_the_slurm_jobs(cluster, lab):
    cluster.write(yadage(stage("a", "sleep 200", scatter="x", x=[1, 2])))
    process = cluster.start_run()
    cluster.wait_until_running(process, "a_0", "a_1")
    os.killpg(process.pid, signal.SIGINT)
    cluster.finish(process, 130)
    assert cluster.states() == [("a_0", "stopped"), ("a_1", "stopped")]
    assert len(completed(lab, 2)) == 2


def test_after_kills_each_step_has_run_once(cluster, lab):
    cluster.reana_yaml = EXAMPLES / "multistep/reana.yaml"
    gate = lab.scratch / f"gate-{cluster.workspace.parent.name}"
    hold_the_squares = f'while [[ $* == *square_* && ! -e {gate} ]]; do sleep 0.1; done; exec "$REAL" "$@"'
    moments = [
        (lambda: len(cluster.jobs()) >= 1, []),
        (lambda: len(cluster.jobs()) >= 7, ["--resume"]),
        (lambda: lab.run("squeue --noheader --array").stdout.count("\n") >= 6, ["--resume"]),
    ]
    with lab.shim("apptainer", hold_the_squares):
        for has_come, arguments in moments:
            process = cluster.start_run(*arguments)
            wait_for(has_come, "the moment to kill")
            cluster.kill(process)
        gate.touch()
        cluster.run("--resume")
    assert cluster.result("sum/total.txt") == "91\n"
    assert completed(lab, 8) == ["COMPLETED"] * 8


@pytest.mark.slow
def test_compare_passes_equal_results_and_names_noise(cluster):
    arguments = ["compare", cluster.reana_yaml, "--backends", "local,slurm", "--workspace"]
    cluster.write(serial("seq 5 > result.txt"))
    assert "The runs agree" in cluster.call(*arguments, cluster.workspace / "same").stdout
    cluster.write(serial("head -c 9 /dev/urandom > noise.bin"))
    assert "noise.bin: differs" in cluster.call(*arguments, cluster.workspace / "noise", status=1).stdout


def test_an_installed_wheel_gives_91_with_the_six_squares_at_once(cluster, lab):
    program = install_wheel(cluster.root)
    shutil.copytree(EXAMPLES / "multistep", cluster.folder, dirs_exist_ok=True)
    # No square's container starts until all six are about to.
    meeting = lab.scratch / f"meeting-{cluster.workspace.parent.name}"
    barrier = f"""
        if [[ -n ${{SLURM_JOB_ID-}} && "$*" = *square_* ]]; then
            mkdir -p {meeting}/$SLURM_JOB_ID
            until [ $(ls {meeting} | wc -l) -ge 6 ]; do [ $SECONDS -lt 90 ] || exit 1; sleep 0.1; done
        fi
        exec "$REAL" "$@"
    """
    with lab.shim("apptainer", barrier):
        command = [program, "run", "reana.yaml", "--config", cluster.config, "--workspace", cluster.workspace]
        subprocess.run(command, cwd=cluster.folder, check=True)
    assert cluster.result("sum/total.txt") == "91\n"
    assert len(os.listdir(meeting)) == 6
    assert completed(lab, 8) == ["COMPLETED"] * 8
