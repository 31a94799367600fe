"""Each step runs once, whatever sbatch does or says."""

import subprocess
import sys
from pathlib import Path

import pytest

from job_controller.errors import ControllerError

pytestmark = pytest.mark.each_slurm

TIMED_OUT = "echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2"
COUNT = "echo ran >> runs"


def test_partition_and_time_take_effect_and_names_stay_text(slurm):
    bench = slurm(time="7")
    odd = bench.submit(
        "true", name="%j $(x) 'a'\n#SBATCH -p nowhere", slurm_partition="long", slurm_time="2:00:00"
    )
    bench.wait(odd)
    bench.run("true", name="plain")
    runs = {(run["name"].split(".")[0], run["partition"], run["time_limit"]) for run in bench.slurm_runs()}
    assert runs == {("j_x_a_SBATCH_-p_nowhere", "long", "120"), ("plain", "short", "7")}


def test_a_run_works_beside_a_serve_with_the_same_config(slurm, workspace):
    bench = slurm()
    held = bench.submit_gated()
    example = Path(__file__).parents[2] / "workflows/serial/reana.yaml"
    options = ["--config", bench.write_config(), "--workspace", workspace / "run"]
    subprocess.run([sys.executable, "-m", "job_controller", "run", example, *options], check=True)
    bench.open_gate(held)
    bench.wait(held)
    assert (workspace / "run/results/top.txt").read_text() == "3 muon\n2 electron\n"


@pytest.mark.parametrize("field", ["slurm_partition", "slurm_time", "cvmfs_mounts"])
@pytest.mark.parametrize("value", ["short\n#SBATCH --mem=1", "1\n", "$(id)", "%j", "-x", "a b"])
def test_odd_options_are_refused_by_name(slurm, field, value):
    bench = slurm()
    with pytest.raises(ControllerError, match=field):
        bench.submit("true", **{field: value})
    assert bench.controller.jobs() == []


@pytest.mark.parametrize(
    "shim",
    [
        f'"$REAL" "$@" >/dev/null; {TIMED_OUT}; exit 1',
        f'(sleep 1; "$REAL" "$@") >/dev/null 2>&1 </dev/null & {TIMED_OUT}; exit 1',
        'echo "Submitted batch job $("$REAL" "$@")"',
        'echo "Quota: 93 of 100"; echo 2026; echo "note 5" >&2; "$REAL" "$@"; printf "Bye 7"',
        '"$REAL" "$@" >/dev/null',
    ],
    ids=["lies", "late", "sentence", "notices", "silent"],
)
def test_the_job_is_found_whatever_sbatch_answers(slurm, lab, workspace, shim):
    with lab.shim("sbatch", shim):
        bench = slurm()
        bench.wait(job := bench.submit(COUNT))
    assert [run["id"] for run in bench.slurm_runs()] == [bench.job(job).details["backend_job_id"]]
    assert (workspace / "runs").read_text() == "ran\n"


def test_a_submission_that_was_given_up_never_starts_its_step(slurm, lab):
    bench = slurm()
    ghost = bench.counter()
    first = f'if [[ ! -s {ghost} ]]; then cp "${{@: -3:1}}" {ghost}.sh; printf "%q " "${{@: -2}}" > {ghost}; {TIMED_OUT}; exit 1; fi'  # noqa: E501
    with lab.shim("sbatch", f'{first}; "$REAL" "$@"'):
        job = bench.submit_gated()
    late = lab.run(f"SLURM_JOB_ID=999 bash {ghost}.sh {ghost.read_text().split()[0]} 0", check=False)
    assert late.returncode != 0 and "job-controller:" in late.stderr
    bench.open_gate(job)
    bench.wait(job)
    assert len(bench.slurm_runs()) == 1


def test_the_wrapper_refuses_a_second_start(slurm, lab, workspace):
    with lab.shim("sbatch", '"$REAL" "$@" >/dev/null; "$REAL" "$@"'):
        bench = slurm()
        job = bench.submit_gated("echo started")
    bench.until(lambda: lab.completed_jobs())
    bench.open_gate(job)
    assert bench.wait(job) == "started\n"
    assert [run["state"] for run in bench.slurm_runs()] == ["FAILED", "COMPLETED"]


def test_later_commands_use_the_clusters_name(slurm, lab):
    bench = slurm()
    calls = bench.counter()
    needs_name = f"""echo "$0 $1" >> {calls}; [[ $1 == --clusters=far ]] || exit 1
        echo 'CLUSTER: far'; "$REAL" "${{@:2}}" """
    with (
        lab.shim("sbatch", 'echo "$("$REAL" "$@");far"'),
        lab.shim("squeue", needs_name),
        lab.shim("scancel", needs_name),
    ):
        job = bench.submit_gated()
        bench.controller.cancel([job])
        bench.wait(job, "stopped")
    assert {line.rpartition("/")[2] for line in calls.read_text().splitlines()} == {
        "squeue --clusters=far",
        "scancel --clusters=far",
    }


def test_a_limit_on_submitted_jobs_means_later(slurm, lab):
    limit = """
        [[ $* =~ --array=0-([0-9]+) ]]; wanted=$((${BASH_REMATCH[1]:-0} + 1))
        (($(squeue -h -r | wc -l) + wanted > 2)) || exec "$REAL" "$@"
        echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1"""
    with lab.shim("sbatch", limit):
        bench = slurm()
        blockers = [bench.submit_gated(), bench.submit_gated()]
        jobs = bench.submit_all([f"echo {n} > {n}" for n in range(5)])
        bench.until(lambda: "QOSMaxSubmitJobPerUserLimit" in bench.job(jobs[-1]).reason)
        for job in blockers:
            bench.open_gate(job)
        for job in blockers + jobs:
            bench.wait(job)
    assert len(bench.slurm_runs()) == 7


@pytest.mark.parametrize("largest", ["3", "0"])
def test_arrays_are_split_to_what_the_site_takes(slurm, lab, workspace, largest):
    with lab.slurm_settings({"MaxArraySize": largest}):
        bench = slurm()
        for job in bench.submit_all([f"echo {n} > {n}" for n in range(7)]):
            bench.wait(job)
        assert len(bench.slurm_runs()) == 7
    assert {path.name: path.read_text() for path in workspace.iterdir()} == {
        f"{n}": f"{n}\n" for n in range(7)
    }


def test_what_slurm_refuses_fails_with_its_words(slurm, lab):
    bench = slurm()
    assert "Invalid partition name specified" in bench.run("true", "failed", slurm_partition="nowhere")
    assert "Requested time limit is invalid" in bench.run("true", "failed", slurm_time="2-0")
    account = "sbatch: error: Invalid account or account/partition combination specified"
    with lab.shim("sbatch", f"echo '{account}' >&2; exit 1"):
        assert "Invalid account" in slurm().run("true", "failed")
    assert bench.slurm_runs() == []
