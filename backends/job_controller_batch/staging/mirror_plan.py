"""Works out the orders that bring the mirror in line with the workspace. `change_mirror` carries them out."""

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
from job_controller.toolkit import grouped
from job_controller_agent.files import records
from job_controller_agent.login.left import LeftPlace
from job_controller_agent.login.mirror import Files, Filling, Listing, Orders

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
    orders: Orders | None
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
        return MirrorPlan(None, {})

    doomed = outermost(doomed)
    touched = {parent(path) for path in (*doomed, *made, *placed, *taken_in)}
    touched |= {path for path, entry in versions.items() if entry and entry.kind == FOLDER}
    checked = {path: source.sha256 for path, source in sources.items()}
    checked |= {path: file.sha256 if file.is_checked else "" for path, file in left.items()}
    changes = [_record(path, None, "") for path in vanished if path not in versions]
    changes += (_record(path, entry, checked.get(path, "")) for path, entry in versions.items())
    twins = {sha256: path for path, sha256 in only_copies.items() if path not in versions}
    orders = Orders(
        entered=sorted(touched - set(made)),
        spared={sha256: path for path, sha256 in only_copies.items() if path in versions},
        doomed=list(doomed),
        fillings=_fillings(made, placed, sources),
        left=[_left_place(path, left[path], twins) for path in taken_in],
        modes={
            path: staged_mode(FOLDER, wanted[path].mode) if path else ROOT_MODE for path in sorted(touched)
        },
        changes=records.joined(changes),
    )
    return MirrorPlan(orders, versions)


def _fillings(made: list[bytes], placed: list[bytes], sources: Mapping[bytes, Source]) -> list[Filling]:
    """Makes folders and places files. A new folder with many files from one source moves as a whole."""
    roots: dict[bytes, bytes] = {}
    for path in made:
        roots[path] = roots.get(parent(path), path)
    folders = grouped(made, roots.__getitem__)
    files = grouped(placed, lambda path: roots.get(parent(path), b""))
    fillings = []
    for root in dict.fromkeys((b"", *folders)):
        groups = grouped(files[root], lambda path: (sources[path].folder, sources[path].stays, parent(path)))
        origins = {group[:2] for group in groups}
        is_whole = len(files[root]) >= MOVED_WHOLE_FROM and len(origins) == 1 and not origins.pop()[1]
        placing = [Files(origin, paths, stay) for (origin, stay, _), paths in groups.items()]
        fillings.append(Filling(folders[root], placing, bool(root) and is_whole))
    return fillings


def _left_place(path: bytes, file: LeftFile, twins: dict[str, bytes]) -> LeftPlace:
    """The first path with some bytes takes them out of left/, and the others copy."""
    mode, twin = staged_mode(FILE, file.version.mode), twins.setdefault(file.sha256, path)
    return LeftPlace(path, file.sha256, mode, file.version.mtime_ns, twin)


def _record(path: bytes, entry: Entry | None, sha256: str) -> bytes:
    """For the list of changes, which compute nodes check their view against."""
    if entry is None:
        return b"x 0 - ./" + path
    checked = sha256 if entry.kind == "f" and sha256 else "-"
    return f"{entry.kind} {entry.size} {checked} ./".encode() + path


def reconcile(listing: Listing, mirrored: Mapping[bytes, Entry]) -> dict[bytes, Entry | None]:
    """Corrections to what the index believes of the mirror, from `list_mirror`."""
    corrections: dict[bytes, Entry | None] = dict.fromkeys(mirrored)
    for path, (kind, mode, size) in listing.items():
        found = Entry(kind, mode, 0 if kind == FOLDER else size)
        believed = mirrored.get(path)
        if believed and (believed.kind, staged_mode(kind, believed.mode), believed.size) == found[:3]:
            del corrections[path]
        else:
            corrections[path] = found  # a file with no times is no version of the workspace's
    return corrections
