"""What a step may ask for beyond its command and image, under REANA's names. It becomes `JobSpec.options`."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from job_controller.config.cluster_folders import MOST_FOLDERS, FolderText
from job_controller.config.conda import read_conda
from job_controller.config.yaml_models import build, known_entries
from job_controller.config.yaml_reader import Node
from job_controller.core.registry import installed_types
from job_controller.spellings.fields import OUR_TYPES, BackendFields, Line

_REPOSITORY = r"""(?:'[A-Za-z0-9][\w.-]*'|"[A-Za-z0-9][\w.-]*")"""
_CVMFS_MOUNTS = re.compile(
    rf"|false|False|\[ *(?:{_REPOSITORY} *(?:, *{_REPOSITORY} *)*(?:, *)?)?\]", re.ASCII
)


def _bash_text(text: str) -> str:
    if re.search("[\0\ud800-\udfff]", text):
        raise ValueError("must hold no NUL, and only valid Unicode")
    return text


def _mpi_interface(value: object) -> str:
    """With the wrong one, an MPI program runs as many programs of one rank each. So there is no default."""
    text = str(value).lower()
    if text in ("", "false", "no", "off"):
        return ""
    if text in ("true", "yes", "on") or not re.fullmatch(r"[a-z][a-z0-9_]{0,30}", text):
        raise ValueError(
            "name how the ranks find each other: pmix for Open MPI, pmi2 for MPICH and Intel MPI, "
            "or none for tasks that use no MPI"
        )
    return text


def _repositories(text: str) -> str:
    if not _CVMFS_MOUNTS.fullmatch(text):
        raise ValueError("""must be "false" or a list of repositories such as "['atlas.cern.ch']\"""")
    return text


def _variable_names(items: list[str]) -> list[str]:
    """With commas too, since a Snakemake resource cannot be a list. The error shows none: it may be a key."""
    names = [name.strip() for item in items for name in item.split(",")]
    if not all(name.isascii() and name.isidentifier() for name in names):
        raise ValueError("list only the names of variables, such as [API_KEY], and export their values")
    return list(dict.fromkeys(names))


def _globs(items: list[str]) -> list[str]:
    """With commas too, since a Snakemake resource cannot be a list."""
    globs = [glob.strip().removeprefix("./").removeprefix("**/") for x in items for glob in x.split(",")]
    for glob in globs:
        if glob in ("", ".") or glob[0] in "/~" or ".." in glob.split("/") or not glob.isprintable():
            raise ValueError(f"{glob!r} is no path within the workspace. Write it like checkpoints or *.ckpt")
    return globs


class StepOptions(BackendFields):
    """Only types are checked here. Whether a value makes sense is for the backend that reads it."""

    model_config = ConfigDict(extra="ignore", frozen=True)

    setup: Annotated[str, Field(max_length=65536), AfterValidator(_bash_text)] = Field(
        "", description="Bash that runs in the step's own shell before its command, such as `module load`."
    )

    cluster_folders: list[FolderText] = Field(
        [],
        max_length=MOST_FOLDERS,
        description="The step sees each at its own path. Read-only without `:rw`.",
    )
    mpi: Annotated[str, BeforeValidator(_mpi_interface)] = Field(
        "", description="`pmix`, `pmi2` or `none`: the command runs once for each task."
    )
    continue_from: Annotated[list[Annotated[str, Field(max_length=4096)]], AfterValidator(_globs)] = Field(
        [], max_length=100, description="Globs for the files that the step's next try finds in place."
    )

    cvmfs_mounts: Annotated[Line, AfterValidator(_repositories)] = Field(
        "", description="`false`, or a Python list such as `['atlas.cern.ch']`."
    )
    shared_file_system: bool = True
    kerberos: bool = False
    voms_proxy: bool = False
    rucio: bool = False
    unpacked_img: bool = False

    def as_options(self) -> dict[str, Any]:
        """Those that were set."""
        return self.model_dump(include=set(StepOptions.model_fields), exclude_unset=True, exclude_none=True)


class OwnStepOptions(StepOptions):
    """For the user's own steps. With these, an API client could read the server's variables and files."""

    secrets: Annotated[list[str], Field(max_length=1000), AfterValidator(_variable_names)] = Field(
        [], description="Variables that the step gets from the user's environment."
    )
    conda: str = Field("", description="A conda environment's YAML file, or its name or path on the cluster.")


def third_party_options(names: Iterable[str]) -> list[str]:
    """Those that start with the type of a backend from another package. That backend checks them."""
    prefixes = tuple(f"{name}_" for name in installed_types() if name not in OUR_TYPES)
    return [name for name in names if name.startswith(prefixes) and name not in OwnStepOptions.model_fields]


def read_options(node: Node, what: str, folder: Path | None = None) -> dict[str, Any]:
    """A relative path starts at `folder`, or else beside the file that names it."""
    entries = dict(node.as_mapping(what))
    others = {name: entries.pop(name) for name in third_party_options(entries)}
    own = build(OwnStepOptions, replace(node, value=entries), what, Path())
    options = own.as_options() | ({"secrets": own.secrets} if own.secrets else {})
    if own.conda:
        conda = known_entries(replace(node, value=entries), what, OwnStepOptions.model_fields)["conda"]
        options["conda"] = read_conda(conda, folder or Path(conda.source).parent)
    for name, entry in others.items():
        try:
            options[name] = json.loads(json.dumps(entry.data()))
        except TypeError:
            raise entry.error(f"{name} must be text, a number, a list or a mapping. Convert it.") from None
    return options
