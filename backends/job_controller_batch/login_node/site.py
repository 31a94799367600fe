"""scripts/login/site.sh: the cluster as a whole, and our folder on it."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from job_controller_batch.link.shell import Shell


class Site(NamedTuple):
    programs: dict[str, str]
    """The path of each, or "" if it is missing."""
    variables: dict[str, str]


class Root(NamedTuple):
    version: str
    """Of the layout that is there."""
    hands_group_down: bool
    """Our folders are setgid, as under a project's."""


def describe_site(shell: Shell, programs: Sequence[str], variables: Sequence[str] = ()) -> Site:
    answer = shell.call("look around", "describe_site", len(programs), *programs, *variables)
    values = [os.fsdecode(value) for value in answer.split(b"\0")[:-1]]
    return Site(
        dict(zip(programs, values[: len(programs)], strict=True)),
        dict(zip(variables, values[len(programs) :], strict=True)),
    )


def prepare_root(shell: Shell, root: str, version: int, folders: Sequence[str]) -> Root:
    """The folders are made only if the layout there has that version, or if there is none yet."""
    found, _, setgid = shell.call("use remote_root", "prepare_root", root, version, *folders).partition(b"\0")
    return Root(found.decode(errors="replace").strip(), bool(setgid))


def account_name(shell: Shell) -> str:
    return shell.call("find the account's name", "id", "-un").decode(errors="replace").strip()
