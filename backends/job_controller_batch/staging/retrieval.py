"""One job's results on their way from the cluster."""

import os
import time
from collections.abc import Iterable, Set
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from job_controller.backend import Job
from job_controller.staging import (
    BOOKKEEPING,
    LINK,
    Manifest,
    Tree,
    Written,
    is_within,
    kept_folder,
    remove_tree,
    split_by_spelling,
)
from job_controller.workspace.left_results.placeholders import Placeholder, Placeholders
from job_controller_batch.layout import try_folder
from job_controller_batch.link.rsync import LARGE_FILE
from job_controller_batch.progress import BatchProgress
from job_controller_batch.staging.receipts import Receipt, parse_receipt

# From this size on, the workspace's version is worth a local copy as the basis of a delta transfer.
DELTA_FROM = 1024 * 1024
MANY_FILES = 500


@dataclass
class Retrieval:
    """It goes on until it `is_whole` or has a `failure`."""

    job: Job
    try_number: int = 0
    scheduler_output: str = ""
    receipt_data: bytes = b""
    receipt: Receipt | None = None
    manifest: Manifest = field(default_factory=Manifest)
    """The part of the receipt's that is to be published."""
    other_spellings: list[tuple[Manifest, Path]] = field(default_factory=list)
    """The parts that the workspace's disk cannot hold beside it, each with the folder that gets it."""
    withheld: list[bytes] = field(default_factory=list)
    unchanged: Set[bytes] = frozenset()
    """In the receipt, but no writes."""
    notes: list[str] = field(default_factory=list)
    left: dict[bytes, Placeholder] = field(default_factory=dict)
    """The files that stay on the cluster. In `manifest` they are links."""
    missing: list[bytes] = field(default_factory=list)
    moved: set[bytes] = field(default_factory=set)
    """Files that have come without a copy, and that the cluster's side has no more."""
    is_whole: bool = False
    failure: str = ""
    waiting_for: str = ""
    waiting_since: float | None = None

    @property
    def folder(self) -> "StagingFolder":
        return StagingFolder(self.job.spec.workspace, self.job.id)

    @property
    def out(self) -> Path:
        return self.folder.fetched(self.try_number) / "out"

    def take_receipt(self, data: bytes, only_workdir: bool) -> None:
        self.receipt, self.receipt_data = parse_receipt(data), data
        self.manifest, self.left = self.receipt.manifest, {}
        if only_workdir and (workdir := BatchProgress.of(self.job).workdir):
            self.manifest, self.withheld = self.manifest.split(
                lambda path: is_within(path, os.fsencode(workdir))
            )
        self.manifest, *others = split_by_spelling(self.manifest, self.job.spec.workspace)
        self.other_spellings = [(part, self.out.with_name(f"out-{n}")) for n, part in enumerate(others, 2)]
        self.missing = self.manifest.files

    def leave_out(self, unchanged: Set[bytes]) -> None:
        self.unchanged = unchanged
        if unchanged:
            self.manifest, _ = self.manifest.split(lambda path: path not in unchanged)
            self.withheld = [path for path in self.withheld if path not in unchanged]
            self.missing = self.manifest.files

    def leave(self, placeholders: Placeholders) -> None:
        if placeholders:
            links = {
                p: Written(LINK, 0o777, len(each.target), each.sha256) for p, each in placeholders.items()
            }
            self.manifest = Manifest({**self.manifest.written, **links}, self.manifest.deleted)
            self.left = dict(placeholders)
            self.missing = self.to_fetch

    @property
    def to_fetch(self) -> list[bytes]:
        return [path for path in self.manifest.files if path not in self.left]

    def large(self, paths: Iterable[bytes]) -> list[bytes]:
        return [path for path in paths if (self.manifest.written[path].size or 0) >= DELTA_FROM]

    def is_slow_to_verify(self) -> bool:
        sizes = (self.manifest.written[path].size or 0 for path in self.missing)
        return len(self.missing) > MANY_FILES or sum(sizes) >= LARGE_FILE

    def lacks_all_of_out(self) -> bool:
        """Then rsync can list the folder itself, which is much faster than being given many names."""
        receipt = self.receipt
        if not receipt or receipt.is_seeded or receipt.skipped or self.withheld or self.unchanged:
            return False
        return not self.other_spellings and 1 < len(self.missing) == len(self.manifest.files)

    def waited(self) -> float:
        self.waiting_since = self.waiting_since or time.monotonic()
        return time.monotonic() - self.waiting_since


@dataclass(frozen=True)
class StagingFolder:
    """A job's own folder in the workspace, where its results wait until they are verified and published."""

    workspace: str
    job_id: str

    @property
    def bookkeeping(self) -> Path:
        return Path(self.workspace, os.fsdecode(BOOKKEEPING))

    @property
    def kept(self) -> Path:
        return Path(self.workspace, os.fsdecode(kept_folder(self.job_id)))

    @property
    def earlier_tries(self) -> Path:
        return self.bookkeeping / self.job_id / "earlier-tries"

    def fetched(self, try_number: int) -> Path:
        """Holds out/ and log, as the try's folder on the cluster does."""
        return self.bookkeeping / try_folder(self.job_id, try_number)

    def make(self, try_number: int) -> None:
        """Follows no link, and does not bring back a workspace that has been removed."""
        with Tree(self.workspace) as tree:
            tree.make_folders(os.fsencode(self.fetched(try_number).relative_to(self.workspace) / "out"))

    def set_aside(self, try_number: int, failures: int) -> Path:
        place = self.bookkeeping / self.job_id / f"failed-try-{failures}"
        remove_tree(place)  # left by a controller that was killed just now
        return (self.fetched(try_number) / "out").rename(place)

    def remove(self) -> bool:
        """All but `kept` and what is set aside. False if something would not go yet."""
        own = self.bookkeeping / self.job_id
        if self.bookkeeping.is_symlink() or own.is_symlink():
            return True
        outcomes = [remove_tree(folder) for folder in own.glob("try-*")]
        with suppress(OSError):
            own.rmdir()
            self.bookkeeping.rmdir()
        return all(outcomes)
