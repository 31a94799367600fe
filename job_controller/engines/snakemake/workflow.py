"""A reana.yaml with `type: snakemake`."""

import glob
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from job_controller.config.yaml_models import Warn, filled_entries
from job_controller.config.yaml_reader import Node, Unquoted, read_yaml
from job_controller.core.jobs import Job
from job_controller.engines.interface import (
    GivenFolder,
    Preview,
    SelfResumingWorkflow,
    StopJobs,
    WorkflowSource,
    WorkflowStep,
)
from job_controller.engines.parameters import as_value, with_texts
from job_controller.engines.paths import relative_path
from job_controller.engines.snakemake import OWN_FOLDER, unfit_version
from job_controller.engines.snakemake.earlier_jobs import EarlierJob, comparable
from job_controller.engines.snakemake.engine import (
    PlannedSteps,
    Remark,
    SnakemakeCall,
    SnakemakeEngine,
    SnakemakeProcess,
    describe_errors,
)
from job_controller.engines.snakemake.trial_folder import trial_folder

_NAMED_FILE = re.compile(
    r"^[ \t]*(include|snakefile|configfile|script|notebook|conda|wrapper)"
    r"""[ \t]*:\s*(["'])([^"'{}\n\0]+)\2""",
    re.M,
)
_BESIDE = {"conda": ".*", "wrapper": "/*"}
"""An environment's pin files and post-deploy script, and the files of a wrapper."""
_CONFIG_KEY = re.compile(r"""\bconfig(?:\[\s*["']|\.get\(\s*["'])([\w.-]+)["']|\{config\[([\w.-]+)\]""")
_KEY_IN_CONFIG = re.compile(r"""["']([\w.-]+)["']\s+(?:not\s+)?in\s+config\b""")
_TOP_KEY = re.compile(r"^([\w.-]+):", re.M)
# While this module loads, so that a missing Snakemake is reported as a missing extra.
_UNFIT = unfit_version()
_FILE_PARAMETER = "input"
_LINES_SHOWN = 20
_METHODS = ("conda", "apptainer", "env-modules")


class Sources(NamedTuple):
    texts: dict[str, str]
    """The Snakefile and those that it includes."""
    files: list[str]
    """Those, and the config files, scripts and environments that they name."""
    config_keys: set[str]


def read_sources(folder: Path, snakefile: str) -> Sources:
    """From the text, so names that its code computes are not found. Paths are relative, within `folder`."""
    sources, waiting = Sources({}, [snakefile], set()), [snakefile]
    while waiting:
        path = waiting.pop()
        text = sources.texts[path] = (folder / path).read_text("utf-8", errors="replace")
        sources.config_keys.update(map("".join, _CONFIG_KEY.findall(text)), _KEY_IN_CONFIG.findall(text))
        for directive, _, name in _NAMED_FILE.findall(text):
            start = "" if directive in ("configfile", "wrapper") else os.path.dirname(path)
            named = os.path.normpath(os.path.join(start, re.sub("^file:(//)?", "", name)))
            if directive in _BESIDE and not named.startswith(("/", "../")):
                pattern = glob.escape(re.sub(r"\.ya?ml$", "", named)) + _BESIDE[directive]
                beside = set(glob.glob(pattern, root_dir=folder)).difference(sources.files)
                sources.files.extend(each for each in sorted(beside) if os.path.isfile(folder / each))
            if named in sources.files or named.startswith(("/", "../")) or not os.path.isfile(folder / named):
                continue
            sources.files.append(named)
            if directive in ("include", "snakefile"):
                waiting.append(named)
            elif directive == "configfile":
                settings = (folder / named).read_text("utf-8-sig", "replace")
                sources.config_keys.update(_TOP_KEY.findall(settings))
    return sources


def load(source: WorkflowSource) -> tuple["SnakemakeWorkflow", dict[str, Any]]:
    if "file" not in source.entries:
        raise source.entries["specification"].error("Snakemake needs a Snakefile. Name it with `file`.")
    if _UNFIT:
        raise source.entries["type"].error(_UNFIT)
    return SnakemakeWorkflow(source), {}


def _deployment_methods(option: Node) -> list[str]:
    names = [name for node in option.as_list("sdm") for name in re.findall(r"[^\s,]+", node.as_text("sdm"))]
    if unknown := [name for name in names if name.lower() not in _METHODS]:
        raise option.error(f"sdm cannot be {unknown[0]!r}. Choose among {', '.join(_METHODS)}.")
    return [name.lower() for name in names]


def _warn_of_surprises(nodes: Iterable[Node], warn: Warn) -> None:
    """YAML 1.1 reads 010 as 8, 1:30 as 90 and 1e3 as text."""
    for node in nodes:
        if isinstance(node.value, dict | list):
            _warn_of_surprises(node.value.values() if isinstance(node.value, dict) else node.value, warn)
        elif isinstance(text := node.value, Unquoted):
            value = as_value(text)
            if isinstance(value, str) and re.fullmatch(r"[-+]?[0-9.]+[eE][-+]?[0-9]+", text):
                warn(f"{node.place}: Snakemake reads {text} as text. For a number, write it like 1.0e+3.")
            elif not isinstance(value, str) and re.match(r"[-+]?0[0-9]+$|.*:", text):
                warn(f"{node.place}: Snakemake reads {text} as {value}. Put it in quotes to keep it.")


class SnakemakeWorkflow(SelfResumingWorkflow):
    own_folder = OWN_FOLDER
    comparable = staticmethod(comparable)

    def __init__(self, source: WorkflowSource) -> None:
        self._folder, self._file = source.folder.resolve(), source.entries["file"]
        snakefile = relative_path(self._file, "file")
        try:
            self._sources = read_sources(self._folder, snakefile)
        except OSError as error:
            raise self._file.error(
                f"Cannot read {error.filename}: {error.strerror}. Check the path and its permissions."
            ) from None
        self._declared = source.parameters.as_mapping("parameters") if source.parameters else {}
        _warn_of_surprises(self._declared.values(), source.warn)
        named = filled_entries(source.entries.get("parameters"), "parameters", ("file",), source.warn)
        self._has_file_parameter = not named and _FILE_PARAMETER in self._declared
        config_file = self._declared[_FILE_PARAMETER] if self._has_file_parameter else named.get("file")
        config_files = [relative_path(config_file, "The file of parameters")] if config_file else []
        for path in config_files:
            self._sources.config_keys.update(read_yaml(self._folder / path, config_file).as_mapping(path))
        options = filled_entries(source.options, "options", ("TARGET", "report", "sdm"), source.warn)
        targets = options["TARGET"].as_list("TARGET") if "TARGET" in options else []
        words = [f"--snakefile={snakefile}"]
        if "report" in options:
            words += [f"--report={relative_path(options['report'], 'report')}", "--report-after-run"]
        if "sdm" in options and (methods := _deployment_methods(options["sdm"])):
            words += ["--sdm", *methods]
        self._call = SnakemakeCall(
            options=words,
            targets=[node.as_text("TARGET") for node in targets],
            config_files=config_files,
            shared={name: node.data() for name, node in source.shared.items()},
        )
        self.definition, self.used_parameters = self._sources.texts, self._sources.config_keys
        self._plan, self._planned_for = PlannedSteps(), ""

    def input_files(self, parameters: Mapping[str, Any]) -> Collection[Path]:
        paths = [*self._sources.files, *self._call_with(parameters).config_files]
        return [self._folder / path for path in paths]

    def texts(self, parameters: Mapping[str, Any]) -> Iterable[str]:
        return self._sources.texts.values()

    def preview(self, parameters: Mapping[str, Any], workspace: Path) -> Preview:
        plan = self._plan_for(self._call_with(parameters), workspace)
        return plan.steps, plan.later

    def reasons_to_run(
        self, parameters: Mapping[str, Any], workspace: Path, rerun: Sequence[str]
    ) -> Mapping[str, str]:
        return self._plan_for(replace(self._call_with(parameters), rerun=tuple(rerun)), workspace).reasons

    def take_over(
        self, jobs: Sequence[Job], rerun: Sequence[str], stop: StopJobs, say: Callable[[str], None]
    ) -> None:
        self._call = replace(self._call, rerun=rerun, earlier=[EarlierJob.of(job) for job in jobs])
        self._stop, self._say = stop, say

    def start(
        self, parameters: Mapping[str, Any], workspace: Path, given: GivenFolder = None
    ) -> SnakemakeEngine:
        return SnakemakeEngine(self._call_with(parameters), workspace, self._stop, self._say)

    def _call_with(self, parameters: Mapping[str, Any]) -> SnakemakeCall:
        values, config_files = dict(parameters), self._call.config_files
        if self._has_file_parameter:
            config_files = [relative_path(Node.of(values.pop(_FILE_PARAMETER), "-p input"), "input")]
        # Only Snakemake knows the default of one that just -p gives, so its type is guessed as there.
        # Its --config takes no name of one letter.
        undeclared = [name for name in values if name not in self._declared and name[1:]]
        typed = [f"{name}={values.pop(name)}" for name in undeclared if isinstance(values[name], str)]
        options = [*self._call.options, *(["--config", *typed] if typed else [])]
        config = with_texts(values, as_value)
        return replace(
            self._call, config_files=config_files, config=config, options=options, backends=self.backends
        )

    def _plan_for(self, call: SnakemakeCall, workspace: Path) -> PlannedSteps:
        if self._planned_for != (asked := repr((call, workspace))):
            with trial_folder(workspace, self._folder, self.inputs) as trial:
                plan = self._ask_snakemake(replace(call, only_plans=True), trial)
            plan.steps = [self._moved(step, str(trial), str(workspace)) for step in plan.steps]
            self._plan, self._planned_for = plan, asked
            self.needs = list({repr(step.needs): step.needs for step in plan.steps}.values())
        return self._plan

    def _ask_snakemake(self, call: SnakemakeCall, trial: Path) -> PlannedSteps:
        printed: list[str] = []
        with closing(SnakemakeProcess(call, trial, printed.append)) as process:
            messages = list(process.messages())
            exit_code = process.exit_code()
        if plans := [message for message in messages if isinstance(message, PlannedSteps)]:
            return plans[0]
        errors = [message.text for message in messages if isinstance(message, Remark) and message.is_error]
        text = describe_errors(errors or list(filter(None, ["\n".join(printed[-_LINES_SHOWN:])])), exit_code)
        cure = "Correct the workflow. It sees only the files that the reana.yaml lists under inputs."
        raise self._file.error(f"{text.replace(str(trial), str(self._folder))}\n{cure}")

    def _moved(self, step: WorkflowStep, trial: str, workspace: str) -> WorkflowStep:
        """As far as people and backends look at a step that is only planned."""
        place = step.needs.place.replace(trial, str(self._folder))
        needs = replace(step.needs, place=place, image=step.needs.image.replace(trial, workspace))
        return replace(step, needs=needs, pretty_command=step.pretty_command.replace(trial, workspace))
