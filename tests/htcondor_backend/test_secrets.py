"""A step's own secrets, where HTCondor carries them to the node."""

from batch.bench import GATE
from runs.test_secrets import MARKER, files_with


def test_values_leave_with_their_job_while_the_rest_of_its_submission_goes_on(condor, lab, monkeypatch):
    def copies():
        pool.until(lambda: all(job.released for job in pool.controller.jobs() if job.state.is_final))
        return files_with("hush-", pool.remote_root, lab.root / "htcondor", pool.config.state_dir)

    monkeypatch.setenv("KEY", MARKER)
    pool = condor()
    with lab.shim("condor_submit", 'echo "ERROR: Parse error in expression" >&2; exit 1'):
        pool.run("true", "failed", secrets=["KEY"])
    assert copies() == []
    specs = [pool.spec("echo ${#KEY} is $KEY; false", secrets=["KEY"]), pool.spec(GATE)]
    failing, lasting = (job.id for job in pool.controller.submit_all(specs))
    assert f"{len(MARKER)} is ***" in pool.wait(failing, "failed")
    assert copies() == []
    pool.controller.cancel([lasting])
    pool.wait(lasting, "stopped")


def test_values_leave_with_their_job_while_no_controller_runs(condor, lab, workspace, monkeypatch):
    monkeypatch.setenv("KEY", MARKER)
    pool = condor()
    job = pool.submit_gated(after="echo ${#KEY} > size", secrets=["KEY"])
    assert [path.name for path in files_with("hush-", pool.folder(job))] == ["step.tar"]
    pool.controller.close()
    pool.open_gate(job)
    pool.until(lambda: not lab.run("condor_q -af ClusterId").stdout, "the job's end")
    assert files_with("hush-", pool.remote_root, lab.root / "htcondor") == []
    pool.open()
    pool.wait(job)
    assert (workspace / "size").read_text() == f"{len(MARKER)}\n"
