"""What a step may ask for beyond its command and image, under REANA's names. It becomes `JobSpec.options`."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from job_controller.config.cluster_folders import MOST_FOLDERS, FolderText

_REPOSITORY = r"""(?:'[A-Za-z0-9][\w.-]*'|"[A-Za-z0-9][\w.-]*")"""
_CVMFS_MOUNTS = re.compile(
    rf"|false|False|\[ *(?:{_REPOSITORY} *(?:, *{_REPOSITORY} *)*(?:, *)?)?\]", re.ASCII
)
_LARGEST_NUMBER = 2**31 - 1


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("must be one line of text, with no control characters")
    return text


def _bash_text(text: str) -> str:
    if re.search("[\0\ud800-\udfff]", text):
        raise ValueError("must hold no NUL, and only valid Unicode")
    return text


def _no_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a whole number")
    return value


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


_Line = Annotated[str, Field(max_length=4096), AfterValidator(_one_line)]
_Uid = Annotated[int, Field(ge=0, le=_LARGEST_NUMBER), BeforeValidator(_no_flag)]
_Amount = Annotated[_Line, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
_Count = Annotated[int, Field(gt=0, le=_LARGEST_NUMBER), BeforeValidator(_no_flag)]


class StepOptions(BaseModel):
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

    cvmfs_mounts: Annotated[_Line, AfterValidator(_repositories)] = Field(
        "", description="`false`, or a Python list such as `['atlas.cern.ch']`."
    )
    shared_file_system: bool = True
    kerberos: bool = False
    voms_proxy: bool = False
    rucio: bool = False
    unpacked_img: bool = False

    kubernetes_uid: _Uid | None = None
    kubernetes_job_timeout: _Count | None = Field(None, description="In seconds.")
    kubernetes_cpu_request: _Line = ""
    kubernetes_cpu_limit: _Line = ""
    kubernetes_memory_request: _Line = ""
    kubernetes_memory_limit: _Line = ""

    slurm_partition: _Line = ""
    slurm_time: _Line = Field("", description="In the syntax of `sbatch --time`.")
    slurm_cpus: _Count | None = None
    slurm_memory: _Amount = Field("", description="For each node, such as `4G`.")
    slurm_gpus: _Amount = Field("", description="For each node: a number, or `type:number`.")
    slurm_nodes: _Count | None = None
    slurm_tasks: _Count | None = None
    slurm_account: _Line = ""
    slurm_qos: _Line = ""
    slurm_constraint: _Line = ""
    slurm_reservation: _Line = ""
    slurm_options: list[_Line] = Field([], max_length=100, description="Each as `--name=value`.")

    htcondor_max_runtime: _Line = ""
    htcondor_accounting_group: _Line = ""
    htcondor_request_cpus: _Line = ""
    htcondor_request_memory: _Line = ""
    htcondor_request_disk: _Line = ""
    htcondor_request_gpus: _Amount = Field("", description="A number, or `type:number`.")
    htcondor_requirements: _Line = ""
    htcondor_inputs: list[_Line] = Field(
        [], max_length=1000, description="Paths or globs in the workspace. Only these files are carried."
    )

    c4p_cpu_cores: _Line = ""
    c4p_memory_limit: _Line = ""
    c4p_additional_requirements: _Line = ""

    def as_options(self) -> dict[str, Any]:
        """Those that were set."""
        return self.model_dump(include=set(StepOptions.model_fields), exclude_unset=True, exclude_none=True)


class OwnStepOptions(StepOptions):
    """For the user's own steps. With these, a client of the API could read the server's variables."""

    secrets: Annotated[list[str], Field(max_length=1000), AfterValidator(_variable_names)] = Field(
        [], description="Variables that the step gets from the user's environment."
    )

    def as_options(self) -> dict[str, Any]:
        return super().as_options() | ({"secrets": self.secrets} if self.secrets else {})
