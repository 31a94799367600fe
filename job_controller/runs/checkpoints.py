"""Whether a step goes on from its `continue_from` files, where no history of the run decides that."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from job_controller.core.controller import Controller
from job_controller.core.jobs import Job, JobSpec
from job_controller.core.states import State
from job_controller.errors import os_errors_as
from job_controller.runs.reuse.jobs import Surroundings
from job_controller.runs.reuse.names import Mentions, folders_above, is_program, source_of
from job_controller.runs.reuse.values import Recipe, some
from job_controller.runs.workspaces import Workspace
from job_controller.workspace.observation import Observation
from job_controller.workspace.scan import Entry, scan
from job_controller_agent.files.globs import also_from, matches
from job_controller_agent.files.walking import FOLDER


def set_aside_outdated(
    controller: Controller,
    spec: JobSpec,
    say: Callable[[str], None],
    comparable: Callable[[JobSpec], JobSpec] = lambda spec: spec,
    *,
    rerun: bool = False,
) -> None:
    """Call it before `spec` is submitted. Only what the step's earlier jobs have written is moved."""
    if not (globs := also_from(spec.workdir, spec.options.get("continue_from", ()))):
        return
    ended = (job for job in controller.jobs() if job.state.is_final and _is_same_step(job, spec))
    earlier, spec = [replace(job, spec=comparable(job.spec)) for job in ended], comparable(spec)
    if not earlier:
        return
    found, _ = scan(spec.workspace, lambda folder: folder not in (b".git", b".snakemake"))
    writers = controller.workspaces.writers(spec.workspace, found)
    files = {os.fsdecode(path): entry for path, entry in found.items() if entry.kind != FOLDER}

    def has_written(job: Job, path: str) -> bool:
        if job.progress.generation is not None:
            return job.id in writers.get(os.fsencode(path), "")
        # It ran on this machine's disk, by this machine's clock.
        return job.times["accepted"] <= files[path].mtime_ns / 1e9 <= job.times[job.state.value]

    own, named = {p: job for job in earlier for p in files if has_written(job, p)}, _named(spec)
    saved = [path for path in own if matches(os.fsencode(path), globs)]
    # The same program may be given another folder, and on a shared disk other steps write meanwhile.
    others = (job.spec for job in controller.jobs() if job.spec.options.get("continue_from"))
    for theirs in (_named(each) for each in others if not spec.key or each.key != spec.key):
        saved = [path for path in saved if named.cover(path) or not theirs.cover(path)]
    if not saved:
        return
    makers = [job for job in earlier if any(own[path] is job for path in saved)]
    results = {p for p, job in own.items() if job.progress.generation is not None or not is_program(p, "")}
    name = f"The step {spec.label or spec.name}".strip()
    reason = "--rerun names it" if rerun else _change(controller, spec, makers)
    if not (reason := reason or _changed_reads(controller, spec, earlier, makers[0], files, results)):
        say(f"{name} continues from {some(saved)}.")
        return
    aside = Workspace(Path(spec.workspace)).aside_folder()
    with os_errors_as(f"Cannot move {some(saved)} to {aside}", "Remove it to start clean."):
        for path in saved:
            (aside / path).parent.mkdir(parents=True, exist_ok=True)
            Path(spec.workspace, path).rename(aside / path)
            for folder in folders_above(path):
                if matches(os.fsencode(folder), globs):
                    with suppress(OSError):
                        os.rmdir(Path(spec.workspace, folder))
    say(
        f"{name} starts clean, since {reason}. {some(saved)} is kept in {aside}. "
        "To continue all the same, copy that back first."
    )


def _is_same_step(job: Job, spec: JobSpec) -> bool:
    """All of a folder's `exec` commands count as one, and so do a Session's unfinished steps with no name."""
    then, now = ((each.workdir, each.key, each.stage or each.name) for each in (job.spec, spec))
    is_known = spec.name or job.state is not State.FINISHED
    return bool(job.spec.options.get("continue_from") and is_known) and then == now


def _named(spec: JobSpec) -> Mentions:
    mentions = Mentions([spec.pretty_command], spec.workspace, [spec.workdir or ""])
    mentions.spelled.clear()  # a variable could stand for any file
    return mentions


def _change(controller: Controller, spec: JobSpec, makers: Sequence[Job]) -> str:
    surroundings = Surroundings(controller.config, controller.configured_backend)
    parts = ("rule or an input" if spec.key else "command", "image", "environment")
    for job in makers:
        for part, then, now in zip(parts, Recipe.of(job.spec), Recipe.of(spec), strict=True):
            if then != now:
                return f"its {part} changed"
        if change := surroundings.change(job, spec.backend):
            return change
    return "it had finished" if spec.key and makers[-1].state is State.FINISHED else ""


def _changed_reads(
    controller: Controller,
    spec: JobSpec,
    earlier: Sequence[Job],
    maker: Job,
    files: Mapping[str, Entry],
    results: set[str],
) -> str:
    """A job that went on from a checkpoint need not open again all that has gone into it."""
    alike = [job for job in earlier if Recipe.of(job.spec) == Recipe.of(spec)]
    changed = {path for path, entry in files.items() if entry.ctime_ns / 1e9 > maker.times["accepted"]}
    opened: dict[str, Sequence[int] | None] = {}
    used = _named(spec).among(changed)
    for job in alike:
        seen = Observation.beside(controller.home.log_path(job.id))
        opened |= seen.opened if job is maker else dict.fromkeys(seen.opened.keys() - opened.keys())
        listed = set(seen.listed) - {""}  # Python lists its script's folder
        used |= {p for p in changed if os.path.dirname(p) in listed or (seen.gap and is_program(p, ""))}
    used |= changed.intersection(map(source_of, opened))
    paths = [path for path in used - results if list(files[path][2:4]) != opened.get(path)]
    return f"{some(paths)} changed" if paths else ""
