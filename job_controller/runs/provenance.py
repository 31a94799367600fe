"""How the files of a workspace were made, from the record of its last run and of its Sessions."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from job_controller.core.homes import Home
from job_controller.core.jobs import Job
from job_controller.core.lookup import jobs_of
from job_controller.core.states import State
from job_controller.runs.record import FILE_NAME, SESSIONS_FILE_NAME, copy_of_record
from job_controller.runs.reuse.contents import content_of
from job_controller.runs.reuse.names import folders_above, source_of
from job_controller.runs.reuse.values import FOLDER
from job_controller.workspace.observation import Observation
from job_controller.workspace.scan import entry_at, is_same_time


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


def image_that_ran(job: Job) -> str:
    if job.progress.image_unused or not job.spec.image:
        return "none"
    return f"{job.spec.image} as {job.progress.image}" if job.progress.image else job.spec.image


class Provenance:
    def __init__(self, home: Home, name: str = FILE_NAME) -> None:
        self._home = home
        with copy_of_record(home, name) as record:
            self._history = record.history()
            self._jobs = {job.id: job for job in jobs_of(home)}
            self.run = next(reversed(record.runs()), None)
        self._tries = {each.job: each for each in self._history.tries.values() if each.job in self._jobs}

    @classmethod
    def knowing(cls, home: Home, path: str) -> "Provenance":
        """The first that knows who made the path, or else the run's."""
        for kind, name in ((cls, SESSIONS_FILE_NAME), (_Declared, FILE_NAME)):
            if (found := (provenance := kind(home, name)).file(path)) and found.made_by:
                return provenance
        return cls(home)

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
            making = self._making(job_id)
            new = dict.fromkeys(job for each in making.read for job in each.made_by if job not in known)
            known.update(new)
            job_ids += new
            yield making

    def _making(self, job_id: str) -> Making:
        attempt = self._tries[job_id]
        seen, files = Observation.beside(self._home.log_path(attempt.job)), attempt.visible.files
        paths = sorted({*(files if seen.gap else map(source_of, seen.opened)), *attempt.visible.named})
        versions = ((path, attempt.visible.named.get(path, files.get(path))) for path in paths)
        read = [
            self._version(path, each, attempt.key) for path, each in versions if each not in (None, FOLDER)
        ]
        is_shared = seen.is_shared and (bool(attempt.workdir) or not attempt.stage)
        return Making(self._jobs[attempt.job], read, seen.gap, is_shared)

    def _version(self, path: str, content: str | None, reader: str = "") -> FileVersion:
        writers = self._history.effects_on(path)
        effects = [each for each in writers if each.wrote[path] == content and reader not in each.owners]
        jobs = [self._history.tries[key].job for effect in effects[-1:] for key in effect.owners]
        return FileVersion(path, _sha256(content), [job for job in jobs if job in self._tries])


class _Declared(Provenance):
    """For Snakemake, of which no history is kept. A checksum is known while that version is there."""

    @cached_property
    def _makers(self) -> dict[str, list[Job]]:
        makers: dict[str, list[Job]] = {}
        for job in () if self._tries else self._jobs.values():
            for path in job.spec.outputs if job.state is State.FINISHED else ():
                makers.setdefault(path, []).append(job)
        return makers

    def file(self, path: str) -> FileVersion | None:
        jobs = self._made_by(path, math.inf)
        return self._as_of(path, jobs[0], jobs[0].times[State.FINISHED]) if jobs else None

    def has_changed(self, file: FileVersion, workspace: str) -> bool:
        return file.sha256 is None

    def _making(self, job_id: str) -> Making:
        job, seen = self._jobs[job_id], Observation.beside(self._home.log_path(job_id))
        declared = (os.path.relpath(path, job.spec.workspace) for path in job.spec.declared or ())
        made = (path for path in self._makers if self._made_by(path, job.times[State.ACCEPTED]))
        paths = [*declared, *made, *(self.run.inputs if self.run else ())] if seen.gap else seen.opened
        read = [
            self._as_of(path, job, job.times[State.ACCEPTED], seen.opened.get(path))
            for path in sorted(set(map(source_of, paths)))
            if {path, *folders_above(path)}.isdisjoint(job.spec.outputs)
            if not Path(job.spec.workspace, path).is_dir()
        ]
        return Making(job, read, seen.gap, seen.is_shared)

    def _made_by(self, path: str, before: float) -> list[Job]:
        """The last one, if any."""
        jobs = [job for each in (path, *folders_above(path)) for job in self._makers.get(each, ())]
        earlier = (job for job in jobs if job.times[State.FINISHED] <= before)
        return sorted(earlier, key=lambda job: job.times[State.FINISHED])[-1:]

    def _as_of(self, path: str, job: Job, time: float, found: Sequence[int] | None = None) -> FileVersion:
        """`found` is the size and the mtime that the job was seen to find."""
        place = Path(job.spec.workspace, path)
        place = place.resolve() if place.exists() else place
        content = None
        if (entry := entry_at(place)) and (
            is_same_time(entry.mtime_ns, found[1]) if found else entry.mtime_ns / 1e9 <= time
        ):
            content = content_of(place, entry)
        return FileVersion(path, _sha256(content), [each.id for each in self._made_by(path, time)])


def _sha256(content: str | None) -> str | None:
    found = re.fullmatch("[-x]([0-9a-f]{64})", content or "")
    return found and found[1]
