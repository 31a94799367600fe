"""Fetches conda-forge's micromamba, for a machine that has none."""

import hashlib
import io
import os
import tarfile
from contextlib import suppress
from pathlib import Path

from job_controller.errors import ControllerError, os_errors_as
from job_controller_agent.files.disks import read_file, write_whole

VERSION = "2.9.0-0"
BUILDS = {
    "x86_64": ("linux-64", "366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3"),
    "aarch64": ("linux-aarch64", "9f93b974adcb4d166996af969b6cd371287d1a3e52733704727884d9b74cb7a7"),
}
"""By architecture: conda's name for it, and the SHA-256 of the program."""
_LARGEST = 64 << 20
_CURE = "Put a micromamba on the PATH where the environment is built"


def cache_folder() -> Path:
    base = os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(base).absolute() / "job-controller"


def micromamba_sum(machine: str) -> str:
    if machine not in BUILDS:
        raise ControllerError(f"No micromamba can be fetched for {machine}. {_CURE}.")
    return BUILDS[machine][1]


def fetched_micromamba(machine: str) -> Path:
    """The program, which has the pinned checksum."""
    sha256 = micromamba_sum(machine)
    path = cache_folder() / f"micromamba-{VERSION}-{machine}" / "micromamba"
    if hashlib.sha256(read_file(bytes(path))).hexdigest() != sha256:
        program = _download(*BUILDS[machine])
        with os_errors_as(f"Cannot write in {path.parent}", "Set XDG_CACHE_HOME to a folder of your own."):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(str(path), program, 0o700)
    return path


def _download(platform: str, sha256: str) -> bytes:
    import requests  # it is slow to import

    mirror = os.environ.get("CONDA_CHANNEL_ALIAS") or "https://conda.anaconda.org"
    url = f"{mirror.rstrip('/')}/conda-forge/{platform}/micromamba-{VERSION}.tar.bz2"
    cure = f"{_CURE}, or name a mirror in CONDA_CHANNEL_ALIAS."
    try:
        answer = requests.get(url, timeout=60)
        answer.raise_for_status()
    except requests.RequestException as error:
        raise ControllerError(f"Cannot fetch micromamba: {error}. {cure}") from None
    program = b""
    with (
        suppress(tarfile.TarError, OSError, EOFError, KeyError),
        tarfile.open(fileobj=io.BytesIO(answer.content)) as archive,
    ):
        program = (archive.extractfile("bin/micromamba") or io.BytesIO()).read(_LARGEST)
    if hashlib.sha256(program).hexdigest() != sha256:
        raise ControllerError(f"The micromamba at {url} has the wrong checksum, so it is not used. {cure}")
    return program
