"""Every job of one controller, on disk."""

import json
import uuid
from collections.abc import Iterable
from pathlib import Path

from job_controller.core.database import Database
from job_controller.core.jobs import Job, JobSpec
from job_controller.core.progress import with_shared_texts
from job_controller.core.states import Event, State
from job_controller.errors import ControllerError

FILE_NAME = "journal.sqlite"
_decode = json.JSONDecoder(object_hook=with_shared_texts).decode

_MIGRATIONS = [
    """
    CREATE TABLE controller (id TEXT NOT NULL);
    CREATE TABLE jobs (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, spec TEXT NOT NULL, progress TEXT NOT NULL
    );
    CREATE TABLE requests (number INTEGER PRIMARY KEY AUTOINCREMENT, job TEXT NOT NULL, event TEXT NOT NULL)
    """,
    # Specs may now hold a umask and the names of secrets, which an older controller would not heed.
    # Version 1 had only a note for a step that ran without its image.
    """
    UPDATE jobs SET progress = json_set(progress, '$.details.image_unused', json('true'))
    WHERE progress LIKE '%"This step runs on the host, not in the image %'
    """,
]


class Journal:
    """Any process may read it and leave requests. Only the controller that holds its folder writes jobs."""

    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / FILE_NAME, _MIGRATIONS, durable=True)

    def controller_id(self) -> str:
        with self._database.transaction() as connection:
            connection.execute(
                "INSERT INTO controller SELECT ? WHERE NOT EXISTS (SELECT * FROM controller)",
                [uuid.uuid4().hex],
            )
            return str(connection.execute("SELECT id FROM controller").fetchone()[0])

    def jobs(self) -> list[Job]:
        """In the order in which they were accepted."""
        rows = self._database.query("SELECT id, spec, progress FROM jobs ORDER BY number")
        return [self._decoded(*row) for row in rows]

    def job(self, job_id: str) -> Job:
        """Raises KeyError for an unknown id."""
        rows = self._database.query("SELECT id, spec, progress FROM jobs WHERE id = ?", [job_id])
        if not rows:
            raise KeyError(job_id)
        return self._decoded(*rows[0])

    def add(self, jobs: Iterable[Job]) -> None:
        rows = [(job.id, _spec(job.spec), _progress(job)) for job in jobs]
        self._database.write("INSERT INTO jobs (id, spec, progress) VALUES (?, ?, ?)", rows)

    def update(self, jobs: Iterable[Job]) -> None:
        rows = [(_progress(job), job.id) for job in jobs]
        self._database.write("UPDATE jobs SET progress = ? WHERE id = ?", rows)

    def remove(self, job_ids: Iterable[str]) -> None:
        self._database.write("DELETE FROM jobs WHERE id = ?", [(job_id,) for job_id in job_ids])

    def leave_requests(self, job_ids: Iterable[str], event: Event) -> None:
        """Ask the controller, from another process, for a CANCEL or a FETCH."""
        rows = [(job_id, event.value) for job_id in job_ids]
        self._database.write("INSERT INTO requests (job, event) VALUES (?, ?)", rows)

    def requests(self) -> list[tuple[int, str, Event]]:
        rows = self._database.query("SELECT number, job, event FROM requests ORDER BY number")
        return [(number, job_id, Event(event)) for number, job_id, event in rows]

    def drop_requests(self, up_to: int) -> None:
        self._database.write("DELETE FROM requests WHERE number <= ?", [(up_to,)])

    def close(self) -> None:
        self._database.close()

    def _decoded(self, job_id: str, spec: str, progress: str) -> Job:
        try:
            fields = dict(_decode(progress))
            fields.update(state=State(fields["state"]), notes=tuple(fields["notes"]))
            asked = dict(_decode(spec))
            asked["outputs"] = tuple(asked.get("outputs", ()))
            return Job(id=job_id, spec=JobSpec(**asked), **fields)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ControllerError(
                f"{self._database.path} is damaged: the record of job {job_id} cannot be read ({error}). "
                "Restore it, or move its folder away to start afresh."
            ) from error


def _spec(spec: JobSpec) -> str:
    return json.dumps({name: getattr(spec, name) for name in JobSpec.__dataclass_fields__})


def _progress(job: Job) -> str:
    fields = ("state", "reason", "details", "notes", "times", "released")
    return json.dumps({name: getattr(job, name) for name in fields})
