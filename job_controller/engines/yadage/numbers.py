"""Numbers that keep their spelling: jq gets 2.5, and a command gets 2.50."""

from typing import Any

from job_controller.engines.parameters import as_value, with_texts

_STORED = "$number"


class _Spelled:
    text: str

    def __repr__(self) -> str:
        return self.text

    def __format__(self, spec: str) -> str:
        return super().__format__(spec) if spec else self.text


class _Int(_Spelled, int):
    pass


class _Float(_Spelled, float):
    pass


def with_numbers(data: Any) -> Any:
    return with_texts(data, lambda text: _spelled(as_value(text), text))


def as_json(data: Any) -> Any:
    """For the record of a run, so that a resumed one builds the same commands."""
    if isinstance(data, _Spelled):
        return {_STORED: [data, data.text]}
    if isinstance(data, dict):
        return {key: as_json(item) for key, item in data.items()}
    return list(map(as_json, data)) if isinstance(data, list) else data


def from_json(data: Any) -> Any:
    if isinstance(data, dict):
        return _spelled(*data[_STORED]) if _STORED in data else {k: from_json(v) for k, v in data.items()}
    return list(map(from_json, data)) if isinstance(data, list) else data


def _spelled(value: Any, text: str) -> Any:
    if isinstance(value, bool) or not isinstance(value, int | float) or str(value) == text:
        return value
    number = _Int(value) if isinstance(value, int) else _Float(value)
    number.text = str(text)
    return number
