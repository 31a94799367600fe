"""Stand-ins for functions that Yadage calls, which make large workflows quick, repeatable and bounded.

Yadage has no hook for them, so they are swapped in while our engine is at work, and only then.
pyproject.toml allows only the releases of Yadage and packtivity that the tests have run with.
"""

import math
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import glob2
import jq
import jsonpath_rw
import jsonpointer
from packtivity import datamodel
from packtivity.datamodels.purejson import PureJsonModel
from packtivity.handlers import publisher_handlers
from yadage.handlers import scheduler_handlers

from job_controller.engines.limits import check_step_count, checked_size
from job_controller.workspace.left_results.placeholders import leads_to_placeholder


class _Data(PureJsonModel):  # type: ignore[misc]
    """Like packtivity's default model, but that goes through all the data for each value that it sets."""

    def __init__(self, data: Any, model: object = None) -> None:
        super().__init__(_sorted_copy(PureJsonModel(data).json()))

    def jq(self, program: str, *arguments: Any, **options: Any) -> "_Data":
        if program == "." and not (arguments or options):
            return _Data(self)  # how every subworkflow gets its parameters
        return _Data(super().jq(program, *arguments, **options))

    def leafs(self) -> list[tuple[Any, Any]]:
        return [(jsonpointer.JsonPointer.from_parts(parts), leaf) for parts, leaf in _leaves(self.data, ())]

    def replace(self, path: Any, value: Any) -> None:
        self.data: Any = path.set(self.data, value) if path.parts else value


def _sorted_copy(data: Any) -> Any:
    """It shares the texts, however large they are."""
    if isinstance(data, dict):
        return {key: _sorted_copy(data[key]) for key in sorted(data)}
    return list(map(_sorted_copy, data)) if isinstance(data, list | tuple) else data


def _leaves(data: Any, parts: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    """As packtivity finds them with jq's `paths(scalars)`, which passes over null and false."""
    if isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from _leaves(item, (*parts, key))
    elif not parts or not (data is None or data is False):
        yield parts, data


_unsorted_glob = glob2.glob


def _sorted_glob(*arguments: Any, **options: Any) -> list[str]:
    """In the file system's own order, item 3 of a scatter would be another file on each backend."""
    # glob2 hands "[[]", the pattern for a bracket, to `re`, which warns of it.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return sorted(_unsorted_glob(*arguments, **options))


def _exists(path: str) -> bool:
    """Also a result that was left on a cluster. glob2 finds those as it is."""
    return os.path.exists(path) or leads_to_placeholder(path)


_unchecked_scatter = scheduler_handlers.scatter
_unchecked_input = scheduler_handlers.finalize_input


def _checked_scatter(parameters: dict[str, Any], scatter: dict[str, Any], *grouping: int | None) -> Any:
    if scatter["method"] == "cartesian":
        axes = (scheduler_handlers.groupmany(parameters[name], *grouping) for name in scatter["parameters"])
        check_step_count(math.prod(len(list(axis)) for axis in axes))
    return _unchecked_scatter(parameters, scatter, *grouping)


def _checked_input(*arguments: Any) -> Any:
    """Up to here, all uses of an output share one copy of it."""
    parameters, inputs = _unchecked_input(*arguments)
    checked_size(parameters, "The parameters")
    return parameters, inputs


_STAND_INS = (
    # Yadage compiles the same few expressions at each use, for 3 to 10 ms each time.
    (jq, "jq", lru_cache(1024)(jq.jq)),
    (jsonpath_rw, "parse", lru_cache(1024)(jsonpath_rw.parse)),
    (datamodel, "create", _Data),
    (glob2, "glob", _sorted_glob),
    (publisher_handlers, "os", SimpleNamespace(path=SimpleNamespace(**vars(os.path) | {"exists": _exists}))),
    (scheduler_handlers, "scatter", _checked_scatter),
    (scheduler_handlers, "finalize_input", _checked_input),
)
_swapping = threading.RLock()


@contextmanager
def tuned() -> Iterator[None]:
    """One thread at a time, so that none puts the originals back under another."""
    with _swapping:
        before = [(module, name, getattr(module, name)) for module, name, _ in _STAND_INS]
        try:
            for module, name, stand_in in _STAND_INS:
                setattr(module, name, stand_in)
            yield
        finally:
            for module, name, original in before:
                setattr(module, name, original)
