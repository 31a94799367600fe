"""Finds the earlier job that can stand for a step of a Session. Such steps run side by side, in no order."""

import json
import logging
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from job_controller.core.database import Database
from job_controller.core.jobs import Job, JobSpec
from job_controller.core.states import State
from job_controller.engines.paths import OWN_FOLDER
from job_controller.runs.cluster_data import ClusterData
from job_controller.runs.ignoring import is_litter
from job_controller.runs.reuse.contents import content_of, text_of_file, words_of_file
from job_controller.runs.reuse.decision import data_change, data_doubt
from job_controller.runs.reuse.names import folders_above, is_program, possibly_named, redirected_to, within
from job_controller.runs.reuse.values import FOLDER, DataMarks, Files, Recipe, digest_of
from job_controller.workspace.mentions import candidates, words_in
from job_controller.workspace.scan import Entry, entry_at
from job_controller_agent.files.walking import LINK

_UNUSABLE = (State.FAILED, State.STOPPED, State.STOPPING, State.SALVAGING)

logger = logging.getLogger(__name__)


@dataclass
class CachedStep:
    """A step, and the files that it names or has in its folder."""

    identity: str
    at_submit: Files
    at_end: Files | None = None
    outputs: Sequence[str] = ()
    cluster_data: Mapping[str, Sequence[str | None]] = field(default_factory=dict)


def is_current(step: CachedStep, now: Files, made: Collection[str]) -> bool:
    """What steps `made` must be as it was at this one's end, and all else as at its submission."""
    for path in {*step.at_submit, *now, *(step.at_end or ())}:
        then = step.at_end if path in made else step.at_submit
        if then is not None and then.get(path) != now.get(path):
            return False
    return True


def _texts(spec: JobSpec) -> list[str]:
    return [spec.pretty_command, spec.options.get("setup", ""), *spec.env.values()]


class _Disk:
    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace

    def __contains__(self, path: str) -> bool:
        return path.split("/")[0] != OWN_FOLDER and entry_at(self._workspace / path) is not None

    def children(self, folder: str) -> Iterable[str]:
        if (self._workspace / folder).is_symlink():
            return ()
        try:
            paths = [os.path.join(folder, name) for name in os.listdir(self._workspace / folder)]
        except OSError:
            return ()
        return [path for path in paths if path != OWN_FOLDER and not is_litter(path)]


class SessionSteps:
    def __init__(
        self, database: Database, workspace: Path, job: Callable[[str], Job], cluster_data: ClusterData
    ) -> None:
        self._cluster_data = cluster_data
        self._database = database
        self._workspace = workspace
        self._job = job
        self._disk = _Disk(workspace)
        self._contents: dict[str, tuple[Entry, str]] = {}
        rows = database.query("SELECT job, data FROM session_steps ORDER BY rowid")
        self._steps = {job_id: CachedStep(**json.loads(data)) for job_id, data in rows}
        self._latest = {step.identity: job_id for job_id, step in self._steps.items()}
        self._outputs = {path for step in self._steps.values() for path in step.outputs}

    def reuse_or_submit(
        self, spec: JobSpec, after: Sequence[str], submit: Callable[[], Job], *, uses_image: bool
    ) -> Job:
        identity = digest_of([Recipe.of(spec), spec.name, sorted(after)])
        now = self._files(spec)
        self._cluster_data.forget_named()
        marks = self._cluster_data.marks(spec, _texts(spec))
        job = self._known(self._latest.get(identity, ""))
        if job and job.progress.image_unused and uses_image:
            job = None
        if job and job.state not in _UNUSABLE and (self._workspace / (spec.workdir or "")).is_dir():
            self.note_ends([*after, job.id])
            step = self._steps[job.id]
            made = set(step.outputs if step.at_end is not None else self._written(spec, step.at_submit, now))
            made.update(path for each in after if each in self._steps for path in self._steps[each].outputs)
            # A file that a sibling has made since is no input that came late.
            made.update((self._outputs & now.keys()) - step.at_submit.keys())
            then = {folder: DataMarks(*each) for folder, each in step.cluster_data.items()}
            if is_current(step, now, made) and not data_change(then, marks):
                if doubt := data_doubt(then, marks):
                    logger.warning("The step %s is reused, but %s.", job.label, doubt)
                return job
        job = submit()
        self._latest[identity] = job.id
        self._save(job.id, CachedStep(identity, now, cluster_data=marks))
        return job

    def note_ends(self, job_ids: Iterable[str] | None = None) -> None:
        for job_id in list(self._steps if job_ids is None else job_ids):
            step, job = self._steps.get(job_id), self._known(job_id)
            if step and step.at_end is None and job and job.state.is_final:
                step.at_end = self._files(job.spec)
                step.outputs = self._written(job.spec, step.at_submit, step.at_end)
                self._outputs.update(step.outputs)
                self._save(job_id, step)

    def _written(self, spec: JobSpec, before: Files, after: Files) -> list[str]:
        """Any other change may be an edit that came while it ran."""
        words = words_in(spec.pretty_command, str(self._workspace))
        named = {path for word in words for path in candidates(word, [spec.workdir or ""])}
        scripts = [path for path, content in before.items() if content and is_program(path, content)]
        texts = [spec.pretty_command, *(text_of_file(self._workspace / path) for path in scripts)]
        targets = redirected_to("\n".join(texts), str(self._workspace), [spec.workdir or ""])

        def is_listed(path: str) -> bool:
            """The command names its folder or a glob, so it may be a new input."""
            return any(fnmatchcase(each, word) for each in (path, *folders_above(path)) for word in named)

        def is_its_own(path: str) -> bool:
            if spec.workdir and path.startswith(f"{spec.workdir}/"):
                return True
            if path in before:
                return path in targets or (path in named and path in self._outputs)
            return path in named or not is_listed(path)

        return [
            path for path in {*before, *after} if before.get(path) != after.get(path) and is_its_own(path)
        ]

    def _known(self, job_id: str) -> Job | None:
        try:
            return self._job(job_id)
        except KeyError:
            return None

    def _save(self, job_id: str, step: CachedStep) -> None:
        self._steps[job_id] = step
        self._database.query(
            "INSERT INTO session_steps VALUES (?, ?) ON CONFLICT (job) DO UPDATE SET data = excluded.data",
            [job_id, json.dumps(vars(step))],
        )

    def _files(self, spec: JobSpec) -> Files:
        words = words_in("\n".join(_texts(spec)), str(self._workspace))
        workdir = spec.workdir or ""
        paths = possibly_named(
            self._disk, words, workdir, lambda path: words_of_file(self._workspace / path, self._workspace)
        )
        if workdir:
            paths.update(within(self._disk, workdir))
        found = {path: self._content(path) for path in paths}
        return {path: content for path, content in found.items() if content not in (None, FOLDER)}

    def _content(self, path: str) -> str | None:
        place = self._workspace / path
        entry = entry_at(place)
        if entry and entry.kind == LINK and place.is_file():
            place = place.resolve()
            entry = entry_at(place)
        if entry is None:
            return None
        if path not in self._contents or self._contents[path][0] != entry:
            self._contents[path] = (entry, content_of(place, entry))
        return self._contents[path][1]
