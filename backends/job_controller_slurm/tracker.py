"""Works out how each job stands, from its wrapper's signals and from Slurm's queue."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from job_controller.backend import BackendContext, ControllerError, Event, Job, Report, State
from job_controller_slurm import retries, slurm, slurm_syntax
from job_controller_slurm.cluster import Cluster
from job_controller_slurm.queue_watch import Questions, QueueWatch, Snapshot
from job_controller_slurm.signals import Signals, SignalWatch
from job_controller_slurm.slurm_syntax import RUNNING_STATES, WAITING_STATES, QueueRow

FORGOTTEN = "FORGOTTEN"
"""Our word for a job that Slurm no longer lists."""
WAITING_IN_ALLOCATION = "Waiting for a place in its allocation."


@dataclass
class _Watch:
    token: str
    since: float = field(default_factory=time.monotonic)
    """A queue from before this moment need not hold the job."""
    missing_since: float | None = None
    judged: tuple[object, ...] = ()
    is_doubtful: bool = False
    suspect_node: str = ""
    last_state: str = ""
    repaired_try: int = -1


class Tracker:
    def __init__(self, cluster: Cluster, context: BackendContext, repair: Callable[[str], None]) -> None:
        """`repair` brings a workspace's mirror up to date, in the background."""
        self._cluster = cluster
        self._context = context
        self._repair = repair
        self.signals = SignalWatch(cluster, context.wake, context.closing)
        self._queue = QueueWatch(cluster, self._questions, self._on_snapshot, context.closing)
        self._watches: dict[str, _Watch] = {}
        self._awaiting_last_word: dict[str, tuple[float, str, int | None]] = {}
        self._cancels: dict[str, bool] = {}
        self._lock = threading.Lock()
        self._hurried_after: Snapshot | None = None
        self._began: float | None = time.time()

    def observe(self, jobs: Sequence[Job]) -> list[Report]:
        # Only a cancel brings a job here that has no token.
        reports = [Report(job.id, Event.ENDED) for job in jobs if not job.details.get("token")]
        jobs = [job for job in jobs if job.details.get("token")]
        if reports or not jobs:
            self._context.wake()
            return reports
        with self._lock:
            self._watches = {job.id: self._watch_of(job) for job in jobs}
            self._cancels = {
                job_id: is_gone
                for job_id, is_gone in self._cancels.items()
                if self._context.job(job_id).state is State.STOPPING
            }
        began, self._began = self._began, None
        if began and any(job.times[State.SUBMITTING] < began for job in jobs):
            # What Slurm has said while no controller was there may change a verdict.
            self._queue.ask_now()
        self._queue.keep_asking()
        signals, snapshot = self.signals.current(), self._queue.snapshot
        to_cancel: list[tuple[str, str]] = []
        new_doubt = False
        for job in jobs:
            watch, said = self._watches[job.id], signals.get(job.id)
            if said and said.try_number < retries.first_try(job):
                said = None
            facts = (job.state, job.reason, said, snapshot.asked_at, self._cancels.get(job.id))
            if facts != watch.judged:
                was_doubtful = watch.is_doubtful
                reports += self._judge(job, watch, said, snapshot, to_cancel)
                new_doubt |= watch.is_doubtful and not was_doubtful
                watch.judged = facts
        if new_doubt or (
            snapshot is not self._hurried_after and any(w.is_doubtful for w in self._watches.values())
        ):
            self._queue.hurry(again=not new_doubt)
            self._hurried_after = snapshot
        # Should this call or the journal fail, the same facts have to be judged again.
        for report in reports:
            self._watches[report.job_id].judged = ()
        slurm.cancel(self._cluster, to_cancel)
        return reports

    def take_in_cancels(self, is_gone: Mapping[str, bool]) -> None:
        """By job: whether scancel has taken it before its step could start. Else Slurm is asked soon."""
        with self._lock:
            self._cancels.update(is_gone)
        self._context.wake()

    def _watch_of(self, job: Job) -> _Watch:
        watch = self._watches.get(job.id)
        return watch if watch and watch.token == job.details["token"] else _Watch(job.details["token"])

    def _judge(
        self,
        job: Job,
        watch: _Watch,
        said: Signals | None,
        snapshot: Snapshot,
        to_cancel: list[tuple[str, str]],
    ) -> Iterator[Report]:
        is_packed = job.details["packed"]
        task = said.task if said and is_packed else job.details["task"]
        rows = snapshot.rows.get((watch.token, task), []) if snapshot.asked_at > watch.since else None
        row = min(rows, key=lambda row: slurm_syntax.is_final(row.state)) if rows else None
        watch.is_doubtful = self._cancels.get(job.id) is False or bool(said and said.outcome == "interrupted")
        watch.suspect_node = ""
        if said and said.is_stale and not said.outcome and watch.repaired_try < said.try_number:
            watch.repaired_try = said.try_number
            self._repair(job.spec.workspace)

        if said and said.outcome == "done":
            # What Slurm says of an allocation is not about a step that ran to its end in it.
            is_known = row is not None and slurm_syntax.is_final(row.state) and not is_packed
            if not (is_known or is_packed):
                self._awaiting_last_word[job.id] = (watch.since, watch.token, task)
            yield _ended(job, said, row if is_known else None)
        elif self._cancels.get(job.id) or (said and said.outcome == "withdrawn" and is_packed):
            yield _ended(job, None, None)
        elif row is not None:
            watch.missing_since, watch.last_state = None, row.state
            yield from self._judge_listed(job, watch, said, row, snapshot, to_cancel)
        elif rows is not None and (verdict := self._judge_missing(job, watch, snapshot)):
            yield _ended(job, said, verdict)
        elif said and job.state is State.PENDING and not said.outcome:
            yield Report(job.id, Event.STARTED)

    def _judge_listed(
        self,
        job: Job,
        watch: _Watch,
        said: Signals | None,
        row: QueueRow,
        snapshot: Snapshot,
        to_cancel: list[tuple[str, str]],
    ) -> Iterator[Report]:
        task = (job.details.get("cluster", ""), slurm_syntax.task_id(row.slurm_id, row.task))
        is_strange = row.state not in RUNNING_STATES and row.state not in WAITING_STATES
        if slurm_syntax.is_final(row.state) or (is_strange and said and said.outcome):
            yield _ended(job, said, row)
            return
        if job.state is State.STOPPING:
            to_cancel += [task] * (row.state != "COMPLETING" and not job.details["packed"])
            return
        is_requeued = said is not None and retries.first_try(job) + row.restarts > said.try_number
        is_waiting = (said is None or is_requeued) and row.state not in ("RUNNING", "SUSPENDED")
        if said is None and job.details["packed"] and not is_waiting:
            if job.reason != WAITING_IN_ALLOCATION:
                yield Report(job.id, Event.QUEUED, WAITING_IN_ALLOCATION)
            return
        if is_waiting and slurm_syntax.is_hopeless(row.reason):
            to_cancel.append(task)
            yield _ended(job, said, row._replace(state="PENDING"))
            return
        if said and is_requeued and is_waiting:
            # Slurm requeues the job of a node that went down, which would run the step twice.
            output = self._output_file(job)
            if said.node in snapshot.down_nodes or "NODE FAILURE" in snapshot.last_words.get(output, ""):
                to_cancel.append(task)
                reason = f"{said.node} went down. {snapshot.down_nodes.get(said.node, '')}".rstrip(". ")
                yield _ended(job, said, row._replace(state="NODE_FAIL", reason=reason, wait_status=0))
                return
            watch.suspect_node = said.node
            watch.is_doubtful = True
        reason = f"Slurm: {row.state}" + (f" ({row.reason})" if row.reason else "")
        if not is_waiting and row.state in ("RUNNING", "COMPLETING", *WAITING_STATES):
            reason = ""
        state, event = (State.PENDING, Event.QUEUED) if is_waiting else (State.RUNNING, Event.STARTED)
        if (job.state, job.reason, job.details.get("backend_job_id")) != (state, reason, task[1]):
            notes = [f"Slurm requeued the job; try {row.restarts + 1} starts afresh."] * bool(row.restarts)
            yield Report(job.id, event, reason, {"backend_job_id": task[1]}, notes)

    def _judge_missing(self, job: Job, watch: _Watch, snapshot: Snapshot) -> QueueRow | None:
        """Absence proves nothing at once: the wrapper's signal may only be late."""
        known = QueueRow(job.details["token"], job.details["task"], "", FORGOTTEN, watch.last_state)
        if account := snapshot.accounts.get(job.details.get("backend_job_id", "")):
            return known._replace(state=account[0], reason="", wait_status=account[1], time_limit=account[2])
        if watch.missing_since is None:
            watch.missing_since = snapshot.asked_at
        is_overdue = snapshot.asked_at - watch.missing_since >= self._cluster.settings.sync_timeout
        # With a receipt or a cancel, there is nothing more to wait for.
        return (
            known if is_overdue or (watch.is_doubtful and snapshot.asked_at > watch.missing_since) else None
        )

    def _questions(self) -> dict[str, Questions]:
        questions: dict[str, Questions] = defaultdict(Questions)
        with self._lock:
            watches = dict(self._watches)
        for job_id in {*watches, *self._awaiting_last_word.copy()}:
            job, watch = self._context.job(job_id), watches.get(job_id)
            is_live = job.state in (State.PENDING, State.RUNNING, State.STOPPING)
            if is_live or job_id in self._awaiting_last_word:
                asked = questions[job.details.get("cluster", "")]
                if watch and is_live and watch.missing_since and job.details.get("backend_job_id"):
                    asked.forgotten_jobs.add(job.details["backend_job_id"])
                if watch and is_live and watch.suspect_node:
                    asked.suspect_nodes.add(watch.suspect_node)
                    asked.outputs.add(self._output_file(job))
        return questions

    def _output_file(self, job: Job) -> str:
        return slurm_syntax.output_file(
            self._cluster.layout.submission(job.details["token"]), job.details["task"]
        )

    def _on_snapshot(self) -> None:
        """Slurm's last word on a job can come after its results were published."""
        snapshot, reports = self._queue.snapshot, []
        needless = []
        for job_id, (since, token, task) in self._awaiting_last_word.copy().items():
            rows = snapshot.rows.get((token, task), [])
            if snapshot.asked_at > since and all(slurm_syntax.is_final(row.state) for row in rows):
                del self._awaiting_last_word[job_id]
                if any(row.state == "OUT_OF_MEMORY" for row in rows):
                    note = "Slurm says OUT_OF_MEMORY: it killed a process of this step. Check the results."
                    is_same_try = self._context.job(job_id).details["token"] == token
                    details = {"slurm_state": "OUT_OF_MEMORY"}
                    reports += [Report(job_id, Event.WAITING, "", details, [note])] * is_same_try
            elif requeued := [row for row in rows if row.restarts and row.state in WAITING_STATES]:
                cluster = self._context.job(job_id).details.get("cluster", "")
                needless += [(cluster, slurm_syntax.task_id(row.slurm_id, row.task)) for row in requeued]
        with suppress(ControllerError):  # the next snapshot shows them again
            slurm.cancel(self._cluster, needless, only_pending=True)
        if reports:
            self._context.record(reports)
        self._context.wake()


def _ended(job: Job, said: Signals | None, row: QueueRow | None) -> Report:
    details: dict[str, Any] = {"has_started": said is not None}
    if job.details["packed"] and (known := said or row):
        details["task"] = known.task
    if said and said.outcome in ("done", "interrupted"):
        details["result_bytes"] = said.result_bytes
        if row is None or retries.first_try(job) + row.restarts <= said.try_number:
            details["try"] = said.try_number
    if row:
        details |= {
            "slurm_state": row.state,
            "slurm_reason": row.reason,
            "slurm_status": row.wait_status,
            "time_limit": row.time_limit,
        }
    return Report(job.id, Event.ENDED, "", details)
