"""A job's own folder in the workspace, where its results wait until they are verified and published."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from job_controller.staging import BOOKKEEPING, Tree, kept_folder, remove_tree
from job_controller_batch.layout import try_folder


@dataclass(frozen=True)
class StagingFolder:
    workspace: str
    job_id: str

    @property
    def bookkeeping(self) -> Path:
        return Path(self.workspace, os.fsdecode(BOOKKEEPING))

    @property
    def kept(self) -> Path:
        return Path(self.workspace, os.fsdecode(kept_folder(self.job_id)))

    def fetched(self, try_number: int) -> Path:
        """Holds out/ and log, as the try's folder on the cluster does."""
        return self.bookkeeping / try_folder(self.job_id, try_number)

    def make(self, try_number: int) -> None:
        """Follows no link, and does not bring back a workspace that has been removed."""
        with Tree(self.workspace) as tree:
            tree.make_folders(os.fsencode(self.fetched(try_number).relative_to(self.workspace) / "out"))

    def remove(self) -> bool:
        """All but `kept`. False if something would not go yet."""
        own = self.bookkeeping / self.job_id
        if self.bookkeeping.is_symlink() or own.is_symlink():
            return True
        outcomes = [remove_tree(folder) for folder in own.glob("try-*")]
        with suppress(OSError):
            own.rmdir()
            self.bookkeeping.rmdir()
        return all(outcomes)
