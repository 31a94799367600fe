"""Hands the files of `continue_from`, and the log, from one try of a step to the next."""

import os
import stat
from typing import List, NamedTuple, Optional, Sequence

from job_controller_agent.files import receipts
from job_controller_agent.files.copying import copy_file
from job_controller_agent.files.disks import has_content, matching, read_file, refresh, write_file
from job_controller_agent.files.globs import fingerprint, matches
from job_controller_agent.files.reads import ObservedReads, decode_reads
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.node.changes import salvage, shown, with_folders_above

MOST_TRIES = 100


class Saved(NamedTuple):
    """What a try has done to those files. Paths have no "./" here."""

    folder: str
    written: Sequence[bytes]
    deleted: Sequence[bytes]
    fingerprint: str
    reads: ObservedReads

    def with_reads(self, later: Sequence[bytes]) -> List[bytes]:
        """A receipt's records. What the try has read has gone into the files. The last record counts."""
        verdict, *paths = self.reads.records()
        return [*paths, *later, verdict] if self.reads.unobserved else [verdict, *paths, *later]

    @property
    def note(self) -> str:
        return f"This try continues from {shown([b'./' + path for path in self.written])}."


def try_numbers(job_folder: str) -> List[int]:
    """The latest first."""
    endings = (folder.rpartition("-")[2] for folder in matching(job_folder, "try-*"))
    return sorted(map(int, filter(str.isdecimal, endings)), reverse=True)


def earlier_tries(job_folder: str, number: int) -> List[str]:
    """Their folders, the latest first."""
    refresh(job_folder)
    return [f"{job_folder}/try-{each}" for each in try_numbers(job_folder) if each < number]


def last_saved(tries: Sequence[str], globs: Sequence[str]) -> Optional[Saved]:
    for folder in tries:
        try:
            contents = receipts.decode(read_file(f"{folder}/receipt"))
        except (receipts.IncompleteReceipt, ValueError):
            # It was killed, and may have had only a part of the files from the try before it.
            if not os.path.exists(f"{folder}/continued"):
                continue
            contents = receipts.decode(receipts.encode(salvage(folder)))
        digest = fingerprint(contents.checksums, globs)
        if digest and b"incomplete" not in contents.fields:
            kinds = {path: words[0] for path, words in contents.entries.items() if matches(path, globs)}
            written = sorted(path for path, kind in kinds.items() if path and kind in b"dfl")
            deleted = [path for path in contents.deleted if matches(path, globs)]
            unknown = ObservedReads(unobserved="it continued from a try that was killed")
            return Saved(folder, written, deleted, digest, decode_reads(contents.fields) or unknown)
    return None


def put_in_place(saved: Optional[Saved], try_folder: str) -> None:
    """Once the view is listed, so that they are results of this try too. The earlier try keeps its own."""
    if saved:
        source, out = os.fsencode(f"{saved.folder}/out/"), os.fsencode(f"{try_folder}/out/")
        for path in saved.deleted:
            # A folder may have become a link since.
            if not any(os.path.islink(out + above) for above in with_folders_above([b"./" + path])[:-1]):
                remove_tree(out + path)
        for path in with_folders_above(b"./" + path for path in saved.written):
            mode = os.lstat(source + path).st_mode
            if stat.S_ISDIR(mode) and os.path.isdir(out + path) and not os.path.islink(out + path):
                continue
            remove_tree(out + path)
            if stat.S_ISDIR(mode):
                os.mkdir(out + path)
                os.chmod(out + path, mode | 0o700)
            else:
                copy_file(source + path, out + path)
    write_file(f"{try_folder}/continued")


def last_log(tries: Sequence[str]) -> str:
    return next(filter(has_content, (f"{folder}/log" for folder in tries)), "")
