"""Many steps in one allocation, each with an end of its own."""

import pytest
from batch.bench import tree_of

from job_controller.backend import Secrets

PACKING = {"allocations": 2, "steps_at_once": 3}
ONE_AT_A_TIME = {"allocations": 1, "steps_at_once": 1}


def test_each_packed_step_has_its_own_view_log_and_verdict(slurm, workspace):
    bench = slurm(packing=PACKING)
    good = [f"echo {n} >> runs-{n}; echo said {n}" for n in range(12)]
    *jobs, failing, killed = bench.submit_all([*good, "echo broke; exit 3", "kill -9 $$"])
    assert [bench.wait(job) for job in jobs] == [f"said {n}\n" for n in range(12)]
    assert "exit code 3" in bench.wait(failing, "failed") and "SIGKILL" in bench.wait(killed, "failed")
    assert {path.name: path.read_text() for path in workspace.iterdir()} == {
        f"runs-{n}": f"{n}\n" for n in range(12)
    }
    assert len(bench.slurm_runs()) <= 2


@pytest.mark.each_slurm
def test_a_cancel_stops_one_step_whether_it_runs_or_waits(slurm, workspace):
    bench = slurm(packing={"allocations": 1, "steps_at_once": 1}, poll_interval=300)
    running, waiting, last = bench.submit_all(["echo partial; sleep 500", "touch never", "echo last"])
    bench.until(lambda: "partial" in bench.log(running))
    bench.controller.cancel([waiting])
    bench.wait(waiting, "stopped")
    bench.controller.cancel([running])
    assert "partial" in bench.wait(running, "stopped")
    assert bench.wait(last) == "last\n"
    assert [run["state"] for run in bench.slurm_runs()] == ["COMPLETED"]
    assert not (workspace / "never").exists()


def test_steps_that_there_was_no_time_for_are_submitted_again(slurm, workspace):
    bench = slurm(packing={"allocations": 1, "steps_at_once": 2, "time": "1", "longest_step": 61})
    for job in bench.submit_all([f"echo ran >> {n}" for n in range(3)]):
        assert bench.wait(job) == ""
    assert [path.read_text() for path in workspace.iterdir()] == ["ran\n"] * 3
    assert len(bench.slurm_runs()) == 3
    assert not any("retried" in job.times for job in bench.controller.jobs())


def test_a_batch_takes_one_sbatch_and_runs_with_no_controller(slurm, lab, workspace):
    bench = slurm(packing=PACKING)
    calls = bench.counter()
    with lab.shim("sbatch", f'echo >> {calls}; exec "$REAL" --hold "$@"'):
        jobs = bench.submit_all([f"echo ran >> {n}" for n in range(7)])
        array = bench.slurm_id(jobs[-1]).partition("_")[0]
        bench.controller.close()
        lab.run(["scontrol", "release", array])
        assert [run["state"] for run in bench.slurm_runs()] == ["COMPLETED"] * 2
        bench.open()
        assert [bench.wait(job) for job in jobs] == [""] * 7
    assert [path.read_text() for path in workspace.glob("[0-9]")] == ["ran\n"] * 7
    assert calls.read_text() == "\n"
    bench.until(lambda: not list(bench.remote_root.glob("*/controllers/*/s*/*")), "the clean-up")


def test_steps_fail_with_the_reason_why_they_get_no_allocation(slurm):
    bench = slurm(packing=PACKING, partition="nowhere")
    for job in bench.submit_all(["true"] * 2):
        assert "Slurm refused the job" in bench.wait(job, "failed")


@pytest.mark.slow
def test_steps_that_wait_for_an_allocation_can_be_cancelled_or_outlast_their_settings(slurm, lab, workspace):
    bench = slurm(packing=PACKING)
    with lab.shim("sbatch", "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1"):
        cancelled, kept = bench.submit_all(["touch never", "echo ran >> once"])
        bench.until(lambda: "takes no more jobs" in bench.job(kept).reason)
        bench.controller.cancel([cancelled])
        bench.wait(cancelled, "stopped")
        bench.add_backend("slurm", bench.settings | {"packing": None})
    bench.wait(kept)
    assert [content for _, content in tree_of(workspace).values()] == [b"ran\n"]


@pytest.mark.each_slurm
def test_when_the_allocation_dies_a_started_step_fails_and_the_others_run_later(slurm, lab, workspace):
    bench = slurm(packing={"allocations": 1, "steps_at_once": 1})
    started, waiting = bench.submit_all(["echo ran >> first; echo partial; sleep 500", "echo ran >> second"])
    bench.until(lambda: "partial" in bench.log(started))
    lab.run(f"scontrol update NodeName={lab.node} State=DOWN Reason=test")
    assert "NODE_FAIL" in bench.wait(started, "failed")
    lab.run(f"scontrol update NodeName={lab.node} State=RESUME", check=False)
    bench.wait(waiting)
    assert (workspace / "second").read_text() == "ran\n"
    assert len(bench.slurm_runs()) == 2


@pytest.fixture
def runtime_starts(lab):
    starts = lab.scratch / "runtime-starts"
    lab.run(f": > {starts}")
    with lab.shim("apptainer", f'echo >> {starts}; exec "$REAL" "$@"'):
        yield lambda: len(starts.read_text())


def test_the_runtime_starts_once_and_steps_see_what_they_would_alone(slurm, lab, workspace, runtime_starts):
    (workspace / "input").write_text("given\n")
    left_by_others = set(lab.node_tmp.iterdir())
    binds = [f"{lab.scratch}:/tmp/site data/deep:ro", f"{lab.scratch}:/site"]
    bench = slurm(packing=ONE_AT_A_TIME, binds=binds)
    bench.secrets = Secrets(env={"TOKEN": "secret"}, files={"key": b"in a file\n"})
    look = """cat input /etc/reana/secrets/key; env | grep -v ^SLURM_JOB | sort
        id -un; id -G; umask; ls /proc/self/fd
        grep -e NoNewPrivs -e CapEff -e SigIgn /proc/self/status
        ls -A /tmp /dev/shm ~; ls -d /site/runtime-starts /tmp/site*/deep/runtime-starts
        for place in / /etc/reana/secrets /tmp/site*/deep /tmp /var/tmp /dev/shm ~; do
            touch "$place/left behind" 2>/dev/null && echo "can write $place"
        done; ls /var/tmp"""
    alone = bench.run(look)
    assert "TOKEN=secret" in alone and "IMAGE_VARIABLE=from-image" in alone and "can write /tmp\n" in alone
    assert runtime_starts() == 1
    assert [bench.wait(job) for job in bench.submit_all([look] * 3)] == [alone] * 3
    assert runtime_starts() == 2
    assert len(bench.slurm_runs()) == 2 and set(lab.node_tmp.glob("job-controller.*")) <= left_by_others


@pytest.mark.parametrize("isolation", ["copy", pytest.param("readonly", marks=pytest.mark.slow)])
def test_the_runtime_is_shared_without_an_overlay(slurm, workspace, runtime_starts, isolation):
    (workspace / "input").write_text("given\n")
    bench = slurm(packing=ONE_AT_A_TIME, isolation=isolation)
    step = 'cat input > "$OWN/copy"; stat -f -c %T .; touch "$OWN-beside" 2>/dev/null || echo refused'
    specs = [bench.spec(step, workdir=own, env={"OWN": own}) for own in ("a b", "c")]
    for job in bench.controller.submit_all(specs):
        log = bench.wait(job.id)
        assert "overlay" not in log and ("refused" in log) == (isolation == "readonly")
        assert bench.job(job.id).progress.isolation == isolation
    assert [(workspace / own / "copy").read_text() for own in ("a b", "c")] == ["given\n"] * 2
    assert runtime_starts() == 1


def test_steps_that_share_a_runtime_see_no_unfinished_file(slurm, workspace, runtime_starts):
    bench = slurm(packing={"allocations": 1, "steps_at_once": 2})
    gate = "until [ -e /.job-controller/step/go ]; do sleep 0.1; done"
    writer, reader = bench.submit_all(
        [
            f"echo half | tee result /tmp/x; {gate}; echo whole > result",
            f"{gate}; ls -A . /.job-controller/node",
        ]
    )
    bench.until(lambda: "half" in bench.log(writer))
    bench.open_gate(reader)
    assert bench.wait(reader).split() == [".:", "/.job-controller/node:"]
    bench.open_gate(writer)
    bench.wait(writer)
    assert (workspace / "result").read_text() == "whole\n" and runtime_starts() == 1


def test_each_image_and_workdir_is_its_steps_own(slurm, lab, workspace, runtime_starts):
    bench = slurm(packing=ONE_AT_A_TIME, isolation="overlay")
    bench.workspace = workspace / "a,b:c d\\040&"
    bench.workspace.mkdir()
    workdirs = {"@job@ \\&#x": lab.image, "deep/er": lab.sif, "plain": lab.image, "sif": lab.sif}
    step = 'cd "$OWN" && echo $APPTAINER_CONTAINER > image && stat -c %d . "$REANA_WORKSPACE" | uniq | wc -l'
    specs = [
        bench.spec(step, workdir=own, image=str(image), env={"OWN": own}) for own, image in workdirs.items()
    ]
    assert [bench.wait(job.id) for job in bench.controller.submit_all(specs)] == ["2\n"] * 4
    images = [(bench.workspace / own / "image").read_text() for own in workdirs]
    assert images[0] == images[2] == f"{lab.image}\n" != images[1] == images[3]
    # Without FUSE a SIF takes three more: two that fail to mount it, and one that unpacks it.
    assert runtime_starts() in (2, 5)


def test_where_the_runtime_cannot_be_shared_each_step_starts_its_own(slurm, lab, workspace):
    bench = slurm(packing=ONE_AT_A_TIME)
    with lab.refusing("setns"):
        for job in bench.submit_all([f"echo ran >> {n}" for n in range(2)]):
            assert "setns failed" in bench.wait(job)
    assert [content for _, content in tree_of(workspace).values()] == [b"ran\n"] * 2
