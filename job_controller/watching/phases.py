"""Where a job's time went."""

import time

from job_controller.core.jobs import Job
from job_controller.core.states import State

_LAST_FIRST = ("collecting", "running", "pending", "accepted")


def seconds_spent(job: Job) -> dict[str, float]:
    """By its last try. A state that the job skipped took no time, so it counts as entered with the next."""
    began = job.times.get("retried", 0)
    own = {state: moment for state, moment in job.times.items() if moment >= began}
    times = {"collecting": own.get("salvaging"), "accepted": began, **own}
    run = job.progress.run_seconds
    if job.state in (State.SUBMITTING, State.PENDING, State.RUNNING):
        # Any record of what lies ahead of it is from an earlier try.
        later = {State.SUBMITTING: 3, State.PENDING: 2, State.RUNNING: 1}[job.state]
        times, run = times | dict.fromkeys(_LAST_FIRST[:later]), None
    moments = [job.times[job.state.value] if job.state.is_final else time.time()]
    for state in _LAST_FIRST:
        entered = times.get(state)
        moments.append(moments[-1] if entered is None else min(moments[-1], entered))
    done, collecting, running, pending, accepted = moments
    if run is None:
        run = collecting - running
    # A start is noticed late or not at all, so the measured run time is counted back from the end.
    started = max(pending, min(running, collecting - run))
    spent = {
        "stage_in": pending - accepted,
        "queue": started - pending,
        "run": run,
        "stage_out": done - collecting,
    }
    return {phase: round(seconds, 3) for phase, seconds in spent.items()}


def with_earlier_tries(job: Job) -> dict[str, float]:
    """`seconds_spent`, after the time that went on tries which Slurm or the controller repeated."""
    earlier = job.times.get("retried", 0) - job.times["accepted"]
    return ({"earlier_tries": round(earlier, 3)} if earlier > 0 else {}) | seconds_spent(job)
