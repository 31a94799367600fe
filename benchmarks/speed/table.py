"""A line of the table, its verdict, and how it is printed."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import median

HEADER = "| row | work | measured | floor | ratio | target | |\n|---|---|---|---|---|---|---|"


@dataclass(frozen=True)
class Line:
    """`at_most` and `under` bound the ratio of the medians, or with no floor the worst sample."""

    work: str
    unit: str
    measured: Sequence[float]
    floor: Sequence[float] = ()
    at_most: float | None = None
    under: float | None = None

    @property
    def ratio(self):
        return median(self.measured) / median(self.floor) if self.floor and median(self.floor) else None

    @property
    def target(self):
        unit = "x" if self.floor else self.unit
        if self.at_most is not None:
            return f"at most {self.at_most:g} {unit}".strip()
        return "" if self.under is None else f"under {self.under:g} {unit}".strip()

    @property
    def verdict(self):
        value = self.ratio if self.floor else max(self.measured)
        if not self.target or value is None:
            return ""
        is_met = value < self.under if self.at_most is None else value <= self.at_most
        return "met" if is_met else "missed"


def markdown(row, line):
    figures = [_spread(line.measured, line.unit), _spread(line.floor, line.unit)]
    ratio = "" if line.ratio is None else f"{line.ratio:.2f}"
    return _cells(row, line.work, *figures, ratio, line.target, line.verdict)


def failure(row, error):
    cause = f"{type(error).__name__}: {error}".splitlines()[0].replace("|", "\\|")
    return _cells(row, cause[:200], "", "", "", "", "failed")


def record(line):
    return asdict(line) | {"ratio": line.ratio, "verdict": line.verdict}


def _cells(*cells):
    return f"| {' | '.join(cells)} |"


def _spread(samples, unit):
    if not samples:
        return ""
    text = f"{_number(median(samples))} {unit}".strip()
    if min(samples) == max(samples):
        return text
    return f"{text} ({_number(min(samples))} to {_number(max(samples))})"


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
