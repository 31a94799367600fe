"""Many steps in one allocation, each with an end of its own."""

PACKING = {"allocations": 2, "steps_at_once": 3}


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
