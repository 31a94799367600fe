"""Finds the files in a receipt that the step did not change. No I/O.

An overlay lists a file that was only opened for writing, and a copy lists one of which only the ctime is new.
"""

from collections.abc import Callable, Iterable, Mapping, Set

from job_controller.staging import FILE, FOLDER, Entry, KnownFile, Manifest, ancestors, folders_above
from job_controller_batch.staging.receipts import SECOND, Receipt, parse_time


def unchanged_files(
    receipt: Receipt, generation: int, files_since: Callable[[int, bytes], Iterable[KnownFile]]
) -> set[bytes]:
    """Those with the bytes, mode and mtime of a version that the step can have seen."""
    manifest, reads = receipt.manifest, receipt.reads
    return {
        path
        for path, written in manifest.written.items()
        if written.kind == FILE
        and not (reads and reads.knows_found and path not in reads.found)
        and _is_as_found(receipt, path, files_since(generation, path), generation)
        # In a folder that the step removed and made again, what is left out would be deleted.
        and manifest.deleted.isdisjoint((path, *ancestors(path)))
    }


def folders_only_passed(manifest: Manifest, unchanged: Set[bytes], seen: Mapping[bytes, Entry]) -> set[bytes]:
    """Those that a sibling has removed, and that would come back for the sake of unchanged files alone."""
    gone = {path for path in folders_above(unchanged) if path not in seen or seen[path].kind != FOLDER}
    return gone - folders_above(manifest.written.keys() - unchanged - gone) if gone else gone


def _is_as_found(receipt: Receipt, path: bytes, known: Iterable[KnownFile], generation: int) -> bool:
    if not (receipt.reads and receipt.reads.knows_found):
        return any(_is_same(receipt, path, each, generation) for each in known)
    found, written = receipt.reads.found.get(path), receipt.manifest.written[path]
    mtime = parse_time(receipt.statuses[path].mtime)
    if found is None or (written.mode, mtime) != (found.mode, found.mtime_ns):
        return False
    return {each.sha256 for each in known if each.fits(found)} == {written.sha256}


def _is_same(receipt: Receipt, path: bytes, known: KnownFile, generation: int) -> bool:
    written, status, version = receipt.manifest.written[path], receipt.statuses[path], known.version
    mtime, ctime = parse_time(status.mtime), parse_time(status.ctime)
    if (written.sha256, written.mode) != (known.sha256, version.mode) or mtime is None or ctime is None:
        return False
    # A ctime in whole seconds shows a file system that keeps no fractions, as Lustre does not.
    tick = SECOND if ctime % SECOND == 0 or version.ctime_ns % SECOND == 0 else 1
    if mtime // tick != version.mtime_ns // tick:
        return False
    if known.since <= generation:
        return True
    # This step and a sibling may have appended the same line in the same tick, and then both are writes.
    # A copy is made as the step begins, so it can hold no version that is younger.
    could_see_it = receipt.isolation == "overlay" or mtime + SECOND < (receipt.began_ns or 0)
    return could_see_it and mtime != ctime
