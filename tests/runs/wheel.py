"""Builds the wheel, and installs it where nothing leads back to the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv

from conformance.third_party import OFFLINE
from runs.projects import CHECKOUT


def install_wheel(folder):
    """A new environment that borrows this one's libraries, but not the .pth files that lead here."""
    source = folder / "source"
    for name in ("job_controller", "backends", "snakemake_executor_plugin_job_controller"):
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
    where = [python, "-c", "import job_controller, job_controller_slurm as s; print(job_controller, s)"]
    assert subprocess.check_output(where, cwd=folder, text=True).count(str(packages)) == 2
    return folder / "venv/bin/job-controller"
