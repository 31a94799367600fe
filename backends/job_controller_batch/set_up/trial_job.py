"""The tiny job of `doctor`, and what its answer means. The agent's node/trial.py is the other end."""

import time
import uuid
from collections.abc import Iterator
from contextlib import suppress

from job_controller.backend import ControllerError, TransientError
from job_controller.set_up import Finding, Trial
from job_controller.toolkit import Backoff
from job_controller_agent.login.jobs import write_files
from job_controller_agent.login.submissions import AGENT_LINK
from job_controller_agent.login.trial import read_trial_answer
from job_controller_agent.node.spec import StepSpec, SubmissionSpec, encode
from job_controller_batch import resources
from job_controller_batch.cluster import Cluster
from job_controller_batch.scheduler import (
    BatchJob,
    Cause,
    JobAddress,
    Outlook,
    Phase,
    QueueEntry,
    Submitted,
    Verdict,
)

_WORKSPACE = "/job-controller-doctor"
_CANCEL_SECONDS = 30
_LOOKS = Backoff(0.2, 10, factor=1.3)
_EXITS = {
    66: "The compute node does not see remote_root. Choose a folder that login and compute nodes share.",
    69: "The compute node has no Python 3.6 or later. Have python3 installed there, or load one in `setup`.",
    73: "The compute node cannot write in remote_root. Choose a folder that jobs may write in.",
}


class TrialJob:
    def __init__(self, cluster: Cluster, folder: str, trial: Trial, image: str) -> None:
        """`image` is a path on the cluster. If it is empty, the job makes one."""
        self._cluster, self._settings, self._folder, self._trial = cluster, cluster.settings, folder, trial
        self._token = uuid.uuid4().hex[:12]
        self._scheduler = cluster.scheduler
        self._submitted = Submitted(Verdict.UNCLEAR)
        self._seen_as = self._queue_problem = ""
        self._image = image
        is_copy = self._settings.isolation in ("auto", "copy") or self._settings.container == "none"
        self._modes = ["copy"] if is_copy else [self._settings.isolation, "copy"]

    def run(self) -> Iterator[Finding]:
        try:
            try:
                self._submit()
                answer = self._await_answer()
            finally:
                self._cancel()
        except ControllerError as error:
            yield Finding("compute node", "failed", str(error))
            return
        node = answer["node"]
        yield Finding("compute node", "ok", f"{node} ran a job, which read and wrote remote_root.")
        yield self._queue_finding()
        if answer.get("setup"):
            cure = "Make it work on the compute nodes too."
            yield Finding("setup", "failed", f"{answer['setup']} {cure}")
        if answer.get("scratch"):
            yield Finding("node_scratch", "failed", f"{answer['scratch']} Set node_scratch to a local disk.")
        if self._settings.container == "none":
            problem = answer.get("copy", "The job was stopped.")
            works = "With `container: none`, steps get a private copy, and that works."
            yield Finding("isolation", "failed" if problem else "ok", problem or works)
            return
        if "runtime" not in answer:
            yield Finding("node runtime", "failed", answer.get("no_runtime", "The job was stopped."))
            return
        yield Finding("node runtime", "ok", f"{answer['runtime']}.")
        yield self._isolation(answer)

    def _isolation(self, answer: dict[str, str]) -> Finding:
        if "image" in answer:
            lack = f"No image could be made of the node's bash: {answer['image']}."
            return Finding("isolation", "failed", f"{lack} Give --image the path of one on the cluster.")
        image, wanted = self._image or "an image made of the node's bash", self._modes[0]
        problem = answer.get(wanted, "The job was stopped.")
        if not problem:
            return Finding("isolation", "ok", f"Steps get {wanted}, which works with {image}.")
        cure = "Check `binds`, try another image with --image, or show that to the site."
        if answer.get("copy") == "":
            cure = f"Change `isolation: {wanted}` to auto."
        return Finding("isolation", "failed", f"With {image}: {problem.rstrip('.')}. {cure}")

    def _submit(self) -> None:
        settings, folder = self._settings, self._folder
        submission_spec = SubmissionSpec(
            workspace_folder=folder,
            jobs=" ".join(f"{mode}:0" for mode in self._modes),
            container=settings.container,
            binds=settings.binds,
            setup=settings.setup,
            node_scratch=settings.node_scratch,
        )
        contents = {
            "mirror/input": b"word\n",
            "spec": encode(submission_spec),
            AGENT_LINK: self._cluster.agent.content,
        }
        for mode in self._modes:
            step = StepSpec(workspace=_WORKSPACE, workdir="own", start_in=f"{_WORKSPACE}/own", isolation=mode)
            contents[f"jobs/{mode}/spec"] = encode(step._replace(image=self._image or f"{folder}/image"))
        patience = max(1, round(min(self._settings.sync_timeout, self._trial.seconds_left() / 3)))
        job = BatchJob(
            step_names=["doctor"],
            token=self._token,
            folder=self._folder,
            options=resources.default_options(self._settings, "doctor", time="5"),
            script=self._cluster.batch_script("node.trial"),
            arguments=(self._folder, str(patience)),
            may_requeue=False,
            nodes_see_folder=False,
        )
        files = {f"{self._folder}/{name}": text for name, text in contents.items()}
        notes = self._cluster.upload_mytoken()
        for plain in (False, True):
            submission = self._scheduler.submission(job, plain=plain)
            self._cluster.call(write_files, {**files, **submission.files})
            answer = self._cluster.client.run(submission.command)
            self._submitted = self._scheduler.read_submission(answer)
            if answer.status == 0:
                return
            if self._submitted.verdict not in (Verdict.OPTIONS_REFUSED, Verdict.UNCLEAR):
                break
        cure = " ".join(["Check the config against that.", *notes])
        if answer.refuses_options:
            cure += f" {self._cluster.client.real_program_cure(self._scheduler.submit_program)}"
        raise ControllerError(f"{self._scheduler.name} did not take the job: {answer.words}. {cure}")

    def _await_answer(self) -> dict[str, str]:
        """The job stays until it has been seen in the queue, or until its patience ends."""
        state = "not in the queue"
        for pause in _LOOKS.pauses():
            entry = None
            with suppress(TransientError):  # no news
                entry = self._entry()
            if entry:
                entry = self._with_obstacle(entry) if not self._trial.seconds_left() else entry
                state = entry.state.lower() + (f" ({entry.reason})" if entry.reason else "")
            if answer := self._cluster.call(read_trial_answer, self._folder):
                return answer
            if entry and entry.phase is Phase.WAITING and entry.outlook is Outlook.LASTING:
                raise ControllerError(
                    f"The job would never start: {entry.reason}. Check the config against that."
                )
            # A network file system may show a completed job's answer late.
            ended = entry if entry and entry.phase is Phase.ENDED else None
            has_failed = ended and self._scheduler.cause(ended.state) is not Cause.SUCCESS
            if has_failed or (not self._trial.seconds_left() and (ended or not entry)):
                raise ControllerError(self._queue_problem or _explain(entry))
            if not self._trial.seconds_left():
                break
            time.sleep(min(pause, self._trial.seconds_left()))
        raise ControllerError(
            f"The job was still {state} after {self._trial.timeout:g} s, and was cancelled. "
            f"If the cluster is busy, raise --timeout or choose another {self._scheduler.queue_word}."
        )

    def _with_obstacle(self, entry: QueueEntry) -> QueueEntry:
        if entry.outlook is not Outlook.UNCHECKED:
            return entry
        question = self._scheduler.never_starting(self._submitted.cluster, [entry])
        return next(iter(self._cluster.client.ask(question)), entry)

    def _cancel(self) -> None:
        """Waits for its end. The queue is asked too, since the job's id may have been lost."""
        deadline, client = time.monotonic() + _CANCEL_SECONDS, self._cluster.client
        _, batch_id, cluster_name = self._submitted
        try:
            if batch_id:
                client.cancel([JobAddress(cluster_name, self._token, batch_id, f"doctor.{self._token}")])
            while (entry := self._entry()) and entry.phase is not Phase.ENDED:
                if time.monotonic() > deadline:
                    raise ControllerError(f"It is still {entry.state}.")
                client.cancel([JobAddress(cluster_name, self._token, entry.batch_id)])
                time.sleep(0.5)
        except ControllerError as error:
            raise ControllerError(
                f"Cannot make sure that the job has ended. {error} Cancel doctor.{self._token} there."
            ) from error

    def _entry(self) -> QueueEntry | None:
        client, batch_id = self._cluster.client, self._submitted.batch_id
        listing = client.queue(self._submitted.cluster, {self._token: batch_id})
        entry = next((entry for entry in listing.entries if entry.token == self._token), None)
        if line := listing.unread_line(self._token, batch_id):
            self._queue_problem = client.cannot_read(line)
        if entry and not self._seen_as:
            self._seen_as = entry.state
            self._cluster.call(write_files, {f"{self._folder}/was-listed": b""})
        return entry

    def _queue_finding(self) -> Finding:
        program = self._scheduler.queue_program
        if self._seen_as:
            return Finding("queue", "ok", f"{program} showed the job as {self._seen_as}.")
        cure = self._cluster.client.real_program_cure(program)
        blind = f"The job ran, and {program} never showed it, so long steps would be taken for lost. {cure}"
        return Finding("queue", "failed", self._queue_problem or blind)


def _explain(entry: QueueEntry | None) -> str:
    if entry and entry.wait_status >> 8 in _EXITS:
        return _EXITS[entry.wait_status >> 8]
    how = f"ended as {entry.words}" if entry else "is not in the queue,"
    return (
        f"The job {how} and left no answer. "
        "Check that the compute nodes share remote_root, and that `setup` works on them."
    )
