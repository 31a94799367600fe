"""What the controller tells the node: one `spec` file for a submission, and one for each of its steps."""

from typing import Any, List, NamedTuple, Optional, Tuple, TypeVar, Union

from job_controller_agent.files import records
from job_controller_agent.files.disks import read_file

RESULTS_MARKER = "job-controller: the results follow"


class SubmissionSpec(NamedTuple):
    workspace_folder: str = ""
    signals: str = ""
    jobs: str = ""
    """ID:FIRST_TRY for each step, with blanks between."""
    container: str = ""
    binds: Tuple[str, ...] = ()
    setup: str = ""
    steps_want_modules: bool = False
    node_scratch: str = ""
    nodes: str = ""
    """The folder for what a node has found out about itself."""
    steps_at_once: int = 0
    """0 unless the job is an allocation."""
    step_cpus: int = 0
    last_start: int = 0
    """Seconds into an allocation after which no step without a time limit starts."""
    allocation_seconds: int = 0
    shape: str = ""
    """The allocation takes the offers of this name."""
    linger_ms: int = 0
    remote_root: str = ""
    job_links: str = ""
    """Set if the scheduler carries the files. With a step's id added, it is a link to that step's folder."""


class StepSpec(NamedTuple):
    job_name: str = ""
    workspace: str = ""
    workdir: str = ""
    start_in: str = ""
    image: str = ""
    gpu_flag: str = ""
    isolation: str = ""
    shares_files: bool = False
    """It has siblings, with which it may share large files."""
    read_only: Tuple[str, ...] = ()
    absent_cure: str = ""
    """Ends a sentence about a path of the step's file `absent`."""
    mounts_view: bool = False
    """It has no container, and is to find its view at the workspace's usual path."""
    moved_note: str = ""
    cvmfs: str = ""
    cluster_folders: Tuple[str, ...] = ()
    """"ro PATH" or "rw PATH" for each."""
    outside_inputs: Tuple[str, ...] = ()
    """"PATH PLACE" for each path in the workspace that the step also finds at an absolute place."""
    limits_folders: bool = False
    allowed_folders: Tuple[str, ...] = ()
    second_folder: str = ""
    second_path: str = ""
    is_offline: bool = False
    writes_only_workdir: bool = False
    mpi: str = ""
    append: Tuple[str, ...] = ()
    continue_from: Tuple[str, ...] = ()
    has_secrets: bool = False
    time_limit: int = 0
    epoch: str = ""
    changes_from: int = 0
    changes_to: int = 0
    survey_age: int = 0
    sync_timeout: int = 0
    fixed_wait: str = ""


Spec = TypeVar("Spec", SubmissionSpec, StepSpec)


def encode(spec: Union[SubmissionSpec, StepSpec]) -> bytes:
    def field(value: Any) -> Union[str, int]:
        return "\n".join(value) if isinstance(value, tuple) else "yes" if value is True else value or ""

    return records.encode_fields({name: field(value) for name, value in spec._asdict().items()})


def read(empty: Spec, folder: str) -> Optional[Spec]:
    """None while the file is not there, or not whole."""
    fields = records.decode_fields(read_file(f"{folder}/spec"))
    if fields is None:
        return None
    values: List[Any] = []
    for default, text in zip(empty, map(fields.get, empty._fields)):
        kind: Any = type(default)
        values.append(kind(text.split("\n") if kind is tuple else text) if text else default)
    return type(empty)(*values)
