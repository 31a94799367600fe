"""Reads a conda environment into the step option `conda`, which holds all that its build needs."""

import os
import posixpath
import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import yaml

from job_controller.config.yaml_models import known_entries
from job_controller.config.yaml_reader import Node, decoded, parse_yaml, read_bytes
from job_controller.core.jobs import CondaEnvironment
from job_controller.errors import ControllerError, errors_at

SIZE_LIMIT = 1 << 20
MOST_FILES = 50
_BESIDE = ("linux-64.pin.txt", "linux-aarch64.pin.txt", "linux-ppc64le.pin.txt", "post-deploy.sh")
_KEYS = ("name", "prefix", "channels", "dependencies", "variables")
_YAML_SUFFIX = re.compile(r"\.ya?ml$", re.IGNORECASE)
_PIP_FILE = re.compile(r"\s*(--requirement|--constraint|-r|-c)[\s=]*(?:file:(?!//))?(.+?)(\s+#.*)?\s*")
_RELATIVE_FOLDER = re.compile(r"\.\.?(/.*)?")
_PIP_PATH = re.compile(r"\s*(-e|--editable|-f|--find-links)?[\s=]*(file:)?(\.|\w[\w.+-]*(/|\.whl|\.tar\.gz))")

Read = Callable[[str], bytes | None]
"""Gives a file by its path from the environment file's folder, or None if there is none."""


def read_conda(node: Node, folder: Path) -> CondaEnvironment:
    """What a user has typed: a YAML file here, or the name or prefix of an environment on the cluster."""
    text = node.as_text("conda").strip()
    with errors_at(node.place):
        if not (text.isprintable() and _YAML_SUFFIX.search(text)):
            return existing_environment(text)
        path = folder / os.path.expanduser(text)
        return environment_from(str(path), lambda name: _content(path.parent / name))


def existing_environment(name_or_prefix: str) -> CondaEnvironment:
    """One that the user keeps where the step runs."""
    if not (name_or_prefix.isprintable() and re.fullmatch(r"\w[\w.+@-]*|~?/.+", name_or_prefix)):
        raise ControllerError(
            f"conda cannot be {name_or_prefix[:200]!r}. Give a file that ends in .yaml or .yml, "
            "or the name or absolute path of an environment on the cluster."
        )
    return CondaEnvironment(label=name_or_prefix, files={})


def described_environment(label: str, definition: Mapping[str, Any]) -> CondaEnvironment:
    """`definition` is what an environment file would hold."""
    return _checked(label, _definition_files(Node.of(definition, label), lambda name: None))


def environment_from(place: str, read: Read) -> CondaEnvironment:
    """`place` is the file's path or URL. Its pin files and post-deploy script lie beside it."""
    name = posixpath.basename(place)
    if (content := read(name)) is None:
        raise ControllerError(f"There is no conda environment file {place}. Check its path.")
    files = _definition_files(parse_yaml(content, place), read)
    for suffix in _BESIDE:
        if content := read(other := f"{_YAML_SUFFIX.sub('', name)}.{suffix}"):
            files[suffix] = _text(content, other)
    return _checked("/".join(place.split("/")[-2:]), files)


def _checked(label: str, files: dict[str, str]) -> CondaEnvironment:
    if sum(map(len, files.values())) > SIZE_LIMIT:
        raise ControllerError(f"The files of {label} are over {SIZE_LIMIT >> 20} MiB together. Shorten them.")
    return CondaEnvironment(label=label, files=files)


def _definition_files(root: Node, read: Read) -> dict[str, str]:
    """Names, comments and layout are left behind, so that they cause no second build."""
    entries = known_entries(root, "a conda environment", _KEYS, lambda warning: None)
    if "dependencies" not in entries:
        raise root.error("A conda environment needs `dependencies`. List its packages there.")
    packages: list[object] = []
    for_pip, files = [], dict[str, str]()
    for item in entries["dependencies"].as_list("dependencies"):
        if not isinstance(item.value, dict):
            packages.append(item.as_text("A dependency"))
        elif list(item.value) == ["pip"]:
            for_pip += [each.as_text("An item of pip") for each in item.value["pip"].as_list("pip")]
        elif all(key.startswith("sel(") for key in item.value):
            packages.append(item.data())
        else:
            raise item.error("Write a dependency like numpy=2.1, or list packages from PyPI under `- pip:`.")
    if for_pip:
        packages += ["pip"] * (not any(re.match(r"(.*::)?pip(?![\w.-])", str(each)) for each in packages))
        _add_requirements("\n".join(for_pip), "", read, files)
    channels = entries["channels"].as_list("channels") if "channels" in entries else []
    for channel in channels:
        if _RELATIVE_FOLDER.fullmatch(channel.as_text("A channel")):
            raise channel.error("The cluster lacks this folder. Give a channel's absolute path there.")
    definition = {"channels": [channel.text for channel in channels], "dependencies": packages}
    files["environment.yaml"] = yaml.safe_dump({key: items for key, items in definition.items() if items})
    if "variables" in entries:
        variables = entries["variables"].as_mapping("variables")
        files["variables.sh"] = "".join(_export(name, value) for name, value in variables.items())
    return files


def _export(name: str, value: Node) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise value.error(f"{name!r} is no variable name. Use letters, digits and '_'.")
    return f"export {name}={shlex.quote('' if value.value is None else value.as_text(name))}\n"


def _add_requirements(text: str, folder: str, read: Read, files: dict[str, str]) -> str:
    """Adds the text, and the files that it names with -r and -c. Returns its new name."""
    if len(files) >= MOST_FILES:
        raise ControllerError(f"`pip:` leads to over {MOST_FILES} files. See if one of them names itself.")
    own = f"pip-{len(files)}.txt"
    files[own] = ""
    for line in text.splitlines():
        if (named := _PIP_FILE.fullmatch(line)) and "://" not in named[2]:
            path = posixpath.join(folder, named[2].strip("'\""))
            if (content := read(path)) is None:
                raise ControllerError(f"`pip:` names {path}, which is not there. Check its path.")
            inner = _add_requirements(_text(content, path), posixpath.dirname(path), read, files)
            files[own] += f"{named[1]} {inner}\n"
        elif _PIP_PATH.match(line):
            raise ControllerError(
                f"`pip:` names {line.strip()!r}, and an environment is built apart from the project. "
                "Give a URL or an absolute path on the cluster, or set PYTHONPATH in the step."
            )
        else:
            files[own] += f"{line}\n"
    return own


def _text(content: bytes, name: str) -> str:
    return decoded(content, name).replace("\r\n", "\n")


def _content(path: Path) -> bytes | None:
    return read_bytes(path) if os.path.lexists(path) else None
