"""`job-controller status`"""

import os
import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import click

from job_controller.cli._shared import Call, job_json, optional_job, print_json, print_table, subcommand
from job_controller.core.grouping import grouped
from job_controller.core.jobs import Job
from job_controller.core.lookup import Found
from job_controller.core.states import State
from job_controller.runs.progress import Progress
from job_controller.set_up import Sighting
from job_controller.watching.detached import remote_statuses
from job_controller.watching.following import lines_of, project_here, run_to_follow
from job_controller.watching.phases import with_earlier_tries
from job_controller.watching.wording import counted, duration, moment, size, total_of
from job_controller.workspace.left_results.placeholders import Placeholders, placeholders_in
from job_controller.workspace.paths import show

LEFT_RESULTS_SHOWN = 20


@subcommand("status", workspace=True, json=True)
@optional_job
@click.option(
    "--all", "everything", is_flag=True, help="Also earlier runs, other projects and all left results."
)
@click.option(
    "-f", "--follow", is_flag=True, help="Print what a run says until it ends, and exit with its code."
)
def command(call: Call, name: str | None, everything: bool, follow: bool) -> None:
    """Show the jobs of the newest run, and of all that are under way.

    In a project's folder, only that project's. JOB is an id, the start of one, a name or a step's folder.
    Where no process looks after jobs, their backend is asked. Results that were left on a cluster are listed
    last, the largest first.

    \b
    Examples:
      job-controller status
      job-controller status fit_3 --json
      job-controller status --follow
    """
    progress, workspace = call.progress, call.workspace
    if follow:
        if name or everything or call.as_json:
            raise click.UsageError(
                "--follow is about a whole run, and takes no JOB, --all or --json. For a job, use `logs -f`."
            )
        sys.exit(_follow(call))
    state_dir, jobs = call.state_dir, call.jobs(name)
    if not (everything or workspace) and (
        project := project_here(state_dir, {f.job.spec.workspace for f in jobs})
    ):
        workspace, own = project
        jobs = [found for found in jobs if found.job.spec.workspace in own] or (jobs if name else [])
    if not everything:
        current = {found.run for found in jobs if not found.job.state.is_final or found is jobs[-1]}
        jobs = [found for found in jobs if found.run in current]
    seen = remote_statuses(call.config, jobs)
    workspaces = dict.fromkeys(job.spec.workspace for _, job in jobs)
    left = {path: found for path in workspaces if name is None and (found := placeholders_in(path))}
    if call.as_json:
        listed = {"jobs": [job_json(job) | _shown_status(job, seen)._asdict() for _, job in jobs]}
        print_json(listed | ({"left_on_cluster": _left_as_json(left)} if left else {}))
    elif not jobs:
        progress.say(f"There are no jobs in {workspace or state_dir}.")
    elif name and len(jobs) == 1:
        progress.say(_in_full(jobs[0].job, _shown_status(jobs[0].job, seen)))
    else:
        _print_runs(jobs, seen, progress)
        for path, results in left.items():
            _print_left(path, results, None if everything else LEFT_RESULTS_SHOWN, progress)
    for path in sorted({job.spec.workspace for _, job in jobs if job.id in seen}):
        progress.warn(
            f"No `run` or `serve` is looking after the jobs in {path}, so no results come back and no step "
            "is submitted. Start `serve` again, or `run --resume`, or `exec --resume`."
        )


def _follow(call: Call) -> int:
    invocation = run_to_follow(call.config.state_dir, call.workspace)
    try:
        for line in lines_of(invocation):
            call.progress.say(line)
    except KeyboardInterrupt:
        call.progress.complain("The run is left alone. `job-controller cancel --run` stops it.")
        return call.interrupts.exit_code
    return invocation.exit_code()


class _ShownStatus(NamedTuple):
    status: str
    reason: str
    estimated_start: float | None


def _shown_status(job: Job, seen: Mapping[str, Sighting]) -> _ShownStatus:
    """By the backend's word if it was asked, else by the journal."""
    if (remote := seen.get(job.id)) is None:
        start = job.progress.estimated_start if job.state is State.PENDING else None
        return _ShownStatus(job.status, job.reason, start)
    reason = remote.reason
    if remote.status == "ended":
        reason = f"{'It succeeded.' if remote.succeeded else reason} It is not collected yet.".strip()
    return _ShownStatus(remote.status, reason, remote.estimated_start)


def _print_runs(jobs: Sequence[Found], seen: Mapping[str, Sighting], progress: Progress) -> None:
    for number, of_run in enumerate(grouped(jobs, lambda found: found.run).values()):
        run = [found.job for found in of_run]
        counts = Counter(_shown_status(job, seen).status for job in run)
        summary = ", ".join(f"{count} {status}" for status, count in counts.items())
        if number:
            progress.say("")
        progress.say(f"{run[0].spec.workspace}: {summary}")
        rows = (_row(job, _shown_status(job, seen)) for job in run)
        print_table(("ID", "NAME", "BACKEND", "STATUS", "TIME", "REASON"), rows)


def _print_left(workspace: str, results: Placeholders, limit: int | None, progress: Progress) -> None:
    progress.say(f"\n{workspace}: left on the cluster: {total_of(results)}")
    largest = sorted(results.items(), key=lambda item: (-item[1].size, item[0]))[:limit]
    rows = ((size(each.size), each.backend, show(path)) for path, each in largest)
    print_table(("SIZE", "BACKEND", "PATH"), rows)
    if len(largest) < len(results):
        progress.say(f"--all lists the other {len(results) - len(largest)}.")


def _left_as_json(left: Mapping[str, Placeholders]) -> list[dict[str, Any]]:
    return [
        {
            "workflow_workspace": workspace,
            "path": os.fsdecode(path),
            "backend": each.backend,
            "size": each.size,
            "sha256": each.sha256,
        }
        for workspace, results in left.items()
        for path, each in sorted(results.items())
    ]


def _row(job: Job, shown: _ShownStatus) -> tuple[str, ...]:
    end = job.times[job.state.value] if job.state.is_final else time.time()
    clashes = len(job.progress.conflicts)
    reason = shown.reason or (f"Clashed on {counted(clashes, 'path')}." if clashes else "")
    if shown.estimated_start:
        reason = f"{reason.rstrip('.')}. Estimated start: {moment(shown.estimated_start)}".lstrip(". ")
    age = duration(max(0, end - job.times["accepted"]))
    return job.id[:8], job.label, job.spec.backend, shown.status, age, reason


def _in_full(job: Job, shown: _ShownStatus) -> str:
    spec, progress = job.spec, job.progress
    folder = progress.field_of(job, "remote_folder", str)
    is_finer = shown.status == job.status != job.state
    spent = (
        f"{phase.replace('_', ' ')} {duration(seconds)}" for phase, seconds in with_earlier_tries(job).items()
    )
    sizes = {"sent": progress.bytes_in, "fetched": progress.result_bytes, "peak memory": progress.peak_memory}
    facts = [
        ("id", job.id),
        ("name", job.label),
        ("status", shown.status + (f" ({job.state})" if is_finer else "")),
        ("reason", shown.reason),
        ("may start", shown.estimated_start and moment(shown.estimated_start)),
        ("backend", spec.backend),
        ("id there", progress.backend_job_id),
        ("node", progress.node),
        (
            "folder",
            folder and (f"{folder} (removed)" if job.released and job.state is State.FINISHED else folder),
        ),
        ("isolation", progress.isolation),
        ("workspace", spec.workspace),
        ("image", spec.image),
        ("command", spec.pretty_command or spec.command),
        ("accepted", moment(job.times["accepted"])),
        ("time", ", ".join(spent)),
        ("exit code", progress.exit_code),
        ("CPU time", duration(progress.cpu_seconds) if progress.cpu_seconds is not None else None),
        *((title, size(amount)) for title, amount in sizes.items() if amount is not None),
        *(("note", note) for note in job.notes),
    ]
    lines = (f"{title:12}{value}".rstrip() for title, value in facts if value not in (None, ""))
    return "\n".join(line.replace("\n", "\n" + " " * 12) for line in lines)
