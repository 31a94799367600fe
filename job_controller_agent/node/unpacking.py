"""Unpacks an image file that the runtime cannot mount, once for all of the account's steps on the node.

Each image is an entry of a store on node_scratch. Its users hold a shared lock on it until they exit.
"""

import fcntl
import os
import stat
import time
from contextlib import suppress

from job_controller_agent.files.programs import output_of
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.node.scheduler import HOST
from job_controller_agent.node.step import BatchJob

MOST_UNPACKED = 4
# A node's own cleaner may remove single files that are some days old.
_LIFETIME = 3 * 86400


def is_own_folder(path: str) -> bool:
    with suppress(OSError):
        status = os.lstat(path)
        return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
    return False


class ImageStore:
    def __init__(self, job: BatchJob, runtime: str, image: str, scratch: str) -> None:
        self._runtime, self._image, self._scratch = runtime, image, scratch
        # The node's name is in it, since locks may not reach across a disk that nodes share.
        self._store = f"{job.scratch_base}/job-controller-images.{os.geteuid()}.{HOST}"
        self._period = f"image-{int(time.time()) // _LIFETIME}-"
        status = os.stat(image)
        version = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        self._entry = f"{self._store}/{self._period}" + "-".join(map(str, version))

    def hold(self) -> str:
        """The unpacked image, if the store has it."""
        with suppress(OSError):
            if is_own_folder(self._store):
                lock = os.open(self._entry, os.O_RDONLY)
                fcntl.flock(lock, fcntl.LOCK_SH)
                # It may have been evicted before the lock was granted.
                is_current = os.path.samestat(os.fstat(lock), os.stat(self._entry))
                if is_current and os.path.isdir(f"{self._entry}/root"):
                    os.utime(self._entry)
                    return f"{self._entry}/root"
                os.close(lock)
        return ""

    def unpack(self) -> str:
        try:
            os.makedirs(self._store, exist_ok=True)
            turn = open(f"{self._store}/turn" if is_own_folder(self._store) else "", "ab")  # noqa: SIM115
            fcntl.flock(turn, fcntl.LOCK_EX)
        except OSError:
            # With no store or no locks, the step has a copy of its own.
            self._unpack_into(f"{self._scratch}/unpacked")
            return f"{self._scratch}/unpacked/root"
        with turn:
            return self.hold() or self._add(MOST_UNPACKED - 1)

    def _add(self, kept: int) -> str:
        self._evict(kept)
        try:
            self._unpack_into(f"{self._store}/draft")
        except OSError as error:
            remove_tree(f"{self._store}/draft")
            if kept and any(words in str(error).lower() for words in ("no space", "quota")):
                return self._add(0)
            raise
        remove_tree(self._entry)
        os.rename(f"{self._store}/draft", self._entry)
        return self.hold() or f"{self._entry}/root"

    def _evict(self, kept: int) -> None:
        """Keeps that many of the most recently used, and those that are in use."""
        entries = [f"{self._store}/{name}" for name in os.listdir(self._store) if name.startswith("image-")]
        current = [entry for entry in entries if entry.startswith(f"{self._store}/{self._period}")]
        for entry in set(entries) - set(sorted(current, key=os.path.getmtime, reverse=True)[:kept]):
            remove_tree(f"{self._store}/evicted")
            lock = os.open(entry, os.O_RDONLY)
            with suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.rename(entry, f"{self._store}/evicted")
            os.close(lock)
        remove_tree(f"{self._store}/evicted")

    def _unpack_into(self, folder: str) -> None:
        remove_tree(folder)
        os.makedirs(f"{folder}/temporary")
        variables = {name: value for name, value in os.environ.items() if name.lower() != "no_proxy"}
        variables.update(dict.fromkeys(("APPTAINER_TMPDIR", "SINGULARITY_TMPDIR"), f"{folder}/temporary"))
        # Singularity would first ask its makers' key server about the file, and might wait long for that.
        # With a proxy that cannot exist, it goes on at once.
        variables.update(dict.fromkeys(("https_proxy", "HTTPS_PROXY"), "http://127.0.0.1:0"))
        command = [self._runtime, "--quiet", "build", "--sandbox", f"{folder}/root", self._image]
        output_of(*command, env=variables, preexec_fn=lambda: os.umask(0o022))
        remove_tree(f"{folder}/temporary")
