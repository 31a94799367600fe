"""Lets the lab's account run this checkout on the cluster, as with `transport: local`.

The cluster has another /usr, and its account may be unable to reach the interpreter or the checkout. So the
sandbox mounts them under its own folder, and a script starts the interpreter with this machine's libraries.
"""

import re
import shlex
import sys
import sysconfig
from pathlib import Path

from lab import machine

CHECKOUT = Path(__file__).resolve().parents[2]


def lend_python(folder: Path) -> str:
    """Leaves links in `folder` that sandbox.sh turns into mounts. Returns bash that runs Python inside."""
    interpreter = Path(sys.executable).resolve()
    loader = Path(re.search(r"(/\S+/ld-linux\S+)", machine.run(["ldd", interpreter]).stdout)[1]).resolve()
    sources = {
        "python": Path(sys.base_prefix).resolve(),
        "packages": Path(sysconfig.get_path("purelib")),
        "checkout": CHECKOUT,
        "libraries": loader.parent,
    }
    folder.mkdir(mode=0o755)
    for name, source in sources.items():
        (folder / name).mkdir()
        (folder / f"{name}.source").symlink_to(source)
    command = [
        f"PYTHONHOME={folder}/python",
        f"PYTHONPATH={folder}/checkout:{folder}/checkout/backends:{folder}/packages",
        f"{folder}/libraries/{loader.name}",
        "--library-path",
        # Its own libpython first: the machine may have another.
        f"{folder}/python/lib:{folder}/libraries",
        f"{folder}/python/{interpreter.relative_to(sources['python'])}",
    ]
    return f"exec env {shlex.join(command)}"
