"""Runs many steps in one allocation: those of its own list, and then those that the controller offers.

Several allocations may see the same step. A claim decides which of them gets it.
"""

import os
import signal
import sys
from contextlib import suppress
from typing import Callable, Dict, Iterable, List, Optional, Sequence

from job_controller_agent.files import records
from job_controller_agent.files.disks import matching, read_file, refresh, unlink, write_file
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.node.running import StepRun, view_for
from job_controller_agent.node.runtime import own_mounts
from job_controller_agent.node.step import BatchJob, Problem, Step
from job_controller_agent.node.stopping import CANCEL, PASSED_ON
from job_controller_agent.node.template import Template

MOST_TEMPLATES = 4
# An idle allocation leaves so long before its time limit.
_LEAVING_SECONDS = 20
_LONGEST_PAUSE = 0.5


def fork(job: BatchJob, work: Callable[[], int]) -> int:
    """Starts a supervisor."""
    # Python forgets a signal that comes in the child's first moment.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, PASSED_ON])
    child = os.fork()
    if child:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return child
    exit_code = 1
    try:
        os.setpgid(0, 0)
        job.stop.listen()
        job.stop.warnings.clear()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        exit_code = work()
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.stderr.flush()  # Python 3.6 buffers it
    finally:
        os._exit(exit_code)


class Worker:
    def __init__(self, job: BatchJob) -> None:
        self._job, self._spec = job, job.spec
        self._token = os.path.basename(job.boot.folder)
        self._running: Dict[int, Step] = {}
        self._templates: Dict[str, Optional[Template]] = {}
        self._offers_seen: Dict[str, float] = {}
        self._offers_due: Dict[str, float] = {}
        # The first step starts however little time is left, or it might never run.
        self._may_overrun = True
        self._has_lost_step = False
        self._idle_since: Optional[float] = job.seconds
        self._last_news = self._last_check = job.seconds
        self._pool = f"{job.scratch_base}/job-controller.{job.scheduler.batch_id}.{os.urandom(4).hex()}"
        """Holds the templates, and the steps' scratch folders."""

    def run(self) -> None:
        # The controller has already judged the steps of an allocation that the scheduler has requeued.
        if self._job.scheduler.restarts or self._is_dismissed():
            return
        self._signal(f"started.{self._job.scheduler.node_name}")
        try:
            os.mkdir(self._pool)
        except OSError:
            self._pool = ""
        # Where `setup` fails, every step would.
        may_linger = self._spec.linger_ms and not self._job.boot.setup_problem
        if self._start_all(self._spec.jobs.split()) and may_linger:
            self._may_overrun = False
            while self._take_offers() and self._is_still_wanted():
                # The longer nothing has happened, the less often the shared disk is asked.
                self._tend(min(0.02 + (self._job.seconds - self._last_news) / 40, _LONGEST_PAUSE))
        if not self._is_dismissed():
            self._signal(f"done.{self._idle_ms()}")
        while self._running:
            self._tend(1)
        for template in filter(None, self._templates.values()):
            template.close()
        if self._pool:
            remove_tree(self._pool)

    def _start_all(self, entries: Iterable[str], unseen: Optional[List[str]] = None) -> bool:
        """False once the allocation is to start no more. Steps whose files are not there go to `unseen`."""
        for step in (Step(self._job, entry) for entry in entries):
            while len(self._running) >= self._spec.steps_at_once and not os.path.exists(step.claim_file):
                self._tend(1)
            if os.path.exists(step.claim_file):
                continue
            is_there = step.read_spec(waits=False)
            if not is_there and unseen is not None:
                unseen.append(step.id)
                continue
            template = self._template_for(step) if is_there else None
            # A step with no limit of its own is promised `longest_step`.
            limit = step.spec.time_limit
            last_start = self._spec.allocation_seconds - limit if limit else self._spec.last_start
            if self._job.stop.is_set or not (self._may_overrun or int(self._job.seconds) <= last_start):
                return False
            if step.claim(self._token) is None:
                self._start(step, template, is_there)
        return True

    def _start(self, step: Step, template: Optional[Template], has_spec: bool) -> None:
        idle_ms = self._idle_ms()

        def work() -> int:
            # The cache and `gc` look for this token in the queue.
            write_file(f"{step.folder}/token", self._token)
            if not (has_spec or step.read_spec()):
                return 1
            run = StepRun(step, template)
            if self._spec.linger_ms:
                run.facts["idle_ms"] = idle_ms
            return run.run(self._pool or self._job.scratch_base, self._token)

        self._running[fork(self._job, work)] = step
        self._may_overrun, self._idle_since, self._last_news = False, None, self._job.seconds

    def _tend(self, seconds: float, descriptors: Sequence[int] = ()) -> bool:
        """Waits for news, and passes cancels on. Says whether a descriptor can be read."""
        ready = self._job.stop.wait(seconds, descriptors)
        self._job.stop.pass_on(self._running)
        is_due = self._job.seconds >= self._last_check + 1
        self._last_check = self._job.seconds if is_due else self._last_check
        for child, step in list(self._running.items()):
            if os.waitpid(child, os.WNOHANG)[0]:
                del self._running[child]
                self._has_lost_step |= not os.path.exists(step.end_mark)
                self._last_news = self._job.seconds
                continue
            if is_due:
                refresh(step.folder)
                if step.is_cancelled:
                    os.kill(child, CANCEL)
        return bool(ready)

    def _take_offers(self) -> bool:
        """False once the allocation is to start no more steps."""
        offers = matching(f"{self._spec.workspace_folder}/offers", f"{self._spec.shape}.*")
        # After the listing, so that no offer is taken which is newer than the dismissal.
        if self._is_dismissed():
            return False
        if not offers:
            refresh(self._spec.workspace_folder)
            self._offers_seen, self._offers_due = {}, {}
        for offer in offers:
            is_due = self._job.seconds >= self._offers_due.get(offer, 0)
            fields = is_due and records.decode_fields(read_file(offer))
            if not fields:
                continue
            refresh(f"{self._spec.workspace_folder}/jobs")
            unseen: List[str] = []
            if not self._start_all(fields["jobs"].split(), unseen):
                return False
            # A step whose folder is not there has been cleaned up, or is late.
            now = self._job.seconds
            if unseen and now < self._offers_seen.setdefault(offer, now) + int(self._job.boot.patience):
                self._offers_due[offer] = now + 1
            else:
                unlink(offer)
        return True

    def _is_still_wanted(self) -> bool:
        now = self._job.seconds
        is_near_limit = now + _LEAVING_SECONDS >= self._spec.allocation_seconds
        # Of a step that has died with no word, the controller learns only when its allocation ends.
        if self._job.stop.is_set or self._has_lost_step or is_near_limit:
            return False
        if not self._running and self._idle_since is None:
            self._idle_since = now
        return self._idle_ms() < self._spec.linger_ms

    def _idle_ms(self) -> int:
        return 0 if self._idle_since is None else round((self._job.seconds - self._idle_since) * 1000)

    def _is_dismissed(self) -> bool:
        folder = self._job.boot.folder
        refresh(folder)
        return os.path.exists(f"{folder}/dismissed") or not os.path.exists(f"{folder}/spec")

    def _signal(self, what: str) -> None:
        self._job.signal(f"{self._token}.{self._job.scheduler.task or 0}.{what}")

    def _template_for(self, step: Step) -> Optional[Template]:
        spec = step.spec
        if not (self._pool and self._job.has_container) or self._job.boot.setup_problem or spec.second_path:
            return None
        folders = (spec.cluster_folders, spec.limits_folders, spec.allowed_folders, spec.cvmfs)
        is_overlay = spec.isolation == "overlay"
        kind = repr((is_overlay, len(own_mounts(step)), spec.image, folders, self._versions(step)))
        if kind not in self._templates and len(self._templates) < MOST_TEMPLATES:
            folder, self._templates[kind] = f"{self._pool}/template-{len(self._templates)}", None
            try:
                view = view_for(step)
                view.prepare_namespace()
                self._templates[kind] = Template(step, view, folder, self._await_output)
            except (Problem, OSError) as problem:
                print(f"job-controller: each step starts its own container: {problem}", file=sys.stderr)
        return self._templates.get(kind)

    def _await_output(self, descriptor: int) -> None:
        while not self._tend(1, [descriptor]):
            pass

    def _versions(self, step: Step) -> List[object]:
        """An allocation may outlive an image or a bound folder, and an earlier step may have made it anew."""
        image = os.path.expanduser(step.spec.image)
        versions: List[object] = []
        if image.startswith(f"{self._spec.workspace_folder}/") and os.path.isdir(image):
            versions.append((step.spec.epoch, step.spec.changes_to))
        with suppress(OSError):
            versions.append(os.stat(image).st_mtime_ns)
            for path in (image, *(line[3:] for line in step.spec.cluster_folders)):
                versions.append(os.stat(path)[1:3])
        return versions
