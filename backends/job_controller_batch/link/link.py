"""The way to the login node: shell sessions, and a route for rsync. It may be SSH, or this very machine."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from job_controller.set_up import Finding
from job_controller_batch.link.mytoken import Mytoken
from job_controller_batch.link.transport import Stream


class Route(NamedTuple):
    """What rsync needs to reach the login node."""

    options: Sequence[str]
    environment: Mapping[str, str]


class Link(ABC):
    is_quiet = False
    """The last session's login scripts printed nothing."""
    is_worth_deltas = True
    """Sending only a file's changed parts is cheaper than copying all of it."""
    mytoken: Mytoken | None = None
    """What it logs in with, at sites that take one."""

    @abstractmethod
    def open_stream(self) -> Stream:
        """A running SESSION_COMMAND. Not for two threads at once."""

    @abstractmethod
    def address(self, folder: str) -> str:
        """A folder of the cluster, as rsync names it."""

    @abstractmethod
    def route(self, remote_rsync: str, *, trust_quiet: bool) -> Route:
        """Logs in where needed."""

    def prepare_route(self) -> None:  # noqa: B027
        """Does now what would delay the first `route`."""

    def share_file(self, remote_path: bytes, local_path: Path) -> bool:
        """Gives a file of the cluster a second name here, with no copy. False where that cannot be done."""
        return False

    def end_sharing(self, remote_path: bytes, local_path: Path) -> bool:
        """If the two are one file, removes the cluster's name for it, and returns True."""
        return False

    def check_workspace(self, workspace: str, remote_root: str) -> None:  # noqa: B027
        """Raises ControllerError if the one cannot be mirrored in the other."""

    @abstractmethod
    def user(self) -> str:
        """The name that we log in with. Raises ControllerError if the settings cannot be read."""

    @abstractmethod
    def findings(self, remark: str) -> Sequence[Finding]:
        """For `doctor`, once a session has started."""

    def close(self) -> None:  # noqa: B027
        """Ends its logins."""
