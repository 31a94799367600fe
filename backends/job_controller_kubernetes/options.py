"""What a step asks of Kubernetes, checked against the caps and completed with the defaults.

The controller has checked the types of its options.
"""

import ast
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from job_controller.backend import ControllerError, Forbidden, JobSpec
from job_controller.toolkit import RESOURCES, amount, image_path, mapped_image
from job_controller_kubernetes.settings import KubernetesSettings, Resources

_UNDERSTOOD = {f"kubernetes_{name}" for name in (*Resources.model_fields, "uid", "job_timeout")}


@dataclass(frozen=True, kw_only=True)
class StepOptions:
    image: str
    resources: Mapping[str, str]
    timeout: int | None
    uid: int | None
    cvmfs_repositories: tuple[str, ...]


def step_options(spec: JobSpec, settings: KubernetesSettings) -> StepOptions:
    asked = {name: value for name, value in spec.options.items() if value not in (None, "")}
    asked = _from_resources(asked) | asked
    return StepOptions(
        image=_image(spec.image, settings),
        resources=_resources(asked, settings),
        timeout=_timeout(asked, settings),
        uid=_uid(asked, settings),
        cvmfs_repositories=_repositories(asked.get("cvmfs_mounts", ""), settings),
    )


def unused_options(spec: JobSpec) -> list[str]:
    unconfined = "On Kubernetes, a CWL tool keeps the network, can write its inputs, and has no ENTRYPOINT."
    return [unconfined] * bool(spec.confinement) + [
        f"{name} has no effect on Kubernetes."
        for name, value in spec.options.items()
        if value and (name == "unpacked_img" or (name.startswith("kubernetes_") and name not in _UNDERSTOOD))
    ]


def _from_resources(asked: Mapping[str, Any]) -> dict[str, Any]:
    """The workflow's own resources as fields, but none that would conflict with a field of the step."""
    resources, found = asked.get(RESOURCES, {}), dict[str, Any]()
    if cpus := resources.get("cpus"):
        found["cpu_request"] = f"{math.ceil(cpus * 1000)}m" if cpus % 1 else str(int(cpus))
    if memory := resources.get("memory_mib"):
        # Both, since a default for either one could conflict with the other.
        found["memory_request"] = found["memory_limit"] = f"{math.ceil(memory)}Mi"
    if seconds := resources.get("seconds"):
        found["job_timeout"] = math.ceil(seconds)
    for kind in ("cpu", "memory"):
        names = (f"{kind}_request", f"{kind}_limit")
        bounds = [str(asked.get(f"kubernetes_{name}", found.get(name, ""))) for name in names]
        with suppress(ValueError):  # one is missing, or is refused later
            if amount(kind, bounds[0]) > amount(kind, bounds[1]):
                found = {name: value for name, value in found.items() if name not in names}
    return {f"kubernetes_{name}": value for name, value in found.items()}


def _image(asked: str, settings: KubernetesSettings) -> str:
    image = mapped_image(asked, settings.image_map).removeprefix("docker://")
    if not image:
        raise ControllerError(
            "The step has no image, and Kubernetes runs only containers. "
            'Give it one, or name one for all such steps: image_map: {"": IMAGE}.'
        )
    if image.startswith(".") or image_path(image, ""):
        raise ControllerError(
            f"The image {image!r} is a path, and Kubernetes takes images from a registry only. "
            "Name one that is in a registry, or map this one in image_map."
        )
    return image


def _resources(asked: Mapping[str, Any], settings: KubernetesSettings) -> dict[str, str]:
    chosen: dict[str, str] = settings.resources.model_dump(exclude_none=True)
    for resource, cap in settings.max_resources:
        if (option := f"kubernetes_{resource}") not in asked:
            continue
        text = chosen[resource] = str(asked[option])
        try:
            wanted = amount(resource, text)
        except ValueError as error:
            raise ControllerError(f"{option}: {error}") from None
        if cap and wanted > amount(resource, cap):
            raise Forbidden(f"{option} is {text}, and the most allowed is {cap}. Ask for less.")
    for kind in ("cpu", "memory"):
        request, limit = chosen.get(f"{kind}_request"), chosen.get(f"{kind}_limit")
        if request and limit and amount(kind, request) > amount(kind, limit):
            raise ControllerError(
                f"The {kind} request ({request}) is above the {kind} limit ({limit}). "
                f"Lower kubernetes_{kind}_request or raise kubernetes_{kind}_limit."
            )
    return chosen


def _timeout(asked: Mapping[str, Any], settings: KubernetesSettings) -> int | None:
    seconds: int | None = asked.get("kubernetes_job_timeout")
    if seconds and settings.max_timeout and seconds > settings.max_timeout:
        # Not Forbidden: REANA answers 400 for this one cap.
        raise ControllerError(
            f"kubernetes_job_timeout is {seconds} s, and the most allowed is {settings.max_timeout} s. "
            "Ask for less."
        )
    return seconds or settings.timeout or settings.max_timeout


def _uid(asked: Mapping[str, Any], settings: KubernetesSettings) -> int | None:
    uid: int | None = asked.get("kubernetes_uid")
    if uid is not None and uid < settings.min_uid:
        raise Forbidden(
            f"kubernetes_uid is {uid}, and the lowest allowed is {settings.min_uid}. "
            "Choose a higher one, or leave it out."
        )
    return settings.uid if uid is None else uid


def _repositories(text: str, settings: KubernetesSettings) -> tuple[str, ...]:
    names = ast.literal_eval(text) if text.startswith("[") else []
    if names and not settings.cvmfs_claim:
        raise ControllerError(
            "The step asks for CVMFS, and the backend has no cvmfs_claim. "
            "Set it to a PersistentVolumeClaim that holds the repositories."
        )
    return tuple(dict.fromkeys(names))
