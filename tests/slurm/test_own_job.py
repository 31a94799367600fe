"""A step has a job to itself, or might as well."""

import pytest


@pytest.mark.each_slurm
@pytest.mark.parametrize("cpus", [None, 2])
def test_srun_in_a_packed_step_runs_once_with_the_steps_cpus(slurm, lab, cpus):
    bench = slurm(container="none", cpus=cpus, packing={"steps_at_once": 3})
    met = bench.counter()
    # The tasks wait for each other, so none may hold the whole allocation.
    task = f"echo $SLURM_CPUS_ON_NODE; echo >> {met}; until (($(wc -l < {met}) > 2)); do sleep 0.1; done"
    jobs = bench.submit_all([f"srun bash -c '{task}' > {n}" for n in range(3)])
    for number, job in enumerate(jobs):
        bench.wait(job)
        assert (bench.workspace / str(number)).read_text() == f"{cpus or 1}\n"
    assert len(bench.slurm_runs()) == 1


@pytest.mark.each_slurm
def test_another_job_with_our_number_is_neither_cancelled_nor_taken_for_ours(slurm, lab):
    stranger = lab.run("sbatch --parsable --hold --output=/dev/null --wrap=true").stdout.strip()
    bench = slurm(sync_timeout=0.5, poll_interval=0.2)
    # As when the next login reaches another cluster. The job hides from squeue, or it would be waited for.
    accounts = f"echo '{stranger}|CANCELLED by 7|0:0|01:00:00|other'"
    with lab.shim("sbatch", f"echo {stranger}"), lab.shim("sacct", accounts):
        with lab.shim("squeue", "true"):
            assert "Slurm has forgotten it" in bench.run("true", "failed")
        job = bench.submit("true")
        bench.until(lambda: bench.job(job).state == "pending")
        bench.controller.cancel([job])
        bench.wait(job, "stopped")
    assert lab.run(f"squeue --noheader --jobs={stranger} --format=%T").stdout == "PENDING\n"
