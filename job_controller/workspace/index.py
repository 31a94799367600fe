"""What a workspace has held and since when, what a backend's copy of it holds, and publications under way."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from job_controller.core.database import Database
from job_controller.workspace.scan import Entry

_VERSION = "kind TEXT, mode INTEGER, size INTEGER, mtime TEXT, ctime TEXT, inode TEXT"
_MIGRATIONS = [
    f"""
    CREATE TABLE history (
        path BLOB PRIMARY KEY, born INTEGER, changed INTEGER, writer TEXT, sha256 TEXT, {_VERSION}
    ) WITHOUT ROWID;
    CREATE TABLE mirror (path BLOB PRIMARY KEY, {_VERSION}) WITHOUT ROWID;
    CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL)
    """
]


class Record(NamedTuple):
    """`born` and `changed` are the generations in which the path, and this version, were first seen."""

    born: int
    changed: int
    writer: str
    sha256: str


class Index:
    """Counts generations instead of reading clocks. Not for two threads at once."""

    def __init__(self, path: Path) -> None:
        self._database = Database(path, _MIGRATIONS, durable=False)
        self.seen: dict[bytes, Entry] = {}
        """The workspace at the last look."""
        self.mirrored: dict[bytes, Entry] = {}
        """The versions that the backend's copy holds."""
        self._records: dict[bytes, Record] = {}
        for name, *row in self._database.query("SELECT * FROM history"):
            self._records[name] = Record(*row[:4])
            if row[4] is not None:
                self.seen[name] = _entry(row[4:])
        for name, *row in self._database.query("SELECT * FROM mirror"):
            entry = _entry(row)
            self.mirrored[name] = self.seen[name] if self.seen.get(name) == entry else entry
        self.generation = max((record.changed for record in self._records.values()), default=0)

    def take_in_scan(self, entries: dict[bytes, Entry], ignore: Callable[[bytes, Entry], bool]) -> None:
        """An ignored version counts as one that no step has seen."""
        changes = differences(entries, self.seen)
        self.record({path: new for path, new in changes.items() if not (new and ignore(path, new))})

    def record(
        self, versions: Mapping[bytes, Entry | None], writer: str = "", checksums: Mapping[bytes, str] = {}
    ) -> None:
        if not versions:
            return
        generation = self.generation + 1
        records = {}
        for path in versions:
            born = self._records[path].born if path in self._records else generation
            records[path] = Record(born, generation, writer, checksums.get(path, ""))
        with self._database.transaction() as connection:
            connection.executemany(
                "REPLACE INTO history VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                ((path, *records[path], *_row(entry)) for path, entry in versions.items()),
            )
        self.generation = generation
        self._records.update(records)
        _update(self.seen, versions)

    def changed_since(self, generation: int, path: bytes, now: Entry | None) -> bool:
        """Whether the path, which is `now` on disk, differs from what it was in that generation."""
        record = self._records.get(path)
        if now is None and (record is None or record.born > generation):
            return False
        return record is None or record.changed > generation or now != self.seen.get(path)

    def writer(self, path: bytes, now: Entry | None) -> str:
        """The step that published this version, or "" if somebody else wrote it."""
        return self._records[path].writer if path in self._records and now == self.seen.get(path) else ""

    def checksum(self, path: bytes, version: Entry) -> str:
        return self._records[path].sha256 if self.seen.get(path) == version else ""

    def remember_checksum(self, path: bytes, version: Entry, sha256: str) -> None:
        if self.seen.get(path) == version:
            self._database.query("UPDATE history SET sha256 = ? WHERE path = ?", [sha256, path])
            self._records[path] = self._records[path]._replace(sha256=sha256)

    def record_mirrored(self, versions: Mapping[bytes, Entry | None]) -> None:
        with self._database.transaction() as connection:
            connection.executemany(
                "DELETE FROM mirror WHERE path = ?", ([path] for path, new in versions.items() if not new)
            )
            connection.executemany(
                "REPLACE INTO mirror VALUES (?, ?, ?, ?, ?, ?, ?)",
                ((path, *_row(entry)) for path, entry in versions.items() if entry),
            )
        _update(self.mirrored, versions)

    def note(self, name: str) -> str:
        rows = self._database.query("SELECT value FROM notes WHERE name = ?", [name])
        return str(rows[0][0]) if rows else ""

    def set_note(self, name: str, value: str) -> None:
        if value:
            self._database.query("REPLACE INTO notes VALUES (?, ?)", [name, value])
        else:
            self._database.query("DELETE FROM notes WHERE name = ?", [name])

    def close(self) -> None:
        self._database.close()


def differences(new: dict[bytes, Entry], old: dict[bytes, Entry]) -> dict[bytes, Entry | None]:
    """The versions that turn `old` into `new`."""
    found: dict[bytes, Entry | None] = {path: entry for path, entry in new.items() if old.get(path) != entry}
    found.update(dict.fromkeys(old.keys() - new.keys()))
    return found


def _update(entries: dict[bytes, Entry], versions: Mapping[bytes, Entry | None]) -> None:
    for path, entry in versions.items():
        if entry:
            entries[path] = entry
        else:
            entries.pop(path, None)


def _row(entry: Entry | None) -> tuple[object, ...]:
    # As text, since inode numbers and far-off times overflow SQLite's integers.
    return (*entry[:3], *map(str, entry[3:])) if entry else (None,) * 6


def _entry(row: list[str]) -> Entry:
    return Entry(row[0], *map(int, row[1:]))
