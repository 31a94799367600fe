"""Snakemake workflows. Snakemake itself schedules them, and hands its jobs to the executor in here."""

from importlib.metadata import version
from typing import Any

OWN_FOLDER = ".snakemake"
TIMESTAMP = ".snakemake_timestamp"
"""The file that has the time of a `directory()`."""

# With no shared disk, Snakemake pulls no image and builds no environment on this machine.
EXECUTOR_TRAITS: dict[str, Any] = {
    "non_local_exec": True,
    "implies_no_shared_fs": True,
    "can_transfer_local_files": True,
    "job_deploy_sources": False,
    "auto_deploy_default_storage_provider": False,
    "pass_envvar_declarations_to_cmd": False,
}


def unfit_version() -> str:
    """Empty for the releases that pyproject.toml allows. Raises ImportError if there is no Snakemake."""
    found = version("snakemake")
    if (9, 27) <= tuple(map(int, found.split(".")[:2])) < (10, 0):
        return ""
    return (
        f"job-controller needs Snakemake 9.27 or a later 9, and this is {found}. "
        "Install one with: pip install 'job-controller[snakemake]'"
    )
