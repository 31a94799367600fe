import pytest

from job_controller.backend import Event, Job, JobProgress, JobSpec, Report


@pytest.mark.parametrize(
    ("events", "has_started", "statuses"),
    [
        ((Event.ENDED, Event.FAILED), False, ["queued", "failed"]),
        ((Event.CANCEL, Event.ENDED, Event.FAILED), False, ["queued", "queued", "stopped"]),
        ((Event.ENDED, Event.SUCCEEDED), True, ["running", "finished"]),
        ((Event.STARTED, Event.ENDED, Event.FAILED), False, ["running", "running", "failed"]),
    ],
)
def test_only_a_job_that_started_is_ever_running(events, has_started, statuses):
    job, seen = Job(id="a", spec=JobSpec(name="a", workspace="/w", image="", command="")), []
    for event in (Event.SUBMIT, Event.QUEUED, *events):
        progress = {"progress": JobProgress(has_started=has_started)} if event is Event.ENDED else {}
        job = job.after(Report("a", event, **progress), 1)
        seen.append(job.status)
    assert seen[2:] == statuses
