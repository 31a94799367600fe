"""Container image references, read as a container runtime reads them."""

import re

_COMPONENT = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    r"(?:(?P<registry>localhost|[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+|[A-Za-z0-9.-]+:[0-9]+)/)?"
    rf"(?P<repository>{_COMPONENT}(?:/{_COMPONENT})*)"
    r"(?P<tag>:\w[\w.-]{0,127})?"
    r"(?P<digest>@sha256:[0-9a-f]{64})?",
    re.ASCII,
)


def full_image_name(reference: str) -> str:
    """`bash:5` is `docker.io/library/bash:5`. Raises ValueError for what is no reference."""
    match = _REFERENCE.fullmatch(reference)
    if not match:
        raise ValueError("invalid reference format")
    registry = match["registry"] or "docker.io"
    repository = match["repository"]
    if registry == "docker.io" and "/" not in repository:
        repository = f"library/{repository}"
    return f"{registry}/{repository}{match['digest'] or match['tag'] or ':latest'}"
