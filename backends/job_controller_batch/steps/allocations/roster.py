"""The allocations that this controller has asked for, kept in a file across restarts."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from job_controller.backend import TransientError
from job_controller.toolkit import os_errors_as
from job_controller_agent.files.disks import write_whole

logger = logging.getLogger(__name__)


class Order(BaseModel):
    """One submission: an allocation, or an array of `tasks` of them."""

    model_config = ConfigDict(frozen=True)

    token: str
    shape: str
    tasks: int = 1
    slots: int = 1
    """How many steps each runs at once."""
    first_job: str = Field(validation_alias=AliasChoices("first_job", "last_job"))
    """The first of the steps that were waiting when it was made."""
    asked_at: float = Field(default_factory=time.time)
    is_accepted: bool = False
    cluster: str = ""
    batch_id: str = ""
    is_dismissed: bool = False

    @property
    def task_numbers(self) -> Sequence[int | None]:
        return range(self.tasks) if self.tasks > 1 else [None]


class _File(BaseModel):
    version: Literal[1, 2] = 2
    allocations: list[Order]


class Roster:
    """Its caller holds a lock. A lost roster costs only time: its allocations end by themselves."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.by_token: dict[str, Order] = {}
        """It is replaced and never changed, so it can be read with no lock."""
        try:
            self.by_token = {
                each.token: each for each in _File.model_validate_json(path.read_bytes()).allocations
            }
        except FileNotFoundError:
            pass
        except (OSError, ValidationError) as error:
            logger.warning("Cannot read %s, so new allocations are asked for. %s", path, error)

    def batch_ids(self) -> dict[str, tuple[str, str]]:
        """With their cluster's name, by token."""
        return {x.token: (x.cluster, x.batch_id) for x in self.by_token.values() if x.is_accepted}

    def put(self, order: Order, **changes: object) -> None:
        self._store(self.by_token | {order.token: order.model_copy(update=changes)})

    def drop(self, *tokens: str) -> None:
        self._store({token: each for token, each in self.by_token.items() if token not in tokens})

    def _store(self, by_token: dict[str, Order]) -> None:
        with os_errors_as(f"Cannot write {self._path}", "Check its disk.", TransientError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(str(self._path), _File(allocations=list(by_token.values())).model_dump_json())
        self.by_token = by_token
