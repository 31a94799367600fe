"""Reads a scheduler's list of jobs, from rows of text or from JSON."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from job_controller_batch.scheduler import Answer, Listing, QueueEntry, token_in

TASKS = r"(?P<tasks>\d{1,9}(?:[-,]\d{1,9})*)"
"""For a row that stands for tasks of an array, such as 1-3,6."""
_MOST_TASKS = 1000
_NUMBER = re.compile("[0-9]{1,3}")


def read_rows(text: str, row: re.Pattern[str], read: Callable[[Mapping[str, str]], QueueEntry]) -> Listing:
    """`read` takes a row's groups. It leaves out the token and the task, which come from `name` and TASKS."""
    entries, other_lines, phases = [], [], set()
    values: dict[str, Any] = {}
    head = tail = ""
    for line in (found[0] for found in re.finditer("[^\r\n]+", text)):
        # An array's tasks come in a row, and mostly differ in their numbers alone.
        tasks = line[len(head) : len(line) - len(tail)]
        is_alike = head and line.startswith(head) and line.endswith(tail) and _NUMBER.fullmatch(tasks)
        if is_alike:
            entries.append(QueueEntry(**values, task=int(tasks)))
            continue
        head = token = ""
        if found := row.search(line):
            fields = found.groupdict("")
            tasks, token, entry = fields.pop("tasks", ""), token_in(fields["name"]), read(fields)
            phases.add(entry.phase)
            values = {name: getattr(entry, name) for name in QueueEntry.__slots__} | {"token": token}
            del values["task"]
            entries += [QueueEntry(**values, task=task) for task in _tasks(tasks) if token]
            if token and tasks:
                head, tail = line[: found.start("tasks")], line[found.end("tasks") :]
        if not token:
            other_lines.append(line)
    return Listing(entries, other_lines, phases)


def _tasks(ranges: str) -> Sequence[int | None]:
    if not ranges:
        return [None]
    bounds = [[int(number) for number in part.split("-")] for part in ranges.split(",")]
    return [task for part in bounds for task in range(part[0], min(part[-1] + 1, _MOST_TASKS))]


class Record(dict[str, Any]):
    """One job's attributes, by their names in lower case."""

    def number(self, name: str) -> int:
        value = self.get(name)
        return value if type(value) is int and value > 0 else 0

    def text(self, name: str) -> str:
        value = self.get(name)
        return " ".join(value.split())[:1000].rstrip(".") if isinstance(value, str) else ""


def read_records(answer: Answer, out_of_reach: str) -> list[Record] | None:
    """Of a JSON list, which may be missing if there are no jobs. None stands for a failure."""
    if answer.status != 0:
        return None
    if not answer.output.strip():
        return None if re.search(out_of_reach, answer.errors) else []
    # A site's script may print a banner first.
    start = re.search(r"^\[\s*[{\]]", answer.output, re.MULTILINE)
    try:
        found = json.loads(answer.output[start.start() if start else 0 :], strict=False)
    except (ValueError, RecursionError):
        return None
    if not isinstance(found, list) or not all(isinstance(each, dict) for each in found):
        return None
    return [Record({name.lower(): value for name, value in each.items()}) for each in found]
