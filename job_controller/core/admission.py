"""The checks that every job passes before it is accepted, whoever submits it."""

import os
import re
from collections.abc import Collection
from dataclasses import replace

from job_controller.config.cluster_folders import ClusterFolder, asked_folders
from job_controller.core.jobs import JobSpec
from job_controller.core.progress import shared, with_shared_texts
from job_controller.errors import ControllerError
from job_controller.workspace.paths import BOOKKEEPING

NAME_LIMIT = 1024
_FEATURE_OPTIONS = ("setup", "cluster_folders", "mpi", "secrets", "conda")
_CURES = {
    "conda": "Use an image that has the packages, or a cluster whose nodes share a disk.",
    "cluster_folders": "Use one that can, or list the data among the inputs.",
    "mpi": "Use one that can, or leave it out and start the ranks in the command, with mpiexec.",
}
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# The kernel refuses to start a program with a longer variable.
_VARIABLE_LIMIT = 128 * 1024 - 2


def checked(spec: JobSpec) -> JobSpec:
    """The spec with its workspace and workdir in normal form."""
    texts = {
        "job_name": spec.name,
        "docker_img": spec.image,
        "cmd": spec.command,
        "workflow_workspace": spec.workspace,
        "workflow_uuid": spec.workflow_uuid,
        "workdir": spec.workdir or "",
        **{f"env_vars.{name}": value for name, value in spec.env.items()},
    }
    for field, text in texts.items():
        if re.search("[\0\ud800-\udfff]", text):
            raise ControllerError(f"{field} holds a NUL or a character that is not valid Unicode. Remove it.")
    for field in ("job_name", "docker_img", "workflow_uuid"):
        if len(texts[field]) > NAME_LIMIT:
            raise ControllerError(f"{field} is longer than {NAME_LIMIT} characters. Shorten it.")
    if re.search(r"[\x00-\x1f\x7f]", spec.image) or spec.image.isspace() or spec.image.strip()[:1] == "-":
        raise no_image(spec.image)
    for name, value in spec.env.items():
        if not _VARIABLE_NAME.fullmatch(name):
            raise ControllerError(f"env_vars: {name!r} is no variable name. Use letters, digits and '_'.")
        if len(f"{name}{value}".encode()) > _VARIABLE_LIMIT:
            raise ControllerError(f"env_vars.{name} is longer than 128 KiB. Put the value in a file.")
    if twice := [name for name in spec.secrets if name in spec.environment]:
        raise ControllerError(f"secrets: the step has a variable {twice[0]} already. Remove one of the two.")
    workspace = _workspace(spec.workspace)
    _check_folders(spec, workspace)
    return replace(
        spec,
        name=shared(spec.name),
        image=shared(spec.image.strip()),
        workspace=shared(workspace),
        workflow_uuid=shared(spec.workflow_uuid),
        workdir=_workdir(workspace, spec.workdir),
        env=with_shared_texts(spec.env),
        options=with_shared_texts(spec.options),
    )


def no_image(text: str) -> ControllerError:
    return ControllerError(f"docker_img {text!r} is neither the name nor the path of an image.")


def check_features(spec: JobSpec, features: Collection[str]) -> None:
    """A backend that knows nothing of one would run the step without it, and say nothing."""
    asked = [name for name in _FEATURE_OPTIONS if spec.options.get(name)]
    for name in asked if spec.image else ["no_container", *asked]:
        if name not in features:
            what = "no image" if name == "no_container" else f"`{name}`"
            cure = _CURES.get(name, "Use another.")
            raise ControllerError(f"The backend {spec.backend!r} cannot run a step with {what}. {cure}")


def _check_folders(spec: JobSpec, workspace: str) -> None:
    own = ClusterFolder(workspace, is_writable=True)
    if inside := [folder.path for folder in asked_folders(spec.options) if own.holds(folder.path)]:
        raise ControllerError(
            f"cluster_folders: {inside[0]} is in the workspace, which every step has. Remove it."
        )


def _workspace(path: str) -> str:
    if not os.path.isabs(path) or ".." in path.split("/") or re.search(r"[\x00-\x1f]", path):
        raise ControllerError(
            f"workflow_workspace {path!r} must be an absolute path without '..' or control characters."
        )
    workspace = os.path.normpath("/" + path.lstrip("/"))
    if workspace == "/" or not os.path.isdir(workspace):
        raise ControllerError(f"workflow_workspace {path!r} must be an existing folder other than '/'.")
    return workspace


def _workdir(workspace: str, workdir: str | None) -> str | None:
    if not workdir:
        return None
    real = os.path.realpath(os.path.join(workspace, workdir))
    relative = os.path.relpath(real, os.path.realpath(workspace))
    parts = relative.split("/")
    if parts[0] in ("..", os.fsdecode(BOOKKEEPING)):
        raise ControllerError(
            f"workdir {workdir!r} is outside the workspace {workspace}. Name a folder in it."
        )
    if re.search(r"[\x00-\x1f]", relative) or any(len(os.fsencode(part)) > 255 for part in parts):
        raise ControllerError(f"workdir {workdir!r} has a control character or too long a name. Rename it.")
    if os.path.lexists(real) and not os.path.isdir(real):
        raise ControllerError(f"workdir {workdir!r} is a file. Name a folder.")
    return None if relative == "." else relative
