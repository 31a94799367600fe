"""A session runs this text with `python -c`. It starts the agent, and asks for it unless it is stored."""

import hashlib
import os
import sys


def boot(sha256: str, size: str, likely_path: str) -> None:
    path, text = os.path.join(os.path.expanduser("~"), os.path.expandvars(likely_path)), b""
    try:
        # Nothing has checked remote_root yet, and the bytecode in this folder will be believed.
        folder = os.lstat(os.path.dirname(path))
        if folder.st_uid == os.geteuid() and not folder.st_mode & 0o022 and os.path.isfile(path):
            with open(path, "rb") as file:
                text = file.read()
    except OSError:
        pass
    if hashlib.sha256(text).hexdigest() != sha256:
        print('["send",null]', flush=True)
        path, text = f"{os.devnull}/agent", sys.stdin.buffer.read(int(size))
    if len(text) == int(size):
        sys.argv = [path, "login.serve", os.fsdecode(text)]
        exec(text, {"__name__": "loader"})


if __name__ == "__main__":
    boot(*sys.argv[1:])
