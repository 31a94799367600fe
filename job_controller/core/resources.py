"""What a step needs, in words that fit any backend."""

from typing import TypedDict

RESOURCES = "resources"
"""The key of `JobSpec.options` under which an engine puts those that the workflow's language states."""


class Resources(TypedDict, total=False):
    """What is missing or 0 is left to the backend. Amounts may have fractions, which a backend rounds up."""

    cpus: float
    """For each task."""
    memory_mib: float
    """For each node, as are GPUs and disk."""
    seconds: float
    gpus: int
    gpu_type: str
    disk_mib: float
    nodes: int
    tasks: int


def as_options(resources: Resources) -> dict[str, object]:
    asked = {name: amount for name, amount in resources.items() if amount}
    return {RESOURCES: asked} if asked else {}
