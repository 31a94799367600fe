"""The job of `doctor`. It tries what a step would, and writes down what it has found."""

import os
import shutil
import time
from typing import Dict, List

from job_controller_agent.files import records
from job_controller_agent.files.disks import read_file, write_file
from job_controller_agent.files.programs import output_of
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.node.running import StepRun
from job_controller_agent.node.runtime import runtime_of
from job_controller_agent.node.step import BatchJob, Problem, Step

CANNOT_WRITE = 73
_COMMAND = 'cd .. && read -r word <input && echo "$word" >own/output || exit; echo >stray\n'


class _TrialRun(StepRun):
    def await_inputs(self) -> None:
        pass


def main(arguments: List[str]) -> int:
    """Each step of the submission tries one kind of view."""
    job = BatchJob(arguments)
    job.close_inherited_descriptors()
    folder = job.boot.folder
    if not os.access(folder, os.W_OK):
        return CANNOT_WRITE
    answer = {"node": job.scheduler.node_name, "setup": job.boot.setup_problem}
    job.boot = job.boot._replace(setup_problem="")
    steps = [Step(job, entry) for entry in job.spec.jobs.split()]
    steps = [step for step in steps if step.read_spec()]
    if job.has_container and not _find_runtime_and_image(job, steps, answer):
        steps = []
    for step in steps:
        if not job.stop.is_set:
            answer[step.id] = _try(step)
            answer.setdefault("scratch", step.scratch_problem)
    write_file(f"{folder}/answer.part", records.encode_fields(answer))
    # A site's version of the queue may lag, and list no job that has ended.
    due = time.monotonic() + int(job.boot.patience)
    while not (os.path.exists(f"{folder}/was-listed") or job.stop.is_set or time.monotonic() > due):
        job.stop.sleep(0.2)
    os.rename(f"{folder}/answer.part", f"{folder}/answer")
    return 0


def _find_runtime_and_image(job: BatchJob, steps: List[Step], answer: Dict[str, str]) -> bool:
    try:
        answer["runtime"] = os.fsdecode(output_of(runtime_of(job), "--version")).strip()
    except (Problem, OSError) as problem:
        answer["no_runtime"] = str(problem)
        return False
    try:
        if any(step.spec.image == f"{job.boot.folder}/image" for step in steps):
            _make_image(f"{job.boot.folder}/image")
    except OSError as error:
        answer["image"] = str(error)
        return False
    return True


def _make_image(folder: str) -> None:
    """The least that a runtime starts, which is the node's own bash and its libraries."""
    os.umask(0o022)
    for name in ("bin", "dev", "etc", "home", "proc", "sys", "tmp", "var/tmp"):
        os.makedirs(f"{folder}/{name}")
    for name in ("passwd", "group"):
        write_file(f"{folder}/etc/{name}")
    libraries = os.fsdecode(output_of("env", "-uLD_LIBRARY_PATH", "-uLD_PRELOAD", "ldd", "/bin/bash"))
    for path in ["/bin/bash", *(word for word in libraries.split() if word.startswith("/"))]:
        os.makedirs(folder + os.path.dirname(path), exist_ok=True)
        shutil.copy(path, folder + path)
    os.symlink("bash", f"{folder}/bin/sh")
    os.umask(0o077)


def _try(step: Step) -> str:
    """What is wrong with the step's view, which is nothing if it works."""
    os.makedirs(f"{step.folder}/step")
    os.mkdir(step.try_folder)
    write_file(f"{step.folder}/step/environment")
    last_check = "[ ! -e stray ]" if step.spec.isolation == "readonly" else ""
    write_file(f"{step.folder}/step/command", _COMMAND + last_check)
    run = _TrialRun(step)
    run.execute(step.job.scratch_base)
    if step.scratch:
        remove_tree(step.scratch)
    if run.problem:
        return run.problem
    if os.path.exists(f"{step.job.mirror}/stray"):
        return "A write reached the files of other steps."
    if not run.ending or run.ending.exit_code or read_file(f"{step.out}/own/output") != b"word\n":
        return "The step cannot use its workspace: " + os.fsdecode(read_file(f"{step.try_folder}/log")[-500:])
    return ""
