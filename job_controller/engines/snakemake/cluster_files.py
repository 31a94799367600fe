"""What the clusters have at absolute paths: whether it has changed, and whether this machine has the same."""

import atexit
import glob
import hashlib
import json
import os
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from job_controller.config.file import Config
from job_controller.engines.limits import MOST_STEPS
from job_controller.engines.snakemake import CLUSTER_NOTES
from job_controller.errors import ControllerError, TransientError
from job_controller.watching.detached import detached_backend
from job_controller.workspace.left_results.store import RemoteResultStore
from job_controller.workspace.scan import entry_at
from job_controller_agent.files.hashing import checksum

_ALWAYS_COMPARED = 2**20
"""Larger files count as the same if their sizes and times are."""


class Stamp(NamedTuple):
    size: int
    mtime_ns: int

    @classmethod
    def read(cls, text: str) -> "Stamp":
        size, seconds = text.split()
        return cls(int(size), int(seconds.replace(".", "")))


class Site(NamedTuple):
    """A backend, by its name in the config."""

    name: str
    is_this_machine: bool = False
    stages: bool = False


class ClusterFiles:
    """Each folder is listed once. A listing has "SIZE MTIME" for a file, and "" for a folder."""

    def __init__(self, config: Config, forced: str) -> None:
        """`forced` is from --backend. It logs in at first need."""
        self._config, self._forced = config, forced
        self._backends: dict[str, Any] = {}
        self._listings: dict[object, tuple[object, dict[str, str]]] = {}
        self._notes: dict[str, tuple[str, int]] | None = None
        self._notes_file = Path(os.devnull)

    def backend(self, name: str) -> Any:
        """None if the config lacks it. That of a site which stages is also a RemoteResultStore."""
        if name not in self._backends and name in self._config.backends:
            atexit.register((held := ExitStack()).close)
            self._backends[name] = held.enter_context(detached_backend(self._config, name, str(uuid.uuid4())))
        return self._backends.get(name)

    def site(self, backend: str) -> Site:
        """For a step's `compute_backend`, which may be empty. It contacts no cluster."""
        name = self._config.backend_name(self._forced or backend)
        if self._config.backends[name].type == "local":
            return Site(name, is_this_machine=True)
        return Site(name, stages=isinstance(self.backend(name), RemoteResultStore))

    def open_notes(self) -> None:
        """Once Snakemake is in its working directory."""
        self._notes, self._notes_file = {}, Path(CLUSTER_NOTES).absolute()
        for line in self._notes_file.read_bytes().splitlines() if self._notes_file.exists() else ():
            with suppress(ValueError):  # a line that a crash has cut
                key, version, time_ns = json.loads(line)
                self._notes[key] = (version, time_ns)

    def find(self, site: str, path: str) -> str | None:
        try:
            return self.listing(site, os.path.dirname(path)).get(path)
        except TransientError:
            raise
        except ControllerError:  # its folder is too large
            return self._list(site, path).get(path)

    def listing(self, site: str, folder: str) -> dict[str, str]:
        start = glob.escape(folder.rstrip("/"))
        # On a disk that both machines share, a job may have added to it.
        version = os.stat(folder).st_mtime_ns if os.path.isdir(folder) else 0
        return self._list(site, f"{start}/*", f"{start}/.[!.]*", version=version)

    def file_stamp(self, site: str, path: str, found: str) -> Stamp:
        stamp = Stamp.read(found)
        return Stamp(stamp.size, self._changed_at(f"{site} {path}", found, stamp.mtime_ns))

    def folder_stamp(self, site: str, folder: str) -> Stamp:
        """It changes with any file under it."""
        files = self._list(site, folder, deep=True)
        newest = max((Stamp.read(found).mtime_ns for found in files.values()), default=0)
        return Stamp(0, self._changed_at(f"{site} {folder}", _digest(sorted(files.items())), newest))

    def is_same(self, site: str, path: str) -> bool:
        """Whether the cluster has there what this machine has."""
        if (found := self.find(site, path)) is None or os.path.isdir(path) != (not found):
            return False
        walked = (
            os.path.join(top, name) for top, _, names in os.walk(path, followlinks=True) for name in names
        )
        ours = {each: entry_at(Path(os.path.realpath(each))) for each in ([path] if found else walked)}
        theirs = {path: found} if found else self._list(site, path, deep=True, version=ours)
        if ours.keys() != theirs.keys():
            return False
        pairs = {each: (Stamp(*own[2:4]), Stamp.read(theirs[each])) for each, own in ours.items() if own}
        if any(own.size != other.size for own, other in pairs.values()):
            return False
        key, version = f"same on {site} {path}", _digest(sorted(pairs.items()))
        if (self._notes or {}).get(key) == (version, 0):
            return True
        unsure = {
            each: own.size
            for each, (own, other) in pairs.items()
            if own != other or own.size <= _ALWAYS_COMPARED
        }
        sums = self.backend(site).checksums(unsure)
        if is_same := all(sums.get(each) == checksum(os.open(each, os.O_RDONLY)) for each in unsure):
            self._note(key, version, 0)
        return is_same

    def _list(self, site: str, *patterns: str, deep: bool = False, version: object = None) -> dict[str, str]:
        """Asks again if the `version`, which describes this machine's files, is another."""
        if (key := (site, patterns, deep)) not in self._listings or self._listings[key][0] != version:
            parts = [self.backend(site).list_files(each, deep=deep, limit=MOST_STEPS) for each in patterns]
            self._listings[key] = version, {path: found for part in parts for path, found in part.items()}
        return self._listings[key][1]

    def _changed_at(self, key: str, version: str, mtime_ns: int) -> int:
        """When this version was first seen, by this machine's clock. So an older file is a change too."""
        if self._notes is None:
            return mtime_ns
        if key not in self._notes:
            self._note(key, version, min(mtime_ns, time.time_ns()))
        elif self._notes[key][0] != version:
            self._note(key, version, time.time_ns())
        return self._notes[key][1]

    def _note(self, key: str, version: str, time_ns: int) -> None:
        assert self._notes is not None
        self._notes[key] = (version, time_ns)
        with self._notes_file.open("a") as file:
            file.write(f"\n{json.dumps([key, version, time_ns])}")


def _digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()
