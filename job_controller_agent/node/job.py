"""Where every batch job starts, once scripts/boot.sh has run `setup`."""

import os
import sys
from contextlib import suppress
from typing import List, Type

from job_controller_agent.node.running import StepRun
from job_controller_agent.node.scheduler import HOST
from job_controller_agent.node.step import BatchJob, Step
from job_controller_agent.node.supervisor import exit_code_of
from job_controller_agent.node.worker import Worker, fork


def main(arguments: List[str], kind: Type[StepRun] = StepRun) -> int:
    job = BatchJob(arguments)
    job.close_inherited_descriptors()
    fate = f"{job.boot.folder}/fate"
    if not os.path.lexists(fate):
        with suppress(OSError):
            os.symlink(".", fate)
    if not os.path.isdir(fate):
        return _refuse("This submission was given up, and its steps were submitted again.")
    if job.spec.steps_at_once:
        Worker(job).run()
        return 0
    step = Step(job, job.spec.jobs.split()[job.scheduler.task or 0])
    # The scheduler may requeue a job whose step has ended. The step's own folder may have gone by then.
    if os.path.exists(step.end_mark):
        return 0
    if not step.read_spec():
        return _refuse(f"{step.folder} cannot be read on {HOST}.")
    if step.is_cancelled:
        return _refuse("The step was cancelled.")
    owner = step.claim(job.scheduler.batch_id)
    if owner not in (None, job.scheduler.batch_id):
        return _refuse(f"The step was already claimed: {owner}.")
    # In a process of its own, which has none of the children that `setup` may have left.
    child = fork(job, lambda: kind(step).run(job.scratch_base))
    while True:
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return exit_code_of(status)
        job.stop.pass_on([child])
        job.stop.wait(3600)


def _refuse(reason: str) -> int:
    print(f"job-controller: {reason}", file=sys.stderr)
    return 1
