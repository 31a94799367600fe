"""Where we reach into Snakemake and its process. Check these first when a new release breaks something."""

import fcntl
import os
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from shlex import quote
from typing import Any, NamedTuple

from snakemake.dag import DAG
from snakemake.io import is_flagged
from snakemake.logging import logger
from snakemake.settings.enums import RerunTrigger
from snakemake_interface_executor_plugins.settings import DeploymentMethod, SharedFSUsage

from job_controller.engines.snakemake import TIMESTAMP
from job_controller.engines.snakemake.earlier_jobs import TryId

_OUR_LOCK = "<held through job-controller, version 1>\n"
_incomplete_files, _update_needrun, _regroup = DAG.incomplete_files, DAG.update_needrun, DAG.update_groups
_STAGED = frozenset({SharedFSUsage.INPUT_OUTPUT, SharedFSUsage.SOURCES, SharedFSUsage.STORAGE_LOCAL_COPIES})
_DEFAULT_RATE = (100, 1)
_at_start: dict[str, str] = {}
_set_by_snakefile: set[str] = set()


def _update_groups(dag: Any) -> None:
    """Snakemake groups anew after a checkpoint, and would then offer a job in several groups."""
    # Its cache has groups that `--group-components` has since merged with others.
    dag.group_job_factory.cache.clear()
    dag._ready_jobs = {job for job in dag._ready_jobs if not job.is_group()}
    _regroup(dag)
    started = {job: group for group in dag._running if group.is_group() for job in group}
    for group in {dag._group[job] for job in started if job in dag._group}:
        group.jobs = frozenset(group.jobs - started.keys())
        if group.jobs:
            group.toposorted = None
            group.finalize()
    dag._group.update(started)


def prepare_for_restarts(is_forced: Callable[[Any], bool] = lambda job: False) -> None:
    """Lets a Snakemake that was killed start again with neither `--unlock` nor `--rerun-incomplete`.

    Both are checked before an executor exists. The jobs for which `is_forced` is true run again too.
    """
    judged: set[Any] = set()

    async def incomplete_files(dag: Any) -> list[Any]:
        _remove_stale_locks(dag.workflow.persistence.path / "locks")
        ours = {path for job in dag.jobs if _has_try_id(job) for path in job.output}
        return [path for path in await _incomplete_files(dag) if path not in ours]

    async def update_needrun(dag: Any, *arguments: Any, **keywords: Any) -> None:
        # Also after each checkpoint, where Snakemake itself takes a half-written file for a whole one.
        for job in dag.jobs - judged:
            judged.add(job)
            if is_forced(job) or reason_to_force(job):
                dag.forcefiles.update(job.output)
        await _update_needrun(dag, *arguments, **keywords)

    DAG.incomplete_files, DAG.update_needrun = incomplete_files, update_needrun
    DAG.update_groups = _update_groups
    _note_variables()


def reason_to_force(job: Any) -> str:
    """Empty unless the job must run although Snakemake would keep its outputs."""
    if not (present := [path for path in job.output if os.path.lexists(path)]):
        return ""
    if _has_try_id(job):
        return "Snakemake has not seen its job end"
    return "Its image has changed" if _has_new_image(job, present[0]) else ""


def leave_unfinished(job: Any) -> None:
    """For a failed job whose outputs and marks are to stay, so that the next call can take it up."""

    async def skip(**_: Any) -> None:
        del job.postprocess

    # A file that the job updates must be restored, or another try would update it twice.
    if not any(is_flagged(path, "update") for path in job.products()):
        job.postprocess = skip


def hold_locks(persistence: Any, held: ExitStack) -> None:
    """Snakemake's locks are lists of files, and outlive it. A flock on them does not."""
    for path in getattr(persistence, "_lockfile", {}).values():  # its database has none
        file = held.enter_context(open(path, "a"))  # noqa: SIM115
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(_OUR_LOCK)
        file.flush()


def _remove_stale_locks(folder: Path) -> None:
    for path in folder.glob("*.lock"):
        with suppress(BlockingIOError, FileNotFoundError), path.open(errors="replace") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if _OUR_LOCK in file:
                path.unlink()


def _has_try_id(job: Any) -> bool:
    return any(TryId.read(mark or "") for mark in job.dag.workflow.persistence.external_jobids(job))


def _has_new_image(job: Any, output: Any) -> bool:
    """Snakemake looks at the image only with `--sdm apptainer`, and here it is always used."""
    workflow = job.dag.workflow
    if job.is_local or RerunTrigger.SOFTWARE_ENV not in workflow.dag_settings.rerun_triggers:
        return False
    record = workflow.persistence.metadata(output)
    return bool(record and record.rule and record.container_img_url != job.container_img_url)


def adapt_to_staging(workflow: Any) -> None:
    """Tells Snakemake that jobs share its files, through staging, but not its software."""
    dag = workflow.dag
    # So that Snakemake checks and protects the outputs here.
    workflow.storage_settings.shared_fs_usage = _STAGED
    dag.check_and_touch_output = partial(_check_output, dag.check_and_touch_output)
    dag.pull_container_imgs = dag.create_conda_envs = partial(_deploy_for_local_rules, workflow)
    _deploy_for_local_rules(workflow)
    rate = workflow.scheduling_settings.max_jobs_per_timespan
    if rate and (rate.max_jobs, rate.timespan) == _DEFAULT_RATE:
        rate.max_jobs = sys.maxsize  # it would cut a scatter into arrays of 100
    logger.addFilter(lambda record: record.msg != "Singularity containers: ignored")  # not true here


async def _check_output(check: Any, job: Any, **settings: Any) -> None:
    """Snakemake would touch every output, and each would then have to be sent to the cluster again."""
    if not job.is_local:
        settings["no_touch"] = True
        newest = max(map(_last_change, filter(os.path.exists, job.input)), default=0)
        for path in filter(os.path.exists, job.products(include_logfiles=False)):
            is_plausible = newest <= os.lstat(path).st_mtime <= time.time() and not path.is_directory
            if not is_plausible and path.is_directory == os.path.isdir(path):
                path.touch()
    await check(job, **settings)


def _last_change(path: str) -> float:
    """The latest of the times that Snakemake may go by."""
    stamps = filter(os.path.exists, [os.path.join(path, TIMESTAMP)])
    return max(os.lstat(path).st_mtime, *(os.stat(each).st_mtime for each in (path, *stamps)))


def _deploy_for_local_rules(workflow: Any) -> None:
    """Takes the place of Snakemake's methods, which deploy for all rules after each checkpoint."""
    uses_conda = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
    for job in (job for job in workflow.dag.needrun_jobs() if job.is_local and not job.is_norun):
        if job.container_img:
            job.container_img.pull()
        if uses_conda and job.conda_env and not job.conda_env.is_externally_managed:
            job.conda_env.create()


class ChangedVariables(NamedTuple):
    values: dict[str, str]
    shell: list[str]
    """Lines for what was unset, and for additions to a list such as PATH, which the job has its own of."""


def _note_variables() -> None:
    """Those that a Snakefile's own code sets from now on, since its jobs would inherit them.

    A comparison alone would miss one that is set to the value which it has on this machine.
    """

    def note(event: str, arguments: tuple[bytes, ...]) -> None:
        if event == "os.putenv":
            files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(1)))
            caller = next(file for file in files if not file.startswith("<") and file != os.__file__)
            # A library may put the whole environment back as it was.
            if not caller.endswith(".py"):
                _set_by_snakefile.add(os.fsdecode(arguments[0]))

    if not _at_start:
        _at_start.update(os.environ)
        sys.addaudithook(note)


def changed_variables() -> ChangedVariables:
    found = ChangedVariables({}, [])
    names = {name for name, _ in _at_start.items() ^ os.environ.items()} | _set_by_snakefile
    for name in sorted(name for name in names if name.isascii() and name.isidentifier()):
        old, new = _at_start.get(name), os.environ.get(name)
        if new is None:
            found.shell.extend([f"unset {name}"] if old is not None else [])
        elif old and name.endswith("PATH") and old in new:
            before, _, after = new.partition(old)
            if new != old:
                found.shell.append(f'export {name}={quote(before)}"${{{name}-}}"{quote(after)}')
        elif name == "PATH":
            found.shell.append(f"export PATH={quote(new)}")
        else:
            found.values[name] = new
    return found
