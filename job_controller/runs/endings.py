"""The last words of a run: where the outputs are and where its time went, or what failed and why."""

import fnmatch
import glob
import os
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path, PurePath

from job_controller.backend import Backend
from job_controller.core.homes import Home
from job_controller.core.jobs import Job
from job_controller.core.logs import last_lines
from job_controller.core.states import State
from job_controller.engines.interface import WorkflowStep
from job_controller.errors import ControllerError
from job_controller.runs.driver import Outcome
from job_controller.runs.progress import Progress
from job_controller.runs.reuse.values import some
from job_controller.runs.runs import Run
from job_controller.watching.conflicts import describe_side_files
from job_controller.watching.phases import seconds_spent
from job_controller.watching.wording import counted, duration
from job_controller.workspace.observation import Observation
from job_controller.workspace.stand_ins import stand_ins_for

FAILURES_IN_FULL, FAILURES_BY_NAME = 3, 20
NOTABLE_WAIT = 5.0


def announce_outputs(run: Run, outcome: Outcome, progress: Progress) -> None:
    """Raises ControllerError for one that this run has not made, unless it left steps out."""
    workspace, file = run.workspace.path, run.analysis.path.name
    found, missing = [], []
    for output in run.analysis.outputs:
        matches = [output] if os.path.exists(workspace / output) else glob.glob(output, root_dir=workspace)
        if not matches:
            hint = _namesakes(output, workspace, outcome)
            missing.append(f"The output {output} is listed in {file}, but no step made it.{hint}")
        for match in sorted(matches):
            left = run.leftovers(match)
            is_stale = left == [os.path.normpath(match)]
            if left:
                tell = missing.append if is_stale and match == output else progress.warn
                tell(f"No step of this run wrote {some(left)}. It is left from an earlier run.")
            if not is_stale:
                found.append(f"\n  {workspace / match}")
    if missing and not run.analysis.workflow.left_out:
        cure = "All steps finished. Mend the step, or correct `outputs`."
        raise ControllerError("\n".join([*missing, cure]))
    for text in missing:
        progress.warn(text)
    reused = f", {outcome.reused} of them before it was resumed" if outcome.reused else ""
    progress.say(f"The workflow finished: {counted(len(outcome.steps), 'step')}{reused}.")
    progress.say(f"Outputs:{''.join(found)}" if found else f"The results are in {workspace}")
    jobs = [job for _, job in outcome.steps.values() if job.spec.backend in run.controller.config.backends]
    for advice in filter(None, (_advice_on_waiting(jobs, run.controller.backend), _advice_on_views(jobs))):
        progress.say(advice)
    if side_files := describe_side_files(jobs):
        progress.say(side_files)
    _warn_of_unseen_inputs(run, jobs, progress)


def _warn_of_unseen_inputs(run: Run, jobs: Sequence[Job], progress: Progress) -> None:
    """A step that works in the workspace itself has no stand-ins, so only its listings tell."""
    in_place = [job for job in jobs if job.progress.generation is None]
    unseen = [os.fsdecode(each.path) for each in stand_ins_for(run.left_out)] if in_place else []
    unseen = [path for path in unseen if not os.path.lexists(run.workspace.path / path)]
    for job in in_place if unseen else ():
        listed = set(Observation.beside(run.controller.home.log_path(job.id)).listed)
        if paths := [path for path in unseen if os.path.dirname(path) in listed]:
            unseen = [path for path in unseen if path not in paths]
            progress.warn(
                f"{job.label} listed a folder from which {some(paths)} stayed at home. "
                "If it needs that, add the line `!PATH` to .reanaignore."
            )


def _namesakes(output: str, workspace: Path, outcome: Outcome) -> str:
    """Steps with a folder of their own write there, which a list of outputs easily leaves out."""
    name = PurePath(output).name
    found = {
        os.path.relpath(os.path.join(folder, entry), workspace)
        for step, _ in outcome.steps.values()
        if step.workdir
        for folder, folders, files in os.walk(workspace / step.workdir)
        for entry in fnmatch.filter([*folders, *files], name)
    }
    return f" Did you mean {some(sorted(found))}?" if found else ""


def describe_failure(run: Run, outcome: Outcome) -> str:
    failed = outcome.in_state(State.FAILED) or ([] if outcome.error else outcome.in_state(State.STOPPED))
    parts = [describe_failed_step(run.controller.home, step, job) for step, job in failed[:FAILURES_IN_FULL]]
    if others := [step.label for step, _ in failed[FAILURES_IN_FULL:]]:
        more = ", ..." if len(others) > FAILURES_BY_NAME else "."
        parts.append(f"Likewise {len(others)} more: {', '.join(others[:FAILURES_BY_NAME])}{more}")
    return "\n\n".join(filter(None, [*parts, outcome.error]))


def describe_failed_step(home: Home, step: WorkflowStep, job: Job) -> str:
    verb = "failed" if job.state is State.FAILED else "was stopped"
    lines = [f"The step {step.label} {verb} on {job.spec.backend}: {job.reason}"]
    path = home.log_path(job.id)
    if tail := last_lines(path):
        lines.append("The end of its log:")
        lines.append(textwrap.indent(tail, "  | ", lambda line: True))
        lines.append(f"The whole log: {path}")
    else:
        lines.append(f"Its log is empty: {path}" if path.exists() else "It left no log.")
    if job.progress.unfetched:
        lines.append(f"To try again to bring its files back: job-controller fetch {job.id}")
    if job.progress.conflicts:
        lines.append(f"To see how the versions differ: job-controller conflicts {job.id[:8]} --diff")
    if job.progress.only_clashed:
        lines.append(
            f"To finish it with one of them: job-controller conflicts {job.id[:8]} --take step|workspace"
        )
    return "\n".join(lines)


def _advice_on_waiting(jobs: Sequence[Job], backend: Callable[[str], Backend]) -> str:
    """Takes the finished jobs. One step waits once in any case."""
    waits, cure = [], ""
    for job in jobs:
        spent = seconds_spent(job)
        is_long = spent["queue"] >= max(NOTABLE_WAIT, spent["run"])
        if is_long and (found := backend(job.spec.backend).cure_for_waiting(job.spec)):
            waits.append(spent["queue"])
            cure = found
    if len(waits) < 2 or 2 * len(waits) <= len(jobs):
        return ""
    mean = duration(sum(waits) / len(waits))
    return f"{len(waits)} of {len(jobs)} steps waited longer than they ran, {mean} on average. {cure}"


def _advice_on_views(jobs: Sequence[Job]) -> str:
    views = sum(job.progress.view_seconds or 0 for job in jobs)
    runs = sum(job.progress.run_seconds or 0 for job in jobs)
    if views < max(NOTABLE_WAIT, runs / 4):
        return ""
    return (
        f"Copying the workspace for the steps took {duration(views)} of their {duration(runs)}. "
        "With the backend's `isolation: readonly`, a step gets a copy of its workdir, and writes only there."
    )
