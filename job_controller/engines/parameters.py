"""A workflow's parameters: from files, and from the command line.

A value such as 2.50 stays Unquoted text, which is what a shell template gets. An engine whose language
computes with parameters turns them into numbers.
"""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import yaml

from job_controller.config.yaml_models import Warn
from job_controller.config.yaml_reader import Node, Unquoted, parse_yaml, spelled_like, suggestion
from job_controller.errors import ControllerError


class Argument(Unquoted):
    """From -p. People mean ten by 010 there, and a number by 1e3, which YAML 1.1 does not."""

    __slots__ = ()


def with_texts(data: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(data, dict):
        return {key: with_texts(item, change) for key, item in data.items()}
    if isinstance(data, list):
        return [with_texts(item, change) for item in data]
    return change(data) if isinstance(data, str) else data


def as_value(text: Any) -> Any:
    """What REANA, Yadage and Snakemake read Unquoted text as, which is PyYAML's answer. A date stays text."""
    if not isinstance(text, Unquoted):
        return text
    for kind in (int, float) if isinstance(text, Argument) else ():
        with suppress(ValueError):
            if math.isfinite(number := kind(text)):
                return number
    with suppress(yaml.YAMLError, ValueError):
        if isinstance(value := yaml.safe_load(str(text)), int | float | None):
            return value
    return str(text)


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
    """It takes the type of the value that it replaces, if it can be read as that."""
    if isinstance(default, list | dict):
        value = parse_yaml(text.encode(), f"-p {name}").data()
        if type(value) is not type(default):
            example = "[a, b]" if isinstance(default, list) else "{a: b}"
            raise ControllerError(f"-p {name}: {text!r} has the wrong form. Write -p '{name}={example}'.")
        return value
    if default is None and text.startswith("[") and text.endswith("]"):
        return parse_yaml(text.encode(), f"-p {name}").data()
    default = as_value(default)
    if isinstance(default, str) or not re.fullmatch(r"[-+.]?\w[\w.+-]{0,100}", text, re.ASCII):
        return text
    value = as_value(Argument(text))
    if default is None:
        # With nothing to go by, only two words are taken for booleans: NO may be a country.
        is_word = text.isalpha() and text.lower() not in ("true", "false")
        return text if is_word else Argument(text)
    if value is None or isinstance(value, str) or isinstance(value, bool) != isinstance(default, bool):
        return text
    return value if isinstance(value, bool) or str(value) == text else Argument(text)
