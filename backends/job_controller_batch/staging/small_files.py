"""Carries many small files within calls. Each is then read once, where rsync and a checksum read it twice."""

import hashlib
from binascii import a2b_base64, b2a_base64
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

from job_controller.backend import ControllerError, TransientError
from job_controller.staging import FILE, Entry, Tree, entry_of, folders_above
from job_controller.toolkit import sync_paths
from job_controller_agent.files import records
from job_controller_agent.files.copying import read_start, write_new
from job_controller_agent.login.small_files import LARGEST, read_small_files, store_small_files
from job_controller_batch.cluster import Cluster
from job_controller_batch.link.rsync import Progress
from job_controller_batch.staging.receipts import parse_time
from job_controller_batch.staging.retrieval import MANY_FILES, Retrieval

FILES_A_CALL, CALLS_AT_ONCE = 1000, 2

Result = TypeVar("Result")


class SmallFiles:
    def __init__(self, cluster: Cluster, abandoned: Callable[[], bool], progress: Progress | None) -> None:
        self._cluster, self._abandoned, self._progress = cluster, abandoned, progress

    def send(self, workspace: Tree, files: Mapping[bytes, Entry], folder: str) -> Iterator[dict[bytes, str]]:
        """Call by call, the checksums of those that have arrived in that very version."""

        def pack(paths: Sequence[bytes]) -> Callable[[], dict[bytes, str]]:
            sums, packed = {}, []
            for path in paths:
                if (content := _read(workspace, path, version := files[path])) is not None:
                    sums[path] = hashlib.sha256(content).hexdigest()
                    head = b"%d %d" % (version.mode | 0o400, version.mtime_ns)
                    packed.append(b" ".join((head, b2a_base64(content, newline=False), path)))
            sent = (folder, sorted(folders_above(sums)), records.joined(packed))
            return lambda: sums if self._cluster.call(store_small_files, *sent) else {}

        small = [path for path, entry in files.items() if entry.kind == FILE and entry.size <= LARGEST]
        return self._in_calls(small, pack)

    def fetch(self, retrieval: Retrieval) -> None:
        """Those that arrive as the receipt has them are no longer `missing`."""
        written = retrieval.manifest.written
        remote = self._cluster.layout.out(retrieval.job, retrieval.try_number)
        small = [p for p in retrieval.missing if written[p].sha256 and (written[p].size or 0) <= LARGEST]

        def bring(paths: Sequence[bytes]) -> list[bytes]:
            contents = self._cluster.call(read_small_files, remote, records.joined(paths))
            with suppress(OSError, OverflowError):
                return list(_store(retrieval, zip(paths, contents, strict=True)))
            return []

        stored: set[bytes] = set()
        with ThreadPoolExecutor(1, "sync") as meanwhile:
            # The sync before publishing then has little left to do.
            syncs: list[Future[None]] = []
            for arrived in self._in_calls(small, lambda paths: partial(bring, paths)):
                if not syncs or syncs[-1].done():
                    syncs.append(meanwhile.submit(sync_paths, retrieval.out, small))
                stored.update(arrived)
        # A disk reports an error only once.
        for error in filter(None, (each.exception() for each in syncs)):
            raise ControllerError(f"Cannot get the results onto the disk of {retrieval.out}: {error}.")
        retrieval.missing = [path for path in retrieval.missing if path not in stored]

    def _in_calls(
        self, paths: list[bytes], prepare: Callable[[Sequence[bytes]], Callable[[], Result]]
    ) -> Iterator[Result]:
        """The next calls are under way while a result is used. A few files are not worth it."""
        paths, calls = sorted(paths) if len(paths) > MANY_FILES else [], deque[Future[Result]]()
        with ThreadPoolExecutor(CALLS_AT_ONCE, "small files") as threads:
            for start in range(0, len(paths), FILES_A_CALL):
                if self._abandoned():
                    raise TransientError("The transfer was given up.")
                if self._progress and start and not start % (10 * FILES_A_CALL):
                    self._progress(f"{start:,} of {len(paths):,} small files")
                calls.append(threads.submit(prepare(paths[start : start + FILES_A_CALL])))
                if len(calls) > CALLS_AT_ONCE:
                    yield calls.popleft().result()
            yield from (call.result() for call in calls)


def _read(workspace: Tree, path: bytes, version: Entry) -> bytes | None:
    try:
        content, status = read_start(workspace.open(path), LARGEST)
    except OSError:
        return None
    return content if len(content) == version.size and entry_of(status) == version else None


def _store(retrieval: Retrieval, contents: Iterable[tuple[bytes, str]]) -> Iterator[bytes]:
    assert retrieval.receipt is not None
    manifest, statuses, made = retrieval.manifest, retrieval.receipt.statuses, b""
    with Tree(retrieval.out) as staged:
        for path, text in contents:
            content, written = a2b_base64(text), manifest.written[path]
            mtime_ns = parse_time(statuses[path].mtime)
            if mtime_ns is not None and hashlib.sha256(content).hexdigest() == written.sha256:
                if (folder := path.rpartition(b"/")[0]) != made:
                    staged.make_folders(made := folder)
                place, name = staged.locate(path)
                write_new(name, content, written.mode | 0o600, mtime_ns, place)
                yield path
