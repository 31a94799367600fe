"""Snakemake workflows. Snakemake itself schedules them, and hands its jobs to the executor in here."""

from importlib import import_module
from importlib.metadata import version
from typing import Any

OWN_FOLDER = ".snakemake"
CLUSTER_NOTES = f"{OWN_FOLDER}/job-controller-cluster-files.v1.jsonl"
TIMESTAMP = ".snakemake_timestamp"
"""The file that has the time of a `directory()`."""
_CURE = "Install a release that fits with: pip install 'job-controller[snakemake]'"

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
    """Empty unless Snakemake is too old. Raises ImportError if there is none."""
    found = version("snakemake")
    if tuple(map(int, found.split(".")[:2])) >= (9, 27):
        return ""
    return f"job-controller needs Snakemake 9.27, and this is {found}. {_CURE}"


def unfit_release() -> str:
    """Also names what a later release lacks, for which it has to load Snakemake."""
    if problem := unfit_version():
        return problem
    try:
        import_module("snakemake.cli")  # its other modules load only in the order of this one
        import_module(f"{__name__}.executor")
        lacking = import_module(f"{__name__}.internals").lacking_members()
    except (ImportError, AttributeError) as error:
        lacking = [str(error)]
    if not lacking:
        return ""
    return (
        f"Snakemake {version('snakemake')} lacks what job-controller relies on: {', '.join(lacking)}. {_CURE}"
    )
