"""What backends are given: typed progress, the back-off and the rule for image_map."""

import threading
from itertools import islice
from unittest import mock

import pytest
from pydantic import Field, ValidationError

from job_controller.backend import ControllerError, Event, Job, JobProgress, JobSpec, Report, TransientError
from job_controller.toolkit import Backoff, mapped_image


class First(JobProgress):
    minutes: int = 0
    try_number: int | None = Field(default=None, alias="try")


class Second(JobProgress):
    version = 2
    seconds: int = 0

    @classmethod
    def upgrade(cls, details, version):
        return {"seconds": 60 * details.pop("minutes", 0), **details}


def job_with(**details):
    return Job(id="id", spec=JobSpec(name="", workspace="/w", image="", command=""), details=details)


def after(job, progress):
    return job.after(Report(job.id, Event.WAITING, progress=progress), 0)


def test_a_change_stores_only_the_fields_that_it_was_given():
    job = after(
        job_with(minutes=2, node="n", foreign=1), First(try_number=3, node=None, conflicts=("\udcff",))
    )
    assert job.details == {"minutes": 2, "try": 3, "node": None, "foreign": 1, "conflicts": ["\udcff"]}
    assert (First.of(job).try_number, First.of(job).minutes, job.progress.conflicts) == (3, 2, ("\udcff",))
    assert after(job, First(try_number=None, minutes=1).without_unknowns()).details["try"] == 3
    with pytest.raises(ValidationError):
        First(minuets=1)


def test_an_older_version_is_upgraded_once_and_a_newer_one_waits():
    old = job_with(minutes=2)
    assert Second.of(old).seconds == 120
    new = after(after(after(old, Second(node="n")), JobProgress(unfetched=True)), Second(exit_code=0))
    assert Second.of(new) == Second(seconds=120, node="n", unfetched=True, exit_code=0)
    assert "minutes" not in new.details
    with pytest.raises(TransientError, match="format 2"):
        First.of(new)


def test_details_of_the_wrong_type_are_unknown_to_the_controller_and_named_to_the_backend():
    job = job_with(result_bytes="many", backend_job_id=7, exit_code=3, minutes=[])
    assert job.progress == JobProgress(backend_job_id="7", exit_code=3)
    with pytest.raises(TransientError, match="result_bytes"):
        First.of(job)


def test_pauses_grow_to_their_limit():
    backoff = Backoff(1, 5, factor=2)
    assert list(islice(backoff.pauses(), 5)) == [1, 2, 4, 5, 5]
    assert (backoff.pause(0), backoff.pause(10**9)) == (0, 5)


@pytest.mark.parametrize(
    ("error", "is_stopped", "calls"),
    [(TransientError, False, 3), (TransientError, True, 1), (ControllerError, False, 1)],
)
def test_a_call_is_repeated_only_while_that_may_help(error, is_stopped, calls):
    attempt, stop = mock.Mock(side_effect=error), threading.Event()
    if is_stopped:
        stop.set()
    with pytest.raises(error):
        Backoff(0, 0).call(attempt, tries=3, stop=stop)
    assert attempt.call_count == calls


@pytest.mark.parametrize(
    ("name", "mapped"),
    [
        ("docker://docker.io/library/ubuntu:latest", "first"),
        ("ubuntu:latest", "exact"),
        ("ubuntu:24.04", "ubuntu:24.04"),
        ("No Name", "odd"),
    ],
)
def test_image_map(name, mapped):
    image_map = {"ubuntu": "first", "ubuntu:latest": "exact", "No Name": "odd", "first": "again"}
    assert mapped_image(name, image_map) == mapped
