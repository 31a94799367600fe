"""Finds backend classes through the entry-point group, so that the core imports none of them."""

import sys
from functools import cache
from importlib.metadata import EntryPoints, entry_points

from job_controller.backend import Backend
from job_controller.errors import ControllerError

GROUP = "job_controller.backends"


def installed_in(group: str) -> EntryPoints:
    return _installed_on(group, *sys.path)


@cache
def _installed_on(group: str, *path: str) -> EntryPoints:
    """Cached, since each step asks, and the answer takes a look at every installed package."""
    return entry_points(group=group)


def installed_types() -> list[str]:
    return sorted(installed_in(GROUP).names)


def backend_class(type_name: str) -> type[Backend]:
    installed = installed_in(GROUP)
    if type_name not in installed.names:
        known = ", ".join(installed_types())
        raise ControllerError(f"There is no backend of type {type_name!r}. Installed types: {known}.")
    entry = installed[type_name]
    try:
        found = entry.load()
    except (ImportError, AttributeError) as error:
        raise ControllerError(f"Cannot load the backend {entry.value}: {error}. Reinstall it.") from error
    if not (isinstance(found, type) and issubclass(found, Backend)):
        raise ControllerError(f"{entry.value} is not a subclass of job_controller.backend.Backend.")
    return found
