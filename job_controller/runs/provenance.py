"""How the files of a workspace were made, from the record of its last run and of its Sessions."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from job_controller.core.homes import Home
from job_controller.core.jobs import Job
from job_controller.core.journal import Journal
from job_controller.runs.record import FILE_NAME, SESSIONS_FILE_NAME, copy_of_record
from job_controller.runs.reuse.contents import content_of
from job_controller.runs.reuse.history import History
from job_controller.runs.reuse.names import folders_above, source_of
from job_controller.runs.reuse.values import FOLDER, Try
from job_controller.workspace.observation import Observation
from job_controller.workspace.scan import entry_at


@dataclass(frozen=True)
class FileVersion:
    path: str
    sha256: str | None
    made_by: list[str]
    """The ids of jobs: none for an input, and several if it may be the work of any."""


@dataclass(frozen=True)
class Making:
    job: Job
    read: list[FileVersion]
    unobserved: str
    """Why `read` holds all that it could see."""
    is_shared: bool
    """`read` also holds what steps that ran at the same time have read."""

    @property
    def image(self) -> str:
        return image_that_ran(self.job)


def image_that_ran(job: Job) -> str:
    if job.progress.image_unused or not job.spec.image:
        return "none"
    return f"{job.spec.image} as {job.progress.image}" if job.progress.image else job.spec.image


class Provenance:
    def __init__(self, home: Home, name: str = FILE_NAME) -> None:
        self._home = home
        with copy_of_record(home, name) as record, closing(Journal(home.folder)) as journal:
            self._history: History = record.history()
            self._jobs = {job.id: job for job in journal.jobs()}
            self.run = next(reversed(record.runs()), None)
        self._tries = {each.job: each for each in self._history.tries.values() if each.job in self._jobs}

    @classmethod
    def knowing(cls, home: Home, path: str) -> "Provenance":
        """That of the Sessions, if one of them has made the path."""
        sessions = cls(home, SESSIONS_FILE_NAME)
        return sessions if (found := sessions.file(path)) and found.made_by else cls(home)

    def file(self, path: str) -> FileVersion | None:
        """As it was last seen."""
        content = self._history.content(path)
        if content in (None, FOLDER):
            return None
        found = self._version(path, content)
        if found.made_by or not self.run or path in self.run.inputs:
            return found
        # An engine may deliver copies of results.
        originals = (each for each, seen in self._history.seen.items() if seen.content == content)
        makers = {job: None for each in originals for job in self._version(each, content).made_by}
        return FileVersion(path, found.sha256, list(makers))

    def has_changed(self, file: FileVersion, workspace: str) -> bool:
        place, seen = Path(workspace, file.path), self._history.seen[file.path]
        entry = entry_at(place)
        return entry != seen.entry and not (entry and content_of(place, entry) == seen.content)

    def outputs(self) -> list[FileVersion]:
        patterns = list(map(os.path.normpath, self.run.outputs if self.run else ()))

        def is_output(path: str) -> bool:
            places = (path, *folders_above(path))
            return any(each == glob or fnmatchcase(each, glob) for glob in patterns for each in places)

        paths = filter(is_output, sorted(self._history.seen))
        return [found for found in map(self.file, paths) if found and found.made_by]

    def makings(self, files: Iterable[FileVersion]) -> Iterator[Making]:
        """Of the files, and of what was read for them, back to the inputs."""
        job_ids = list(dict.fromkeys(job for each in files for job in each.made_by))
        known = set(job_ids)
        for job_id in job_ids:
            making = self._making(self._tries[job_id])
            new = dict.fromkeys(job for each in making.read for job in each.made_by if job not in known)
            known.update(new)
            job_ids += new
            yield making

    def _making(self, attempt: Try) -> Making:
        seen, files = Observation.beside(self._home.log_path(attempt.job)), attempt.visible.files
        paths = sorted({*(files if seen.gap else map(source_of, seen.opened)), *attempt.visible.named})
        versions = ((path, attempt.visible.named.get(path, files.get(path))) for path in paths)
        read = [
            self._version(path, each, attempt.key) for path, each in versions if each not in (None, FOLDER)
        ]
        return Making(
            self._jobs[attempt.job],
            read,
            seen.gap,
            seen.is_shared and (bool(attempt.workdir) or not attempt.stage),
        )

    def _version(self, path: str, content: str | None, reader: str = "") -> FileVersion:
        writers = self._history.effects_on(path)
        effects = [each for each in writers if each.wrote[path] == content and reader not in each.owners]
        jobs = [self._history.tries[key].job for effect in effects[-1:] for key in effect.owners]
        sha256 = re.fullmatch("[-x]([0-9a-f]{64})", content or "")
        return FileVersion(path, sha256 and sha256[1], [job for job in jobs if job in self._tries])
