"""Writes jobs straight into a journal, for tests of what only reads it."""

import os
import uuid
from contextlib import closing

from job_controller.core.homes import Home
from job_controller.core.jobs import Job, JobSpec
from job_controller.core.journal import Journal
from job_controller.core.states import State


def ended_job(project, name, state="finished", reason="", accepted=0, run="run", **details):
    """It spent 1 s in staging, 2 s in the queue, 4 s running and 1 s on the way back."""
    spec = JobSpec(
        name=name,
        workspace=str(project.workspace),
        image="image",
        command=f"run {name}",
        backend="local",
        workflow_uuid=run,
    )
    moments = {"accepted": 0, "pending": 1, "running": 3, "collecting": 7, state: 8}
    times = {state: 1e9 + accepted + seconds for state, seconds in moments.items()}
    return Job(
        id=str(uuid.uuid4()), spec=spec, state=State(state), reason=reason, details=details, times=times
    )


def record(project, *jobs):
    home = Home.of_serve(project.state_dir)
    os.close(home.claim())
    with closing(Journal(home.folder)) as journal:
        journal.add(jobs)
    return home
