"""Where a job's time went."""

import time

from job_controller.jobs import Job


def seconds_spent(job: Job) -> dict[str, float]:
    """A state that the job skipped took no time, so it counts as entered with the next."""
    times = {"collecting": job.times.get("salvaging"), **job.times}
    moments = [job.times[job.state.value] if job.state.is_final else time.time()]
    for state in ("collecting", "running", "pending", "accepted"):
        entered = times.get(state)
        moments.append(moments[-1] if entered is None else min(moments[-1], entered))
    done, collecting, running, pending, accepted = moments
    run = job.details.get("run_seconds")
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
