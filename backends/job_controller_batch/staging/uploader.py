"""Sends a workspace's files to incoming/ on the cluster, large ones through the cache."""

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from job_controller.backend import TransientError
from job_controller.staging import FILE, LINK, Entry, Tree, WorkspaceStore, checksum
from job_controller_agent.login.mirror import adopt_partials, date_links
from job_controller_batch.cluster import Cluster
from job_controller_batch.link.rsync import LARGE_FILE, Progress, sparse_option
from job_controller_batch.link.sessions import remote_error
from job_controller_batch.staging.cache.cache import Cache, LargeFile
from job_controller_batch.staging.mirror_plan import Source
from job_controller_batch.staging.small_files import SmallFiles

# Compute nodes check every size, and the checksums of this much of each batch of changes.
CHECKED_FILES, CHECKED_BYTES = 1000, 16 * 1024 * 1024
# rsync does not set a link's mtime if it makes the link within that very second, by the cluster's clock.
FRESH_LINK_SECONDS = 60


@dataclass
class Uploader:
    _cluster: Cluster
    _cache: Cache
    _workspace: str
    _key: str
    _store: WorkspaceStore

    def send(
        self, files: Mapping[bytes, Entry], abandoned: Callable[[], bool], progress: Progress | None
    ) -> dict[bytes, Source]:
        """Returns those files that stayed the same all the while, and so are not torn."""
        layout, threshold = self._cluster.layout, self._cluster.settings.cache.min_input_size
        incoming = layout.incoming(self._key)
        rsync_up, errors = partial(self._cluster.rsync.upload, abandoned=abandoned, progress=progress), []
        with self._store.lock:
            followed = self._store.index.followed

        def transfer(paths: Sequence[bytes]) -> None:
            if plain := [path for path in paths if path not in followed]:
                upload(plain)
            if links := [path for path in paths if path in followed]:
                upload(links, "--copy-links")

        def upload(paths: Sequence[bytes], *more: str) -> None:
            largest = max(files[path].size for path in paths)
            has_holes = any(self._has_holes(path) for path in paths if files[path].size >= LARGE_FILE)
            options = [f"--copy-dest={layout.mirror(self._key)}", *sparse_option(largest, has_holes), *more]
            if self._cluster.hands_group_down:
                # rsync would clear the bit, and its files would count against another group's quota.
                options.append("--chmod=Dg+s")
            errors.append(rsync_up(self._workspace, paths, incoming, options=options))

        _await_next_tick(files.values())
        fresh_from = time.time_ns() - FRESH_LINK_SECONDS * 10**9
        checked = checked_on_nodes(files)
        stored: dict[bytes, str] = {}
        with Tree(self._workspace, followed) as tree:
            for some in SmallFiles(self._cluster, abandoned, progress).send(tree, files, incoming):
                stored |= some
                with self._store.lock:
                    self._store.index.remember_checksums({path: (files[path], some[path]) for path in some})
        sources = {path: Source(incoming, files[path], stored[path] * (path in checked)) for path in stored}
        files = {path: entry for path, entry in files.items() if path not in stored}
        large = {path for path, entry in files.items() if entry.kind == FILE and entry.size >= threshold}
        sums = self.checksums({path: files[path] for path in large}, abandoned)
        cached = [
            LargeFile(path, files[path].size, files[path].mode | 0o400, files[path].mtime_ns, sums[path])
            for path in sorted(large)
            if sums[path]
        ]
        if direct := sorted(files.keys() - large):
            small = {path: files[path] for path in direct if files[path].kind == FILE}
            with ThreadPoolExecutor(1, "checksums") as meanwhile:
                small_sums = meanwhile.submit(self.checksums, small, abandoned)
                transfer(direct)
                sums |= small_sums.result()
        if cached:
            self._cache.deliver(cached, incoming, transfer, abandoned)
        with Tree(self._workspace, followed) as tree:
            whole = [
                path for path in sorted(files) if tree.entry(path) == files[path] and sums.get(path) != ""
            ]
        # rsync goes on past a file that it cannot handle. Unless that file was changing, that is our problem.
        if trouble := [text for text in errors if text and "vanished" not in text]:
            if len(whole) == len(files):
                raise remote_error(self._cluster.settings.machine, "store the workspace's files", trouble[0])
            return sources
        links = {path: files[path].mtime_ns for path in whole if files[path].kind == LINK}
        if fresh := {path: mtime_ns for path, mtime_ns in links.items() if mtime_ns > fresh_from}:
            self._cluster.call(date_links, incoming, fresh)
        return sources | {p: Source(incoming, files[p], sums[p] if p in checked else "") for p in whole}

    def adopt_partials(self, files: Mapping[bytes, Entry]) -> None:
        incoming = os.fsencode(self._cluster.layout.incoming(self._key))
        if large := [incoming + b"/" + path for path, entry in files.items() if entry.size >= LARGE_FILE]:
            self._cluster.call(adopt_partials, large)

    def _has_holes(self, path: bytes) -> bool:
        with suppress(OSError):
            status = os.stat(os.fsencode(self._workspace) + b"/" + path)
            return status.st_blocks * 512 < 0.9 * status.st_size
        return False

    def checksums(self, files: Mapping[bytes, Entry], abandoned: Callable[[], bool]) -> dict[bytes, str]:
        """Empty for a file that is no longer that version.

        The index keeps them all. By them a step's unchanged files, and its copies of inputs, are known.
        """
        with self._store.lock:
            sums = {path: self._store.index.checksum(path, version) for path, version in files.items()}
        unknown = sorted(path for path, known in sums.items() if not known)
        with Tree(self._workspace, self._store.index.followed) as tree:
            for path in unknown:
                if abandoned():
                    raise TransientError("The transfer was given up.")
                sums[path] = _checksum_of(tree, path, files[path])
        with self._store.lock:
            self._store.index.remember_checksums({path: (files[path], sums[path]) for path in unknown})
        return sums


def _checksum_of(tree: Tree, path: bytes, version: Entry) -> str:
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
        if tree.entry(path) == version:
            found = checksum(tree.open(path))
            return found if tree.entry(path) == version else ""
    return ""


def checked_on_nodes(files: Mapping[bytes, Entry]) -> set[bytes]:
    chosen: set[bytes] = set()
    room = CHECKED_BYTES
    for path, entry in files.items():
        if entry.kind == FILE and entry.size <= room and len(chosen) < CHECKED_FILES:
            chosen.add(path)
            room -= entry.size
    return chosen


def _await_next_tick(files: Iterable[Entry]) -> None:
    """A second write within one tick of the file system's clock leaves no trace, so read after it."""
    newest = max(entry.ctime_ns for entry in files)
    tick = 2.0 if newest % 10**9 == 0 else 0.01
    time.sleep(min(max(0, newest / 1e9 + tick - time.time()), tick))
