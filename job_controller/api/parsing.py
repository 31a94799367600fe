"""From the bytes of a request to a job that may be submitted."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from job_controller.api.models import JobRequest
from job_controller.config.cluster_folders import asked_folders, objection
from job_controller.config.file import Config
from job_controller.config.step_options import third_party_options
from job_controller.core.admission import no_image
from job_controller.core.jobs import JobSpec
from job_controller.errors import ControllerError, Forbidden
from job_controller_agent.files.wording import first_few

SIZE_LIMIT = 16 * 1024 * 1024
NESTING_LIMIT = 32
VALUE_LIMIT = 10_000
_SHOWN = 10

Review = Callable[[JobSpec], Sequence[str]]


def parse_job(body: bytes, config: Config, review: Review) -> tuple[JobSpec, list[str]]:
    """The job, and warnings for its log."""
    data = parse_json(body, "The request")
    if not isinstance(data, dict):
        raise ControllerError("The request must be a JSON object with the job's fields.")
    if data.get("conda"):
        raise Forbidden("`conda` is not for clients of the API, since a build runs code on the login node.")
    try:
        spec = JobRequest.model_validate(data).as_spec()
    except ValidationError as error:
        raise ControllerError(_explain(error)) from None
    others = {name: data.pop(name) for name in third_party_options(data)}
    spec = replace(spec, options={**spec.options, **others})
    _check_roots(spec.workspace, config.workspace_roots)
    # Before the backend is looked up, since a deployment knows better why one is missing.
    warnings = list(review(spec))
    spec = _within_allowances(spec, config)
    if unknown := [repr(name[:100]) for name in data if name not in JobRequest.model_fields]:
        warnings.insert(0, f"Unknown fields of the request are ignored: {first_few(unknown, _SHOWN)}.")
    return spec, warnings


def parse_json(text: bytes, what: str) -> Any:
    too_deep = f"{what} is nested more than {NESTING_LIMIT} levels deep. Flatten it."
    try:
        data = from_json(text, allow_inf_nan=False)
    except ValueError as error:
        problem = too_deep if "recursion limit" in str(error) else f"{what} is not valid JSON: {error}."
        raise ControllerError(problem) from None
    level, count = [data], 0
    for _ in range(NESTING_LIMIT + 1):
        nested = (item for item in level if isinstance(item, dict | list))
        groups = [item.values() if isinstance(item, dict) else item for item in nested]
        if not groups:
            return data
        count += sum(map(len, groups))
        if count > VALUE_LIMIT:
            raise ControllerError(f"{what} has more than {VALUE_LIMIT} values. Put such data in a file.")
        level = [item for group in groups for item in group]
    raise ControllerError(too_deep)


def _check_roots(workspace: str, roots: Sequence[Path]) -> None:
    """Before any check that would tell whether a folder outside the roots exists."""
    if "\0" in workspace or not os.path.isabs(workspace):
        raise ControllerError(f"workflow_workspace {workspace!r} must be an absolute path.")
    real = Path(os.path.realpath(workspace))
    if not any(real.is_relative_to(os.path.realpath(root)) for root in roots):
        raise Forbidden(
            f"workflow_workspace {workspace!r} is outside workspace_roots ({', '.join(map(str, roots))}). "
            "Use a folder in one of them, or add its root to the config."
        )


def _within_allowances(spec: JobSpec, config: Config) -> JobSpec:
    """What the backend allows to clients of the API."""
    # REANA's engines never send `setup`, so an empty image from them is a mistake.
    if not spec.image and "setup" not in spec.options:
        raise no_image(spec.image)
    name = config.backend_name(spec.backend)
    if not spec.image and not config.backends[name].allow_no_container:
        raise Forbidden(
            f"The backend {name!r} runs no step without a container for clients of the API. "
            "Name an image, or ask the admin to set allow_no_container."
        )
    allowed = tuple(config.backends[name].allow_cluster_folders)
    for folder in asked_folders(spec.options):
        if reason := objection(folder, allowed):
            raise Forbidden(
                f"The backend {name!r} does not give clients of the API the folder {folder}. {reason}"
            )
    # Only the machine that runs the step can follow symlinks, so the limit goes along.
    return replace(spec, allowed_folders=allowed)


def _explain(error: ValidationError) -> str:
    problems = []
    for problem in error.errors(include_input=False):
        field = ".".join(str(part)[:100] for part in problem["loc"])
        problems.append(f"{field}: {problem['msg'].removeprefix('Value error, ')}")
    return f"{first_few(problems, _SHOWN, separator='; ')}."
