"""Steps whose command runs once for each task. tests/sites has them on two nodes."""

import pytest
from lab.mpi import mpi_image, rank_files

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("program", "interface"), [("ring-mpich", "pmi2"), ("ring-openmpi", "pmix")])
def test_ranks_talk_and_each_ones_file_comes_back(slurm, lab, workspace, program, interface):
    bench = slurm()
    bench.run(program, image=str(mpi_image()), mpi=interface, slurm_tasks=3)
    assert {path.name: path.read_text() for path in workspace.glob("rank-*")} == rank_files([lab.node] * 3)
    assert not list(lab.node_tmp.glob("job-controller.*"))


@pytest.mark.parametrize("image", ["docker.io/library/bash:5", ""])
def test_tasks_share_one_view_and_each_runs_the_setup(slurm, workspace, image):
    (workspace / "input").write_text("old\n")
    (workspace / "gone").touch()
    command = """
        echo "$WORD $SLURM_NTASKS $SLURM_CPUS_PER_TASK" >part-$SLURM_PROCID; echo "task $SLURM_PROCID" >&2
        [ $SLURM_PROCID = 0 ] || exit 0
        until [ -s part-1 ]; do sleep 0.1; done; cat part-1 >>input; rm gone
    """
    log = slurm().run(
        command, image=image, setup="WORD=w$SLURM_PROCID", mpi="none", slurm_tasks=2, slurm_cpus=2
    )
    assert "task 0\n" in log and "task 1\n" in log
    assert (workspace / "input").read_text() == "old\nw1 2 2\n"
    assert (workspace / "part-0").read_text() == "w0 2 2\n" and not (workspace / "gone").exists()


def test_the_first_task_to_fail_ends_the_others_and_gives_the_exit_code(slurm):
    bench = slurm()
    job = bench.submit("[ $SLURM_PROCID != 1 ] || exit 7; sleep 1h", mpi="none", slurm_tasks=3)
    assert "Task 1 on" in bench.wait(job, "failed")
    assert bench.job(job).progress.exit_code == 7


def test_tasks_that_cannot_start_say_why(slurm, lab):
    bench = slurm()
    assert "--mpi=list" in bench.run("true", "failed", mpi="absent", slurm_tasks=2)
    log = bench.run("true", "failed", image=str(lab.scratch), mpi="none", slurm_tasks=2)
    assert "did not start on" in log and "FATAL" in log


def test_a_task_that_loses_the_race_for_a_mount_point_starts_again(slurm, lab):
    lose_once = '[ -e lost ] && exec "$REAL" "$@"; touch lost; echo "FATAL: mkdir: file exists" >&2; exit 255'
    with lab.shim("apptainer", lose_once):
        assert slurm().run("echo ran", mpi="none", slurm_tasks=2).count("ran\n") == 2


def test_a_cancel_ends_all_tasks_and_keeps_the_log(slurm):
    bench = slurm()
    job = bench.submit("echo up $SLURM_PROCID; sleep 1h", mpi="none", slurm_tasks=2)
    bench.until(lambda: all(f"up {number}" in bench.log(job) for number in (0, 1)))
    bench.controller.cancel([job])
    assert "up 1" in bench.wait(job, "stopped")
    assert len(bench.slurm_runs()) == 1
