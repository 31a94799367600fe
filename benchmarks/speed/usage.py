"""What a process uses."""

import contextlib
import os
import re
import subprocess
import time
from pathlib import Path

from benchmarks.speed.sampling import WrongResult


def run(command):
    """The seconds that it takes, its peak memory in bytes, and what it has printed."""
    began, streams = time.monotonic(), {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, text=True, **streams) as process:
        printed = process.stdout.read()
        _, status, used = os.wait4(process.pid, 0)
    if status:
        raise WrongResult(f"{command} failed:\n{printed}")
    return time.monotonic() - began, 1024 * used.ru_maxrss, printed


def peak_memory(pid):
    """The most bytes that it has had resident."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def cpu_seconds(pid):
    """Its own and its descendants', whether they still run or not."""
    parents, ticks = {}, {}
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            fields = (path / "stat").read_bytes().rpartition(b")")[2].split()
            parents[int(path.name)] = int(fields[1])
            ticks[int(path.name)] = sum(map(int, fields[11:15]))

    def total(process):
        return ticks[process] + sum(total(child) for child, parent in parents.items() if parent == process)

    return total(pid) / os.sysconf("SC_CLK_TCK")
