"""Slurm's command lines, each with the function that reads its answer."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from pydantic import Field

from job_controller.set_up import Suggestion
from job_controller_batch.needs import Needs
from job_controller_batch.progress import EndedProgress
from job_controller_batch.scheduler import (
    Answer,
    BatchJob,
    Command,
    EveryonesJobs,
    Listing,
    QueueEntry,
    Scheduler,
    Submission,
    Submitted,
)
from job_controller_slurm import answers, states, suggestions
from job_controller_slurm.options import AskMemory, SlurmNeeds, left_out, sbatch_options

_FULL_FORMAT = (
    "--Format=ArrayJobID:|,ArrayTaskID:|,State:|,Reason:|,exit_code:|,TimeLimit:|,RestartCnt:|,"
    "Partition:|,NumNodes:|,StartTime:|,Name:|"
)
_PLAIN_FORMAT = "%i|%T|%r|%l|%P|%D|%j|"


class SlurmProgress(EndedProgress):
    end_state: str | None = Field(None, alias="slurm_state")
    end_reason: str | None = Field(None, alias="slurm_reason")
    end_status: int | None = Field(None, alias="slurm_status")


class Slurm(Scheduler):
    name = "Slurm"
    submit_program, queue_program, cancel_program = "sbatch", "squeue", "scancel"
    task_program = "srun"
    causes = states.CAUSES
    progress = SlurmProgress
    needs = SlurmNeeds
    field_prefix = "slurm_"
    queue_word = "partition"
    login_script = Path(__file__).with_name("scripts") / "login.sh"
    node_script = Path(__file__).with_name("scripts") / "node.sh"

    def __init__(self, ask_memory: AskMemory = "per-node") -> None:
        self._ask_memory = ask_memory

    def options(self, needs: Needs) -> list[str]:
        return sbatch_options(needs, self._ask_memory)

    def left_out(self, needs: Needs) -> Mapping[str, str]:
        return left_out(needs, self._ask_memory)

    def submission(self, job: BatchJob, *, plain: bool) -> Submission:
        options, path = [*job.options, *self._own_options(job)], f"{job.folder}/wrapper"
        if not plain:
            return Submission({path: job.script}, ["sbatch", *options, "--parsable", path, *job.arguments])
        first_line, _, body = job.script.partition(b"\n")
        lines = [*map(_directive, options), shlex.join(["set", "--", *job.arguments])]
        script = b"\n".join([first_line, *map(os.fsencode, lines), body])
        # The site's defaults in the environment yield to the command line, but not to a directive.
        defaults = [f"--unset={_variable(option)}" for option in options]
        return Submission({path: script}, ["env", *defaults, "sbatch", path])

    def read_submission(self, answer: Answer) -> Submitted:
        return answers.read_sbatch(answer)

    def queue(self, cluster: str, user: str) -> Sequence[Command[Listing | None]]:
        full = ["squeue", *_on(cluster), "--me", "--all", "--noheader", "--array", "--states=all"]
        # Unix time, since the login node's time zone may not be ours.
        full = ["env", "SLURM_TIME_FORMAT=%s", *full]
        plain = ["squeue", *_on(cluster), "--noheader", "-u", user, "-o", _PLAIN_FORMAT]
        read_plain = partial(answers.read_squeue, answers.PLAIN_ROW)
        return (
            Command([*full, _FULL_FORMAT], partial(answers.read_squeue, answers.FULL_ROW)),
            Command([*plain, "-t", "all"], read_plain),
            Command(plain, read_plain),
        )

    def is_out_of_reach(self, failure: Answer) -> bool:
        return answers.is_out_of_reach(failure)

    def cancel(self, cluster: str, task_ids: Sequence[str], *, only_waiting: bool) -> Command[bool]:
        command = ["scancel", *_on(cluster)]
        if only_waiting:
            command.append("--state=PENDING")
        return Command([*command, *task_ids], answers.read_scancel)

    def history(self, cluster: str, task_ids: Sequence[str]) -> Command[dict[str, QueueEntry]]:
        options = ["--noheader", "--parsable2", "--allocations", "--format=JobID,State,ExitCode,Timelimit"]
        return Command(["sacct", *_on(cluster), *options, f"--jobs={','.join(task_ids)}"], answers.read_sacct)

    def never_starting(self, cluster: str, entries: Sequence[QueueEntry]) -> Command[list[QueueEntry]]:
        command = ["sinfo", *_on(cluster), "--all", "--noheader", "--format=%R|%l|%D|%s|"]
        return Command(command, partial(answers.read_partition_limits, entries))

    def down_nodes(self, cluster: str, nodes: Sequence[str]) -> Command[dict[str, str]]:
        options = ["--noheader", "--Node", f"--nodes={','.join(nodes)}", "--format=%N|%T|%E"]
        return Command(["sinfo", *_on(cluster), *options], answers.read_down_nodes)

    def tells_of_node_failure(self, last_line_of_output: str) -> bool:
        return "NODE FAILURE" in last_line_of_output.upper()

    def everyones_jobs(self) -> Command[EveryonesJobs | None]:
        return Command(["squeue", "--all", "--noheader", "--format=%u|%j|"], answers.read_everyones_jobs)

    def shows_everyones_jobs(self) -> Command[bool]:
        return Command(["scontrol", "show", "config"], answers.read_private_data)

    def version(self) -> Command[str]:
        return Command(["sbatch", "--version"], answers.read_version)

    def dry_run(self, options: Sequence[str]) -> Command[str]:
        command = ["sbatch", *options, "--test-only", "--output=/dev/null", "--wrap=true"]
        return Command(command, answers.read_dry_run)

    def queue_names(self) -> Command[list[str]]:
        command = ["sinfo", "--noheader", "--format=%R (%a, time limit %l)"]
        return Command(command, lambda answer: answer.output.splitlines())

    def suggestions(self, survey: Mapping[str, Sequence[str]]) -> Sequence[Suggestion]:
        partitions, accounts, default = ("".join(survey[key]) for key in suggestions.KEYS)
        return [suggestions.partition(partitions), *suggestions.account(accounts, default)]

    def job_name(self, step_names: Sequence[str], token: str) -> str:
        readable = re.sub(r"[^A-Za-z0-9_-]+", "_", step_names[0]).strip("_-")[:40] or "step"
        others = f"+{len(step_names) - 1}" if len(step_names) > 1 else ""
        return f"{readable}{others}.{token}"

    def task_id(self, batch_id: str, task: int | None) -> str:
        return batch_id if task is None else f"{batch_id}_{task}"

    def output_file(self, folder: str, task: int | None) -> str:
        return f"{folder}/slurm.out" if task is None else f"{folder}/slurm-{task}.out"

    def _own_options(self, job: BatchJob) -> list[str]:
        start_in, output = job.folder, self.output_file(job.folder, None)
        if job.tasks > 1:
            output = f"{job.folder}/slurm-%a.out"
        if not job.nodes_see_folder:
            # Slurm would fail the job without a word if these were on a disk that the node lacks.
            start_in, output = "/", "/dev/null"
        options = [
            f"--job-name={self.job_name(job.step_names, job.token)}",
            f"--chdir={start_in}",
            f"--output={output}",
            f"--error={output}",
            "--open-mode=append",
        ]
        if job.tasks > 1:
            options.append(f"--array=0-{job.tasks - 1}")
        if not job.may_requeue:
            options.append("--no-requeue")
        return options


def _directive(option: str) -> str:
    """No option holds a newline: the settings allow none."""
    escaped = re.sub(r'(["\\])', r"\\\1", option)
    return f'#SBATCH "{escaped}"'


def _variable(option: str) -> str:
    name = option.partition("=")[0].removeprefix("--")
    return "SBATCH_TIMELIMIT" if name == "time" else f"SBATCH_{name.upper().replace('-', '_')}"


def _on(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []
