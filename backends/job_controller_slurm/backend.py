"""The backend with `type: slurm`: what a step can ask for, Slurm's commands, and what their answers mean.

What cannot be read is handed on, and never taken for nothing.
"""

import math
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from job_controller.set_up import Suggestion
from job_controller_agent.files.wording import first_few
from job_controller_batch.backend import BatchBackend
from job_controller_batch.listings import TASKS, read_rows
from job_controller_batch.needs import Needs, Rule, like, mebibytes, seconds
from job_controller_batch.scheduler import (
    Answer,
    BatchJob,
    Cause,
    Command,
    History,
    JobAddress,
    Listing,
    Outlook,
    Phase,
    QueueEntry,
    Scheduler,
    Submission,
    Variables,
    Verdict,
    state_word,
    token_in,
)
from job_controller_batch.settings import BatchSettings
from job_controller_slurm import node

# What a step can ask for

_CONTROLLERS_OWN = "job-name output error input open-mode array chdir wrap wait parsable test-only"
_FLAGS = {
    "partition": "partition",
    "time": "time",
    "cpus": "cpus-per-task",
    "memory": "mem",
    "gpus": "gpus-per-node",
    "nodes": "nodes",
    "tasks": "ntasks",
    **{name: name for name in ("account", "qos", "constraint", "reservation")},
}
# sbatch takes only one option of each row.
_RIVALS = {
    "memory": ("mem", "mem-per-cpu", "mem-per-gpu"),
    "cpus": ("cpus-per-task", "cpus-per-gpu"),
    "gpus": ("gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task", "gres"),
}
_NAME = r"\w[\w.+@/-]*"


def _name(option: str) -> str:
    return option.partition("=")[0].removeprefix("--")


def _not_the_controllers(option: str) -> str:
    # sbatch also takes any beginning of an option's name.
    if any(reserved.startswith(_name(option)) for reserved in _CONTROLLERS_OWN.split()):
        raise ValueError(f"--{_name(option)} is the controller's own; leave it out")
    return option


def _rivalry(option: str) -> tuple[str, str]:
    """The need that the option is about, and its name in full. Empty if it has no rivals."""
    name = _name(option)
    if name == "gres" and "gpu" not in option:
        return "", ""
    found = [(need, flag) for need, flags in _RIVALS.items() for flag in flags if flag.startswith(name)]
    return found[0] if found else ("", "")


def _in_force(options: Sequence[str]) -> list[str]:
    """A rule's or a step's option replaces an earlier one that it excludes. Some for GPUs go together."""
    last = dict(map(_rivalry, options))
    return [each for each in options if (rival := _rivalry(each))[0] == "gpus" or rival in last.items()]


AskMemory = Literal["per-node", "per-cpu", "never"]
Names = Annotated[str, like(f"{_NAME}(,{_NAME})*", "write a name, or several with commas between them")]
Constraint = Annotated[str, like(r"[\w\[(][\w.,&|*\[\]()=:+-]*", "write it as sbatch --constraint takes it")]
Option = Annotated[
    str,
    like(r"--[a-z][a-z-]*(=[ -~]*)?", "write each as --name or --name=value"),
    AfterValidator(_not_the_controllers),
]


class SlurmNeeds(Needs):
    gpu_option = r"--gpus[a-z-]*=(.*:)?0*[1-9]|--(gres?|tres-per-t[a-z]*)=.*\b(gpu|shard|mps)\b(?![:=]0\b)"
    # A memory of 0 is all that the node has, which is meant to be shared.
    whole_job_option = r"--mem=0*[1-9]|--cpus-per-t|--(nodes|ntasks[a-z-]*)=(?!1$)"

    partition: Names | None = Field(None, description="One partition, or several with commas.")
    account: Names | None = Field(None, description="For sbatch --account.")
    qos: Names | None = Field(None, description="For sbatch --qos.")
    constraint: Constraint | None = Field(None, description="For sbatch --constraint.")
    reservation: Names | None = Field(None, description="For sbatch --reservation.")
    options: tuple[Option, ...] = Field((), description="Further options of sbatch, each as --name=value.")


class SlurmRule(SlurmNeeds, Rule):
    pass


# Slurm's words

_CAUSES = {
    "COMPLETED": Cause.SUCCESS,
    "FAILED": Cause.OWN_FAILURE,
    "CANCELLED": Cause.CANCEL,
    "TIMEOUT": Cause.TIME,
    "OUT_OF_MEMORY": Cause.MEMORY,
    "NODE_FAIL": Cause.NODE_FAILURE,
    "BOOT_FAIL": Cause.NODE_FAILURE,
    "PREEMPTED": Cause.PREEMPTION,
    "DEADLINE": Cause.OTHER,
    "PENDING": Cause.NEVER_STARTS,  # stored for a job that we gave up
}
_PHASES = dict.fromkeys(_CAUSES, Phase.ENDED) | {
    state: phase
    for phase, states in (
        (Phase.WAITING, "PENDING CONFIGURING EXPEDITING REQUEUED REQUEUE_FED REQUEUE_HOLD"),
        (Phase.WAITING, "RESV_DEL_HOLD SPECIAL_EXIT"),
        (Phase.WAITING, "REVOKED"),  # in a federation, another cluster has the job
        (Phase.RUNNING, "RUNNING RESIZING SIGNALING"),
        (Phase.PAUSED, "SUSPENDED STOPPED"),
        (Phase.ENDING, "COMPLETING STAGE_OUT"),
    )
    for state in states.split()
}
# Reasons to wait that may not pass. The middle column says whether the reason is about one partition.
_REASONS = (
    # Slurm has put the job on hold, and nobody will release it.
    (Outlook.LASTING, False, r".* requeued held|JobHoldMaxRequeue|DependencyNeverSatisfied|DeadLine"),
    (Outlook.LASTING, False, r"Reservation(Deleted|Invalid| .* was deleted| .* has ended)"),
    # The job alone breaks a limit.
    (Outlook.LASTING, True, r"Partition(TimeLimit|NodeLimit|Config)|MaxMemPerLimit|(Account|QOS)NotAllowed"),
    (Outlook.LASTING, True, r"(QOS|Assoc)Max\w+Per(Job|Node)(Limit)?|QOSMin\w+"),
    # Slurm also gives these for a while after a restart, or while nodes change their features.
    (Outlook.DOUBTFUL, False, r"InvalidAccount|InvalidQOS"),
    (Outlook.DOUBTFUL, True, r"BadConstraints"),
    (Outlook.AFTER_OWN_JOBS, True, r"(QOS)?Max\w+PerUser(Limit)?"),
)
_BUSY = (
    "(?i)timed out|Unable to contact|Connection re|Transport endpoint|Zero Bytes|standby mode|Communication"
    "|temporarily unavailable|Unexpected message|try again|Protocol authentication"
)
# Why sbatch has failed. The first that fits counts.
_REFUSALS = (
    (Verdict.LIMIT_REACHED, r"(?i)(Max|Grp)SubmitJob|queue (is )?full|temporarily unable to accept"),
    # sbatch enforces the other limits only against a job that alone exceeds them.
    (Verdict.REFUSED, r"\b((QOS|Assoc)(Max|Min|Grp)|Max\w+Per)[A-Z]"),
    (Verdict.LIMIT_REACHED, "job submit limit"),
    (Verdict.BUSY, _BUSY),
)
_PLAIN_REFUSAL = (
    "(?i)invalid|Requested .*(not available|exceeds)|violates|not permitted|permission denied"
    "|can not be satisfied|More processors requested|mutually exclusive"
)


def phase(state: str) -> Phase:
    return _PHASES.get(state_word(state), Phase.UNKNOWN)


@lru_cache(maxsize=1024)
def outlook(reason: str, partitions: int) -> Outlook:
    for found, is_of_one_partition, pattern in _REASONS:
        if re.fullmatch(pattern, reason.replace("_", " ")):  # some releases write underscores for spaces
            if partitions > 1 and is_of_one_partition:
                # Slurm shows the reason of the partition that it tried last. Another may only be full.
                return Outlook.UNCHECKED if reason.startswith("Partition") else Outlook.PASSING
            return found
    return Outlook.PASSING


# Reading squeue

_FULL_FORMAT = (
    "--Format=ArrayJobID:|,ArrayTaskID:|,State:|,Reason:|,exit_code:|,TimeLimit:|,RestartCnt:|,"
    "Partition:|,NumNodes:|,StartTime:|,Name:|"
)
_PLAIN_FORMAT = "%i|%T|%r|%l|%P|%D|%j|"
_TASKS = rf"{TASKS}(?:%\d+)?"
_MIDDLE = r"\|(?P<state>[^|]+)\|(?P<reason>[^|]*)\|"
# A start that is no Unix time, such as N/A, passes as the head of the name. That does the token no harm.
_END = r"(?P<partitions>[^|]*)\|(?P<nodes>\d{1,9})[^|]*\|(?:(?P<start>\d{9,11})\|)?(?P<name>.*)\|\s*$"
# A notice with no newline of its own may stand before a row.
_FULL_ROW = re.compile(
    rf"(?a)(?P<id>\d{{1,18}})\|(?:{_TASKS}|N/A){_MIDDLE}"
    rf"(?P<exit>[^|]*)\|(?P<limit>[^|]*)\|(?P<restarts>\d{{1,9}})\|{_END}"
)
_PLAIN_ROW = re.compile(
    rf"(?a)(?<![^\s])(?P<id>\d{{1,18}})(?:_\[?{_TASKS}\]?)?{_MIDDLE}(?P<limit>[^|]*)\|{_END}"
)


def read_squeue(row_pattern: re.Pattern[str], answer: Answer) -> Listing | None:
    return None if _squeue_failed(answer) else read_rows(answer.output, row_pattern, _entry)


def _squeue_failed(answer: Answer) -> bool:
    # Some releases report a lost controller and still exit with 0.
    return answer.status != 0 or "slurm_load_jobs error" in answer.printed


def _entry(fields: Mapping[str, str]) -> QueueEntry:
    state, partitions = fields["state"].strip(), fields["partitions"].split(",")
    reason = "" if fields["reason"] == "None" else fields["reason"]
    return QueueEntry(
        batch_id=fields["id"],
        phase=phase(state),
        state=state,
        reason=reason,
        outlook=outlook(reason, len(partitions)),
        wait_status=_wait_status(fields.get("exit", "")),
        time_limit=fields["limit"],
        restarts=int(fields.get("restarts", 0)),
        queues=tuple(partitions),
        nodes=int(fields["nodes"]),
        estimated_start=int(fields["start"]) if phase(state) is Phase.WAITING and fields["start"] else None,
    )


def _wait_status(exit_code: str) -> int:
    """22.05's squeue prints the wait status itself. Later ones and sacct print CODE:SIGNAL, or nothing."""
    if pair := re.fullmatch("([0-9]{1,3}):([0-9]{1,3})", exit_code):
        return int(pair[1]) << 8 | int(pair[2])
    return int(exit_code) if re.fullmatch("[0-9]{1,9}", exit_code) else 0


# The commands


@dataclass(frozen=True)
class Slurm(Scheduler):
    ask_memory: AskMemory = "per-node"
    ask_gpus: bool = True

    name = "Slurm"
    submit_program, queue_program, cancel_program = "sbatch", "squeue", "scancel"
    queue_word = "partition"
    version_command = ("sbatch", "--version")
    queues_command = ("sinfo", "--noheader", "--format=%R (%a, time limit %l)")
    acceptances = (
        r"Submitted batch job ([0-9]+)(?: on cluster ([\w.-]+))?",
        r"^\s*([0-9]+)(?:;([\w.-]+))?\s*$",
    )
    causes = _CAUSES
    out_of_reach = _BUSY
    needs = SlurmNeeds
    variables = Variables(
        # They would hide jobs, make an array of one, or change what the commands print.
        harmful="(SQUEUE|SCANCEL|SINFO|SACCT|SLURM_ARRAY)_.*|SBATCH_(ARRAY_INX|WAIT|EXPORT|INPUT|DEBUG|CONTAINER)"
        "|SLURM_(TIME_FORMAT|RESTART_COUNT|EXIT_ERROR|JSON|YAML)",
        job_id="SLURM_JOB_ID",
        restart_count="SLURM_RESTART_COUNT",
        of_enclosing_job="(SRUN|PMIX?)_.*|(APPTAINER_|SINGULARITY_)?TMPDIR|(CUDA|ROCR)_VISIBLE_DEVICES"
        "|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK",
        of_login_scripts="(SBATCH|SLURMD?)_.*",
        # They say where Slurm is, and who pays.
        needed="SLURM_(CONF|CONF_SERVER|JWT|SACK_.*|MPI_TYPE|HOME|ROOT)"
        "|[A-Z]+_(ACCOUNT|PARTITION|QOS|RESERVATION|WCKEY)",
    )
    node_job = node.Job
    node_failure_words = "(?i)NODE FAILURE"

    @property
    def _flags(self) -> dict[str, str]:
        return _FLAGS | {"memory": "mem-per-cpu"} if self.ask_memory == "per-cpu" else _FLAGS

    def options(self, needs: Needs) -> list[str]:
        """Ours come last, so they win over a free option of the same name."""
        values = needs.model_dump(exclude_none=True, exclude=set(self.left_out(needs)))
        if "memory" in values:
            # With several nodes, only one task is sure to be on the one that runs the command.
            cpus = (needs.cpus or 1) * ((needs.tasks or 1) if needs.nodes == 1 else 1)
            shares = cpus if self.ask_memory == "per-cpu" else 1
            values["memory"] = f"{math.ceil(mebibytes(values['memory']) / shares)}M"
        if not needs.gpus_named:
            values.pop("gpus", None)
        ours = [f"--{flag}={values[name]}" for name, flag in self._flags.items() if name in values]
        return [*_in_force(needs.options), *ours]

    def left_out(self, needs: Needs) -> Mapping[str, str]:
        reasons = {}
        for option in _in_force(needs.options):
            need, flag = _rivalry(option)
            if need and getattr(needs, need) and flag != self._flags[need]:
                reasons[need] = f"the option {option} takes its place"
        if needs.memory and self.ask_memory == "never":
            reasons["memory"] = "the backend has `ask_memory: never`"
        if needs.gpus and not self.ask_gpus:
            reasons["gpus"] = "the backend has `ask_gpus: false`"
        return reasons

    def submission(self, job: BatchJob, *, plain: bool) -> Submission:
        start_in, output = job.folder, self.output_file(job.folder, "%a" if job.tasks > 1 else None)
        if not job.nodes_see_folder:
            # Slurm would fail the job without a word if these were on a disk that the node lacks.
            start_in, output = "/", "/dev/null"
        options = [
            *(["--requeue"] if job.requeues_itself else []),
            *map(_to_batch_script, job.options),
            f"--job-name={self.job_name(job.step_names, job.token)}",
            *(f"--chdir={start_in}", f"--output={output}", f"--error={output}", "--open-mode=append"),
            *([f"--array=0-{job.tasks - 1}"] if job.tasks > 1 else []),
            *([] if job.may_requeue else ["--no-requeue"]),
        ]
        path = f"{job.folder}/wrapper"
        if not plain:
            return Submission({path: job.script}, ["sbatch", *options, "--parsable", path, *job.arguments])
        # No option holds a newline: the settings allow none.
        lines = ['#SBATCH "{}"'.format(re.sub(r'(["\\])', r"\\\1", option)) for option in options]
        lines.append(shlex.join(["set", "--", *job.arguments]))
        first_line, _, body = job.script.partition(b"\n")
        script = b"\n".join([first_line, *map(os.fsencode, lines), body])
        # The site's defaults in the environment yield to the command line, but not to a directive.
        names = ["timelimit" if name == "time" else name.replace("-", "_") for name in map(_name, options)]
        unset = [f"--unset=SBATCH_{name.upper()}" for name in names]
        return Submission({path: script}, ["env", *unset, "sbatch", path])

    def refusal(self, answer: Answer) -> Verdict:
        text = "\n".join(re.findall("(?im)^.*error.*", answer.printed)) or answer.printed
        names_arrays = "array" in text.lower() and "usage:" not in text.lower()
        verdicts = [
            (Verdict.OPTIONS_REFUSED, answer.refuses_options and not names_arrays),
            *((verdict, re.search(pattern, text)) for verdict, pattern in _REFUSALS),
            (Verdict.BUSY, answer.timed_out),
            (Verdict.ARRAY_REFUSED, names_arrays),
            (Verdict.REFUSED, re.search(_PLAIN_REFUSAL, text)),
        ]
        return next((verdict for verdict, fits in verdicts if fits), Verdict.UNCLEAR)

    def queue(self, cluster: str, user: str) -> Sequence[Command[Listing | None]]:
        # Unix time, since the login node's time zone may not be ours.
        full = ["env", "SLURM_TIME_FORMAT=%s", "squeue", *_on(cluster), "--me", "--all", "--noheader"]
        plain = ["squeue", *_on(cluster), "--noheader", "-u", user, "-o", _PLAIN_FORMAT]
        return (
            Command([*full, "--array", "--states=all", _FULL_FORMAT], partial(read_squeue, _FULL_ROW)),
            Command([*plain, "-t", "all"], partial(read_squeue, _PLAIN_ROW)),
            Command(plain, partial(read_squeue, _PLAIN_ROW)),
        )

    def cancel(self, jobs: Sequence[JobAddress], *, only_waiting: bool, name: str = "") -> Command[bool]:
        def read(answer: Answer) -> bool:
            complaints = re.findall("(?im)^.*error.*", answer.errors)
            ended = "Invalid job id|already completing or completed|already finished"
            return all(re.search(ended, line) for line in complaints) if complaints else answer.status == 0

        filters = ["--state=PENDING"] * only_waiting + [f"--name={name}"] * bool(name)
        return Command(["scancel", *_on(jobs[0].cluster), *filters, *(job.task_id for job in jobs)], read)

    def history(self, cluster: str, task_ids: Sequence[str]) -> Command[History]:
        def read(answer: Answer) -> History:
            rows = answer.rows(r"^([0-9_]+)\|([^|\n]+)\|([0-9:]+)\|([^|\n]*)\|(.*)$")
            return {
                (token, job): QueueEntry(
                    phase=phase(end), state=end, wait_status=_wait_status(code), time_limit=limit
                )
                for job, end, code, limit, name in rows
                if (token := token_in(name))
            }

        options = [
            "--noheader",
            "--parsable2",
            "--allocations",
            "--format=JobID,State,ExitCode,Timelimit,JobName",
        ]
        return Command(["sacct", *_on(cluster), *options, f"--jobs={','.join(task_ids)}"], read)

    def never_starting(self, cluster: str, entries: Sequence[QueueEntry]) -> Command[list[QueueEntry]]:
        def read(answer: Answer) -> list[QueueEntry]:
            """Those that every one of their partitions is known to be too short or too small for."""
            limits: dict[str, tuple[float, range]] = {}
            nodes: dict[str, int] = {}
            rows = answer.rows(r"^([^|\s]+)\|([^|\n]+)\|(\d+)\|(\d+)(?:-(\w+))?\|$")
            for name, time_limit, count, least, most in rows:
                nodes[name] = nodes.get(name, 0) + int(count)
                most_nodes = min(nodes[name], int(most)) if most.isdigit() else nodes[name]
                limits[name] = (_seconds(time_limit, math.inf), range(int(least), most_nodes + 1))

            def may_take(name: str, entry: QueueEntry) -> bool:
                longest, sizes = limits.get(name, (math.inf, [entry.nodes]))
                return _seconds(entry.time_limit, 0) <= longest and entry.nodes in sizes

            return [entry for entry in entries if not any(may_take(name, entry) for name in entry.queues)]

        return Command(["sinfo", *_on(cluster), "--all", "--noheader", "--format=%R|%l|%D|%s|"], read)

    def down_nodes(self, cluster: str, nodes: Sequence[str]) -> Command[dict[str, str]]:
        options = ["--noheader", "--Node", f"--nodes={','.join(nodes)}", "--format=%N|%T|%E"]
        row = r"^([\w.-]+)\|down[^|\n]*\|(.*)$"
        return Command(["sinfo", *_on(cluster), *options], lambda answer: dict(answer.rows(row)))

    def accounts_with_jobs(self) -> Command[set[str] | None]:
        def read(answer: Answer) -> set[str] | None:
            rows = answer.rows(r"^\s*([^|\s]+)\|\s*$")
            return None if _squeue_failed(answer) or len(rows) < len(answer.output.split()) else set(rows)

        return Command(["squeue", "--all", "--noheader", "--format=%u|"], read)

    def shows_everyones_jobs(self) -> Command[bool]:
        def read(answer: Answer) -> bool:
            private = answer.rows(r"^PrivateData\s*=\s*(\S+)")
            return bool(private) and not {"jobs", "all"} & set(private[0].lower().split(","))

        return Command(["scontrol", "show", "config"], read)

    def dry_run(self, options: Sequence[str]) -> Command[str]:
        argv = ["sbatch", *options, "--test-only", "--output=/dev/null", "--wrap=true"]
        return Command(argv, lambda answer: "".join(re.findall(r"in partition (\S+)", answer.errors)[:1]))

    def suggestions(self, user: str, output_of: Callable[..., str]) -> Sequence[Suggestion]:
        def accounts(*question: str) -> list[str]:
            return re.findall(r"(?am)^(\w[\w.+@-]*)\|$", output_of("sacctmgr", "-np", "show", *question))

        printed = output_of("sinfo", "--noheader", "--format=%P|%a|%l|")
        rows = re.findall(rf"(?am)^({_NAME})(\*?)\|up\|([\w:/-]+)\|$", printed)
        found = [Suggestion("partition", None, "sinfo shows no partition that is up, so Slurm will choose.")]
        if rows := sorted(rows, key=lambda row: not row[1]):
            listed = _listed([f"{name} ({limit})" for name, _, limit in rows])
            found = [Suggestion("partition", rows[0][0], f"Partitions, with their time limits: {listed}.")]
        if own := accounts("associations", f"user={user}", "format=account"):
            default = (accounts("user", user, "format=defaultaccount") or own)[0]
            found.append(Suggestion("account", default, f"Your accounts: {_listed(own)}."))
        return found


def _to_batch_script(option: str) -> str:
    """Without B, only what srun has started is warned. The agent passes the signal on, also to srun."""
    found = re.fullmatch(r"--sig[a-z]*=(?:([BR]+):)?(.+)", option, re.IGNORECASE)
    return f"--signal={'R' * ('R' in (found[1] or '').upper())}B:{found[2]}" if found else option


def _on(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def _seconds(time_limit: str, otherwise: float) -> float:
    return seconds(time_limit) if re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", time_limit, re.ASCII) else otherwise


def _listed(names: Sequence[str]) -> str:
    return first_few(list(dict.fromkeys(names)), 12)


class SlurmSettings(SlurmNeeds, BatchSettings):
    rules: tuple[SlurmRule, ...] = Field((), description="Needs by step name. Later rules win.")
    ask_memory: AskMemory = Field("per-node", description="As --mem, as --mem-per-cpu, or not at all.")
    ask_gpus: bool = Field(True, description="If not, a step with `gpus` only gets the driver.")

    @property
    def scheduler(self) -> Slurm:
        return Slurm(self.ask_memory, self.ask_gpus)


class SlurmBackend(BatchBackend):
    settings_type = SlurmSettings
    features = (*BatchBackend.features, "mpi")
