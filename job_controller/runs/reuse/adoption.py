"""Takes over a run of version 1, whose record holds no tries. What it does not say counts as unknown."""

from collections.abc import Sequence
from pathlib import Path

from job_controller.core.jobs import Job
from job_controller.core.states import State
from job_controller.runs.ignoring import is_litter
from job_controller.runs.reana_yaml import Analysis
from job_controller.runs.record import Record, RunFacts
from job_controller.runs.reuse.attribution import WriteAttribution
from job_controller.runs.reuse.history import History
from job_controller.runs.reuse.names import folders_above
from job_controller.runs.reuse.values import Effect, Listing, Recipe, Try, VisibleInputs


def adopt(
    run: RunFacts, jobs: Sequence[Job], record: Record, attribution: WriteAttribution, analysis: Analysis
) -> None:
    workspace, history = Path(run.workspace), attribution.history
    attribution.settle(run.inputs)
    published = record.published(run.id) if run.is_of(analysis) else {}
    inputs = Listing.of({path: c for path, c in run.inputs.items() if not is_litter(path)})
    # Version 1 counted serial steps from FROM.
    steps = analysis.workflow.preview(analysis.parameters, workspace)[0]
    keys = {(str(number), step.command): step.key for number, step in enumerate(steps, 1)}
    with history.saving():
        for job in {job.spec.key: job for job in jobs}.values():
            spec = job.spec
            history.put_try(
                Try(
                    key=keys.get((spec.key, spec.command), spec.key),
                    number=history.next_number(),
                    label=spec.workdir or spec.name or f"step {spec.key}",
                    stage="/".join(spec.key.split("/")[1::2]) or spec.name,
                    workdir=spec.workdir,
                    recipe=Recipe.of(spec),
                    visible=VisibleInputs(inputs),
                    job=job.id,
                    is_open=not job.state.is_final or job.progress.unfetched,
                    is_adopted=True,
                    published={"data": published[spec.key]} if spec.key in published else None,
                )
            )
        finished = {job.id for job in jobs if job.state is State.FINISHED}
        _guess_effects(history, run, finished)


def _guess_effects(history: History, run: RunFacts, finished: set[str]) -> None:
    """A step's folder is its own. Any other file may be that of any finished step that has no folder."""
    workdirs = {each.workdir: (key,) for key, each in history.tries.items() if each.workdir}
    serial = tuple(key for key, each in history.tries.items() if not each.workdir and each.job in finished)
    wrote: dict[tuple[str, ...], dict[str, str | None]] = {}
    for path, seen in history.seen.items():
        owners = next((workdirs[each] for each in (path, *folders_above(path)) if each in workdirs), serial)
        is_own_folder = run.workspace == str(Path(run.reana_yaml).parent) and owners is serial
        if owners and path not in run.inputs and not is_own_folder:
            wrote.setdefault(owners, {})[path] = seen.content
    for owners, files in wrote.items():
        history.put_effect(Effect(number=history.next_number(), owners=owners, wrote=files))
