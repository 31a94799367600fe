"""Runs a step's command once for each task.

The first node makes one copy of the workspace on the shared disk. Each task is this agent again, and starts a
container on that copy.
"""

import os
import sys
from shlex import quote
from typing import List, NoReturn

from job_controller_agent.files.disks import readable_tree, refresh, write_file
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.files.walking import walk_folders
from job_controller_agent.node.changes import lent_paths
from job_controller_agent.node.cluster_folders import cluster_folders
from job_controller_agent.node.groups import agent_command
from job_controller_agent.node.host import link_workspace, run_at_other_path
from job_controller_agent.node.launcher import (
    BEGIN_MARKER,
    IN_CONTAINER,
    Log,
    complaint_of,
    has_begun,
    launch,
    launch_words,
)
from job_controller_agent.node.outside_inputs import outside_mounts
from job_controller_agent.node.runtime import Runtime, own_mounts, site_mounts
from job_controller_agent.node.scheduler import HOST
from job_controller_agent.node.step import BatchJob, Problem, Step
from job_controller_agent.node.supervisor import Ending
from job_controller_agent.node.unpacking import is_own_folder
from job_controller_agent.node.view import Mount, View
from job_controller_agent.node.view_copy import PrivateCopy

_FAILURE = "job-controller: a task fails: "
_STOPPED = "job-controller: a task was stopped: "
_SECRETS = "JOB_CONTROLLER_SECRET_"
_PMI = ("PMI_", "PMIX_")
# Each task's container is a user namespace of its own, so none may reach another's memory or descriptors.
# These make MPI use /dev/shm in their place, and PMIx its socket alone. The image's and the step's own win.
_MPI_DEFAULTS = {
    "UCX_POSIX_USE_PROC_LINK": "n",
    "UCX_TLS": "^cma",
    "FI_SHM_DISABLE_CMA": "1",
    "MPIR_CVAR_CH4_CMA_ENABLE": "0",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_smsc": "^cma",
    "PMIX_MCA_gds": "hash",
    "PMIX_MCA_psec": "^munge",
}


def run_tasks(step: Step, log: Log, view: View) -> Ending:
    """On the first node."""
    scheduler = step.job.scheduler

    def on_other_nodes(starter: List[str], action: str) -> NoReturn:
        command = agent_command("node.tasks", action, step.entry, HOST, step.scratch, *step.job.arguments)
        secrets = {_SECRETS + name: value for name, value in step.secrets.items()}
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.execvpe(starter[0], [*starter, *command], {**os.environ, **secrets})

    if not step.job.has_container:
        link_workspace(step, view)
    ending = launch(step, log, lambda: on_other_nodes(scheduler.task_starter(step.spec.mpi), "run"))
    lines = [line for line in ending.errors.splitlines() if BEGIN_MARKER not in line]
    # The scheduler ends the other tasks when one fails, so only the first failure says anything.
    failures = [line[len(_FAILURE) :].split(" ", 1) for line in lines if line.startswith(_FAILURE)]
    stopped = [int(line[len(_STOPPED) :]) for line in lines if line.startswith(_STOPPED)]
    if stopped and not (ending.exit_code or failures):
        # A job that is about to be preempted has only its tasks signalled.
        ending, step.job.stop.is_set = ending._replace(exit_code=max(stopped)), True
    if step.job.stop.is_set:
        pass
    elif not has_begun(ending):
        raise Problem("The step's tasks did not start: " + "\n".join(lines[-3:]))
    elif ending.exit_code and failures:
        ending = ending._replace(exit_code=int(failures[0][0]))
        step.notes.append(failures[0][1])
    elif ending.exit_code:
        step.notes.append("Its tasks were ended: " + "\n".join(lines[:3]))
    if scheduler.node_starter():
        launch(step, None, lambda: on_other_nodes(["timeout", "120", *scheduler.node_starter()], "clean"))
        # NFS shows this node what it had cached of a file, though another node has changed it.
        out = os.fsencode(step.out)
        for path, _ in readable_tree(out):
            refresh(out + b"/" + path)
    return ending


def main(arguments: List[str]) -> int:
    """In a task. Descriptors stay open, since PMI talks through one."""
    action, entry, first_node, shared = arguments[:4]
    step = Step(BatchJob(arguments[4:]), entry)
    step.job.stop.be_task()
    if first_node != HOST:
        base = step.job.scratch_base
        is_usable = os.access(base, os.W_OK) and not shared.startswith(f"{step.try_folder}/")
        shared = f"{base if is_usable else step.try_folder}/{os.path.basename(shared)}.{HOST}"
    exit_code = _run_task(step, shared, first_node == HOST) if action == "run" else 0
    if first_node != HOST and (action == "clean" or step.job.stop.is_set):
        remove_tree(shared)
    return exit_code


def _run_task(step: Step, shared: str, is_on_first_node: bool) -> int:
    number, variables = step.job.scheduler.task_variables()
    print(BEGIN_MARKER, file=sys.stderr, flush=True)
    for name in [name for name in os.environ if name.startswith(_SECRETS)]:
        step.secrets[name[len(_SECRETS) :]] = os.environ.pop(name)
    try:
        if not step.read_spec():
            raise Problem(f"{step.folder} cannot be read there.")
        if not is_on_first_node:
            # An idle copy may have been on this node before.
            list(walk_folders(os.fsencode(step.out)))
        os.makedirs(f"{shared}/container", exist_ok=True)
        if not is_own_folder(shared):
            raise Problem(f"Cannot write in {shared}. Check node_scratch.")
        # The tasks of a node share /tmp, as they would with no container.
        step.scratch = f"{shared}/task-{number}"
        os.mkdir(step.scratch)
        os.symlink("../container", f"{step.scratch}/container")
        variables.update({name: os.environ[name] for name in os.environ if name.startswith(_PMI)})
        exports = [f"export {name}={quote(variables[name])}" for name in variables if name.isidentifier()]
        ending = _run_in_container(step, exports) if step.job.has_container else run_at_other_path(step, None)
        if not has_begun(ending):
            raise Problem(complaint_of(ending.errors))
        exit_code = ending.exit_code
        words = f"on {HOST} was the first to fail, with exit code {exit_code}."
    except (Problem, OSError) as problem:
        exit_code, words = 1, f"did not start on {HOST}. " + str(problem).replace("\n", " ")
    if number == 0:
        os.write(1, os.fsencode("".join(f"[job-controller] {note}\n" for note in step.notes)))
    if step.job.stop.is_set:
        os.write(2, f"{_STOPPED}{exit_code}\n".encode())
        return 0  # or the scheduler would kill the tasks that are still saving
    if exit_code:
        os.write(2, os.fsencode(f"{_FAILURE}{exit_code} Task {number} {words}\n"))
    return exit_code


def _run_in_container(step: Step, exports: List[str]) -> Ending:
    runtime, view = Runtime(step, step.scratch), PrivateCopy(step)
    view.large.read_only = set(lent_paths(step.try_folder))
    shown, (of_site, notes) = view.mounts(step.spec.workspace), site_mounts(step)
    step.notes += notes
    # /dev has /dev/shm and the network's devices.
    for_mpi = filter(os.path.isdir, ("/dev", os.environ.get("PMIX_SERVER_TMPDIR", "")))
    mounts = [Mount(path, path) for path in for_mpi]
    mounts += [*cluster_folders(step), *shown, *of_site, *outside_mounts(step), *own_mounts(step)]
    defaults = [f'export {name}="${{{name}-{value}}}"' for name, value in _MPI_DEFAULTS.items()]
    # Not on the command line, which others can read.
    write_file(f"{step.scratch}/environment", "\n".join([*defaults, *exports, ""]))
    mounts.append(Mount(f"{step.scratch}/environment", f"{IN_CONTAINER}/task", False))
    lent = view.lent_file(step.spec.workspace)
    words = launch_words(step.spec.start_in, f"{IN_CONTAINER}/step/", lent, f". {IN_CONTAINER}/task")

    def attempt(image: str) -> Ending:
        for _ in range(20):
            ending = launch(step, None, lambda: runtime.become(image, mounts, words))
            # The runtime fails if another task has just made the same mount point in their common /tmp.
            if has_begun(ending) or "file exists" not in ending.errors:
                break
        return ending

    return runtime.start(attempt)
