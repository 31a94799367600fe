"""A scheduler that leaves out all that has a default."""


def test_it_runs_fails_and_cancels_steps(slurm, workspace, tmp_path, monkeypatch):
    (installed := tmp_path / "least-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: least\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(
        "[job_controller.backends]\nleast = least_scheduler:LeastBackend\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    bench = slurm(type="least", container="none")

    good, bad = bench.submit_all(["echo $SLURM_JOB_ID > made", "exit 3"])
    bench.wait(good)
    assert (workspace / "made").read_text().strip() == bench.job(good).progress.backend_job_id
    bench.wait(bad, "failed")
    assert bench.job(bad).progress.exit_code == 3

    endless = bench.submit_gated()
    bench.controller.cancel([endless])
    bench.wait(endless, "stopped")
