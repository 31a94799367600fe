"""What one step asks of the scheduler and of its container. No I/O."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from pydantic import ValidationError

from job_controller.backend import ControllerError, Forbidden, JobSpec
from job_controller.staging import with_scripts
from job_controller.toolkit import RESOURCES, StepOptions, asked_folders, reana_resources
from job_controller_agent.files.globs import also_from
from job_controller_batch.needs import Caps, CarriedNeeds, Needs, Packing, clock, mebibytes, seconds
from job_controller_batch.scheduler import Scheduler
from job_controller_batch.settings import BatchSettings

_NOT_HONOURED = ("kerberos", "voms_proxy", "rucio", "kubernetes_uid")
MOVED = (
    "works in a private copy of the workspace at another path, which replaces the usual one in its command "
    "and variables, but not within files."
)
NO_CONTAINER = (
    "With container: none, the step runs in the node's own environment and not in its image. "
    f"It {MOVED} Secret files are in $JOB_CONTROLLER_SECRETS."
)


@dataclass(frozen=True)
class Request:
    """Steps with equal requests can share a submission."""

    needs: Needs
    is_packable: bool
    has_container: bool = True
    pool_image: str = ""
    """Set if the scheduler starts the container, since it takes one image for a submission."""
    inputs: tuple[str, ...] = field(default=(), compare=False)
    lingers: bool = False
    """It goes to an allocation that stays."""
    time_limit: float | None = None
    """In seconds, if one is set and `linger` is."""
    continues: bool = False


def request_for(settings: BatchSettings, spec: JobSpec, raised: Mapping[str, str] | None = None) -> Request:
    """Later ones win: defaults, REANA's resources, rules, the workflow's, the step's fields, a retry's."""
    scheduler = settings.scheduler
    kind, prefix = scheduler.needs, scheduler.field_prefix
    own = _as_needs(spec.options.get(RESOURCES, {}), scheduler) | scheduler.own_needs(spec.options)
    if spec.options.get(f"{prefix}options") and settings.caps:
        raise Forbidden(
            f"{prefix}options could get round this backend's caps. Ask its admin for a rule instead."
        )
    rules = [_given(rule, kind) for rule in settings.rules if fnmatchcase(spec.name, rule.match)]
    chosen = _given(settings, kind)
    for layer in (_as_needs(reana_resources(spec.options), scheduler), *rules, own, raised or {}):
        chosen = {**chosen, **layer, "options": (*chosen.get("options", ()), *layer.get("options", ()))}
    needs: Needs = kind.model_validate(chosen)
    lingering = settings.packing if settings.packing and settings.packing.linger else None
    time_limit = seconds(needs.time) if lingering and needs.time else None
    if settings.caps:
        needs = _capped(needs, settings.caps)
    if lingering:
        needs_own_time = time_limit is not None and time_limit >= seconds(lingering.time)
    else:
        needs_own_time = any("time" in layer for layer in (*rules, own))
    needs_own_job = needs.gpu_count or needs.unshareable_option or needs.nodes or needs.tasks
    continues = bool(spec.options.get("continue_from"))
    is_plain = not (needs_own_job or continues or spec.options.get("mpi") or needs_own_time or raised)
    has_container = bool(spec.image) and settings.container != "none"
    inputs: tuple[str, ...] = ()
    if isinstance(needs, CarriedNeeds):
        inputs, needs = needs.inputs, needs.model_copy(update={"inputs": ()})
    pool_image = spec.image if settings.pool_starts_container else ""
    return Request(
        needs,
        is_plain and settings.packing is not None,
        has_container,
        pool_image,
        inputs,
        lingers=is_plain and lingering is not None,
        time_limit=time_limit,
        continues=continues,
    )


def default_options(settings: BatchSettings, name: str, time: str | None = None) -> list[str]:
    """What the scheduler is told for a step of that name that asks for nothing."""
    needs = request_for(settings, JobSpec(name=name, workspace="/", image="", command="")).needs
    return settings.scheduler.options(needs.model_copy(update={"time": time or needs.time}))


def mounts_view(settings: BatchSettings, spec: JobSpec, needs: Needs) -> bool:
    """Whether a step with no container gets mounts of its own, which tasks that it starts would not see."""
    if spec.image or settings.container == "none" or (needs.nodes or 1) > 1 or (needs.tasks or 1) > 1:
        return False
    return not (spec.options.get("mpi") or _starts_tasks(settings, spec))


def _starts_tasks(settings: BatchSettings, spec: JobSpec) -> bool:
    program = settings.scheduler.node_job.TASK_PROGRAM
    return bool(program and re.search(rf"\b({program}|mpirun|mpiexec)\b", with_scripts(spec.script)))


def of_allocation(needs: Needs, packing: Packing, steps_at_once: int) -> Needs:
    grown: dict[str, Any] = {"time": packing.time, "cpus": (needs.cpus or 1) * steps_at_once}
    if needs.memory:
        grown["memory"] = str(mebibytes(needs.memory) * steps_at_once)
    return needs.model_copy(update=grown)


def mebibytes_asked(settings: BatchSettings, needs: Needs) -> int | None:
    if not needs.memory or "memory" in settings.scheduler.left_out(needs):
        return None
    return mebibytes(needs.memory)


def grown(settings: BatchSettings, name: str, amount: float, factor: float) -> str | None:
    """The next try's `memory` in MiB or `time` in minutes, or None if the cap leaves no room."""
    cap = getattr(settings.caps, name, None)
    limit = math.inf if not cap else mebibytes(cap) if name == "memory" else seconds(cap) // 60
    larger = min(math.ceil(amount * factor), limit)
    return str(int(larger)) if larger > amount else None


def continued_files(spec: JobSpec) -> tuple[str, ...]:
    return also_from(spec.workdir, spec.options.get("continue_from", ()))


def cvmfs_repositories(spec: JobSpec) -> list[str]:
    text = spec.options.get("cvmfs_mounts", "")
    try:
        StepOptions(cvmfs_mounts=text)
    except ValidationError:
        raise ControllerError(f"cvmfs_mounts {text!r} is no list such as ['atlas.cern.ch'].") from None
    return re.findall(r"""['"]([\w.-]+)['"]""", text)


def warnings(settings: BatchSettings, spec: JobSpec) -> list[str]:
    scheduler, request = settings.scheduler, request_for(settings, spec)
    needs = request.needs
    found = [
        f"`{name}` has no effect on {scheduler.name}: "
        "the step runs with the cluster account's identity and credentials."
        for name in _NOT_HONOURED
        if spec.options.get(name)
    ]
    found += [
        f"{scheduler.name} is not asked for {name}: {getattr(needs, name)}, since {reason}."
        for name, reason in scheduler.left_out(needs).items()
    ]
    if settings.packing and (request.time_limit or 0) >= seconds(settings.packing.time):
        found.append(
            f"The step is not packed, since its time limit ({needs.time}) is not below "
            f"packing.time ({settings.packing.time})."
        )
    if settings.packing and needs.unshareable_option:
        found.append(
            f"The step is not packed, since packed steps would share {needs.unshareable_option}. "
            "Ask with `memory` and `cpus` instead."
        )
    if settings.container == "none":
        found.append(NO_CONTAINER)
    elif request.pool_image and not mounts_view(settings, replace(spec, image=""), needs):
        found.append(f"The step asks for several tasks in the pool's container, so it {MOVED}")
    elif not spec.image and not mounts_view(settings, spec, needs):
        found.append(f"The step has no container and may start tasks, so it {MOVED}")
    if spec.confinement and request.pool_image:
        found.append("In the pool's own container, a CWL tool keeps the network and can write its inputs.")
    has_read_only = not all(folder.is_writable for folder in asked_folders(spec.options))
    if has_read_only and (settings.container == "none" or not spec.image):
        found.append("With no container, nothing keeps the step from writing in its cluster_folders.")
    if spec.options.get("mpi") and _starts_tasks(settings, spec):
        found.append("With `mpi`, the command itself runs once for each task, so it should start no tasks.")
    return found


def _given(needs: Needs, kind: type[Needs]) -> dict[str, Any]:
    return {name: value for name in kind.model_fields if (value := getattr(needs, name))}


def _as_needs(resources: Mapping[str, Any], scheduler: Scheduler) -> dict[str, Any]:
    """Without those that the scheduler has no word for."""
    whole = {name: math.ceil(amount) for name, amount in resources.items() if name != "gpu_type"}
    found: dict[str, Any] = {name.removesuffix("_mib"): amount for name, amount in whole.items()}
    if limit := found.pop("seconds", 0):
        found["time"] = clock(limit) if limit % 60 else limit // 60
    if "gpu_type" in resources:
        found["gpus"] = f"{resources['gpu_type']}:{found['gpus']}"
    known = scheduler.needs.model_fields
    return {need: scheduler.checked(need, need, value) for need, value in found.items() if need in known}


def _capped(needs: Needs, caps: Caps) -> Needs:
    def amount(name: str, value: str | int) -> float:
        if name == "time":
            return seconds(str(value))
        # A memory of 0 stands for all that the node has.
        return (mebibytes(str(value)) or math.inf) if name == "memory" else int(str(value).rpartition(":")[2])

    for name, cap in caps.model_dump(exclude_none=True).items():
        if (asked := getattr(needs, name)) and amount(name, asked) > amount(name, cap):
            raise Forbidden(
                f"The step asks for {name}: {asked}, and this backend allows {cap}. Ask for less."
            )
    # With no limit of its own, a step would get the queue's, which may be longer.
    return needs.model_copy(update={"time": needs.time or caps.time})
