"""The fate of a submission, and the claims on its jobs.

A submission's `fate` is a link, made once by whoever comes first: to "." if its jobs may run, to nowhere if
not. So one that the controller has given up on can never start a job, however late the scheduler gets to it.
"""

import os
import re
import time
from contextlib import suppress
from typing import Dict, List, NamedTuple, Sequence, Set, Union

from job_controller_agent.files import records
from job_controller_agent.files.disks import first_line, read_whole, refresh, touch, unlink, write_file
from job_controller_agent.login.calls import as_text, operation
from job_controller_agent.login.jobs import read_tail
from job_controller_agent.login.programs import Outcome, run_command
from job_controller_agent.login.site import store_agent
from job_controller_agent.login.trash import move_to_trash

AGENT_LINK = "agent.py"
"""In a submission's folder. It tells `gc` which agent the jobs need."""
UNTRIED, BUSY, SILENT = "untried", "busy", "silent"


class Claim(NamedTuple):
    job_folder: str
    first_try: int

    @property
    def path(self) -> str:
        return f"{self.job_folder}/claim-{self.first_try}"


@operation("submit a job")
def submit(folder: str, command: Sequence[str], seconds: float, agent: str) -> Outcome:
    """Runs the command at most once for this folder, and keeps its answer there."""
    store_agent(agent)
    os.symlink(agent, f"{folder}/{AGENT_LINK}")
    controller = os.path.dirname(os.path.dirname(folder))
    os.makedirs(f"{controller}/signals", exist_ok=True)  # `gc` or a site's purge may have taken it
    touch(f"{controller}/used")
    write_file(f"{folder}/attempt", f"{os.uname().nodename} {os.getpid()}\n", "xb")
    try:
        if os.path.lexists(f"{folder}/fate"):
            raise OSError("the submission has been withdrawn")
        outcome = run_command(command, seconds, folder=folder)
    except OSError:
        # This process lives on, and would be taken for one that is still at it.
        os.truncate(f"{folder}/attempt", 0)
        raise
    # On a full disk, the answer must still reach the controller.
    with suppress(OSError):
        if outcome.status == 0:
            accept_submission(folder)
        write_file(f"{folder}/answering", records.joined(os.fsencode(str(field)) for field in outcome))
        os.rename(f"{folder}/answering", f"{folder}/answer")
    return outcome


@operation("find a submission")
def recall_submission(folder: str, seconds: float) -> Union[Outcome, str]:
    """What the command said. Or UNTRIED, BUSY while it may still run, and SILENT after `seconds`."""
    with suppress(FileNotFoundError):
        status, output, errors = [*as_text(read_whole(f"{folder}/answer")).split("\0"), "", ""][:3]
        return Outcome(int(status) if re.fullmatch("[0-9]{1,3}", status) else 1, output, errors)
    try:
        age = time.time() - os.stat(f"{folder}/attempt").st_mtime
    except FileNotFoundError:
        return UNTRIED
    host, _, pid = first_line(f"{folder}/attempt").partition(" ")
    may_live = host != os.uname().nodename or os.path.exists(f"/proc/{pid}")
    return BUSY if host and age < seconds and may_live else SILENT


@operation("let the job start")
def accept_submission(folder: str) -> None:
    """Its jobs can fetch their inputs from now on, unless it is void."""
    with suppress(FileExistsError, FileNotFoundError):
        os.symlink(".", f"{folder}/fate")


@operation("withdraw a job")
def void_submission(folder: str, trash: str) -> bool:
    """False if that comes too late. Else none of its jobs will ever start a step."""
    os.makedirs(folder, exist_ok=True)
    with suppress(FileExistsError):
        os.symlink("void", f"{folder}/fate")
    if os.readlink(f"{folder}/fate") == ".":
        return False
    with suppress(OSError):
        move_to_trash(folder, trash)
    return True


@operation("withdraw jobs")
def withdraw(signals: str, claims: Sequence[Claim], *, cancel: bool) -> Set[str]:
    """Claims jobs as a node would. Returns the ids of those that no node had claimed first.

    With `cancel`, a step that has started in an allocation is told to stop, and any other is at its end.
    """
    withdrawn = set()
    for claim in claims:
        if os.path.isdir(claim.job_folder):
            if cancel:
                with suppress(OSError):
                    write_file(f"{claim.job_folder}/cancelled")
            with suppress(OSError):
                write_file(claim.path, "withdrawn\n", "xb")
            if first_line(claim.path) != "withdrawn":
                continue
        job_id = os.path.basename(claim.job_folder)
        withdrawn.add(job_id)
        if cancel:
            with suppress(OSError):
                write_file(f"{signals}/{job_id}.{claim.first_try}.withdrawn")
    return withdrawn


@operation("read the claims")
def read_claims(claims: Sequence[Claim]) -> List[str]:
    """For each: "withdrawn", the token of the allocation that has made it, or nothing."""
    for claim in claims:
        refresh(claim.job_folder)
    owners = (first_line(claim.path) for claim in claims)
    return [owner if re.fullmatch("withdrawn|[0-9a-f]{12}", owner) else "" for owner in owners]


@operation("dismiss allocations")
def mark_dismissed(submissions: Sequence[str]) -> None:
    """They will take no step that is offered after this. On a full disk, a missing spec says the same."""
    for folder in submissions:
        try:
            write_file(f"{folder}/dismissed")
        except OSError:
            unlink(f"{folder}/spec")


@operation("read the scheduler's output")
def last_lines(files: Sequence[str]) -> Dict[str, str]:
    return {path: "".join(as_text(read_tail(path)).splitlines(True)[-1:]) for path in files}
