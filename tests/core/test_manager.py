import fcntl
import queue
import threading
from contextlib import closing, contextmanager
from unittest import mock

import pytest
from core.scripted import TIMEOUT, ScriptedBackend, reaches
from lab.waiting import wait_until

from job_controller.backend import ControllerError, Event, Report, TransientError
from job_controller.core.controller import TooManyJobs
from job_controller.core.homes import Home, HomeInUse
from job_controller.core.journal import Journal
from job_controller.core.lanes import Lanes, Pace
from job_controller.core.manager import UNEXPECTED_ERROR_TRIES, Manager


def test_a_full_batch_waits_for_no_more():
    batches = queue.SimpleQueue()
    with closing(Lanes(lambda key, batch: batches.put(batch), lambda key: Pace(3600, 3600, 2))) as lanes:
        for job_id in "abc":
            lanes.put("lane", job_id)
        assert batches.get(timeout=TIMEOUT) == ["a", "b"]
        lanes.put("lane", "d")
        assert batches.get(timeout=TIMEOUT) == ["c", "d"]


@contextmanager
def held_up(script, method, name):
    """Calls of the method hang for jobs of this name. Gives a function that waits for the first."""
    entered, go_on = threading.Event(), threading.Event()

    def hang(jobs):
        if any(job.spec.name == name for job in jobs):
            entered.set()
            go_on.wait()

    script.before[method] = hang
    try:
        yield lambda: wait_until(entered.is_set, f"a call of {method}", TIMEOUT)
    finally:
        go_on.set()


def test_a_job_goes_through_every_state_once(script):
    controller, seen = script.controller(), []
    controller.subscribe(lambda jobs: seen.extend((job.state, job.released) for job in jobs))
    job = controller.submit(script.spec())
    reaches(controller, job.id, "finished")
    controller.close()
    states = ["accepted", "submitting", "running", "collecting", "finished"]
    assert seen == [*((state, False) for state in states), ("finished", True)]
    assert script.calls["submit"] == script.calls["collect"] == script.calls["release"] == [job.id]


@pytest.mark.parametrize(
    ("method", "other"),
    [
        ("submit", {"workspace": "other"}),
        ("collect", {"workspace": "other"}),
        ("submit", {"backend": "two"}),
        ("observe", {"backend": "two"}),
        ("collect", {"backend": "two"}),
        ("release", {}),
    ],
)
def test_a_slow_workspace_or_backend_holds_up_no_other(script, method, other):
    controller = script.controller()
    with held_up(script, method, "slow") as until_held:
        slow = controller.submit(script.spec("slow"))
        until_held()
        reaches(controller, controller.submit(script.spec(**other)).id, "finished")
    reaches(controller, slow.id, "finished")


@pytest.mark.parametrize("method", ["submit", "observe", "collect"])
def test_a_transient_error_is_retried_and_logged_once_with_a_count(script, caplog, method):
    script.fail(method, TransientError("The link is down."), times=7)
    controller, reasons = script.controller(), set()
    controller.subscribe(lambda jobs: reasons.update(job.reason for job in jobs))
    assert reaches(controller, controller.submit(script.spec()).id, "finished").reason == ""
    assert "The link is down." in reasons
    wait_until(lambda: "works again" in caplog.text, "the count")
    ours = [record for record in caplog.records if record.getMessage().startswith("one, ")]
    warnings = [record.getMessage() for record in ours if record.levelname == "WARNING"]
    assert warnings == [f"one, {method}: The link is down.", f"one, {method}: works again (failed tries: 7)"]


def test_a_workspace_that_works_does_not_have_anothers_error_logged_anew(script, caplog):
    def refuse(jobs):
        if jobs[0].spec.name == "unlucky":
            raise TransientError("The quota is full.")

    script.before["submit"] = refuse
    controller = script.controller()
    unlucky = controller.submit(script.spec("unlucky", "full"))
    wait_until(lambda: controller.job(unlucky.id).reason, "the first try")
    reaches(controller, controller.submit(script.spec()).id, "finished")
    tries = script.calls["submit"].count(unlucky.id)
    wait_until(lambda: script.calls["submit"].count(unlucky.id) > tries + 1, "more tries")
    assert caplog.text.count("The quota is full.") == 1


def test_a_lasting_error_fails_only_the_jobs_without_a_report(script):
    def refuse(jobs):
        if jobs[0].spec.name == "bad":
            raise ControllerError("No such partition.")

    script.before["submit"] = refuse
    controller = script.controller()
    good, bad = controller.submit_all([script.spec(), script.spec("bad")])
    reaches(controller, good.id, "finished")
    reaches(controller, bad.id, "failed")
    assert controller.log_text(bad.id).endswith("failed: No such partition.\n")
    assert script.calls["submit"] == [good.id, bad.id]


def test_an_unexpected_exception_fails_the_job_after_a_few_tries(script, caplog):
    script.fail("submit", ZeroDivisionError("oops"))
    controller = script.controller()
    job = reaches(controller, controller.submit(script.spec()).id, "failed")
    assert "ZeroDivisionError: oops" in job.reason
    assert len(script.calls["submit"]) == UNEXPECTED_ERROR_TRIES
    assert caplog.text.count("Traceback") == 1


@pytest.mark.parametrize("error", [ZeroDivisionError(), ControllerError("Wrong key.")])
@pytest.mark.parametrize("method", ["observe", "cancel"])
def test_no_error_in_observing_or_cancelling_gives_up_a_running_job(script, method, error):
    script.fail(method, error, times=UNEXPECTED_ERROR_TRIES + 2)
    controller = script.controller()
    job = reaches(controller, controller.submit(script.spec("endless")).id, "running")
    controller.cancel([job.id])
    reaches(controller, job.id, "stopped")
    assert script.cancelled == {job.id}


def test_a_cancel_during_submit_reaches_the_backend_afterwards(script):
    controller, known_as = script.controller(), []
    script.before["cancel"] = lambda jobs: known_as.append(jobs[0].details["backend_job_id"])
    with held_up(script, "submit", "endless") as until_held:
        job = controller.submit(script.spec("endless"))
        until_held()
        controller.cancel([job.id])
        assert controller.job(job.id).state == "stopping"
    reaches(controller, job.id, "stopped")
    assert known_as == [f"scripted-{job.id}"]


def test_max_jobs_holds_the_rest_back_in_order_even_across_a_restart(script):
    controller = script.controller(max_jobs=2)
    ids = [job.id for job in controller.submit_all([script.spec("endless")] * 5)]
    reaches(controller, ids[1], "running")
    controller.close()
    controller = script.controller(max_jobs=2)
    controller.cancel([ids[2], ids[0]])
    reaches(controller, ids[3], "running")
    assert script.calls["submit"] == [ids[0], ids[1], ids[3]]
    assert [controller.job(ids[n]).state for n in (2, 4)] == ["stopped", "accepted"]


def test_a_thousand_jobs_are_each_submitted_and_collected_once(script):
    controller = script.controller(max_jobs=100)
    ids = [job.id for job in controller.submit_all([script.spec()] * 1000)]
    assert controller.wait(ids, TIMEOUT)
    assert sorted(script.calls["submit"]) == sorted(script.calls["collect"]) == sorted(ids)


def test_a_batch_over_max_waiting_jobs_is_refused_whole(script):
    controller = script.controller(max_waiting_jobs=2)
    controller.submit(script.spec("endless"))
    with pytest.raises(TooManyJobs, match="max_waiting_jobs"):
        controller.submit_all([script.spec()] * 2)
    assert len(controller.jobs()) == 1


def test_results_that_could_not_be_fetched_can_be_fetched_again(script):
    script.fail("collect", ControllerError("The disk is full."), times=1)
    controller = script.controller()
    job = reaches(controller, controller.submit(script.spec()).id, "failed")
    assert job.details["unfetched"]
    controller.fetch(job.id)
    reaches(controller, job.id, "finished")
    with pytest.raises(ControllerError, match="nothing left to fetch"):
        controller.fetch(job.id)


def test_requests_left_in_the_journal_are_carried_out(script):
    script.fail("collect", ControllerError("The disk is full."), times=1)
    controller = script.controller()
    unfetched = reaches(controller, controller.submit(script.spec()).id, "failed")
    running = reaches(controller, controller.submit(script.spec("endless")).id, "running")
    controller.close()
    with closing(Journal(controller.home.folder)) as journal:
        journal.leave_requests(["no-such-job"], Event.CANCEL)
        journal.leave_requests([running.id], Event.CANCEL)
        controller = script.controller()
        reaches(controller, running.id, "stopped")
        journal.leave_requests([unfetched.id], Event.FETCH)
        reaches(controller, unfetched.id, "finished")
        wait_until(lambda: not journal.requests(), "the requests to be dropped")


def test_a_job_waits_while_its_backend_is_missing_from_the_config(script):
    controller = script.controller()
    job = reaches(controller, controller.submit(script.spec("endless", backend="two")).id, "running")
    controller.close()
    controller = script.controller(backends=["one"])
    wait_until(lambda: "no longer in the config" in controller.job(job.id).reason, "the reason")
    controller.close()
    controller = script.controller()
    controller.cancel([job.id])
    reaches(controller, job.id, "stopped")


def test_a_listener_that_fails_stops_neither_jobs_nor_other_listeners(script):
    controller, seen = script.controller(), []
    controller.subscribe(lambda jobs: jobs and 1 / 0)
    controller.subscribe(lambda jobs: seen.extend(job.state for job in jobs))
    assert controller.wait([controller.submit(script.spec()).id], TIMEOUT)
    assert "finished" in seen


def test_a_home_has_one_controller_at_a_time(script):
    first = script.controller()
    with pytest.raises(HomeInUse, match="already using"):
        script.controller()
    first.close()
    assert script.controller().id == first.id


def test_another_try_waits_for_a_place_under_max_jobs_even_across_a_restart(script, monkeypatch):
    collect, retried = ScriptedBackend.collect, []

    def retry_once(backend, jobs):
        if not retried:
            retried.append(jobs[0].id)
            return [Report(jobs[0].id, Event.RETRY)]
        return collect(backend, jobs)

    monkeypatch.setattr(ScriptedBackend, "collect", retry_once)
    controller = script.controller(max_jobs=1)
    specs = [script.spec(), script.spec("endless"), script.spec()]
    first, endless, last = (job.id for job in controller.submit_all(specs))
    reaches(controller, endless, "running")
    wait_until(lambda: "retried" in controller.job(first).times, "the retry", TIMEOUT)
    controller.close()
    controller = script.controller(max_jobs=1)
    # A job on the other backend goes all its way, which gives the retry time to jump the queue.
    other = controller.submit(script.spec(backend="two")).id
    reaches(controller, other, "finished")
    assert script.calls["submit"] == [first, endless, other]
    assert controller.job(first).awaits_submission

    offered = []
    script.before["submit"] = lambda jobs: offered.append(jobs[0].awaits_submission)
    controller.cancel([endless])
    assert controller.wait([first, last], TIMEOUT)
    assert script.calls["submit"][3:] == [first, last]
    assert offered == [False, False]  # so after a crash it would count as being in the backend


def test_a_probe_of_the_lock_does_not_keep_a_controller_from_starting(script, monkeypatch):
    script.controller().close()
    home = Home(script.folder / "home")
    with open(home.folder / "lock", "rb") as probe:
        fcntl.flock(probe, fcntl.LOCK_SH)  # as `is_claimed` does, and it lets go at the first pause
        monkeypatch.setattr("job_controller.core.backoff.time", mock.Mock(sleep=lambda _: probe.close()))
        script.controller()
        assert probe.closed and home.is_claimed()


@pytest.mark.parametrize(
    ("owner", "method"),
    [(Manager, "_pace"), (Manager, "_work"), (Manager, "_verdicts"), (Journal, "requests")],
)
def test_one_unexpected_exception_ends_no_thread(script, monkeypatch, caplog, owner, method):
    real, faults = getattr(owner, method), [RuntimeError("a surprise")]

    def fail_once(*arguments):
        if faults:
            raise faults.pop()
        return real(*arguments)

    monkeypatch.setattr(owner, method, fail_once)
    monkeypatch.setattr("job_controller.core.lanes.PAUSE_AFTER_A_FAULT", 0)
    script.fail("submit", TransientError("Later."), times=1)
    controller = script.controller()
    job = reaches(controller, controller.submit(script.spec("endless")).id, "running")
    with closing(Journal(controller.home.folder)) as journal:
        journal.leave_requests([job.id], Event.CANCEL)
    reaches(controller, job.id, "stopped")
    assert "a surprise" in caplog.text
