"""What `init` suggests, from the records that `survey_scheduler` in scripts/login.sh has printed."""

from job_controller.set_up import Suggestion

KEYS = ("domain", "machine_domains")


def from_survey(domain: str, machine_domains: str) -> list[Suggestion]:
    """Machines that have the submit host's FileSystemDomain claim to share its disks."""
    domains = set(machine_domains.split())
    if not domains:
        comment = "condor_status shows no machine. HTCondor will carry each step's files."
    elif domains == {domain.strip()}:
        comment = (
            "All machines say that they share this host's disks. If they see remote_root, set this to true."
        )
    else:
        comment = "Not all machines share this host's disks, so HTCondor will carry each step's files."
    return [Suggestion("shared_disk", "false", comment)]
