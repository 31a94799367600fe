"""Image names, read by Docker's rules, and the one rule for `image_map`. No I/O."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from job_controller.errors import ControllerError

DOCKER_HUB = "docker.io"
_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io")
_LONGEST = 500
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
REGISTRY = re.compile(r"(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(?::[0-9]{1,5})?")
_REST = re.compile(
    rf"(?P<path>{_PART}(?:/{_PART})*)(?::(?P<tag>\w[\w.-]{{0,127}}))?(?:@sha256:(?P<digest>[0-9a-f]{{64}}))?",
    re.ASCII,
)


class Reference(NamedTuple):
    """Has a tag or a digest, never both."""

    registry: str
    path: str
    tag: str = ""
    digest: str = ""

    def __str__(self) -> str:
        return f"{self.registry}/{self.path}" + (f"@sha256:{self.digest}" if self.digest else f":{self.tag}")

    def at(self, digest: str) -> "Reference":
        return self._replace(tag="", digest=digest)


def registry_name(text: str) -> str:
    return DOCKER_HUB if text.lower() in _HUB_ALIASES else text.lower()


def parse_reference(text: str) -> Reference:
    name = text.strip().removeprefix("docker://")
    first, slash, rest = name.partition("/")
    if not (slash and (first == "localhost" or "." in first or ":" in first)):
        first, rest = DOCKER_HUB, name
    match = _REST.fullmatch(rest) if len(name) <= _LONGEST and REGISTRY.fullmatch(first) else None
    if not match:
        raise ControllerError(
            f"{text[:_LONGEST]!r} is not the name of an image in a registry. Write it as "
            "[registry[:port]/]name[:tag][@sha256:digest] in lower case, or put it in image_map."
        )
    registry, path = registry_name(first), match["path"]
    if registry == DOCKER_HUB and "/" not in path:
        path = f"library/{path}"
    tagged = Reference(registry, path, match["tag"] or "latest")
    return tagged.at(match["digest"]) if match["digest"] else tagged


def mapped_image(name: str, image_map: Mapping[str, str]) -> str:
    """A key fits every spelling of its image: `ubuntu` is `docker.io/library/ubuntu:latest`.

    The key that is spelled like the name wins, and then the first that fits.
    """
    if name in image_map:
        return image_map[name]
    return next((image_map[key] for key in image_map if _in_full(key) == _in_full(name)), name)


def image_path(name: str, workspace: str) -> str | None:
    """None for an image in a registry. A SIF file with a relative path is the workspace's, as in REANA."""
    if name.startswith(("/", "~/")):
        return name
    return os.path.join(workspace, name) if name.endswith(".sif") and "://" not in name else None


def _in_full(name: str) -> str:
    try:
        return str(parse_reference(name))
    except ControllerError:
        return name
