"""Installs tests/third_party as its users would, but into a folder of its own."""

import shutil
import subprocess
import sys
from pathlib import Path


def install(folder: Path) -> Path:
    # pip builds in the source tree, so it gets a copy.
    source = shutil.copytree(Path(__file__).parents[1] / "third_party", folder / "source")
    options = ["--quiet", "--no-deps", "--disable-pip-version-check", "--target", folder / "packages"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)
    return folder / "packages"
