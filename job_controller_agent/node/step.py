"""A batch job and a step of it, as the rest of the node's code sees them."""

import os
import re
import time
from contextlib import suppress
from typing import Collection, Dict, List, NamedTuple, Optional

from job_controller_agent.files import records
from job_controller_agent.files.disks import read_file, write_file
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.node import spec
from job_controller_agent.node.scheduler import HOST, job_class
from job_controller_agent.node.spec import Spec, StepSpec, SubmissionSpec
from job_controller_agent.node.stopping import JobStop

RESERVE = b" " * (1 << 16)
_MOST_LINES = 1000


class Problem(Exception):
    """Why a step did not run, or why its results do not count."""


class Boot(NamedTuple):
    """What scripts/boot.sh has found."""

    scheduler: str
    """Its module."""
    folder: str
    """The submission's."""
    patience: str
    """Seconds to wait for a file that a network disk shows late."""
    seconds: str
    """For which the job has run."""
    bash: str
    runtime: str
    runtime_problem: str
    setup_problem: str


class BatchJob:
    def __init__(self, arguments: List[str]) -> None:
        """They are those of Boot, and then the values of the scheduler's variables."""
        self.arguments = arguments
        self.boot = Boot(*arguments[: len(Boot._fields)])
        self.scheduler = job_class(self.boot.scheduler)(*arguments[len(Boot._fields) :])
        self.stop = JobStop(self.scheduler)
        self._began = time.monotonic() - int(self.boot.seconds)
        self.spec = self.await_spec(SubmissionSpec(), self.boot.folder) or SubmissionSpec()
        self.mirror = f"{self.spec.workspace_folder}/mirror"
        self.has_container = self.spec.container != "none"

    def await_spec(self, empty: Spec, folder: str) -> Optional[Spec]:
        due = time.monotonic() + int(self.boot.patience)
        while True:
            found = spec.read(empty, folder)
            if found or time.monotonic() >= due or self.stop.is_set:
                return found
            self.stop.sleep(1)

    @staticmethod
    def close_inherited_descriptors() -> None:
        """For the programs that it starts. `setup` may have left some open."""
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):
                os.set_inheritable(descriptor, descriptor < 3)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def scratch_base(self) -> str:
        # A site names the job's own disk in a variable, such as $JOB_TMPDIR.
        base = self.spec.node_scratch or os.environ.get("TMPDIR") or "/tmp"
        return re.sub(r"^\$\{?(\w+)\}?", lambda named: os.environ.get(named[1]) or "/tmp", base)

    def signal(self, name: str) -> None:
        """If there is no room for it, the controller learns of an end from the scheduler."""
        with suppress(OSError):
            write_file(f"{self.spec.signals}/{name}")


class Step:
    def __init__(self, job: BatchJob, entry: str) -> None:
        """`entry` is ID:FIRST_TRY."""
        self.job, self.entry = job, entry
        self.id, _, self.first_try = entry.partition(":")
        self.try_number = int(self.first_try) + job.scheduler.restarts
        self.folder = f"{job.spec.workspace_folder}/jobs/{self.id}"
        self.try_folder = f"{self.folder}/try-{self.try_number}"
        self.claim_file = f"{self.folder}/claim-{self.first_try}"
        self.end_mark = f"{job.boot.folder}/ended-{self.id}"
        self.out = f"{self.try_folder}/out"
        self.spec = StepSpec()
        self.scratch = self.scratch_problem = ""
        self.notes: List[str] = []
        self.stray_writes = ""
        """Set if it has written beside the workspace, where nothing is kept."""
        self.secrets: Dict[str, str] = {}

    def read_spec(self, waits: bool = True) -> bool:
        found = (self.job.await_spec if waits else spec.read)(StepSpec(), self.folder)
        self.spec = found or self.spec
        return found is not None

    def claim(self, claimant: str) -> Optional[str]:
        """Only one claim ever succeeds. If not this one, it gives who has the step, or "withdrawn"."""
        try:
            write_file(self.claim_file, f"{claimant}\n".encode(), "xb")
        except OSError:
            nobody = f"nobody, but {self.claim_file} cannot be written. Is its disk or quota full?"
            return os.fsdecode(read_file(self.claim_file)).strip() or nobody
        return None

    @property
    def is_cancelled(self) -> bool:
        return os.path.exists(f"{self.folder}/cancelled")

    def signal(self, what: str) -> None:
        self.job.signal(f"{self.id}.{self.try_number}.{what}")

    def take_secrets(self) -> bool:
        """From the disk into memory, so that they are gone however the job ends. False if they are gone."""
        path = f"{self.folder}/secrets/own"
        found = records.decode_fields(read_file(path))
        remove_tree(path)
        self.secrets = found or {}
        return found is not None

    def leave_secrets(self) -> None:
        """For the next try."""
        if self.secrets:
            write_file(f"{self.folder}/secrets/own", records.encode_fields(self.secrets))

    def log_lines(self, *signs: str) -> List[str]:
        """The first with a sign, in any letter case. They may add a note or a failure, never spare one."""
        found: List[str] = []
        words = [sign.encode() for sign in signs]
        with suppress(OSError), open(f"{self.try_folder}/log", "rb") as log:
            for piece in iter(lambda: log.read(1 << 20) + log.readline(1 << 16), b""):
                if any(map(piece.lower().__contains__, words)):
                    lines = (line[:4096] for line in piece.split(b"\n"))
                    found += (os.fsdecode(line) for line in lines if any(w in line.lower() for w in words))
                if len(found) >= _MOST_LINES:
                    break
        return found[:_MOST_LINES]

    def note_stray_writes(self, folder: str, names: Collection[str]) -> None:
        """The names are new in a folder above the workspace that only this step had."""
        # Programs leave things there that nobody wants.
        is_common = folder in ("/tmp", "/var/tmp", os.path.expanduser("~"))
        wanted = sorted(name for name in names if not (is_common and name.startswith(".")))
        if wanted and (not is_common or b"../" in read_file(f"{self.folder}/step/command")):
            self.stray_writes = (
                f"The step wrote {os.path.join(folder, wanted[0])}, which is outside the workspace and "
                "was not kept. Write in the workspace, or in one of cluster_folders."
            )
        elif wanted and not folder.endswith("/tmp") and not self.job.has_container:
            self.notes.append(f"What the step added to {folder} itself was not kept.")

    def make_scratch(self, base: str) -> None:
        """On the node's own disk, if it has room."""
        own = f"{base}/job-controller.{self.id}.{self.try_number}.{os.urandom(4).hex()}"
        for self.scratch in (own, f"{self.try_folder}/scratch"):  # noqa: B020
            with suppress(OSError):
                os.mkdir(self.scratch)
                if self.scratch_has_room():
                    return
                remove_tree(self.scratch)
            if self.scratch == own:
                fallback = "so the job's own folder serves as node_scratch"
                self.scratch_problem = f"Cannot write in {base} on {HOST}, {fallback}."
                self.notes.append(self.scratch_problem)
        folder, self.scratch = self.scratch, ""
        raise Problem(f"Cannot write in {folder} on {HOST}.")

    def scratch_has_room(self) -> bool:
        try:
            write_file(f"{self.scratch}/room", RESERVE)
            os.unlink(f"{self.scratch}/room")
        except FileNotFoundError:
            pass  # a node's cleaner has taken it
        except OSError:
            return False
        return True
