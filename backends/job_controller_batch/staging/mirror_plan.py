"""Works out the orders that bring the mirror in line with the workspace. `change_mirror` carries them out."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from job_controller.staging import (
    FOLDER,
    MOVED_WHOLE_FROM,
    SPECIAL,
    Entry,
    ancestors,
    folders_above,
    outermost,
    parent,
    staged_mode,
)

ROOT_MODE = 0o755


class Source(NamedTuple):
    """A version of a file that is on the cluster already, at its own path under `folder`."""

    folder: str
    version: Entry
    sha256: str = ""
    """For the compute node to check."""
    stays: bool = False
    """It is copied, not moved."""


class MirrorPlan(NamedTuple):
    orders: bytes
    versions: dict[bytes, Entry | None]
    """What the mirror holds afterwards, where that differs from before."""


def plan_changes(
    paths: Iterable[bytes],
    wanted: Mapping[bytes, Entry],
    mirrored: Mapping[bytes, Entry],
    sources: Mapping[bytes, Source],
    vanished: Collection[bytes] = (),
) -> MirrorPlan:
    """For `paths` and their folders. A file with no source of the wanted version is left as it is."""
    scope = set(paths)
    scope |= folders_above(scope)
    versions: dict[bytes, Entry | None] = {}
    doomed, made, placed = [], [], []
    folders = {b""}
    for path in sorted(scope):
        want, have = wanted.get(path), mirrored.get(path)
        if want and (want.kind == SPECIAL or parent(path) not in folders):
            want = None
        if have and (not want or (want.kind == FOLDER) != (have.kind == FOLDER)):
            doomed.append(path)
            versions[path] = have = None
        if want and want.kind == FOLDER:
            folders.add(path)
            if have is None:
                made.append(path)
            if have != want:
                versions[path] = want
        elif want and want != have and path in sources and sources[path].version == want:
            placed.append(path)
            versions[path] = want
    if doomed_folders := {path for path in doomed if mirrored[path].kind == FOLDER}:
        for path in mirrored:
            if not doomed_folders.isdisjoint(ancestors(path)):
                versions[path] = None
    if not versions and not vanished:
        return MirrorPlan(b"", {})

    doomed = outermost(doomed)
    touched = {parent(path) for path in (*doomed, *made, *placed)}
    touched |= {path for path, entry in versions.items() if entry and entry.kind == FOLDER}
    orders = [b"enter " + _relative(path) for path in sorted(touched - set(made))]
    orders += [b"entered", *(b"delete " + _relative(path) for path in doomed), b"deleted"]
    orders += _filling(made, placed, sources)
    orders += [*_setting_modes(touched, wanted), b"records"]
    orders += (_record(path, None, "") for path in vanished if path not in versions)
    orders += (
        _record(path, entry, sources[path].sha256 if path in sources else "")
        for path, entry in versions.items()
    )
    return MirrorPlan(b"".join(order + b"\0" for order in orders), versions)


def _filling(made: list[bytes], placed: list[bytes], sources: Mapping[bytes, Source]) -> list[bytes]:
    """Makes folders and places files. A new folder with many files from one source moves as a whole."""
    roots: dict[bytes, bytes] = {}
    folders, files = defaultdict(list), defaultdict(list)
    for path in made:
        roots[path] = roots.get(parent(path), path)
        folders[roots[path]].append(path)
    for path in placed:
        files[roots.get(parent(path), b"")].append(path)

    def one_by_one(some_roots: Collection[bytes]) -> list[bytes]:
        making = [b"name " + _relative(path) for root in some_roots for path in folders.get(root, ())]
        return [*making, b"make", *_placing((p for root in some_roots for p in files.get(root, ())), sources)]

    orders, rest = [], dict.fromkeys((b"", *folders))
    for root, paths in files.items():
        origins = {(sources[path].folder, sources[path].stays) for path in paths}
        origin, stays = origins.pop()
        if root and len(paths) >= MOVED_WHOLE_FROM and not (origins or stays):
            del rest[root]
            otherwise, entries = one_by_one([root]), len(paths) + len(folders[root])
            orders.append(b"name " + os.fsencode(origin) + b"/" + root)
            orders += [b"whole %d %d " % (entries, len(otherwise)) + _relative(root), *otherwise]
    return orders + one_by_one(rest)


def _placing(paths: Iterable[bytes], sources: Mapping[bytes, Source]) -> list[bytes]:
    groups = defaultdict(list)
    for path in paths:
        source = sources[path]
        groups[source.folder, parent(path), source.stays].append(path)
    orders = []
    for (origin, folder, stays), files in groups.items():
        orders += [b"names %d %s/" % (len(files), os.fsencode(origin)), *files]
        orders.append((b"copy " if stays else b"move ") + _relative(folder))
    return orders


def _setting_modes(folders: Iterable[bytes], wanted: Mapping[bytes, Entry]) -> list[bytes]:
    groups = defaultdict(list)
    for path in sorted(folders):
        groups[staged_mode(FOLDER, wanted[path].mode) if path else ROOT_MODE].append(path)
    orders = []
    for mode, paths in groups.items():
        orders += [*(b"name " + _relative(path) for path in paths), b"mode %o" % mode]
    return orders


def _record(path: bytes, entry: Entry | None, sha256: str) -> bytes:
    """For the list of changes, which compute nodes check their view against."""
    if entry is None:
        return b"x 0 - ./" + path
    checked = sha256 if entry.kind == "f" and sha256 else "-"
    return f"{entry.kind} {entry.size} {checked} ./".encode() + path


def _relative(path: bytes) -> bytes:
    return b"./" + path if path else b"."


def reconcile(listing: Iterable[bytes], mirrored: Mapping[bytes, Entry]) -> dict[bytes, Entry | None]:
    """Corrections to what the index believes of the mirror, from the records of `list_mirror`."""
    corrections: dict[bytes, Entry | None] = dict.fromkeys(mirrored)
    for record in listing:
        letter, mode, size, path = record.split(b" ", 3)
        kind = letter.decode()
        found = Entry(kind, int(mode, 8) & 0o777, 0 if kind == FOLDER else int(size))
        believed = mirrored.get(path)
        if believed and (believed.kind, staged_mode(kind, believed.mode), believed.size) == found[:3]:
            del corrections[path]
        else:
            corrections[path] = found  # a file with no times is no version of the workspace's
    return corrections
