"""The tries of a run, their effects and the workspace as it was last seen: in memory and in the record."""

import json
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import takewhile
from sys import intern
from typing import Any, NamedTuple

from job_controller.core.database import Database
from job_controller.runs.reuse.values import (
    NOTHING,
    DataMarks,
    Effect,
    Listing,
    Recipe,
    Try,
    VisibleInputs,
    digest_of,
)
from job_controller.workspace.scan import Entry


class Seen(NamedTuple):
    entry: Entry
    content: str


def interned(files: Mapping[str, Any]) -> dict[str, Any]:
    """The record has each path and digest in several places. Memory holds them once."""
    return {intern(path): content and intern(content) for path, content in files.items()}


class History:
    """A change shows in memory at once, and is stored when the `saving` block around it ends."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._writes: list[tuple[str, list[Any]]] = []
        self.write_count = 0
        self._listings: dict[str, Listing] = {}
        for name, data, below in database.query("SELECT id, data, below FROM listings ORDER BY rowid"):
            files = interned(json.loads(zlib.decompress(data)))
            self._listings[name] = Listing(name, files, self._listings.get(below))
        self._stored = set(self._listings)
        self.tries = {key: self._try(data) for key, data in database.query("SELECT step, data FROM tries")}
        newest = max(self.tries.values(), key=lambda each: each.number, default=None)
        self.last_given = newest.visible.given if newest else NOTHING
        self.effects: dict[int, Effect] = {}
        self._owned: dict[str, set[int]] = {}
        self._writers: dict[str, tuple[int, ...]] = {}
        for (data,) in database.query("SELECT data FROM effects"):
            fields = json.loads(data)
            fields.update(owners=tuple(fields["owners"]), wrote=interned(fields["wrote"]))
            self._index(Effect(**fields))
        self.seen: dict[str, Seen] = {}
        with database.transaction() as connection:
            rows = connection.execute("SELECT path, data FROM files")
            new = tuple.__new__  # a named tuple's own takes three times as long
            while batch := rows.fetchmany(1000):
                paths, texts = zip(*batch, strict=True)
                names = map(intern, os.fsdecode(b"\0".join(paths)).split("\0"))
                for path, (entry, content) in zip(names, json.loads(f"[{','.join(texts)}]"), strict=True):
                    self.seen[path] = new(Seen, (new(Entry, entry), intern(content)))
        self.changed_at: dict[str, int] = {}
        """The last number that had been given out when a path was seen to have changed."""
        self._former: dict[str, set[Seen]] = {}
        self._copies = {content for (content,) in database.query("SELECT content FROM copies")}
        self._last_number = max([0, *self.effects, *(each.number for each in self.tries.values())])

    @contextmanager
    def saving(self) -> Iterator[None]:
        try:
            yield
        finally:
            writes, self._writes = self._writes, []
            if writes:
                with self._database.transaction() as connection:
                    for statement, values in writes:
                        connection.execute(statement, values)

    def next_number(self) -> int:
        self._last_number += 1
        return self._last_number

    def content(self, path: str) -> str | None:
        return self.seen[path].content if path in self.seen else None

    def content_with(self, path: str, size_and_time: Sequence[int] | None) -> str | None:
        """Of the version that has them, now or earlier. None unless there is just one."""
        versions = filter(None, (self.seen.get(path), *self._former.get(path, ())))
        found = {each.content for each in versions if each.entry[2:4] == tuple(size_and_time or ())}
        return found.pop() if len(found) == 1 else None

    def shared(self, listing: Listing) -> Listing:
        """The one object for all that have its id."""
        return self._listings.setdefault(listing.id, listing)

    def effects_of(self, key: str) -> list[Effect]:
        return [self.effects[number] for number in sorted(self._owned.get(key, ()))]

    def effects_on(self, path: str) -> list[Effect]:
        """Those that are not set aside, oldest first."""
        return [self.effects[number] for number in self._writers.get(path, ())]

    def in_place(self) -> list[Effect]:
        return [effect for _, effect in sorted(self.effects.items()) if not effect.aside]

    def put_try(self, attempt: Try) -> None:
        visible = attempt.visible
        stored = {"named": visible.named, "given": visible.given.id, "upstream": visible.upstream.id}
        fields: dict[str, Any] = vars(attempt) | {"sight": stored}
        del fields["visible"]
        for listing in (visible.given, visible.upstream):
            unstored = list(takewhile(lambda each: each.id not in self._stored, listing.layers()))
            for layer in reversed(unstored):
                self._stored.add(layer.id)
                data, below = zlib.compress(json.dumps(layer.files).encode(), 1), layer.below
                self._write("REPLACE INTO listings VALUES (?, ?, ?)", layer.id, data, below and below.id)
        self.tries[attempt.key] = attempt
        self._write("REPLACE INTO tries VALUES (?, ?)", attempt.key, json.dumps(fields))

    def change_try(self, key: str, **changes: Any) -> None:
        self.put_try(replace(self.tries[key], **changes))

    def put_effect(self, effect: Effect) -> None:
        self._unindex(effect.number)
        self._index(effect)
        self._write("REPLACE INTO effects VALUES (?, ?)", effect.number, json.dumps(vars(effect)))

    def drop_effect(self, effect: Effect) -> None:
        self._unindex(effect.number)
        self._write("DELETE FROM effects WHERE number = ?", effect.number)

    def see(self, versions: Mapping[str, Seen | None]) -> None:
        for path, seen in versions.items():
            then = self.seen.get(path)
            if not (then and seen and (then.entry[:4], then.content) == (seen.entry[:4], seen.content)):
                self.changed_at[path] = self._last_number
                if then:
                    self._former.setdefault(path, set()).add(then)
            if seen:
                self.seen[path] = seen
                self._write("REPLACE INTO files VALUES (?, ?)", os.fsencode(path), json.dumps(seen))
            elif self.seen.pop(path, None):
                self._write("DELETE FROM files WHERE path = ?", os.fsencode(path))

    def has_copy(self, content: str | None) -> bool:
        return content in self._copies

    def put_copy(self, content: str, data: bytes) -> None:
        self._copies.add(content)
        self._write("REPLACE INTO copies VALUES (?, ?)", content, data)

    def copy(self, content: str) -> bytes:
        return bytes(self._database.query("SELECT data FROM copies WHERE content = ?", [content])[0][0])

    def drop_unused(self) -> None:
        needed: set[str] = set()
        for each in list(self.tries.values()):
            if each.is_adopted:
                self.put_try(each)  # an older row refers to other listings
            for listing in (each.visible.given, each.visible.upstream):
                needed.update(takewhile(lambda name: name not in needed, (x.id for x in listing.layers())))
        for name in self._stored - needed:
            self._stored.remove(name)
            self._write("DELETE FROM listings WHERE id = ?", name)
        used: Iterable[str] = (each for effect in self.effects.values() for each in effect.replaced.values())
        for content in self._copies.difference(used, (seen.content for seen in self.seen.values())):
            self._copies.remove(content)
            self._write("DELETE FROM copies WHERE content = ?", content)

    def _write(self, statement: str, *values: Any) -> None:
        self._writes.append((statement, list(values)))
        self.write_count += 1

    def _index(self, effect: Effect) -> None:
        self.effects[effect.number] = effect
        for owner in effect.owners:
            self._owned.setdefault(owner, set()).add(effect.number)
        alone = (effect.number,)
        for path in () if effect.aside else effect.wrote:
            others = self._writers.get(path)
            self._writers[path] = tuple(sorted(others + alone)) if others else alone

    def _unindex(self, number: int) -> None:
        if effect := self.effects.pop(number, None):
            for owner in effect.owners:
                self._owned[owner].discard(number)
            for path in () if effect.aside else effect.wrote:
                self._writers[path] = tuple(each for each in self._writers[path] if each != number)

    def _try(self, data: str) -> Try:
        fields = json.loads(data)
        stored = fields.pop("sight")
        upstream = self._listings[stored["upstream"]]
        if "given" not in stored:  # versions 2 and 3
            stored["given"], fields["is_adopted"] = stored["inputs"], True
            common = self._listings[stored["common"]]
            upstream = self.shared(Listing(digest_of([upstream.id, common.id]), common.files, upstream))
        visible = VisibleInputs(self._listings[stored["given"]], upstream, stored["named"])
        marks = {folder: DataMarks(*each) for folder, each in fields.get("cluster_data", {}).items()}
        return Try(**fields | {"recipe": Recipe(*fields["recipe"]), "cluster_data": marks}, visible=visible)
