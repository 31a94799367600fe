"""Scans a project's folder for what goes to the cluster: what the rule sends, and what steps made."""

import math
import os
from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from job_controller.core.jobs import Job, JobSpec
from job_controller.core.states import State
from job_controller.workspace.index import Index
from job_controller.workspace.left_results.placeholders import is_marked, placeholders_among
from job_controller.workspace.mentions import paths_named, with_targets
from job_controller.workspace.paths import ancestors, folders_above, is_within, join, outermost
from job_controller.workspace.project.rule import MARKERS, Ignored, ProjectRule, Reason
from job_controller.workspace.scan import Entry, entry_at, scan
from job_controller.workspace.stand_ins import place_behind
from job_controller_agent.files.walking import FOLDER, LINK

StepsReach = Callable[[bytes, bool], bool]
"""Whether steps get by themselves to this place outside the workspace, by an absolute link or another."""
_Spans = dict[bytes, list[tuple[float, float]]]
"""The times in which steps that name a path may have written it in place."""
_NewRule = Callable[[Set[bytes]], ProjectRule]


class Selection(NamedTuple):
    entries: dict[bytes, Entry]
    """All that goes."""
    unreadable: list[bytes]
    ignored: dict[bytes, str]
    """For `Index.ignored`."""
    at_home: list[bytes]
    """The outermost paths that stay. A folder's ends in a slash."""
    followed: set[bytes]
    """For `Index.followed`."""


class _Paths(NamedTuple):
    declared: set[bytes]
    named: set[bytes]


class ProjectScanner:
    def __init__(self, index: Index, jobs: Callable[[], Sequence[Job]]) -> None:
        self._index = index
        self._jobs = jobs
        self._paths: dict[str, _Paths] = {}

    def scan(self, workspace: str, waiting: Sequence[Job], steps_reach: StepsReach) -> Selection:
        """For the jobs that are being staged in. What earlier ones were sent is kept up to date."""
        in_place = [job for job in self._jobs() if _wrote_in_place(job)]
        self._paths = {
            job.id: self._paths.get(job.id) or _paths_of(job.spec, workspace) for job in (*waiting, *in_place)
        }
        declared = {path for job in waiting for path in self._paths[job.id].declared}
        named = {path for job in waiting for path in self._paths[job.id].named}
        spans: _Spans = {}
        for job in in_place:
            end = job.times[job.state] if job.state.is_final else math.inf
            for path in set.union(*self._paths[job.id]):
                spans.setdefault(path, []).append((job.times[State.SUBMITTING], end))
        sent = {os.fsencode(path) for job in waiting for path in job.spec.outside_inputs["sent"]}
        rule = partial(ProjectRule, os.fsencode(os.path.realpath(workspace)), declared, named | sent)
        workdirs = {os.fsencode(job.spec.workdir) for job in waiting if job.spec.workdir}
        return _Scan(self._index, workspace, rule, spans, sent).select(workdirs, steps_reach)


def _paths_of(spec: JobSpec, workspace: str) -> _Paths:
    # Snakemake's `command` is a long script of our own. With a workdir, Yadage's adds an envscript.
    texts = [spec.pretty_command, spec.command if spec.workdir else "", spec.options.get("setup", "")]
    texts += (str(value) for key, value in spec.options.items() if key.endswith("_inputs"))
    named = paths_named([*texts, *spec.env.values()], workspace, spec.workdir or "")
    named |= with_targets(filter(None, (spec.image, spec.workdir)), workspace)
    return _Paths(with_targets(spec.declared or (), workspace), named)


def _wrote_in_place(job: Job) -> bool:
    """Its backend stages nothing, so the index does not know its files."""
    has_run = State.RUNNING in job.times or job.state is State.FINISHED
    return has_run and job.details.get("generation") is None


class _Scan:
    def __init__(self, index: Index, workspace: str, rule: _NewRule, spans: _Spans, sent: set[bytes]) -> None:
        self._sent, self._holding_sent = sent, folders_above(sent)
        self._index, self._workspace, self._spans = index, workspace, spans
        self._followed: set[bytes] = set()
        self._new_rule, self._rule = rule, rule(self._followed)
        self._holding_spans = folders_above(spans)
        self._is_a_steps_folder = cache(self._find_a_steps_folder)

    def select(self, workdirs: set[bytes], steps_reach: StepsReach) -> Selection:
        # A placeholder counts wherever it is, or its result would be removed from the cluster.
        entries, unreadable = scan(self._workspace, None if is_marked(self._workspace) else self._enters)
        self._follow_links(entries, unreadable, steps_reach)
        # git is asked again, or a file that came meanwhile would go.
        self._rule = self._new_rule(self._followed)
        roots, held = {}, set()
        for path, entry in entries.items():
            is_folder = entry.kind == FOLDER
            if found := self._rule.ignored(path, is_folder=is_folder, is_link=entry.kind == LINK):
                roots[found.root] = found.reason.value
                if not (found.is_wanted or self._goes(path, entry, found) or path in workdirs):
                    held.add(path)
        if held:
            links = ((path, entries[path]) for path in held)
            held.difference_update(placeholders_among(self._workspace, links))
            held -= folders_above(entries.keys() - held)
        at_home = [path + b"/" * (entries[path].kind == FOLDER) for path in outermost(held)]
        for path in held:
            del entries[path]
        unreadable = [path for path in unreadable if path in entries]
        return Selection(entries, unreadable, roots, at_home, self._followed & entries.keys())

    def _follow_links(self, entries: dict[bytes, Entry], unreadable: list[bytes], reach: StepsReach) -> None:
        """Puts what is behind them in the place of the links that are to be followed."""
        root = os.fsencode(self._workspace)
        waiting = [path for path, entry in entries.items() if entry.kind == LINK]
        while waiting:
            link = waiting.pop()
            if not self._is_to_follow(link, entries[link], reach):
                continue
            real = os.path.realpath(root + b"/" + link)
            passed = (os.path.realpath(root + b"/" + folder) for folder in (*ancestors(link), b""))
            behind = entry_at(real)
            if not behind or any(is_within(folder, real.rstrip(b"/")) for folder in passed):
                continue  # it would have no end
            entries[link] = behind
            self._followed.add(link)
            if behind.kind != FOLDER or not self._enters(link):
                continue
            if not os.access(real, os.R_OK | os.X_OK):
                unreadable.append(link)
                continue
            inside, closed = scan(os.fsdecode(real), partial(self._enters_behind, link))
            entries.update((join(link, path), entry) for path, entry in inside.items())
            unreadable += (join(link, path) for path in closed)
            waiting += (join(link, path) for path, entry in inside.items() if entry.kind == LINK)

    def _is_to_follow(self, link: bytes, entry: Entry, steps_reach: StepsReach) -> bool:
        if self._index.writer(link, entry):
            return False  # or a step could have any file of this machine sent to it
        if link in self._index.followed:
            return True
        is_behind = not self._followed.isdisjoint(ancestors(link))
        if not (is_behind or self._rule.uses_link(link)):
            return False
        place, is_absolute = place_behind(self._workspace, link)
        if place and (link in self._holding_sent or not self._sent.isdisjoint((link, *ancestors(link)))):
            return True
        if is_behind and not is_absolute:
            return True  # in the copy it would lead elsewhere
        return bool(place) and not steps_reach(place, is_absolute)

    def _enters_behind(self, link: bytes, folder: bytes) -> bool:
        return self._enters(join(link, folder))

    def _enters(self, folder: bytes) -> bool:
        found = self._rule.ignored(folder, is_folder=True)
        if found is None or self._rule.may_send_from(folder):
            return True
        if found.reason.is_indivisible:
            return self._is_a_steps_folder(found)
        is_spanned = any(each in self._spans for each in (folder, *ancestors(folder)))
        return folder in self._index.seen or folder in self._holding_spans or is_spanned

    def _goes(self, path: bytes, entry: Entry, found: Ignored) -> bool:
        if found.reason.is_indivisible:
            return self._is_a_steps_folder(found)
        if entry.kind == FOLDER and (path in self._rule.holding_named or self._is_empty(path)):
            return True  # for a step to write in
        return self._was_sent_or_made(path, found) or self._was_written_in_place(path, entry)

    def _was_sent_or_made(self, path: bytes, found: Ignored) -> bool:
        """What was sent before it came to be ignored does not count."""
        was_ignored = self._index.ignored.get(found.root) == found.reason
        entry = self._index.seen.get(path)
        return bool(entry and (was_ignored or self._index.writer(path, entry)))

    def _was_written_in_place(self, path: bytes, entry: Entry) -> bool:
        spans = (span for each in (path, *ancestors(path)) for span in self._spans.get(each, ()))
        return bool(self._spans) and any(start <= entry.ctime_ns / 1e9 <= end for start, end in spans)

    def _find_a_steps_folder(self, found: Ignored) -> bool:
        """Not if the user has made it anew since."""
        for path in (join(found.root, name) for name in MARKERS):
            if now := entry_at(os.fsencode(self._workspace) + b"/" + path):
                is_same = path in self._index.seen and self._index.seen[path].mtime_ns == now.mtime_ns
                return (is_same and self._was_sent_or_made(path, found)) or (
                    found.reason is Reason.ENVIRONMENT and self._was_written_in_place(path, now)
                )
        return False

    def _is_empty(self, folder: bytes) -> bool:
        with suppress(OSError), os.scandir(os.fsencode(self._workspace) + b"/" + folder) as listing:
            return not any(listing)
        return False
