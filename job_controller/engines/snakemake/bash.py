"""Writes the bash that runs one rule, or the rules of a group."""

import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.resources import files
from pathlib import Path
from shlex import join, quote
from typing import Any

from snakemake.exceptions import RuleException
from snakemake.io import is_flagged
from snakemake.utils import format as format_command

from job_controller.core.secrets import with_names
from job_controller.engines.snakemake import internals
from job_controller.engines.snakemake.internals import NODE_TMPDIR, UNDECIDED, label_of, place_of
from job_controller.engines.snakemake.programs import Program, directive_of, is_python_block, program_of
from job_controller.engines.snakemake.software import python_search, software_of
from job_controller.errors import ControllerError, errors_at

LOG_LINES = 15
_THREAD_VARIABLES = (
    *(f"{library}_NUM_THREADS" for library in ("OMP", "GOTO", "OPENBLAS", "MKL", "NUMEXPR")),
    "VECLIB_MAXIMUM_THREADS",
)
_KEPT = ("pipe", "touch", "update")
_TMPDIR_VARIABLES = ("TMPDIR", "TMP", "TEMPDIR", "TEMP")


@dataclass
class ShellRule:
    """What a job runs. Paths are as the rule has them."""

    job: Any
    workspace: Path
    secrets: Mapping[str, str] = field(repr=False)
    """Values that the Snakefile may have copied into the commands, as through `params:`."""
    unstaged: Callable[[str], str]
    """Gives a text with the paths that the node has."""

    @cached_property
    def programs(self) -> list[Program]:
        """One for each command, unless the rule has `shell:`."""
        if self.job.is_shell or self.job.is_norun:
            return []
        decided = self._with_tmpdir()
        with errors_at(place_of(self.job)):
            return [program_of(decided, each, self.unstaged) for each in _iterations(self.job)]

    @property
    def sources(self) -> list[str]:
        """The workspace's files that the programs were made from."""
        files = (each.source for each in self.programs[:1] if os.path.isfile(each.source))
        paths = (os.path.abspath(self.unstaged(path)) for path in files)
        return [path for path in paths if Path(path).is_relative_to(self.workspace)]

    @cached_property
    def tmpdir(self) -> str:
        """Empty for the node's own. Snakemake leaves this resource to be worked out where the job runs."""
        job = self.job
        tmpdir = job.rule.expand_resources(job.wildcards_dict, job.input, job.attempt).get("tmpdir")
        return "" if tmpdir in (None, tempfile.gettempdir()) else str(tmpdir)

    def command(self, iteration: int | None = None) -> str:
        if not self.job.is_shell:
            return ":"
        text = _formatted(self.job, iteration)
        return self.unstaged(_formatted(self._with_tmpdir(), iteration) if UNDECIDED in text else text)

    def shown(self) -> str:
        if (job := self.job).is_shell:
            return self.command().strip().replace(NODE_TMPDIR, "${TMPDIR:-/tmp}")
        return f"{directive_of(job)}: {internals.script_path(job) or job.rule.wrapper or job.rule.name}"

    def is_decided(self) -> bool:
        """False while what it runs hangs on a file that is not there."""
        if self.job.is_shell or self.job.is_norun:
            return UNDECIDED not in self.command()
        job = self._with_tmpdir()
        return not internals.has_undecided([job.params, job.resources])

    def check_decided(self) -> None:
        if not self.is_decided() and (
            self.job.is_shell or internals.has_undecided(self._with_tmpdir().params)
        ):
            raise ControllerError(
                f"{place_of(self.job)}: Its params or resources depend on a file that is not here "
                "when the job is sent, such as a pipe. Compute that value in the rule's own code."
            )

    def _with_tmpdir(self) -> Any:
        return internals.JobWithTmpdir(self.job, self.tmpdir or NODE_TMPDIR)


def _iterations(job: Any) -> Sequence[int | None]:
    return range(job.benchmark_repeats) if job.benchmark else [None]


def _formatted(job: Any, iteration: int | None) -> str:
    # A module has globals of its own, and Snakemake's formatting for the screen has the main workflow's.
    names = {"name": job.name, **getattr(job.rule.run_func, "__globals__", {})}
    for name in ("input", "output", "params", "threads", "resources", "log", "jobid"):
        names[name] = getattr(job, name)
    names |= {"wildcards": internals.wildcards_in_commands(job), "bench_iteration": iteration}
    names |= {"rule": job.rule.name, "rulename": job.rule.name}
    try:
        return str(format_command(job.rule.shellcmd, **names))
    except Exception as error:
        message = f"{type(error).__name__}: {error}, when formatting the following:\n{job.rule.shellcmd}"
        raise RuleException(message, rule=job.rule) from error


def shell_script(
    folder: Sequence[str], prelude: Sequence[str], batches: Sequence[Sequence[ShellRule]]
) -> str:
    """The rules of a batch run side by side, and the batches one after another."""
    rules = [rule for batch in batches for rule in batch]
    lines = [_enter(folder), *prelude]
    if any(rule.job.benchmark for rule in rules):
        lines.append(_functions("benchmarked.sh"))
    if any(rule.job.rule.shadow_depth for rule in rules):
        lines.append(_functions("shadowed.sh"))
    if any(each.needs_python for rule in rules for each in rule.programs):
        lines.append(_functions("find_python.sh"))
    if len(rules) == 1:
        return "\n".join([*lines, *_rule(rules[0])])
    # One failure ends the group at once, since the other end of a pipe would wait for ever.
    lines += ["group_shell=$BASHPID", "trap 'exit 1' USR1"]
    pipes = join(path for rule in rules for path in _outputs(rule.job, "pipe"))
    if passing := f"{pipes} {join(path for rule in rules for path in _outputs(rule.job, 'service'))}".strip():
        clearing = f'kill -- "${{services[@]}}" 2>/dev/null; rm -rf -- {passing}'
        lines += [f"trap {quote(clearing)} EXIT", f"rm -rf -- {passing}"]
    if pipes:
        lines.append(f"mkfifo -- {pipes} || exit")
    for batch in batches:
        services = [rule for rule in batch if rule.job.is_service]
        lines.append("services=() others=()")
        # Job control gives a service a process group, by which all of it is ended.
        for rule in services:
            lines += ["set -m", *_in_background(rule), "services+=(-$!); set +m"]
            for path in map(quote, _outputs(rule.job, "service")):
                lines.append(f"until [[ -e {path} ]] || ! kill -0 $! 2>/dev/null; do sleep 0.1; done")
        for rule in batch:
            lines += [] if rule.job.is_service else [*_in_background(rule), "others+=($!)"]
        lines.append('wait "${others[@]}"')
        lines += ['kill -- "${services[@]}" 2>/dev/null; wait 2>/dev/null; services=()'] if services else []
    return "\n".join(lines)


def _in_background(rule: ShellRule) -> list[str]:
    complaint = f'echo {quote(f"The rule {label_of(rule.job)} failed with exit code")} "$status." >&2'
    ending = f'((status == 0)) || {{ {complaint}; kill -USR1 "$group_shell"; }}; }} &'
    return ["{ (", *_rule(rule), ")", "status=$?", ending]


def _enter(folder: Sequence[str]) -> str:
    """The workspace, then a folder in it. This beginning also tells staging that the step has no workdir."""
    return " && ".join(f"cd {quote(each)}" for each in folder) + " || exit"


def _rule(rule: ShellRule) -> list[str]:
    job, shadow = rule.job, rule.job.rule.shadow_depth
    # A try that was lost with its node or pod may have left some.
    stale = [p for p in job.output if not any(is_flagged(p, flag) for flag in _KEPT)]
    lines = [f"[[ ! -f {quote(path)} ]] || rm -f -- {quote(path)}" for path in stale]
    lines.append(_export(_THREAD_VARIABLES, str(job.threads)))
    if rule.tmpdir:
        lines += [f"mkdir -p -- {quote(rule.tmpdir)} || exit", _export(_TMPDIR_VARIABLES, rule.tmpdir)]
    wrappers = ""
    if job.benchmark:
        wrappers += f"benchmarked {quote(job.benchmark)} "
        lines.append(f": >{quote(job.benchmark)} || exit")
    if shadow:
        wrappers += f"shadowed {quote(shadow)} "
        inputs = map(rule.unstaged, job.input)
        for name, paths in {"inputs": inputs, "outputs": job.output, "logs": job.log}.items():
            lines.append(f"shadow_{name}=({join(p for p in dict.fromkeys(paths) if p[:1] != '/')})")
    names = {**rule.secrets, "{TMPDIR:-/tmp}": NODE_TMPDIR}
    if rule.programs:
        paths = join(program.path for program in rule.programs)
        if rule.programs[0].needs_python:
            lines.append(python_search(software_of(job), is_block=is_python_block(job)))
        lines.append(f"trap {quote(f'rm -f -- {paths}')} EXIT")
        lines.append(f"mkdir -p -- {quote(os.path.dirname(rule.programs[0].path))} || exit")
        lines += [
            f"printf %s {with_names(p.text, names, quote)} >{quote(p.path)} || exit" for p in rule.programs
        ]
        # `why` and `--resume` go by what a step opens.
        lines += [f": 2>/dev/null <{quote(path)}" for path in rule.sources]
    executable, prefix, suffix = internals.shell_settings(job)
    shell = os.path.basename(executable)
    for command in [each.command for each in rule.programs] or map(rule.command, _iterations(job)):
        whole = command if is_python_block(job) else f"{prefix} {command} {suffix}".strip()
        word = with_names(whole, names, quote)
        # Unlike `bash -c`, eval takes a command of any length.
        run = f"eval {word}" if shell == "bash" else f"{quote(shell)} -c {word}"
        lines += [f"run_rule() ( {run} )", f"{wrappers}run_rule", _or_show(job.log)]
    return lines + [f"[[ -e {quote(path)} ]] || : >{quote(path)}" for path in _outputs(job, "touch")]


def _outputs(job: Any, flag: str) -> list[str]:
    return [path for path in job.output if is_flagged(path, flag)]


def _or_show(logs: Sequence[str]) -> str:
    """Follows a command on a line of its own, because `||` would switch `set -e` off within it."""
    shown = "".join(
        f"[[ ! -s {log} ]] || {{ echo The end of {log}:; tail -n {LOG_LINES} -- {log}; }} >&2; "
        for log in map(quote, logs)
    )
    return f'case $? in 0) ;; *) failure=$?; {shown}exit "$failure" ;; esac'


def _export(names: Iterable[str], value: str) -> str:
    return "export " + " ".join(f"{name}={quote(value)}" for name in names)


@cache
def _functions(name: str) -> str:
    return (files(__package__) / "scripts" / name).read_text()
