"""The settings that say what steps ask of the scheduler: defaults, rules, caps, packing and retries."""

import math
import posixpath
import re
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field

from job_controller.backend import Section

_UNITS = {"K": 1 / 1024, "": 1, "M": 1, "G": 1024, "T": 1024**2}
_MEMORY = r"([0-9]{1,12}(?:\.[0-9]+)?) ?([KMGT]?)(?:(?<=[KMGT])I?B?)"


def like(pattern: str, cure: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII | re.IGNORECASE):
            raise ValueError(cure)
        return text

    return AfterValidator(check)


def _one_bind(text: str) -> str:
    if ",/" in text:
        raise ValueError("make each bind an item of the list, with no comma as in Apptainer's --bind")
    return ":".join(part if part.startswith("/") else part.lower() for part in text.split(":"))


def _within_workspace(text: str) -> str:
    path = posixpath.normpath(text)
    if not text or "\0" in text or path.startswith("/") or ".." in text.split("/"):
        raise ValueError("write a path from the workspace down, such as data or code/*.py")
    return path


TimeLimit = Annotated[
    str,
    like(
        r"(\d{1,5}-)?\d{1,9}(:\d{1,9}){0,2}|infinite|unlimited",
        "write minutes (90), hours:minutes:seconds (1:30:00) or days-hours (2-12)",
    ),
]
Memory = Annotated[str, like(f"{_MEMORY}|[0-9]{{1,12}}", "write it like 500M or 4G")]
Gpus = Annotated[str, like(r"([\w.-]+:)?\d{1,6}", "write a number, or type:number")]
Bind = Annotated[
    str,
    like(r"/[^\x00-\x1f:]*(:/[^\x00-\x1f:]*(:ro|:rw)?)?", "write /from, /from:/to or /from:/to:ro"),
    AfterValidator(_one_bind),
]
Input = Annotated[str, Field(max_length=4096), AfterValidator(_within_workspace)]
Count = Annotated[int, Field(ge=1, le=10**6)]


class Needs(Section):
    """A scheduler adds its own keys in a subclass."""

    gpu_option: ClassVar[str] = "(?!)"
    """A pattern for the `options` that ask for GPUs."""
    whole_job_option: ClassVar[str] = "(?!)"
    """For those that ask for memory or CPUs which do not grow with the steps in an allocation."""

    time: TimeLimit | None = Field(None, description="The time limit: minutes, H:MM:SS or DAYS-HOURS.")
    cpus: Count | None = Field(None, description="CPUs for each task.")
    memory: Memory | None = Field(None, description="For each node, such as 4G.")
    gpus: Gpus | None = Field(None, description="For each node: a number, or type:number.")
    nodes: Count | None = Field(None, description="Without `mpi`, the command runs on the first.")
    tasks: Count | None = Field(None, description="With `mpi`, the command runs once for each.")
    options: tuple[str, ...] = Field((), description="Further options for the scheduler.")

    @property
    def gpus_named(self) -> int:
        return int((self.gpus or "0").rpartition(":")[2])

    @property
    def gpu_count(self) -> int:
        """The least that it gets: an option that asks for some counts as one."""
        return self.gpus_named or int(any(re.match(self.gpu_option, option) for option in self.options))

    @property
    def unshareable_option(self) -> str:
        return next((option for option in self.options if re.match(self.whole_job_option, option)), "")


class CarriedNeeds(Needs):
    """For a scheduler that can carry files."""

    inputs: tuple[Input, ...] = Field(
        (), description="Paths or globs. Only these files and the workdir are carried to the node."
    )


class Rule(Needs):
    match: str = Field(description="A glob for step names. A rule takes all keys that say what a step needs.")


class Caps(Section):
    time: TimeLimit | None = Field(None, description="The longest time limit.")
    cpus: Count | None = Field(None, description="The most CPUs for each task.")
    memory: Memory | None = Field(None, description="The most memory for each node.")
    gpus: int | None = Field(None, ge=0, description="The most GPUs for each node.")
    nodes: Count | None = Field(None, description="The most nodes.")
    tasks: Count | None = Field(None, description="The most tasks.")


class Packing(Section):
    allocations: Count = Field(
        4, description="The most jobs for one batch of steps. With `linger`, for one workspace and shape."
    )
    steps_at_once: Count = Field(
        8, description="In each allocation, which asks for so many steps' resources."
    )
    time: TimeLimit = Field("30", description="The time limit of an allocation.")
    longest_step: float = Field(300, ge=0, description="No step starts with fewer seconds than this left.")
    linger: float = Field(
        0, ge=0, le=86400, description="Seconds that an idle allocation waits for later steps."
    )


class Retries(Section):
    after: tuple[Literal["node_failure", "preemption", "memory", "time"], ...] = Field(
        ("node_failure", "preemption"), description="The ends after which a step is run again."
    )
    tries: int = Field(3, ge=1, le=100, description="In all, the first one included.")
    factor: float = Field(2, ge=1, le=100, description="By how much the memory or time that ran out grows.")


def mebibytes(memory: str) -> int:
    match = re.fullmatch(_MEMORY, memory.upper())
    return math.ceil(float(match[1]) * _UNITS[match[2]]) if match else int(memory)


def clock(duration: int) -> str:
    return f"{duration // 3600}:{duration // 60 % 60:02}:{duration % 60:02}"


def seconds(time_limit: str) -> float:
    """A limit of 0 stands for none."""
    if not time_limit[0].isdigit():
        return math.inf
    days, _, clock = time_limit.rpartition("-")
    parts = [int(part) for part in clock.split(":")]
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    return (
        int(days or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
        or math.inf
    )
