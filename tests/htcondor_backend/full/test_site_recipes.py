"""What the user guides of large pools recommend, and the limits that such pools have."""

import contextlib
import hashlib
import shutil

from batch.bench import IMAGE

from job_controller_batch.scheduler import Answer
from job_controller_htcondor.backend import HTCondor


def test_a_pool_that_demands_an_accounting_group_charges_it(condor, lab):
    demand = {"SUBMIT_REQUIREMENT_NAMES": "Group", "SUBMIT_REQUIREMENT_Group": "AcctGroup =!= undefined"}
    pool = condor(accounting_group="group_physics")
    with lab.htcondor_settings(demand):
        pool.run("true")
    [[group, charged]] = pool.history("AcctGroup", "AccountingGroup")
    assert group == "group_physics" and charged.startswith("group_physics.")


def test_the_pool_fetches_an_image_by_its_url(condor, lab, workspace):
    staged = shutil.copy(lab.sif, lab.far_image.with_name("staged.sif"))  # where the node sees it
    pool = condor(container="pool", image_map={IMAGE: f"file://{staged}"})
    pool.run("echo $APPTAINER_NAME > name")
    assert (workspace / "name").read_text() == "staged.sif\n"


def test_a_login_that_reaches_another_schedd_neither_loses_a_step_nor_removes_a_stranger(condor, lab):
    pool = condor("shared", sync_timeout=1, poll_interval=0.2)
    kept, cancelled = pool.submit_gated(), pool.submit_gated()
    with lab.second_schedd() as config, contextlib.ExitStack() as shims:
        there, calls = f"CONDOR_CONFIG={config}", pool.counter()
        stranger = lab.run(
            f"{there} condor_submit -terse", input="executable = /bin/true\nhold = true\nqueue\n"
        )
        assert stranger.stdout.split()[0] == pool.condor_id(cancelled)
        for name in ("condor_q", "condor_rm", "condor_history"):
            shims.enter_context(lab.shim(name, f'echo >> {calls}; {there} exec "$REAL" "$@"'))
        pool.until(lambda: calls.exists() and len(calls.read_text()) > 15)
        pool.controller.cancel([cancelled])
        pool.wait(cancelled, "stopped")
        assert lab.run("condor_q -af JobStatus").stdout == "5\n"
        pool.open_gate(kept)
        pool.wait(kept)
        # The scheduler's word on a job that has left the queue comes from its own schedd too.
        progress = pool.job(cancelled).details
        question = HTCondor().history(progress["cluster"], [progress["backend_job_id"]])
        [(key, entry)] = question.read(Answer(0, lab.run(question.argv).stdout, "")).items()
        assert (key[0], entry.state) == (progress["token"], "Removed")


def test_results_over_the_pools_limit_fail_at_once_with_its_reason(condor, lab):
    pool = condor(sync_timeout=3600, poll_interval=3600)
    with lab.htcondor_settings({"MAX_TRANSFER_OUTPUT_MB": "1"}):
        log = pool.run("echo begun; sleep 3; head -c 3000000 /dev/urandom > large", "failed")
    assert "begun" in log and "on hold" in log and "exceeded" in log.lower()
    assert "carried back" not in log and "receipt" not in log
    assert pool.history("LastHoldReasonCode") == [["33"]]


def test_packing_the_results_takes_no_more_disk_than_they_do(condor, lab, workspace):
    pool = condor()
    # The node's tar is the last to write. It notes the size of all that the job then has.
    sizes = '"$REAL" "$@" && if [[ $* == *-cSf*jobs/* ]]; then cd "$_CONDOR_SCRATCH_DIR"; du -sb >../size; fi'
    with lab.shim("tar", sizes):
        pool.run(
            "mkdir d; head -c 30000000 /dev/urandom > d/one; ln d/one same; "
            "for n in $(seq 20); do head -c 500000 /dev/urandom > $n; done; "
            "sha256sum d/one same 20 > sums; chmod 444 d/one; chmod 555 d; touch -d @1000000000 d/one"
        )
    for digest, name in map(str.split, (workspace / "sums").read_text().splitlines()):
        assert hashlib.sha256((workspace / name).read_bytes()).hexdigest() == digest
    status = (workspace / "d/one").stat()
    assert (status.st_mode & 0o777, status.st_mtime) == (0o444, 1e9)
    used = int((lab.root / "htcondor/far/execute/size").read_text().split()[0])
    assert 40e6 < used < 50e6
