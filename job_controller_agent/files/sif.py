"""Pulls a SIF file with Apptainer or Singularity, on the login node or in a job."""

import json
import os
import re
import subprocess
from contextlib import suppress
from typing import Callable, Dict, List, Sequence, Tuple


def set_for_pulls(scratch: str, cache: str, user: str, password: str) -> None:
    login = {"DOCKER_USERNAME": user, "DOCKER_PASSWORD": password} if user else {}
    for name, value in {"TMPDIR": scratch, "CACHEDIR": cache, **login}.items():
        os.environ[f"APPTAINER_{name}"] = os.environ[f"SINGULARITY_{name}"] = value


def pull(runtime: str, source: str, file: str, options: Sequence[str]) -> bytes:
    """Gives the image's WORKDIR as JSON, if it has one."""
    subprocess.check_call([runtime, "pull", *options, file, f"docker://{source}"])
    return workdir_as_json(runtime, file, subprocess.check_output)


def workdir_as_json(runtime: str, file: str, output_of: Callable[[List[str]], bytes]) -> bytes:
    """Apptainer ignores WORKDIR, but keeps the source image's config as an object in the file."""
    for number in reversed(re.findall(rb"(?m)^\s*(\d+)\s.*JSON", output_of([runtime, "sif", "list", file]))):
        text = output_of([runtime, "sif", "dump", number.decode(), file])
        found = re.search(rb'"WorkingDir":("(?:[^"\\]|\\.)*")', text)
        if found and not text.startswith(b'{"data"'):
            return found.group(1)
    return b""


def workdir_in(as_json: bytes) -> str:
    with suppress(ValueError):
        folder = json.loads(as_json.decode(errors="replace"))
        if isinstance(folder, str) and "\0" not in folder:
            return os.fsdecode(folder.encode())
    return ""


def digest_question(runtime: str, source: str, draft: str) -> Tuple[List[str], Dict[str, str]]:
    """A command and its variables. With no place to unpack in, a pull stops before the first layer."""
    nowhere = dict(os.environ, APPTAINER_TMPDIR=os.devnull, SINGULARITY_TMPDIR=os.devnull)
    return [runtime, "--debug", "pull", "--disable-cache", "--force", draft, source], nowhere


def digest_in(errors: str) -> str:
    """Apptainer tells a tag's digest only in its debug output."""
    found = re.search(r"source image digest for \S+ is ([0-9a-f]{64})", errors)
    return found.group(1) if found else ""
