"""Compares trials. `compare --json` prints the Verdict as it is, and `describe` words it for people."""

import difflib
import os
import textwrap
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from job_controller.runs.comparison.trees import PLACEHOLDER, BackendRun, Fingerprint
from job_controller.watching.phases import seconds_spent
from job_controller.watching.wording import text_lines
from job_controller.workspace.paths import show

LISTED = 200
_HEADINGS = ("step", "backend", "stage in", "queue", "run", "stage out", "status")
DIFF_FILE_LIMIT = 1024 * 1024
DIFF_LINES, DIFF_WIDTH, DIFFS = 20, 200, 50
_DIFF_WINDOW = 500
WORKSPACE_PATH = "workspace_path"


@dataclass(frozen=True)
class StepTimes:
    step: str
    status: str
    seconds: dict[str, float]


@dataclass(frozen=True)
class RunSummary:
    backend: str
    workspace: str
    succeeded: bool
    failure: str
    steps: list[StepTimes]


@dataclass(frozen=True)
class Difference:
    path: str
    backend: str
    """The one that differs from the first."""
    kind: str
    detail: str
    diff: str = ""


@dataclass(frozen=True)
class Verdict:
    agree: bool
    paths_compared: int
    first_differing_step: str | None
    differences: list[Difference]
    runs: list[RunSummary]


def judge(trials: Sequence[BackendRun]) -> Verdict:
    first, *others = trials
    differences: list[Difference] = []
    differing: set[bytes] = set()
    for other in others:
        for path, kind, detail in _differences(first, other):
            wants_diff = kind == "content" and len(differing) < DIFFS
            diff = _diff(path, first, other) if wants_diff else ""
            differences.append(Difference(show(path), other.name, kind, detail, diff))
            if kind != WORKSPACE_PATH:
                differing.add(path)
    return Verdict(
        agree=not differing and all(trial.outcome.succeeded for trial in trials),
        paths_compared=len({path for trial in trials for path in trial.tree}),
        first_differing_step=_first_differing_step(trials, differing),
        differences=differences,
        runs=[_summary(trial) for trial in trials],
    )


def _differences(first: BackendRun, other: BackendRun) -> Iterator[tuple[bytes, str, str]]:
    for path in sorted({path for path, _ in first.tree.items() ^ other.tree.items()}):
        ours, theirs = first.tree.get(path), other.tree.get(path)
        if theirs is None:
            yield path, "missing", f"missing on {other.name}"
        elif ours is None:
            yield path, "extra", f"extra on {other.name}"
        elif ours.kind != theirs.kind:
            yield path, "type", f"a {ours.kind} on {first.name}, a {theirs.kind} on {other.name}"
        else:
            if ours.executable != theirs.executable:
                has, lacks = (first, other) if ours.executable else (other, first)
                yield path, "executable", f"executable on {has.name}, not on {lacks.name}"
            if ours.content != theirs.content and ours.portable == theirs.portable:
                yield path, WORKSPACE_PATH, f"differs only by the workspace's path on {other.name}"
            elif ours.content != theirs.content:
                yield path, "content", f"differs between {first.name} and {other.name}"


def _first_differing_step(trials: Sequence[BackendRun], differing: Collection[bytes]) -> str | None:
    steps = {key: step for trial in trials for key, (step, _) in trial.outcome.steps.items()}
    for key, step in steps.items():
        ours, *others = (trial.results.get(key, {}) for trial in trials)
        pairs = ((ours.get(p), theirs.get(p)) for theirs in others for p in ours | theirs if p in differing)
        if not all(_agree(*pair) for pair in pairs):
            return step.label
    return None


def _agree(ours: Fingerprint | None, theirs: Fingerprint | None) -> bool:
    if not (ours and theirs):
        return ours is theirs
    same_content = ours.content == theirs.content or ours.portable == theirs.portable
    return ours.kind == theirs.kind and ours.executable == theirs.executable and same_content


def _diff(path: bytes, first: BackendRun, other: BackendRun) -> str:
    ours, theirs = _lines(path, first), _lines(path, other)
    if ours is None or theirs is None:
        return ""
    # difflib can take quadratic time, so it gets only the lines around the first difference.
    same = next((n for n, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0] != pair[1]), None)
    start = max(0, (min(len(ours), len(theirs)) if same is None else same) - 1)
    ours, theirs = ours[start : start + _DIFF_WINDOW], theirs[start : start + _DIFF_WINDOW]
    lines = [f"--- {first.name}", f"+++ {other.name}"]
    for group in difflib.SequenceMatcher(None, ours, theirs).get_grouped_opcodes(1):
        lines.append(f"@@ line {start + group[0][1] + 1} @@")
        for action, our_start, our_end, their_start, their_end in group:
            lines += [_marked(" " if action == "equal" else "-", line) for line in ours[our_start:our_end]]
            if action != "equal":
                lines += [_marked("+", line) for line in theirs[their_start:their_end]]
    if len(lines) > DIFF_LINES:
        lines[DIFF_LINES:] = ["..."]
    return "\n".join(lines)


def _marked(sign: str, line: str) -> str:
    text = line.removesuffix("\n").replace("\r", "\\r")
    ending = "..." if len(text) > DIFF_WIDTH else "" if line.endswith("\n") else " (no newline)"
    return f"{sign}{text[:DIFF_WIDTH]}{ending}"


def _lines(path: bytes, trial: BackendRun) -> list[str] | None:
    """None for what is not text, or is too large."""
    root = os.fsencode(trial.workspace)
    if trial.tree[path].kind == "link":
        return [f"a link to {show(os.readlink(os.path.join(root, path)).replace(root, PLACEHOLDER))}\n"]
    with open(os.path.join(root, path), "rb") as file:
        content = file.read(DIFF_FILE_LIMIT + 1)
    return None if len(content) > DIFF_FILE_LIMIT else text_lines(content.replace(root, PLACEHOLDER))


def _summary(trial: BackendRun) -> RunSummary:
    steps = [
        StepTimes(step.label, job.state.status, seconds_spent(job))
        for step, job in trial.outcome.steps.values()
    ]
    return RunSummary(trial.name, str(trial.workspace), trial.outcome.succeeded, trial.failure, steps)


def describe(verdict: Verdict) -> str:
    parts = [
        "\n".join(_times(verdict)),
        "\n".join(f"Workspace of {run.backend}: {run.workspace}" for run in verdict.runs),
        *(f"The run on {run.backend} failed. {run.failure}" for run in verdict.runs if not run.succeeded),
        "\n".join(_difference_lines(verdict)),
        _conclusion(verdict),
    ]
    return "\n\n".join(filter(None, parts))


def _times(verdict: Verdict) -> Iterator[str]:
    by_step = defaultdict(list)
    for run in verdict.runs:
        seen: Counter[str] = Counter()  # serial steps may share a name
        for times in run.steps:
            seen[times.step] += 1
            seconds = (f"{value:.2f} s" for value in times.seconds.values())
            by_step[times.step, seen[times.step]].append((times.step, run.backend, *seconds, times.status))
    rows: list[tuple[str, ...]] = [_HEADINGS, *(row for group in by_step.values() for row in group)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, "<<>>>><", widths, strict=True)
        yield "  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip()


def _difference_lines(verdict: Verdict) -> Iterator[str]:
    listed = sorted(verdict.differences, key=lambda difference: difference.kind == WORKSPACE_PATH)
    for difference in listed[:LISTED]:
        yield f"{difference.path}: {difference.detail}"
        if difference.diff:
            yield textwrap.indent(difference.diff, "    ")
    if len(listed) > LISTED:
        yield f"... and {len(listed) - LISTED} more, which --json lists."


def _conclusion(verdict: Verdict) -> str:
    if verdict.agree:
        apart = ", apart from the workspace's own path" if verdict.differences else ""
        return f"The runs agree{apart}. Paths compared: {verdict.paths_compared}."
    count = len({each.path for each in verdict.differences if each.kind != WORKSPACE_PATH})
    sentences = [] if all(run.succeeded for run in verdict.runs) else ["Not every run succeeded."]
    if count:
        sentences.append(f"The runs differ in {count} of {verdict.paths_compared} paths.")
    if verdict.first_differing_step:
        sentences.append(f"The first step whose results differ: {verdict.first_differing_step}")
    return " ".join(sentences)
