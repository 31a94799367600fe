"""Fills pydantic models from YAML nodes, guided by the models' types."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError

from job_controller.config.yaml_reader import Node, spelled_like, suggestion
from job_controller.errors import ControllerError

Model = TypeVar("Model", bound=BaseModel)
Warn = Callable[[str], None]
_FEW_KEYS = 8
_PLAIN_WORDS = {
    "int_parsing": "write a whole number",
    "float_parsing": "write a plain number such as 2 or 1.5, with no unit",
}


def known_entries(node: Node, what: str, known: Collection[str], warn: Warn | None = None) -> dict[str, Node]:
    """A mapping's entries under their proper keys. An unknown key is an error, unless there is `warn`."""
    entries: dict[str, Node] = {}
    for typed, inner in node.as_mapping(what).items():
        key = spelled_like(typed, known)
        if key is None:
            message = f"There is no key {typed!r} in {what}"
            if warn is None:
                raise inner.error(f"{message}. {suggestion(typed, known)}")
            warn(f"{inner.place}: {message}, so it is ignored. {suggestion(typed, known)}")
        elif key in entries:
            raise inner.error(f"The key {key!r} is already on line {entries[key].line}. Remove one of them.")
        else:
            entries[key] = inner
    return entries


def filled_entries(node: Node | None, what: str, known: Collection[str], warn: Warn) -> dict[str, Node]:
    """Of a section that may be missing, without those that are empty."""
    entries = known_entries(node, what, known, warn) if node else {}
    return {key: inner for key, inner in entries.items() if inner.value is not None}


def required(entries: Mapping[str, Node], key: str, parent: Node, what: str) -> Node:
    if key not in entries or entries[key].value is None:
        raise entries.get(key, parent).error(f"There is no value for {key!r} in {what}. Add one.")
    return entries[key]


def choice(node: Node, what: str, known: Collection[str]) -> str:
    text = node.as_text(what)
    found = spelled_like(text, known)
    if found is None:
        raise node.error(f"{what} cannot be {text!r}. {suggestion(text, known)}")
    return found


def build(model: type[Model], node: Node, what: str, folder: Path) -> Model:
    """Relative paths resolve from `folder`."""
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    if node.value is not None and node.text and len(fields) <= _FEW_KEYS:
        raise node.error(f"{what} must be a mapping, with keys among: {', '.join(fields)}.")
    entries = known_entries(node, what, fields)
    values = {}
    for key, field in fields.items():
        if field.is_required():
            required(entries, key, node, what)
        inner = entries.get(key)
        # A key with nothing after it asks for the default; `null` says none where that can be.
        if inner and (
            inner.value is not None or (inner.text != "" and NoneType in get_args(field.annotation))
        ):
            values[key] = _value(field.annotation, inner, key, folder)
        elif isinstance(field.default, Path):
            values[key] = Path(os.path.expanduser(field.default))
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise _explained(error, Node(entries, node.source, node.line), what) from None


def _value(annotation: Any, node: Node, what: str, folder: Path) -> Any:
    kinds = _alternatives(annotation)
    if (node.value is None and NoneType in kinds) or isinstance(node.value, BaseModel):
        return node.value
    kinds = [kind for kind in kinds if kind is not NoneType]
    kinds = [kind for kind in kinds if _shape(kind) is _shape(type(node.value))] or kinds
    if len(kinds) > 1 or kinds[0] in (Any, object):
        words = [word for kind in kinds for word in _words(kind)]
        if word := spelled_like(node.text or "", words):
            return word
        return _path(node, what, folder) if Path in kinds and node.text else node.data()
    kind, arguments = kinds[0], get_args(kinds[0])
    if isinstance(kind, type) and not arguments and issubclass(kind, BaseModel):
        return build(kind, node, what, folder)
    if _shape(kind) is dict:
        item = arguments[1] if arguments else Any
        return {key: _value(item, inner, key, folder) for key, inner in node.as_mapping(what).items()}
    if _shape(kind) is list:
        item = arguments[0] if len(set(arguments) - {...}) == 1 else Any
        return [_value(item, inner, f"an item of {what}", folder) for inner in node.as_list(what)]
    if kind is Path:
        return _path(node, what, folder)
    if words := _words(kind):
        return choice(node, what, words)
    if get_origin(kind) is Literal or (node.text is None and not isinstance(node.value, dict | list)):
        return node.data()
    return node.as_text(what)


def _path(node: Node, what: str, folder: Path) -> Path:
    text = node.as_text(what)
    if not text.strip() or "\0" in text:
        raise node.error(f"{what} is empty or holds a NUL. Give it a path.")
    expanded = os.path.expanduser(text)
    if expanded.startswith("~"):
        raise node.error(f"{what}: the home folder in {text!r} is not known. Write the path in full.")
    return Path(os.path.abspath(folder / expanded))


def _alternatives(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for option in get_args(annotation) for kind in _alternatives(option)]
    return [annotation]


def _shape(kind: Any) -> type | None:
    """dict, list, or None for a scalar."""
    origin = get_origin(kind) or kind
    if not isinstance(origin, type) or issubclass(origin, str | bytes):
        return None
    if issubclass(origin, Mapping | BaseModel):
        return dict
    return list if issubclass(origin, Sequence | Set) else None


def _words(kind: Any) -> list[str]:
    values = list(get_args(kind)) if get_origin(kind) is Literal else []
    return values if all(isinstance(value, str) for value in values) else []


def _explained(error: ValidationError, node: Node, what: str) -> ControllerError:
    first = error.errors()[0]
    for part in first["loc"]:
        if isinstance(node.value, dict) and part in node.value:
            node, what = node.value[part], str(part)
        elif isinstance(node.value, list) and isinstance(part, int) and part < len(node.value):
            node = node.value[part]
    problem = first["msg"].removeprefix("Value error, ").replace("Input should", "It should").rstrip(".")
    problem = _PLAIN_WORDS.get(first["type"], problem)
    if node.text is None:
        return node.error(f"In {what}: {problem}.")
    return node.error(f"{what} cannot be {node.text[:200]!r}: {problem}.")
