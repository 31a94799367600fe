"""Makes a user namespace whose group is a project's. Only `sg` can change a process's group."""

import os
import sys
from typing import List

from job_controller_agent.node import linux

_READY = b"job-controller: the namespace is that of "


def agent_command(module: str, *arguments: str) -> List[str]:
    """Starts this agent again, as scripts/python.sh does."""
    loading = [name for name in ("LD_LIBRARY_PATH", "LD_PRELOAD", "LD_AUDIT") if name in os.environ]
    aside = loading if sys.executable.startswith("/usr/") else []
    changes = [*(f"-u{name}" for name in aside), *(f"JOB_CONTROLLER_KEPT_{n}={os.environ[n]}" for n in aside)]
    return ["/usr/bin/env", *changes, sys.executable, "-I", "-S", sys.argv[0], module, *arguments]


def namespace_with_group(group: int) -> int:
    """Gives a descriptor of it."""
    import grp
    import shlex
    import subprocess

    name = str(group)
    try:
        name = grp.getgrgid(group).gr_name
        if group in os.getgroups():
            command = "exec " + " ".join(map(shlex.quote, agent_command("node.groups")))
            with subprocess.Popen(
                ["sg", name, "-c", command], stdin=subprocess.PIPE, stdout=subprocess.PIPE
            ) as sg:
                # It may start the login shell, whose scripts may print.
                for line in sg.stdout or ():
                    if _READY in line:
                        return os.open(f"/proc/{int(line.partition(_READY)[2])}/ns/user", os.O_RDONLY)
    except (OSError, KeyError):
        pass
    raise OSError(
        f"remote_root belongs to the group {name}, and an overlay on it needs `sg` and a member of that group"
    )


def main(arguments: List[str]) -> int:
    linux.enter_new_user_namespace()
    os.write(1, _READY + b"%d\n" % os.getpid())
    os.read(0, 1)
    return 0
