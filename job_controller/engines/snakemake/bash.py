"""Writes the bash that runs one rule, or the rules of a group."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from shlex import join, quote
from typing import Any

from snakemake.io import is_flagged

from job_controller.core.secrets import with_names

LOG_LINES = 15
_THREAD_VARIABLES = (
    *(f"{library}_NUM_THREADS" for library in ("OMP", "GOTO", "OPENBLAS", "MKL", "NUMEXPR")),
    "VECLIB_MAXIMUM_THREADS",
)
_TMPDIR_VARIABLES = ("TMPDIR", "TMP", "TEMPDIR", "TEMP")


@dataclass(frozen=True, kw_only=True)
class ShellRule:
    """A job of a rule with `shell:`, and what had to be worked out for it. Paths are as the rule has them."""

    job: Any
    label: str
    commands: Sequence[str]
    """With the shell's prefix and suffix. A benchmark that repeats has several."""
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
    if len(rules) == 1:
        return "\n".join([*lines, *_rule(rules[0])])
    # One failure ends the group at once, since the other end of a pipe would wait for ever.
    lines += ["group_shell=$BASHPID", "trap 'exit 1' USR1"]
    if pipes := join(path for rule in rules for path in _outputs(rule.job, "pipe")):
        lines += [f"trap {quote(f'rm -f -- {pipes}')} EXIT", f"rm -f -- {pipes}; mkfifo -- {pipes} || exit"]
    for batch in batches:
        for rule in batch:
            complaint = f'echo {quote(f"The rule {rule.label} failed with exit code")} "$status." >&2'
            lines += ["{ (", *_rule(rule), ")", "status=$?"]
            lines.append(f'((status == 0)) || {{ {complaint}; kill -USR1 "$group_shell"; }}; }} &')
        lines.append("wait")
    return "\n".join(lines)


def snakemake_script(
    folder: Sequence[str], what: str, snakefile: str, arguments: str, logs: Sequence[str]
) -> str:
    """`arguments` are quoted already."""
    call = f"with_snakemake {join([what, sys.executable, snakefile])} {arguments}"
    return "\n".join([_enter(folder), _functions("with_snakemake.sh"), call, _or_show(logs)])


def _enter(folder: Sequence[str]) -> str:
    """The workspace, then a folder in it. This beginning also tells staging that the step has no workdir."""
    return " && ".join(f"cd {quote(each)}" for each in folder) + " || exit"


def _rule(rule: ShellRule) -> list[str]:
    job, shadow = rule.job, rule.job.rule.shadow_depth
    # A try that was lost with its node or pod may have left some.
    stale = [p for p in job.output if not any(is_flagged(p, flag) for flag in ("pipe", "touch", "update"))]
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
    for command in rule.commands:
        word = with_names(command, rule.secrets, quote)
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
