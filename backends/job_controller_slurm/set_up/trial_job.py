"""The tiny job of `doctor`, and what its answer means. scripts/trial_job.sh is the other end."""

import os
import time
import uuid
from collections.abc import Iterator, Sequence

from job_controller.backend import ControllerError, JobSpec, TransientError
from job_controller.set_up import Finding, Trial
from job_controller_slurm import resources, shell_files, slurm, slurm_syntax
from job_controller_slurm.cluster import Cluster
from job_controller_slurm.job_files import Files
from job_controller_slurm.set_up.calls import call
from job_controller_slurm.settings import SlurmSettings
from job_controller_slurm.slurm_syntax import QueueRow

MODULE_CURE = "If the site needs `module load` first, put that line in the backend's `setup` setting."
_MODES = ("overlay", "readonly", "copy")
_CANCEL_SECONDS = 30
_EXITS = {
    66: "The compute node does not see remote_root. Choose a folder that login and compute nodes share.",
    73: "The compute node cannot write in remote_root. Choose a folder that jobs may write in.",
}


def default_options(settings: SlurmSettings) -> Sequence[str]:
    """What sbatch is told for a step that asks for nothing."""
    spec = JobSpec(name="doctor", workspace="/", image="", command="")
    return resources.request_for(settings, spec).sbatch_options()


class TrialJob:
    def __init__(self, cluster: Cluster, folder: str, trial: Trial, image: str) -> None:
        """`image` is a path on the cluster. If it is empty, the job makes one."""
        self._cluster, self._settings, self._folder, self._trial = cluster, cluster.settings, folder, trial
        self._token = uuid.uuid4().hex[:12]
        self._name = f"doctor.{self._token}"
        self._cluster_name = ""
        self._image = image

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
        if "setup" in answer:
            cure = "Make it work on the compute nodes too."
            yield Finding("setup", "failed", f"`setup` failed on {node} with {answer['setup']}. {cure}")
        if "scratch" in answer:
            yield Finding("node_scratch", "failed", f"{answer['scratch']} Set node_scratch to a local disk.")
        if self._settings.container == "none":
            problem = answer.get("copy", "The job was stopped.")
            works = "With `container: none`, steps get a private copy, and that works."
            yield Finding("isolation", "failed" if problem else "ok", problem or works)
            return
        if "runtime" not in answer:
            lack = f"Neither apptainer nor singularity is on {node}."
            yield Finding("node runtime", "failed", f"{lack} {MODULE_CURE}")
            return
        yield Finding("node runtime", "ok", f"{answer['runtime']}.")
        yield self._isolation(answer)

    def _isolation(self, answer: dict[str, str]) -> Finding:
        if "image" in answer:
            lack = f"No image could be made of the node's bash: {answer['image']}."
            return Finding("isolation", "failed", f"{lack} Give --image the path of one on the cluster.")
        wanted, image = self._settings.isolation, self._image or "an image made of the node's bash"
        working = [mode for mode in _MODES if answer.get(mode) == ""]
        problems = " ".join(
            dict.fromkeys(answer[mode].rstrip(".") + "." for mode in _MODES if answer.get(mode))
        )
        if not working:
            cure = "Check `binds`, try another image with --image, or show that to the site."
            return Finding("isolation", "failed", f"No mode works with {image}. {problems} {cure}")
        said = f"These work with {image}: {', '.join(working)}. {problems}".strip()
        if wanted in (*working, "auto"):
            return Finding(
                "isolation", "ok", f"{said} Steps get {working[0] if wanted == 'auto' else wanted}."
            )
        return Finding("isolation", "failed", f"{said} Change `isolation: {wanted}` to auto.")

    def _submit(self) -> None:
        fields = {
            "container": self._settings.container,
            "binds": "\n".join(self._settings.binds),
            "setup": self._settings.setup,
            "node_scratch": self._settings.node_scratch,
            "image": self._image,
            "modes": "copy" if self._settings.container == "none" else " ".join(_MODES),
            "end": "",
        }
        contents = {
            "mirror/input": b"word\n",
            "script": _script(),
            "spec": os.fsencode("".join(f"{key}={value}\0" for key, value in fields.items())),
        }
        data = Files([], {f"{self._folder}/{name}": text for name, text in contents.items()}).encode()
        self._cluster.shell.call("write the job's files", "write_files", len(data), self._folder, data=data)
        patience = max(1, round(min(self._settings.sync_timeout, self._trial.seconds_left() / 3)))
        command = [
            "sbatch",
            *default_options(self._settings),
            "--time=5",
            "--parsable",
            "--no-requeue",
            f"--job-name={self._name}",
            # Slurm would fail the job without a word if these were on a disk that the node lacks.
            "--chdir=/",
            "--output=/dev/null",
            "--error=/dev/null",
            f"{self._folder}/script",
            self._folder,
            str(patience),
        ]
        answer = slurm.run(self._cluster, command)
        if answer.status:
            raise ControllerError(
                f"Slurm did not take the job: {answer.words}. Check the config against that."
            )
        self._cluster_name = slurm_syntax.parse_sbatch(answer).cluster

    def _await_answer(self) -> dict[str, str]:
        pause, state = 0.2, "not in the queue"
        while True:
            ending = ""
            try:
                row = self._row()
            except TransientError:
                pass  # no news
            else:
                if row is None or slurm_syntax.is_final(row.state):
                    ending = _explain(row)
                else:
                    state = row.state.lower() + (f" ({row.reason})" if row.reason else "")
            if records := call(self._cluster, "read the answer", "read_if_there", f"{self._folder}/answer"):
                return {key: value for key, _, value in (record.partition("=") for record in records)}
            # A network file system may show a completed job's answer late.
            if ending and ((row and row.state != "COMPLETED") or not self._trial.seconds_left()):
                raise ControllerError(ending)
            if not self._trial.seconds_left():
                raise ControllerError(
                    f"The job was still {state} after {self._trial.timeout:g} s, and was cancelled. "
                    "If the cluster is busy, raise --timeout or choose another partition."
                )
            time.sleep(min(pause, self._trial.seconds_left()))
            pause = min(pause * 1.3, 10)

    def _cancel(self) -> None:
        """By name, since sbatch's answer may have been lost. Waits for its end."""
        deadline = time.monotonic() + _CANCEL_SECONDS
        try:
            slurm.cancel(self._cluster, [(self._cluster_name, f"--name={self._name}")])
            while (row := self._row()) and not slurm_syntax.is_final(row.state):
                if time.monotonic() > deadline:
                    raise ControllerError(f"It is still {row.state}.")
                slurm.cancel(self._cluster, [(self._cluster_name, row.slurm_id)])
                time.sleep(0.5)
        except ControllerError as error:
            raise ControllerError(
                f"Cannot make sure that the job has ended. {error} Run `scancel --name={self._name}` there."
            ) from error

    def _row(self) -> QueueRow | None:
        rows = slurm.queue(self._cluster, self._cluster_name)
        return next((row for row in rows if row.token == self._token), None)


def _script() -> bytes:
    node_files = sorted(path.name for path in shell_files.FOLDER.glob("node_*.sh"))
    functions = shell_files.joined("common.sh", *node_files, "wrapper.sh").removesuffix(b'main "$@"\n')
    return b"#!/usr/bin/env bash\n" + functions + shell_files.joined("trial_job.sh")


def _explain(row: QueueRow | None) -> str:
    if row and row.wait_status >> 8 in _EXITS:
        return _EXITS[row.wait_status >> 8]
    how = f" as {row.state}" + (f" ({row.reason})" if row.reason else "") if row else ""
    return (
        f"The job ended{how} and left no answer. "
        "Check that the compute nodes share remote_root, and that `setup` works on them."
    )
