"""Where install.sh has put the labs' programs."""

import os
from pathlib import Path

from lab.machine import LabUnavailable, check_labs_are_allowed

INSTALL = Path(__file__).with_name("install.sh")


def control_plane_program(name: str) -> Path:
    return _folder("kubernetes", "control-plane") / "bin" / name


def guest_file(name: str) -> Path:
    return _folder("kubernetes-guest", "node") / name


def _folder(name: str, part: str) -> Path:
    check_labs_are_allowed()
    cache = Path(os.environ.get("JOB_CONTROLLER_LAB_CACHE") or f"/var/tmp/job-controller-lab-{os.getuid()}")
    if not (cache / name / "installed").exists():
        raise LabUnavailable(f"The Kubernetes lab is not installed in {cache}. Run `{INSTALL} {part}`.")
    if cache.lstat().st_uid != os.getuid():
        raise LabUnavailable(f"{cache} is not yours. Set JOB_CONTROLLER_LAB_CACHE to a folder that is.")
    return cache.resolve() / name
