"""Reads what Slurm's commands print. What cannot be read is handed on, and never taken for nothing."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from job_controller_batch.needs import seconds
from job_controller_batch.scheduler import (
    Answer,
    EveryonesJobs,
    Listing,
    Phase,
    QueueEntry,
    Submitted,
    Verdict,
)
from job_controller_slurm import states

_BUSY = re.compile(
    "timed out|Unable to contact|Connection re|Transport endpoint|Zero Bytes|standby mode|Communication"
    "|temporarily unavailable|Unexpected message|try again|Protocol authentication",
    re.IGNORECASE,
)
_QUEUE_FULL = re.compile(r"(Max|Grp)SubmitJob|queue (is )?full|temporarily unable to accept", re.IGNORECASE)
_NAMED_LIMIT = re.compile(r"\b((QOS|Assoc)(Max|Min|Grp)|Max\w+Per)[A-Z]\w*")
_REFUSAL = re.compile(
    "invalid|Requested .*(not available|exceeds)|violates|not permitted|permission denied"
    "|can not be satisfied|More processors requested|mutually exclusive",
    re.IGNORECASE,
)
_HAS_ENDED = re.compile("Invalid job id|already completing or completed|already finished")

_TOKEN = re.compile(r".*\.([0-9a-f]{12})(?![0-9a-f])")
_TASKS = r"\d{1,9}(?:[-,]\d{1,9})*"
_MIDDLE = r"\|(?P<state>[^|]+)\|(?P<reason>[^|]*)\|"
# A start that is no Unix time, such as N/A, passes as the head of the name. That does the token no harm.
_END = r"(?P<partitions>[^|]*)\|(?P<nodes>\d{1,9})[^|]*\|(?:(?P<start>\d{9,11})\|)?(?P<name>.*)\|\s*$"
# A notice with no newline of its own may stand before a row.
FULL_ROW = re.compile(
    rf"(?P<id>\d{{1,18}})\|(?:(?P<tasks>{_TASKS})(?:%\d+)?|N/A){_MIDDLE}"
    rf"(?P<exit>[^|]*)\|(?P<limit>[^|]*)\|(?P<restarts>\d{{1,9}})\|{_END}",
    re.ASCII,
)
PLAIN_ROW = re.compile(
    rf"(?<![^\s])(?P<id>\d{{1,18}})(?:_\[?(?P<tasks>{_TASKS})(?:%\d+)?\]?)?{_MIDDLE}(?P<limit>[^|]*)\|{_END}",
    re.ASCII,
)
_MOST_TASKS = 1000


def read_sbatch(answer: Answer) -> Submitted:
    if answer.status == 0:
        sentences = re.findall(r"Submitted batch job ([0-9]+)(?: on cluster ([\w.-]+))?", answer.output)
        found = set(sentences or re.findall(r"^\s*([0-9]+)(?:;([\w.-]+))?\s*$", answer.output, re.MULTILINE))
        # A site's notice can look like an id too. Then the token finds the job.
        return Submitted(Verdict.ACCEPTED, *found.pop()) if len(found) == 1 else Submitted(Verdict.UNCLEAR)
    return Submitted(_kind_of_refusal(answer))


def _kind_of_refusal(answer: Answer) -> Verdict:
    printed = f"{answer.errors}\n{answer.output}"
    text = "\n".join(line for line in printed.splitlines() if "error" in line.lower()) or printed
    names_arrays = "array" in text.lower() and "usage:" not in text.lower()
    if answer.refuses_options and not names_arrays:
        return Verdict.OPTIONS_REFUSED
    if _QUEUE_FULL.search(text):
        return Verdict.LIMIT_REACHED
    # sbatch enforces the other limits only against a job that alone exceeds them.
    if _NAMED_LIMIT.search(text):
        return Verdict.REFUSED
    if "job submit limit" in text:
        return Verdict.LIMIT_REACHED
    if _BUSY.search(text) or answer.timed_out:
        return Verdict.BUSY
    if names_arrays:
        return Verdict.ARRAY_REFUSED
    return Verdict.REFUSED if _REFUSAL.search(text) else Verdict.UNCLEAR


def read_squeue(row_pattern: re.Pattern[str], answer: Answer) -> Listing | None:
    if _has_failed(answer):
        return None
    entries, other_lines, phases = [], [], set()
    # An array's tasks come in a row and are mostly alike, so they share one entry's texts.
    entry, last_fields = None, {}
    for line in answer.output.splitlines():
        row = row_pattern.search(line)
        token = _TOKEN.match(row["name"]) if row else None
        if row:
            phases.add(states.phase(row["state"].strip()))
        if row and token:
            fields = row.groupdict("") | {"tasks": ""}
            if entry is None or fields != last_fields:
                entry, last_fields = _entry(fields, token[1]), fields
            entries += [replace(entry, task=task) for task in _tasks(row["tasks"])]
        else:
            other_lines.append(line)
    return Listing(entries, other_lines, phases)


def is_out_of_reach(failure: Answer) -> bool:
    return failure.timed_out or bool(_BUSY.search(failure.errors + failure.output))


def _has_failed(answer: Answer) -> bool:
    # Some releases report a lost controller and still exit with 0.
    return answer.status != 0 or "slurm_load_jobs error" in answer.errors + answer.output


def _entry(fields: dict[str, str], token: str) -> QueueEntry:
    state, partitions = fields["state"].strip(), fields["partitions"].split(",")
    reason = "" if fields["reason"] == "None" else fields["reason"]
    is_waiting = states.phase(state) is Phase.WAITING
    return QueueEntry(
        token=token,
        batch_id=fields["id"],
        phase=states.phase(state),
        state=state,
        reason=reason,
        outlook=states.outlook(reason, len(partitions)),
        wait_status=_wait_status(fields.get("exit", "")),
        time_limit=fields["limit"],
        restarts=int(fields.get("restarts", 0)),
        queues=tuple(partitions),
        nodes=int(fields["nodes"]),
        estimated_start=int(fields["start"]) if is_waiting and fields["start"] else None,
    )


def _tasks(ranges: str | None) -> Sequence[int | None]:
    if ranges is None:
        return [None]
    bounds = [[int(number) for number in part.split("-")] for part in ranges.split(",")]
    return [task for part in bounds for task in range(part[0], min(part[-1] + 1, _MOST_TASKS))]


def _wait_status(exit_code: str) -> int:
    """22.05's squeue prints the wait status itself. Later ones and sacct print CODE:SIGNAL, or nothing."""
    if pair := re.fullmatch("([0-9]{1,3}):([0-9]{1,3})", exit_code):
        return int(pair[1]) << 8 | int(pair[2])
    return int(exit_code) if re.fullmatch("[0-9]{1,9}", exit_code) else 0


def read_scancel(answer: Answer) -> bool:
    complaints = [line for line in answer.errors.splitlines() if "error" in line.lower()]
    if complaints:
        return all(_HAS_ENDED.search(line) for line in complaints)
    return answer.status == 0


def read_sacct(answer: Answer) -> dict[str, QueueEntry]:
    rows = re.findall(r"^([0-9_]+)\|([^|\n]+)\|([0-9:]+)\|([^|\n]*)$", answer.output, re.MULTILINE)
    return {
        job: QueueEntry(
            phase=states.phase(state), state=state, wait_status=_wait_status(code), time_limit=limit
        )
        for job, state, code, limit in rows
    }


def read_partition_limits(entries: Sequence[QueueEntry], answer: Answer) -> list[QueueEntry]:
    """The entries that every one of their partitions is known to be too short or too small for."""
    rows = re.findall(r"^([^|\s]+)\|([^|\n]+)\|(\d+)\|(\d+)(?:-(\w+))?\|$", answer.output, re.MULTILINE)
    limits: dict[str, tuple[float, range]] = {}
    node_counts: dict[str, int] = {}
    for name, time_limit, count, least, most in rows:
        node_counts[name] = node_counts.get(name, 0) + int(count)
        most_nodes = min(node_counts[name], int(most) if most.isdigit() else node_counts[name])
        limits[name] = (_seconds(time_limit, math.inf), range(int(least), most_nodes + 1))

    def may_take(name: str, entry: QueueEntry) -> bool:
        if name not in limits:
            return True
        longest, sizes = limits[name]
        return _seconds(entry.time_limit, 0) <= longest and entry.nodes in sizes

    return [entry for entry in entries if not any(may_take(name, entry) for name in entry.queues)]


def _seconds(time_limit: str, otherwise: float) -> float:
    return seconds(time_limit) if re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", time_limit, re.ASCII) else otherwise


def read_down_nodes(answer: Answer) -> dict[str, str]:
    return dict(re.findall(r"^([\w.-]+)\|down[^|\n]*\|(.*)$", answer.output, re.MULTILINE))


def read_everyones_jobs(answer: Answer) -> EveryonesJobs | None:
    lines = [line for line in answer.output.splitlines() if line.strip()]
    rows = [row for line in lines if (row := re.fullmatch(r"\s*([^|\s]+)\|(.*)\|\s*", line))]
    if _has_failed(answer) or len(rows) < len(lines):
        return None
    tokens = frozenset(token[1] for row in rows if (token := _TOKEN.match(row[2])))
    return EveryonesJobs(tokens, frozenset(row[1] for row in rows))


def read_private_data(answer: Answer) -> bool:
    """Whether other accounts' jobs can be seen."""
    found = re.search(r"^PrivateData\s*=\s*(\S+)", answer.output, re.MULTILINE)
    return found is not None and not {"jobs", "all"} & set(found[1].lower().split(","))


def read_version(answer: Answer) -> str:
    return "Slurm" if answer.status else answer.output.strip()[-100:]


def read_dry_run(answer: Answer) -> str:
    named = re.search(r"in partition (\S+)", answer.errors)
    return named[1] if named else ""
