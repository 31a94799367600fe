"""The Slurm releases that a lab can run. Each is the /usr of a Debian release, which install.sh unpacks."""

import os
from pathlib import Path

from lab import machine
from lab.machine import LabUnavailable

DEBIAN_SUITES = {"22.05": "bookworm", "24.11": "trixie", "newest": "forky"}
CHOSEN = os.environ.get("JOB_CONTROLLER_TEST_SLURM")
DEFAULT = CHOSEN or "24.11"
FOR_SLURM_TESTS = (CHOSEN,) if CHOSEN else ("22.05", "24.11")


def usr_folder(release: str, *, with_lmod: bool = False) -> Path:
    if release not in DEBIAN_SUITES:
        raise LabUnavailable(f"The lab has no Slurm {release}. Choose one of: {', '.join(DEBIAN_SUITES)}.")
    root = machine.cache_folder() / f"debian-{DEBIAN_SUITES[release]}"
    option = f"--slurm {release}"
    if with_lmod:
        root, option = root.with_name(f"{root.name}-lmod"), "--lmod"
    if not (root / "installed").exists():
        script = Path(__file__).with_name("install.sh")
        raise LabUnavailable(f"Slurm {release} is not installed. Run {script} {option}.")
    return root / "usr"
