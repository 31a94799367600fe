"""Lets a Snakemake that was killed start again with neither `--unlock` nor `--rerun-incomplete`.

Both are checked before an executor exists, so this reaches into Snakemake's class for the graph of jobs.
"""

import fcntl
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from snakemake.dag import DAG
from snakemake.settings.enums import RerunTrigger

from job_controller.engines.snakemake import variables
from job_controller.engines.snakemake.tickets import Ticket

_OUR_LOCK = "<held through job-controller, version 1>\n"
_incomplete_files, _update_needrun, _regroup = DAG.incomplete_files, DAG.update_needrun, DAG.update_groups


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
    """The jobs for which `is_forced` is true run again too."""
    judged: set[Any] = set()

    async def incomplete_files(dag: Any) -> list[Any]:
        _remove_stale_locks(dag.workflow.persistence.path / "locks")
        ours = {path for job in dag.jobs if _has_ticket(job) for path in job.output}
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
    variables.note_from_now()


def reason_to_force(job: Any) -> str:
    """Empty unless the job must run although Snakemake would keep its outputs."""
    if not (present := [path for path in job.output if os.path.lexists(path)]):
        return ""
    if _has_ticket(job):
        return "Snakemake has not seen its job end"
    return "Its image has changed" if _has_new_image(job, present[0]) else ""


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


def _has_ticket(job: Any) -> bool:
    return any(Ticket.read(mark or "") for mark in job.dag.workflow.persistence.external_jobids(job))


def _has_new_image(job: Any, output: Any) -> bool:
    """Snakemake looks at the image only with `--sdm apptainer`, and here it is always used."""
    workflow = job.dag.workflow
    if job.is_local or RerunTrigger.SOFTWARE_ENV not in workflow.dag_settings.rerun_triggers:
        return False
    record = workflow.persistence.metadata(output)
    return bool(record and record.rule and record.container_img_url != job.container_img_url)
