"""For tests of runs that go on in the background."""

import json
import os
import signal
from contextlib import suppress

from runs.projects import wait_for

from job_controller.watching.invocations import last_invocations


def invocation_of(project):
    return last_invocations(project.state_dir, project.workspace)[-1]


def await_running(project, *names):
    wait_for(lambda: {(name, "running") for name in names} <= set(project.states()), f"{names} to run")


def kill_detached(project):
    for each in last_invocations(project.state_dir, None):
        if each.is_alive():
            with suppress(ProcessLookupError):
                os.kill(each.facts.pid, signal.SIGKILL)
            wait_for(lambda each=each: not each.is_alive(), "the run's end")


def seen(call, *arguments):
    return {job["job_name"]: job for job in json.loads(call("status", "--json", *arguments).stdout)["jobs"]}


def statuses(call, *arguments):
    return {name: job["status"] for name, job in seen(call, *arguments).items()}
