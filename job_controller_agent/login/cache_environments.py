"""Finds conda environments in the cache, and builds them there."""

import base64
import os
import shutil
import subprocess
import zlib
from contextlib import suppress
from typing import Dict, List, Mapping, NamedTuple, Optional, Union

from job_controller_agent.files import conda
from job_controller_agent.files.disks import matching, touch, unlink, write_file
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.login.cache import USING, Place, opened, publish, refer
from job_controller_agent.login.cache_inputs import has_sum
from job_controller_agent.login.calls import LONG, operation
from job_controller_agent.login.tasks import Task, start


class Environment(conda.Activation):
    """Only this package's named tuples can travel."""


class MissingEnvironment(NamedTuple):
    lock: str
    lacks_micromamba_for: str
    """The machine's architecture, unless it has a micromamba of its own."""


@operation("look for a conda environment")
def find_existing(name: str) -> Optional[Environment]:
    prefix = conda.existing_prefix(name)
    return Environment(*conda.activation(prefix)) if prefix else None


@operation(USING, LONG)
def find_environment(
    cache: Place, key: str, thorough: bool, pin: str, jobs: Mapping[str, str]
) -> Union[Environment, MissingEnvironment]:
    """The jobs, with their folders by id, get references to what is found."""
    name = f"conda-{key}-{conda.MACHINE}"
    entry = f"{opened(cache)}/entries/{name}"
    prefix = refer(entry, "stamp", jobs) and conda.built_prefix(entry, thorough)
    if not prefix:
        return MissingEnvironment(name, "" if conda.own_micromamba() else conda.MACHINE)
    if pin:
        unlink(f"{entry}/refs/{pin}")
    return Environment(*conda.activation(prefix))


@operation(USING)
def keep_micromamba(cache: Place, sha256: str, packed: str = "") -> bool:
    """Whether the cache has that program, after taking `packed` in."""
    root, own = opened(cache), os.urandom(6).hex()
    entry = f"{root}/entries/micromamba-{sha256}"
    if packed:
        write_file(f"{root}/work/{own}", zlib.decompress(base64.b64decode(packed)))
        os.chmod(f"{root}/work/{own}", 0o550)
        os.makedirs(f"{entry}/refs", exist_ok=True)
        write_file(f"{entry}/label", "builds conda environments")
        os.rename(f"{root}/work/{own}", f"{entry}/data")
    with suppress(OSError):
        touch(f"{entry}/used")
        return has_sum(f"{entry}/data", sha256)
    return False


@operation(USING)
def start_build(cache: Place, task: Task, label: str, files: Mapping[str, str], sha256: str) -> None:
    """`sha256` is that of a micromamba in the cache, or empty for the machine's own."""
    entry, held = f"{cache.folder}/entries/{task.lock}", f"{cache.folder}/locks/{task.lock}/{task.holder}"

    def work(folder: str, scratch: str) -> None:
        def run(doing: str, command: List[str], variables: Dict[str, str]) -> bool:
            write_file(f"{held}/doing", f"{doing}\n")
            return not subprocess.call(command, env={**variables, "TMPDIR": scratch}, cwd=folder, stdout=2)

        os.makedirs(f"{entry}/refs", exist_ok=True)
        write_file(f"{entry}/label", label)
        is_new = not conda.built_prefix(entry, thorough=True)
        if is_new:
            # A step may copy the files with their modes. The cache's own folder keeps others out.
            os.umask(0o002 if cache.group else 0o022)
            # The agent's own setting would make Python 3.6 in the environment fail on any accent.
            os.environ.pop("LC_ALL", None)
            micromamba = conda.own_micromamba()
            if sha256:
                # A copy, since the cache may be pruned meanwhile.
                micromamba = f"{folder}/micromamba"
                if not os.path.exists(f"{cache.folder}/entries/micromamba-{sha256}/data"):
                    return
                shutil.copy(f"{cache.folder}/entries/micromamba-{sha256}/data", micromamba)
            conda.remove_unfinished(entry)
            if not conda.build(entry, held, folder, micromamba, files, run):
                if not matching(entry, "data-*"):
                    remove_tree(entry)
                raise subprocess.CalledProcessError(1, label)
            if cache.group:
                subprocess.call(["chmod", "-Rf", "g+rwX", entry])
        write_file(f"{entry}/refs/{task.holder}")
        if is_new:
            publish(cache.folder, task.holder, task.lock, *conda.PARTS)

    start(cache, task, work)
