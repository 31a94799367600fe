"""Finds out what each step wrote, on any backend, by comparing the workspace with the last look at it."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from job_controller.runs.ignoring import is_litter
from job_controller.runs.reuse.contents import content_of, entry_at, unread
from job_controller.runs.reuse.history import History, Seen
from job_controller.runs.reuse.names import folders_above
from job_controller.runs.reuse.values import FOLDER, Effect, Try
from job_controller.workspace.scan import Entry, scan
from job_controller_agent.files.walking import FILE, LINK

HASHED_UNASKED = 16 << 20
"""A larger file that is neither an input nor a result is known by its size and time alone."""
COPY_LIMIT, COPIES_AT_ONCE = 1 << 20, 16 << 20

Receipts = Callable[[Collection[str], Sequence[Try]], Mapping[str, tuple[str, ...]]]
"""Gives the keys of the steps that wrote these paths, as far as their backends can tell."""


class WriteAttribution:
    def __init__(self, history: History, workspace: Path, receipts: Receipts = lambda *_: {}) -> None:
        self._history = history
        self._workspace = workspace
        self._receipts = receipts

    def settle(self, ended: Collection[str], inputs: Collection[str], *, watched: bool = True) -> list[str]:
        """Books each change to the open tries, closes the `ended`, and returns the paths that none changed.

        Where no run has `watched` since the last look, the user has had time to make changes too.
        """
        history = self._history
        tries = [each for each in history.tries.values() if each.is_open]
        workdirs = {each.workdir: each.key for each in tries if each.workdir}
        passed = {above for workdir in workdirs for above in folders_above(workdir)}
        changes = self._changes()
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
        receipts = self._receipts(strays, tries) if strays and watched else {}
        with history.saving():
            news = {
                path: entry and self._read(path, entry, path in owners or path in strays or path in inputs)
                for path, entry in changes.items()
            }
            differing = [
                path for path, seen in news.items() if (seen and seen.content) != history.content(path)
            ]
            everyone = tuple(each.key for each in tries)
            for path in strays & self._written(news, inputs):
                if path in receipts:
                    if receipts[path]:
                        owners[path] = receipts[path]
                elif watched or path not in history.seen:
                    owners[path] = _naming(tries, path) or everyone
                elif path not in inputs and (suspects := self._unwatched(path, news[path], tries)):
                    owners[path] = suspects
            self._book(owners, news)
            history.see(news)
            for key in ended:
                history.change_try(key, is_open=False)
        return [path for path in differing if path not in owners]

    def look_at(self, paths: Iterable[str]) -> None:
        """For what the run itself has just moved, within `History.saving`."""
        entries = {path: entry_at(self._workspace / path) for path in paths}
        self._history.see({path: entry and self._read(path, entry, True) for path, entry in entries.items()})

    def copy_small_files(self, inputs: Collection[str]) -> None:
        """Before a step that may write anywhere, so that its changes to them can be undone."""
        room = COPIES_AT_ONCE
        for path, (entry, content) in self._history.seen.items():
            cost = max(entry.size, 4096)
            is_small = entry.kind == FILE and cost <= min(COPY_LIMIT, room)
            if is_small and path not in inputs:
                room -= cost
                if not self._history.has_copy(content):
                    with suppress(OSError):
                        data = (self._workspace / path).read_bytes()
                        if entry_at(self._workspace / path) == entry:
                            self._history.put_copy(content, data)

    def _changes(self) -> dict[str, Entry | None]:
        seen = self._history.seen
        now = {os.fsdecode(path): entry for path, entry in scan(str(self._workspace))[0].items()}
        changes: dict[str, Entry | None] = dict.fromkeys(seen.keys() - now.keys())
        for path, entry in now.items():
            if (path not in seen or seen[path].entry != entry) and not is_litter(path):
                changes[path] = entry
        return changes

    def _read(self, path: str, entry: Entry, matters: bool) -> Seen:
        matters = matters or _may_be_brought(self._history.seen.get(path), entry)
        if entry.size > HASHED_UNASKED and not (matters or self._history.effects_on(path)):
            return Seen(entry, unread(entry))
        return Seen(entry, content_of(self._workspace / path, entry))

    def _written(self, news: Mapping[str, Seen | None], inputs: Collection[str]) -> set[str]:
        """The same bytes count only where they make a file that was nobody's into a step's result."""

        def is_written(path: str, now: Seen | None) -> bool:
            then = self._history.seen.get(path)
            if then is None or now is None:
                return True
            if now.entry.kind == FILE and then.entry[:4] == now.entry[:4]:
                return then.content != now.content and then.content != unread(then.entry)
            if _may_be_brought(then, now.entry):
                return then.content != now.content
            is_nobodys = path not in inputs and not self._history.effects_on(path)
            return then.content != now.content or (is_nobodys and now.content != FOLDER)

        return {path for path, now in news.items() if is_written(path, now)}

    def _unwatched(self, path: str, now: Seen | None, tries: Sequence[Try]) -> tuple[str, ...]:
        """A file that was there has changed, by a step's doing or the user's."""
        earlier = self._history.effects_on(path)
        if earlier and set(earlier[-1].owners) <= {each.key for each in tries}:
            return earlier[-1].owners
        naming = _naming(tries, path)
        if now and (naming or not earlier):
            return naming or tuple(each.key for each in tries)
        for each in tries:
            if each.key in naming or each.workdir is None:
                self._history.change_try(each.key, void=f"{path} changed while no run was watching it")
        return ()

    def _book(self, owners: Mapping[str, tuple[str, ...]], news: Mapping[str, Seen | None]) -> None:
        history = self._history
        grouped: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
        for path, keys in owners.items():
            grouped[keys].append(path)
        for keys, paths in grouped.items():
            earlier = next((each for each in history.effects_of(keys[0]) if each.owners == keys), None)
            wrote, replaced = (dict(earlier.wrote), dict(earlier.replaced)) if earlier else ({}, {})
            for path in sorted(paths):
                if path not in wrote and (content := history.content(path)):
                    replaced[path] = content
                wrote[path] = seen.content if (seen := news[path]) else None
                if wrote[path] is None and path not in replaced:
                    del wrote[path]
            number = earlier.number if earlier else history.next_number()
            effect = Effect(number=number, owners=keys, wrote=wrote, replaced=replaced)
            if len(keys) == 1 or effect.files:
                history.put_effect(effect)


def _may_be_brought(then: Seen | None, now: Entry) -> bool:
    """A result that was left on a cluster takes its placeholder's place, and its mtime."""
    return then is not None and (then.entry.kind, now.kind, then.entry.mtime_ns) == (LINK, FILE, now.mtime_ns)


def _naming(tries: Sequence[Try], path: str) -> tuple[str, ...]:
    return tuple(each.key for each in tries if each.visible.names(path))
