"""One backend's run of the workflow, and what it left."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from job_controller.engines.interface import WorkflowStep
from job_controller.engines.self_resuming import SelfResumingWorkflow
from job_controller.runs.comparison.trees import Fingerprint, Fingerprints, Scanner
from job_controller.runs.driver import Outcome
from job_controller.runs.endings import describe_failure
from job_controller.runs.interrupts import Interrupts
from job_controller.runs.runs import Run
from job_controller.workspace import paths

Changes = dict[bytes, Fingerprint | None]


@dataclass(frozen=True)
class Trial:
    name: str
    workspace: Path
    outcome: Outcome
    failure: str
    tree: Fingerprints
    results: dict[str, Changes]
    """By step's key: what its folder holds, or for a step that has none, what changed while it ran."""


def run_trial(name: str, run: Run, ignore: Sequence[str], interrupts: Interrupts) -> Trial:
    workflow = run.analysis.workflow
    own = [f"/{workflow.own_folder}"] if isinstance(workflow, SelfResumingWorkflow) else []
    scanner = Scanner(run.workspace.path, [*own, *ignore])
    results: dict[str, Changes] = {}
    seen: Fingerprints = {}

    def note_changes(step: WorkflowStep) -> None:
        # Such steps run one at a time.
        nonlocal seen
        if step.workdir is None and not step.writes:
            before, seen = seen, scanner.scan()
            results[step.key] = {path: seen.get(path) for path, _ in before.items() ^ seen.items()}

    outcome = run.execute(interrupts, note_changes)
    tree = {} if interrupts.exit_code else scanner.scan()
    owners = {os.fsencode(step.workdir): key for key, (step, _) in outcome.steps.items() if step.workdir}
    for key, (step, _) in outcome.steps.items():
        owners |= {os.fsencode(os.path.relpath(path, run.workspace.path)): key for path in step.writes}
    for path, entry in tree.items():
        if owner := next((owners[each] for each in (path, *paths.ancestors(path)) if each in owners), None):
            results.setdefault(owner, {})[path] = entry
    failure = "" if outcome.succeeded else describe_failure(run, outcome)
    return Trial(name, run.workspace.path, outcome, failure, tree, results)
