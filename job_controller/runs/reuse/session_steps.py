"""Keeps or reruns the steps of a Session, with the parts that a run uses. They come in no known order."""

import json
import logging
import math
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace

from job_controller.core.controller import Controller
from job_controller.core.jobs import Job, JobSpec
from job_controller.core.states import State
from job_controller.engines.interface import Needs, WorkflowStep
from job_controller.runs.cluster_data import ClusterData
from job_controller.runs.record import SESSIONS_FILE_NAME, Record
from job_controller.runs.reuse.attribution import WriteAttribution
from job_controller.runs.reuse.backup import ResultBackup
from job_controller.runs.reuse.decision import Action
from job_controller.runs.reuse.jobs import KnownJobs, Surroundings
from job_controller.runs.reuse.names import Mentions
from job_controller.runs.reuse.planner import ResumePlanner
from job_controller.runs.reuse.reads import Reads
from job_controller.runs.reuse.values import FOLDER, Recipe, VisibleInputs, digest_of
from job_controller.runs.reuse.visibility import GivenFiles, VisibilityTracker
from job_controller.runs.workspaces import Workspace

_ENDING = (State.FAILED, State.STOPPING, State.SALVAGING)

logger = logging.getLogger(__name__)


class SessionSteps:
    def __init__(self, controller: Controller, workspace: Workspace, cluster_data: ClusterData) -> None:
        self._controller, self._workspace, self._cluster_data = controller, workspace, cluster_data
        self._lock = threading.Lock()
        self._record = Record(controller.home, SESSIONS_FILE_NAME)
        self._history = self._record.history()
        self._jobs = KnownJobs.of(controller)
        self._surroundings = Surroundings(controller.config, controller.backend)
        self._attribution = WriteAttribution(
            history=self._history,
            workspace=workspace.path,
            jobs=self._jobs,
            is_in_place=True,
            is_users_folder=True,
            has_other_writers=True,
        )
        self._backup = ResultBackup(self._attribution, workspace, logger.warning)
        self._keys: dict[str, str] = {}
        """By job, those of the steps that this session has asked for."""
        self._awaited: set[str] = set()
        self._mentions: list[Mentions] = []
        self._made_in_wait: set[str] = set()
        with closing(Record(controller.home)) as record:
            rows = record.database.query("SELECT job, data FROM session_steps ORDER BY rowid")
        older = ((job_id, json.loads(data)) for job_id, data in rows)
        self._older = {
            step["identity"]: (job_id, [path for path in step["outputs"] if path not in step["at_submit"]])
            for job_id, step in older
        }
        if any(each.is_open for each in self._history.tries.values()):
            self._attribution.settle(watched=False)

    def reuse_or_submit(self, spec: JobSpec, after: Sequence[str], submit: Callable[[], Job]) -> Job:
        with self._lock:
            history, workspace = self._history, self._workspace.path
            awaited = sorted(self._keys.get(each, each) for each in after)
            step = _as_step(spec, digest_of([Recipe.of(spec), spec.name, awaited]))
            mentions = Mentions(step.texts, spec.workspace, [spec.workdir or ""])
            # The script may just have written what the step names.
            self._attribution.settle(is_users=lambda path: not after and mentions.cover(path))
            self._mentions.append(mentions)
            self._prove([mentions])
            self._cluster_data.forget_named()
            given = GivenFiles(history, workspace)
            reads = Reads(history, workspace, given, self._jobs)
            planner = ResumePlanner(reads, self._cluster_data, self._surroundings)
            job = self._jobs.job_of(history.tries[step.key]) if step.key in history.tries else None
            # The ids of the jobs in `after` stand for their results.
            before = sorted(self._before(mentions, job) - {step.key, *awaited})
            upstream = VisibilityTracker(history, workspace).listing_of(before, is_serial=True)
            visible = VisibleInputs(given.listing, upstream)
            decision = planner.decide(step, visible, {})
            is_usable = job and job.state not in _ENDING and set(job.progress.after) == set(after)
            if job and is_usable and decision.action is not Action.RUN:
                if decision.is_in_doubt:
                    logger.warning("The step %s is reused: %s.", job.label, decision.reason)
                self._backup.put_back(step.key)
            else:
                older = self._older_job(spec, after)
                if decision.continues:
                    self._backup.spare_saved_files(step)
                elif job and spec.options.get("continue_from"):
                    logger.warning("The step %s %s.", job.label, decision)
                self._undo(step)
                with history.saving():
                    self._attribution.copy_small_files((), lambda path: not mentions.cover(path))
                    planner.new_try(step, visible)
                job = older or submit()
                with history.saving():
                    history.change_try(step.key, job=job.id)
            self._keys[job.id] = step.key
            return job

    def note_ends(self, job_ids: Iterable[str] = (), since: float = math.inf) -> None:
        """The script has waited for these, so its later steps may read their results."""
        with self._lock:
            self._surroundings.forget()
            self._awaited.update(self._keys[each] for each in job_ids if each in self._keys)
            if any(each.is_open for each in self._history.tries.values()):
                history, known = self._history, set(self._history.seen)
                self._attribution.settle()
                new = history.seen.keys() - known
                self._made_in_wait |= {p for p in new if history.seen[p].entry.ctime_ns / 1e9 > since}
                self._prove(self._mentions)

    def _prove(self, mentions: Sequence[Mentions]) -> None:
        """A file is a result if it came while the script only waited, and a step asks for it."""
        history = self._history
        effects = {each.number: each for path in self._made_in_wait for each in history.effects_on(path)}
        self._made_in_wait &= {path for each in effects.values() for path in each.unproven or ()}
        doubted = self._made_in_wait
        proven = {path for each in (mentions if doubted else ()) for path in each.among(doubted)}
        with history.saving():
            for effect in effects.values() if proven else ():
                history.put_effect(replace(effect, unproven=sorted({*(effect.unproven or ())} - proven)))

    def close(self) -> None:
        with closing(self._record):
            self.note_ends()
            with self._history.saving():
                self._history.drop_unused()

    def _before(self, mentions: Mentions, earlier: Job | None) -> set[str]:
        """The steps that the script has waited for, and those of other scripts whose results it names."""
        history, asked = self._history, set(self._keys.values())
        makers = {
            owner
            for path in mentions.among(history.seen)
            for effect in history.effects_on(path)
            for owner in effect.owners
            if owner not in asked
            and (history.content(path) != FOLDER or mentions.paths.isdisjoint(effect.files))
        }
        jobs = ((key, self._jobs.job_of(history.tries[key])) for key in makers)
        own_script = earlier and earlier.spec.workflow_uuid
        return self._awaited | {key for key, job in jobs if job and job.spec.workflow_uuid != own_script}

    def _undo(self, step: WorkflowStep) -> None:
        """Its earlier try, the one step that had its name, and the steps that changed their results."""
        history, asked = self._history, set(self._keys.values())
        name = (step.name, step.workdir)
        alike = (key for key, each in history.tries.items() if (each.label, each.workdir) == name)
        namesakes = [key for key in alike if step.name and any(not e.aside for e in history.effects_of(key))]
        is_replaced = step.key not in history.tries and len(namesakes) == 1 and namesakes[0] not in asked
        keys = {*namesakes} if is_replaced else {step.key} & history.tries.keys()
        jobs = filter(None, (self._jobs.job_of(history.tries[key]) for key in keys))
        if live := [job.id for job in jobs if not job.state.is_final]:
            self._controller.cancel(live)
            self._controller.wait(live)
        if unclosed := [key for key in keys if history.tries[key].is_open]:
            self._attribution.settle(also=unclosed)
        for effect in [effect for key in keys for effect in history.effects_of(key) if not effect.aside]:
            others = (each for path in effect.files for each in history.effects_on(path))
            keys |= {key for each in others if each.number > effect.number for key in each.owners} - asked
        self._backup.undo(keys, (), asked.__contains__)

    def _older_job(self, spec: JobSpec, after: Sequence[str]) -> Job | None:
        """Release 0.1 kept no note of what a step read. Its job goes on, or else its results go aside."""
        identity = digest_of([Recipe.of(spec), spec.name, sorted(after)])
        job_id, outputs = self._older.pop(identity, ("", ()))
        if any(each.job == job_id or each.previous_job == job_id for each in self._history.tries.values()):
            return None
        if job := next((job for job in self._controller.live_jobs() if job.id == job_id), None):
            return job
        for path in outputs:
            if os.path.lexists(self._workspace.path / path) and not self._history.effects_on(path):
                self._backup.set_aside(path)
        with self._history.saving():
            self._attribution.look_at(outputs)
        return None


def _as_step(spec: JobSpec, key: str) -> WorkflowStep:
    return WorkflowStep(
        key=key,
        label=spec.name or spec.workdir or spec.pretty_command[:40],
        stage="",
        name=spec.name,
        command=spec.command,
        pretty_command=spec.pretty_command,
        needs=Needs(place="", image=spec.image, backend=spec.backend, options=spec.options, env=spec.env),
        workdir=spec.workdir,
    )
