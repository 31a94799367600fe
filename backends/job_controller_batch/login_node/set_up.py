"""scripts/login/set_up.sh: for `doctor` and `init`. That file is sent with each call, as no step needs it."""

import os
import shlex
from collections import defaultdict
from typing import NamedTuple

from job_controller_batch import shell_files
from job_controller_batch.link.shell import Shell


class Nearest(NamedTuple):
    folder: str
    layout_version: str


def nearest_folder(shell: Shell, root: str, path: str) -> Nearest:
    """The first of `path` and its parents that exists."""
    return Nearest(*_call(shell, "look around", "nearest_folder", root, path))


def make_trial_folder(shell: Shell, root: str, folder: str) -> int | None:
    """The bytes that are free there, if df tells."""
    [kibibytes] = _call(shell, "use remote_root", "make_trial_folder", root, folder)
    return int(kibibytes) << 10 if kibibytes.strip().isdecimal() else None


def try_writing(shell: Shell, folder: str, mebibytes: int) -> str:
    """What went wrong, if anything."""
    [problem] = _call(shell, "use remote_root", "try_writing", folder, str(mebibytes))
    return problem.rpartition(": ")[2]


def remove_trial_folder(shell: Shell, folder: str, nearest: str) -> None:
    _call(shell, "clean up", "remove_trial_folder", folder, nearest)


def read_trial_answer(shell: Shell, folder: str) -> dict[str, str]:
    """Empty until the job has left one."""
    records = _call(shell, "read the answer", "read_if_there", f"{folder}/answer")
    return {key: value for key, _, value in (record.partition("=") for record in records)}


def survey_site(shell: Shell, module_pattern: str, submit_program: str) -> dict[str, list[str]]:
    """The values of each key. A key that was not printed has none."""
    found = defaultdict(list)
    for record in _call(shell, "look around", "survey_site", module_pattern, submit_program):
        key, _, value = record.partition("=")
        found[key].append(value)
    return found


def _call(shell: Shell, doing: str, function: str, *arguments: str) -> list[str]:
    program = shell_files.joined("login/set_up.sh") + os.fsencode(shlex.join([function, *arguments]))
    return [os.fsdecode(value) for value in shell.call(doing, "eval", program).split(b"\0")[:-1]]
