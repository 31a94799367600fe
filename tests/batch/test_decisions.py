"""How a job stands, and whether to retry, wait or fail: the pure functions, as tables."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from job_controller.backend import Event, JobSpec, State
from job_controller_batch.progress import BatchProgress
from job_controller_batch.scheduler import Answer, Listing, Outlook, Phase, QueueEntry, Verdict
from job_controller_batch.staging.receipts import Receipt
from job_controller_batch.steps import retries
from job_controller_batch.steps.queue_watch import with_settled_outlook
from job_controller_batch.steps.releaser import fate
from job_controller_batch.steps.signals import Signals
from job_controller_batch.steps.status import (
    WAITING_IN_ALLOCATION,
    Facts,
    decide_status,
    most_alive,
)
from job_controller_batch.steps.submit_once import Acceptance, Asked, SubmitOnce
from job_controller_batch.steps.verdicts import cause_of_failure
from job_controller_slurm import backend as slurm
from job_controller_slurm.backend import Slurm, SlurmSettings

STARTED, DONE, INTERRUPTED = Signals(0, "n1"), Signals(0, "n1", "done"), Signals(0, "n1", "interrupted")
RUNNING, STOPPING = {"state": State.RUNNING, "signals": STARTED}, {"state": State.STOPPING}


def entry(state, reason="", **fields):
    outlook = slurm.outlook(reason, 1)
    return QueueEntry(phase=slurm.phase(state), state=state, reason=reason, outlook=outlook, **fields)


@pytest.mark.parametrize(
    ("facts", "event", "words", "must_cancel"),
    [
        ({}, None, "", False),
        ({"signals": STARTED}, Event.STARTED, "", False),
        ({"entry": entry("PENDING", "Priority")}, Event.QUEUED, "Slurm: PENDING (Priority)", False),
        ({"entry": entry("PENDING"), "signals": STARTED}, Event.STARTED, "", False),
        ({"entry": entry("RUNNING"), "is_packed": True}, Event.QUEUED, WAITING_IN_ALLOCATION, False),
        ({**RUNNING, "entry": entry("SUSPENDED")}, Event.STARTED, "Slurm: SUSPENDED", False),
        ({**RUNNING, "entry": entry("LEVITATING")}, Event.STARTED, "Slurm: LEVITATING", False),
        ({"signals": DONE, "entry": entry("RUNNING")}, Event.ENDED, "", False),
        ({"signals": DONE, "entry": entry("OUT_OF_MEMORY")}, Event.ENDED, "OUT_OF_MEMORY", False),
        ({"signals": DONE, "entry": entry("TIMEOUT"), "is_packed": True}, Event.ENDED, "", False),
        ({"signals": INTERRUPTED, "entry": entry("COMPLETING")}, Event.STARTED, "", False),
        ({"signals": INTERRUPTED, "entry": entry("TIMEOUT")}, Event.ENDED, "TIMEOUT", False),
        ({"entry": entry("PENDING", "PartitionConfig")}, Event.ENDED, "PENDING", True),
        ({"entry": entry("PENDING", "InvalidQOS"), "doubted_for": 299}, Event.QUEUED, "InvalidQOS", False),
        ({"entry": entry("PENDING", "InvalidQOS"), "doubted_for": 300}, Event.ENDED, "PENDING", True),
        ({**RUNNING, "entry": entry("PENDING", restarts=1)}, Event.QUEUED, "Slurm: PENDING", False),
        (
            {**RUNNING, "entry": entry("PENDING", restarts=1), "node_failure": "x"},
            Event.ENDED,
            "NODE_FAIL",
            True,
        ),
        ({**RUNNING, "unreadable": "quoted"}, Event.WAITING, "quoted", False),
        ({**RUNNING, "missing_for": 119}, None, "", False),
        ({**RUNNING, "missing_for": 120}, Event.ENDED, "FORGOTTEN", True),
        ({**RUNNING, "missing_for": 999, "history": entry("RUNNING")}, Event.WAITING, "RUNNING", False),
        ({**RUNNING, "missing_for": 0, "history": entry("NODE_FAIL")}, Event.ENDED, "NODE_FAIL", False),
        ({"signals": INTERRUPTED, "missing_for": 0}, None, "", False),
        ({"signals": INTERRUPTED, "missing_for": 1}, Event.ENDED, "FORGOTTEN", True),
        ({**STOPPING, "entry": entry("RUNNING")}, None, "", True),
        ({**STOPPING, "entry": entry("COMPLETING")}, None, "", False),
        ({**STOPPING, "entry": entry("RUNNING"), "is_packed": True}, None, "", False),
        ({**STOPPING, "unreadable": "quoted"}, Event.WAITING, "quoted", True),
        ({**STOPPING, "is_withdrawn": True}, Event.ENDED, "", False),
    ],
)
def test_how_a_job_stands(facts, event, words, must_cancel):
    settings = SlurmSettings(type="slurm", host="unused", sync_timeout=120, refusal_timeout=300)
    found = decide_status(Facts(**{"state": State.PENDING, **facts}), settings)
    text = found.last_word.state if found.last_word else found.reason
    assert (found.event, found.must_cancel) == (event, must_cancel)
    assert words in text and bool(words) == bool(text)


def test_a_running_allocation_counts_before_one_that_is_held():
    held, running = entry("PENDING", "launch failed requeued held"), entry("RUNNING")
    assert most_alive([entry("COMPLETED"), held, running]) is running
    assert most_alive([entry("COMPLETED"), held]) is held


@pytest.mark.parametrize(
    ("outlook", "reasons"),
    [
        (Outlook.LASTING, "PartitionNodeLimit PartitionConfig PartitionTimeLimit QOSMinGRES MaxMemPerLimit"),
        (Outlook.LASTING, "QOSMaxMemoryPerNode AssocMaxCpuPerNode QOSMaxWallDurationPerJobLimit"),
        (Outlook.LASTING, "launch_failed_requeued_held user_env_retrieval_failed_requeued_held"),
        (Outlook.DOUBTFUL, "BadConstraints InvalidAccount InvalidQOS"),
        (Outlook.AFTER_OWN_JOBS, "QOSMaxCpuPerUserLimit QOSMaxJobsPerUserLimit QOSMaxGRESPerUser"),
        (Outlook.PASSING, "Priority AssocMaxJobsLimit QOSGrpCpuLimit MaxCpuPerAccount JobHeldUser Unheard"),
    ],
)
def test_which_reasons_last(outlook, reasons):
    assert {slurm.outlook(reason, 1) for reason in reasons.split()} == {outlook}


def test_one_of_several_partitions_condemns_no_job():
    assert slurm.outlook("PartitionTimeLimit", 2) is Outlook.UNCHECKED
    assert slurm.outlook("QOSMaxCpuPerJobLimit", 2) is slurm.outlook("BadConstraints", 2) is Outlook.PASSING
    assert slurm.outlook("launch failed requeued held", 2) is Outlook.LASTING


def test_a_limit_for_each_user_is_doubtful_only_while_none_of_the_users_jobs_runs():
    waiting = entry("PENDING", "QOSMaxCpuPerUserLimit")
    for phases, outlook in [({Phase.WAITING}, Outlook.DOUBTFUL), ({Phase.RUNNING}, Outlook.PASSING)]:
        settled = with_settled_outlook(waiting, Listing(phases=phases), is_hopeless=False)
        assert settled == replace(waiting, outlook=outlook)


@pytest.mark.parametrize(
    ("verdict", "facts", "changes"),
    [
        (Verdict.REFUSED, {}, {"fails": True}),
        (Verdict.OPTIONS_REFUSED, {}, {"plain": True}),
        (Verdict.OPTIONS_REFUSED, {"was_plain": True}, {"fails": True}),
        (Verdict.ARRAY_REFUSED, {"tasks": 8}, {"array": 4}),
        (Verdict.ARRAY_REFUSED, {}, {"fails": True}),
        (Verdict.LIMIT_REACHED, {"tasks": 8, "refused_for": 300}, {"array": 4}),
        (Verdict.LIMIT_REACHED, {}, {"array": 1, "pauses": True}),
        (Verdict.LIMIT_REACHED, {"refused_for": 300}, {"fails": True}),
        (Verdict.BUSY, {}, {}),
        (Verdict.BUSY, {"refused_for": 300}, {"fails": True}),
        (Verdict.UNCLEAR, {}, {}),
        (Verdict.UNCLEAR, {"unclear_before": 1}, {"plain": True}),
        (Verdict.UNCLEAR, {"unclear_before": 2}, {"fails": True}),
    ],
)
def test_what_follows_a_refusal(verdict, facts, changes):
    settings = SlurmSettings(type="slurm", host="unused", poll_interval=3600)
    once = SubmitOnce(SimpleNamespace(settings=settings, scheduler=Slurm()), None)
    once._refused_for = lambda *_: facts.get("refused_for", 0)
    asked = Asked("token", facts.get("tasks", 1), None, facts.get("unclear_before", 0))
    outcome = once._refused(asked, Answer(1, "", "no"), verdict, Listing(), was_plain="was_plain" in facts)
    assert {
        "fails": outcome.acceptance is Acceptance.FAILED,
        "plain": once._is_plain,
        "array": once.largest_array,
        "pauses": bool(once.pause),
    } == {"fails": False, "plain": False, "array": 1000, "pauses": False} | changes


@pytest.mark.parametrize(
    ("settings", "ended", "raised"),
    [
        ({}, {"end_state": "NODE_FAIL"}, {}),
        ({}, {"end_state": "NODE_FAIL", "retries": 2}, None),
        ({}, {"end_state": "FAILED"}, None),
        ({}, {"end_state": "TIMEOUT", "time_limit": "1:30"}, {"time": "4"}),
        ({}, {"end_state": "TIMEOUT", "time_limit": "UNLIMITED"}, None),
        ({}, {"end_state": "OUT_OF_MEMORY"}, None),
        ({"memory": "1G"}, {"end_state": "OUT_OF_MEMORY"}, {"memory": "2048"}),
        ({"memory": "1G", "caps": {"memory": "1G"}}, {"end_state": "OUT_OF_MEMORY"}, None),
        ({"memory": "1G", "ask_memory": "never"}, {"end_state": "OUT_OF_MEMORY"}, None),
    ],
)
def test_when_a_step_is_tried_again(settings, ended, raised):
    policy = {"after": ["node_failure", "memory", "time"]}
    settings = SlurmSettings(type="slurm", host="unused", retries=policy, **settings)
    spec = JobSpec(name="s", workspace="/w", image="i", command="")
    change = retries.FailedTry(settings, spec, Slurm.progress(token="t", **ended), Receipt()).next_try()
    assert (change and change.raised) == raised
    if change:
        stored = change.applied_to({"token": "t", "slurm_state": "x", "task": 3})
        assert (stored["token"], stored["slurm_state"], stored["task"], stored["attempt"]) == (
            None,
            None,
            3,
            1,
        )


def test_a_retry_with_factor_1_asks_for_the_same_and_one_that_is_prevented_says_why():
    def decided(factor, options={}, **progress):  # noqa: B006
        policy = {"after": ["memory"], "factor": factor, "tries": 3}
        keys = {"memory": "1G", "caps": {"memory": "1G"}, "retries": policy}
        settings = SlurmSettings(type="slurm", host="unused", **keys)
        spec = JobSpec(name="s", workspace="/w", image="i", command="", options=options)
        progress = Slurm.progress(**{"end_state": "OUT_OF_MEMORY", **progress})
        failed = retries.FailedTry(settings, spec, progress, Receipt())
        return failed.next_try(), " ".join(failed.why_not_again())

    change, said = decided(1)
    assert (change.raised, change.retries, said) == ({}, 1, "")
    assert decided(2) == (None, "It is not tried again, since caps.memory allows no more.")
    assert decided(1, retries=2) == (None, "It is not tried again, since retries.tries is 3.")
    continuing = {"options": {"continue_from": ["saved"]}, "end_state": "PREEMPTED"}
    assert decided(1, **continuing, attempt=98)[0].attempt == 99
    assert decided(1, **continuing, attempt=99) == (None, "It does not continue, since it has had 100 tries.")


@pytest.mark.parametrize(
    ("state", "broken", "again"),
    [("TIMEOUT", 2, True), ("NODE_FAIL", 1, True), ("NODE_FAIL", 2, False), ("CANCELLED by 5", 0, False)],
)
def test_when_a_packed_step_that_never_started_is_submitted_again(state, broken, again):
    progress = Slurm.progress(end_state=state, broken_allocations=broken)
    assert bool(retries.after_no_start(SlurmSettings(type="slurm", host="unused"), progress)) is again


@pytest.mark.parametrize(
    ("receipt", "state", "words"),
    [
        (Receipt(exit_code=0), "TIMEOUT", ""),
        (Receipt(exit_code=0), "OUT_OF_MEMORY", "ran out of memory"),
        (Receipt(exit_code=3), "FAILED", "exit code 3."),
        (Receipt(exit_code=137), "FAILED", "SIGKILL"),
        (Receipt(exit_code=143, interrupted=True), "TIMEOUT", "Raise slurm_time"),
        (Receipt(exit_code=143, interrupted=True), "CANCELLED by 7", "from outside"),
        (Receipt(salvaged=True), "FORGOTTEN", "left no receipt"),
        (Receipt(salvaged=True), "BOOT_FAIL", "without a receipt"),
    ],
)
def test_the_cause_of_a_failure(receipt, state, words):
    cause = cause_of_failure(receipt, Slurm.progress(end_state=state), Slurm())
    assert words in cause and bool(words) == bool(cause)


@pytest.mark.parametrize(
    ("status", "words"), [(9, "signal 9 (SIGKILL))"), (40, "signal 40)"), (7 << 8, "exit code 7)")]
)
def test_a_job_without_a_receipt_is_told_by_its_wait_status(status, words):
    progress = Slurm.progress(end_state="FAILED", end_status=status)
    assert words in cause_of_failure(Receipt(salvaged=True), progress, Slurm())


@pytest.mark.parametrize(
    ("state", "progress", "expected"),
    [
        (State.FINISHED, {"token": "t"}, "trash"),
        (State.FAILED, {"token": "t"}, "expire"),
        (State.FAILED, {}, "trash"),
        (State.FAILED, {"token": "t", "unfetched": True}, "keep"),
        (State.STOPPED, {"token": "t", "has_started": False}, "trash"),
        (State.STOPPED, {"token": "t", "has_started": True}, "expire"),
    ],
)
def test_what_becomes_of_a_jobs_folder(state, progress, expected):
    assert fate(state, BatchProgress(**progress)) == expected
