"""Every name in the cache. Its folder holds:

    entries/NAME/data          beside it `label` and `used`, and for an image `workdir`, `sum` and `stamp`
    entries/NAME/refs/ID       one for each user of the entry, with the path of its job folder or jobs folder
    locks/NAME/HOLDER/beat     the holder's counter; beside it the parts of an entry that is about to appear
    tags/NAME                  the entry that a tag stood for when it was last looked up
    work/                      pulls in progress, and what is being removed
    clock                      touched to read the file system's time

The agent adds the login node's architecture to the names of images and tags.
"""

import hashlib
from dataclasses import dataclass
from typing import Self

from job_controller_batch.layout import Layout

VERSION = 1


@dataclass(frozen=True)
class CacheLayout:
    folder: str

    PIN_PREFIX = "pull-"
    """Starts the name of a pull's holder, and of the reference that it leaves until jobs take theirs."""

    @classmethod
    def within(cls, layout: Layout, group: str | None) -> Self:
        # With the version in the name, controllers of two versions can share a cluster.
        return cls(
            f"{layout.root}/cache-v{VERSION}-{group}" if group else f"{layout.private}/cache-v{VERSION}"
        )

    def data(self, entry: str) -> str:
        return f"{self.folder}/entries/{entry}/data"

    @staticmethod
    def image(digest: str) -> str:
        return f"image-{digest}"

    @staticmethod
    def tag(reference: str) -> str:
        return f"tag-{hashlib.sha256(reference.encode()).hexdigest()}"

    @staticmethod
    def kind(name: str) -> str:
        """`input`, `image`, `layers` or `tag`."""
        prefix = name.partition("-")[0]
        return {"file": "input", "built": "image"}.get(prefix, prefix)

    @staticmethod
    def digest(name: str) -> str:
        return name.partition("-")[2][:64]
