"""Looks a tag up, or pulls an image. Each is a task."""

import os
import shutil
import stat
import subprocess
import time
from contextlib import suppress
from typing import Dict, List, NamedTuple, Optional, Tuple

from job_controller_agent.files import disks, records, sif
from job_controller_agent.files.disks import first_line, matching, read_file, write_file
from job_controller_agent.files.hashing import checksum
from job_controller_agent.files.programs import output_of
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.login.cache import USING, Place, lock, publish, unlock
from job_controller_agent.login.cache_images import MACHINE, is_whole, stamp_of
from job_controller_agent.login.cache_inputs import has_sum
from job_controller_agent.login.calls import as_text, operation
from job_controller_agent.login.site import own_file
from job_controller_agent.login.submissions import AGENT_LINK
from job_controller_agent.login.tasks import Task, start


class PullJob(NamedTuple):
    """Runs node/pull.py, and leaves its exit code in `ended`."""

    folder: str
    """Within the task's own. Once that has gone, a job that still waits does nothing."""
    submissions: List[Tuple[Dict[str, bytes], List[str]]]
    """Ways to submit it: the files to write, and the command."""


class Access(NamedTuple):
    """To a registry."""

    login: Tuple[str, str]
    job: Optional[PullJob]
    """For a login node that has no runtime."""


@operation(USING)
def start_tag_check(cache: Place, task: Task, access: Access, source: str, old: str, patience: float) -> None:
    start(cache, task, lambda *own: _Puller(cache, task, access, *own).check_tag(source, old, patience))


@operation(USING)
def start_pull(cache: Place, task: Task, access: Access, source: str, label: str) -> None:
    """The source names a digest, so a tag that moves meanwhile changes nothing."""
    start(cache, task, lambda *own: _Puller(cache, task, access, *own).pull(source, label))


def _pull_in_job(job: PullJob, login: Tuple[str, str], source: str, options: Tuple[str, ...]) -> bytes:
    os.mkdir(job.folder, 0o700)
    asked = {"source": source, "options": " ".join(options), "user": login[0], "password": login[1]}
    umask = os.umask(0o077)
    write_file(f"{job.folder}/request", records.encode_fields({**asked, "umask": umask}))
    write_file(f"{job.folder}/{AGENT_LINK}", bytes(own_file))
    os.umask(umask)
    # The scheduler would store the registry's password with the job.
    variables = {name: value for name, value in os.environ.items() if not name.endswith("_DOCKER_PASSWORD")}
    for files, command in job.submissions:
        for path, content in files.items():
            write_file(path, content)
        done = subprocess.run(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if not done.returncode:
            break
    else:
        raise OSError(f"there is no runtime here, and a job that pulls is refused: {as_text(done.stdout)}")
    while not first_line(f"{job.folder}/ended"):
        time.sleep(0.5)
        disks.refresh(job.folder)
    if first_line(f"{job.folder}/ended") != "0":
        raise OSError(as_text(read_file(f"{job.folder}/errors")).strip() or "the job that pulls was stopped")
    disks.refresh(os.path.dirname(job.folder))
    return read_file(f"{job.folder}/workdir")


class _Puller:
    def __init__(self, cache: Place, task: Task, access: Access, work: str, scratch: str) -> None:
        sif.set_for_pulls(scratch, work, *access.login)
        self._cache, self._holder, self._lock = cache, task.holder, task.lock
        self._root, self._work, self._data = cache.folder, work, f"{work}/data"
        self._runtime = shutil.which("apptainer") or shutil.which("singularity") or ""
        self._access, self._workdir = access, b""
        if not (self._runtime or access.job):
            raise OSError("neither apptainer nor singularity is on the PATH; put `module load` in `setup`")

    def pull(self, source: str, label: str) -> None:
        if not self._mend(self._lock):
            self._download(source, "--disable-cache")
            self._add(self._lock, label)

    def check_tag(self, source: str, outdated: str, patience: float) -> None:
        tag = f"{self._root}/tags/{self._lock}"
        draft = f"{self._root}/locks/{self._lock}/{self._holder}/record"
        if first_line(tag) != outdated:
            return
        digest = self._runtime and self._digest(source, patience)
        entry = f"image-{digest}-{MACHINE}" if digest else self._pull_tag(source)
        write_file(draft, f"{entry} {self._holder}\n")
        os.rename(draft, tag)

    def _digest(self, source: str, patience: float) -> str:
        command, nowhere = sif.digest_question(self._runtime, f"docker://{source}", self._data)
        limit = ["timeout", "--foreground", str(patience)]
        done = subprocess.run(limit + command, env=nowhere, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        digest = sif.digest_in(as_text(done.stdout))
        if not digest and done.returncode == 124:
            raise OSError(f"the registry did not answer within {patience:g} s")
        return digest

    def _download(self, source: str, *options: str) -> None:
        if self._access.job and not self._runtime:
            self._workdir = _pull_in_job(self._access.job, self._access.login, source, options)
        else:
            self._workdir = sif.pull(self._runtime, source, self._data, options)

    def _pull_tag(self, source: str) -> str:
        """For a runtime that tells no digest. Returns the entry, which is named after the image's bytes.

        The runtime's own cache is kept, so an unchanged tag costs no download and gives the same bytes.
        """
        layers, kept = f"{self._root}/entries/layers-{self._lock[len('tag-') :]}", f"{self._work}/cache"
        with suppress(OSError):
            os.rename(f"{layers}/data", kept)
            sums = read_file(f"{kept}/sums").splitlines()
            if os.stat(kept).st_uid != os.geteuid() or sorted(sums) != _sums(kept).splitlines():
                remove_tree(kept)
        try:
            self._download(source)
        finally:
            with suppress(OSError):
                if matching(kept, "oci-tmp/*"):
                    write_file(f"{kept}/sums", _sums(kept))
                    if self._cache.group:
                        output_of("chmod", "-R", "g+rwX", kept)
                    os.makedirs(layers, exist_ok=True)
                    write_file(f"{layers}/label", source)
                    os.rename(kept, f"{layers}/data")
                    disks.touch(f"{layers}/used")
        entry = f"built-{checksum(os.open(self._data, os.O_RDONLY))}-{MACHINE}"
        if lock(self._cache, self._holder, {entry: ""})[entry].startswith(f"{self._holder} "):
            if not self._mend(entry):
                self._add(entry, source)
            unlock(self._cache, self._holder, [entry])
        return entry

    def _mend(self, entry: str) -> bool:
        """False unless the entry's bytes are still the right ones."""
        folder = f"{self._root}/entries/{entry}"
        known = os.path.exists(f"{folder}/workdir") and os.fsdecode(read_file(f"{folder}/sum"))
        with suppress(OSError):
            if known and (is_whole(folder) or has_sum(f"{folder}/data", known)):
                self._seal(entry)
                return True
        return False

    def _add(self, entry: str, label: str) -> None:
        own = f"{self._root}/locks/{entry}/{self._holder}"
        write_file(f"{own}/workdir", self._workdir)
        write_file(f"{own}/sum", checksum(os.open(self._data, os.O_RDONLY)))
        write_file(f"{own}/label", label)
        os.chmod(self._data, 0o440)
        os.rename(self._data, f"{own}/data")
        publish(self._root, self._holder, entry, "label", "workdir", "sum", "data")
        self._seal(entry)

    def _seal(self, entry: str) -> None:
        """The stamp makes the entry usable. The pin keeps it until the jobs have their references."""
        folder = f"{self._root}/entries/{entry}"
        os.makedirs(f"{folder}/refs", exist_ok=True)
        write_file(f"{folder}/refs/{self._holder}")
        write_file(f"{self._root}/locks/{entry}/{self._holder}/stamp", f"{stamp_of(folder)}\n")
        publish(self._root, self._holder, entry, "stamp")


def _sums(folder: str) -> bytes:
    """Of the files in its folders, as sha256sum prints them, and sorted."""
    files = (
        path for path, status in disks.readable_tree(folder) if stat.S_ISREG(status.st_mode) and b"/" in path
    )
    sums = {path: checksum(os.open(os.fsencode(f"{folder}/") + path, os.O_RDONLY)) for path in files}
    return b"".join(sorted(b"%s  ./%s\n" % (sha256.encode(), path) for path, sha256 in sums.items()))
