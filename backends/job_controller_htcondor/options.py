"""What a step can ask of HTCondor, and the submit commands that ask for it."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from job_controller.backend import ControllerError
from job_controller_batch.needs import CarriedNeeds, Memory, Needs, Rule, like, mebibytes, seconds
from job_controller_htcondor import classads

# CERN's names for time limits, with their seconds.
FLAVOURS = {
    "espresso": 1200,
    "microcentury": 3600,
    "longlunch": 7200,
    "workday": 28800,
    "tomorrow": 86400,
    "testmatch": 259200,
    "nextweek": 604800,
}
_CONTROLLERS_OWN = re.compile(
    r"executable|arguments|args|input|output|error|std(in|out|err)|initial_?dir|iwd|universe|batch_name|queue"
    r"|(should_|when_to_)?transfer_\w+|stream_\w+|output_destination|preserve_relative_paths"
    r"|(container|docker)_image|container_target_dir|max_retries|retry_until|on_exit_\w+|checkpoint_exit_code"
    r"|periodic_\w+|log|want_graceful_removal|skip_filechecks|requirements|hold|noop_job|dollar|procid|jobcontroller\w*"
    r"|if|elif|else|endif|include|use",
    re.IGNORECASE,
)
_KIBIBYTES = {"K": 1, "M": 1 << 10, "G": 1 << 20, "T": 1 << 30}


def _command(option: str) -> str:
    name, _, value = (part.strip() for part in option.partition("="))
    if _CONTROLLERS_OWN.fullmatch(re.sub(r"^(\+|my\.)", "", name, flags=re.IGNORECASE)):
        raise ValueError(f"{name} is the controller's own, or has a setting; leave it out")
    if "$$" in value or value.endswith("\\"):
        raise ValueError('write a value with no "$$" in it, and no backslash at its end')
    return f"{name}={value}"


Expression = Annotated[str, Field(max_length=4096), AfterValidator(classads.checked_expression)]
Group = Annotated[str, like(r"\w[\w.@-]*", "write a name such as group_u_ATLAS.all")]
Option = Annotated[
    str,
    like(r"(\+|my\.)?[a-z_]\w* *=[ -~]*", "write each as `name = value` or `+Attribute = value`"),
    AfterValidator(_command),
]


class HTCondorNeeds(CarriedNeeds):
    disk: Memory | None = Field(None, description="Scratch space on the node, such as 20G.")
    accounting_group: Group | None = Field(None, description="For the attribute AccountingGroup.")
    requirements: Expression | None = Field(
        None, description="A ClassAd expression. The backend's own holds beside a rule's or a step's."
    )
    options: tuple[Option, ...] = Field((), description="Further submit commands, each as `name = value`.")


class HTCondorRule(HTCondorNeeds, Rule):
    pass


def clock(duration: int) -> str:
    return f"{duration // 3600}:{duration // 60 % 60:02}:{duration % 60:02}"


def _runtime(text: str) -> str:
    if re.fullmatch("[0-9]{1,9}", text):
        return clock(int(text))
    if text.lower() not in FLAVOURS:
        raise ValueError(f"write seconds, or one of {', '.join(FLAVOURS)}")
    return clock(FLAVOURS[text.lower()])


def _count(text: str) -> int:
    if not re.fullmatch("0*[1-9][0-9]{0,5}", text):
        raise ValueError("write a whole number from 1 to 999999")
    return int(text)


def _size(bare_unit: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if not (found := re.fullmatch("0*([1-9][0-9]{0,11}) ?(?:([KMGT])(?:I?B)?)?", text.upper())):
            raise ValueError(f"write it like 500M or 4G. A bare number is in {bare_unit}iB")
        return str(math.ceil(int(found[1]) * _KIBIBYTES[found[2] or bare_unit] / 1024))

    return read


# A step's fields under REANA's names, each with its need and its reader. Of two for one need, the later wins.
_FIELDS: Mapping[str, tuple[str, Callable[[str], Any]]] = {
    "c4p_cpu_cores": ("cpus", _count),
    "c4p_memory_limit": ("memory", _size("M")),
    "c4p_additional_requirements": ("requirements", classads.checked_expression),
    "htcondor_max_runtime": ("time", _runtime),
    "htcondor_request_cpus": ("cpus", _count),
    "htcondor_request_memory": ("memory", _size("M")),
    "htcondor_request_disk": ("disk", _size("K")),
    "htcondor_request_gpus": ("gpus", lambda text: _checked("gpus", text)),
    "htcondor_requirements": ("requirements", classads.checked_expression),
    "htcondor_accounting_group": ("accounting_group", str),
}


def _checked(need: str, text: str) -> str:
    try:
        HTCondorNeeds.model_validate({need: text})
    except ValueError:
        raise ValueError("write a number, or type:number") from None
    return text


def own_needs(fields: Mapping[str, Any]) -> dict[str, Any]:
    own = {"inputs": fields["htcondor_inputs"]} if fields.get("htcondor_inputs") else {}
    for field, (need, read) in _FIELDS.items():
        if text := str(fields.get(field) or "").strip():
            try:
                own[need] = read(text)
            except ValueError as error:
                raise ControllerError(f"{field} cannot be {text!r}: {error}.") from None
    return own


def submit_commands(needs: Needs, pools_requirements: str | None) -> list[str]:
    """Each as name=value. Ours come last, so they win over a free option of the same name."""
    assert isinstance(needs, HTCondorNeeds)
    commands: dict[str, str | int] = {}
    if needs.cpus or needs.tasks:
        commands["request_cpus"] = (needs.cpus or 1) * (needs.tasks or 1)
    for name, size in {"request_memory": needs.memory, "request_disk": needs.disk}.items():
        if size and mebibytes(size):
            commands[name] = f"{mebibytes(size)}M"
    if needs.gpus and needs.gpu_count:
        commands["request_gpus"] = needs.gpu_count
        if kind := needs.gpus.rpartition(":")[0]:
            commands["require_gpus"] = f'regexp({classads.string(kind)}, DeviceName, "i")'
    if needs.time and (limit := seconds(needs.time)) < 2**31:
        # Pools such as CERN's choose machines by these. states.HOLD_WHEN enforces the limit.
        commands["MY.MaxRuntime"] = int(limit)
        for flavour in (name for name, length in FLAVOURS.items() if length == limit):
            commands["MY.JobFlavour"] = classads.string(flavour)
    if needs.accounting_group:
        commands["MY.AccountingGroup"] = classads.string(needs.accounting_group)
    if wanted := dict.fromkeys(filter(None, (pools_requirements, needs.requirements))):
        commands["requirements"] = " && ".join(map(classads.expression, wanted))
    return [*needs.options, *(f"{name}={value}" for name, value in commands.items())]


def left_out(needs: Needs) -> dict[str, str]:
    reasons = {"nodes": "a job runs on one machine"} if (needs.nodes or 1) > 1 else {}
    if needs.memory and not mebibytes(needs.memory):
        reasons["memory"] = "it has no way to ask for all that a machine has"
    return reasons
