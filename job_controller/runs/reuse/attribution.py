"""Finds out what each step wrote, on any backend, by comparing the workspace with the last look at it."""

import fnmatch
import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from job_controller.core.grouping import grouped
from job_controller.runs.reuse import names
from job_controller.runs.reuse.contents import content_of, file_digest, text_of_file, unread
from job_controller.runs.reuse.history import History, Seen
from job_controller.runs.reuse.jobs import KnownJobs
from job_controller.runs.reuse.names import Mentions, folders_above, is_litter, is_program
from job_controller.runs.reuse.reads import versions_read
from job_controller.runs.reuse.values import FOLDER, Effect, Try
from job_controller.watching.conflicts import conflicts_of
from job_controller.workspace.scan import Entry, each_entry, entry_at, quiet_scanner
from job_controller_agent.files.walking import FILE, LINK

HASHED_UNASKED = 16 << 20
"""A larger file that is neither an input nor a result is known by its size and time alone."""
COPY_LIMIT, COPIES_AT_ONCE = 1 << 20, 16 << 20


@dataclass(kw_only=True)
class WriteAttribution:
    """Only a step's own folder and a staged backend prove who wrote a file. Any other may be the user's."""

    history: History
    workspace: Path
    jobs: KnownJobs
    outputs: Collection[str] = ()
    """Those that the reana.yaml lists."""
    is_in_place: bool = False
    """The workspace holds the inputs themselves, not copies."""
    is_users_folder: bool = False
    has_other_writers: bool = False
    """A script and its other steps write there too, while these wait for their turn."""
    _has_booked_choices: bool = False
    _known: dict[str, "_Mentions"] = field(default_factory=dict)

    def settle(
        self,
        inputs: Collection[str] = (),
        *,
        watched: bool = True,
        also: Collection[str] = (),
        is_users: Callable[[str], bool] = lambda path: False,
    ) -> None:
        """Books each change to the open tries.

        It closes the tries whose jobs have ended, and `also` these, whose files will never be fetched.
        What `is_users` is nobody's unless a try names it.
        """
        if not self._has_booked_choices:
            self._book_choices()
        history, last_write = self.history, None if watched else self.jobs.last_write
        tries = [each for each in history.tries.values() if each.is_open]
        jobs = {each.key: self.jobs.job_of(each) for each in tries}
        live = {k for k, job in jobs.items() if job and (not job.state.is_final or job.progress.unfetched)}
        ended = {*also, *(jobs.keys() - live)}
        # What a step has opened is known only at its end.
        self._known = {key: each for key, each in self._known.items() if key in live and key not in ended}
        workdirs = {each.workdir: each.key for each in tries if each.workdir}
        passed = {above for workdir in workdirs for above in folders_above(workdir)}
        are_local = all(map(self.jobs.is_local, filter(None, jobs.values())))
        changes = self._changes(quietly=bool(live) and are_local)
        owners: dict[str, tuple[str, ...]] = {}
        strays = set()
        for path in list(changes):
            owner = next((workdirs[each] for each in (path, *folders_above(path)) if each in workdirs), None)
            if owner and owner not in ended:
                del changes[path]
            elif owner:
                owners[path] = (owner,)
            elif tries and path not in passed:
                strays.add(path)
        receipts = self._receipts(strays, tries) if strays and not last_write else {}
        ends = {each.key: last_write(each) for each in tries} if strays and last_write else {}
        with history.saving():
            news = {
                path: entry and self._read(path, entry, path in owners or path in strays or path in inputs)
                for path, entry in changes.items()
            }
            guesses = {}
            for path in strays & self._written(news, inputs):
                if path in receipts:
                    owners[path] = receipts[path]
                elif ends and (path in history.seen or self.is_users_folder):
                    guesses[path] = self._unwatched(path, news[path], tries, ends)
                else:
                    guesses[path] = self._writers(path, news[path], tries, is_users(path))
            unproven = {path for path in owners.keys() - receipts.keys() if self._is_original(path)}
            for path, keys in guesses.items():
                is_copy = path in inputs and not self.is_in_place
                # A copy's change is the step's if it came while that is known to have run.
                is_sure = is_copy and math.inf not in map(ends.get, keys)
                if not is_sure and self._may_be_users(path, map(self._mentions, keys)):
                    if self._is_users_edit(path, news[path], path in inputs, tries):
                        continue
                    unproven.add(path)
                owners[path] = keys
            owners = {path: keys for path, keys in owners.items() if keys}
            for path in (path for path in owners if news[path] is None and self._is_original(path)):
                for key in self._naming(map(history.tries.__getitem__, owners[path]), path):
                    moved = {path: history.content(path), **history.tries[key].visible.named}
                    history.change_try(key, visible=replace(history.tries[key].visible, named=moved))
            self._book(owners, news, unproven)
            history.see(news)
            for key in ended:
                attempt = history.tries[key]
                self._known.pop(key, None)
                named = versions_read(history, attempt, self.jobs.observation_of(attempt))
                history.change_try(key, is_open=False, visible=replace(attempt.visible, named=named))

    def look_at(self, paths: Iterable[str]) -> None:
        """For what the run itself has just moved, within `History.saving`."""
        entries = {path: entry_at(self.workspace / path) for path in paths}
        self.history.see({path: entry and self._read(path, entry, True) for path, entry in entries.items()})

    def copy_small_files(self, copied: Collection[str], stays_at_home: Callable[[str], bool]) -> None:
        """Before a step that may write anywhere, so that its changes to them can be undone."""
        room = COPIES_AT_ONCE
        for path, (entry, content) in self.history.seen.items():
            cost = max(entry.size, 4096)
            is_small = entry.kind == FILE and cost <= min(COPY_LIMIT, room)
            if is_small and path not in copied:
                if self.is_in_place and stays_at_home(path) and not self.history.effects_on(path):
                    continue  # it may hold a key
                room -= cost
                if not self.history.has_copy(content):
                    with suppress(OSError):
                        data = (self.workspace / path).read_bytes()
                        if entry_at(self.workspace / path) == entry:
                            self.history.put_copy(content, data)

    def _book_choices(self) -> None:
        """What `conflicts --take step` has put in place is that step's result, and no edit of another's."""
        history, self._has_booked_choices = self.history, True
        for each in [each for each in history.tries.values() if not each.is_open]:
            job = self.jobs.job_of(each)
            taken = [os.fsdecode(c.path) for c in conflicts_of(job) if c.is_as_taken()] if job else []
            if not taken:
                continue
            with history.saving():
                before = {path: history.content(path) for path in taken}
                self.look_at(taken)
                if wrote := {p: history.content(p) for p in taken if history.content(p) != before[p]}:
                    replaced = {path: content for path in wrote if (content := before[path])}
                    number, owners = history.next_number(), (each.key,)
                    history.put_effect(Effect(number=number, owners=owners, wrote=wrote, replaced=replaced))

    def _changes(self, *, quietly: bool) -> dict[str, Entry | None]:
        seen, workspace = self.history.seen, str(self.workspace)
        unmet, changes = seen.copy(), {}
        for name, entry in (
            quiet_scanner(workspace).entries().items() if quietly else each_entry(workspace, [])
        ):
            then = unmet.pop(path := os.fsdecode(name), None)
            if not (then and then.entry == entry) and not is_litter(path):
                changes[path] = entry
        return {**dict.fromkeys(unmet), **changes}

    def _read(self, path: str, entry: Entry, matters: bool) -> Seen:
        matters = matters or _may_be_brought(self.history.seen.get(path), entry)
        if entry.size > HASHED_UNASKED and not (matters or self.history.effects_on(path)):
            return Seen(entry, unread(entry))
        return Seen(entry, content_of(self.workspace / path, entry))

    def _written(self, news: Mapping[str, Seen | None], inputs: Collection[str]) -> set[str]:
        """The same bytes count only where they make a file that was nobody's into a step's result."""

        def is_written(path: str, now: Seen | None) -> bool:
            then = self.history.seen.get(path)
            if then is None or now is None:
                return True
            if now.entry.kind == FILE and then.entry[:4] == now.entry[:4]:
                return then.content != now.content and then.content != unread(then.entry)
            if _may_be_brought(then, now.entry):
                return then.content != now.content
            is_nobodys = path not in inputs and not self.history.effects_on(path)
            return then.content != now.content or (is_nobodys and now.content != FOLDER)

        return {path for path, now in news.items() if is_written(path, now)}

    def _receipts(self, paths: Collection[str], tries: Sequence[Try]) -> dict[str, tuple[str, ...]]:
        """The keys of the steps that wrote each path. A path is left out if that is not known."""
        jobs = ((each, self.jobs.job_of(each)) for each in tries)
        keys = {each.job: each.key for each, job in jobs if job and job.progress.generation is not None}
        found = {}
        publishers = self.jobs.publishers(str(self.workspace), map(os.fsencode, paths)) if keys else {}
        for path, ids in publishers.items():
            owners = tuple(keys[each] for each in dict.fromkeys(ids) if each in keys)
            if owners or len(keys) == len(tries):
                found[os.fsdecode(path)] = owners
        return found

    def _writers(self, path: str, now: Seen | None, tries: Sequence[Try], is_users: bool) -> tuple[str, ...]:
        """Those that may have written a file outside their folders."""
        if self.has_other_writers and now:
            changed = (now.entry.ctime_ns or (self.workspace / path).lstat().st_ctime_ns) / 1e9
            jobs = ((each, self.jobs.job_of(each)) for each in tries)
            tries = [each for each, job in jobs if job and job.times.get("submitting", math.inf) <= changed]
        naming = self._naming(tries, path)
        if naming and (path in self.history.seen or any(path in self._mentions(k).all.paths for k in naming)):
            return naming
        return () if is_users and not naming else tuple(each.key for each in tries)

    def _naming(self, tries: Iterable[Try], path: str) -> tuple[str, ...]:
        return tuple(each.key for each in tries if self._mentions(each.key).all.cover(path))

    def _unwatched(
        self, path: str, now: Seen | None, tries: Sequence[Try], ends: Mapping[str, float]
    ) -> tuple[str, ...]:
        """A file has changed while no run was watching, by a step's doing or the user's."""
        earlier = self.history.effects_on(path)
        if earlier and set(earlier[-1].owners) <= ends.keys():
            return earlier[-1].owners
        # A removal leaves its time on the folder.
        nearest = next(filter(None, (entry_at(self.workspace / p) for p in (path, *folders_above(path), ""))))
        tries = [each for each in tries if nearest.ctime_ns / 1e9 <= ends[each.key]]
        naming = self._naming(tries, path)
        if (now and naming) or not earlier:
            return naming or tuple(each.key for each in tries)
        for each in tries:
            if each.key in naming or each.workdir is None:
                self.history.change_try(each.key, void=f"{path} changed while no run was watching it")
        return ()

    def _is_original(self, path: str) -> bool:
        """True for a file that was there, and that no step is known to have written."""
        effects = self.history.effects_on(path)
        is_file = self.history.content(path) not in (None, FOLDER)
        return is_file and all(path in (effect.unproven or ()) for effect in effects)

    def _may_be_users(self, path: str, mentions: Iterable["_Mentions"]) -> bool:
        if self._is_original(path):
            return not any(path in each.targets for each in mentions)
        if path in self.history.seen or not self.is_users_folder:
            return False
        made = [path, *(above for above in folders_above(path) if above not in self.history.seen)]
        return not any(fnmatch.filter(made, pattern) for each in mentions for pattern in each.globs)

    def _is_users_edit(self, path: str, now: Seen | None, is_input: bool, tries: Sequence[Try]) -> bool:
        """Steps seldom rewrite programs, or inputs that they do not name. A mistake here runs them again."""
        then = self.history.content(path)
        if then is None or now is None or now.content[1:] == then[1:]:  # as after `chmod +x`
            return False
        return is_program(path, then) or (is_input and not self._naming(tries, path))

    def _mentions(self, key: str) -> "_Mentions":
        """From the step's command, and from its programs as they were when it was submitted."""
        if key not in self._known:
            attempt, workspace = self.history.tries[key], str(self.workspace)
            job, files = self.jobs.job_of(attempt), attempt.visible.files
            folders = ["", attempt.workdir or ""]
            texts = [job.spec.pretty_command if job else ""]
            used = {*Mentions(texts, workspace, folders).paths, *self.jobs.observation_of(attempt).opened}
            programs = {p: self._text(p, c) for p in used if (c := files.get(p)) and is_program(p, c)}
            targets = names.redirected_to("\n".join([*texts, *programs.values()]), workspace, folders)
            texts += map(names.naming_part, programs, programs.values())
            mentions = Mentions(texts, workspace, folders)
            outputs = set(map(os.path.normpath, self.outputs))
            self._known[key] = _Mentions(mentions, targets | outputs, mentions.spelled | outputs)
        return self._known[key]

    def _text(self, path: str, content: str) -> str:
        """Empty if that version is no longer at hand."""
        if self.history.has_copy(content):
            return os.fsdecode(self.history.copy(content))
        text = text_of_file(self.workspace / path)
        return text if text and file_digest(self.workspace / path) == content else ""

    def _book(
        self, owners: Mapping[str, tuple[str, ...]], news: Mapping[str, Seen | None], unproven: set[str]
    ) -> None:
        history = self.history
        for keys, paths in grouped(owners, owners.__getitem__).items():
            earlier = next((each for each in history.effects_of(keys[0]) if each.owners == keys), None)
            wrote, replaced = (dict(earlier.wrote), dict(earlier.replaced)) if earlier else ({}, {})
            for path in sorted(paths):
                if path not in wrote and (content := history.content(path)):
                    replaced[path] = content
                wrote[path] = seen.content if (seen := news[path]) else None
                if wrote[path] is None and path not in replaced:
                    del wrote[path]
            number = earlier.number if earlier else history.next_number()
            doubts = sorted({*unproven.intersection(paths), *((earlier and earlier.unproven) or ())})
            effect = Effect(number=number, owners=keys, wrote=wrote, replaced=replaced, unproven=doubts)
            if len(keys) == 1 or effect.files:
                history.put_effect(effect)


class _Mentions(NamedTuple):
    all: Mentions
    targets: set[str]
    """The paths that a step plainly writes."""
    globs: set[str]
    """Fit the files that it may create."""


def _may_be_brought(then: Seen | None, now: Entry) -> bool:
    """A result that was left on a cluster takes its placeholder's place, and its mtime."""
    return then is not None and (then.entry.kind, now.kind, then.entry.mtime_ns) == (LINK, FILE, now.mtime_ns)
