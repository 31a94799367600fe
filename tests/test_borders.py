"""What import-linter cannot see. Its own contracts are in pyproject.toml, and `make lint` checks them."""

import re
from pathlib import Path

BATCH = Path(__file__).parents[1] / "backends/job_controller_batch"


def lines_with(pattern, folder=BATCH):
    files = [path for path in folder.rglob("*") if path.suffix in (".py", ".sh")]
    assert files
    return [
        (str(path.relative_to(folder)), line.strip())
        for path in files
        for line in path.read_text().splitlines()
        if re.search(pattern, line, re.IGNORECASE)
    ]


def test_the_batch_backend_never_names_slurm():
    found = lines_with(r"slurm|\bs(batch|queue|cancel|acct|info|control)\b|partition\b(?!\()")
    # That is the name of a variable of REANA's, in a cure.
    assert [(file, line) for file, line in found if "SLURM_SSH_KNOWN_HOSTS" not in line] == []


def test_progress_is_never_read_untyped():
    for package in BATCH.parent.glob("job_controller_*"):
        assert lines_with(r"\.details\b", package) == []


def test_only_the_link_names_htcondor():
    """It has REANA's variables in a cure, and the login of a site that runs HTCondor."""
    assert [(file, line) for file, line in lines_with("condor|classad") if not file.startswith("link/")] == []
