"""What a workspace has held and since when, what each backend's copy holds, and publications under way."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Set
from pathlib import Path
from typing import NamedTuple

from job_controller.core.database import Damaged, Database
from job_controller.workspace.scan import Entry, is_same_time, staged_mode
from job_controller_agent.files.reads import Version
from job_controller_agent.files.walking import FILE, FOLDER, LINK

_VERSION = "kind TEXT, mode INTEGER, size INTEGER, mtime TEXT, ctime TEXT, inode TEXT"
_MIGRATIONS = [
    f"""
    CREATE TABLE history (
        path BLOB PRIMARY KEY, born INTEGER, changed INTEGER, writer TEXT, sha256 TEXT, {_VERSION}
    ) WITHOUT ROWID;
    CREATE TABLE mirror (path BLOB PRIMARY KEY, {_VERSION}) WITHOUT ROWID;
    CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL)
    """,
    # The one mirror of version 1 gets the empty name.
    f"""
    CREATE TABLE mirrors (name TEXT, path BLOB, {_VERSION}, PRIMARY KEY (name, path)) WITHOUT ROWID;
    INSERT INTO mirrors SELECT '', * FROM mirror;
    DROP TABLE mirror;
    UPDATE notes SET name = 'epoch ' WHERE name = 'epoch'
    """,
    f"""
    CREATE TABLE former (
        path BLOB, since INTEGER, until INTEGER, sha256 TEXT, {_VERSION}, PRIMARY KEY (path, until)
    ) WITHOUT ROWID
    """,
    "ALTER TABLE mirrors ADD COLUMN sha256 TEXT NOT NULL DEFAULT ''",
    "CREATE TABLE side_files (path BLOB, stage TEXT, PRIMARY KEY (path, stage)) WITHOUT ROWID",
]
_SAVE_RECORD = "REPLACE INTO history VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
_SAVE_MIRRORED = "REPLACE INTO mirrors VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
_SAVE_FORMER = "REPLACE INTO former VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
_SAVE_NOTE = "REPLACE INTO notes VALUES (?, ?)"
_blob = bytearray  # for bytes, sqlite3 first looks for an adapter, which is a quarter of a row's cost


class _PathRecord(NamedTuple):
    """`born` and `changed` are the generations in which the path, and this version, were first seen."""

    born: int
    changed: int
    writer: str
    sha256: str


class KnownFile(NamedTuple):
    version: Entry
    sha256: str
    """Empty if nobody has worked it out."""
    since: int
    """The generation in which it was first seen."""

    def fits(self, found: Version) -> bool:
        """Whether a step's view that had `found` may have had this version."""
        own, has_its_time = self.version, is_same_time(found.mtime_ns, self.version.mtime_ns)
        if own.kind == LINK and self.sha256:  # a placeholder, which has only its file's time
            return found.kind == FILE and has_its_time
        if found.kind != own.kind or (own.kind != LINK and found.mode != staged_mode(own.kind, own.mode)):
            return False
        return own.kind == FOLDER or (found.size == own.size and has_its_time)


class PastVersion(NamedTuple):
    entry: Entry | None
    sha256: str = ""
    """Empty if nobody has worked it out."""


class MirrorIndex:
    """What one backend's copy holds. That backend guards it with a lock of its own."""

    def __init__(self, index: "Index", name: str) -> None:
        self._index = index
        self._name = name
        self.entries: dict[bytes, Entry] = {}
        self.checksums: dict[bytes, str] = {}
        """Of the entries that are left results, and so may have no other copy."""

    @property
    def epoch(self) -> str:
        """The backend's name for the state of the copy that `entries` describes. Empty if it is in doubt."""
        return self._index.note(f"epoch {self._name}")

    def set_epoch(self, epoch: str) -> None:
        self._index.set_note(f"epoch {self._name}", epoch)

    def record(self, versions: Mapping[bytes, Entry | None], checksums: Mapping[bytes, str] = {}) -> None:
        name = self._name
        gone = ((name, path) for path, entry in versions.items() if not entry)
        rows = ((name, _blob(p), *_row(e), checksums.get(p, "")) for p, e in versions.items() if e)
        with self._index._database.transaction() as connection:
            connection.executemany("DELETE FROM mirrors WHERE name = ? AND path = ?", gone)
            connection.executemany(_SAVE_MIRRORED, rows)
        _update(self.entries, versions)
        for path in versions if self.checksums or checksums else ():
            self.checksums.pop(path, None)
            if versions[path] and path in checksums:
                self.checksums[path] = checksums[path]


class Index:
    """Counts generations instead of reading clocks. Not for two threads at once."""

    def __init__(self, path: Path, handed_out: int = 0) -> None:
        """`handed_out` is the highest generation that a job holds. All that is recorded from now on comes
        after it, also if the file was lost or is an old copy, so no change passes for one that a step saw.
        """
        self._database = Database(path, _MIGRATIONS, durable=False)
        self.seen: dict[bytes, Entry] = {}
        """The workspace at the last look."""
        self._records: dict[bytes, _PathRecord] = {}
        self._mirrors: dict[str, MirrorIndex] = {}
        self.publishers: dict[bytes, tuple[str, ...]] = {}
        """The ids of all jobs that have written or removed each path since the index was opened."""
        self.ignored: dict[bytes, str] = {}
        """What the rule for a project's folder applied to at the last look, and why. Some of it is `seen`."""
        self.followed: set[bytes] = set()
        """The links out of a project's folder in whose places `seen` has what they lead to."""
        try:
            self._load()
        except BaseException as error:
            self.close()
            if isinstance(error, ValueError | TypeError):
                raise Damaged(f"{path} is damaged: {error}.") from error
            raise
        self.generation = max([handed_out, *(record.changed for record in self._records.values())])

    def _load(self) -> None:
        self.ignored = {os.fsencode(path): why for path, why in json.loads(self.note("ignored") or "[]")}
        self.followed = set(map(os.fsencode, json.loads(self.note("followed") or "[]")))
        for path, born, changed, writer, sha256, *version in self._database.query("SELECT * FROM history"):
            self._records[path] = _PathRecord(int(born), int(changed), writer, sha256)
            if version[0] is not None:
                self.seen[path] = _entry(version)
        for name, path, *version, sha256 in self._database.query("SELECT * FROM mirrors"):
            if sha256:
                self.mirror(name).checksums[path] = sha256
            entry = _entry(version)
            # One object for both saves memory.
            self.mirror(name).entries[path] = self.seen[path] if self.seen.get(path) == entry else entry

    def mirror(self, name: str) -> MirrorIndex:
        if name not in self._mirrors:
            self._mirrors[name] = MirrorIndex(self, name)
        return self._mirrors[name]

    def absorb(self, earlier: "Index", mirror: str) -> None:
        """Takes over, once, an index of version 1, whose copy gets the name `mirror`."""
        if self.note(f"absorbed {mirror}"):
            return
        generation = max(self.generation, earlier.generation) + 1
        records = self._merged(earlier, generation) if self._records else earlier._records
        seen, copy = earlier.seen | self.seen, earlier.mirror("")
        notes = dict(earlier._database.query("SELECT name, value FROM notes WHERE name != 'epoch '"))
        notes |= {f"epoch {mirror}": copy.epoch, f"absorbed {mirror}": "yes"}
        rows = ((path, *record, *_row(seen.get(path))) for path, record in records.items())
        mirrored = ((mirror, path, *_row(entry), "") for path, entry in copy.entries.items())
        with self._database.transaction() as connection:
            connection.executemany(_SAVE_RECORD, rows)
            connection.executemany(_SAVE_MIRRORED, mirrored)
            connection.executemany(_SAVE_NOTE, notes.items())
        self._records, self.seen, self.generation = records, seen, generation
        self.mirror(mirror).entries.update(copy.entries)

    def _merged(self, other: "Index", generation: int) -> dict[bytes, _PathRecord]:
        """The two counted apart, and jobs may hold generations of either. In doubt, a path has changed."""
        merged = {}
        for path in self._records.keys() | other._records.keys():
            known = [index._records[path] for index in (self, other) if path in index._records]
            born = min(record.born for record in known)
            if len(known) == 2 and self.seen.get(path) == other.seen.get(path):
                merged[path] = known[0]._replace(born=born, changed=max(record.changed for record in known))
            else:
                merged[path] = _PathRecord(born, generation, "", "")
        return merged

    def take_in_scan(self, entries: dict[bytes, Entry], is_withheld: Callable[[bytes, Entry], bool]) -> None:
        """A withheld version counts as one that no step has seen."""
        changes = differences(entries, self.seen)
        self.record({path: new for path, new in changes.items() if not (new and is_withheld(path, new))})

    def set_ignored(self, ignored: dict[bytes, str]) -> None:
        if ignored != self.ignored:
            self.set_note("ignored", json.dumps([(os.fsdecode(path), why) for path, why in ignored.items()]))
            self.ignored = ignored

    def set_followed(self, followed: set[bytes]) -> None:
        if followed != self.followed:
            self.set_note("followed", json.dumps(sorted(map(os.fsdecode, followed))))
            self.followed = followed

    def record(
        self, versions: Mapping[bytes, Entry | None], writer: str = "", checksums: Mapping[bytes, str] = {}
    ) -> None:
        if not versions:
            return
        generation = self.generation + 1
        records = {}
        for path in versions:
            born = self._records[path].born if path in self._records else generation
            records[path] = _PathRecord(born, generation, writer, checksums.get(path, ""))
        replaced = (
            (path, old.changed, generation, old.sha256, *_row(self.seen.get(path)))
            for path in versions
            if (old := self._records.get(path))
        )
        # In the table's order, each of its pages is written once.
        rows = ((_blob(path), *records[path], *_row(versions[path])) for path in sorted(versions))
        with self._database.transaction() as connection:
            connection.executemany(_SAVE_FORMER, replaced)
            connection.executemany(_SAVE_RECORD, rows)
        self.generation = generation
        self._records.update(records)
        _update(self.seen, versions)

    def changed_since(self, generation: int, path: bytes, now: Entry | None) -> bool:
        """Whether the path, which is `now` on disk, differs from what it was in that generation."""
        record = self._records.get(path)
        if now is None and (record is None or record.born > generation):
            return False
        return record is None or record.changed > generation or now != self.seen.get(path)

    def version_in(self, generation: int, path: bytes) -> PastVersion | None:
        """What the path was in that generation. None if that is no longer known."""
        record = self._records.get(path)
        if record is None or record.born > generation:
            return PastVersion(None)
        if record.changed <= generation:
            return PastVersion(self.seen.get(path), record.sha256)
        for _, _, _, sha256, *version in self._database.query(
            "SELECT * FROM former WHERE path = ?1 AND since <= ?2 AND until > ?2", [path, generation]
        ):
            return PastVersion(None if version[0] is None else _entry(version), sha256)
        return None

    def versions_since(self, generation: int, path: bytes) -> list[KnownFile]:
        """All that has been at the path in that generation or a later one, oldest first."""
        record, found = self._records.get(path), []
        if record and record.changed > generation:
            rows = self._database.query(
                "SELECT * FROM former WHERE path = ? AND until > ? AND kind NOT NULL ORDER BY until",
                [path, generation],
            )
            found = [KnownFile(_entry(version), sha256, since) for _, since, _, sha256, *version in rows]
        if record and path in self.seen:
            found.append(KnownFile(self.seen[path], record.sha256, record.changed))
        return found

    def paths_changed_since(self, generation: int) -> list[bytes]:
        return [path for path, record in self._records.items() if record.changed > generation]

    def note_side_files(self, paths: Iterable[bytes], stage: str) -> None:
        self._database.write("REPLACE INTO side_files VALUES (?, ?)", [(path, stage) for path in paths])

    def side_file_stages(self, path: bytes) -> set[str]:
        """Those whose steps have made it anew, and not declared it."""
        return {row[0] for row in self._database.query("SELECT stage FROM side_files WHERE path = ?", [path])}

    def note_publisher(self, paths: Iterable[bytes], job_id: str) -> None:
        alone = (job_id,)
        for path in paths:
            self.publishers[path] = self.publishers.get(path, ()) + alone

    def writer(self, path: bytes, now: Entry | None) -> str:
        """The step that published this version, or "" if somebody else wrote it."""
        return self._records[path].writer if path in self._records and now == self.seen.get(path) else ""

    def checksum(self, path: bytes, version: Entry) -> str:
        return self._records[path].sha256 if self.seen.get(path) == version else ""

    def remember_checksums(self, files: Mapping[bytes, tuple[Entry, str]]) -> None:
        current = {path: sha256 for path, (entry, sha256) in files.items() if self.seen.get(path) == entry}
        rows = [(sha256, _blob(path)) for path, sha256 in current.items()]
        self._database.write("UPDATE history SET sha256 = ? WHERE path = ?", rows)
        for path, sha256 in current.items():
            self._records[path] = _PathRecord(*self._records[path][:3], sha256)

    def paths_by_checksum(self, wanted: Set[str]) -> dict[str, bytes]:
        """For each, one file that had those bytes at the last look, if one is known."""
        return {record.sha256: path for path, record in self._records.items() if record.sha256 in wanted}

    def files_since(self, generation: int, path: bytes) -> list[KnownFile]:
        """The files with known checksums that have been at the path in that generation or a later one."""
        return [each for each in self.versions_since(generation, path) if each.sha256]

    def forget_files_before(self, generation: int) -> None:
        """For when no step that was staged in before that generation is left."""
        self._database.query("DELETE FROM former WHERE until <= ?", [generation])

    def note(self, name: str) -> str:
        rows = self._database.query("SELECT value FROM notes WHERE name = ?", [name])
        return str(rows[0][0]) if rows else ""

    def set_note(self, name: str, value: str) -> None:
        """An empty value removes the note."""
        if value:
            self._database.query(_SAVE_NOTE, [name, value])
        else:
            self._database.query("DELETE FROM notes WHERE name = ?", [name])

    def sync(self) -> None:
        """Until then a power cut can undo the latest changes. Raises OSError."""
        self._database.sync()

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
    if not entry:
        return (None,) * 6
    # The columns are text, since inode numbers and far-off times can overflow SQLite's integers.
    fits = 0 <= entry.mtime_ns | entry.ctime_ns | entry.inode < 1 << 63
    return entry if fits else (*entry[:3], *map(str, entry[3:]))


def _entry(row: list[str]) -> Entry:
    return Entry(row[0], *map(int, row[1:]))
