"""`job-controller status`"""

import sys
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import click

from job_controller.cli import _jobs
from job_controller.cli._options import config_option
from job_controller.core.jobs import Job
from job_controller.core.lookup import Found, jobs_in, matching_jobs
from job_controller.runs.progress import Progress
from job_controller.watching.phases import with_earlier_tries
from job_controller.watching.wording import counted, duration, label, size


@click.command("status")
@click.argument("name", metavar="[JOB]", required=False, shell_complete=_jobs.complete_job)
@click.option("--all", "everything", is_flag=True, help="Also the earlier runs that have ended.")
@_jobs.workspace_option
@_jobs.json_option
@config_option
def command(
    name: str | None, everything: bool, workspace: Path | None, as_json: bool, config_path: Path | None
) -> None:
    """Show the jobs of the newest run, and of all that are under way.

    JOB is an id, the start of one, a name or a step's folder.

    \b
    Examples:
      job-controller status
      job-controller status fit_3 --json
    """
    progress = Progress(sys.stdout)
    state_dir = _jobs.config_at(config_path).state_dir
    jobs = jobs_in(state_dir, workspace) if name is None else matching_jobs(state_dir, name, workspace)
    if not everything:
        current = {found.run for found in jobs if not found.job.state.is_final or found is jobs[-1]}
        jobs = [found for found in jobs if found.run in current]
    if as_json:
        _jobs.print_json({"jobs": [_jobs.job_json(found.job) for found in jobs]})
    elif not jobs:
        progress.say(f"There are no jobs in {workspace or state_dir}.")
    elif name and len(jobs) == 1:
        progress.say(_in_full(jobs[0].job))
    else:
        _print_runs(jobs, progress)
    live = {found.run for found in jobs if not found.job.state.is_final}
    for path in sorted(path for home, path, _ in live if not home.is_claimed()):
        progress.warn(
            f"No `run` or `serve` is looking after the jobs in {path}, so these are the states last seen. "
            "Start `serve` again, or `run --resume`."
        )


def _print_runs(jobs: Sequence[Found], progress: Progress) -> None:
    runs = defaultdict(list)
    for found in jobs:
        runs[found.run].append(found.job)
    for number, run in enumerate(runs.values()):
        counts = Counter(job.state.status for job in run)
        summary = ", ".join(f"{count} {status}" for status, count in counts.items())
        if number:
            progress.say("")
        progress.say(f"{run[0].spec.workspace}: {summary}")
        _jobs.print_table(("ID", "NAME", "BACKEND", "STATUS", "TIME", "REASON"), map(_row, run))


def _row(job: Job) -> tuple[str, ...]:
    end = job.times[job.state.value] if job.state.is_final else time.time()
    clashes = len(job.progress.conflicts)
    reason = job.reason or (f"Clashed on {counted(clashes, 'path')}." if clashes else "")
    age = duration(max(0, end - job.times["accepted"]))
    return job.id[:8], label(job), job.spec.backend, job.state.status, age, reason


def _in_full(job: Job) -> str:
    spec, progress = job.spec, job.progress
    spent = (
        f"{phase.replace('_', ' ')} {duration(seconds)}" for phase, seconds in with_earlier_tries(job).items()
    )
    sizes = {"sent": progress.bytes_in, "fetched": progress.result_bytes, "peak memory": progress.peak_memory}
    facts = [
        ("id", job.id),
        ("name", label(job)),
        ("status", job.state.status + ("" if job.state == job.state.status else f" ({job.state})")),
        ("reason", job.reason),
        ("backend", spec.backend),
        ("id there", progress.backend_job_id),
        ("node", progress.node),
        ("isolation", progress.isolation),
        ("workspace", spec.workspace),
        ("image", spec.image),
        ("command", spec.pretty_command or spec.command),
        ("accepted", time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(job.times["accepted"]))),
        ("time", ", ".join(spent)),
        ("exit code", progress.exit_code),
        ("CPU time", duration(progress.cpu_seconds) if progress.cpu_seconds is not None else None),
        *((title, size(amount)) for title, amount in sizes.items() if amount is not None),
        *(("note", note) for note in job.notes),
    ]
    lines = (f"{title:12}{value}".rstrip() for title, value in facts if value not in (None, ""))
    return "\n".join(line.replace("\n", "\n" + " " * 12) for line in lines)
