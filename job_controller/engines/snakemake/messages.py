"""What a run and its Snakemake tell each other.

Snakemake has a process of its own, since it changes the working directory and runs the user's code.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from job_controller.engines.interface import WorkflowStep
from job_controller.engines.self_resuming import Clusters
from job_controller.engines.snakemake.earlier_jobs import EarlierJob


@dataclass(frozen=True, kw_only=True)
class SnakemakeCall:
    """The first message to Snakemake."""

    snakefile: str
    config_files: Sequence[str]
    config: Mapping[str, Any] = field(default_factory=dict)
    typed: Sequence[str] = ()
    """Texts for `--config`, which guesses their types."""
    shared: Mapping[str, Any]
    targets: Sequence[str]
    report: str
    sdm: Sequence[str] = ()
    clusters: Clusters | None = field(default=None, repr=False)
    only_plans: bool = False
    keep_going: bool = False
    rerun: Sequence[str] = ()
    earlier: Sequence[EarlierJob] = ()


class Ended(NamedTuple):
    """To Snakemake."""

    key: str
    failure: str
    only_clashed: bool = False


class WindUp(NamedTuple):
    """To Snakemake: no further step will run."""


class Order(NamedTuple):
    step: WorkflowStep
    earlier_job: str = ""
    """The id of the job that stands for it, if there is one."""


class Submit(NamedTuple):
    orders: Sequence[Order]


class Stop(NamedTuple):
    """From Snakemake, which waits for an answer on the same connection."""

    job_ids: Sequence[str]


class Remark(NamedTuple):
    text: str
    is_error: bool = False


@dataclass
class PlannedSteps:
    """The answer to a call that only plans."""

    steps: list[WorkflowStep] = field(default_factory=list)
    later: list[str] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)
    """By label, with the jobs that run on this machine."""
