"""What `cache` and `gc` need from a backend that keeps files on its compute system."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from job_controller.backend import BackendSettings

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
        cls,
        settings: BackendSettings,
        idle_seconds: float,
        dry_run: bool,
        *,
        workspace: str | None = None,
        left_too: bool = False,
    ) -> Sequence[Stored]:
        """Remove folders that were idle for so long. Returns what went, and, as in use, what had to stay.

        `workspace`, a path with no links in it, limits this to the folders of that workspace.
        A folder of the kind LEFT_RESULTS stays, unless `left_too` is set.
        """
