"""Packs the login node's Python and tar with their loader and libraries, so that they run in any image.

`bin/NAME` starts `real/NAME`. Python finds its modules from there, as it would from /usr/bin.
"""

import hashlib
import os
import py_compile
import re
import shutil
import stat
import sys
import zipfile
from contextlib import suppress
from typing import List

from job_controller_agent.files.copying import link_or_copy
from job_controller_agent.files.disks import first_line, matching, readable_tree, write_file
from job_controller_agent.files.programs import output_of
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.login import site
from job_controller_agent.login.calls import LONG, operation
from job_controller_agent.login.cargo import Parcel

# The system's Python is packed with the system's libraries, whatever modules are loaded.
_PLAINLY = ["env", "-u", "LD_LIBRARY_PATH", "-u", "LD_PRELOAD"] if sys.executable.startswith("/usr/") else []
_STARTER = """#!/bin/sh
tools=${0%/bin/*}
exec "$tools"/lib/ld[-6]*.so* --library-path "$tools/lib" "$tools/real/${0##*/}" "$@"
"""
_LIST_MODULES = """import sys
for name in sys.argv[1:]:
    try: __import__(name)
    except ImportError: pass
for module in list(sys.modules.values()): print(getattr(module, "__file__", ""))"""


@operation("pack the agent's Python", LONG)
def pack_tools(submission: str, agent: str) -> Parcel:
    """They are packed once for each agent and Python, beside the agent. A submission gets links to them."""
    version = hashlib.sha256(os.fsencode(f"{sys.version} {os.uname().machine}")).hexdigest()[:12]
    stored = f"{agent}.tools-{version}"
    # A site's purge may have taken some.
    if first_line(f"{stored}/size") != str(_size(f"{stored}/tools")):
        draft = f"{stored}.{os.urandom(6).hex()}"
        try:
            _build(f"{draft}/tools")
            write_file(f"{draft}/size", "{}\n".format(_size(f"{draft}/tools")))
            if first_line(f"{stored}/size") != str(_size(f"{stored}/tools")):
                remove_tree(stored)
                os.rename(draft, stored)
        finally:
            remove_tree(draft)
    shutil.copytree(f"{stored}/tools", f"{submission}/tools", copy_function=link_or_copy)
    return Parcel("tools", _size(f"{submission}/tools"))


def _build(folder: str) -> None:
    for part in ("bin", "real", "lib"):
        os.makedirs(f"{folder}/{part}")
    search = f"/usr/bin:/bin:{os.environ.get('PATH', '')}"
    programs = {"python3": sys.executable, "tar": shutil.which("tar", path=search) or ""}
    libraries = {library for module in _pack_modules(folder) for library in _libraries(module)}
    for name, program in programs.items():
        needed = _libraries(program)
        if needed:
            libraries.update(needed)
            shutil.copyfile(program, f"{folder}/real/{name}")
            write_file(f"{folder}/bin/{name}", _STARTER)
    for library in libraries:
        shutil.copyfile(library, f"{folder}/lib/{os.path.basename(library)}")
    for path in matching(folder, "*/*"):
        os.chmod(path, 0o700)


def _pack_modules(folder: str) -> List[str]:
    """Those of the standard library that the agent may import. Returns the ones that are machine code."""
    imports = re.findall(r"(?:\n|\\n) *(?:import|from) ([\w.]+)", site.own_file.decode())
    python = (*_PLAINLY, sys.executable, "-I", "-S", "-c")
    printed = output_of(*python, _LIST_MODULES, *set(imports))
    library = os.path.dirname(os.__file__)
    # The standard library imports some of its modules only when it needs them.
    files = {*os.fsdecode(printed).splitlines(), *matching(library, "*.py", "encodings/*.py")}
    home = f"{folder}/{os.path.relpath(library, sys.base_prefix)}"
    os.makedirs(f"{home}/lib-dynload")
    # Python takes this file as the sign of its home, and then looks in the archive first.
    write_file(f"{home}/os.py")
    name = "python{}{}.zip".format(*sys.version_info)
    with zipfile.ZipFile(f"{os.path.dirname(home)}/{name}", "w") as archive:
        for file in sorted(filter(os.path.isfile, files)):
            if file.endswith(".py") and file.startswith(f"{library}/"):
                py_compile.compile(file, f"{home}/compiled", doraise=True, optimize=2)
                archive.write(f"{home}/compiled", f"{os.path.relpath(file, library)}c")
    os.unlink(f"{home}/compiled")
    extensions = [file for file in files if file.endswith(".so")]
    for file in extensions:
        shutil.copy(file, f"{home}/lib-dynload")
    return extensions


def _libraries(program: str) -> List[str]:
    """None if it is missing, or is a script."""
    with suppress(OSError):
        return re.findall(r"(?<=\s)/\S+", os.fsdecode(output_of(*_PLAINLY, "ldd", program)))
    return []


def _size(folder: str) -> int:
    return sum(status.st_size for _, status in readable_tree(folder) if stat.S_ISREG(status.st_mode))
