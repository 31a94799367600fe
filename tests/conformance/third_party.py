"""Installs tests/third_party as its users would, but into a folder of its own."""

import fcntl
import shutil
import subprocess
import sys
from pathlib import Path

# Tests reach no package index, so pip builds with this environment's setuptools.
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]


def install(folder: Path) -> Path:
    """Once, also if several workers ask."""
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "packages").exists():
            # pip builds in the source tree, so it gets a copy.
            source = shutil.copytree(Path(__file__).parents[1] / "third_party", folder / "source")
            options = ["--quiet", *OFFLINE, "--target", folder / "packages"]
            subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)
    return folder / "packages"
