"""What the journal keeps of a job in a batch system."""

from pydantic import Field

from job_controller.backend import Job, JobProgress

TRIES_AN_ATTEMPT = 1000
"""The scheduler's own requeues count up from an attempt's first try, so attempts never share a folder."""


class BatchProgress(JobProgress):
    token: str | None = None
    """Names the submission. It is stored before the scheduler hears of it, and dropped if that is void."""
    batch_name: str = ""
    """What the scheduler calls the last submission of its own."""
    tasks: int = 1
    task: int | None = None
    """In an array. A packed step's is known once an allocation has started it."""
    packed: bool = False
    shape: str | None = None
    """Of a packed step. Its `token` names the allocation that has it, or the one that it expects, if any."""
    workdir: str | None = None
    has_folder: bool = False
    remote_folder: str | None = None
    """For `status` to show."""
    cluster: str = ""
    allocation: str | None = None
    """The scheduler's id of the whole submission."""
    unclear_answers: int = 0

    attempt: int = 0
    retries: int = 0
    raised: dict[str, str] = Field(default_factory=dict)
    """The needs that a retry has made larger."""
    broken_allocations: int = 0
    has_earlier_tries: bool = False
    fetched_tries: int = 0
    """The tries below this number have been brought home."""
    saved: str = ""
    """The fingerprint of the files of `continue_from`, as an earlier attempt left them."""
    continued_try: int | None = None
    """The try that has those files, which were not fetched."""

    last_try: int | None = Field(None, alias="try")
    """Set if that try is known to have left a receipt."""

    @property
    def first_try(self) -> int:
        return self.attempt * TRIES_AN_ATTEMPT


# These three are for passes over all live jobs, for which `of` is too slow.
def token_of(job: Job) -> str | None:
    return BatchProgress.field_of(job, "token", str)


def shape_of(job: Job) -> str | None:
    return BatchProgress.field_of(job, "shape", str)


def first_try_of(job: Job) -> int:
    return (BatchProgress.field_of(job, "attempt", int) or 0) * TRIES_AN_ATTEMPT


class EndedProgress(BatchProgress):
    """With the scheduler's last word. Each scheduler's subclass says under which keys that is stored."""

    end_state: str | None = None
    end_reason: str | None = None
    end_status: int | None = None
    time_limit: str | None = None
