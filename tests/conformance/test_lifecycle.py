"""Cancelling, repeating and restarting, on every backend."""

from conformance.harness import BACKEND, TIMEOUT
from lab.waiting import wait_until

from job_controller.backend import Event, Report, State

# A step on a cluster does not see the workspace change, so it cannot be told when to end.
OUTLASTS_A_RESTART = """
cd "$REANA_WORKSPACE"
echo once >> runs; echo marker-$((1)); sleep 1.5; echo whole > result
"""


def test_a_running_step_has_a_live_log_and_can_be_cancelled(harness):
    job = harness.submit('echo half > "$REANA_WORKSPACE/partial"; echo so far; sleep 600')
    harness.wait_for_log(job, "so far\n")
    wait_until(
        lambda: harness.controller.job(job.id).state is State.RUNNING, "the state to follow", harness.timeout
    )
    harness.controller.cancel([job.id])
    job = harness.ended(job)
    assert job.state is State.STOPPED
    assert job.reason
    assert harness.log(job).startswith("so far\n")
    assert (harness.workspace / "partial").read_text() == "half\n"


def test_a_step_cancelled_in_the_queue_never_runs(harness):
    harness.open(max_jobs=1).start()
    blocker = harness.submit("sleep 600")
    cancelled, last = (harness.submit(f'touch "$REANA_WORKSPACE/{name}"') for name in ("cancelled", "last"))
    harness.controller.cancel([cancelled.id, blocker.id])
    harness.finished(last)
    assert harness.ended(cancelled).state is State.STOPPED
    assert not (harness.workspace / "cancelled").exists()


def test_a_step_cancelled_before_it_was_handed_over_ends(harness):
    controller, _, job = _about_to_be_submitted(harness, 'touch "$REANA_WORKSPACE/ran"')
    controller.cancel([job.id])
    assert controller.job(job.id).state is State.STOPPING
    controller.start()
    assert harness.ended(job).state is State.STOPPED
    assert not (harness.workspace / "ran").exists()


def test_a_step_is_cancelled_though_the_answer_to_its_submission_was_lost(harness):
    controller, backend, job = _about_to_be_submitted(harness, "sleep 600")
    _hand_over(controller, backend, job)
    controller.cancel([job.id])
    controller.start()
    assert harness.ended(job).state is State.STOPPED


def test_a_step_submitted_again_and_again_runs_once(harness):
    controller, backend, job = _about_to_be_submitted(
        harness, 'echo once; echo once >> "$REANA_WORKSPACE/runs"'
    )
    _hand_over(controller, backend, job)
    _hand_over(controller, backend, job)
    harness.close()
    job = harness.finished(job)
    assert (harness.workspace / "runs").read_text() == "once\n"
    assert harness.output(job) == b"once\n"


def test_a_step_is_taken_up_again_after_the_controller_closed(harness):
    job = harness.submit(OUTLASTS_A_RESTART)
    harness.wait_for_log(job, "marker-1")
    harness.close()
    _assert_ran_once(harness, job.id)


def test_a_step_is_taken_up_again_after_the_controller_was_killed(harness):
    _assert_ran_once(harness, harness.submit_and_be_killed(OUTLASTS_A_RESTART))


def test_a_step_can_be_cancelled_after_the_controller_was_killed(harness):
    job_id = harness.submit_and_be_killed("echo marker-$((1)); sleep 600")
    harness.controller.cancel([job_id])
    assert harness.ended(job_id).state is State.STOPPED


def _about_to_be_submitted(harness, command):
    """The manager is not started, so the test stands in for it."""
    controller = harness.open()
    backend, job = controller.backend(BACKEND), harness.submit(command)
    backend.context.record([Report(job.id, Event.SUBMIT)])
    return controller, backend, job


def _hand_over(controller, backend, job):
    """Submits until the backend has the job, and loses the answer as a crash would."""

    def handed_over():
        events = {report.event for report in backend.submit([controller.job(job.id)])}
        assert Event.FAILED not in events
        return events - {Event.WAITING} or controller.job(job.id).state is not State.SUBMITTING

    wait_until(handed_over, "the backend to take the job", TIMEOUT)


def _assert_ran_once(harness, job_id):
    assert harness.output(harness.finished(job_id)) == b"marker-1\n"
    assert (harness.workspace / "runs").read_text() == "once\n"
    assert (harness.workspace / "result").read_text() == "whole\n"
