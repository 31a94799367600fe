"""A run's part, where the engine decides which steps run again."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from job_controller.config.yaml_models import Warn
from job_controller.core.controller import Controller
from job_controller.core.homes import Home
from job_controller.core.jobs import Job
from job_controller.core.states import State
from job_controller.engines.interface import Engine, SelfResumingWorkflow, WorkflowStep
from job_controller.errors import ControllerError
from job_controller.runs.backends import backend_for
from job_controller.runs.checkpoints import set_aside_outdated
from job_controller.runs.inputs import Inputs
from job_controller.runs.reana_yaml import Analysis
from job_controller.runs.record import RunFacts
from job_controller.runs.reuse.jobs import Surroundings
from job_controller.runs.reuse.names import Mentions, is_program, source_of
from job_controller.runs.reuse.planner import RerunOptions
from job_controller.runs.reuse.values import FOLDER, some
from job_controller.runs.workspaces import Workspace
from job_controller.workspace.mentions import paths_named
from job_controller.workspace.observation import Observation
from job_controller.workspace.scan import entry_at


def outdated_steps(
    jobs: Iterable[Job], run: RunFacts, analysis: Analysis, home: Home, surroundings: Surroundings
) -> dict[str, str]:
    """By label, the steps that have to run again for a cause that the engine cannot see."""
    programs = {path: c for path, c in analysis.inputs.contents.items() if is_program(path, c)}
    is_in_place = Path(run.workspace) == analysis.path.parent

    def real(path: str) -> Path:
        return Path(os.path.realpath(Path(run.workspace, path)))

    def edited(job: Job) -> list[str]:
        seen = Observation.beside(home.log_path(job.id))
        used = programs.keys() & map(source_of, seen.opened)
        if seen.gap:
            used |= Mentions([job.spec.command, job.spec.pretty_command], run.workspace).among(programs)
        if is_in_place:
            # There a script need be no input, and on this machine nothing behind a link is observed.
            named = map(os.fsdecode, paths_named([job.spec.pretty_command], run.workspace))
            linked = (path for path in named if not real(path).is_relative_to(run.workspace))
            others = {*linked, *map(source_of, seen.opened)}.difference(job.spec.outputs)
            used |= {path for path in others if is_program(path, "") and real(path).is_file()}
        return [
            path
            for path in used
            if not (entry := entry_at(real(path)))
            or (not is_in_place and run.inputs.get(path) != programs[path])
            or (entry.ctime_ns / 1e9 > job.times["accepted"] and list(entry[2:4]) != seen.opened.get(path))
        ]

    reasons = {}
    for job in {job.spec.key: job for job in jobs if job.spec.key}.values():
        backend = run.backend or job.spec.backend
        if job.state not in (State.FAILED, State.STOPPED):
            change = surroundings.change(job, backend if backend in surroundings.config.backends else "")
            reasons[job.label] = change or (f"{some(paths)} changed" if (paths := edited(job)) else "")
    return {label: reason for label, reason in reasons.items() if reason}


def announce_reasons(
    workflow: SelfResumingWorkflow,
    parameters: Mapping[str, Any],
    workspace: Path,
    options: RerunOptions,
    outdated: Mapping[str, str],
    say: Callable[[str], None],
) -> None:
    if options.keep:
        raise ControllerError(
            "--keep does not work with this type of workflow, whose engine decides what is up to date. "
            "Leave it out. With Snakemake, `snakemake --touch` in the workspace marks results as up to date."
        )
    reasons = {**outdated, **workflow.reasons_to_run(parameters, workspace, options.rerun)}
    for name, reason in reasons.items():
        say(f"{name} is not up to date: {reason}")
    if not reasons:
        say("All steps are up to date.")


def update_inputs(inputs: Inputs, copied: Mapping[str, str], workspace: Workspace, warn: Warn) -> None:
    """`copied` are the inputs as they were last copied in. Safe to repeat."""
    if workspace.path == inputs.folder.resolve():
        return
    aside, moved = workspace.aside_folder(), []

    def set_aside(path: str) -> None:
        (aside / path).parent.mkdir(parents=True, exist_ok=True)
        (workspace.path / path).rename(aside / path)
        moved.append(path)

    present = {path for path in {*copied, *inputs.contents} if os.path.lexists(workspace.path / path)}
    for path in present - inputs.contents.keys():
        if copied[path] != FOLDER:
            set_aside(path)
    current = {path for path in present if copied.get(path) == inputs.contents.get(path)}
    earlier = {path: [content] for path, content in copied.items()}
    inputs.copy_to(workspace, earlier, set_aside, inputs.contents.keys() - current)
    if moved:
        warn(f"The inputs have changed, and the workspace's {some(moved)} is kept in {aside}")


@dataclass
class EngineExecutor:
    """Stands in for the ResumeExecutor."""

    controller: Controller
    workflow: SelfResumingWorkflow
    say: Callable[[str], None]
    run: RunFacts
    rerun: Sequence[str]
    """The names that the user has given."""

    def sort(self, steps: Sequence[WorkflowStep]) -> list[Job | None]:
        for step in (step for step in steps if step.earlier_job):
            self.say(f"{step.label} goes on: its job is taken up")
        return [self.controller.job(step.earlier_job) if step.earlier_job else None for step in steps]

    def submit(
        self, steps: Sequence[WorkflowStep], submit: Callable[[Sequence[WorkflowStep]], Sequence[Job]]
    ) -> Sequence[Job]:
        for step in (step for step in steps if step.needs.options.get("continue_from")):
            backend = backend_for(step.needs, self.controller.config, self.run.backend)
            spec = step.spec(Path(self.run.workspace), backend, self.run.id)
            is_named = any(
                fnmatchcase(name, each) for name in (step.label, step.stage) for each in self.rerun
            )
            set_aside_outdated(self.controller, spec, self.say, self.workflow.comparable, rerun=is_named)
        return submit(steps)

    def is_outdated(self, step: WorkflowStep) -> bool:
        return False

    def finished(self, step: WorkflowStep, engine: Engine) -> None:
        engine.finished(step)

    def look_if_due(self) -> None:
        pass

    def close(self, *, succeeded: bool) -> None:
        """After a success, a job that is still live is one that the workflow no longer has."""
        if succeeded and (unneeded := self.controller.live_jobs()):
            self.stop([job.id for job in unneeded])

    def stop(self, job_ids: Sequence[str]) -> None:
        names = some((self.controller.job(each).label for each in job_ids), 20)
        self.say(f"Cancelling the earlier jobs that are out of date: {names}")
        self.controller.cancel(job_ids)
        self.controller.wait(job_ids)
