"""What `cache` and `gc` need from a backend that keeps files on its compute system."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from job_controller.backend import BackendSettings, ControllerError

LEFT_RESULTS = "left-results"
"""The kind of a workspace's folder that holds results with no other copy."""


@dataclass(frozen=True, kw_only=True)
class Stored:
    """A cache entry, or a folder that a workflow left."""

    kind: str
    id: str
    name: str
    """What people know it by, or empty."""
    size: int
    idle_seconds: float
    in_use: bool


class Upkeep(ABC):
    """A Backend may also inherit this. The methods need no controller, and are safe beside running ones."""

    @classmethod
    @abstractmethod
    def list_cache(cls, settings: BackendSettings) -> Sequence[Stored]:
        """Least recently used first."""

    @classmethod
    @abstractmethod
    def prune_cache(cls, settings: BackendSettings, max_size: int, dry_run: bool) -> Sequence[Stored]:
        """Remove what is not in use until the cache fits `max_size`. Returns what went."""

    @classmethod
    @abstractmethod
    def collect_garbage(
        cls, settings: BackendSettings, idle_seconds: float, dry_run: bool
    ) -> Sequence[Stored]:
        """Remove folders that were idle for so long. Returns what went, and, as in use, what had to stay."""

    @classmethod
    def collect_workspace(
        cls, settings: BackendSettings, workspace: str, idle_seconds: float, dry_run: bool
    ) -> Sequence[Stored]:
        """As `collect_garbage`, for the folders of one workspace, whose path has no links in it."""
        raise ControllerError(f"A backend of the type {settings.type!r} takes no --workspace. Leave it out.")

    @classmethod
    def collect_with_left_results(
        cls, settings: BackendSettings, workspace: str | None, idle_seconds: float, dry_run: bool
    ) -> Sequence[Stored]:
        """As the two above, which spare every folder of the kind LEFT_RESULTS."""
        raise ControllerError(f"A backend of the type {settings.type!r} takes no --left-too. Leave it out.")
