"""Labels for jobs, which are the same in every pass whatever order the jobs end in."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from cwltool.process import Process, shortname
from cwltool.workflow import Workflow
from cwltool.workflow_job import WorkflowJob, WorkflowJobStep

_LONGEST = 200


def folder_name(identifier: str) -> str:
    return re.sub(r"[^\w.-]|^[.-]", "_", shortname(identifier), flags=re.ASCII)[:_LONGEST] or "tool"


def top_label(process: Process) -> str:
    return "" if isinstance(process, Workflow) else folder_name(process.tool["id"].removesuffix(".cwl"))


def stages(process: Process, label: str) -> Iterator[tuple[str, Process]]:
    """Each tool that is a step somewhere, by the names of the steps that lead to it."""
    if isinstance(process, Workflow):
        for step, name in zip(process.steps, _step_names(process), strict=True):
            yield from stages(step.embedded_tool, _joined(label, name))
    elif process.tool["class"] == "CommandLineTool":
        yield label, process


class Labels:
    """cwltool starts a scatter's items in their order, so counting them gives each its number."""

    def __init__(self, top: str) -> None:
        self.stage_of = {top: top}
        self.latest = top or "The workflow"
        self._steps: dict[WorkflowJobStep, tuple[str, str]] = {}
        self._counts: Counter[str] = Counter()

    def enter(self, workflow: WorkflowJob, label: str) -> None:
        for step, name in zip(workflow.steps, _step_names(workflow.workflow), strict=True):
            self._steps[step] = (_joined(label, name), _joined(self.stage_of[label], name))

    def next_for(self, step: WorkflowJobStep, inputs: Any) -> str:
        stem, stage = self._steps[step]
        label = f"{stem}_{self._counts[stem]}" if "scatter" in step.tool else stem
        self._counts[stem] += 1
        self.stage_of[label] = stage
        self.latest = label
        return label


def _step_names(workflow: Workflow) -> Sequence[str]:
    """No step is named like another, or like an item of another's scatter, even where case is ignored."""
    scattered = {folder_name(step.id).lower() for step in workflow.steps if "scatter" in step.tool}
    names: dict[str, str] = {}
    for step in workflow.steps:
        name = folder_name(step.id)
        while name.lower() in names or (
            (item := re.fullmatch(r"(.*)_\d+", name)) and item[1].lower() in scattered
        ):
            name += "_"
        names[name.lower()] = name
    return list(names.values())


def _joined(label: str, name: str) -> str:
    return f"{label}/{name}" if label else name
