"""Turns the words of an `exec` command into a job."""

import os
import re
import shlex
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from job_controller.config.step_options import read_options
from job_controller.config.yaml_reader import Node, parse_yaml
from job_controller.core import admission
from job_controller.core.jobs import JobSpec
from job_controller.core.logs import LOG_FILES, printable
from job_controller.core.resources import RESOURCES, Resources, as_options
from job_controller.core.secrets import secret_values, with_names
from job_controller.core.umask import current_umask
from job_controller.errors import ControllerError
from job_controller.runs.one_off.holder import STAGE

_NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,9})?"
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "": 60}
_MEBIBYTES = {"k": 1 / 1024, "m": 1, "g": 1024, "t": 1024**2, "": 1}
# A word that each backend's own field for the resource has in its name.
_FIELD_WORDS = {"cpus": "cpu", "memory_mib": "memory", "gpus": "gpu", "seconds": "time"}
# These are about the earlier job's own command and results.
_NOT_INHERITED = ("mpi", "continue_from", "leave_on_cluster", "never_leave", LOG_FILES)


def read_resources(cpus: int | None, memory: str, gpus: str, time: str) -> Resources:
    def read(flag: str, text: str, pattern: str, examples: str) -> tuple[str, ...]:
        if not (found := re.fullmatch(pattern, text.strip(), re.ASCII | re.IGNORECASE)):
            raise ControllerError(f"{flag} cannot be {text!r}. Write it like {examples}.")
        return found.groups("")

    resources = Resources(cpus=cpus) if cpus else Resources()
    if memory:
        number, unit = read("--memory", memory, rf"(?=.*[1-9])({_NUMBER}) ?(?:([kmgt])i?b?)?", "500M or 4G")
        resources["memory_mib"] = float(number) * _MEBIBYTES[unit.lower()]
    if gpus:
        kind, number = read("--gpus", gpus, r"(?:([\w.-]+):)?([0-9]{1,6})", "2 or a100:2")
        resources |= Resources(gpus=int(number), gpu_type=kind)
    if time:
        clock = r"(?:([0-9]{1,5})-)?([0-9]{1,5}):([0-5][0-9]):([0-5][0-9])"
        pattern = rf"(?=.*[1-9])(?:({_NUMBER}) ?([dhms]?)|{clock})"
        number, unit, *parts = read("--time", time, pattern, "90m, 4h, 2d or 1:30:00")
        amounts = [(number, unit.lower()), *zip(parts, "dhms", strict=True)]
        resources["seconds"] = sum(float(amount or 0) * _SECONDS[each] for amount, each in amounts)
    return resources


def read_step_options(pairs: Sequence[str], **lists: Sequence[str]) -> dict[str, Any]:
    """From KEY=VALUE. A key that is repeated, or a value in brackets, makes a list."""
    values = defaultdict(list, {key: [Node.of(each, "exec") for each in lists[key]] for key in lists})
    for pair in pairs:
        key, sign, text = pair.partition("=")
        if not sign:
            raise ControllerError(f"-o {pair!r} has no value. Write it as KEY=VALUE.")
        is_list = re.fullmatch(r"\[.*\]", text) and key not in ("setup", "cvmfs_mounts")
        values[key] += parse_yaml(os.fsencode(text), f"-o {key}").value if is_list else [Node.of(text, "-o")]
    entries = {key: nodes[0] if len(nodes) == 1 else nodes for key, nodes in values.items() if nodes}
    return read_options(Node.of(entries, "exec"), "a step's options")


def command_spec(
    words: Sequence[str], like: JobSpec, resources: Resources, options: Mapping[str, Any]
) -> JobSpec:
    """What is not given is as in `like`."""
    replaced = [word for name, word in _FIELD_WORDS.items() if name in resources]
    merged = {
        key: value
        for key, value in like.options.items()
        if key not in _NOT_INHERITED and key != RESOURCES and not any(word in key for word in replaced)
    }
    merged |= as_options(like.options.get(RESOURCES, {}) | resources) | dict(options)
    if names := list(dict.fromkeys([*like.secrets, *options.get("secrets", ())])):
        merged["secrets"] = names
    secrets = secret_values(names)
    text = " ".join(with_names(word, secrets, _quoted) for word in words)
    # Unquoted, a first word could be one of bash's keywords, or set a variable.
    command = re.sub(r"^[^\s'\"$]+", r"'\g<0>'", text)
    folders = [like.workspace, f"./{like.workdir or ''}"]
    spec = replace(
        like,
        name=printable(with_names(os.path.basename(words[0]), secrets))[:100],
        command=" && ".join(f"cd {shlex.quote(each)}" for each in folders) + f" || exit\n{command}",
        pretty_command=text,
        # By such a variable, Snakemake would take this job for the rule's.
        env={name: value for name, value in like.env.items() if not name.startswith("JOB_CONTROLLER_")},
        options=merged,
        workflow_uuid=str(uuid.uuid4()),
        key="",
        label="",
        stage=STAGE,
        umask=current_umask(),
    )
    return admission.checked(spec)


def _quoted(word: str) -> str:
    """Bytes that are not UTF-8 cannot be stored as text."""
    if printable(word) == word:
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
