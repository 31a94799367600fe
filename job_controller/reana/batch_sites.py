"""The entries in the config for REANA's three batch backends, from its variables."""

import posixpath
from collections.abc import Callable
from typing import Any, NamedTuple

from job_controller.errors import ControllerError
from job_controller.reana.logins import SiteLogin

COMPUTE4PUNCH = "compute4punch"


class BatchSite(NamedTuple):
    prefix: str
    title: str
    settings: Callable[[SiteLogin], dict[str, Any]]
    """An empty value stands for the backend's default."""


def _slurm(login: SiteLogin) -> dict[str, Any]:
    name = login.text("HOSTNAME", "hpc-batch.cern.ch")
    return login.by_key_or_keytab(name) | {
        "partition": login.text("PARTITION", "photon" if name.endswith(".cern.ch") else ""),
        "time": login.text("JOB_TIMELIMIT", "60"),
    }


def _cerns_pool(login: SiteLogin) -> dict[str, Any]:
    if not (name := login.text("HOSTNAME")):
        raise ControllerError(
            "The backend 'htcondorcern' has no submit host. "
            "Ask the admin to set HTCONDOR_HOSTNAME to a machine where you can run condor_submit."
        )
    return login.by_key_or_keytab(name) | {"shared_disk": "false", "container": "pool", "time": "60"}


def _compute4punch(login: SiteLogin) -> dict[str, Any]:
    if not (mytoken := login.variables.text("HELMHOLTZ_TOP")):
        raise ControllerError(
            f"There is nothing to log in to {login.title} with. "
            "Store a mytoken with `reana-client secrets-add --env HELMHOLTZ_TOP=...`."
        )
    link = login.by_mytoken(
        login.text("LOGIN_NODE", "c4p-login.gridka.de"),
        login.text("LOGIN_NODE_PORT", "22"),
        mytoken,
        service=login.text("LOGIN_SERVICE"),
        upload_command=login.text("MYTOKEN_UPLOAD_COMMAND", "/usr/local/bin/reana_upload_mytoken"),
    )
    folder = login.text("REANA_REL_WORKFLOW_PATH", "reana/workflows")
    requirements = login.text("ADDITIONAL_REQUIREMENTS")
    return link | {
        "remote_root": posixpath.join("~", folder, ".job-controller"),
        "shared_disk": "false",
        "container": "pool",
        "image_attribute": "SINGULARITY_JOB_CONTAINER",
        "options": ["use_oauth_services = helmholtz"],
        "cpus": login.text("CPU_CORES", "8"),
        "memory": login.text("MEMORY_LIMIT", "20000"),
        # As a rule, since a step's own requirements replace these. The backend's would hold beside them.
        "rules": requirements and [{"match": "*", "requirements": requirements}],
    }


# By their names in the config.
BATCH_SITES = {
    "slurm": BatchSite("SLURM", "the Slurm cluster", _slurm),
    "htcondorcern": BatchSite("HTCONDOR", "HTCondor's submit host", _cerns_pool),
    COMPUTE4PUNCH: BatchSite("C4P", "Compute4PUNCH", _compute4punch),
}
