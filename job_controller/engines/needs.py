"""Reads a step's backend and options."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from job_controller.config.step_options import OwnStepOptions, read_options, third_party_options
from job_controller.config.yaml_reader import Node
from job_controller.engines.interface import Needs


def option_keys(typed: Iterable[str]) -> list[str]:
    """The options that a step with these keys can have."""
    return ["compute_backend", *OwnStepOptions.model_fields, *third_party_options(typed)]


def with_shared(own: Mapping[str, Node], shared: Mapping[str, Node]) -> dict[str, Node]:
    """A step's own entries replace the workflow's, but their folders and secrets add up."""
    entries = {**shared, **own}
    for key in {"cluster_folders", "secrets"} & own.keys() & shared.keys():
        entries[key] = Node(shared[key].as_list(key) + own[key].as_list(key), own[key].source, own[key].line)
    return entries


def read_needs(
    step: Node, image: str, entries: Mapping[str, Node], env: Mapping[str, str] | None = None
) -> Needs:
    """Entries that are no options are left alone."""
    keys = option_keys(entries)
    given = {key: node for key, node in entries.items() if key in keys and node.value is not None}
    backend = given.pop("compute_backend", None)
    return Needs(
        place=step.place,
        image=image,
        backend=backend.as_text("compute_backend") if backend else "",
        options=read_options(replace(step, value=given), "the step's options"),
        env=env or {},
    )
