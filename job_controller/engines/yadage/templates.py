"""Parameters and outputs on their way through Yadage.

It reads every text as a template for `str.format`. This keeps data out of that, and results small.
"""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from string import Formatter
from typing import Any

from job_controller.engines.limits import check_part
from job_controller.engines.parameters import with_texts

_MEANT_AS_TEMPLATE = re.compile(r"\{\{|\{(workdir|readdir\d+)\}")


def texts_in(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from texts_in(item)


class Outputs:
    """Doubles the braces in what a step publishes, since the step that takes it formats it once."""

    def __init__(self) -> None:
        self._with_braces: set[str] = set()

    def escaped(self, data: Any, *, may_be_authors: bool) -> Any:
        """A workflow's author can hand a template on to a later step, in a parameter or a constant."""

        def escape(text: str) -> str:
            if "{" not in text and "}" not in text:
                return text
            is_template = may_be_authors and _MEANT_AS_TEMPLATE.search(text)
            if is_template and text not in self._with_braces and not _names_a_file(text):
                return text
            self._with_braces.add(text)
            return text.replace("{", "{{").replace("}", "}}")

        return with_texts(data, escape)


def patterns_for_files(parameters: Any) -> dict[str, str]:
    """For each parameter that names a file such as `a[1]`, the glob that finds that very file."""
    patterns = {text: glob.escape(text) for text in texts_in(parameters)}
    return {text: pattern for text, pattern in patterns.items() if pattern != text and _names_a_file(text)}


def check_filled_size(templates: Iterable[str], values: Any, what: str, **more: str) -> None:
    """Fills them in as packtivity would, but stops at the limit."""
    named = {**values, **more} if isinstance(values, Mapping) else {"value": values, **more}
    measure = _Measure(what)
    for template in templates:
        try:
            measure.vformat(template, values if isinstance(values, list) else (), named)
        except (AttributeError, LookupError, TypeError, ValueError):
            continue  # Yadage stops at the same place, and reports it


def with_lists_joined(parameters: Any) -> Any:
    """As a command gets them."""

    def joined(value: Any) -> Any:
        return " ".join(map(str, value)) if isinstance(value, list) else value

    if isinstance(parameters, dict):
        return {name: joined(value) for name, value in parameters.items()}
    return list(map(joined, parameters)) if isinstance(parameters, list) else parameters


class _Measure(Formatter):
    def __init__(self, what: str) -> None:
        self._what = what
        self._size = 0

    def format_field(self, value: Any, format_spec: str) -> str:
        for width in re.findall(r"\d+", format_spec):
            check_part(int(width), self._what)
        text = format(value, format_spec)
        self._size += len(text)
        check_part(self._size, self._what)
        return text


def _names_a_file(text: str) -> bool:
    return os.path.isabs(text) and os.path.lexists(text)
