"""The allocations that this controller has asked for, kept in a file across restarts."""

import logging
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from job_controller.backend import TransientError

logger = logging.getLogger(__name__)


class Allocation(BaseModel):
    """One submission of one job."""

    model_config = ConfigDict(frozen=True)

    token: str
    shape: str
    asked_at: float = Field(default_factory=time.time)
    is_accepted: bool = False
    cluster: str = ""
    batch_id: str = ""
    is_dismissed: bool = False
    last_job: str
    """The job that its last idle time is booked to."""


class _File(BaseModel):
    version: Literal[1] = 1
    allocations: list[Allocation]


class Roster:
    """Its caller holds a lock. A lost roster costs only time: its allocations end by themselves."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.by_token: dict[str, Allocation] = {}
        """It is replaced and never changed, so it can be read with no lock."""
        try:
            self.by_token = {
                each.token: each for each in _File.model_validate_json(path.read_bytes()).allocations
            }
        except FileNotFoundError:
            pass
        except (OSError, ValidationError) as error:
            logger.warning("Cannot read %s, so new allocations are asked for. %s", path, error)

    def put(self, allocations: Iterable[Allocation]) -> None:
        self._store(self.by_token | {each.token: each for each in allocations})

    def note(self, allocation: Allocation) -> None:
        """It is stored with the next change."""
        self.by_token = self.by_token | {allocation.token: allocation}

    def drop(self, allocations: Iterable[Allocation]) -> None:
        tokens = {each.token for each in allocations}
        self._store({token: each for token, each in self.by_token.items() if token not in tokens})

    def _store(self, by_token: dict[str, Allocation]) -> None:
        if by_token == self.by_token:
            return
        draft = self._path.with_suffix(".part")
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            draft.write_text(_File(allocations=list(by_token.values())).model_dump_json())
            draft.replace(self._path)
        except OSError as error:
            raise TransientError(f"Cannot write {self._path}: {error.strerror}.") from error
        self.by_token = by_token
