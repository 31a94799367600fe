"""Finds backend classes through the entry-point group, so that the core imports none of them."""

import sys
from functools import cache
from importlib.metadata import entry_points

from job_controller.backend import Backend
from job_controller.errors import ControllerError

GROUP = "job_controller.backends"


def installed_types() -> list[str]:
    return _types_on(*sys.path)


@cache
def _types_on(*path: str) -> list[str]:
    """Cached, since each step asks, and the answer takes a look at every installed package."""
    return sorted(entry_points(group=GROUP).names)


def backend_class(type_name: str) -> type[Backend]:
    installed = entry_points(group=GROUP)
    if type_name not in installed.names:
        known = ", ".join(sorted(installed.names))
        raise ControllerError(f"There is no backend of type {type_name!r}. Installed types: {known}.")
    entry = installed[type_name]
    try:
        found = entry.load()
    except (ImportError, AttributeError) as error:
        raise ControllerError(f"Cannot load the backend {entry.value}: {error}. Reinstall it.") from error
    if not (isinstance(found, type) and issubclass(found, Backend)):
        raise ControllerError(f"{entry.value} is not a subclass of job_controller.backend.Backend.")
    return found
