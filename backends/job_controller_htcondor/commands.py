"""HTCondor's command lines, each with the function that reads its answer."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field

from job_controller.backend import ControllerError
from job_controller.set_up import Suggestion
from job_controller.toolkit import parse_reference
from job_controller_batch.needs import Needs
from job_controller_batch.progress import EndedProgress
from job_controller_batch.scheduler import (
    Answer,
    BatchJob,
    Command,
    EveryonesJobs,
    Listing,
    Outlook,
    QueueEntry,
    Scheduler,
    Submission,
    Submitted,
)
from job_controller_htcondor import answers, classads, states, submit_file, suggestions
from job_controller_htcondor.options import HTCondorNeeds, left_out, own_needs, submit_commands

# The history of a busy submit host is long, and jobs that have just ended are at its start.
_HISTORY_SCANNED = 100_000
_MOST_ANALYSED = 20


class HTCondorProgress(EndedProgress):
    end_state: str | None = Field(None, alias="htcondor_state")
    end_reason: str | None = Field(None, alias="htcondor_reason")
    end_status: int | None = Field(None, alias="htcondor_status")


class HTCondor(Scheduler):
    name = "HTCondor"
    submit_program, queue_program, cancel_program = "condor_submit", "condor_q", "condor_rm"
    causes = states.CAUSES
    progress = HTCondorProgress
    needs = HTCondorNeeds
    field_prefix = "htcondor_"
    queue_word = "pool"
    login_script = Path(__file__).with_name("scripts") / "login.sh"
    node_script = Path(__file__).with_name("scripts") / "node.sh"
    # An analysis fetches the ad of every machine.
    looks_between_checks = 10

    def __init__(
        self,
        requirements: str | None = None,
        image_attribute: str | None = None,
        *,
        fails_unmatched: bool = False,
    ) -> None:
        self._requirements = requirements
        self._image_attribute = image_attribute
        self._if_unmatched = Outlook.DOUBTFUL if fails_unmatched else Outlook.PASSING

    @property
    def time_field(self) -> str:
        return "htcondor_max_runtime"

    def own_needs(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return own_needs(fields)

    def pool_image(self, name: str) -> str:
        if self._image_attribute:
            return name
        if not name.startswith(("/", "~/")):
            return str(parse_reference(name))
        if not re.fullmatch(r"(/[\w.+:@=-]+)+/?|~(/[\w.+:@=-]+)+\.sif", name, re.ASCII):
            raise ControllerError(
                f"HTCondor cannot be given the image {name!r}. Use a path of letters, digits and ._-"
            )
        return name

    def options(self, needs: Needs) -> list[str]:
        return submit_commands(needs, self._requirements)

    def left_out(self, needs: Needs) -> Mapping[str, str]:
        return left_out(needs)

    def submission(self, job: BatchJob, *, plain: bool) -> Submission:
        """A plain one streams no output, which some pools forbid."""
        path, name = f"{job.folder}/submit", self.job_name(job.step_names, job.token)
        text = submit_file.text(job, name, self._image_attribute, streams=not plain)
        return Submission(
            {f"{job.folder}/wrapper": job.script, path: text}, ["condor_submit", "-terse", "-file", path]
        )

    def read_submission(self, answer: Answer) -> Submitted:
        return answers.read_submit(answer)

    def queue(self, cluster: str, user: str) -> Sequence[Command[Listing | None]]:
        # The schedd may know the account by another name than the login node does.
        own = ["-constraint", f"Owner == {classads.string(user)} || JobControllerToken =!= undefined"]
        command = ["condor_q", *own, "-json", "-attributes", answers.ATTRIBUTES]
        return [Command(command, answers.read_queue)]

    def is_out_of_reach(self, failure: Answer) -> bool:
        return answers.is_out_of_reach(failure)

    def cancel(self, cluster: str, task_ids: Sequence[str], *, only_waiting: bool) -> Command[bool]:
        if not only_waiting:
            return Command(["condor_rm", *task_ids], answers.read_removal)
        # An id is a cluster's, or one job's.
        ids = f"{{{', '.join(map(classads.string, task_ids))}}}"
        named = f'member(string(ClusterId), {ids}) || member(strcat(ClusterId, ".", ProcId), {ids})'
        waiting = f"JobStatus == {states.IDLE} || JobStatus == {states.HELD}"
        return Command(["condor_rm", "-constraint", f"({waiting}) && ({named})"], answers.read_removal)

    def resume(self, cluster: str, batch_id: str) -> Sequence[str]:
        return ["condor_release", "-constraint", f"ClusterId == {batch_id} && HoldReasonCode == 13"]

    def history(self, cluster: str, task_ids: Sequence[str]) -> Command[dict[str, QueueEntry]]:
        limits = ["-match", str(len(task_ids)), "-scanlimit", str(_HISTORY_SCANNED)]
        command = ["condor_history", *limits, "-json", "-attributes", answers.ATTRIBUTES, *task_ids]
        return Command(command, answers.read_history)

    def never_starting(self, cluster: str, entries: Sequence[QueueEntry]) -> Command[list[QueueEntry]]:
        one_of_each = {entry.batch_id: self.task_id(entry.batch_id, entry.task) for entry in entries}
        command = ["condor_q", "-analyze:summary", *list(one_of_each.values())[:_MOST_ANALYSED]]
        return Command(command, partial(answers.read_analysis, entries, self._if_unmatched))

    def down_nodes(self, cluster: str, nodes: Sequence[str]) -> Command[dict[str, str]]:
        """A job starts anew only once its lease has ended, and by then its first machine has killed it."""
        return Command(["true"], lambda _: {})

    def tells_of_node_failure(self, last_line_of_output: str) -> bool:
        return False

    def everyones_jobs(self) -> Command[EveryonesJobs | None]:
        command = ["condor_q", "-allusers", "-json", "-attributes", "Owner,JobControllerToken"]
        return Command(command, answers.read_everyones_jobs)

    def shows_everyones_jobs(self) -> Command[bool]:
        """Other accounts may use other submit hosts."""
        return Command(["true"], lambda _: False)

    def version(self) -> Command[str]:
        return Command(["condor_version"], answers.read_version)

    def dry_run(self, options: Sequence[str]) -> Command[str]:
        lines = ("executable=/bin/sh", *map(classads.unexpanded, options))
        added = [word for line in lines for word in ("-append", line)]
        return Command(
            ["condor_submit", "-dry-run", "/dev/null", *added, "/dev/null", "-queue", "1"], _nothing
        )

    def queue_names(self) -> Command[list[str]]:
        return Command(["condor_config_val", "COLLECTOR_HOST"], lambda answer: answer.output.split())

    def suggestions(self, survey: Mapping[str, Sequence[str]]) -> Sequence[Suggestion]:
        return suggestions.from_survey(*("".join(survey[key]) for key in suggestions.KEYS))

    def job_name(self, step_names: Sequence[str], token: str) -> str:
        readable = re.sub(r"[^A-Za-z0-9_-]+", "_", step_names[0]).strip("_-")[:40] or "step"
        others = f"+{len(step_names) - 1}" if len(step_names) > 1 else ""
        return f"{readable}{others}.{token}"

    def task_id(self, batch_id: str, task: int | None) -> str:
        return f"{batch_id}.{task or 0}"

    def output_file(self, folder: str, task: int | None) -> str:
        return submit_file.output_file(folder, task)


def _nothing(answer: Answer) -> str:
    return ""
