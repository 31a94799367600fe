"""The store and the journal against a model that is written without the transition table."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from job_controller.backend import Event, Job, JobProgress, JobSpec, Report, State
from job_controller.core.job_store import JobStore
from job_controller.core.journal import Journal

SPEC = JobSpec(name="π", workspace="/w", image="i", command="c", env={"A": "\n"}, options={"kerberos": True})
IDS = ("a", "b")


@dataclass(frozen=True)
class Model:
    phase: str = "accepted"
    cancelled: bool = False
    succeeded: bool = False

    def after(self, event: Event) -> "Model":
        handed_over = self.phase in ("submitting", "pending", "running")
        phase, cancelled, succeeded = self.phase, self.cancelled, self.succeeded
        match event:
            case Event.SUBMIT if phase == "accepted":
                phase = "submitting"
            case Event.CANCEL if phase == "accepted":
                phase, cancelled = "over", True
            case Event.CANCEL if handed_over:
                cancelled = True
            case Event.QUEUED | Event.STARTED if handed_over:
                phase = "pending" if event is Event.QUEUED else "running"
            case Event.ENDED if handed_over:
                phase = "collecting"
            case Event.FAILED if phase in ("submitting", "pending", "collecting") or (
                handed_over and cancelled
            ):
                phase = "over"
            case Event.SUCCEEDED if phase == "collecting":
                phase, succeeded = "over", not cancelled
            case Event.RETRY if phase in ("pending", "collecting") and not cancelled:
                phase = "submitting"
            case Event.SETTLE if phase == "over" and not cancelled:
                succeeded = True
            case Event.FETCH if phase == "over" and not succeeded:
                phase = "collecting"
        return Model(phase, cancelled, succeeded)

    @property
    def state(self) -> str:
        if self.cancelled:
            return {"over": "stopped", "collecting": "salvaging"}.get(self.phase, "stopping")
        if self.phase == "over":
            return "finished" if self.succeeded else "failed"
        return self.phase


def test_every_order_of_events_leads_where_the_model_does():
    seen, frontier = set(), [(Model(), Job(id="a", spec=SPEC))]
    while frontier:
        model, job = frontier.pop()
        assert job.state == model.state
        if model not in seen:
            seen.add(model)
            frontier += [(model.after(event), job.after(Report("a", event), 0)) for event in Event]
    assert {model.state for model in seen} == set(State)


REPORTS = st.builds(
    Report,
    job_id=st.sampled_from(IDS),
    event=st.sampled_from(Event),
    reason=st.sampled_from(["", "why \udcff"]),
    progress=st.dictionaries(st.sampled_from(["exit_code", "bytes_in"]), st.integers(0, 2), max_size=1).map(
        JobProgress.model_validate
    ),
    notes=st.lists(st.sampled_from("mn"), max_size=2),
)


class LedgerMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.models = dict.fromkeys(IDS, Model())
        self.details = {job_id: {} for job_id in IDS}
        self.notes = {job_id: {} for job_id in IDS}
        self.released = set()
        self.open()
        self.store.add([Job(id=job_id, spec=SPEC) for job_id in IDS])

    def open(self):
        self.journal = Journal(self.folder)
        self.store, self.heard = JobStore(self.journal), {}
        self.store.subscribe(lambda jobs: self.heard.update({job.id: job for job in jobs}))

    def teardown(self):
        self.journal.close()
        shutil.rmtree(self.folder)

    @initialize()
    def one_job_has_a_head_start(self):
        self.report([Report("b", Event.SUBMIT), Report("b", Event.STARTED)])

    @rule(reports=st.lists(REPORTS, min_size=1, max_size=4))
    def report(self, reports):
        self.store.apply(reports)
        for report in reports:
            model = self.models[report.job_id] = self.models[report.job_id].after(report.event)
            if report.progress:
                self.details[report.job_id] |= report.progress.model_dump(exclude_unset=True)
            self.notes[report.job_id] |= dict.fromkeys(report.notes)
            if model.phase != "over":
                self.released.discard(report.job_id)

    @rule(job_id=st.sampled_from(IDS))
    def release(self, job_id):
        self.store.mark_released([job_id])
        if self.models[job_id].phase == "over":
            self.released.add(job_id)

    @rule()
    def reopen(self):
        self.journal.close()
        self.open()

    @invariant()
    def jobs_are_as_the_model_says(self):
        for job in self.store.all():
            assert job.state == self.models[job.id].state
            assert (job.details, job.notes) == (self.details[job.id], tuple(self.notes[job.id]))
            assert job.released == (job.id in self.released)
        live = {job_id for job_id, model in self.models.items() if model.phase != "over"}
        assert {job.id for job in self.store.live()} == live

    @invariant()
    def disk_memory_and_listeners_agree(self):
        assert self.journal.jobs() == self.store.all() == [self.heard[job_id] for job_id in IDS]


TestLedger = LedgerMachine.TestCase
TestLedger.settings = settings(max_examples=2 * settings().max_examples // 5, stateful_step_count=30)
