"""Reads what HTCondor's commands print. What cannot be read is unknown, and never a job that is gone."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from job_controller_batch.scheduler import (
    Answer,
    EveryonesJobs,
    Listing,
    Outlook,
    Phase,
    QueueEntry,
    Submitted,
    Verdict,
)
from job_controller_htcondor import states
from job_controller_htcondor.options import clock

Ad = Mapping[str, Any]

ATTRIBUTES = (
    "ClusterId,ProcId,JobStatus,JobControllerToken,JobControllerTasks,NumShadowStarts,NumHolds,HoldReasonCode,"
    "HoldReason,RemoveReason,ExitCode,ExitBySignal,ExitSignal,MaxRuntime,LastRejMatchReason"
)
UNMATCHED = "no machine matches it just now. `condor_q -better-analyze {}` says which requirement is to blame"

_OUT_OF_REACH = re.compile(
    r"failed to connect|can't find address|failed to fetch ads|timed? ?out|connection (refused|reset)"
    r"|communication error|unable to locate|failed to end classad message",
    re.IGNORECASE,
)
# The first that fits counts.
_REFUSALS = (
    (Verdict.ARRAY_REFUSED, r"MAX_JOBS_PER_SUBMISSION"),
    (Verdict.LIMIT_REACHED, r"MAX_JOBS_(PER_OWNER|SUBMITTED)"),
    (Verdict.REFUSED, r"Parse error|AUTHENTICATE|permission denied"),
    (Verdict.OPTIONS_REFUSED, r"stream_?(out|err)|streaming"),
    (Verdict.BUSY, _OUT_OF_REACH.pattern),
    # A schedd that refuses the commit says why on a second line. Without one, it may have taken the jobs.
    (Verdict.UNCLEAR, r"\A\s*ERROR: Failed to commit job submission into the queue\.\s*\Z"),
    (Verdict.REFUSED, r"^ERROR"),
)
_GONE = re.compile(r"marked for removal|not found|already (marked|completed)|^Couldn't find", re.IGNORECASE)


def read_submit(answer: Answer) -> Submitted:
    if answer.status == 0:
        found = re.search(r"^([0-9]{1,10})\.0 - \1\.[0-9]+\s*$", answer.output, re.MULTILINE)
        return Submitted(Verdict.ACCEPTED, found[1] if found else "")
    if answer.timed_out:
        return Submitted(Verdict.BUSY)
    said = f"{answer.errors}\n{answer.output}"
    fitting = (verdict for verdict, pattern in _REFUSALS if re.search(pattern, said, re.I | re.M))
    return Submitted(next(fitting, Verdict.UNCLEAR))


def is_out_of_reach(failure: Answer) -> bool:
    return failure.timed_out or bool(_OUT_OF_REACH.search(failure.errors + failure.output))


def read_queue(answer: Answer) -> Listing | None:
    if (ads := _ads(answer)) is None:
        return None
    entries, unread, phases = [], [], set()
    for ad in ads:
        if (entry := _entry(ad, has_left_queue=False)) is None:
            unread.append(json.dumps(ad))
            continue
        phases.add(entry.phase)
        if entry.token:
            entries.append(entry)
    # The negotiator tries one job of a kind, and marks only that one.
    turned_down = {entry.token for entry in entries if entry.outlook is Outlook.UNCHECKED}
    entries = [
        replace(entry, outlook=Outlook.UNCHECKED) if turned_down and entry.state == "Idle" else entry
        for entry in entries
    ]
    return Listing(entries, unread, phases)


def read_history(answer: Answer) -> dict[str, QueueEntry]:
    entries = (_entry(ad, has_left_queue=True) for ad in _ads(answer) or ())
    return {f"{entry.batch_id}.{entry.task or 0}": entry for entry in entries if entry}


def read_removal(answer: Answer) -> bool:
    lines = [line for line in f"{answer.output}\n{answer.errors}".splitlines() if line.strip()]
    if answer.status == 0:
        return not any(re.search("permission denied", line, re.IGNORECASE) for line in lines)
    return answer.status == 1 and bool(lines) and all(map(_GONE.search, lines))


def read_analysis(entries: Sequence[QueueEntry], outlook: Outlook, answer: Answer) -> list[QueueEntry]:
    """The third column counts the machines that suit the job, the fourth those of them that refuse it."""
    rows = re.findall(r"^ *([0-9]+)\.[0-9]+ +\S+ +([0-9]+) +([0-9]+) ", answer.output, re.MULTILINE)
    unmatched = {batch_id for batch_id, fitting, refusing in rows if int(fitting) <= int(refusing)}
    return [
        replace(entry, outlook=outlook, reason=UNMATCHED.format(f"{entry.batch_id}.{entry.task or 0}"))
        for entry in entries
        if entry.batch_id in unmatched
    ]


def read_everyones_jobs(answer: Answer) -> EveryonesJobs | None:
    if (ads := _ads(answer)) is None:
        return None
    tokens, accounts = (frozenset(_text(ad, name) for ad in ads) for name in ("jobcontrollertoken", "owner"))
    return EveryonesJobs(tokens - {""}, accounts - {""})


def read_version(answer: Answer) -> str:
    found = re.search(r"\$CondorVersion: (\S+)", answer.output)
    return f"HTCondor {found[1]}" if found else "HTCondor"


def _ads(answer: Answer) -> list[Ad] | None:
    """HTCondor prints nothing at all for no jobs. The names of attributes have no case."""
    if answer.status != 0:
        return None
    if not answer.output.strip():
        return None if _OUT_OF_REACH.search(answer.errors) else []
    # A site's script may print a banner first.
    start = re.search(r"^\[\s*[{\]]", answer.output, re.MULTILINE)
    try:
        ads = json.loads(answer.output[start.start() if start else 0 :], strict=False)
    except (ValueError, RecursionError):
        return None
    if not isinstance(ads, list) or not all(isinstance(ad, dict) for ad in ads):
        return None
    return [{name.lower(): value for name, value in ad.items()} for ad in ads]


def _entry(ad: Ad, *, has_left_queue: bool) -> QueueEntry | None:
    if any(type(ad.get(name)) is not int for name in ("clusterid", "procid", "jobstatus")):
        return None
    status, starts = ad["jobstatus"], _number(ad, "numshadowstarts")
    wait_status = _number(ad, "exitsignal") if ad.get("exitbysignal") else _number(ad, "exitcode") << 8
    if status == states.COMPLETED:
        meaning = states.Meaning(Phase.ENDED, "Failed" if wait_status else "Completed")
    elif status == states.REMOVED and has_left_queue:
        meaning = states.of_removal(_text(ad, "removereason"))
    elif status == states.HELD:
        meaning = states.of_hold(
            _number(ad, "holdreasoncode"), _number(ad, "numholds"), _text(ad, "holdreason")
        )
    elif status == states.IDLE and (rejection := _text(ad, "lastrejmatchreason")):
        # A pool that is only full says "no match found" too.
        reason = "" if rejection == "no match found" else rejection
        meaning = states.Meaning(Phase.WAITING, "Idle", reason, Outlook.UNCHECKED)
    else:
        meaning = states.of_live_job(status)
    limit = _number(ad, "maxruntime")
    return QueueEntry(
        token=_text(ad, "jobcontrollertoken"),
        batch_id=str(ad["clusterid"]),
        task=ad["procid"] if _number(ad, "jobcontrollertasks") > 1 else None,
        phase=meaning.phase,
        state=meaning.state,
        reason=meaning.reason,
        outlook=meaning.outlook,
        wait_status=wait_status,
        time_limit=clock(limit) if limit else "the pool",
        stays_listed=status == states.HELD and meaning.phase is Phase.ENDED,
        restarts=starts if meaning.phase is Phase.WAITING else max(0, starts - 1),
    )


def _number(ad: Ad, name: str) -> int:
    value = ad.get(name)
    return value if type(value) is int and value > 0 else 0


def _text(ad: Ad, name: str) -> str:
    value = ad.get(name)
    return " ".join(value.split())[:1000].rstrip(".") if isinstance(value, str) else ""
