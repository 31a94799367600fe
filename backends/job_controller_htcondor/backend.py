"""The backend with `type: htcondor`: what a step can ask for, HTCondor's commands, and their answers.

What cannot be read is unknown, and never a job that is gone.
"""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from job_controller.set_up import Suggestion
from job_controller_batch.backend import BatchBackend
from job_controller_batch.listings import Record, read_records
from job_controller_batch.needs import CarriedNeeds, Memory, Needs, Rule, clock, like, mebibytes, seconds
from job_controller_batch.scheduler import (
    Answer,
    BatchJob,
    Cargo,
    Cause,
    Command,
    History,
    JobAddress,
    Listing,
    Outlook,
    Phase,
    PoolImage,
    QueueEntry,
    Scheduler,
    Submission,
    Submitted,
    Variables,
    Verdict,
)
from job_controller_batch.settings import CarryingSettings
from job_controller_htcondor import node

# Writing text into ClassAds and submit files so that it stays text

# Submit files have the old syntax, in which a backslash escapes a double quote and nothing else.
_STRINGS = re.compile(r'("(?:\\"|[^"])*+")', re.DOTALL)


def string(text: str) -> str:
    return _literal('"' + text.replace('"', '\\"') + '"')


def _literal(quoted: str) -> str:
    def by_codes(found: re.Match[str]) -> str:
        """eval reads the new syntax, which has octal escapes."""
        codes = "".join(f"\\{ord(character):03o}" for character in found[0])
        return f'", eval("\\"{codes}\\""), "'

    # The schedd fills in "$$(...)" when the job starts, wherever in the ad that stands.
    parts = re.sub(r"\$(?=\$)", '$", "', quoted[1:-1])
    # Control characters, and backslashes that would stand before a closing quote.
    parts = re.sub(r"\\*[\x00-\x1f\x7f]+|\\+\Z", by_codes, parts)
    return quoted if parts == quoted[1:-1] else f'strcat("{parts}")'


def checked_expression(text: str) -> str:
    """Raises ValueError unless it stays one expression between parentheses. condor_submit checks the rest."""
    code = "".join(_STRINGS.split(text)[::2])
    if found := re.search(r"""["'$\\;\x00-\x08\x0e-\x1f\x7f]|//|/\*""", code):
        raise ValueError(f"write a ClassAd expression, which has {found[0]!r} only within double quotes")
    opened = []
    for bracket in re.findall(r"[][(){}]", code):
        if bracket in "([{":
            opened.append(bracket)
        elif not opened or opened.pop() + bracket not in ("()", "[]", "{}"):
            raise ValueError(f"write a ClassAd expression. Nothing opens its {bracket!r}")
    if opened:
        raise ValueError(f"write a ClassAd expression. Nothing closes its {opened[-1]!r}")
    if "\0" in text or not text.strip():
        raise ValueError("write a ClassAd expression")
    return text


def expression(checked: str) -> str:
    """On one line."""
    pieces = enumerate(_STRINGS.split(checked))
    line = "".join(_literal(piece) if index % 2 else re.sub(r"\s+", " ", piece) for index, piece in pieces)
    return f"({line.strip()})"


def unexpanded(text: str) -> str:
    """A value of one line for a submit file, where "$" starts a macro."""
    return text.replace("$", "$(DOLLAR)")


# What a step can ask for

# CERN's names for time limits, with their seconds.
_FLAVOURS = {
    "espresso": 1200,
    "microcentury": 3600,
    "longlunch": 7200,
    "workday": 28800,
    "tomorrow": 86400,
    "testmatch": 259200,
    "nextweek": 604800,
}
_CONTROLLERS_OWN = (
    r"executable|arguments|args|input|output|error|std(in|out|err)|initial_?dir|iwd|universe|batch_name|queue"
    r"|(should_|when_to_)?transfer_\w+|stream_\w+|output_destination|preserve_relative_paths"
    r"|(container|docker)_image|container_target_dir|max_retries|retry_until|on_exit_\w+|checkpoint_exit_code"
    r"|periodic_\w+|log|want_graceful_removal|skip_filechecks|requirements|hold|noop_job|dollar|procid"
    r"|jobcontroller\w*|if|elif|else|endif|include|use"
)


def _submit_command(option: str) -> str:
    name, _, value = (part.strip() for part in option.partition("="))
    if re.fullmatch(rf"(?i)(\+|my\.)?({_CONTROLLERS_OWN})", name):
        raise ValueError(f"{name} is the controller's own, or has a setting; leave it out")
    if re.fullmatch(r"(?i)(materialize_)?max_idle|max_materialize|(\+|my\.)?jobmaterialize\w+", name):
        raise ValueError(f"with {name}, jobs that wait are not in the queue; set max_jobs instead")
    if "$$" in value or value.endswith("\\"):
        raise ValueError('write a value with no "$$" in it, and no backslash at its end')
    return f"{name}={value}"


Expression = Annotated[str, Field(max_length=4096), AfterValidator(checked_expression)]
Group = Annotated[str, like(r"\w[\w.@-]*", "write a name such as group_u_ATLAS.all")]
Attribute = Annotated[str, like(r"[A-Za-z_]\w*", "write a name, such as SINGULARITY_JOB_CONTAINER")]
Option = Annotated[
    str,
    like(r"(\+|my\.)?[a-z_]\w* *=[ -~]*", "write each as `name = value` or `+Attribute = value`"),
    AfterValidator(_submit_command),
]


class HTCondorNeeds(CarriedNeeds):
    gpu_option = r"(?i)(\+|my\.)?request_?gpus=(?!0$)"
    whole_job_option = r"(?i)(\+|my\.)?request_?(memory|cpus)="

    disk: Memory | None = Field(None, description="Scratch space on the node, such as 20G.")
    accounting_group: Group | None = Field(None, description="For the submit command of that name.")
    requirements: Expression | None = Field(
        None, description="A ClassAd expression. The backend's own holds beside a rule's or a step's."
    )
    options: tuple[Option, ...] = Field((), description="Further submit commands, each as `name = value`.")


class HTCondorRule(HTCondorNeeds, Rule):
    pass


def _runtime(text: str) -> str:
    if not (re.fullmatch("[0-9]{1,9}", text) or text.lower() in _FLAVOURS):
        raise ValueError(f"write seconds, or one of {', '.join(_FLAVOURS)}")
    return clock(_FLAVOURS.get(text.lower()) or int(text))


def _size(text: str, bare_unit: str = "M") -> str:
    if not (found := re.fullmatch("0*([1-9][0-9]{0,11}) ?(?:([KMGT])(?:I?B)?)?", text.upper())):
        raise ValueError(f"write it like 500M or 4G. A bare number is in {bare_unit}iB")
    return str(mebibytes(found[1] + (found[2] or bare_unit)))


# A step's fields, under REANA's names.
_FIELDS: Mapping[str, tuple[str, Callable[[str], str] | None]] = {
    "htcondor_inputs": ("inputs", None),
    "c4p_cpu_cores": ("cpus", str),
    "c4p_memory_limit": ("memory", _size),
    "c4p_additional_requirements": ("requirements", str),
    "htcondor_max_runtime": ("time", _runtime),
    "htcondor_request_cpus": ("cpus", str),
    "htcondor_request_memory": ("memory", _size),
    "htcondor_request_disk": ("disk", lambda text: _size(text, "K")),
    "htcondor_request_gpus": ("gpus", str),
    "htcondor_requirements": ("requirements", str),
    "htcondor_accounting_group": ("accounting_group", str),
}

# HTCondor's words

# It has words for only some of these.
_CAUSES = {
    "Completed": Cause.SUCCESS,
    "Failed": Cause.OWN_FAILURE,
    "Removed": Cause.CANCEL,
    "Held": Cause.HELD,
    "TimeLimit": Cause.TIME,
    "OutOfMemory": Cause.MEMORY,
    "MachineLost": Cause.NODE_FAILURE,
    "Evicted": Cause.PREEMPTION,
    "Idle": Cause.NEVER_STARTS,
    "Forgotten": Cause.FORGOTTEN,
}
_IDLE, _RUNNING, _REMOVED, _COMPLETED, _HELD = 1, 2, 3, 4, 5
_LIVE = {
    _IDLE: (Phase.WAITING, "Idle"),
    _RUNNING: (Phase.RUNNING, "Running"),
    _REMOVED: (Phase.ENDING, "Removed"),
    6: (Phase.RUNNING, "TransferringOutput"),
    7: (Phase.PAUSED, "Suspended"),
}
# HoldReasonCode. Any other ends the job, in HTCondor's own words.
# By condor_hold, submitted on hold, or while its inputs are spooled:
_AWAITS_RELEASE = (1, 15, 16)
_FOR_TIME = (46, 47)
# By an expression of the pool or of the machine, so that only the words tell why:
_BY_POLICY = (3, 21, 26)
# By the machine, for memory or disk. Newer releases, and HTCondor's stock policies, tell which by a subcode.
_OUT_OF_RESOURCES = 34
_SUBCODES = {102: "OutOfMemory", 104: ""}
# The step has not begun, and the next start may work: its inputs did not arrive, or its image was not pulled.
_CURED_BY_RELEASE = (13, 35)
_MOST_HOLDS = 3

# allowed_execute_duration misses a job that begins within the second in which it was matched.
_OVERDUE = (
    "JobStatus == 2 && TransferringOutput =!= true && JobCurrentStartExecutingDate >= JobCurrentStartDate"
    " && time() - JobCurrentStartExecutingDate > MaxRuntime"
)
# HTCondor would go on for ever, as with a container that does not start.
_RESTLESS = "(NumShadowStarts > 20) =?= true"
_POLICY = {
    "want_graceful_removal": "true",
    "periodic_hold": f"({_OVERDUE}) =?= true || {_RESTLESS}",
    "periodic_hold_reason": f'{_RESTLESS} ? "it was started 20 times in vain" : "its run time is over"',
    "periodic_release": (
        f"member(HoldReasonCode, {{{', '.join(map(str, _CURED_BY_RELEASE))}}}) && NumHolds < {_MOST_HOLDS}"
    ),
    # After a week, no controller asks about it any more.
    "periodic_remove": "JobStatus == 5 && time() - EnteredCurrentStatus > 604800",
}
_EVICTED = "JobStatus == 1 && NumJobStarts > 0"
_OUT_OF_REACH = (
    r"(?i)failed to connect|can't find address|failed to fetch ads|timed? ?out|connection (refused|reset)"
    r"|communication error|unable to locate|failed to end classad message"
)
_REFUSALS = (
    (Verdict.ARRAY_REFUSED, r"MAX_JOBS_PER_SUBMISSION"),
    (Verdict.LIMIT_REACHED, r"MAX_JOBS_(PER_OWNER|SUBMITTED)"),
    (Verdict.REFUSED, r"Parse error|AUTHENTICATE|permission denied"),
    (Verdict.OPTIONS_REFUSED, r"stream_?(out|err)|streaming"),
    (Verdict.BUSY, _OUT_OF_REACH),
    # A schedd that refuses the commit says why on a second line. Without one, it may have taken the jobs.
    (Verdict.UNCLEAR, r"\A\s*ERROR: Failed to commit job submission into the queue\.\s*\Z"),
    (Verdict.REFUSED, r"^ERROR"),
)
_UNMATCHED = (
    "no machine matches it just now. `condor_q -better-analyze {}` says which requirement is to blame"
)

# Reading condor_q and condor_history

_ATTRIBUTES = (
    "ClusterId,ProcId,JobStatus,JobControllerToken,JobControllerTasks,NumShadowStarts,NumHolds,HoldReasonCode,"
    "HoldReasonSubCode,HoldReason,RemoveReason,ExitCode,ExitBySignal,ExitSignal,MaxRuntime,LastRejMatchReason"
)


def _read_queue(answer: Answer) -> Listing | None:
    if (ads := read_records(answer, _OUT_OF_REACH)) is None:
        return None
    read = [_entry(ad, has_left_queue=False) for ad in ads]
    entries = [entry for entry in read if entry and entry.token]
    # The negotiator tries one job of a kind, and marks only that one.
    if any(entry.outlook is Outlook.UNCHECKED for entry in entries):
        entries = [replace(e, outlook=Outlook.UNCHECKED) if e.state == "Idle" else e for e in entries]
    unread = [json.dumps(ad) for ad, entry in zip(ads, read, strict=True) if entry is None]
    return Listing(entries, unread, {entry.phase for entry in read if entry})


def _entry(ad: Record, *, has_left_queue: bool) -> QueueEntry | None:
    if any(type(ad.get(name)) is not int for name in ("clusterid", "procid", "jobstatus")):
        return None
    status, starts, limit = ad["jobstatus"], ad.number("numshadowstarts"), ad.number("maxruntime")
    wait_status = ad.number("exitsignal") if ad.get("exitbysignal") else ad.number("exitcode") << 8
    reason, outlook = "", Outlook.PASSING
    phase, state = _LIVE.get(status, (Phase.UNKNOWN, f"JobStatus {status}"))
    if status == _COMPLETED:
        phase, state = Phase.ENDED, "Failed" if wait_status else "Completed"
    elif status == _REMOVED and has_left_queue:
        phase, (state, reason) = Phase.ENDED, _removal(ad.text("removereason"))
    elif status == _HELD:
        phase, state, reason, outlook = _hold(ad)
    elif status == _IDLE and (rejection := ad.text("lastrejmatchreason")):
        # A pool that is only full says "no match found" too.
        reason, outlook = "" if rejection == "no match found" else rejection, Outlook.UNCHECKED
    return QueueEntry(
        token=ad.text("jobcontrollertoken"),
        batch_id=str(ad["clusterid"]),
        task=ad["procid"] if ad.number("jobcontrollertasks") > 1 else None,
        phase=phase,
        state=state,
        reason=reason,
        outlook=outlook,
        wait_status=wait_status,
        time_limit=clock(limit) if limit else "the pool",
        stays_listed=status == _HELD and phase is Phase.ENDED,
        restarts=starts if phase is Phase.WAITING else max(0, starts - 1),
    )


def _hold(ad: Record) -> tuple[Phase, str, str, Outlook]:
    code, reason = ad.number("holdreasoncode"), ad.text("holdreason")
    if code in _AWAITS_RELEASE:
        return Phase.WAITING, "Held", reason, Outlook.PASSING
    if code in _CURED_BY_RELEASE and ad.number("numholds") < _MOST_HOLDS:
        return Phase.WAITING, "Held", f"it will be released. {reason}", Outlook.DOUBTFUL
    limit = "TimeLimit" if code in _FOR_TIME else _limit_in(reason) if code in _BY_POLICY else ""
    if code == _OUT_OF_RESOURCES and "disk" not in reason.lower():
        limit = "OutOfMemory"
    if code in (_OUT_OF_RESOURCES, 21):
        limit = _SUBCODES.get(ad.number("holdreasonsubcode"), limit)
    if limit:
        return Phase.ENDED, f"{limit} - {reason}", "", Outlook.PASSING
    return Phase.ENDED, "Held", reason, Outlook.PASSING


def _removal(reason: str) -> tuple[str, str]:
    if not reason.startswith("via condor_rm") and (limit := _limit_in(reason)):
        return f"{limit} - {reason}", ""
    return ("Evicted", "") if _EVICTED in reason else ("Removed", reason)


def _limit_in(reason: str) -> str:
    """A reason that only quotes the expression may name every limit. More memory is no cure for disk."""
    if "evaluated to TRUE" in reason or "disk" in reason.lower():
        return ""
    if "memory" in reason.lower():
        return "OutOfMemory"
    return "TimeLimit" if re.search("(?i)(wall|run) ?time", reason) else ""


# The commands

# The next login may reach another schedd, so each submission says which one has it.
_SUBMIT = """
schedd=$(condor_q -constraint false 2>/dev/null | sed -n 's/^-- Schedd: \\([^ ]*\\) : .*/\\1/p')
[ -z "$schedd" ] || echo "To the schedd $schedd of $(condor_config_val COLLECTOR_HOST 2>/dev/null)"
exec condor_submit -terse -file "$1"
"""
_SCHEDD = re.compile(r"^To the schedd (\S+) of (.*)\n?", re.MULTILINE)


def _at(cluster: str, program: str) -> list[str]:
    """`cluster` is a schedd's name and its collectors, of which -pool would take only one."""
    schedd, _, collectors = cluster.partition(" ")
    pool = ["env", f"_CONDOR_COLLECTOR_HOST={collectors}"] if collectors else []
    return [*pool, program, "-name", schedd] if schedd else [program]


@dataclass(frozen=True)
class HTCondor(Scheduler):
    requirements: str | None = None
    image_attribute: str | None = None
    fails_unmatched: bool = False

    name = "HTCondor"
    submit_program, queue_program, cancel_program = "condor_submit", "condor_q", "condor_rm"
    queue_word = "pool"
    version_command = ("condor_version",)
    queues_command = ("condor_config_val", "COLLECTOR_HOST")
    refusals = _REFUSALS
    causes = _CAUSES
    out_of_reach = _OUT_OF_REACH
    needs = HTCondorNeeds
    fields = _FIELDS
    variables = Variables(
        # They would mix debugging output into what the commands print.
        harmful="_(CONDOR|condor)_(TOOL|SUBMIT)_DEBUG",
        job_id="_CONDOR_JOB_AD",
        of_enclosing_job="_CONDOR_(JOB_.*|SCRATCH_DIR)|(APPTAINER_|SINGULARITY_)?TMPDIR",
    )
    node_complaints = (".events", "Error from ")
    node_job = node.Job
    cancels_by_token = True
    # An analysis fetches the ad of every machine.
    looks_between_checks = 10

    def own_needs(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        own = super().own_needs(fields)
        if group := own.get("accounting_group"):
            # REANA's field is for CERN's pool, which reads the bare attribute.
            own |= {"accounting_group": None, "options": [f"MY.AccountingGroup={string(group)}"]}
        return own

    def pool_image(self, name: str) -> str:
        return name if self.image_attribute else super().pool_image(name)

    def options(self, needs: Needs) -> list[str]:
        """Each as name=value. Ours come last, so they win over a free option of the same name."""
        assert isinstance(needs, HTCondorNeeds)
        commands: dict[str, str | int] = {}
        if needs.cpus or needs.tasks:
            commands["request_cpus"] = (needs.cpus or 1) * (needs.tasks or 1)
        for name, size in {"request_memory": needs.memory, "request_disk": needs.disk}.items():
            if size and mebibytes(size):
                commands[name] = f"{mebibytes(size)}M"
        if needs.gpus and needs.gpus_named:
            commands["request_gpus"] = needs.gpus_named
            if kind := needs.gpus.rpartition(":")[0]:
                commands["require_gpus"] = f'regexp({string(kind)}, DeviceName, "i")'
        if needs.time and (limit := seconds(needs.time)) < 2**31:
            # Pools such as CERN's choose machines by these. periodic_hold enforces the limit.
            commands["MY.MaxRuntime"] = int(limit)
            for flavour in (name for name, length in _FLAVOURS.items() if length == limit):
                commands["MY.JobFlavour"] = string(flavour)
        if needs.accounting_group:
            commands["accounting_group"] = needs.accounting_group
        if wanted := dict.fromkeys(filter(None, (self.requirements, needs.requirements))):
            commands["requirements"] = " && ".join(map(expression, wanted))
        return [*needs.options, *(f"{name}={value}" for name, value in commands.items())]

    def left_out(self, needs: Needs) -> Mapping[str, str]:
        reasons = {"nodes": "a job runs on one machine"} if (needs.nodes or 1) > 1 else {}
        if needs.memory and not mebibytes(needs.memory):
            reasons["memory"] = "it has no way to ask for all that a machine has"
        return reasons

    def submission(self, job: BatchJob, *, plain: bool) -> Submission:
        """A plain one streams no output, which some pools forbid."""
        pairs = (option.partition("=") for option in job.options)
        asked = {key.lower(): (key, value) for key, _, value in pairs}
        wrapper, path = f"{job.folder}/wrapper", f"{job.folder}/submit"
        argv = ("/bin/sh", Cargo.START) if job.cargo else ("/usr/bin/env", "bash", wrapper, *job.arguments)
        words = ("'" + word.replace("'", "''").replace('"', '""') + "'" for word in argv[1:])
        commands = {
            "executable": argv[0],
            "transfer_executable": "false",
            "arguments": f'"{" ".join(words)}"',
            "batch_name": self.job_name(job.step_names, job.token),
            "MY.JobControllerToken": string(job.token),
            "MY.JobControllerTasks": str(job.tasks),
            **_POLICY,
        }
        if not job.may_requeue:
            key, wanted = asked.get("requirements", ("requirements", "true"))
            asked["requirements"] = (key, f"{wanted} && MY.NumJobStarts == 0")
            commands["periodic_remove"] += f" || {_EVICTED}"
        # These lines differ between the tasks. Only its events tell why a machine could not start the job.
        output = self.output_file(unexpanded(job.folder), "$(ProcId)")
        queue = [f"error = {output}", f"log = {output}.events"]
        if job.cargo:
            commands |= _carrying(job.cargo, asked.get("request_disk", ("", ""))[1])
            commands |= self._container(job.cargo.image) if job.cargo.image else {}
            queue += [
                *([] if plain else ["stream_output = true", "stream_error = true", "output = $(step_log)"]),
                "transfer_input_files = $(step_inputs)",
                f'transfer_output_remaps = "{Cargo.RESULTS}=$(step_results);{Cargo.START}=$(step_secrets)"',
                # The last variable takes the rest of the row, commas and all.
                "queue step_results, step_log, step_secrets, step_inputs from (",
                *(f"{x.results} {x.log} {x.secrets} {','.join(x.inputs)}" for x in job.cargo.loads),
                ")",
            ]
        else:
            commands |= {"initialdir": job.folder, "should_transfer_files": "NO"}
            queue += [f"output = {output}", f"queue {job.tasks}"]
        lines = [f"{key} = {unexpanded(value)}" for key, value in (*asked.values(), *commands.items())]
        text = os.fsencode("\n".join([*lines, *queue, ""]))
        return Submission({wrapper: job.script, path: text}, ["sh", "-c", _SUBMIT, "submit", path])

    def _container(self, image: PoolImage) -> dict[str, str]:
        if self.image_attribute:
            return {f"MY.{self.image_attribute}": string(image.name)}
        if image.file or not image.name.startswith(("/", "~/")):
            url = image.name if "://" in image.name else f"docker://{image.name}"
            return {"universe": "container", "container_image": image.file or url}
        # HTCondor tells a folder by its last slash.
        path = image.name if image.name.endswith(".sif") else f"{image.name.rstrip('/')}/"
        return {"universe": "container", "container_image": path, "transfer_container": "false"}

    def read_submission(self, answer: Answer) -> Submitted:
        cluster = " ".join(found.groups()) if (found := _SCHEDD.search(answer.output)) else ""
        if answer.status == 0:
            ids = answer.rows(r"^([0-9]{1,10})\.0 - \1\.[0-9]+\s*$")
            return Submitted(Verdict.ACCEPTED, "".join(ids[:1]), cluster)
        return Submitted(self.refusal(answer._replace(output=_SCHEDD.sub("", answer.output))), "", cluster)

    def queue(self, cluster: str, user: str) -> Sequence[Command[Listing | None]]:
        # The schedd may know the account by another name than the login node does.
        own = f"Owner == {string(user)} || JobControllerToken =!= undefined"
        argv = [*_at(cluster, "condor_q"), "-constraint", own, "-json", "-attributes", _ATTRIBUTES]
        return [Command(argv, _read_queue)]

    def cancel(self, jobs: Sequence[JobAddress], *, only_waiting: bool, name: str = "") -> Command[bool]:
        def read(answer: Answer) -> bool:
            if answer.status == 0:
                return "permission denied" not in answer.printed.lower()
            gone = r"(?i)marked for removal|not found|already (marked|completed)|^Couldn't find"
            lines = [line for line in answer.printed.splitlines() if line.strip()]
            return answer.status == 1 and bool(lines) and all(re.search(gone, line) for line in lines)

        # An id is a cluster's, or one job's. With the token, only the job's number within it matters.
        keys = dict.fromkeys("".join([job.token, *job.task_id.partition(".")[1:]]) for job in jobs)
        ours = f"{{{','.join(map(string, keys))}}}"
        named = (
            f'member(JobControllerToken, {ours}) || member(strcat(JobControllerToken, ".", ProcId), {ours})'
        )
        waiting = f"(JobStatus == {_IDLE} || JobStatus == {_HELD}) && " if only_waiting else ""
        return Command([*_at(jobs[0].cluster, "condor_rm"), "-constraint", f"{waiting}({named})"], read)

    def resume(self, cluster: str, token: str) -> Sequence[str]:
        held = f"JobControllerToken == {string(token)} && HoldReasonCode == 13"
        return [*_at(cluster, "condor_release"), "-constraint", held]

    def history(self, cluster: str, task_ids: Sequence[str]) -> Command[History]:
        def read(answer: Answer) -> History:
            entries = filter(
                None, (_entry(ad, has_left_queue=True) for ad in read_records(answer, _OUT_OF_REACH) or ())
            )
            return {(entry.token, self.task_id(entry.batch_id, entry.task)): entry for entry in entries}

        # The history of a busy submit host is long, and jobs that have just ended are at its start.
        options = ["-match", str(len(task_ids)), "-scanlimit", "100000", "-json", "-attributes", _ATTRIBUTES]
        return Command([*_at(cluster, "condor_history"), *options, *task_ids], read)

    def never_starting(self, cluster: str, entries: Sequence[QueueEntry]) -> Command[list[QueueEntry]]:
        def read(answer: Answer) -> list[QueueEntry]:
            """The third column counts the machines that suit the job, the fourth those that refuse it."""
            rows = answer.rows(r"^ *([0-9]+)\.[0-9]+ +\S+ +([0-9]+) +([0-9]+) ")
            unmatched = {batch_id for batch_id, fitting, refusing in rows if int(fitting) <= int(refusing)}
            outlook = Outlook.DOUBTFUL if self.fails_unmatched else Outlook.PASSING
            return [
                replace(
                    each, outlook=outlook, reason=_UNMATCHED.format(self.task_id(each.batch_id, each.task))
                )
                for each in entries
                if each.batch_id in unmatched
            ]

        one_of_each = {entry.batch_id: self.task_id(entry.batch_id, entry.task) for entry in entries}
        return Command(
            [*_at(cluster, "condor_q"), "-analyze:summary", *list(one_of_each.values())[:20]], read
        )

    def dry_run(self, options: Sequence[str]) -> Command[str]:
        lines = ("executable=/bin/sh", *map(unexpanded, options))
        added = [word for line in lines for word in ("-append", line)]
        argv = ["condor_submit", "-dry-run", "/dev/null", *added, "/dev/null", "-queue", "1"]
        return Command(argv, lambda _: "")

    def suggestions(self, user: str, output_of: Callable[..., str]) -> Sequence[Suggestion]:
        """Machines that have the submit host's FileSystemDomain claim to share its disks."""
        own = set(output_of("condor_config_val", "FILESYSTEM_DOMAIN").split())
        machines = set(output_of("condor_status", "-limit", "1000", "-af", "FileSystemDomain").split())
        text = "Not all machines share this host's disks, so HTCondor will carry each step's files."
        if not machines:
            text = "condor_status shows no machine. HTCondor will carry each step's files."
        elif machines == own:
            text = "All machines say that they share this host's disks. "
            text += "If they see remote_root, set this to true."
        return [Suggestion("shared_disk", "false", text)]

    def task_id(self, batch_id: str, task: int | None) -> str:
        return f"{batch_id}.{task or 0}"

    def output_file(self, folder: str, task: int | str | None) -> str:
        return f"{folder}/htcondor-{task or 0}.out"


def _carrying(cargo: Cargo, asked_disk: str) -> dict[str, str]:
    commands = {
        # What the job leaves in its own folder of signals arrives here.
        "initialdir": cargo.signals,
        "should_transfer_files": "YES",
        "when_to_transfer_output": "ON_EXIT",
        "transfer_output_files": f"{Cargo.RESULTS}, {Cargo.START}, {Cargo.SIGNALS}/",
        # Or condor_submit would make the outputs, and look for inputs that appear only after it.
        "skip_filechecks": "true",
    }
    if size := re.fullmatch("(?:([0-9]+)M)?", asked_disk):
        commands["request_disk"] = f"{cargo.disk_mib(int(size[1]) if size[1] else None)}M"
    return commands


class HTCondorSettings(HTCondorNeeds, CarryingSettings):
    rules: tuple[HTCondorRule, ...] = Field((), description="Needs by step name. Later rules win.")
    image_attribute: Attribute | None = Field(
        None, description="With `container: pool`: the job attribute that names the image, if not the usual."
    )
    unmatched: Literal["wait", "fail"] = Field(
        "wait", description="What a job does once no machine has matched it for refusal_timeout."
    )

    @property
    def scheduler(self) -> HTCondor:
        return HTCondor(self.requirements, self.image_attribute, self.unmatched == "fail")

    def carries_image(self, name: str) -> bool:
        return not self.image_attribute and name.startswith(("/", "~/")) and name.endswith(".sif")


class HTCondorBackend(BatchBackend):
    settings_type = HTCondorSettings
