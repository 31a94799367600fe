"""scripts/login/cargo.sh. That file is sent with each call, as nodes with a shared disk never need it."""

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from job_controller_batch import shell_files
from job_controller_batch.link.shell import Shell

RESULTS_MARKER = "job-controller: the results follow"
_SECONDS = 3600


class Parcel(NamedTuple):
    """A file or folder in a submission's folder."""

    name: str
    size: int


def pack_view(shell: Shell, submission: str, name: str, mirror: str, patterns: Sequence[str]) -> Parcel:
    """With no patterns, all files are packed. Another submission's view of that name serves too."""
    size = _call(shell, "pack the step's inputs", "pack_view", f"{submission}/{name}", mirror, *patterns)
    return Parcel(name, int(size))


def pack_image(shell: Shell, submission: str, stem: str, path: str) -> Parcel | None:
    """None if the image is on CVMFS, or not on the login node."""
    words = _call(shell, "pack the image", "pack_image", f"{submission}/{stem}", path).split()
    return Parcel(stem + words[0], int(words[1])) if words else None


def pack_tools(shell: Shell, submission: str) -> Parcel:
    return Parcel(
        "tools", int(_call(shell, "pack the wrapper's programs", "pack_tools", f"{submission}/tools"))
    )


def pack_steps(
    shell: Shell, submission: str, workspace_folder: str, first_tries: Mapping[str, int]
) -> list[str]:
    """Takes the first try by job id, and returns the name of each job's file."""
    words = [word for job_id, first_try in first_tries.items() for word in (job_id, str(first_try))]
    _call(shell, "pack the steps", "pack_steps", submission, workspace_folder, *words)
    return [f"step-{job_id}.tar" for job_id in first_tries]


def accept_submission(shell: Shell, submission: str) -> None:
    _call(shell, "let the job start", "accept_submission", submission)


def unpack_results(shell: Shell, output_files: Mapping[str, str]) -> list[str]:
    """Takes the scheduler's output file by job folder. Returns for each what keeps its results packed."""
    words = [word for pair in output_files.items() for word in pair]
    return _call(shell, "unpack the results", "unpack_results", RESULTS_MARKER, *words).split("\0")[:-1]


def _call(shell: Shell, doing: str, function: str, *arguments: str) -> str:
    program = shell_files.joined("login/cargo.sh") + os.fsencode(shlex.join([function, *arguments]))
    return shell.call(doing, "eval", program, timeout=_SECONDS).decode(errors="replace")
