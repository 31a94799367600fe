"""The results that a mirror has and its workspace has not. They have no other copy."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from job_controller.backend import JobSpec, TransientError
from job_controller.staging import (
    BOOKKEEPING,
    FILE,
    LINK,
    SPECIAL,
    Entry,
    KnownFile,
    Manifest,
    MirrorIndex,
    Tree,
    WorkspaceStore,
    is_within,
    parent,
    show_some,
)
from job_controller.workspace.left_results.placeholders import (
    Placeholder,
    Placeholders,
    every_placeholder,
    is_marked,
    open_mark,
    placeholder_at,
    placeholders_among,
)
from job_controller.workspace.left_results.store import RemoteResultStore, chosen_to_leave
from job_controller_agent.login.left import (
    MIRRORED,
    PARKED,
    Listed,
    StepsFile,
    checksum_files,
    list_left,
    take_left,
    tidy_left,
)
from job_controller_batch.cluster import Cluster
from job_controller_batch.link.sessions import SLOWEST_DISK
from job_controller_batch.staging.mirror_plan import LeftFile
from job_controller_batch.staging.receipts import SECOND


@dataclass
class LeftResults:
    """Of one mirror. Whoever has it call the cluster holds the mirror's lock."""

    _cluster: Cluster
    _workspace: str
    _store: WorkspaceStore
    _held: MirrorIndex
    _owner: tuple[str, str]
    """The backend's name and the workspace's key."""

    @property
    def _note(self) -> str:
        """Outlives the workspace's mark, so that the cluster is tidied after a workspace was made anew."""
        return f"has left {' '.join(self._owner)}"

    @property
    def may_exist(self) -> bool:
        return bool(self._held.checksums or self._store.index.note(self._note)) or is_marked(self._workspace)

    def choose(self, manifest: Manifest, spec: JobSpec) -> dict[bytes, Placeholder]:
        """A file whose tails are added up has to come back, and so has one that has no checksum."""
        settings = self._cluster.settings
        chosen = chosen_to_leave(manifest.written, spec, settings.leave_on_cluster)
        return {
            path: Placeholder(*self._owner, file.size, file.mode, file.sha256)
            for path in sorted(chosen - set(map(os.fsencode, settings.append)))
            if (file := manifest.written[path]).kind == FILE and file.size is not None and file.sha256
        }

    def files_since(self, manifest: Manifest, generation: int, path: bytes) -> list[KnownFile]:
        """As the index's own, which knows a left result with the mode of its link. Needs the store's lock."""
        known = self._store.index.files_since(generation, path)
        if all(each.version.kind != LINK for each in known):
            return known
        now = placeholder_at(os.fsencode(self._workspace) + b"/" + path)
        mode = now.mode if now else manifest.written[path].mode
        return [
            each._replace(version=each.version._replace(mode=mode)) if each.version.kind == LINK else each
            for each in known
        ]

    def stage(self, placeholders: Placeholders, out: Path) -> None:
        """Makes them among a step's fetched files. Safe to repeat. Raises OSError."""
        os.close(open_mark(self._workspace))
        with Tree(out) as staged:
            for path, placeholder in placeholders.items():
                staged.make_folders(parent(path))
                folder, name = staged.locate(path)
                with suppress(FileNotFoundError):
                    os.unlink(name, dir_fd=folder)
                os.symlink(os.fsencode(placeholder.target), name, dir_fd=folder)

    def take_from_job(self, files: Sequence[StepsFile], *, stays: bool) -> set[str]:
        """Returns the checksums of those that are not whole yet. Safe to repeat."""
        missing = self._cluster.call(take_left, self._folder, files, stays=stays)
        return missing - set(self._held.checksums.values())

    def wanted(self, paths: Iterable[bytes]) -> dict[bytes, LeftFile]:
        """The files that the placeholders among the paths stand for. Needs the store's lock."""
        seen, found = self._store.index.seen, self._among(paths)
        return {
            path: LeftFile(Entry(FILE, each.mode, each.size, *seen[path][3:]), each.sha256)
            for path, each in found.items()
            if self._is_own(each)
        }

    def take_in_scan(self) -> dict[bytes, LeftFile]:
        """Returns what all placeholders stand for. Needs the store's lock."""
        index = self._store.index
        found = self._among(path for path, entry in index.seen.items() if entry.kind == LINK)
        if found:
            with suppress(OSError):
                os.close(open_mark(self._workspace))
        unknown = (path for path in found if not index.checksum(path, index.seen[path]))
        if sums := {path: (index.seen[path], found[path].sha256) for path in unknown}:
            index.remember_checksums(sums)
        # The controller brings them before it offers the steps again.
        if foreign := [path for path, each in found.items() if not self._is_own(each)]:
            raise TransientError(f"Waiting for results from another backend: {show_some(foreign, 3)}")
        return self.wanted(found)

    def placeable(self, wanted: Mapping[bytes, LeftFile]) -> dict[bytes, LeftFile]:
        """A lost one becomes a kind of file that no mirror holds, so no other version stands in for it."""
        if all(self._held.entries.get(path) == file.version for path, file in wanted.items()):
            return dict(wanted)
        known = self._parked() | set(self._held.checksums.values())
        return {
            path: file if file.sha256 in known else file._replace(version=Entry(SPECIAL, 0))
            for path, file in wanted.items()
        }

    def recognise(self) -> None:
        """After the mirror was listed anew, and before anything in it is taken for a stray."""
        held = self._held
        if not (held.checksums or any(map(_is_stranger, held.entries.values()))):
            return
        placeholders, is_complete = every_placeholder(self._workspace)
        if not is_complete and is_marked(self._workspace):
            raise TransientError(
                f"A folder in {self._workspace} cannot be read, so it is not known which files on the "
                "cluster are left results. Make it readable."
            )
        if not (placeholders or held.checksums):
            return
        self._store.index.set_note(self._note, "yes")
        listing = self._cluster.call(list_left, self._folder, with_mirror=True)
        touched = [p for p in held.checksums if not _is_dated(listing.get(MIRRORED + p), held.entries[p])]
        held.record({path: Entry(*held.entries[path][:3]) for path in touched})
        known = _parked_in(listing) | set(held.checksums.values())
        sought = {each.sha256: each.size for each in placeholders.values() if each.sha256 not in known}
        sizes = set(sought.values())
        strangers = {
            MIRRORED + path: entry.size
            for path, entry in held.entries.items()
            if _is_stranger(entry) and entry.size in sizes
        }
        sums = _checksums_of(self._cluster, self._folder, strangers)
        found = {path.removeprefix(MIRRORED): sha256 for path, sha256 in sums.items() if sha256 in sought}
        held.record({path: held.entries[path] for path in found}, found)

    def tidy(self) -> Placeholders:
        """Removes the results that no placeholder stands for any more, and returns those that are lost."""
        if not self.may_exist:
            return {}
        parked = self._parked()
        placeholders, is_complete = every_placeholder(self._workspace)
        unneeded = parked - _checksums(placeholders)
        if unneeded:
            # One look can miss a placeholder that is being moved.
            again, is_complete_again = every_placeholder(self._workspace)
            unneeded = unneeded - _checksums(again) if is_complete and is_complete_again else set()
        known = parked | set(self._held.checksums.values())
        lost = {
            path: each
            for path, each in placeholders.items()
            if self._is_own(each) and each.sha256 not in known and not is_within(path, BOOKKEEPING)
        }
        has_any = not is_complete or bool(known & _checksums(placeholders))
        names = list(map(os.fsencode, unneeded))
        self._store.index.set_note(self._note, "yes")
        self._cluster.call(tidy_left, self._folder, self._held.epoch, names, list(lost), has_any=has_any)
        if not (placeholders or parked):
            self._store.index.set_note(self._note, "")
        return lost

    @property
    def _folder(self) -> str:
        return self._cluster.layout.workspace(self._owner[1])

    def _among(self, paths: Iterable[bytes]) -> dict[bytes, Placeholder]:
        seen = self._store.index.seen
        return placeholders_among(self._workspace, ((path, seen[path]) for path in paths if path in seen))

    def _is_own(self, placeholder: Placeholder) -> bool:
        return (placeholder.backend, placeholder.origin) == self._owner

    def _parked(self) -> set[str]:
        return _parked_in(self._cluster.call(list_left, self._folder, with_mirror=False))


def _checksums_of(cluster: Cluster, folder: str, sizes: Mapping[bytes, int]) -> dict[bytes, str]:
    seconds = sum(sizes.values()) / SLOWEST_DISK
    return cluster.call_slowly(seconds, checksum_files, folder, list(sizes)) if sizes else {}


def _parked_in(listing: Collection[bytes]) -> set[str]:
    return {os.fsdecode(path.removeprefix(PARKED)) for path in listing if path.startswith(PARKED)}


def _checksums(placeholders: Placeholders) -> set[str]:
    return {each.sha256 for each in placeholders.values()}


def _is_stranger(entry: Entry) -> bool:
    """A file with no times is no version of the workspace's."""
    return entry.kind == FILE and not entry.ctime_ns


def _is_dated(found: Listed | None, entry: Entry) -> bool:
    return found is not None and abs(found.mtime_ns - entry.mtime_ns) < SECOND


class BatchResultStore(RemoteResultStore):
    """It goes by the placeholders alone, so it works beside any controller."""

    _cluster: Cluster

    def shared_folders(self, *, has_image: bool) -> list[str]:
        settings = self._cluster.settings
        if settings.is_carried:
            return ["/cvmfs"]
        if not has_image or settings.container == "none":
            return ["/"]
        binds = ((bind.split(":") * 2)[:2] for bind in settings.binds)
        return ["/cvmfs", *(place for source, place in binds if source == place)]

    def checksums(self, sizes: Mapping[str, int]) -> dict[str, str]:
        found = _checksums_of(self._cluster, "/.", {os.fsencode(path): size for path, size in sizes.items()})
        return {os.fsdecode(path): sha256 for path, sha256 in found.items()}

    def lost_results(self, wanted: Placeholders) -> set[bytes]:
        found = {path for _, places in self._by_origin(wanted, trust_paths=True) for path in places}
        return wanted.keys() - found

    def download_results(
        self,
        wanted: Placeholders,
        folder: Path,
        *,
        is_retry: bool,
        abandoned: Callable[[], bool],
        progress: Callable[[str], None],
    ) -> dict[bytes, bytes]:
        fetched: dict[bytes, bytes] = {}
        for origin, places in self._by_origin(wanted, trust_paths=not is_retry):
            source, target = self._cluster.layout.workspace(origin), str(folder / origin)
            paths = sorted(set(places.values()))
            self._cluster.rsync.download(
                source, paths, target, abandoned=abandoned, progress=progress, options=["--sparse"]
            )
            fetched |= {path: os.fsencode(origin) + b"/" + place for path, place in places.items()}
        return fetched

    def _by_origin(self, wanted: Placeholders, trust_paths: bool) -> Iterator[tuple[str, dict[bytes, bytes]]]:
        cluster = self._cluster
        for origin in sorted({each.origin for each in wanted.values()}):
            own = {path: each for path, each in wanted.items() if each.origin == origin}
            yield origin, _places(cluster, cluster.layout.workspace(origin), own, trust_paths=trust_paths)


def _places(cluster: Cluster, folder: str, wanted: Placeholders, *, trust_paths: bool) -> dict[bytes, bytes]:
    """For each that is there, its path under `folder`."""
    listing = cluster.call(list_left, folder, with_mirror=True)
    places: dict[str, bytes] = {}
    for path, each in wanted.items():
        likely = [PARKED + each.sha256.encode(), *([MIRRORED + path] if trust_paths else [])]
        if there := [place for place in likely if place in listing and listing[place].size == each.size]:
            places.setdefault(each.sha256, there[0])
    # A placeholder that was moved since the last stage-in has its file at the old path.
    sizes = {each.size for each in wanted.values() if each.sha256 not in places}
    unexplained = listing.keys() - places.values()
    others = {p: listing[p].size for p in unexplained if p.startswith(MIRRORED) and listing[p].size in sizes}
    for place, sha256 in _checksums_of(cluster, folder, others).items():
        places.setdefault(sha256, place)
    return {path: places[each.sha256] for path, each in wanted.items() if each.sha256 in places}
