"""Loads a Yadage workflow, and finds the mistakes that would otherwise show only halfway through a run."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from string import Formatter
from typing import Any

import jq
import jsonpath_rw

from job_controller.config.cluster_folders import asked_folders
from job_controller.config.yaml_models import choice, filled_entries, known_entries, required
from job_controller.config.yaml_reader import Node, read_yaml, suggestion
from job_controller.engines.interface import GivenFolder, Needs, Preview, Workflow, WorkflowSource
from job_controller.engines.needs import option_keys, read_needs, with_shared
from job_controller.engines.parameters import read_parameters, with_texts
from job_controller.engines.paths import OWN_FOLDER, SAFE_IN_SHELL, relative_path
from job_controller.engines.yadage import schema
from job_controller.engines.yadage.engine import INIT, NEEDS, PLACE, YadageEngine
from job_controller.engines.yadage.numbers import with_numbers
from job_controller.engines.yadage.references import REMOTE, References
from job_controller.engines.yadage.templates import texts_in
from job_controller.engines.yadage.tuning import tuned
from job_controller.errors import ControllerError

_LEADING_NAME = re.compile(r"[A-Za-z_][\w-]*(?=$|[.\[])")
_OPTIONS = ("toplevel", "initdir", "initfiles", "accept_metadir")
_STEP_PARTS = ("process", "environment", "publisher")


@tuned()
def load(source: WorkflowSource) -> tuple["YadageWorkflow", dict[str, Any]]:
    folder, warn = source.folder, source.warn
    options = filled_entries(source.options, "options", _OPTIONS, warn)
    parameters: dict[str, Any] = {}
    for initfile in options["initfiles"].as_list("initfiles") if "initfiles" in options else []:
        parameters |= read_parameters(read_yaml(folder / initfile.as_text("An initfile"), initfile), warn)
    toplevel = folder
    if "toplevel" in options:
        name = options["toplevel"].as_text("toplevel")
        if name.startswith(REMOTE):
            raise options["toplevel"].error(f"{name} is not on this machine. Clone it, and name its folder.")
        toplevel = folder / name
    body = source.body(toplevel)
    initdir = relative_path(options["initdir"], "initdir") if "initdir" in options else "."
    completed = schema.completed(References(body, toplevel).written_out(body))
    return YadageWorkflow(completed, initdir, source), parameters


class YadageWorkflow(Workflow):
    cluster_glob: Callable[[str, str], list[str]]

    def __init__(self, node: Node, initdir: str, source: WorkflowSource) -> None:
        self._folder, self._shared, self._warn = source.folder, source.shared, source.warn
        self._initdir = initdir
        self.cluster_glob = lambda backend, pattern: [pattern]  # until a run sets it
        self.needs: list[Needs] = []
        self._texts: list[str] = []
        self.used_parameters: dict[str, Node] = {}
        self.definition = [node.data(), initdir, {key: value.data() for key, value in source.shared.items()}]
        self._check_workflow(node, is_top=True)
        self._annotated = with_numbers(node.data())

    def check(self, parameters: Mapping[str, Any], workspace: Path) -> None:
        if found := re.search(r"[{}\[\]*?]", str(workspace)):
            raise ControllerError(
                f"Yadage gives {found[0]!r} in a path a meaning, so {workspace} cannot be the workspace. "
                "Choose another with --workspace."
            )
        if not SAFE_IN_SHELL.fullmatch(str(workspace)):
            self._warn(
                f"Yadage puts {str(workspace)!r} into commands unquoted. Steps must quote their paths."
            )
        for name, node in self.used_parameters.items():
            if name not in parameters:
                hint = suggestion(name, parameters) if parameters else ""
                raise node.error(
                    f"The parameter {name!r} has no value. "
                    f"Set it under inputs.parameters or with -p {name}=VALUE. {hint}".strip()
                )
        self.preview(parameters, workspace)

    def preview(self, parameters: Mapping[str, Any], workspace: Path) -> Preview:
        # Unfolding writes nothing. Globs look for inputs, which are still beside the reana.yaml.
        folder = Path(os.path.realpath(self._folder))
        try:
            engine = self.start(parameters, folder)
            steps = [
                replace(step, pretty_command=step.pretty_command.replace(f"{folder}/", f"{workspace}/"))
                for step in engine.ready()
            ]
        except ControllerError:
            engine = self.start(parameters, workspace)
            steps = list(engine.ready())
        return steps, engine.waiting_stages()

    def texts(self, parameters: Mapping[str, Any]) -> Iterable[str]:
        values = texts_in([parameters.get(name) for name in self.used_parameters])
        return [*self._texts, *(f"'{os.path.join(self._initdir, value)}'" for value in values)]

    def start(
        self, parameters: Mapping[str, Any], workspace: Path, given: GivenFolder = None
    ) -> YadageEngine:
        lookup = given() if given else workspace
        parameters = with_texts(dict(parameters), self._on_cluster)
        return YadageEngine(self._annotated, self.needs, parameters, workspace, self._initdir, lookup)

    def _on_cluster(self, text: str) -> str | list[str]:
        """The files of a parameter that is a glob in a folder of the cluster. Any other stays as it is."""
        if not text.startswith("/") or not re.search(r"[*?]|\[.+\]", text):
            return text
        for needs in self.needs:
            if any(folder.holds(text) for folder in asked_folders(needs.options)):
                if not (paths := self.cluster_glob(needs.backend, text)):
                    raise ControllerError(f"Nothing on the cluster fits {text}. Correct that parameter.")
                return [path.replace("{", "{{").replace("}", "}}") for path in paths]
        return text

    def _check_workflow(self, node: Node, *, is_top: bool) -> None:
        stages = node.value["stages"].value
        if not stages:
            raise node.error("The workflow has no stages. Add one.")
        names = [INIT]
        for stage in stages:
            name = stage.value["name"]
            if name.value in (*names, "", ".", "..", "_meta", "_offset", "_values", OWN_FOLDER):
                raise name.error(f"The name {name.value!r} is taken. Give the stage another.")
            if "/" in name.value or not name.value.isprintable() or len(os.fsencode(name.value)) > 240:
                raise name.error(f"{name.value!r} cannot be the name of the stage's folder. Choose another.")
            names.append(name.value)
        waits_for = {stage.value["name"].value: self._dependencies(stage, names) for stage in stages}
        _check_order(waits_for, stages)
        for stage in stages:
            self._check_scheduler(stage.value["scheduler"], names, is_top)
            stage.value["scheduler"].value[PLACE] = Node.of(stage.place, "")

    def _dependencies(self, stage: Node, names: Collection[str]) -> set[str]:
        dependencies = stage.value["dependencies"]
        expressions = dependencies.value.setdefault("expressions", Node([], stage.source)).value
        if dependencies.value["dependency_type"].value != "jsonpath_ready":
            return set()
        return {_stage_named(expression, names) for expression in expressions} - {"", INIT}

    def _check_scheduler(self, node: Node, names: Collection[str], is_top: bool) -> None:
        entries, kind = node.value, node.value["scheduler_type"].value
        keys = None
        if kind == "jq-stage":
            required(entries, "bindings", node, "a jq-stage")
            _check_jq(entries["stepscript"])
            _check_jq(entries["postscript"])
        else:
            parameters = entries.setdefault("parameters", Node([], node.source)).value
            keys = [parameter.value["key"].value for parameter in parameters]
            for parameter in parameters:
                self._check_selection(parameter.value["value"], names, is_top)
        if kind == "multistep-stage" and keys is not None:
            _check_scatter(required(entries, "scatter", node, "a multistep-stage"), keys)
            if "batchsize" in entries and "partitionsize" in entries:
                raise entries["batchsize"].error(
                    "batchsize and partitionsize exclude each other. Remove one."
                )
        self._check_body(node, keys, ("step", "workflow", "cases"))

    def _check_selection(self, node: Node, names: Collection[str], is_top: bool) -> None:
        if not (isinstance(node.value, dict) and "expression_type" in node.value):
            self._texts += texts_in(node.data())
            return
        for key in ("stages", "steps", "step"):
            if key in node.value and _stage_named(node.value[key], names) == INIT and is_top:
                output = node.value.get("output")
                if output and output.value and _LEADING_NAME.fullmatch(str(output.value)):
                    self.used_parameters.setdefault(output.value, output)

    def _check_body(self, node: Node, keys: list[str] | None, allowed: tuple[str, ...]) -> None:
        entries = node.value
        if sum(key in entries for key in allowed) != 1:
            raise node.error(f"Give exactly one of these here: {', '.join(allowed)}.")
        if "step" in entries:
            self._check_step(entries["step"], keys)
        elif "workflow" in entries:
            self._check_workflow(entries["workflow"], is_top=False)
        else:
            for case in entries["cases"].as_list("cases"):
                case.as_mapping("A case")
                _check_jq(required(case.value, "if", case, "a case"))
                self._check_body(case, keys, ("step", "workflow"))

    def _check_step(self, node: Node, keys: list[str] | None) -> None:
        for part in _STEP_PARTS:
            kind = node.value[part].as_mapping(part).get(f"{part}_type")
            if kind and kind.value.startswith("manual"):
                raise kind.error(
                    f"{kind.value} needs a person to act, so no backend can run it. Use a command."
                )
        process, environment, publisher = (node.value[part].value for part in _STEP_PARTS)
        if "script" in publisher:
            _check_jq(publisher["script"])
        if not process or not environment or environment["environment_type"].value == "noop-env":
            return
        if "image" in environment and not environment["image"].value.strip():
            raise environment["image"].error(
                "image is empty. Name one, or use localproc-env for no container."
            )
        command = process.get("cmd") or process["script"]
        _check_template(command, keys)
        self._texts += texts_in([command.value, environment["envscript"].value])
        if environment["par_mounts"].value:
            self._warn(f"{environment['par_mounts'].place}: par_mounts is ignored, as in REANA.")
        resources: dict[str, Node] = {}
        for item in environment["resources"].value:
            if isinstance(item.value, dict):
                resources |= known_entries(item, "resources", option_keys(item.value), self._warn)
            else:
                self._warn(f"{item.place}: A resource that is not `key: value` is ignored, as in REANA.")
        env = {name: value.text or "" for name, value in environment["env"].value.items()}
        image, options = _image(environment), with_shared(resources, self._shared)
        node.value[NEEDS] = Node.of(len(self.needs), "")
        self.needs.append(read_needs(node.value["environment"], image, options, env))


def _image(environment: Mapping[str, Node]) -> str:
    if "image" not in environment:
        return ""
    name: str = environment["image"].value
    tag = environment["imagetag"].value
    is_whole = name.startswith("/") or name.endswith(".sif") or "@" in name
    has_tag = ":" in name.rpartition("/")[2]
    return name if is_whole or not tag or (has_tag and tag == "latest") else f"{name}:{tag}"


def _stage_named(query: Node, names: Collection[str]) -> str:
    """The stage that a JSONPath query begins with, if that is plain to see."""
    text = query.as_text("A stage's name")
    try:
        jsonpath_rw.parse(text)
    except Exception:  # the parser raises nothing more specific
        raise query.error(
            f"{text!r} is not a JSONPath. Name stages with letters, digits, '_' and '-', a letter first."
        ) from None
    found = _LEADING_NAME.match(text)
    if found and found[0] not in names:
        raise query.error(f"There is no stage {found[0]!r} in this workflow. {suggestion(found[0], names)}")
    return found[0] if found else ""


def _check_order(waits_for: dict[str, set[str]], stages: list[Node]) -> None:
    try:
        TopologicalSorter(waits_for).prepare()
    except CycleError as error:
        circle = error.args[1]
        stage = next(stage for stage in stages if stage.value["name"].value == circle[0])
        raise stage.error(
            f"These stages wait for each other: {', '.join(circle)}. Remove a dependency."
        ) from None


def _check_scatter(node: Node, keys: list[str]) -> None:
    method = required(node.value, "method", node, "scatter")
    node.value["method"] = Node.of(choice(method, "method", ["zip", "cartesian"]), "")
    scattered = required(node.value, "parameters", node, "scatter")
    if not scattered.value:
        raise scattered.error("There is nothing to scatter. Name a parameter.")
    for item in scattered.value:
        if item.value not in keys:
            raise item.error(f"The stage has no parameter {item.value!r}. {suggestion(item.value, keys)}")


def _check_template(node: Node, keys: list[str] | None) -> None:
    cure = "For the shell's own braces, write {{ and }}."
    try:
        fields = [field for _, field, _, _ in Formatter().parse(node.value) if field is not None]
    except ValueError as error:
        raise node.error(f"The command's braces do not fit: {error}. {cure}") from None
    for field in fields:
        name = re.split(r"[.\[]", field)[0]
        if keys is not None and name not in keys:
            raise node.error(
                f"The command uses {{{field}}}, which is not among the stage's parameters "
                f"({', '.join(keys) or 'none'}). Add it there. {cure}"
            )


def _check_jq(node: Node) -> None:
    try:
        jq.jq(node.as_text("A jq program"))
    except ValueError as error:
        raise node.error(f"Correct this jq program: {str(error).splitlines()[0]}") from None
