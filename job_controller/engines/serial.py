"""Workflows of type `serial`: commands that run one after another."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from string import Template
from typing import Any

from job_controller.config.yaml_models import Warn, choice, filled_entries, known_entries, required
from job_controller.config.yaml_reader import Node, suggestion
from job_controller.engines.interface import (
    Engine,
    GivenFolder,
    Needs,
    Preview,
    Workflow,
    WorkflowSource,
    WorkflowStep,
)
from job_controller.engines.limits import Allowance, check_part
from job_controller.engines.needs import option_keys, read_needs, with_shared
from job_controller.errors import errors_at

# CACHE is accepted and does nothing, as in REANA.
OPTIONS = ("FROM", "TARGET", "CACHE")


def load(source: WorkflowSource) -> tuple["SerialWorkflow", dict[str, Any]]:
    return SerialWorkflow(source), {}


@dataclass(frozen=True)
class _Command:
    node: Node
    template: Template
    name: str
    stage: str
    label: str
    needs: Needs
    step: int


class SerialWorkflow(Workflow):
    def __init__(self, source: WorkflowSource) -> None:
        node, shared, warn = source.body(source.folder), source.shared, source.warn
        options = filled_entries(source.options, "options", OPTIONS, warn)
        entries = known_entries(node, "the workflow", ["steps"], warn)
        listed = required(entries, "steps", node, "the workflow")
        steps = enumerate(listed.as_list("steps"), 1)
        self._all = [command for number, step in steps for command in _commands(step, number, shared, warn)]
        if not self._all:
            raise listed.error("steps is empty. Add a step.")
        self._chosen = _chosen(self._all, options)
        self._commands = [self._all[number - 1] for number in self._chosen]
        self.left_out = [str(key) for key in range(1, len(self._all) + 1) if key not in self._chosen]
        self.needs = [command.needs for command in self._commands]
        self.used_parameters = {name for each in self._commands for name in each.template.get_identifiers()}
        self.definition = [
            [each.label, each.template.template, each.needs.image, each.needs.backend, each.needs.options]
            + ([each.needs.env] if each.needs.env else [])
            for each in self._commands
        ]

    def check(self, parameters: Mapping[str, Any], workspace: Path) -> None:
        for command in self._commands:
            for name in command.template.get_identifiers():
                if parameters.get(name) is None:
                    hint = suggestion(name, parameters) if parameters and name not in parameters else ""
                    raise command.node.error(
                        f"The parameter {name!r} has no value. Set it under inputs.parameters or with "
                        f"-p {name}=VALUE, or write $${name} if the shell's variable is meant. {hint}".strip()
                    )

    def texts(self, parameters: Mapping[str, Any]) -> Iterable[str]:
        allowance, sizes = Allowance(), {name: len(str(value)) for name, value in parameters.items()}
        for command in self._all:
            text = command.template.template
            uses = (found["named"] or found["braced"] for found in Template.pattern.finditer(text))
            size = len(text) + sum(sizes.get(name, 0) for name in uses)
            with errors_at(command.node.place):
                check_part(size, "The command")
                allowance.spend(size)
        return (command.template.safe_substitute(parameters) for command in self._all)

    def start(self, parameters: Mapping[str, Any], workspace: Path, given: GivenFolder = None) -> "_Engine":
        return _Engine(self.preview(parameters, workspace)[0])

    def preview(self, parameters: Mapping[str, Any], workspace: Path) -> Preview:
        steps = []
        for number, command in zip(self._chosen, self._commands, strict=True):
            text = command.template.safe_substitute(parameters)
            steps.append(
                WorkflowStep(
                    key=str(number),
                    label=command.label,
                    stage=command.stage,
                    name=command.name,
                    command=f"cd {shlex.quote(str(workspace))} && {text}",
                    pretty_command=text,
                    needs=command.needs,
                    read_by_engine=(),
                )
            )
        return steps, []


class _Engine(Engine):
    def __init__(self, steps: Sequence[WorkflowStep]) -> None:
        self._remaining = list(reversed(steps))
        self._busy = False

    def ready(self) -> Sequence[WorkflowStep]:
        if self._busy or not self._remaining:
            return []
        self._busy = True
        step = self._remaining.pop()
        return [replace(step, after=tuple(map(str, range(1, int(step.key)))))]

    def finished(self, step: WorkflowStep, published: Any = None) -> None:
        self._busy = False

    def waiting_stages(self) -> Sequence[str]:
        return [step.label for step in reversed(self._remaining)]


def _commands(node: Node, number: int, shared: Mapping[str, Node], warn: Warn) -> list[_Command]:
    what = f"step {number}"
    entries = known_entries(
        node, what, ["name", "environment", "env", "commands", *option_keys(node.as_mapping(what))], warn
    )
    name = entries["name"].as_text("name") if "name" in entries and entries["name"].value is not None else ""
    options = with_shared(entries, shared)
    variables = entries["env"].as_mapping("env") if "env" in entries else {}
    env = {name: value.as_text(f"env.{name}") for name, value in variables.items()}
    needs = read_needs(node, _image(node, options, what), options, env)
    listed = required(entries, "commands", node, what).as_list("commands")
    if not listed:
        raise entries["commands"].error("commands is empty. Add a command, or remove the step.")
    stage = name or what
    commands = []
    for position, command in enumerate(listed, 1):
        template = Template(command.as_text("A command"))
        if "\0" in template.template:
            raise command.error("The command holds a NUL. Remove it.")
        if not template.is_valid():
            warn(f"{command.place}: A '$' that starts no parameter is left to the shell. REANA needs '$$'.")
        label = f"{stage} ({position}/{len(listed)})" if len(listed) > 1 else stage
        commands.append(_Command(command, template, name, stage, label, needs, number))
    return commands


def _image(step: Node, entries: Mapping[str, Node], what: str) -> str:
    """None takes `setup` or `conda`, so that a slip does not run a step outside its container."""
    given = entries.get("environment")
    if given and given.value not in (None, ""):
        return given.as_text("environment")
    if "setup" not in entries and not ("conda" in entries and entries["conda"].value):
        raise (given or step).error(
            f"There is no value for 'environment' in {what}. "
            "Add one, or a `setup` or `conda` to run with no container."
        )
    return ""


def _chosen(commands: list[_Command], options: Mapping[str, Node]) -> range:
    """The numbers of the commands, counted from 1."""

    def position(option: str) -> list[int]:
        """Of the commands of the first step with that name, or of the one command with that label."""
        names = dict.fromkeys(name for each in commands for name in (each.stage, each.label))
        name = choice(options[option], option, list(names))
        named = {number: each for number, each in enumerate(commands, 1) if name in (each.stage, each.label)}
        return [number for number, each in named.items() if each.step == named[min(named)].step]

    first = position("FROM")[0] if "FROM" in options else 1
    last = position("TARGET")[-1] if "TARGET" in options else len(commands)
    if first > last:
        raise options["FROM"].error("The step in FROM comes after the one in TARGET. Swap them.")
    return range(first, last + 1)
