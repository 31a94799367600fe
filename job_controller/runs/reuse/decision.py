"""Whether a step runs or is kept, and why. Pure functions."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from job_controller.core.states import State
from job_controller.runs.reuse.values import DataMarks, Effect, Recipe, Try, some


class Action(Enum):
    RUN = "runs"
    KEEP = "kept"
    ATTACH = "goes on"
    """Its job is under way, or has files left to fetch."""


class Decision(NamedTuple):
    action: Action
    reason: str
    is_in_doubt: bool = False
    continues: bool = False

    def __str__(self) -> str:
        return f"{self.action.value}: {self.reason}"


@dataclass(frozen=True, kw_only=True)
class Case:
    recipe: Recipe
    cluster_data: Mapping[str, DataMarks] = field(default_factory=dict)
    earlier: Try | None = None
    state: State | None = None
    """Of the earlier try's job."""
    unfetched: bool = False
    surroundings: Callable[[], str] = str
    reads: Callable[[], str] = str
    """These two say what has changed, at some cost."""
    deleted: Sequence[str] = ()
    """Its results that are gone."""
    edited: Sequence[str] = ()
    newer: Sequence[str] = ()
    """For an older release's try, the steps that it depends on and that have run since."""
    tied: str = ""
    """Why it cannot be kept unless another step is."""
    rerun: bool = False
    keep: bool = False
    can_continue: bool = False
    is_reusable: bool = True


def decide(case: Case) -> Decision:
    if case.earlier is None or case.state is None:
        return Decision(Action.RUN, "it has not run before")
    if case.state in (State.FAILED, State.STOPPED) and not case.unfetched:
        return _after_failure(case, case.earlier)
    if case.rerun:
        return Decision(Action.RUN, "--rerun names it")
    change = _change(case, case.earlier) or _damage(case) or case.tied
    if case.state is State.FINISHED and not case.is_reusable:
        change = change or "the workflow forbids its reuse"
    if case.earlier.void:
        return Decision(Action.RUN, change or case.earlier.void)
    if change and not case.keep:
        return Decision(Action.RUN, change)
    is_done = case.state is State.FINISHED
    action = Action.KEEP if is_done else Action.ATTACH
    if change:
        return Decision(action, f"--keep names it, although {change}")
    if doubt := data_doubt(case.earlier.cluster_data, case.cluster_data):
        return Decision(action, f"no change was seen, but {doubt}. Use --rerun if that matters", True)
    return Decision(action, "nothing that it uses has changed" if is_done else "its job is taken up")


def _after_failure(case: Case, earlier: Try) -> Decision:
    end = "it failed" if case.state is State.FAILED else "it was stopped"
    if not case.can_continue:
        return Decision(Action.RUN, f"{end}, so it has no whole results for --keep" if case.keep else end)
    change = "--rerun names it" if case.rerun else earlier.void
    if not (change or case.keep) and (edit := _change(case, earlier)):
        change = f"{edit}. With --keep it would continue"
    if change:
        return Decision(Action.RUN, f"{end}, and starts clean, since {change}")
    return Decision(Action.RUN, f"{end}, and continues from what it has saved", continues=True)


def _change(case: Case, earlier: Try) -> str:
    for part, then, now in zip(Recipe._fields, earlier.recipe, case.recipe, strict=True):
        if then != now:
            return f"its {part} changed"
    change = case.surroundings() or case.reads() or data_change(earlier.cluster_data, case.cluster_data)
    return change or (f"{some(case.newer)} ran again" if case.newer else "")


def _damage(case: Case) -> str:
    if case.deleted:
        return f"its results are missing: {some(case.deleted)}"
    return f"its results were edited: {some(case.edited)}" if case.edited else ""


def data_change(then: Mapping[str, DataMarks], now: Mapping[str, DataMarks]) -> str:
    if then.keys() != now.keys():
        return "its cluster_folders changed"
    known = [folder for folder in now if then[folder].named and now[folder].named]
    changed = [folder for folder in known if then[folder].named != now[folder].named]
    return f"its data in {some(changed)} changed" if changed else ""


def data_doubt(then: Mapping[str, DataMarks], now: Mapping[str, DataMarks]) -> str:
    """What the user has to know of a step in whose folders `data_change` has found nothing."""
    doubts = []
    for folder, marks in now.items():
        if not (marks.named and then[folder].named):
            doubts.append(f"{folder} is not watched, being writable, too large or out of reach")
        elif not (marks.whole and then[folder].whole):
            doubts.append(f"only the files that it names in {folder} are watched")
        elif marks.whole != then[folder].whole:
            doubts.append(f"files in {folder} that it does not name have changed")
    return ", and ".join(doubts)


def ties(effects: Iterable[Effect], can_undo: Callable[[Effect, str], bool]) -> dict[str, dict[str, str]]:
    """For each step, those that must run again if it does, each with a path that binds them.

    That is so where it is unknown which of them wrote a file, or where one destroyed another's version.
    """
    found: dict[str, dict[str, str]] = {}
    last_writers: dict[str, str] = {}

    def tie(one: str, other: str, path: str) -> None:
        if one != other:
            found.setdefault(one, {})[other] = found.setdefault(other, {})[one] = path

    for effect in sorted(effects, key=lambda effect: effect.number):
        first, paths = effect.owners[0], effect.files
        for owner in effect.owners if paths else ():
            tie(first, owner, paths[0])
        for path in paths:
            if path in last_writers and not can_undo(effect, path):
                tie(first, last_writers[path], path)
            last_writers[path] = first
    return found


def dragged_along(steps: Iterable[str], tied: Mapping[str, Mapping[str, str]]) -> dict[str, tuple[str, str]]:
    """The steps that are tied to these, however indirectly, each with the nearest such step and the path."""
    found: dict[str, tuple[str, str]] = {}
    waiting = list(steps)
    while waiting:
        step = waiting.pop()
        for other, path in tied.get(step, {}).items():
            if other not in found:
                found[other] = (step, path)
                waiting.append(other)
    return found
