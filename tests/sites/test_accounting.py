"""Memory limits, accounts, QOS limits and sacct, which need cgroups and slurmdbd."""

import pytest
from lab.waiting import wait_until

from job_controller.backend import State

pytestmark = pytest.mark.sites("nfs")

LIMITS = {
    "refusing": "MaxTRESPerJob=cpu=1 Flags=DenyOnLimit",
    "refusing-account": "MaxTRESPerAccount=cpu=1 Flags=DenyOnLimit",
    "never-starting": "MaxTRESPerJob=cpu=1",
    "one-running": "MaxJobsPerUser=1",
    "one-submitted": "MaxSubmitJobsPerUser=1",
}


@pytest.fixture(scope="session")
def physics_account(nfs_lab):
    """It is not the user's default account, and it alone may use each QOS in LIMITS."""
    commands = [
        *(f"add qos {name} {limit}" for name, limit in LIMITS.items()),
        "add account physics",
        f"add user {nfs_lab.user} account=physics qos=normal,{','.join(LIMITS)}",
    ]
    nfs_lab.administer(" && ".join(f"sacctmgr --immediate {command}" for command in commands))
    return "physics"


def final_record(lab, job, *fields):
    """What sacct says of the job, once it has ended there too."""

    def record():
        jobs = lab.accounted_jobs("JobID", "End", *fields)
        ended = {row["JobID"]: row for row in jobs if row["End"] != "Unknown"}
        return ended.get(job.details["backend_job_id"])

    wait_until(record, "the job's end in sacct", 300)
    found = record()
    return [found[field] for field in fields]


def test_a_step_that_the_kernel_kills_for_memory_says_so(harness, lab):
    harness.open(memory="150M").start()
    # The step hides the kill, and must fail all the same: its result is incomplete.
    job = harness.ended(harness.submit("echo before; dd if=/dev/zero of=/dev/null bs=400M count=1; true"))
    assert job.state is State.FAILED
    assert "ran out of memory" in job.reason
    assert harness.log(job).startswith("before\n")
    assert final_record(lab, job, "State", "ReqMem") == ["OUT_OF_MEMORY", "150M"]


def test_an_account_that_the_user_lacks_is_refused_in_slurms_words(harness):
    harness.open(account="chemistry").start()
    job = harness.ended(harness.submit("true"))
    assert job.state is State.FAILED
    assert "Invalid account" in job.reason


@pytest.mark.parametrize(
    ("qos", "words"), [("refusing", "QOSMaxCpuPerJobLimit"), ("refusing-account", "MaxCpuPerAccount")]
)
def test_a_limit_that_sbatch_enforces_fails_the_step(harness, physics_account, qos, words):
    harness.open(account=physics_account, qos=qos, cpus=2).start()
    job = harness.ended(harness.submit("true"))
    assert job.state is State.FAILED
    assert words in job.reason


def test_a_job_that_a_limit_holds_for_ever_fails_and_is_cancelled(harness, lab, physics_account):
    harness.open(account=physics_account, qos="never-starting", cpus=2).start()
    job = harness.ended(harness.submit("true"))
    assert job.state is State.FAILED
    assert "QOSMaxCpuPerJobLimit" in job.reason
    assert final_record(lab, job, "State")[0].startswith("CANCELLED")


@pytest.mark.parametrize(
    ("qos", "words"), [("one-running", "QOSMaxJobsPerUserLimit"), ("one-submitted", "MaxSubmitJob")]
)
def test_a_limit_that_passes_is_waited_out(harness, lab, physics_account, qos, words):
    blocker = (
        f"sbatch --parsable --account={physics_account} --qos={qos} --output=/dev/null --wrap 'sleep 1h'"
    )
    blocker_id = lab.run(blocker).stdout.strip()
    harness.open(account=physics_account, qos=qos).start()
    job = harness.submit("true")
    wait_until(lambda: words in harness.controller.job(job.id).reason, "the limit", harness.timeout)
    lab.run(f"scancel {blocker_id}")
    job = harness.finished(job)
    assert final_record(lab, job, "State", "Account", "QOS") == ["COMPLETED", physics_account, qos]


def test_sacct_tells_the_end_of_jobs_that_slurmctld_has_forgotten(harness, lab):
    cancelled, killed = jobs = harness.controller.submit_all([harness.spec("echo up; sleep 1h")] * 2)
    for job in jobs:
        harness.wait_for_log(job, "up\n")
    cancelled_id, killed_id = (harness.controller.job(job.id).details["backend_job_id"] for job in jobs)
    harness.close()
    # SIGKILL leaves the wrapper no time for a receipt.
    lab.administer(f"scancel {cancelled_id} && scancel --signal=KILL --full {killed_id}")
    remembered = "squeue --noheader --array --states=all --format=%i"
    wait_until(
        lambda: not {cancelled_id, killed_id} & set(lab.run(remembered).stdout.split()),
        "slurmctld to forget the jobs",
        harness.timeout,
    )
    cancelled, killed = map(harness.ended, jobs)
    assert (cancelled.state, killed.state) == (State.FAILED, State.FAILED)
    for job in (cancelled, killed):
        assert "CANCELLED by 0" in job.reason
