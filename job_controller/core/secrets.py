"""Secrets for steps. A job's spec has only their names; their values are never stored."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from job_controller.core.jobs import Job
from job_controller.errors import ControllerError

SHORTEST_HIDDEN = 4
"""A shorter value, such as `1`, would be found all over a text that never had it."""


@dataclass(frozen=True)
class Secrets:
    """For steps only: never to be put in a command line, a report or a log."""

    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """By name. Steps find them, read-only, in /etc/reana/secrets."""


def secret_values(names: Iterable[str], environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    names = list(dict.fromkeys(names))
    if missing := [name for name in names if name not in environment]:
        raise ControllerError(
            f"secrets: this process has no variable {', '.join(missing)}. Values of secrets are never "
            "stored, so export each before you start or resume the run."
        )
    return {name: environment[name] for name in names}


def with_names(text: str, values: Mapping[str, str], plain: Callable[[str], str] = str) -> str:
    """The text with "$NAME" in the place of each value, and `plain` applied to what is between them."""
    names = {value: name for name, value in values.items() if len(value) >= SHORTEST_HIDDEN}
    pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    parts = re.split(f"({pattern})", text) if names else [text]
    return "".join(f'"${names[part]}"' if odd % 2 else plain(part) for odd, part in enumerate(parts))


class HeldSecrets:
    """The values that live jobs were accepted with. A job of an earlier process gets today's."""

    def __init__(self) -> None:
        self._values: dict[str, Mapping[str, str]] = {}

    def hold(self, values: Mapping[str, Mapping[str, str]]) -> None:
        """By job id."""
        self._values.update(values)

    def of(self, job: Job) -> Mapping[str, str]:
        return self._values.get(job.id) or secret_values(job.spec.secrets)

    def drop_ended(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if job.state.is_final:
                self._values.pop(job.id, None)
