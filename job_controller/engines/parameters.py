"""A workflow's parameters: from files, and from the command line."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from job_controller.config.yaml_models import Warn
from job_controller.config.yaml_reader import Node, parse_yaml, spelled_like, suggestion
from job_controller.errors import ControllerError


def read_parameters(node: Node, warn: Warn) -> dict[str, Any]:
    entries = node.as_mapping("parameters")
    for name, entry in entries.items():
        if isinstance(entry.value, bool) and str(entry.text).capitalize() != str(entry.value):
            warn(
                f"{entry.place}: {name}: {entry.text} is read as {entry.value}. Put it in quotes to keep it."
            )
    return {name: entry.data() for name, entry in entries.items()}


def with_overrides(
    parameters: Mapping[str, Any], overrides: Sequence[str], used: Collection[str]
) -> dict[str, Any]:
    """`used` names what the workflow reads, whether it is declared or not."""
    merged = dict(parameters)
    known = list(dict.fromkeys([*parameters, *sorted(used)]))
    for override in overrides:
        typed, equals, text = override.partition("=")
        if not (typed and equals):
            raise ControllerError(f"-p {override!r} is not of the form KEY=VALUE. Write it as -p events=100.")
        name = spelled_like(typed, known)
        if name is None:
            raise ControllerError(f"-p: The workflow has no parameter {typed!r}. {suggestion(typed, known)}")
        if re.search("[\ud800-\udfff]", text):
            raise ControllerError(
                f"-p {name}: The value is not UTF-8. Convert it, or put it in an input file."
            )
        merged[name] = _value(name, text, parameters.get(name))
    return merged


def _value(name: str, text: str, default: Any) -> Any:
    """Text, unless it takes the place of a list, mapping, number or boolean and reads as one too."""
    if isinstance(default, list | dict):
        value = parse_yaml(text.encode(), f"-p {name}").data()
        if type(value) is not type(default):
            example = "[a, b]" if isinstance(default, list) else "{a: b}"
            raise ControllerError(f"-p {name}: {text!r} has the wrong form. Write -p '{name}={example}'.")
        return value
    if default is None and text.startswith("[") and text.endswith("]"):
        return parse_yaml(text.encode(), f"-p {name}").data()
    if isinstance(default, int | float) and re.fullmatch(r"-?\w[\w.+-]*", text, re.ASCII):
        value = parse_yaml(text.encode(), f"-p {name}").data()
        if value is not None and isinstance(value, bool) == isinstance(default, bool):
            return value
    return text
