"""A verdict for people."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator

from job_controller.runs.comparison.verdict import WORKSPACE_PATH, Verdict

LISTED = 200
_HEADINGS = ("step", "backend", "stage in", "queue", "run", "stage out", "status")


def describe(verdict: Verdict) -> str:
    parts = [
        "\n".join(_times(verdict)),
        "\n".join(f"Workspace of {run.backend}: {run.workspace}" for run in verdict.runs),
        *(f"The run on {run.backend} failed. {run.failure}" for run in verdict.runs if not run.succeeded),
        "\n".join(_differences(verdict)),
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


def _differences(verdict: Verdict) -> Iterator[str]:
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
