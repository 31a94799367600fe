"""Waits until the mirror looks on this node as it does on the login node."""

import os
import time
from contextlib import suppress
from itertools import chain
from typing import Dict, Iterable, List

from job_controller_agent.files import records
from job_controller_agent.files.disks import first_line, read_file, refresh
from job_controller_agent.files.hashing import checksum
from job_controller_agent.files.walking import FOLDER, kind_of, walk_folders
from job_controller_agent.node.changes import parent, with_folders_above
from job_controller_agent.node.scheduler import HOST
from job_controller_agent.node.side_by_side import side_by_side
from job_controller_agent.node.step import Step

_PAUSES = (0.02, 0.05, 0.1, 0.2, 0.5, 1)
# In bytes of the list of changes.
_LONG_CHECK = 50000


def await_inputs(step: Step) -> List[bytes]:
    """Gives the paths that never came."""
    if step.spec.fixed_wait:
        step.job.stop.sleep(float(step.spec.fixed_wait))
        return []
    due, tries = time.monotonic() + step.spec.sync_timeout, 0
    while True:
        late = _late_changes(step) or _purged_folder(step) or _lost_results(step)
        if not late:
            _take_later_changes(step)
        if not late or step.job.stop.is_set or (time.monotonic() >= due and tries >= len(_PAUSES)):
            return late
        if tries == len(_PAUSES) - 1:
            step.signal("stale")  # the controller sends again what the site has purged
        step.job.stop.sleep(_PAUSES[min(tries, len(_PAUSES) - 1)])
        tries += 1


def read_changes(step: Step, start: int) -> Dict[bytes, bytes]:
    """ "TYPE SIZE SHA256" for each path that has changed from there to the step's stage-in."""
    due, found = step.spec.changes_to - start, {}
    if due <= 0:
        return {}
    with open(f"{step.job.spec.workspace_folder}/changes", "rb") as file:
        file.seek(start)
        changes = records.split(file.read())
    for record in changes:
        facts, _, name = record.partition(b" ./")
        if not name:
            break  # NFS shows a part that has not arrived as NULs
        # A later change, which this step may or may not see, replaces an earlier one of the same path.
        if due > 0 or b"./" + name in found:
            found[b"./" + name] = facts
        due -= len(record) + 1
    if due > 0:
        raise FileNotFoundError("the list of changes is not whole")
    return found


def _take_later_changes(step: Step) -> None:
    """As on a shared disk, a step that has waited sees what its siblings have published since."""
    folder, submitted = step.job.spec.workspace_folder, step.spec
    with suppress(OSError), open(f"{folder}/changes", "rb") as changes:
        end = os.fstat(changes.fileno()).st_size
        if end > submitted.changes_to and first_line(f"{folder}/epoch") == submitted.epoch:
            step.spec = submitted._replace(changes_to=end)
            # They are not waited for.
            if _late_changes(step):
                step.spec = submitted


def _late_changes(step: Step) -> List[bytes]:
    """Checks each change that no earlier step on this node has checked."""
    marker = f"{step.job.spec.workspace_folder}/seen/{HOST}"
    end = step.spec.changes_to

    def checked() -> int:
        epoch, _, position = os.fsdecode(read_file(marker)).strip().partition(" ")
        is_valid = epoch == step.spec.epoch and position.strip().isdigit()
        return max(int(position) if is_valid else 0, step.spec.changes_from)

    start = checked()
    if end - start >= _LONG_CHECK:
        # Of steps that start together, one makes a long check for all. It is no lock: at worst several do.
        checker = read_file(f"{marker}.checker").strip()
        for _ in range((end - start) // 2000):
            if start >= end or step.job.stop.is_set or not _is_other_process(checker):
                break
            step.job.stop.sleep(0.1)
            start = checked()
        if start < end:
            _overwrite(f"{marker}.checker", f"{os.getpid():20}\n")
    try:
        expected = read_changes(step, start)
    except OSError:
        return [b"the list of changes"]
    mirror = os.fsencode(step.job.mirror)
    # By its own name: NFS does not ask again for "folder/.".
    for folder in with_folders_above(map(parent, expected)) if expected else ():
        refresh(mirror + folder[1:])

    def missing(paths: Iterable[bytes]) -> List[bytes]:
        return [path for path in paths if not _has_arrived(mirror + path[1:], expected[path])]

    late = sorted(chain(*side_by_side(missing, list(expected))))
    if start < end and not late and checked() < end:
        _overwrite(marker, f"{step.spec.epoch} {end:20}\n")
    return late


def _has_arrived(path: bytes, facts: bytes) -> bool:
    kind, size, sha256 = facts.decode().split(" ")
    if kind == "x":
        return True
    try:
        status = os.lstat(path)
        if kind_of(status) != kind or (kind != FOLDER and status.st_size != int(size)):
            return False
        return sha256 == "-" or checksum(os.open(path, os.O_RDONLY)) == sha256
    except OSError:
        return False


def _is_other_process(number: bytes) -> bool:
    return number.isdigit() and int(number) != os.getpid() and os.path.exists(b"/proc/" + number)


def _overwrite(path: str, text: str) -> None:
    """In place and at one length: a step that found the file empty would check everything again."""
    with suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.write(text.encode())


def _purged_folder(step: Step) -> List[bytes]:
    """A purge while the job waited in the queue shows in a folder's mtime."""
    folder, age = step.job.spec.workspace_folder, step.spec.survey_age
    # The larger the mirror, the longer one look serves for all steps.
    with suppress(OSError):
        if age and time.time() - os.stat(f"{folder}/surveyed").st_mtime < age:
            return []
    try:
        stamp = os.stat(f"{folder}/stamp").st_mtime_ns
        for path, status in walk_folders(os.fsencode(step.job.mirror)):
            if status.st_mtime_ns > stamp:
                return [b"./" + path]
    except OSError:
        return [b"./"]
    if age:
        with suppress(OSError):
            os.utime(f"{folder}/surveyed")
    return []


def _lost_results(step: Step) -> List[bytes]:
    """A result that was left on the cluster cannot be sent again."""
    folder = step.job.spec.workspace_folder
    refresh(folder)
    if not os.path.exists(f"{folder}/lacking"):
        return []
    return records.split(read_file(f"{folder}/lacking")) or [b"./"]
