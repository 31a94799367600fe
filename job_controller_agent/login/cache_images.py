"""Finds images in the cache, and keeps the references to them. pulls.py brings them there."""

import os
import re
from contextlib import suppress
from typing import Mapping, NamedTuple, Optional, Union

from job_controller_agent.files.disks import first_line, read_whole, touch, unlink
from job_controller_agent.files.sif import workdir_in
from job_controller_agent.login.cache import USING, Place, now_in, opened, refer
from job_controller_agent.login.calls import operation
from job_controller_agent.login.data import in_seconds

# As bash's HOSTTYPE spells it, which the first entries were named by.
MACHINE = os.uname().machine.replace("ppc", "powerpc")


class Image(NamedTuple):
    path: str
    """Absolute, on the cluster."""
    workdir: str
    """The image's WORKDIR, or empty."""


class MissingImage(NamedTuple):
    lock: str
    tag_record: str


@operation(USING)
def find_image(
    cache: Place, name: str, lifetime: Optional[float], outdated: str, pin: str, jobs: Mapping[str, str]
) -> Union[Image, MissingImage]:
    """Takes a tag's name or an entry's. The jobs, with their folders by id, get references to what is found.

    A tag's record counts if it is young, or is not `outdated` any more. With no `lifetime`, it is made young.
    """
    root, record = opened(cache), ""
    entry = name = f"{name}-{MACHINE}"
    tag = f"{root}/tags/{name}"
    if name.startswith("tag-"):
        record = first_line(tag)
        entry = record.rpartition(" ")[0]
        may_age = outdated in ("unknown", record)
        is_named = re.fullmatch(r"(image|built)-[\w-]+", entry)
        if not is_named or (may_age and lifetime is not None and _age(root, tag) >= lifetime):
            entry = ""
    folder = f"{root}/entries/{entry}"
    if not (entry and refer(folder, "workdir", jobs) and is_whole(folder)):
        return MissingImage(entry if entry.startswith("image-") else name, record)
    if lifetime is None and record:
        touch(tag)
    if pin:
        unlink(f"{folder}/refs/{pin}")
    return Image(f"{folder}/data", workdir_in(read_whole(f"{folder}/workdir")))


@operation(USING)
def forget_tag(cache: Place, name: str) -> None:
    unlink(f"{opened(cache)}/tags/{name}-{MACHINE}")


def stamp_of(folder: str) -> str:
    status = os.lstat(f"{folder}/data")
    return f"{status.st_size} {in_seconds(status.st_mtime_ns)} {in_seconds(status.st_ctime_ns)}"


def is_whole(folder: str) -> bool:
    with suppress(OSError):
        return stamp_of(folder) == first_line(f"{folder}/stamp")
    return False


def _age(root: str, path: str) -> float:
    return abs(now_in(root) - os.stat(path).st_mtime)
