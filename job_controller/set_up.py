"""What `doctor`, `init`, `login`, `logs`, `peek` and `status` need from a backend.

It may inherit any class here. Their methods need no controller, and are safe beside running ones.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from job_controller.backend import BackendSettings, ControllerError, Job
from job_controller_agent.login.peeking import WrittenFile as WrittenFile
from job_controller_agent.login.peeking import WrittenFiles as WrittenFiles


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "failed", "skipped"]
    message: str
    """What was seen. For a failure, the cause and the cure; for a skipped check, how to have it made."""

    @classmethod
    def of(cls, check: str, attempt: Callable[[], str]) -> "Finding":
        """`attempt` returns what it saw, or raises ControllerError."""
        try:
            return cls(check, "ok", attempt())
        except ControllerError as error:
            return cls(check, "failed", str(error))


class Trial(ABC):
    """What `doctor` hands to a backend."""

    image: str | None
    """The one that the user named."""
    timeout: float

    @abstractmethod
    def seconds_left(self) -> float: ...

    @abstractmethod
    def check(self) -> None:
        """Call `check` of a backend that is made for the purpose."""

    @abstractmethod
    def run_step(self, settings: BackendSettings, image: str) -> Job:
        """Have a tiny step copy a file in a new workspace. Raises ControllerError unless it does in time."""


class Diagnosis(ABC):
    @classmethod
    @abstractmethod
    def diagnose(cls, settings: BackendSettings, trial: Trial) -> Iterator[Finding]:
        """Leaves nothing behind, even when it is interrupted. May stop after a failure."""


@dataclass(frozen=True)
class Suggestion:
    """A line of a backend's entry in the config. One without a value is only a comment."""

    key: str
    value: str | None
    comment: str = ""


class NotThere(ControllerError):
    """The host has no compute system of this kind, so `init` may look for another."""


class Discovery(ABC):
    @classmethod
    @abstractmethod
    def discover(
        cls, host: str, ssh_config: Path | None, tell: Callable[[str], None], *, may_ask: bool
    ) -> Sequence[Suggestion]:
        """An empty `host` is this machine. Changes nothing there. With `may_ask`, a login may ask."""


class Login(ABC):
    """A login that outlives the command that made it. The methods return what to tell the user."""

    @classmethod
    @abstractmethod
    def log_in(cls, settings: BackendSettings) -> str:
        """May ask questions on the terminal."""

    @classmethod
    @abstractmethod
    def log_out(cls, settings: BackendSettings) -> str: ...


@dataclass(frozen=True)
class Sighting:
    """How a job stands on its compute system. What cannot be found out is `unknown`, never `ended`."""

    status: Literal["queued", "running", "ended", "unknown"]
    reason: str = ""
    """Why it waits, why it failed, or why nothing is known."""
    succeeded: bool = False
    """It has ended, and is known to have ended well."""
    estimated_start: float | None = None
    """Unix time."""
    ended_at: float | None = None
    """Unix time, for a step on the controller's own machine."""

    @classmethod
    def unsubmitted(cls) -> "Sighting":
        return cls("queued", "It was not submitted yet.")


class Inspector(ABC):
    """Lets `status` and `logs -f` ask about jobs whose controller is gone."""

    @abstractmethod
    def inspect(self, jobs: Sequence[Job], folder: Path) -> Mapping[str, Sighting]:
        """By id. Changes nothing. `folder` is the `context.folder` of the jobs' controller."""

    def has_ended(self, job: Job, folder: Path) -> bool:
        """`logs -f` asks at each of its looks, so override it where `inspect` is dear."""
        return self.inspect([job], folder)[job.id].status == "ended"


class Peeker(ABC):
    """Lets `peek` show the files of a job that works on a copy of the workspace."""

    @abstractmethod
    def written_files(self, job: Job, paths: Sequence[bytes]) -> WrittenFiles:
        """Those at or under the paths, which start at the workspace. b"." is all of it."""

    @abstractmethod
    def read_written(self, root: bytes, file: WrittenFile, offset: int, length: int) -> bytes:
        """Of a file that `written_files` gave with that root. Empty if it is no longer there."""
