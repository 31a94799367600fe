"""Changes to Yadage's libraries, for the whole process, that make large workflows quick and repeatable."""

import json
from functools import cache, lru_cache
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


@cache
def apply() -> None:
    # Yadage compiles the same few expressions at each use, for 3 to 10 ms each time.
    jq.jq = lru_cache(1024)(jq.jq)
    jsonpath_rw.parse = lru_cache(1024)(jsonpath_rw.parse)
    datamodel.create = _Data
    # In the file system's own order, item 3 of a scatter would be another file on each backend.
    unsorted = glob2.glob
    glob2.glob = lambda *arguments, **options: sorted(unsorted(*arguments, **options))
