"""What a session needs of the account's login scripts, and what to say when they are in its way.

scripts/session.sh is the other end.
"""

import hashlib
import math
import os
import re
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from job_controller.backend import ControllerError
from job_controller_agent.login import boot
from job_controller_batch import shell_files
from job_controller_batch.agent_file import AgentFile
from job_controller_batch.link.settings import LinkSettings
from job_controller_batch.link.transport import LinkDown
from job_controller_batch.scheduler import Variables

PROFILE_LIFETIME = 3600
LONGEST_PROFILE = 60
_CURE = "Make ~/.bashrc, or your shell's counterpart, do that only in an interactive shell."


class LoginScriptFault(ControllerError):
    """A login script has to be mended."""


class Unanswered(LinkDown):
    """The session itself ended or stayed silent."""


@dataclass(frozen=True, kw_only=True)
class SessionNeeds:
    """What the work in a session depends on."""

    programs: Sequence[str]
    remote_root: str
    """It may name variables."""
    container: str
    variables: Variables
    agent: AgentFile
    agent_path: str
    """Where it is likely to be stored. It may name variables, and be relative to the home."""
    private: str = ""
    """Our folder under remote_root, once that is known. No call is made while it is not ours alone."""


@dataclass(frozen=True)
class Profile:
    """What a login shell adds to a session. It may take seconds, so one reading serves many sessions."""

    text: str
    problem: str
    read_at: float

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() < self.read_at + PROFILE_LIFETIME


def never_returns(host: str, how: str) -> LoginScriptFault:
    return LoginScriptFault(f"A login script on {host} never returns: {how}. {_CURE}")


def profile_seconds(settings: LinkSettings) -> int:
    return math.ceil(min(LONGEST_PROFILE, settings.command_timeout))


def first_bash(settings: LinkSettings, needs: SessionNeeds, profile: Profile | None, marker: str) -> bytes:
    """Input for SESSION_COMMAND. It answers about the profile, `setup` and Python, and boots the agent."""
    wanted, has_container = _required(settings, needs), needs.container != "none"
    if settings.setup or not has_container:
        wanted.append("module")
    if has_container:
        wanted.append("apptainer|singularity")
    variables, agent = needs.variables, needs.agent.content
    boot_arguments = (hashlib.sha256(agent).hexdigest(), str(len(agent)), needs.agent_path)
    commands = [
        shlex.join(
            ["begin", marker, str(profile_seconds(settings)), profile.text if profile else "unread", *wanted]
        ),
        f"[[ ! ${{{variables.job_id}-}} ]] || forget_variables {shlex.quote(variables.of_enclosing_job)} -",
        shlex.join(["forget_variables", variables.of_login_scripts, variables.needed]),
        "forget_login_runtime_variables" if has_container else ":",
        shlex.join(["set_up", marker, settings.setup, *wanted]),
        shlex.join(["export_named", needs.remote_root]),
        shlex.join(["forget_variables", variables.harmful, "-"]),
        "forget_harmful_runtime_variables" if has_container else ":",
        shlex.join(["start_agent", marker, "-c", Path(boot.__file__).read_text(), *boot_arguments]),
    ]
    # As one line, it is all parsed before `setup` can change the language.
    scripts = shell_files.joined("environment.sh", "profile.sh", "python.sh", "session.sh")
    program = scripts + os.fsencode("; ".join(commands))
    # A bash whose script is its standard input can crash when a function redirects that input.
    return (
        b"export -n SHELLOPTS BASHOPTS POSIXLY_CORRECT TMOUT; "
        b"""exec bash --noprofile --norc -c 'eval "$(command head -c %d)"' job-controller\n""" % len(program)
    ) + program


def check_needs(
    settings: LinkSettings, needs: SessionNeeds, profile: Profile, lacking: Sequence[str]
) -> None:
    """A login shell that never returns matters only if `setup` has not made up for it."""
    if profile.problem and (names := [name for name in _required(settings, needs) if name in lacking]):
        raise LoginScriptFault(
            f"{', '.join(names)} cannot be found on {settings.machine} without a login shell. "
            f"{profile.problem}"
        )


def _required(settings: LinkSettings, needs: SessionNeeds) -> list[str]:
    variables = re.findall(r"\$\{?([A-Za-z_]\w*)", needs.remote_root, re.ASCII)
    uses_module = re.search(r"(^|[;&|])\s*module\s", settings.setup, re.MULTILINE)
    return [*needs.programs, *(f"${name}" for name in variables), *(["module"] if uses_module else [])]


class Silences:
    """Tells a login script that never returns from a link that broke at that moment.

    The script is blamed at the second silence in a row, unless a session has ever got past it: a login node
    that hangs for a while must not fail a workflow that is under way.
    """

    def __init__(self, host: str) -> None:
        self._host = host
        self._first_at = math.inf
        self._was_answered = False

    @contextmanager
    def counted(self) -> Iterator[None]:
        """Around the wait for the login scripts."""
        began = time.monotonic()
        try:
            yield
        except Unanswered as error:
            # Sessions that one break of the link has cut count once.
            is_repeated = began > self._first_at
            self._first_at = min(self._first_at, time.monotonic())
            if is_repeated and not self._was_answered:
                fault = never_returns(self._host, "it waits, or ends the shell")
                raise LoginScriptFault(f"{fault} {error}") from error
            raise LinkDown(f"{error} If that stays so, a login script never returns. {_CURE}") from error
        self._was_answered = True
