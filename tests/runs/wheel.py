"""Builds the wheel, and installs it where nothing leads back to the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv

from conformance.third_party import OFFLINE
from runs.projects import CHECKOUT

SOURCES = ("job_controller", "job_controller_agent", "backends", "snakemake_executor_plugin_job_controller")


def install_wheel(folder):
    """A new environment that borrows this one's libraries, but not the .pth files that lead here."""
    source = folder / "source"
    for name in SOURCES:
        shutil.copytree(CHECKOUT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(CHECKOUT / name, source)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", *OFFLINE, "--wheel-dir", folder, source], check=True)
    shutil.rmtree(source)
    venv.create(folder / "venv", symlinks=True)
    python = folder / "venv/bin/python"
    subprocess.run([*pip, "--python", python, "install", *OFFLINE, *folder.glob("*.whl")], check=True)
    (packages,) = (folder / "venv/lib").glob("*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    imports = "import job_controller as c, job_controller_agent as a, job_controller_slurm as s"
    where = [python, "-c", f"{imports}; print(c, a, s)"]
    assert subprocess.check_output(where, cwd=folder, text=True).count(str(packages)) == 3
    return folder / "venv/bin/job-controller"
