"""Pulls a SIF file with Apptainer or Singularity, on the login node or in a job."""

import os
import re
import subprocess
from typing import Dict, List, Sequence, Tuple


def set_for_runtime(**values: str) -> None:
    for name, value in values.items():
        os.environ[f"APPTAINER_{name}"] = os.environ[f"SINGULARITY_{name}"] = value


def pull(runtime: str, source: str, file: str, options: Sequence[str]) -> bytes:
    """Gives the image's WORKDIR as JSON, if it has one."""
    subprocess.check_call([runtime, "pull", *options, file, f"docker://{source}"])
    workdir = b""
    for number in re.findall(
        rb"(?m)^\s*(\d+)\s.*JSON", subprocess.check_output([runtime, "sif", "list", file])
    ):
        text = subprocess.check_output([runtime, "sif", "dump", number, file])
        found = re.search(rb'"WorkingDir":("(?:[^"\\]|\\.)*")', text)
        if found and not text.startswith(b'{"data"'):
            workdir = found.group(1)
    return workdir


def digest_question(runtime: str, source: str, draft: str) -> Tuple[List[str], Dict[str, str]]:
    """A command and its variables. With no place to unpack in, a pull stops before the first layer."""
    nowhere = dict(os.environ, APPTAINER_TMPDIR=os.devnull, SINGULARITY_TMPDIR=os.devnull)
    return [runtime, "--debug", "pull", "--disable-cache", "--force", draft, source], nowhere


def digest_in(errors: str) -> str:
    """Apptainer tells a tag's digest only in its debug output."""
    found = re.search(r"source image digest for \S+ is ([0-9a-f]{64})", errors)
    return found.group(1) if found else ""
