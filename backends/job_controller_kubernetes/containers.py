"""Pieces of a container's spec."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files

from job_controller_kubernetes.api import Object


@dataclass(frozen=True)
class Mount:
    volume: str
    source: Object
    path: str
    options: Object = field(default_factory=dict)

    def in_pod(self) -> Object:
        return {"name": self.volume, **self.source}

    def in_container(self) -> Object:
        return {"name": self.volume, "mountPath": self.path, **self.options}


def verbatim(text: str) -> str:
    """In commands, arguments and variables, the kubelet expands `$(NAME)` and turns `$$` into `$`."""
    return text.replace("$", "$$")


def variables(values: Mapping[str, str]) -> list[Object]:
    return [{"name": name, "value": verbatim(value)} for name, value in values.items()]


@cache
def script(name: str) -> str:
    """A file of scripts/, ready for a container's command. Its comments would only swell each Job."""
    lines = (files("job_controller_kubernetes") / "scripts" / name).read_text().splitlines()
    return verbatim("".join(f"{line}\n" for line in lines if line and not line.lstrip().startswith("#")))
