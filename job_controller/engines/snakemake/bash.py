"""Writes the bash that runs one rule, or the rules of a group."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from shlex import join, quote
from typing import Any

from snakemake.io import is_flagged

from job_controller.core.secrets import with_names
from job_controller.engines.snakemake.internals import NODE_TMPDIR
from job_controller.engines.snakemake.programs import Program

LOG_LINES = 15
_THREAD_VARIABLES = (
    *(f"{library}_NUM_THREADS" for library in ("OMP", "GOTO", "OPENBLAS", "MKL", "NUMEXPR")),
    "VECLIB_MAXIMUM_THREADS",
)
_KEPT = ("pipe", "touch", "update")
_TMPDIR_VARIABLES = ("TMPDIR", "TMP", "TEMPDIR", "TEMP")


@dataclass(frozen=True, kw_only=True)
class ShellRule:
    """A job, and what had to be worked out for it. Paths are as the rule has them."""

    job: Any
    label: str
    commands: Sequence[str]
    """With the shell's prefix and suffix. A benchmark that repeats has several."""
    programs: Sequence[Program]
    """One for each command, unless the rule has `shell:`."""
    python_search: str
    sources: Sequence[str]
    """The workspace's files that the programs were made from."""
    shell: str
    tmpdir: str
    inputs: Sequence[str]
    secrets: Mapping[str, str] = field(repr=False)
    """Values that the Snakefile may have copied into the commands, as through `params:`."""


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
    if any(rule.python_search for rule in rules):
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
    complaint = f'echo {quote(f"The rule {rule.label} failed with exit code")} "$status." >&2'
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
        for name, paths in {"inputs": rule.inputs, "outputs": job.output, "logs": job.log}.items():
            lines.append(f"shadow_{name}=({join(p for p in dict.fromkeys(paths) if p[:1] != '/')})")
    names = {**rule.secrets, "{TMPDIR:-/tmp}": NODE_TMPDIR}
    if rule.programs:
        paths = join(program.path for program in rule.programs)
        lines += [rule.python_search, f"trap {quote(f'rm -f -- {paths}')} EXIT"]
        lines.append(f"mkdir -p -- {quote(os.path.dirname(rule.programs[0].path))} || exit")
        lines += [
            f"printf %s {with_names(p.text, names, quote)} >{quote(p.path)} || exit" for p in rule.programs
        ]
        # `why` and `--resume` go by what a step opens.
        lines += [f": 2>/dev/null <{quote(path)}" for path in rule.sources]
    for command in rule.commands:
        word = with_names(command, names, quote)
        # Unlike `bash -c`, eval takes a command of any length.
        run = f"eval {word}" if rule.shell == "bash" else f"{quote(rule.shell)} -c {word}"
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
