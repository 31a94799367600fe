"""One pass through a CWL workflow: takes jobs from cwltool, and gives it their outputs."""

import copy
import json
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cwltool.command_line_tool import ExpressionJob
from cwltool.process import Process, shortname
from cwltool.workflow import Workflow
from cwltool.workflow_job import WorkflowJob, WorkflowJobStep

from job_controller.core.jobs import Job
from job_controller.engines.cwl.documents import ToolJob, processes_in
from job_controller.engines.cwl.files import STEPS_FOLDER, Context, RunPaths
from job_controller.engines.cwl.messages import Messages, explained
from job_controller.engines.cwl.needs import job_needs
from job_controller.engines.cwl.outputs import deliver
from job_controller.engines.cwl.script import EXIT_CODE_FILE, Script
from job_controller.engines.interface import Bring, Engine, Needs, WorkflowStep
from job_controller.engines.limits import Allowance, check_part
from job_controller.errors import ControllerError

_LONGEST = 200
_CURE = "Correct the document or its inputs."


class Inputs(NamedTuple):
    job_order: Any
    files: Collection[Path]


def _asks_for_checksums(process: Process) -> bool:
    """In an expression, and not as a mere word."""
    return bool(re.search(r"""\.checksum\b|\[\W*checksum\W*\]""", json.dumps(process.tool, default=str)))


class CwlEngine(Engine):
    """cwltool never hears of a failed job, so the steps that wait for it never become ready."""

    def __init__(self, process: Process, inputs: Inputs, needs: Mapping[str, Needs], paths: RunPaths) -> None:
        """`needs` are by stage."""
        self._needs, self._paths, self._inputs = needs, paths, inputs
        self._context = Context(paths, top_label(process))
        # Only on demand, since it fetches and reads every result.
        self._context.compute_checksum = any(map(_asks_for_checksums, processes_in(process)))
        self._labels = Labels(self._context.name)
        self._context.workflow_job_step_name_callback = self._labels.next_for
        self._jobs = process.job(copy.deepcopy(inputs.job_order), self._conclude, self._context)
        self._allowance = Allowance()
        self._under_way: dict[str, ToolJob] = {}
        self._begun: set[str] = set()
        self._errors: list[str] = []
        self._keep_going = False
        self._outputs: Any = None
        self._is_complete = False

    def drive(self, wake: Callable[[], None], bring: Bring, *, keep_going: bool) -> None:
        self._paths.bring, self._paths.has_copies = bring, True
        self._keep_going = keep_going

    def ready(self) -> Sequence[WorkflowStep]:
        steps = []
        with explained("The workflow cannot go on", _CURE) as messages:
            while job := next(self._jobs, None):
                if isinstance(job, WorkflowJob):
                    self._labels.enter(job, self._context.label_of(job.outdir))
                elif isinstance(job, ExpressionJob):
                    self._evaluate(job, messages)
                else:
                    assert isinstance(job, ToolJob)
                    try:
                        steps.append(self._step(job))
                    except ControllerError as error:
                        self._errors.append(str(error))
        self._note(messages)
        if self._errors and not (self._keep_going and self._under_way):
            raise ControllerError(self._errors[0])
        return steps

    def finished(self, step: WorkflowStep, published: Any = None) -> None:
        """A kept step's outputs are read again, so that edits to the tool's `outputs` take effect."""
        job = self._under_way.pop(step.key)
        what = f"{step.needs.place}: The step {step.label} ran, but its outputs cannot be collected"
        cure = f"Correct the tool, or run the step again with --resume --rerun {step.label}."
        with explained(what, cure) as messages:
            code_file = Path(job.outdir).with_name(EXIT_CODE_FILE)
            outputs = job.collect_outputs(job.outdir, int(code_file.read_text()) if code_file.exists() else 0)
            assert job.output_callback
            job.output_callback(outputs, "success")
        self._note(messages)

    def failed(self, step: WorkflowStep, job: Job) -> bool:
        del self._under_way[step.key]
        return False

    def deliver(self, set_aside: Callable[[str], None]) -> None:
        if not self._is_complete:
            waiting = ", ".join(self.waiting_stages()) or "its outputs"
            raise ControllerError(f"The workflow ended without {waiting}. Check each step's `in` and `out`.")
        with explained("The workflow's outputs cannot be delivered", "Mend that, and use --resume."):
            deliver(self._outputs or {}, self._paths, self._inputs.files, set_aside)

    def waiting_stages(self) -> Sequence[str]:
        return [] if self._is_complete else [stage for stage in self._needs if stage not in self._begun]

    def _conclude(self, outputs: Any, status: str) -> None:
        self._outputs, self._is_complete = outputs, status == "success"

    def _note(self, messages: Messages) -> None:
        if messages.errors:
            causes = "\n".join(list(dict.fromkeys(messages.errors))[:3])
            self._errors.append(f"The workflow cannot go on:\n{causes}\n{_CURE}")

    def _evaluate(self, job: ExpressionJob, messages: Messages) -> None:
        """An ExpressionTool runs here, and cwltool logs its failure as a mere warning."""
        label, hand_on = self._labels.latest, job.output_callback

        def receive(outputs: Any, status: str) -> None:
            if status != "success":
                messages.errors.append(f"{label}: {messages.warnings[-1]}")
            elif hand_on:
                hand_on(outputs, status)

        job.output_callback = receive
        job.run(self._context)

    def _step(self, job: ToolJob) -> WorkflowStep:
        label = self._context.label_of(job.outdir)
        stage = self._labels.stage_of[label]
        with explained(f"{self._needs[stage].place}: The step {label} cannot be made", _CURE):
            script = Script(job, self._paths, has_image=bool(self._needs[stage].image))
            command, needs = script.text(), job_needs(self._needs[stage], job, script)
            reuse: Any = job.get_requirement("WorkReuse")[0] or {}
            is_reusable = bool(job.builder.do_eval(reuse.get("enableReuse", True)))
        check_part(len(command), f"The command of {label}")
        self._allowance.add_step()
        self._allowance.spend(len(command))
        self._under_way[label] = job
        self._begun.add(stage)
        folder = f"{STEPS_FOLDER}/{label}"
        return WorkflowStep(
            key=label,
            label=label,
            stage=stage,
            name=label.rpartition("/")[2],
            command=command,
            pretty_command=script.tool_command(),
            needs=needs,
            workdir=folder,
            is_reusable=is_reusable,
            reads=script.reads,
            writes=(str(self._paths.workspace / folder),),
            read_by_engine=(f"{folder}/{EXIT_CODE_FILE}", f"{folder}/out/cwl.output.json"),
        )


def folder_name(identifier: str) -> str:
    return re.sub(r"[^\w.-]|^[.-]", "_", shortname(identifier), flags=re.ASCII)[:_LONGEST] or "tool"


def top_label(process: Process) -> str:
    return "" if isinstance(process, Workflow) else folder_name(process.tool["id"].removesuffix(".cwl"))


def stages(process: Process, label: str) -> Iterator[tuple[str, Process]]:
    """Each tool that is a step somewhere, by the names of the steps that lead to it."""
    if isinstance(process, Workflow):
        for step, name in zip(process.steps, _step_names(process), strict=True):
            yield from stages(step.embedded_tool, posixpath.join(label, name))
    elif process.tool["class"] == "CommandLineTool":
        yield label, process


class Labels:
    """The same in every pass: cwltool starts a scatter's items in their order, so a count numbers them."""

    def __init__(self, top: str) -> None:
        self.stage_of = {top: top}
        self.latest = top or "The workflow"
        self._steps: dict[WorkflowJobStep, tuple[str, str]] = {}
        self._counts: Counter[str] = Counter()

    def enter(self, workflow: WorkflowJob, label: str) -> None:
        for step, name in zip(workflow.steps, _step_names(workflow.workflow), strict=True):
            self._steps[step] = (posixpath.join(label, name), posixpath.join(self.stage_of[label], name))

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
