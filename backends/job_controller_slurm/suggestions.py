"""What `init` suggests, from the records that `survey_scheduler` in scripts/login.sh has printed."""

import re
from collections.abc import Iterator, Sequence

from job_controller.set_up import Suggestion
from job_controller_slurm.options import NAMES

_MOST_LISTED = 12
KEYS = ("partitions", "accounts", "default_account")


def partition(sinfo: str) -> Suggestion:
    rows = re.findall(r"^([^|*\s]+)(\*?)\|up\|([\w:/-]+)\|$", sinfo, re.MULTILINE)
    rows = sorted((row for row in rows if NAMES.fullmatch(row[0])), key=lambda row: not row[1])
    if not rows:
        return Suggestion("partition", None, "sinfo shows no partition that is up, so Slurm will choose.")
    listed = _listed([f"{name} ({limit})" for name, _, limit in rows])
    return Suggestion("partition", rows[0][0], f"Partitions, with their time limits: {listed}.")


def account(associations: str, default: str) -> Iterator[Suggestion]:
    accounts, defaults = (
        re.findall(r"^(\w[\w.+@-]*)\|$", text, re.M | re.A) for text in (associations, default)
    )
    if accounts:
        yield Suggestion("account", (defaults or accounts)[0], f"Your accounts: {_listed(accounts)}.")


def _listed(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more
