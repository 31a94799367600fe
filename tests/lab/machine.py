"""What a lab takes from the machine it runs on: programs, the cache folder and ports."""

import os
import random
import shutil
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path

SYSTEM_PATH = "/usr/bin:/bin:/usr/sbin:/sbin:/usr/local/bin:/usr/local/sbin"
INSTALL_CURE = f"Run {Path(__file__).with_name('install.sh')}."

# conftest.py clears this during a test that `make check` runs, where no lab need be installed.
labs_are_allowed = True


class LabUnavailable(Exception):
    """No lab can run here. The message gives the reason and the cure."""


class CommandFailed(subprocess.CalledProcessError):
    """A failed command whose message includes what it printed."""

    def __str__(self) -> str:
        return f"{super().__str__()}\n{self.stdout or ''}{self.stderr or ''}"


def run(argv: Sequence[str | Path], *, check: bool = True, **options) -> subprocess.CompletedProcess[str]:
    if options.get("input") is None:
        options["stdin"] = subprocess.DEVNULL
    result = subprocess.run(argv, capture_output=True, text=True, errors="replace", **options)
    if check and result.returncode:
        raise CommandFailed(result.returncode, list(map(str, argv)), result.stdout, result.stderr)
    return result


def check_labs_are_allowed() -> None:
    assert labs_are_allowed, "This test uses a lab through no lab's fixture. Give it @pytest.mark.lab."


def program(name: str) -> str:
    check_labs_are_allowed()
    path = shutil.which(name, path=f"{SYSTEM_PATH}:{os.environ.get('PATH', '')}")
    if path is None:
        raise LabUnavailable(f"{name} is not installed. {INSTALL_CURE}")
    return path


def cache_folder() -> Path:
    check_labs_are_allowed()
    cache = Path(os.environ.get("JOB_CONTROLLER_LAB_CACHE") or f"/var/tmp/job-controller-lab-{os.getuid()}")
    if not (cache / "apptainer/installed").exists():
        raise LabUnavailable(f"Apptainer is not installed in {cache}. {INSTALL_CURE}")
    if cache.lstat().st_uid != os.getuid():
        raise LabUnavailable(f"{cache} is not yours. Set JOB_CONTROLLER_LAB_CACHE to a folder that is.")
    return cache.resolve()


def apptainer_folder() -> Path:
    return cache_folder() / "apptainer/bin"


def singularity_program() -> Path:
    folder = cache_folder() / "singularity"
    if not (folder / "installed").exists():
        raise LabUnavailable(f"SingularityCE is not installed. {INSTALL_CURE[:-1]} --singularity.")
    return folder / "bin/singularity"


def free_port() -> int:
    """A port below the kernel's ephemeral range, so no client takes it while its server restarts."""
    while True:
        # Not the module's generator: tests seed that one alike in every worker.
        port = random.SystemRandom().randrange(10000, 32000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
