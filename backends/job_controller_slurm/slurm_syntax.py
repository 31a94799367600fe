"""Slurm's command lines, and what its commands print. No I/O."""

import re
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

_FAILURES = {"BOOT_FAIL", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "TIMEOUT"}
_HOLDS = {"REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"}
FINAL_STATES = {"CANCELLED", "COMPLETED", "PREEMPTED", "REVOKED", *_FAILURES}
RUNNING_STATES = {"COMPLETING", "RESIZING", "RUNNING", "SIGNALING", "STAGE_OUT", "STOPPED", "SUSPENDED"}
WAITING_STATES = {"CONFIGURING", "EXPEDITING", "PENDING", "REQUEUED", "REQUEUE_FED", *_HOLDS}

# Slurm leaves such a job pending for ever.
_HOPELESS = re.compile(
    r"PartitionTimeLimit|BadConstraints|InvalidAccount|InvalidQOS|AccountNotAllowed|QOSNotAllowed"
    r"|(QOS|Assoc)Max\w*PerJob(Limit)?|launch.failed.requeued.held|JobHoldMaxRequeue"
)
_BUSY = re.compile(
    "timed out|Unable to contact|Connection re|Transport endpoint|Zero Bytes|standby mode|Communication"
    "|temporarily unavailable|Unexpected message|try again|Protocol authentication",
    re.IGNORECASE,
)
_LIMIT = re.compile(r"(Max|Grp)SubmitJob|queue (is )?full|temporarily unable to accept", re.IGNORECASE)
_REFUSAL = re.compile(
    "invalid|Requested .*(not available|exceeds)|violates|not permitted|permission denied|unrecognized option"
    "|can not be satisfied|More processors requested",
    re.IGNORECASE,
)
_FIELDS = ("ArrayJobID", "ArrayTaskID", "State", "Reason", "exit_code", "TimeLimit", "RestartCnt", "Name")
_ROW = re.compile(
    r"(\d{1,18})\|(\d{1,9}|N/A)\|([^|]+)\|([^|]*)\|(\d{0,9}|\d{1,3}:\d{1,3})\|([^|]*)\|(\d{1,9})\|"
    r".*\.([0-9a-f]{12})\|\s*$",
    re.ASCII,
)


class Answer(NamedTuple):
    status: int
    output: str
    errors: str

    @classmethod
    def parse(cls, printed: bytes) -> "Answer":
        """From the shell function `slurm`."""
        status, output, errors = [*printed.decode(errors="replace").split("\0"), "", ""][:3]
        return cls(int(status) if re.fullmatch("[0-9]{1,3}", status) else 1, output, errors)

    @property
    def words(self) -> str:
        said = " ".join((self.errors.strip() or self.output).split())[-1000:]
        return said or (
            "no answer within command_timeout" if self.status == 124 else f"exit code {self.status}"
        )


class Verdict(Enum):
    ACCEPTED = auto()
    REFUSED = auto()
    LIMIT_REACHED = auto()
    ARRAY_REFUSED = auto()
    BUSY = auto()  # and it may have taken the job all the same
    UNCLEAR = auto()


class Submitted(NamedTuple):
    verdict: Verdict
    slurm_id: str = ""
    cluster: str = ""


class QueueRow(NamedTuple):
    token: str
    task: int | None
    slurm_id: str
    """Of the array, for a task."""
    state: str
    reason: str = ""
    wait_status: int = 0
    time_limit: str = ""
    restarts: int = 0


def job_name(step_names: Sequence[str], token: str) -> str:
    """Readable in squeue, and ending in the token."""
    readable = re.sub(r"[^A-Za-z0-9_-]+", "_", step_names[0]).strip("_-")[:40] or "step"
    return f"{readable}+{len(step_names) - 1}.{token}" if len(step_names) > 1 else f"{readable}.{token}"


def task_id(slurm_id: str, task: int | None) -> str:
    return slurm_id if task is None else f"{slurm_id}_{task}"


def output_file(submission: str, task: int | None) -> str:
    return f"{submission}/slurm.out" if task is None else f"{submission}/slurm-{task}.out"


def sbatch(name: str, submission: str, tasks: int, options: Sequence[str], patience: float) -> list[str]:
    """Options go on the command line: the script has no #SBATCH line that text could be added to."""
    output = f"{submission}/slurm-%a.out" if tasks > 1 else output_file(submission, None)
    return [
        "sbatch",
        *options,
        "--parsable",
        f"--job-name={name}",
        f"--chdir={submission}",
        f"--output={output}",
        f"--error={output}",
        "--open-mode=append",
        *([f"--array=0-{tasks - 1}"] if tasks > 1 else []),
        f"{submission}/wrapper",
        submission,
        str(round(patience)),
    ]


def parse_sbatch(answer: Answer) -> Submitted:
    if answer.status == 0:
        sentences = re.findall(r"Submitted batch job ([0-9]+)(?: on cluster ([\w.-]+))?", answer.output)
        found = set(sentences or re.findall(r"^\s*([0-9]+)(?:;([\w.-]+))?\s*$", answer.output, re.MULTILINE))
        # A site's notice can look like an id too. Then the token finds the job.
        return Submitted(Verdict.ACCEPTED, *found.pop()) if len(found) == 1 else Submitted(Verdict.UNCLEAR)
    said = f"{answer.errors}\n{answer.output}"
    said = "\n".join(line for line in said.splitlines() if "error" in line.lower()) or said
    # The line about policy comes for lasting limits too, after a line that names them.
    only_policy = "job submit limit" in said and not re.search(r"(QOS|Assoc)[A-Z]", said)
    if _LIMIT.search(said) or only_policy:
        return Submitted(Verdict.LIMIT_REACHED)
    if _BUSY.search(said) or answer.status in (124, 137):
        return Submitted(Verdict.BUSY)
    if "array" in said.lower():
        return Submitted(Verdict.ARRAY_REFUSED)
    return Submitted(Verdict.REFUSED if _REFUSAL.search(said) else Verdict.UNCLEAR)


def squeue(cluster: str) -> list[str]:
    fields = ",".join(f"{field}:|" for field in _FIELDS)
    return [
        "squeue",
        *_on(cluster),
        "--me",
        "--all",
        "--noheader",
        "--array",
        "--states=all",
        f"--Format={fields}",
    ]


def parse_squeue(output: str) -> list[QueueRow]:
    """Only jobs whose names end like ours. Notices and other jobs are passed over."""
    rows = []
    for line in output.splitlines():
        if match := _ROW.search(line):
            slurm_id, task, state, reason, status, limit, restarts, token = match.groups()
            index = None if task == "N/A" else int(task)
            reason = "" if reason == "None" else reason
            ending = _wait_status(status)
            rows.append(QueueRow(token, index, slurm_id, state.strip(), reason, ending, limit, int(restarts)))
    return rows


def _wait_status(exit_code: str) -> int:
    """22.05 prints the wait status itself. Later releases print CODE:SIGNAL, or nothing."""
    code, has_signal, signal = exit_code.partition(":")
    return int(code) << 8 | int(signal) if has_signal else int(code or 0)


def is_final(state: str) -> bool:
    return state.partition(" ")[0].rstrip("+") in FINAL_STATES


def is_hopeless(reason: str) -> bool:
    return bool(_HOPELESS.fullmatch(reason))


def scancel(cluster: str, task_ids: Iterable[str], only_pending: bool) -> list[str]:
    return ["scancel", *_on(cluster), *["--state=PENDING"] * only_pending, *task_ids]


def sacct(cluster: str, task_ids: Iterable[str]) -> list[str]:
    fields = "--format=JobID,State,ExitCode,Timelimit"
    return [
        "sacct",
        *_on(cluster),
        "--noheader",
        "--parsable2",
        "--allocations",
        fields,
        f"--jobs={','.join(task_ids)}",
    ]


def parse_sacct(output: str) -> dict[str, tuple[str, int, str]]:
    """The state, wait status and time limit of each job that has ended."""
    rows = re.findall(r"^([0-9_]+)\|([^|\n]+)\|([0-9]{1,3}):([0-9]{1,3})\|([^|\n]*)$", output, re.MULTILINE)
    return {
        job: (state, int(code) << 8 | int(signal), limit)
        for job, state, code, signal, limit in rows
        if is_final(state)
    }


def sinfo(cluster: str, nodes: Iterable[str]) -> list[str]:
    return ["sinfo", *_on(cluster), "--noheader", "--Node", f"--nodes={','.join(nodes)}", "--format=%N|%T|%E"]


def parse_down_nodes(output: str) -> dict[str, str]:
    """With the reason that each is down for."""
    return dict(re.findall(r"^([\w.-]+)\|down[^|\n]*\|(.*)$", output, re.MULTILINE))


def _on(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []
