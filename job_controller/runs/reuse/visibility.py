"""What each step can read, with the workspace as a run from the start would have it by then."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from job_controller.engines.interface import WorkflowStep
from job_controller.runs.reana_yaml import Analysis
from job_controller.runs.reuse.contents import words_of_file
from job_controller.runs.reuse.history import History
from job_controller.runs.reuse.names import KnownPaths, plainly_named, possibly_named
from job_controller.runs.reuse.values import FOLDER, Files, Listing, VisibleInputs
from job_controller.workspace.mentions import words_in


class GivenFiles:
    """The files that no step of the run made."""

    def __init__(self, analysis: Analysis, copied: Mapping[str, str], history: History, workspace: Path):
        """`copied` are the inputs as they were last copied in. Newer ones count as if they were in."""
        self._source, self._workspace = analysis.inputs.source, workspace
        listed = analysis.inputs.contents
        is_in_place = workspace == analysis.path.parent
        before: dict[str, str | None] = {path: seen.content for path, seen in history.seen.items()}
        for effect in reversed(history.in_place()):
            before.update({path: effect.replaced.get(path) for path in effect.wrote})
        self.files = {path: c for path, c in before.items() if c and not analysis.is_delivered(path)}
        self.edited: set[str] = set()
        """Inputs whose copy in the workspace was edited, and is used."""
        if not is_in_place:
            for path in copied.keys() - listed.keys():
                self.files.pop(path, None)
            for path, content in listed.items():
                found = self.files.get(path, content)
                if copied.get(path) == content and found != content and FOLDER not in (found, content):
                    self.edited.add(path)
                else:
                    self.files[path] = content
        added = {path for path, c in self.files.items() if c != FOLDER and analysis.inputs.would_hold(path)}
        inputs = added | (self.files.keys() & listed.keys())
        self.inputs = Listing.of(leaves({path: self.files[path] for path in inputs}))
        words = {
            word
            for text in analysis.workflow.texts(analysis.parameters)
            for word in words_in(text, str(workspace))
        }
        self.named = plainly_named(KnownPaths(self.files), words)
        self.unnamed = Listing.of(
            {path: c for path, c in self.inputs.files.items() if path not in self.named}
        )
        self._from_source = listed.keys() - self.edited
        self._words: dict[str, set[str]] = {}
        self._by_name: defaultdict[str, list[str]] = defaultdict(list)
        for path, content in self.files.items():
            if content != FOLDER and (path in self.named or path not in inputs):
                self._by_name[os.path.basename(path)].append(path)

    def seen_anew(self, visible: VisibleInputs) -> VisibleInputs:
        """The same results of other steps, with the inputs as they are now."""
        edited = {path for path, content in visible.inputs.files.items() if self.files.get(path) != content}
        named = {path: self.files.get(path) for path in edited if visible.names(path)}
        return replace(visible, inputs=self.inputs, unnamed=self.unnamed, named={**visible.named, **named})

    def words_of(self, path: str) -> set[str]:
        if path not in self._words:
            is_source = path in self._from_source
            place = Path(os.path.realpath(self._source(path))) if is_source else self._workspace / path
            self._words[path] = words_of_file(place, self._workspace)
        return self._words[path]

    def by_name(self, name: str) -> Iterable[str]:
        return self._by_name.get(name, ())


def leaves(files: Files) -> dict[str, str | None]:
    """A folder says nothing that its files do not."""
    parents = {os.path.dirname(path) for path in files}
    return {path: content for path, content in files.items() if path not in parents}


class VisibilityTracker:
    """Follows one pass through the workflow. Steps are added as they are kept or finish."""

    def __init__(self, given: GivenFiles, history: History, workspace: Path) -> None:
        self._given = given
        self._history = history
        self._workspace = workspace
        self._files: dict[str, str | None] = dict(given.files)
        self._tree = KnownPaths(given.files)
        self._results: dict[str, Files] = {}
        self._makers: dict[str, str] = {}
        self._claims: defaultdict[str, set[str]] = defaultdict(set)
        """By stage, the results that one of its steps names."""
        self._words: dict[str, set[str]] = {}

    def add(self, key: str) -> None:
        history = self._history
        results: dict[str, str | None] = {}
        for effect in history.effects_of(key):
            for path, content in effect.wrote.items():
                is_on_disk = not effect.aside and history.effects_on(path)[-1] is effect
                results[path] = history.content(path) if is_on_disk else content
                self._words.pop(path, None)
        self._results[key] = leaves(results)
        self._files.update(results)
        self._tree.add(results)
        self._makers.update(dict.fromkeys(self._results[key], key))

    def of(self, steps: Sequence[WorkflowStep]) -> list[VisibleInputs]:
        """The items of a scatter come together, since what one of them names spares the others."""
        words = {step.key: words_in("\n".join(step.texts), str(self._workspace)) for step in steps}
        groups: defaultdict[tuple[int, str], list[WorkflowStep]] = defaultdict(list)
        for step in steps:
            groups[id(step.after), step.stage].append(step)
            if step.workdir:
                claimed = plainly_named(self._tree, words[step.key]) & self._makers.keys()
                for stage in {step.stage, _top(step.stage)}:
                    self._claims[stage] |= claimed
        visibility = {
            key: visible for group in groups.values() for key, visible in self._of_items(group, words)
        }
        return [visibility[step.key] for step in steps]

    def _of_items(
        self, steps: Sequence[WorkflowStep], words: Mapping[str, set[str]]
    ) -> Iterator[tuple[str, VisibleInputs]]:
        upstream, beside = self._upstream(steps[0])
        read: dict[str, set[str]] = {}
        shared: set[str] = set()
        own: list[set[str]] = []
        for step in steps:
            paths = possibly_named(
                self._tree, words[step.key], step.workdir or "", self._words_of, self._given.by_name, read
            )
            for maker in {self._makers[path] for path in paths & self._makers.keys()}:
                paths.update(beside.get(maker, ()))
            shared = shared if own else paths
            for earlier in own if (dropped := shared - paths) else ():
                earlier |= dropped
            shared = shared & paths
            own.append(paths - shared)
        common = Listing.of(self._versions(shared))
        for step, paths in zip(steps, own, strict=True):
            named = self._versions(paths)
            yield step.key, VisibleInputs(self._given.inputs, self._given.unnamed, upstream, common, named)

    def _versions(self, paths: Iterable[str]) -> dict[str, str | None]:
        return {path: self._files[path] for path in paths if self._files.get(path) not in (None, FOLDER)}

    def _upstream(self, step: WorkflowStep) -> tuple[Listing, dict[str, list[str]]]:
        """The results for all of its stage, and by maker those for the items that name another of its."""
        files: dict[str, str | None] = {}
        beside = {}
        for key in step.after:
            if key not in self._results:
                self.add(key)
            maker, results = self._history.tries.get(key), self._results[key]
            is_inner = maker and _top(maker.stage) == _top(step.stage)
            claimed = self._claims[step.stage if is_inner else _top(step.stage)]
            if claimed.isdisjoint(results):
                files.update(results)
            else:
                beside[key] = [path for path in results if path not in claimed]
        return Listing.of(files), beside

    def _words_of(self, path: str) -> Iterable[str]:
        if self._files.get(path) in (None, FOLDER):
            return ()
        if path not in self._makers:
            return self._given.words_of(path)
        if path not in self._words:
            # A result is data rather than code, so only whole paths in it count, as in a list of files.
            words = words_of_file(self._workspace / path, self._workspace)
            self._words[path] = {word for word in words if "/" in word}
        return self._words[path]


def _top(stage: str) -> str:
    return stage.partition("/")[0]
