"""Works out the orders that bring the mirror in line with the workspace. `change_mirror` carries them out."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from job_controller.staging import (
    FILE,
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
from job_controller_batch.login_node.times import as_seconds

ROOT_MODE = 0o755


class Source(NamedTuple):
    """A version of a file that is on the cluster already, at its own path under `folder`."""

    folder: str
    version: Entry
    sha256: str = ""
    """For the compute node to check."""
    stays: bool = False
    """It is copied, not moved."""


class LeftFile(NamedTuple):
    """What a placeholder stands for."""

    version: Entry
    sha256: str
    is_checked: bool = False
    """Compute nodes compare its checksum, and not only its size."""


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
    left: Mapping[bytes, LeftFile] = {},
    only_copies: Mapping[bytes, str] = {},
) -> MirrorPlan:
    """For `paths` and their folders. A file with no source of the wanted version stays as it is.

    `left` overrules `wanted`. `only_copies` has the checksums of the left results that are `mirrored`.
    """
    scope = set(paths)
    scope |= folders_above(scope)
    versions: dict[bytes, Entry | None] = {}
    doomed, made, placed, taken_in = [], [], [], []
    folders = {b""}
    for path in sorted(scope):
        want, have = left[path].version if path in left else wanted.get(path), mirrored.get(path)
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
        elif want and want != have and path in left:
            taken_in.append(path)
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
    touched = {parent(path) for path in (*doomed, *made, *placed, *taken_in)}
    touched |= {path for path, entry in versions.items() if entry and entry.kind == FOLDER}
    orders = [b"enter " + _relative(path) for path in sorted(touched - set(made))]
    spared = {sha256: path for path, sha256 in only_copies.items() if path in versions}
    orders.append(b"entered")
    orders += (f"spare {sha256} ".encode() + _relative(path) for sha256, path in spared.items())
    orders += [*(b"delete " + _relative(path) for path in doomed), b"deleted"]
    orders += _filling(made, placed, sources)
    twins = {sha256: path for path, sha256 in only_copies.items() if path not in versions}
    orders += _placing_left({path: left[path] for path in taken_in}, twins)
    orders += [*_setting_modes(touched, wanted), b"records"]
    orders += (_record(path, None, "") for path in vanished if path not in versions)
    checked = {path: source.sha256 for path, source in sources.items()}
    checked |= {path: file.sha256 if file.is_checked else "" for path, file in left.items()}
    orders += (_record(path, entry, checked.get(path, "")) for path, entry in versions.items())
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


def _placing_left(files: Mapping[bytes, LeftFile], twins: dict[str, bytes]) -> list[bytes]:
    """The first path with some bytes takes them out of left/, and the others copy."""
    orders = []
    for path, file in files.items():
        mode, mtime = staged_mode(FILE, file.version.mode), as_seconds(file.version.mtime_ns)
        orders += [b"left", file.sha256.encode(), b"%o" % mode, mtime.encode()]
        orders += [_relative(twins.setdefault(file.sha256, path)), _relative(path)]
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
