"""scripts/login/allocations.sh: offers to allocations that stay, their claims, and their dismissal."""

import re
import time
from collections.abc import Mapping, Sequence

from job_controller.backend import TransientError
from job_controller_batch.layout import Layout
from job_controller_batch.link.shell import Shell
from job_controller_batch.login_node.jobs import write_files
from job_controller_batch.login_node.submissions import Claim


def write_offers(shell: Shell, layout: Layout, offers: Mapping[tuple[str, str], Sequence[str]]) -> None:
    """Takes the steps, each as JOB:FIRST_TRY, by the workspace's key and their shape."""
    if not offers:
        return
    # The time only puts offers in order. No other machine's clock is compared with it.
    contents = {
        f"{layout.offers(key)}/{shape}.{time.time_ns()}": f"jobs={' '.join(steps)}\0end=\0".encode()
        for (key, shape), steps in offers.items()
    }
    write_files(shell, sorted({layout.offers(key) for key, _ in offers}), contents)


def read_claims(shell: Shell, claims: Sequence[Claim]) -> list[str]:
    """For each: "withdrawn", the token of the allocation that has made it, or nothing."""
    if not claims:
        return []
    paths = (f"{claim.job_folder}/claim-{claim.first_try}" for claim in claims)
    owners = shell.call("read the claims", "read_claims", *paths).decode(errors="replace").splitlines()
    if len(owners) != len(claims):
        raise TransientError("The login node's answer about the steps' claims cannot be read.")
    return [owner if re.fullmatch("withdrawn|[0-9a-f]{12}", owner) else "" for owner in owners]


def mark_dismissed(shell: Shell, layout: Layout, tokens: Sequence[str]) -> None:
    """These allocations will take no step that is offered after this."""
    shell.call("dismiss allocations", "mark_dismissed", *map(layout.submission, tokens))
