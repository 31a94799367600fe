"""What each step can see, with the workspace as a run from the start would have it by then."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import filterfalse
from pathlib import Path

from job_controller.engines.interface import WorkflowStep
from job_controller.runs.reana_yaml import Analysis
from job_controller.runs.reuse.contents import outside_stamp, text_of_file
from job_controller.runs.reuse.history import History
from job_controller.runs.reuse.names import Mentions, folders_above, folders_holding, naming_part
from job_controller.runs.reuse.values import FOLDER, NOTHING, Files, Listing, VisibleInputs, digest_of, whole


class GivenFiles:
    """The files that no step made."""

    def __init__(
        self,
        history: History,
        workspace: Path,
        analysis: Analysis | None = None,
        copied: Mapping[str, str] = {},
    ) -> None:
        """`copied` are the inputs as they were last copied in. Newer ones count as if they were in."""
        self.files = {path: seen.content for path, seen in history.seen.items()}
        for effect in reversed(history.in_place()):
            for path in effect.wrote:
                if path in effect.replaced:
                    self.files[path] = effect.replaced[path]
                else:
                    self.files.pop(path, None)
        self.edited: set[str] = set()
        """Inputs whose copy in the workspace was edited, and is used."""
        self._workspace, self._analysis = workspace, analysis
        self._texts: dict[str, str] = {}
        if analysis:
            self._take_inputs(analysis, copied)
        for path in [path for path, content in self.files.items() if content.startswith("link ")]:
            if not (end := Path(os.path.realpath(workspace / path))).is_relative_to(workspace):
                self.files[path] += f" {outside_stamp(end, workspace)}"
        # The run makes the folders above a step's own.
        passed = {above for each in history.tries.values() for above in folders_above(each.workdir or "")}
        filled = folders_holding(path for path in self.files if path not in passed) if passed else set()
        for folder in passed - filled:
            self.files.pop(folder, None)
        self.listing = history.last_given = history.shared(_over(history.last_given, self.files))

    def is_input(self, path: str) -> bool:
        """Or would be one, if it were there."""
        return path in self.inputs or bool(self._analysis and self._analysis.inputs.would_hold(path))

    @cached_property
    def inputs(self) -> dict[str, str]:
        if not self._analysis:
            return {}
        files, inputs = (each for each in self.files.items() if each[1] != FOLDER), self._analysis.inputs
        return {
            path: content for path, content in files if path in inputs.contents or inputs.would_hold(path)
        }

    def text_of(self, path: str) -> str:
        """The part that may name files."""
        if path not in self._texts:
            place, analysis = self._workspace / path, self._analysis
            if analysis and path in analysis.inputs.contents and path not in self.edited:
                place = Path(os.path.realpath(analysis.inputs.source(path)))
            self._texts[path] = naming_part(path, text_of_file(place))
        return self._texts[path]

    def _take_inputs(self, analysis: Analysis, copied: Mapping[str, str]) -> None:
        listed = analysis.inputs.contents
        for path in list(filter(analysis.is_delivered, filterfalse(listed.__contains__, self.files))):
            del self.files[path]
        if self._workspace != analysis.path.parent:
            for path in filterfalse(listed.__contains__, copied):
                self.files.pop(path, None)
            for path, content in list(filterfalse(self.files.items().__contains__, listed.items())):
                found = self.files.get(path, content)
                if copied.get(path) == content and found != content and FOLDER not in (found, content):
                    self.edited.add(path)
                else:
                    self.files[path] = content


class VisibilityTracker:
    """Follows one pass through the workflow. Steps are added as they are kept or finish."""

    def __init__(self, history: History, workspace: Path) -> None:
        self._history = history
        self._workspace = str(workspace)
        self._results: dict[str, Listing] = {}
        self._makers: dict[str, str] = {}
        self._before: dict[str, tuple[str, ...]] = {}
        """By key, all the steps that it comes after, however indirectly."""
        self._upstream: dict[tuple[str, ...], tuple[tuple[str, ...], Listing]] = {}

    def add(self, key: str) -> None:
        self._results[key] = Listing.of(results_of(self._history, key))
        self._makers.update(dict.fromkeys(self._results[key].files, key))
        self._upstream.clear()

    def of(self, step: WorkflowStep, given: GivenFiles) -> VisibleInputs:
        after = step.after
        if step.reads:
            makers = Mentions(step.texts, self._workspace).paths
            after += tuple(sorted({self._makers[path] for path in makers if path in self._makers}))
        if after not in self._upstream:
            further = {id(each): each for key in after if (each := self._before.get(key))}.values()
            before = tuple(dict.fromkeys([*(key for each in further for key in each), *after]))
            self._upstream[after] = (before, self.listing_of(before, is_serial=step.workdir is None))
        before, upstream = self._upstream[after]
        if step.workdir:  # a serial step's `after` is whole
            self._before[step.key] = before
        return VisibleInputs(given.listing, upstream)

    def listing_of(self, keys: Iterable[str], *, is_serial: bool) -> Listing:
        """One layer for each step. The largest come first, so that the most steps have them in common."""
        layers = []
        for key in keys:
            if key not in self._results:
                self.add(key)
            layers.append(self._results[key])
        listing = NOTHING
        for layer in layers if is_serial else sorted(layers, key=lambda layer: -len(layer.files)):
            if layer.files:
                name = digest_of([listing.id, layer.id])
                listing = self._history.shared(Listing(name, layer.files, listing))
        return listing


def _over(below: Listing, files: Mapping[str, str]) -> Listing:
    """A Session has a new one whenever its script writes a file, so only the difference is kept."""
    filled = [layer.files for layer in below.layers() if layer.files]
    if filled == [files] or (before := whole(below)) == files:
        return below
    difference = {path: files.get(path) for path, _ in before.items() ^ files.items()}
    return Listing(digest_of(files), difference, below)


def results_of(history: History, key: str) -> Files:
    results: dict[str, str | None] = {}
    for effect in history.effects_of(key):
        for path, content in effect.wrote.items():
            is_on_disk = not effect.aside and history.effects_on(path)[-1] is effect
            results[path] = history.content(path) if is_on_disk else content
    return results
