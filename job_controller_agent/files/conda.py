"""Builds, finds and activates conda environments, on a login node and for the local backend.

An environment cannot be moved, so each build has a folder of its own within the entry, named data-RANDOM.
The entry's `stamp` names the one that was finished, and `paths` lists what was in it.
"""

import json
import os
import re
import shutil
import subprocess
from contextlib import suppress
from shlex import quote
from typing import Callable, Dict, Iterator, List, Mapping, NamedTuple, Sequence

from job_controller_agent.files import records
from job_controller_agent.files.disks import first_line, matching, read_file, readable_tree, write_file
from job_controller_agent.files.removal import remove_tree

MACHINE = os.uname().machine + ("" if os.uname().sysname == "Linux" else f"-{os.uname().sysname}")
PARTS = ("paths", "size", "stamp")
_PLATFORM = "linux-64" if MACHINE == "x86_64" else f"linux-{MACHINE}"
_VARIABLES, _NOTE = "conda-meta/job-controller-variables.sh", "conda-meta/job-controller-note"
# With these, pip would take packages from elsewhere for installed, or put its own there.
_MISLEADING = ("PYTHONPATH", "PYTHONHOME", "PIP_USER", "PIP_TARGET", "PIP_PREFIX", "PIP_REQUIRE_VIRTUALENV")

Run = Callable[[str, List[str], Dict[str, str]], bool]
"""Takes what is being done, a command and its variables. Runs it in the work folder: True if it worked."""


class Activation(NamedTuple):
    prefix: str
    script: str
    """For sh."""
    note: str
    """For the step's log."""


def own_micromamba() -> str:
    """`micromamba shell init` makes it a function, and leaves its path in this variable."""
    named = os.environ.get("MAMBA_EXE", "")
    return shutil.which("micromamba") or (named.endswith("micromamba") and shutil.which(named)) or ""


def activation(prefix: str) -> Activation:
    """What `conda activate` does, with no conda."""
    variables = {"CONDA_PREFIX": prefix, "CONDA_DEFAULT_ENV": prefix, "CONDA_SHLVL": "1"}
    for path in matching(prefix, "etc/conda/env_vars.d/*", "conda-meta/state"):
        with suppress(ValueError):
            found = json.loads(os.fsdecode(read_file(path)))
            variables.update(found.get("env_vars", {}) if path.endswith("/state") else found)
    usable = (name for name, value in variables.items() if name.isidentifier() and value != "***unset***")
    exports = " ".join(f"{name}={quote(str(variables[name]))}" for name in usable)
    commands = [f'export PATH={quote(prefix)}/bin:"$PATH" {exports}']
    scripts = matching(prefix, _VARIABLES, "etc/conda/activate.d/*.sh")
    commands += (f". {quote(path)}" for path in scripts)
    return Activation(prefix, "; ".join(commands), os.fsdecode(read_file(f"{prefix}/{_NOTE}")))


def existing_prefix(name: str) -> str:
    """Of the user's own environment with this name or path. Empty if there is none."""
    places = iter([os.path.expanduser(name)]) if "/" in name else _places_for(name)
    return next((os.path.abspath(path) for path in places if os.path.isdir(f"{path}/conda-meta")), "")


def _places_for(name: str) -> Iterator[str]:
    """In the order of conda's own settings if it is there to ask, and then where it would have looked."""
    for program in filter(None, (os.environ.get("CONDA_EXE") or shutil.which("conda"), own_micromamba())):
        with suppress(OSError, ValueError, KeyError, subprocess.SubprocessError):
            answer = subprocess.check_output([program, "info", "--json"], stdin=subprocess.DEVNULL)
            info = json.loads(os.fsdecode(answer))
            if name == "base":
                yield info.get("root_prefix") or info["base environment"]
            yield from (f"{folder}/{name}" for folder in info.get("envs_dirs") or info["envs directories"])
    folders = [each for end in ("PATH", "DIRS") for each in os.getenv(f"CONDA_ENVS_{end}", "").split(":")]
    yield from (f"{folder}/{name}" for folder in folders if folder)
    known = os.fsdecode(read_file(os.path.expanduser("~/.conda/environments.txt"))).splitlines()
    yield from (path for path in known if path.endswith(f"/envs/{name}"))
    yield os.path.expanduser(f"~/.conda/envs/{name}")


def built_prefix(entry: str, thorough: bool) -> str:
    """Empty unless a build has finished. `thorough` also sees whether a purge has taken files since."""
    name = first_line(f"{entry}/stamp")
    prefix = f"{entry}/{name}"
    if not (name and os.path.isdir(f"{prefix}/conda-meta")):
        return ""
    expected = set(records.split(read_file(f"{entry}/paths"))) if thorough else set()
    return "" if thorough and not (expected and expected <= set(_paths(prefix))) else prefix


def remove_unfinished(entry: str) -> None:
    """Under the entry's lock. Steps may still run in the stamped one."""
    for old in set(matching(entry, "data-*")) - {f"{entry}/" + first_line(f"{entry}/stamp")}:
        remove_tree(old)


def build(entry: str, drafts: str, work: str, micromamba: str, files: Mapping[str, str], run: Run) -> bool:
    """Under the entry's lock. If it works, `drafts` has the PARTS to move into the entry, in their order."""
    prefix, is_built = f"{entry}/data-{os.urandom(4).hex()}", False
    try:
        is_built = _install(prefix, work, micromamba, files, run)
    finally:
        if not is_built:
            remove_tree(prefix)
    if is_built:
        write_file(f"{drafts}/paths", records.joined(_paths(prefix)))
        write_file(f"{drafts}/size", f"{sum(status.st_size for _, status in readable_tree(prefix))}\n")
        write_file(f"{drafts}/stamp", f"{os.path.basename(prefix)}\n")
    return is_built


def _install(prefix: str, work: str, micromamba: str, files: Mapping[str, str], run: Run) -> bool:
    for name, text in files.items():
        write_file(f"{work}/{name}", text)
    variables = {name: value for name, value in os.environ.items() if name not in _MISLEADING}
    # Builds share no downloads, since micromamba's own locks fail on some shared disks.
    variables.update(CONDA_PKGS_DIRS=f"{work}/packages", MAMBA_ROOT_PREFIX=f"{work}/root", NO_COLOR="1")
    variables.update(MAMBA_USE_LOCKFILES="false", PYTHONNOUSERSITE="1")

    def create(file: str) -> bool:
        remove_tree(prefix)
        command = [micromamba, "create", "--yes", "--prefix", prefix, "--file", file]
        # --quiet would also hide the solver's words.
        return run("getting its packages", ["sh", "-c", 'exec "$@" >/dev/null', "sh", *command], variables)

    def within(doing: str, words: Sequence[str]) -> bool:
        script = f'{activation(prefix).script}; exec "$@"'
        return run(doing, ["bash", "-c", script, "bash", *words], variables)

    pins = f"{_PLATFORM}.pin.txt"
    if not (pins in files and create(pins)):
        if not create("environment.yaml"):
            return False
        if pins in files:
            note = "The pin file of the step's conda environment could not be installed, so its YAML was."
            write_file(f"{prefix}/{_NOTE}", f"{note} To try again, prune the environment.")
    if "variables.sh" in files:
        write_file(f"{prefix}/{_VARIABLES}", files["variables.sh"])
    pip = [
        f"{prefix}/bin/python",
        *["-m", "pip", "install", "--quiet", "--no-input", "--no-cache-dir", "-r", "pip-0.txt"],
    ]
    if "pip-0.txt" in files and not within("running pip", pip):
        return False
    if "post-deploy.sh" not in files:
        return True
    named = re.match(r"#!(.*\S)", files["post-deploy.sh"])
    interpreter = named.group(1).split() if named else ["sh"]
    return within("running its post-deploy script", [*interpreter, f"{work}/post-deploy.sh"])


def _paths(prefix: str) -> Iterator[bytes]:
    """By listing folders alone. Python may replace its bytecode."""
    top = os.fsencode(prefix)
    for folder, _, names in os.walk(top):
        yield from (folder[len(top) :] + b"/" + name for name in names if not name.endswith(b".pyc"))
