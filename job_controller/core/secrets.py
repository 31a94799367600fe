"""Secrets for steps. A job's spec has only their names; their values are never stored."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from job_controller.core.jobs import Job
from job_controller.errors import ControllerError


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
