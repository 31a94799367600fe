"""A job's progress as typed values. The journal and the API hold them as the JSON object `details`."""

import hashlib
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any, ClassVar, Protocol, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from job_controller.errors import TransientError

_VERSION_KEY = "progress_version"

Value = TypeVar("Value")


class _HasDetails(Protocol):
    @property
    def details(self) -> Mapping[str, Any]: ...


class JobProgress(BaseModel):
    """What the controller itself understands. A backend adds its own fields, with defaults, in a subclass.

    In a Report it stands for a change: only the fields that were given are stored.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", populate_by_name=True, coerce_numbers_to_str=True)

    version: ClassVar[int] = 1
    """Raise it, and extend `upgrade`, when a stored field changes its name or meaning."""

    backend_job_id: str | None = None
    has_started: bool | None = None
    """Known once the job has ended."""
    exit_code: int | None = None
    run_seconds: float | None = None
    view_seconds: float | None = None
    """The part of `run_seconds` that went into making the step's view of the workspace."""
    cpu_seconds: float | None = None
    peak_memory: int | None = None
    cpus_asked: int | float | None = None
    memory_asked: int | None = None
    bytes_in: int | None = None
    result_bytes: int | None = None
    node: str | None = None
    isolation: str | None = None
    idle_before: float | None = None
    idle_after: float | None = None
    """Seconds for which resources were held with no step in them, before and after this one."""
    estimated_start: float | None = None
    """Of a queued job, by the scheduler's last guess. Unix time."""
    image: str | None = None
    """What really ran: a file's path, size and mtime in ns, or a name and an id."""
    surroundings: Mapping[str, str] | None = None
    """Digests of the backend's settings that shape its results."""
    image_unused: bool = False
    """The step has an image, and its backend ran it without."""
    unfetched: bool = False
    """The job has failed with its results still on the compute system."""
    after: tuple[str, ...] = ()
    """The ids of the jobs that must finish before it is submitted."""
    conflicts: tuple[str, ...] = ()
    only_clashed: bool = False
    """The job has failed for its `conflicts` alone, so settling them finishes it."""
    side_files: tuple[str, ...] = ()
    """Undeclared files that other steps wrote too. One version of each is kept beside those of clashes."""
    generation: int | None = None
    """Of the workspace's index at the stage-in. An index that is made anew counts on from the highest."""

    @classmethod
    def of(cls, job: _HasDetails) -> Self:
        """Keys that the class does not know are passed over, and a null stands for the field's default."""
        try:
            return cls.model_validate(_known(cls, cls._upgraded(job.details)))
        except ValidationError as error:
            problem = error.errors()[0]
            # Not a lasting error, which would give up a job that may be running.
            raise TransientError(
                f"The journal's record of the job has a wrong {problem['loc'][0]!r}: {problem['msg']}. "
                "Restore the journal, or run the job-controller that submitted the job."
            ) from error

    @classmethod
    def field_of(cls, job: _HasDetails, key: str, kind: type[Value]) -> Value | None:
        """None unless a `kind` is stored. It is for a pass over all live jobs, for which `of` is too slow."""
        value = cls._upgraded(job.details).get(key)
        return value if isinstance(value, kind) else None

    @classmethod
    def upgrade(cls, details: dict[str, Any], version: int) -> dict[str, Any]:
        """The stored details of `version`, as those of the next. They may be empty."""
        return details

    def without_unknowns(self) -> Self:
        """The same change, but a field that is None leaves what is stored as it is."""
        return self.model_validate(self.model_dump(include=self.model_fields_set, exclude_none=True))

    def applied_to(self, details: Mapping[str, Any]) -> dict[str, Any]:
        changes = self.model_dump(mode="json", by_alias=True, include=self.model_fields_set)
        # The controller's own fields never change their meaning, so they go into any version.
        earlier = details if type(self) is JobProgress else self._upgraded(details)
        return {**earlier, **with_shared_texts(changes)}

    @classmethod
    def _upgraded(cls, details: Mapping[str, Any]) -> Mapping[str, Any]:
        stored = details.get(_VERSION_KEY, 1)
        if stored == cls.version or cls is JobProgress:
            return details
        if stored > cls.version:
            raise TransientError(
                f"The job's progress has format {stored}, from a newer backend. Upgrade this one."
            )
        upgraded = dict(details)
        for version in range(stored, cls.version):
            upgraded = cls.upgrade(upgraded, version)
        return upgraded | {_VERSION_KEY: cls.version}


@lru_cache(1024, typed=True)
def shared(text: str) -> str:
    """One object for a text that many jobs have, where each request or report brings a copy."""
    return text


def with_shared_texts(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    own = {shared(key): shared(each) if isinstance(each, str) else each for key, each in fields.items()}
    return _shared_fields(*own.items()) if all(isinstance(each, str) for each in own.values()) else own


@lru_cache(256)
def _shared_fields(*items: tuple[str, str]) -> Mapping[str, str]:
    return dict(items)


def digests_of(settings: Mapping[str, str]) -> dict[str, str]:
    """Of those that are set. Their texts may be long, or private."""
    return {
        key: hashlib.sha256(ascii(text).encode()).hexdigest()[:16] for key, text in settings.items() if text
    }


def common_progress(details: Mapping[str, Any]) -> JobProgress:
    """Never fails. A backend may put anything in `details`, and what does not fit is unknown."""
    known = _known(JobProgress, details)
    try:
        return JobProgress.model_validate(known)
    except ValidationError as error:
        unfit = {problem["loc"][0] for problem in error.errors()}
        return JobProgress.model_validate({key: value for key, value in known.items() if key not in unfit})


def _known(kind: type[JobProgress], details: Mapping[str, Any]) -> dict[str, Any]:
    keys = _stored_keys(kind)
    return {key: value for key, value in details.items() if value is not None and key in keys}


@cache
def _stored_keys(kind: type[JobProgress]) -> frozenset[str]:
    return frozenset(field.alias or name for name, field in kind.model_fields.items())
