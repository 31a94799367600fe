"""Takes a claimed step from its inputs to its receipt."""

import os
import resource
import signal
import sys
import time
from contextlib import suppress
from typing import Dict, List, Optional, Union

from job_controller_agent.files import receipts, records
from job_controller_agent.files.disks import NO_ROOM, readable_tree, refusal_of_room, write_file
from job_controller_agent.files.globs import fingerprint
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.node import continuing
from job_controller_agent.node.changes import Changes, compare, list_tree
from job_controller_agent.node.cluster_folders import cluster_folders, explain_missing_files
from job_controller_agent.node.container import run_in_container
from job_controller_agent.node.host import run_on_host
from job_controller_agent.node.inputs import await_inputs
from job_controller_agent.node.launcher import Log, complaint_of, has_begun, unkillable
from job_controller_agent.node.runtime import Runtime, mounts_of_setup
from job_controller_agent.node.scheduler import HOST
from job_controller_agent.node.step import RESERVE, Problem, Step
from job_controller_agent.node.supervisor import CANNOT_START, Ending
from job_controller_agent.node.template import Template
from job_controller_agent.node.view import ReadOnlyView, View
from job_controller_agent.node.view_copy import PrivateCopy
from job_controller_agent.node.view_overlay import OverlayView

NO_RECEIPT = 74
# For a step to save before its time limit.
_MOST_SECONDS_AHEAD = 300
_SECONDS_BETWEEN_QUESTIONS = 600


def view_for(step: Step) -> View:
    if not (step.job.has_container or step.spec.mounts_view):
        return PrivateCopy(step)
    if step.spec.isolation == "overlay":
        return OverlayView(step)
    return ReadOnlyView(step) if step.spec.isolation == "readonly" else PrivateCopy(step)


class StepRun:
    echoes_log = False

    def __init__(self, step: Step, template: Optional[Template] = None) -> None:
        self.step, self._template = step, template
        self.view = view_for(step)
        self.facts: Dict[str, Union[str, int]] = {"node": HOST}
        """The fields of its receipt."""
        self.ending: Optional[Ending] = None
        """None unless the command began."""
        self.problem = step.job.boot.setup_problem
        self.changes = Changes({}, [], {})
        self.log = Log(step)
        self.was_interrupted = False
        self._reads: List[bytes] = []
        self._earlier_tries: List[str] = []
        self._saved: Optional[continuing.Saved] = None
        self._late: List[bytes] = []
        self._full_disks: List[str] = []
        self._used_before = (0.0, 0.0)

    def run(self, scratch_base: str, claimant: str = "") -> int:
        """Gives the batch job's exit code. `claimant` is the token of an allocation."""
        step, scheduler = self.step, self.step.job.scheduler
        os.mkdir(step.try_folder)
        task = "" if scheduler.task is None else f"-{scheduler.task}"
        step.signal(f"started{task}.{scheduler.node_name}" + (claimant and f"@{claimant}"))
        with suppress(OSError):
            write_file(f"{step.try_folder}/receipt.part", RESERVE)
        if step.spec.time_limit:
            signal.signal(signal.SIGALRM, self._stop_overdue)
            signal.alarm(step.spec.time_limit + 1)
        elif step.spec.continue_from:
            signal.signal(signal.SIGALRM, self._watch_time_limit)
            self._watch_time_limit()
        try:
            self.execute(scratch_base)
            return self._finish()
        finally:
            if step.scratch:
                remove_tree(step.scratch)

    def execute(self, scratch_base: str) -> None:
        step = self.step
        try:
            if step.spec.has_secrets and not step.take_secrets():
                self.facts["lacks_secrets"] = "yes"
                raise Problem("An earlier try has taken the step's secrets off the cluster.")
            self.log = Log(step, self.echoes_log)
            if step.spec.continue_from:
                self._find_earlier_tries()
            step.make_scratch(scratch_base)
            if not self.problem:
                self.await_inputs()
            self.facts["began"] = f"{time.time():.6f}"
            if not (self.problem or step.job.stop.is_set):
                self._run_command()
        except Problem as problem:
            self.problem = self.problem or str(problem)
        except OSError as error:
            self.problem = f"The step cannot be run on {HOST}: {error}"
        # From here on a signal could only cost the results.
        signal.alarm(0)
        self.was_interrupted = step.job.stop.is_set
        self.facts["ended"] = f"{time.time():.6f}"
        self.log.close()
        self.view.end()
        if self._may_have_had_tasks() or (step.spec.continue_from and self.was_interrupted):
            status = step.job.scheduler.status()
            self.facts["preempted"] = "unknown" if status is None else "yes" * status.is_preempted
            self.was_interrupted |= bool(status and status.is_preempted)
            if status and status.has_timed_out and step.spec.continue_from:
                self.facts["out_of_time"] = status.time_limit

    def await_inputs(self) -> None:
        late = await_inputs(self.step)
        if late and not self.step.job.stop.is_set:
            self._late = late
            raise Problem(
                f"These inputs did not reach {HOST} within sync_timeout, so the command did not run"
            )

    def receipt(self, changes: Changes) -> bytes:
        ending = self.ending
        facts = {
            **self.facts,
            "exit_code": ending.exit_code if ending else "",
            "isolation": self.view.name if ending else "",
            "problem": self.problem,
            "interrupted": "yes" * self.was_interrupted,
            "log": "yes" * bool(self.log.size),
        }
        lists = {"note": self.step.notes, "full": self._full_disks, "late": map(os.fsdecode, self._late)}
        pairs = [*facts.items(), *((name, value) for name, values in lists.items() for value in values)]
        fields = (records.field(*pair) for pair in pairs)
        return receipts.encode([*fields, *self.view.bases, *self._reads, *changes.records()])

    def _run_command(self) -> None:
        step, view = self.step, self.view
        folders = cluster_folders(step)
        runtime = Runtime(step, step.scratch, step.spec.is_offline) if step.job.has_container else None
        if runtime:
            step.notes += mounts_of_setup()
            self.facts["image"] = runtime.image_identity
        began = time.monotonic()
        try:
            view.prepare()
        except OSError as error:
            if view.needs_namespaces:
                raise self._unfit_view(str(error)) from None
            raise Problem(f"The workspace cannot be copied on {HOST}: {error}") from None
        if step.spec.continue_from:
            continuing.put_in_place(self._saved, step.try_folder)
            if self._saved:
                self.log.write(os.fsencode(f"[job-controller] {self._saved.note}\n"))
        self.facts["view_ms"] = round((time.monotonic() - began) * 1000)
        self._used_before = resource.getrusage(resource.RUSAGE_CHILDREN)[:2]
        if step.spec.mpi:
            from job_controller_agent.node.tasks import run_tasks

            ending = run_tasks(step, self.log, view)
        elif runtime:
            ending = run_in_container(step, self.log, runtime, view, folders, self._template)
        else:
            ending = run_on_host(step, self.log, view)
        if has_begun(ending):
            self.ending, self.problem = ending, unkillable(ending) or step.stray_writes
        elif step.job.stop.is_set:
            pass
        elif CANNOT_START in ending.errors and (view.needs_namespaces or step.spec.mounts_view):
            raise self._unfit_view(complaint_of(ending.errors))
        else:
            what = "The container does not start" if runtime else "The step did not start"
            raise Problem(f"{what} on {HOST}: {complaint_of(ending.errors)}")

    def _unfit_view(self, obstacle: str) -> Problem:
        return Problem(
            f"The step did not start, since isolation: {self.view.name} does not work on {HOST}: {obstacle}"
        )

    def _stop_overdue(self, *_: object) -> None:
        self.facts["out_of_time"] = self.step.spec.time_limit
        self.step.job.stop.set_own()

    def _find_earlier_tries(self) -> None:
        self._earlier_tries = continuing.earlier_tries(self.step.folder, self.step.try_number)
        self.facts["earlier_tries"] = len(self._earlier_tries)
        self._saved = continuing.last_saved(self._earlier_tries, self.step.spec.continue_from)
        with suppress(OSError), open(continuing.last_log(self._earlier_tries), "rb") as log:
            for block in iter(lambda: log.read(1 << 20), b""):
                self.log.write(block)

    def _watch_time_limit(self, *_: object) -> None:
        """The limit may be the queue's own, and may be changed while the job runs."""
        job = self.step.job
        status = job.scheduler.status()
        if not (status and status.time_limit):
            signal.alarm(_SECONDS_BETWEEN_QUESTIONS if status else 30)
            return
        left = status.time_limit - (status.run_seconds or job.seconds)
        ahead = min(status.time_limit / 4, _MOST_SECONDS_AHEAD)
        if left >= ahead + 1:
            signal.alarm(min(int(left - ahead), _SECONDS_BETWEEN_QUESTIONS))
        elif not job.stop.is_set:
            self.facts["out_of_time"] = status.time_limit
            job.stop.set_own(max(0.8 * left, 1))

    def _has_made_progress(self) -> bool:
        checksums = {path[2:]: sha256 for path, sha256 in self.changes.checksums.items()}
        digest = fingerprint(checksums, self.step.spec.continue_from)
        return digest not in ("", self._saved and self._saved.fingerprint)

    def _requeue(self) -> bool:
        """So that the step goes on while no controller is there. Failing that, one submits it again."""
        step, scheduler = self.step, self.step.job.scheduler
        is_wanted = step.spec.continue_from and "out_of_time" in self.facts and "stalled" not in self.facts
        if not is_wanted or self.problem or len(self._earlier_tries) + 1 >= continuing.MOST_TRIES:
            return False
        status = scheduler.status()
        if not (status and (status.is_running or status.has_timed_out)) or step.is_cancelled:
            return False
        with suppress(OSError):
            step.leave_secrets()
            if scheduler.requeue():
                return True
        remove_tree(f"{step.folder}/secrets/own")
        return False

    def _may_have_had_tasks(self) -> bool:
        """Ahead of a preemption only those are signalled, and they may then exit with 0."""
        step = self.step
        if not self.ending or step.spec.mpi:
            return bool(self.ending and self.was_interrupted)
        # A question for each would make a thousand short steps a burden to the scheduler.
        is_short_and_packed = step.job.spec.steps_at_once and not self.ending.peak_kib
        return not (step.job.has_container or is_short_and_packed)

    def _finish(self) -> int:
        step, exit_code = self.step, self.ending.exit_code if self.ending else None
        self._note_disks()
        if self.ending:
            self._measure(self.ending)
        if not self._store_receipt():
            return NO_RECEIPT
        # The scheduler's KILL may be near.
        has_time = not self.was_interrupted or (step.spec.continue_from and step.job.stop.is_own)
        if self.view.after and has_time and not self._full_disks:
            self.view.keep(self.changes)
        os.rename(f"{step.try_folder}/receipt.part", f"{step.try_folder}/receipt")
        if step.job.spec.steps_at_once:
            # An allocation goes on, so the scheduler has no say, unless the signal was for all of it.
            is_done = not self.was_interrupted or step.is_cancelled or "out_of_time" in self.facts
        else:
            # A signal may have been the scheduler's doing. Only it knows whether it will requeue the job.
            is_done = not self.was_interrupted and (exit_code or 0) <= 128
            is_done &= not self.facts.get("preempted")
        if is_done:
            write_file(step.end_mark)
            remove_tree(f"{step.folder}/secrets")
        outcome = "done" if is_done else "requeued" if self._requeue() else "interrupted"
        step.signal(f"{outcome}.{self.changes.size + self.log.size}")
        return 1 if exit_code is None else exit_code

    def _measure(self, ending: Ending) -> None:
        job = self.step.job
        # Tasks are not this process's children.
        if not self.step.spec.mpi:
            used, (user, system) = resource.getrusage(resource.RUSAGE_CHILDREN), self._used_before
            self.facts["times"] = receipts.times(used.ru_utime - user, used.ru_stime - system)
            self.facts["peak_kib"] = ending.peak_kib or ""
        if not job.spec.steps_at_once and job.scheduler.was_killed_for_memory():
            self.facts["out_of_memory"] = "yes"
        with suppress(OSError):
            self.facts["stamp"] = int(os.stat(f"{job.spec.workspace_folder}/stamp").st_mtime)

    def _explain(self, exit_code: int) -> None:
        if self.log.complaint:
            self.step.notes.append(f"The log may lack its end: {self.log.complaint}")
        try:
            self.view.explain(exit_code)
        except Problem as problem:
            self.problem = str(problem)
        if self.log.size and self.step.job.has_container:
            explain_missing_files(self.step)

    def _store_receipt(self) -> bool:
        """If there is none, the controller has the step's files listed on the login node."""
        folder, is_listed = self.step.try_folder, not self.ending
        try:
            if self.ending:
                self.changes, is_listed = self.view.changes(), True
                self.changes = self.view.gather(self.changes)
                self._explain(self.ending.exit_code)
                self._reads = list(self.view.describe_reads(self.changes))
            elif self._saved and remove_tree(self.step.out):
                # Only the last try's results are fetched.
                os.mkdir(self.step.out)
                continuing.put_in_place(self._saved, folder)
                self.changes = compare(os.fsencode(self.step.out), {}, list_tree(os.fsencode(self.step.out)))
            if self._saved:
                self._reads = self._saved.with_reads(self._reads)
            if self.step.spec.continue_from and not self._has_made_progress():
                self.facts["stalled"] = "yes"
            self._write_receipt()
            return True
        except Problem as problem:
            self.problem, self.view.after = str(problem), {}
        except OSError as error:
            print(f"job-controller: cannot store the results in {folder}: {error}", file=sys.stderr)
            cause = error.strerror or error
            self.problem = f"Its results cannot be stored in {folder} on the cluster: {cause}"
            self.view.after = {}
            self._note_full_remote_root(str(error.strerror) if error.errno in NO_ROOM else "")
            # With a receipt that lists nothing, files that were never fetched would be removed to make room.
            if self._full_disks and not is_listed:
                return False
        with suppress(OSError):
            self._write_receipt()
            return True
        return False

    def _write_receipt(self) -> None:
        """Into the room that was taken for it."""
        descriptor = os.open(f"{self.step.try_folder}/receipt.part", os.O_WRONLY | os.O_CREAT, 0o600)
        with open(descriptor, "wb") as file:
            file.write(self.receipt(self.changes))
            file.truncate()

    def _note_disks(self) -> None:
        step = self.step
        is_on_node = step.scratch and not step.scratch.startswith(f"{step.try_folder}/")
        if is_on_node and not step.scratch_has_room():
            step.notes.append(
                f"node_scratch ({step.job.scratch_base} on {HOST}) was full when the step ended. It holds "
                "the step's /tmp and, with isolation: overlay, what it writes outside its workdir. "
                "Write less there, or set node_scratch to a larger disk."
            )
            self._full_disks.append("node_scratch")
        if not self.ending or self.ending.exit_code or self.log.complaint:
            self._note_full_remote_root()

    def _note_full_remote_root(self, refusal: str = "") -> None:
        if "remote_root" in self._full_disks:
            return
        refusal = refusal or refusal_of_room(self.step.try_folder)
        if refusal:
            sizes = ((status.st_blocks // 2, path) for path, status in readable_tree(self.step.try_folder))
            top = sorted(sizes, reverse=True)[:3]
            largest = [f"{kib} KiB in {os.fsdecode(os.path.basename(path))}" for kib, path in top]
            self.step.notes.append(
                f"remote_root was full when the step ended: {refusal}. The step's largest files there: "
                f"{', '.join(largest)}. To make room, they may be removed from the cluster "
                "once they have been fetched."
            )
            self._full_disks.append("remote_root")
