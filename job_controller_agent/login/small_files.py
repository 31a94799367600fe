"""Small files that travel within a call, in base64. What fails here is left to rsync, which says why."""

import binascii
import os
from contextlib import suppress
from typing import List, Sequence

from job_controller_agent.files import records
from job_controller_agent.files.copying import READ, read_start, write_new
from job_controller_agent.files.disks import is_plain_folder, unlink
from job_controller_agent.login.calls import operation

LARGEST = 4096


@operation("store the workspace's files")
def store_small_files(folder: str, folders: Sequence[bytes], files: bytes) -> bool:
    """`folders` lead to the files, parents first. A file is a record of `MODE MTIME CONTENT PATH`."""
    root = os.fsencode(f"{folder}/")
    with suppress(OSError, OverflowError):
        for path in (b"", *folders):
            os.makedirs(root + path, exist_ok=True)
            if not is_plain_folder(root + path):
                return False
        for record in records.split(files):
            mode, mtime_ns, content, path = record.split(b" ", 3)
            file = (root + path, binascii.a2b_base64(content), int(mode), int(mtime_ns))
            try:
                write_new(*file)
            except FileExistsError:
                unlink(root + path)
                write_new(*file)
        return True
    return False


@operation("read the results")
def read_small_files(folder: str, paths: bytes) -> List[str]:
    """`paths` are records. Nothing for a file that cannot be read."""
    root, contents = os.fsencode(f"{folder}/"), []
    for path in records.split(paths):
        content = b""
        with suppress(OSError):
            content, _ = read_start(os.open(root + path, READ), LARGEST + 1)
        contents.append(binascii.b2a_base64(content, newline=False).decode())
    return contents
