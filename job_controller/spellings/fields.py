"""REANA's names for backends, the fields of a step that are meant for one kind, and their quantities."""

import re
from collections.abc import Mapping
from decimal import Decimal
from string import ascii_letters
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from job_controller.core.resources import Resources
from job_controller.errors import ControllerError

REANA_NAMES = {
    "slurmcern": "slurm",
    "kubernetes": "kubernetes",
    "htcondorcern": "htcondor",
    "compute4punch": "htcondor",
}
OUR_TYPES = {"local", *REANA_NAMES.values()}
_LARGEST_NUMBER = 2**31 - 1

_NUMBER = r"[0-9]{1,20}(?:\.[0-9]{1,9})?|\.[0-9]{1,9}"
_CPU = re.compile(rf"{_NUMBER}|[0-9]{{1,20}}m")
_MEMORY = re.compile(rf"[0-9]{{1,20}}|({_NUMBER})(k|[KMGTPE]i?)")
_UNITS = {"": Decimal(1), "m": Decimal("0.001"), "k": Decimal(1000)} | {
    prefix + suffix: Decimal(base) ** power
    for power, prefix in enumerate("KMGTPE", 1)
    for suffix, base in (("", 1000), ("i", 1024))
}


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("must be one line of text, with no control characters")
    return text


def _no_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a whole number")
    return value


Line = Annotated[str, Field(max_length=4096), AfterValidator(_one_line)]
_Uid = Annotated[int, Field(ge=0, le=_LARGEST_NUMBER), BeforeValidator(_no_flag)]
_Amount = Annotated[Line, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
_Count = Annotated[int, Field(gt=0, le=_LARGEST_NUMBER), BeforeValidator(_no_flag)]


class BackendFields(BaseModel):
    kubernetes_uid: _Uid | None = None
    kubernetes_job_timeout: _Count | None = Field(None, description="In seconds.")
    kubernetes_cpu_request: Line = ""
    kubernetes_cpu_limit: Line = ""
    kubernetes_memory_request: Line = ""
    kubernetes_memory_limit: Line = ""

    slurm_partition: Line = ""
    slurm_time: Line = Field("", description="In the syntax of `sbatch --time`.")
    slurm_cpus: _Count | None = None
    slurm_memory: _Amount = Field("", description="For each node, such as `4G`.")
    slurm_gpus: _Amount = Field("", description="For each node: a number, or `type:number`.")
    slurm_nodes: _Count | None = None
    slurm_tasks: _Count | None = None
    slurm_account: Line = ""
    slurm_qos: Line = ""
    slurm_constraint: Line = ""
    slurm_reservation: Line = ""
    slurm_options: list[Line] = Field([], max_length=100, description="Each as `--name=value`.")

    htcondor_max_runtime: Line = ""
    htcondor_accounting_group: Line = ""
    htcondor_request_cpus: Line = ""
    htcondor_request_memory: Line = ""
    htcondor_request_disk: Line = ""
    htcondor_request_gpus: _Amount = Field("", description="A number, or `type:number`.")
    htcondor_requirements: Line = ""
    htcondor_inputs: list[Line] = Field(
        [], max_length=1000, description="Paths or globs in the workspace. Only these files are carried."
    )

    c4p_cpu_cores: Line = ""
    c4p_memory_limit: Line = ""
    c4p_additional_requirements: Line = ""


def reana_resources(options: Mapping[str, Any]) -> Resources:
    """REANA's workflows state CPUs and memory for Kubernetes, wherever they run.

    Elsewhere, CPUs are a reservation, like a request. Memory is a ceiling, like a limit.
    """

    def first(*names: str) -> float:
        for name in names:
            if text := str(options.get(f"kubernetes_{name}") or ""):
                try:
                    return float(amount(name, text))
                except ValueError as error:
                    raise ControllerError(f"kubernetes_{name}: {error}") from None
        return 0

    found = Resources()
    if cpus := first("cpu_request", "cpu_limit"):
        found["cpus"] = cpus
    if memory := first("memory_limit", "memory_request"):
        found["memory_mib"] = memory / 2**20
    return found


def amount(resource: str, text: str) -> Decimal:
    """Cores for a resource such as `cpu_limit`, bytes for one such as `memory_request`. Raises ValueError."""
    form, examples = (
        (_CPU, "2, 0.5 or 250m") if resource.startswith("cpu") else (_MEMORY, "512Mi, 4Gi or 1.5G")
    )
    number = text.rstrip(ascii_letters)
    if not (form.fullmatch(text) and Decimal(number)):
        raise ValueError(f"{text!r} is not a positive quantity. Write it like {examples}.")
    return Decimal(number) * _UNITS[text.removeprefix(number)]


def for_kubernetes(text: str) -> str:
    """REANA's K is Kubernetes' k."""
    return text[:-1] + "k" if text.endswith("K") else text
