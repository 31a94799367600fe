"""What both ends of a call share: which functions can be called, and how values travel.

A message is one line of JSON, in which text and bytes stand as a file system would store them.
"""

import importlib
import json
import os
from collections.abc import Mapping
from typing import Any, Callable, Dict, Tuple, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

LONG = 3600
"""Seconds. Walking a mirror of millions of files takes this long on a busy file system."""
_PACKAGE = "job_controller_agent.login."
_BUILDERS: Dict[str, Any] = {"bytes": os.fsencode, "tuple": tuple, "set": set, "dict": dict}
_BUILDERS["paths"] = lambda text: os.fsencode(text).split(b"\0")


class Refusal(Exception):
    """Asking again would not help. Its text names the cause and the cure."""


OPERATIONS: Dict[Callable[..., Any], Tuple[str, float]] = {}


def operation(doing: str, seconds: float = 0) -> Callable[[Function], Function]:
    """`doing` completes "Cannot ..." in an error. It may take `seconds`, or longer if the settings say so."""

    def mark(function: Function) -> Function:
        OPERATIONS[function] = (doing, seconds)
        return function

    return mark


def name_of(thing: Any) -> str:
    return f"{thing.__module__}.{thing.__name__}"[len(_PACKAGE) :]


def named(name: str) -> Any:
    module, attribute = name.split(".")
    return getattr(importlib.import_module(_PACKAGE + module), attribute)


def encode(value: object) -> bytes:
    return os.fsencode(json.dumps(_tagged(value), ensure_ascii=False, separators=(",", ":"))) + b"\n"


def decode(line: bytes) -> Any:
    """Builds only plain values and this package's named tuples. Raises ValueError for anything else."""
    try:
        return json.loads(os.fsdecode(line), object_hook=_untagged)
    except (AttributeError, ImportError, RecursionError, TypeError) as error:
        raise ValueError(str(error)) from error


def as_text(data: bytes) -> str:
    """For people: it arrives with no bytes that are not UTF-8."""
    return os.fsdecode(data.decode(errors="replace").encode())


def _tagged(value: Any) -> Any:
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, bytes):
        return {"bytes": os.fsdecode(value)}
    if isinstance(value, Mapping):
        return {"dict": [[_tagged(key), _tagged(each)] for key, each in value.items()]}
    if type(value) is list and set(map(type, value)) == {bytes} and b"\0" not in b"".join(value):
        return {"paths": os.fsdecode(b"\0".join(value))}  # there may be very many
    items = [_tagged(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple" if type(value) is tuple else name_of(type(value)): items}
    return {"set": items} if isinstance(value, (set, frozenset)) else items


def _untagged(tagged: Dict[str, Any]) -> Any:
    [(tag, content)] = tagged.items()
    if tag not in _BUILDERS:
        kind = named(tag)
        if not issubclass(kind, tuple):
            raise ValueError(f"{tag} is no named tuple")
        _BUILDERS[tag] = lambda fields: kind(*fields)
    return _BUILDERS[tag](content)
