"""What a step can ask of Slurm, and the options of sbatch that ask for it."""

import math
import re
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from job_controller_batch.needs import Needs, Rule, like, mebibytes

AskMemory = Literal["per-node", "per-cpu", "never"]

NAMES = re.compile(r"\w[\w.+@/-]*(,\w[\w.+@/-]*)*", re.ASCII)
_CONTROLLERS_OWN = "job-name output error input open-mode array chdir wrap wait parsable test-only".split()  # noqa: SIM905
_FLAGS = {
    "partition": "partition",
    "time": "time",
    "cpus": "cpus-per-task",
    "memory": "mem",
    "gpus": "gpus-per-node",
    "nodes": "nodes",
    "tasks": "ntasks",
    "account": "account",
    "qos": "qos",
    "constraint": "constraint",
    "reservation": "reservation",
}
# sbatch takes only one option of each row.
_RIVALS = {
    "memory": ("mem", "mem-per-cpu", "mem-per-gpu"),
    "cpus": ("cpus-per-task", "cpus-per-gpu"),
    "gpus": ("gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task", "gres"),
}


def _name(option: str) -> str:
    return option.partition("=")[0].removeprefix("--")


def _not_the_controllers(option: str) -> str:
    # sbatch also takes any beginning of an option's name.
    if any(reserved.startswith(_name(option)) for reserved in _CONTROLLERS_OWN):
        raise ValueError(f"--{_name(option)} is the controller's own; leave it out")
    return option


Names = Annotated[str, like(NAMES.pattern, "write a name, or several with commas between them")]
Constraint = Annotated[str, like(r"[\w\[(][\w.,&|*\[\]()=:+-]*", "write it as sbatch --constraint takes it")]
Option = Annotated[
    str,
    like(r"--[a-z][a-z-]*(=[ -~]*)?", "write each as --name or --name=value"),
    AfterValidator(_not_the_controllers),
]


class SlurmNeeds(Needs):
    partition: Names | None = Field(None, description="One partition, or several with commas.")
    account: Names | None = Field(None, description="For sbatch --account.")
    qos: Names | None = Field(None, description="For sbatch --qos.")
    constraint: Constraint | None = Field(None, description="For sbatch --constraint.")
    reservation: Names | None = Field(None, description="For sbatch --reservation.")
    options: tuple[Option, ...] = Field((), description="Further options of sbatch, each as --name=value.")


class SlurmRule(SlurmNeeds, Rule):
    pass


def sbatch_options(needs: Needs, ask_memory: AskMemory) -> list[str]:
    """Ours come last, so they win over a free option of the same name."""
    values, skipped = needs.model_dump(exclude_none=True), left_out(needs, ask_memory)
    if needs.memory:
        values["memory"] = _memory(needs, mebibytes(needs.memory), ask_memory)
    if not needs.gpu_count:
        values.pop("gpus", None)
    flags = _flags(ask_memory)
    ours = [
        f"--{flag}={values[name]}" for name, flag in flags.items() if name in values and name not in skipped
    ]
    return [*_without_overruled(needs.options), *ours]


def left_out(needs: Needs, ask_memory: AskMemory) -> dict[str, str]:
    flags, reasons = _flags(ask_memory), {}
    for option in _without_overruled(needs.options):
        need, flag = _rivalry(option)
        if need and getattr(needs, need) and flag != flags[need]:
            reasons[need] = f"the option {option} takes its place"
    if needs.memory and ask_memory == "never":
        reasons["memory"] = "the backend has `ask_memory: never`"
    return reasons


def _flags(ask_memory: AskMemory) -> dict[str, str]:
    return _FLAGS | {"memory": "mem-per-cpu"} if ask_memory == "per-cpu" else _FLAGS


def _memory(needs: Needs, for_the_node: int, ask_memory: AskMemory) -> str:
    if ask_memory != "per-cpu":
        return f"{for_the_node}M"
    # With several nodes, only one task is sure to be on the one that runs the command.
    tasks = (needs.tasks or 1) if needs.nodes == 1 else 1
    return f"{math.ceil(for_the_node / ((needs.cpus or 1) * tasks))}M"


def _without_overruled(options: Sequence[str]) -> list[str]:
    """A rule's or a step's option replaces an earlier one that it excludes."""
    rivalries = [_rivalry(option) for option in options]
    last_flag = dict(rivalries)
    return [
        option
        for option, (need, flag) in zip(options, rivalries, strict=True)
        # Among themselves, some options for GPUs do go together.
        if need == "gpus" or flag == last_flag[need]
    ]


def _rivalry(option: str) -> tuple[str, str]:
    """The need that the option is about, and its name in full. Empty if it has no rivals."""
    name = _name(option)
    if name == "gres" and "gpu" not in option:
        return "", ""
    found = [(need, flag) for need, flags in _RIVALS.items() for flag in flags if flag.startswith(name)]
    return found[0] if found else ("", "")
