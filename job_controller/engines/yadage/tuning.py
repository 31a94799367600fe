"""Stand-ins for four functions that Yadage calls, which make large workflows quick and repeatable.

Yadage has no hook for them, so they are swapped in while our engine is at work, and only then.
pyproject.toml allows only the releases of Yadage and packtivity that the tests have run with.
"""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import glob2
import jq
import jsonpath_rw
from packtivity import datamodel
from packtivity.datamodels.purejson import PureJsonModel


class _Data(PureJsonModel):  # type: ignore[misc]
    """Like packtivity's default model, but that goes through all the data for each value that it sets."""

    def __init__(self, data: Any, model: object = None) -> None:
        super().__init__(json.loads(json.dumps(PureJsonModel(data).json(), sort_keys=True)))

    def jq(self, program: str, *arguments: Any, **options: Any) -> "_Data":
        return _Data(super().jq(program, *arguments, **options))

    def replace(self, path: Any, value: Any) -> None:
        self.data: Any = path.set(self.data, value) if path.parts else value


_unsorted_glob = glob2.glob


def _sorted_glob(*arguments: Any, **options: Any) -> list[str]:
    """In the file system's own order, item 3 of a scatter would be another file on each backend."""
    return sorted(_unsorted_glob(*arguments, **options))


_STAND_INS = (
    # Yadage compiles the same few expressions at each use, for 3 to 10 ms each time.
    (jq, "jq", lru_cache(1024)(jq.jq)),
    (jsonpath_rw, "parse", lru_cache(1024)(jsonpath_rw.parse)),
    (datamodel, "create", _Data),
    (glob2, "glob", _sorted_glob),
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
