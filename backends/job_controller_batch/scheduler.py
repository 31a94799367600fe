"""What a batch system has to tell us, in words that fit any of them.

A Scheduler does no I/O. It builds commands, and reads what they print.
"""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from pydantic import Field, ValidationError, create_model

from job_controller.backend import ControllerError
from job_controller.set_up import Suggestion
from job_controller.toolkit import parse_reference
from job_controller_agent.login.programs import Outcome
from job_controller_agent.node.scheduler import SchedulerJob
from job_controller_batch.needs import Needs
from job_controller_batch.progress import EndedProgress

Result = TypeVar("Result")

_TIMED_OUT = (124, 137)
_TOKEN = re.compile(r".*\.([0-9a-f]{12})(?![0-9a-f])")
_USAGE_ERROR = re.compile(
    r"^usage:|(unrecogni[sz]ed|invalid|unknown|illegal|unsupported) (option|argument|flag|switch)"
    r"|(option|argument|flag|switch).* not (allowed|supported|permitted)",
    re.IGNORECASE | re.MULTILINE,
)


class Answer(Outcome):
    """What one command of the scheduler printed."""

    @property
    def timed_out(self) -> bool:
        return self.status in _TIMED_OUT

    @property
    def refuses_options(self) -> bool:
        """As a site's own script does that stands in for the real command."""
        return self.status != 0 and bool(_USAGE_ERROR.search(self.printed))

    @property
    def printed(self) -> str:
        return f"{self.errors}\n{self.output}"

    def rows(self, pattern: str) -> list[Any]:
        """The groups of each match in the output, where ^ and $ are about a line."""
        return re.findall(pattern, self.output, re.MULTILINE)

    @property
    def words(self) -> str:
        text = " ".join((self.errors.strip() or ("" if self.timed_out else self.output)).split())[-1000:]
        return text or ("no answer within command_timeout" if self.timed_out else f"exit code {self.status}")


@dataclass(frozen=True)
class Command(Generic[Result]):
    argv: Sequence[str]
    read: Callable[[Answer], Result]


def _unasked(result: Result) -> Command[Result]:
    return Command(["true"], lambda _: result)


class Phase(Enum):
    WAITING = auto()
    RUNNING = auto()
    PAUSED = auto()
    ENDING = auto()
    ENDED = auto()
    UNKNOWN = auto()


class Outlook(Enum):
    """Whether what holds a waiting job back will pass."""

    PASSING = auto()
    AFTER_OWN_JOBS = auto()  # a limit for each user, which lasts if none of the user's jobs runs
    DOUBTFUL = auto()
    UNCHECKED = auto()  # Scheduler.never_starting can tell
    LASTING = auto()


class Cause(Enum):
    """Why a job ended."""

    SUCCESS = auto()
    OWN_FAILURE = auto()
    CANCEL = auto()
    TIME = auto()
    MEMORY = auto()
    NODE_FAILURE = auto()
    PREEMPTION = auto()
    NEVER_STARTS = auto()
    FORGOTTEN = auto()
    HELD = auto()
    OTHER = auto()


@dataclass(kw_only=True, slots=True)  # a frozen one takes four times as long to make
class QueueEntry:
    """One job, or one task of an array, as the scheduler lists it."""

    token: str = ""
    batch_id: str = ""
    """The scheduler's id of the whole submission."""
    task: int | None = None
    phase: Phase
    state: str
    """This and `reason` are the scheduler's own words, for users."""
    reason: str = ""
    outlook: Outlook = Outlook.PASSING
    wait_status: int = 0
    time_limit: str = ""
    restarts: int = 0
    queues: tuple[str, ...] = ()
    """Where it may run."""
    nodes: int = 1
    estimated_start: float | None = None
    """Of a waiting job, if the scheduler has a guess. Unix time."""
    stays_listed: bool = False
    """It has ended, but only a cancel takes it out of the queue."""

    @property
    def words(self) -> str:
        return f"{self.state} ({self.reason})" if self.reason else self.state


History = dict[tuple[str, str], QueueEntry]
"""By token and id."""


@dataclass(frozen=True)
class Listing:
    """The account's jobs."""

    entries: Sequence[QueueEntry] = ()
    """Those whose names hold a token."""
    other_lines: Sequence[str] = ()
    phases: Collection[Phase] = ()
    """Of all its jobs, ours or not."""

    def unread_line(self, token: str, batch_id: str = "") -> str:
        """A line that is about this submission, and that could not be read."""
        lines = [line for line in self.other_lines if token in line]
        by_id = [line for line in self.other_lines if batch_id and re.match(rf"\s*{batch_id}(?!\d)", line)]
        if by_id and not any(entry.token == token for entry in self.entries):
            lines += by_id
        return lines[0].strip()[:500] if lines else ""

    def unread_lines(self, batch_ids: Mapping[str, str]) -> dict[str, str]:
        """Takes and gives them by token."""
        if not self.other_lines:
            return {}
        return {token: line for token, id_ in batch_ids.items() if (line := self.unread_line(token, id_))}


class JobAddress(NamedTuple):
    """An id alone may be another job's: on another cluster, or once the numbers have begun again."""

    cluster: str
    token: str
    task_id: str
    """Or the id of the whole submission."""
    name: str = ""
    """The job's, which holds the token. It serves where the queue does not show the job."""


class Load(NamedTuple):
    """What is carried for one task."""

    inputs: Sequence[str]
    """Files and folders. They arrive under their own names in the folder where the task starts."""
    results: str
    """Where Cargo.RESULTS goes."""
    log: str
    """Where its standard output goes while it runs, if the scheduler can do that."""
    secrets: str
    """The input that holds its secrets, if it has any. The task's end overwrites it with Cargo.START."""


class PoolImage(NamedTuple):
    """The image of a container that the scheduler starts."""

    name: str
    file: str = ""
    """Set if the scheduler is to carry it to the node."""


@dataclass(frozen=True, kw_only=True)
class Cargo:
    """The files of a submission whose nodes share no disk with the login node.

    Paths are relative to `signals`, and hold only letters, digits and "._-/". The inputs exist only once the
    submission is known to be accepted, and a task must not start without them.
    """

    START: ClassVar[str] = "start"
    """The input that /bin/sh runs."""
    RESULTS: ClassVar[str] = "results.tar"
    SIGNALS: ClassVar[str] = "signals"
    """A task leaves this file and this folder. The folder's files go to `signals`, after the results."""

    signals: str
    loads: Sequence[Load]
    largest_load: int
    """In bytes."""
    image: PoolImage | None = None

    def disk_mib(self, asked: int | None) -> int:
        """Neither a scheduler's default nor a workflow's own figure leaves room to unpack the inputs."""
        unpacked = math.ceil(2 * self.largest_load / 2**20)
        return unpacked + 1024 if asked is None else max(unpacked, asked)


@dataclass(frozen=True, kw_only=True)
class BatchJob:
    """What is handed to the scheduler at once: one job, or an array of `tasks`."""

    step_names: Sequence[str]
    token: str
    folder: str
    tasks: int = 1
    options: Sequence[str]
    script: bytes
    arguments: Sequence[str]
    may_requeue: bool = True
    requeues_itself: bool = False
    nodes_see_folder: bool = True
    """If that is in doubt, the job starts elsewhere and keeps no output."""
    cargo: Cargo | None = None


class Submission(NamedTuple):
    files: Mapping[str, bytes]
    """By path. They are written before the command runs."""
    command: Sequence[str]


class Verdict(Enum):
    ACCEPTED = auto()
    REFUSED = auto()
    OPTIONS_REFUSED = auto()
    ARRAY_REFUSED = auto()
    LIMIT_REACHED = auto()
    BUSY = auto()  # and it may have taken the job all the same
    UNCLEAR = auto()


class Submitted(NamedTuple):
    verdict: Verdict
    batch_id: str = ""
    cluster: str = ""
    """Where the job went, since a login may reach several. Later commands get this name."""


def state_word(state: str) -> str:
    """Without what may follow it, as in "CANCELLED by 1001"."""
    return state.partition(" ")[0].rstrip("+")


def token_in(job_name: str) -> str:
    return found[1] if (found := _TOKEN.match(job_name)) else ""


class Variables(NamedTuple):
    """`job_id` and `restart_count` are names. The others are POSIX expressions for names to drop or keep."""

    harmful: str
    """Not even `setup` may set these."""
    job_id: str
    """With `transport: local`, the controller may itself run in a job. Then this one is set."""
    of_enclosing_job: str
    of_login_scripts: str = "-"
    """These are dropped before `setup`, except the `needed`."""
    needed: str = "-"
    restart_count: str = ""
    """Set, and above 0, in a job that the scheduler starts again."""


class Scheduler(ABC):
    """What has a default may be left out. Then users do without that diagnosis, or that detail of an end."""

    field_prefix: ClassVar[str]
    time_field: ClassVar[str]
    progress: ClassVar[type[EndedProgress]]

    name: ClassVar[str]
    submit_program: ClassVar[str]
    queue_program: ClassVar[str]
    cancel_program: ClassVar[str]
    causes: ClassVar[Mapping[str, Cause]] = {}
    """By the scheduler's word for a final state."""
    out_of_reach: ClassVar[str]
    """A pattern for what its commands print while it is down or busy."""
    acceptances: ClassVar[Sequence[str]] = ()
    """Patterns for the line with a new job's id and cluster, as two groups. The first that fits counts."""
    refusals: ClassVar[Sequence[tuple[Verdict, str]]] = ()
    """Patterns for why a submission has failed. The first that fits counts."""
    needs: ClassVar[type[Needs]] = Needs
    fields: ClassVar[Mapping[str, tuple[str, Callable[[str], str] | None]]] = {}
    """A step's fields, each with its need and a reader for another syntax. Of two for one need, the later
    wins. By default, each need has a field of its own name."""
    queue_word: ClassVar[str] = "queue"
    version_command: ClassVar[Sequence[str]] = ("true",)
    queues_command: ClassVar[Sequence[str]] = ("true",)
    """It prints a line for each queue, for people."""
    variables: ClassVar[Variables]
    node_complaints: ClassVar[tuple[str, str] | None] = None
    """If nodes complain beside the job's output file: the further ending there, and words of such a line."""
    node_job: ClassVar[type[SchedulerJob]]
    """Its module goes to the nodes with the agent."""
    cancels_by_token: ClassVar[bool] = False
    """If not, the queue has to show that an id is ours."""
    looks_between_checks: ClassVar[int] = 1
    """`never_starting` is asked at one of so many looks at the queue."""
    node_failure_words: ClassVar[str] = "(?!)"
    """A pattern for the last line in the output file of a job whose node has failed."""

    def __init_subclass__(cls) -> None:
        """A step's own fields, and the journal's keys for the scheduler's last word, start with its name."""
        cls.field_prefix = prefix = f"{cls.name.lower()}_"
        cls.fields = cls.fields or {prefix + need: (need, None) for need in cls.needs.model_fields}
        cls.time_field = next(field for field, (need, _) in cls.fields.items() if need == "time")
        kinds = {"state": str, "reason": str, "status": int}
        fields: Any = {f"end_{x}": (kind | None, Field(None, alias=prefix + x)) for x, kind in kinds.items()}
        cls.progress = create_model("EndedProgress", __base__=EndedProgress, **fields)

    def own_needs(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """What a step's own fields ask for, by the names in `needs`."""
        own = {}
        for field, (need, read) in self.fields.items():
            value = str(fields.get(field) or "").strip() if read else fields.get(field)
            if value not in (None, "", [], ()):
                own[need] = self.checked(field, need, value, read)
        return own

    def checked(self, field: str, need: str, value: Any, read: Callable[[Any], Any] | None = None) -> Any:
        """A need from a step's field. `read` turns the field's syntax into the need's."""
        try:
            return getattr(self.needs.model_validate({need: read(value) if read else value}), need)
        except ValueError as error:
            cure = str(error)
            if isinstance(error, ValidationError):
                value, cure = error.errors()[0]["input"], error.errors()[0]["msg"]
            raise ControllerError(
                f"{field} cannot be {value!r}: {cure.removeprefix('Value error, ')}."
            ) from None

    def pool_image(self, name: str) -> str:
        """The name for a scheduler that starts the container. Raises ControllerError if it is unfit."""
        if name.startswith(("/", "~/")):
            pattern, kind = r"(/[\w.+:@=-]+)+/?|~(/[\w.+:@=-]+)+\.sif", "image"
            cure = "Use a path of letters, digits and ._-"
        elif "://" in name and not name.startswith("docker://"):
            pattern, kind = r"[a-z][a-z0-9+.-]*://[\w.+:@=/~%?&-]+", "URL"
            cure = "Write odd characters as %XX."
        else:
            return str(parse_reference(name))
        if not re.fullmatch(pattern, name, re.ASCII):
            raise ControllerError(f"{self.name} cannot be given the {kind} {name!r}. {cure}")
        return name

    def resume(self, cluster: str, token: str) -> Sequence[str]:
        """A command that lets jobs try again that have not found their cargo. Empty if none is needed."""
        return ()

    @abstractmethod
    def options(self, needs: Needs) -> list[str]: ...

    def left_out(self, needs: Needs) -> Mapping[str, str]:
        """The needs that `options` does not ask for, by name, each with the reason."""
        return {}

    @abstractmethod
    def submission(self, job: BatchJob, *, plain: bool) -> Submission:
        """A `plain` one has no options on its command line, for sites that allow few."""

    def read_submission(self, answer: Answer) -> Submitted:
        if answer.status != 0:
            return Submitted(self.refusal(answer))
        found = set(next(filter(None, map(answer.rows, self.acceptances)), ()))
        # A site's notice can look like an id too. Then the token finds the job.
        return Submitted(Verdict.ACCEPTED, *found.pop()) if len(found) == 1 else Submitted(Verdict.UNCLEAR)

    def refusal(self, answer: Answer) -> Verdict:
        fitting = (each for each, words in self.refusals if re.search(words, answer.printed, re.I | re.M))
        return Verdict.BUSY if answer.timed_out else next(fitting, Verdict.UNCLEAR)

    @abstractmethod
    def queue(self, cluster: str, user: str) -> Sequence[Command[Listing | None]]:
        """Ways to ask, from the fullest to the plainest. None stands for a failure."""

    def is_out_of_reach(self, failure: Answer) -> bool:
        """Then asking in another way is no use."""
        is_down = failure.timed_out or bool(re.search(self.out_of_reach, failure.printed))
        return is_down and not failure.refuses_options

    @abstractmethod
    def cancel(self, jobs: Sequence[JobAddress], *, only_waiting: bool, name: str = "") -> Command[bool]:
        """Whether the jobs, all of one cluster, are now sure to end. One that has ended already counts.

        With `name`, a job that has another is spared.
        """

    def history(self, cluster: str, task_ids: Sequence[str]) -> Command[History]:
        """What the accounts say of jobs that the queue does not list."""
        return _unasked({})

    def never_starting(self, cluster: str, entries: Sequence[QueueEntry]) -> Command[list[QueueEntry]]:
        """Of entries whose outlook is UNCHECKED, those that none of their queues will ever take.

        One that is less than certain comes back with another outlook, and with a reason.
        """
        return _unasked([])

    def down_nodes(self, cluster: str, nodes: Sequence[str]) -> Command[dict[str, str]]:
        """Those that are down, each with the reason. Needed if a job may run on there once it is requeued."""
        return _unasked({})

    def accounts_with_jobs(self) -> Command[set[str] | None]:
        """Asked if it `shows_everyones_jobs`. None stands for a failure."""
        return _unasked(None)

    def shows_everyones_jobs(self) -> Command[bool]:
        """False unless it is known that no other account's jobs are hidden."""
        return _unasked(False)

    def dry_run(self, options: Sequence[str]) -> Command[str] | None:
        """Whether a job would be taken shows in the status. Reads the queue that it would go to, if named."""
        return None

    def suggestions(self, user: str, output_of: Callable[..., str]) -> Sequence[Suggestion]:
        """For `init`. `output_of` takes the words of a command."""
        return ()

    def job_name(self, step_names: Sequence[str], token: str) -> str:
        readable = re.sub(r"[^A-Za-z0-9_-]+", "_", step_names[0]).strip("_-")[:40] or "step"
        others = f"+{len(step_names) - 1}" if len(step_names) > 1 else ""
        return f"{readable}{others}.{token}"

    def task_id(self, batch_id: str, task: int | None) -> str:
        return batch_id if task is None else f"{batch_id}_{task}"

    def output_file(self, folder: str, task: int | str | None) -> str:
        return f"{folder}/{self.name.lower()}{'' if task is None else f'-{task}'}.out"

    @property
    def programs(self) -> tuple[str, str, str]:
        return (self.submit_program, self.queue_program, self.cancel_program)

    def cause(self, state: str) -> Cause:
        return self.causes.get(state_word(state)) or Cause.__members__.get(state, Cause.OTHER)

    def state_for(self, cause: Cause) -> str:
        """The cause's own name, if the scheduler has no word for it."""
        return next((state for state, its_cause in self.causes.items() if its_cause is cause), cause.name)
