"""Which of the changes since a step ran count for it, by what it was seen to open."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from job_controller.runs.reuse.history import History
from job_controller.runs.reuse.jobs import KnownJobs
from job_controller.runs.reuse.names import Mentions, folders_above, may_name_files, source_of
from job_controller.runs.reuse.values import FOLDER, UNKNOWN, Files, Try, VisibleInputs, some, whole
from job_controller.runs.reuse.visibility import GivenFiles
from job_controller.workspace.observation import Observation


def versions_read(history: History, attempt: Try, observation: Observation) -> Files:
    """For a try that has just ended, the versions that it had in the place of those at its submission."""
    at_submit, versions = attempt.visible.files, dict(attempt.visible.named)
    effects = history.effects_of(attempt.key)
    own = {path: effect.replaced.get(path) for effect in effects for path in effect.wrote}
    for path, found in observation.opened.items():
        makers = history.effects_on(path)
        if path in own:
            version = own[path]
        elif makers and path not in at_submit and makers[-1].number > attempt.number:
            continue  # a step beside it made that, so there is no order to hold to
        elif makers and path not in at_submit and observation.is_shared and attempt.stage:
            continue  # a step beside it may have opened that, and the workflow gives this one no claim to it
        elif history.changed_at.get(path, 0) < attempt.number:
            version = history.content(path)
        elif found or path in at_submit:
            version = history.content_with(path, found) or UNKNOWN
        else:
            continue
        if version != at_submit.get(path) and not (version or "").startswith("link "):
            versions[path] = version
    return versions


class _Changes:
    """Between two states of the workspace. The items of a scatter share one."""

    def __init__(self, then: Mapping[str, str], now: Mapping[str, str]) -> None:
        self.paths = {path for path, _ in then.items() ^ now.items()}
        self.came_or_went = {path for path in self.paths if path not in then or path not in now}
        # Nothing shows that a link was followed.
        self.links = {p for p in self.paths if any(f.get(p, "").startswith("link ") for f in (then, now))}
        self.under: defaultdict[str, set[str]] = defaultdict(set)
        self.names_in: defaultdict[str, set[str]] = defaultdict(set)
        for path in self.paths:
            for folder in (*folders_above(path), ""):
                self.under[folder].add(path)
            if path in self.came_or_went:
                self.names_in[os.path.dirname(path)].add(path)
        self.unaccounted: set[str] | None = None


@dataclass
class Reads:
    history: History
    workspace: Path
    given: GivenFiles
    jobs: KnownJobs
    all_texts: list[str] | None = None
    """Those of the whole workflow, now and as it last ran. A Session has none."""
    all_tries: Sequence[Try] = ()
    """Those whose results were in the workspace when the pass began."""
    _last: dict[object, _Changes] = field(default_factory=dict)

    def add_texts(self, texts: Iterable[str]) -> None:
        if self.all_texts is not None:
            self.all_texts += texts
        self._last = {}

    def change(self, earlier: Try, now: VisibleInputs, texts: Iterable[str]) -> str:
        """Empty if none counts. One that has not ended is judged again when it has."""
        then, has_ended = earlier.visible, not earlier.is_open
        if earlier.is_adopted:
            return self._change_for_older_release(earlier, now)
        # Where it read the result of a step that it does not wait for, that is as it is in the workspace.
        replaced = {
            path
            for path, version in then.named.items()
            if version != (now.files.get(path) if path in now.files else self._others(earlier, path))
        }
        if replaced:
            return f"{some(replaced)} changed"
        if (then.given, then.upstream) == (now.given, now.upstream):
            return ""
        pair = (then.given, then.upstream, now.given, now.upstream)
        if pair not in self._last:
            self._last = {pair: _Changes(whole(*pair[:2]), whole(*pair[2:]))}
        changes = self._last[pair]
        observation = self.jobs.observation_of(earlier) if has_ended else Observation()
        current = then.named.keys()
        if paths := self._counting(changes, earlier, observation, now, texts):
            return f"{some(paths)} changed"
        if observation.gap and (paths := changes.paths - current):
            return f"{some(paths)} changed, and it may have read any file: {observation.gap}"
        if has_ended and (paths := self._unaccounted(changes, then, now) - current):
            return f"{some(paths)} came or went, which no step names or lists, so any may look for it"
        return ""

    def _others(self, earlier: Try, path: str) -> str | None:
        makers = self.history.effects_on(path)
        own = [effect for effect in makers if earlier.key in effect.owners]
        return own[0].replaced.get(path) if own else self.history.content(path) if makers else None

    def _counting(
        self, changes: _Changes, earlier: Try, seen: Observation, now: VisibleInputs, texts: Iterable[str]
    ) -> set[str]:
        opened = set(map(source_of, seen.opened))
        used = opened.union(*(effect.wrote for effect in self.history.effects_of(earlier.key)))
        found = (used & changes.paths) | changes.links
        found.update(*(changes.names_in.get(folder, ()) for folder in seen.listed))
        if found := found - earlier.visible.named.keys():
            return found
        scripts = [path for path in opened if may_name_files(path, now.files.get(path) or "")]
        folders = [earlier.workdir or "", *map(os.path.dirname, scripts)]
        mentions = Mentions([*texts, *map(self.given.text_of, scripts)], str(self.workspace), folders)
        found = mentions.among(changes.paths)
        for folder in mentions.among(changes.under):
            # As with `du` or `ls -l`, which open the folder and no file.
            inside = changes.under[folder]
            found |= inside if folder in seen.listed else inside & changes.came_or_went if folder else set()
        return found - earlier.visible.named.keys()

    def _unaccounted(self, changes: _Changes, then: VisibleInputs, now: VisibleInputs) -> Set[str]:
        """`test -f` and an open that fails are not seen. A new folder is accounted for as a whole."""
        if changes.unaccounted is None:
            given = (whole(then.given), whole(now.given))
            paths = {
                path
                for path in changes.came_or_went
                if self.all_texts is not None
                and (self.given.is_input(path) or not any(path in each for each in given))
            }
            tops = {p: [p, *filter(changes.came_or_went.__contains__, folders_above(p))][-1] for p in paths}
            everyone = Mentions((paths and self.all_texts) or (), str(self.workspace))
            everyone.spelled.clear()  # what a variable may stand for accounts for nothing
            named = everyone.among(paths)
            known = {tops[p] for p in paths if p in named or os.path.dirname(p) in self._all_listed}
            files = (p for p in paths if FOLDER not in (then.files.get(p), now.files.get(p)))
            changes.unaccounted = {path for path in files if tops[path] not in known}
        return changes.unaccounted

    @cached_property
    def _all_listed(self) -> set[str]:
        """Not by steps that ran side by side on this machine, where the run itself lists folders too."""
        seen = ((each, self.jobs.observation_of(each)) for each in self.all_tries)
        return {f for each, one in seen if not (one.is_shared and each.workdir) for f in one.listed}

    def _change_for_older_release(self, earlier: Try, now: VisibleInputs) -> str:
        """Its record has the inputs and some results, without folders."""
        then: Mapping[str, str | None] = {**earlier.visible.files, **earlier.visible.named}
        known = then.keys() | self.given.inputs.keys()
        paths = [path for path in known if then.get(path) not in (FOLDER, now.files.get(path))]
        return f"{some(paths)} changed, and an older release kept no note of what it read" if paths else ""
