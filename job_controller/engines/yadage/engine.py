"""Unfolds a Yadage workflow with Yadage's stages and packtivity's handlers, without their polling loop."""

import base64
import hashlib
import json
import os
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from packtivity import datamodel
from packtivity.datamodels.purejson import PureJsonModel
from packtivity.statecontexts.posixfs_context import LocalFSState
from packtivity.syncbackends import build_job, packconfig, publish
from yadage.state_providers.localposix import LocalFSProvider
from yadage.wflow import YadageWorkflow

from job_controller.config.yaml_reader import read_yaml
from job_controller.engines.interface import Engine, Needs, WorkflowStep
from job_controller.engines.limits import Allowance, checked_size
from job_controller.engines.parameters import with_texts
from job_controller.engines.yadage import numbers, templates
from job_controller.engines.yadage.tuning import tuned
from job_controller.errors import ControllerError, errors_at

INIT = "init"
PLACE, NEEDS = "_place", "_needs"
"""Keys that the loader adds: a scheduler's file and line, and a step's number in the list of needs."""

_CURES = {
    "is not iterable": "Only a list can be scattered. Check the parameter, and that its glob matches files.",
    "AssertionError": "`step:` must select exactly one step. Use `stages:` for several.",
    "format string": "Write {{ and }} for braces that are meant as text.",
    "": "Check its parameters, and what the stages before it publish.",
}
# What a node asks its backend, for a proxy that holds the result.
_PUBLISHED = SimpleNamespace(ready=lambda _: True, successful=lambda _: True, result=lambda proxy: proxy[0])


class YadageEngine(Engine):
    @tuned()
    def __init__(
        self,
        definition: Any,
        needs: Sequence[Needs],
        parameters: Mapping[str, Any],
        workspace: Path,
        initdir: str,
        lookup: Path,
    ) -> None:
        """Parameters that are paths are looked up in `lookup`, which is the workspace or stands in for it."""
        self._needs = needs
        self._workspace = workspace
        self._lookup = lookup
        self._handlers = packconfig()
        self._allowance = Allowance()
        self._outputs = templates.Outputs()
        provider = LocalFSProvider(
            LocalFSState([str(workspace)]),
            ensure=False,
            init_states=[LocalFSState(readonly=[str(lookup / initdir)])],
        )
        self._graph = YadageWorkflow.createFromJSON(definition, provider)
        values = numbers.with_numbers(dict(parameters))
        self._graph.view().init(values, provider, discover=True, relative=True)
        self._waiting: dict[str, Any] = {}
        self._nodes_seen = 0
        self._running: dict[str, Any] = {}
        self._dependencies = _Dependencies(self._graph)
        self._unfinished: Counter[str] = Counter()
        """The waiting stages and unfinished steps under each stage. Spares most of Yadage's checks."""
        self._take_new_rules()

    @tuned()
    def ready(self) -> Sequence[WorkflowStep]:
        steps: list[WorkflowStep] = []
        grown = True
        while grown:
            grown = False
            for rule in list(self._waiting.values()):
                if self._is_blocked(rule):
                    continue
                place = rule.rule.stagespec.get(PLACE, "The parameters")
                with errors_at(f"{place}: The stage {rule.rule.name!r} cannot start"), _explained():
                    if not rule.applicable(self._graph) or _selects_running_step(rule.rule):
                        continue
                    grown = True
                    self._apply(rule)
                    steps += self._take_new_nodes(rule)
        return steps

    @tuned()
    def finished(self, step: WorkflowStep, published: Any = None) -> Any:
        with errors_at(f"The step {step.label} finished, but its publisher failed"), _explained():
            return self._publish(self._running.pop(step.key), published)

    def waiting_stages(self) -> Sequence[str]:
        paths = (f"{rule.offset}/{rule.rule.name}" for rule in self._waiting.values())
        return list(dict.fromkeys(map(_without_items, paths)))

    def _is_blocked(self, rule: Any) -> bool:
        dependencies = rule.rule.depspec
        return dependencies["dependency_type"] == "jsonpath_ready" and any(
            self._unfinished.get(f"{rule.offset}/{name}") for name in dependencies["expressions"]
        )

    def _count(self, offset: str, stage: str, change: int) -> None:
        parts = f"{offset}/{stage}".split("/")
        for length in range(2, len(parts) + 1, 2):
            self._unfinished["/".join(parts[:length])] += change

    def _apply(self, rule: Any) -> None:
        # A jq-stage writes into its definition, which the items of a scattered subworkflow share.
        if rule.rule.stagespec["scheduler_type"] == "jq-stage":
            rule.rule.stagespec = with_texts(rule.rule.stagespec, str)
        rule.rule.datamodel = _Counted(self._allowance, "The parameters", is_step=True)
        rule.apply(self._graph)
        self._graph.applied_rules.append(self._waiting.pop(rule.identifier))
        self._count(rule.offset, rule.rule.name, -1)
        self._take_new_rules()

    def _take_new_rules(self) -> None:
        # A stage with no dependencies may still select from init, so that goes first.
        for rule in sorted(self._graph.rules, key=lambda rule: rule.rule.name != INIT):
            self._waiting[rule.identifier] = rule
            self._count(rule.offset, rule.rule.name, +1)
        self._graph.rules.clear()

    def _take_new_nodes(self, rule: Any) -> Iterator[WorkflowStep]:
        dag = self._graph.dag
        first, self._nodes_seen = self._nodes_seen, len(dag)
        nodes = list(map(dag.getNode, islice(dag, first, None)))
        after = self._dependencies.of(rule, nodes)
        for node in nodes:
            self._dependencies.add(node, (_key(node),) if NEEDS in node.task.spec else after)
            self._count(node.task.metadata["wflow_offset"], node.task.metadata["wflow_stage"], +1)
            if NEEDS in node.task.spec:
                self._running[_key(node)] = node
                yield replace(self._step(node), after=after)
            else:
                self._publish(node)

    def _step(self, node: Any) -> WorkflowStep:
        task = node.task
        process, needs = task.spec["process"], self._needs[task.spec[NEEDS]]
        parameters, state = _parameters(task), task.state
        values = templates.with_lists_joined(parameters.json())
        templates.check_filled_size([process.get("cmd") or process["script"]], values, "The command")
        job = build_job(process, parameters, state, self._handlers)
        command = text = job.get("command", job.get("script"))
        if "script" in job:
            command = f"echo {base64.b64encode(os.fsencode(text)).decode()}|base64 -d|{job['interpreter']}"
        environment = task.spec["environment"]
        if environment["envscript"]:
            command = f"source {environment['envscript']} || exit\n{command}"
        if environment["workdir"]:
            templates.check_filled_size([environment["workdir"]], state.dirnames, "The workdir")
            folder = shlex.quote(state.contextualize_value(environment["workdir"]))
            command = f"cd {folder} || exit\n{command}"
        self._allowance.spend(len(command) + sum(map(len, needs.env.values())))
        workdir = os.path.relpath(state.readwrite[0], self._workspace)
        yaml_file = task.spec["publisher"].get("yamlfile")
        read = [self._workspace / workdir / yaml_file] if yaml_file else []
        return WorkflowStep(
            key=_key(node),
            label=workdir,
            stage=_without_items(_key(node)),
            name=node.name,
            command=command,
            pretty_command=text,
            needs=needs,
            workdir=workdir,
            read_by_engine=tuple(os.path.relpath(path, self._workspace) for path in read),
        )

    def _publish(self, node: Any, earlier: Any = None) -> Any:
        """A kept step publishes what it did before, since a later step may have taken its files."""
        task = node.task
        asked = json.dumps(numbers.as_json([task.spec["publisher"], task.parameters.json()]), sort_keys=True)
        source = hashlib.sha256(asked.encode()).hexdigest()
        is_known = earlier is not None and earlier.get("source", source) == source
        outputs = numbers.from_json(earlier["data"]) if is_known else self._run_publisher(task)
        if self._lookup != self._workspace and _key(node) == f"/{INIT}/0":
            outputs = with_texts(outputs, self._from_workspace)
        is_constant = task.spec["publisher"]["publisher_type"] == "constant-pub"
        may_be_authors = is_constant or task.metadata["wflow_stage"] == INIT
        data = self._outputs.escaped(outputs, may_be_authors=may_be_authors)
        node.resultproxy = [datamodel.create(data)]
        node.update_state(_PUBLISHED)
        self._count(task.metadata["wflow_offset"], task.metadata["wflow_stage"], -1)
        return {"source": source, "data": numbers.as_json(outputs)}

    def _from_workspace(self, text: str) -> str:
        if text.startswith("../") and os.path.exists(self._workspace / text):
            return f"{self._workspace}/{text}"
        return text.replace(str(self._lookup), str(self._workspace))

    def _run_publisher(self, task: Any) -> Any:
        publisher, model = task.spec["publisher"], _Counted(self._allowance, "The outputs")
        if publisher["publisher_type"] == "fromyaml-pub":
            written = read_yaml(Path(task.state.readwrite[0], publisher["yamlfile"]))
            return model.create(numbers.with_numbers(written.data())).json()
        parameters, state = _parameters(task), task.state
        values, patterns = parameters.json(), {}
        if publisher["publisher_type"] == "interpolated-pub":
            texts = templates.texts_in(publisher["publish"])
            templates.check_filled_size(texts, values, "The outputs", workdir=state.readwrite[0])
            if publisher["glob"]:
                patterns = templates.patterns_for_files(values)
                parameters = datamodel.create(with_texts(values, lambda t: patterns.get(t, t)))

        def with_names(text: str) -> str:
            """A glob that finds nothing is published as it is."""
            for name, pattern in patterns.items():
                text = text.replace(pattern, name)
            return text

        data = publish(publisher, parameters, state, self._handlers, model).json()
        return with_texts(data, with_names)


@dataclass(frozen=True)
class _Counted:
    """Takes the place of packtivity's `datamodel`, which copies each step's parameters and outputs."""

    allowance: Allowance
    what: str
    is_step: bool = False

    def create(self, data: Any, model: object = None) -> Any:
        if self.is_step:
            self.allowance.add_step()
        self.allowance.spend(checked_size(PureJsonModel(data).json(), self.what))
        return datamodel.create(data)


def _parameters(task: Any) -> Any:
    """With `{workdir}` filled in."""
    texts = templates.texts_in(task.parameters.json())
    templates.check_filled_size(texts, task.state.dirnames, "The parameters")
    return task.state.model(datamodel.create(task.parameters))


def _key(node: Any) -> str:
    """/stage/item/stage/item..."""
    return "{wflow_offset}/{wflow_stage}/{wflow_stage_node_idx}".format_map(node.task.metadata)


def _without_items(path: str) -> str:
    return "/".join(path.split("/")[1::2])


def _selects_running_step(stage: Any) -> bool:
    """Yadage lets a stage use the outputs of a step that is not among its dependencies."""
    parameters = stage.stagespec.get("parameters")
    for parameter in parameters if isinstance(parameters, list) else ():
        value = parameter["value"]
        if isinstance(value, dict) and value.get("expression_type") == "stage-output-selector":
            query = value.get("stages") or value.get("steps") or value["step"]
            if not all(node.successful() for node in stage.view.getSteps(query)):
                return True
    return False


@contextmanager
def _explained() -> Iterator[None]:
    """Yadage reports mistakes in a workflow with whatever exception comes up."""
    try:
        yield
    except ControllerError:
        raise
    except KeyError as error:
        raise ControllerError(
            f"there is nothing named {error}. Check the names of its parameters, "
            "and write {{ and }} for braces that are meant as text."
        ) from error
    except Exception as error:
        message = f"{type(error).__name__}: {str(error)[:1000]}".rstrip(":. ")
        cure = next(cure for sign, cure in _CURES.items() if sign in message)
        raise ControllerError(f"Yadage says {message}. {cure}") from error


class _Dependencies:
    """The steps that a stage depends on: those that it lists or takes outputs from, and its parents' too."""

    def __init__(self, graph: Any) -> None:
        self._graph = graph
        self._behind: dict[str, tuple[str, ...]] = {}
        self._of_stages: dict[str, tuple[str, ...]] = {}

    def add(self, node: Any, keys: tuple[str, ...]) -> None:
        """`keys` is the node's own, or for one that only publishes, those of the steps before it."""
        self._behind[node.identifier] = keys

    def of(self, rule: Any, nodes: Sequence[Any]) -> tuple[str, ...]:
        """For a rule that has just been applied, and has made these nodes."""
        view = self._graph.view(rule.offset)
        listed = [each for each in rule.rule.depspec["expressions"] if isinstance(each, str)]
        ids = [
            found
            for query in listed
            for match in view.query(query, view.steps)
            for found in _ids(match.value)
        ]
        ids += [reference.stepid for node in nodes for reference in node.task.inputs]
        inherited = self._of_stages.get(rule.offset.rpartition("/")[0], ())
        own = (key for each in dict.fromkeys(ids) for key in self._behind.get(each, ()))
        keys = tuple(dict.fromkeys((*inherited, *own)))
        self._of_stages[f"{rule.offset}/{rule.rule.name}"] = keys = inherited if keys == inherited else keys
        return keys


def _ids(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and "_nodeid" in value:
        yield value["_nodeid"]
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _ids(item)
