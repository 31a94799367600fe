"""This process's descendants: all that run, and those that a signal is for."""

import os
import signal
import sys
from contextlib import suppress
from typing import Dict, List, NamedTuple

IS_LINUX = sys.platform == "linux"
LAUNCHER = "job-controller"
_RUNTIMES = ("starter", "starter-suid")


class Process(NamedTuple):
    name: str
    parent: int
    group: int
    kib: int
    is_alive: bool
    caught: int

    def catches(self, number: int) -> bool:
        return bool(self.caught >> (number - 1) & 1)

    @property
    def serves_image(self) -> bool:
        """As squashfuse does. Without it, a program cannot load any more of its own code."""
        return self.name.startswith(("squashfuse", "fuse-overlayfs", "fuse2fs"))


def descendants() -> Dict[int, Process]:
    """Those that still run."""
    children: Dict[int, Dict[int, Process]] = {}
    for name in filter(str.isdigit, os.listdir("/proc") if IS_LINUX else ()):
        with suppress(OSError, ValueError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            title, _, rest = file.read().partition(b"(")[2].rpartition(b") ")
            facts = rest.split()
            kib = int(facts[21]) * os.sysconf("SC_PAGE_SIZE") >> 10
            # A process whose first thread has ended is shown as a zombie too.
            is_alive = facts[0] not in b"ZX" or int(facts[17]) > 1
            process = Process(os.fsdecode(title), int(facts[1]), int(facts[2]), kib, is_alive, int(facts[31]))
            children.setdefault(process.parent, {})[int(name)] = process
    found: Dict[int, Process] = {}
    parents = [os.getpid()]
    while parents:
        theirs = children.pop(parents.pop(), {})
        found.update(theirs)
        parents.extend(theirs)
    return {number: process for number, process in found.items() if process.is_alive}


def recipients(number: int, task_program: str) -> List[int]:
    """Of a warning such as SIGUSR1: the topmost that catch it, so that no shell above them dies of it."""
    steps = {
        pid: process
        for pid, process in descendants().items()
        if not (process.serves_image or process.name in (LAUNCHER, *_RUNTIMES))
    }

    def above(pid: int) -> List[int]:
        parent = steps[pid].parent
        return [parent, *above(parent)] if parent in steps else []

    # A Go program, or a bash with an EXIT trap, catches every signal, whether or not it has a use for it.
    catching = {pid for pid in steps if steps[pid].catches(number) or steps[pid].name == task_program}
    wanting = {pid for pid in catching if not steps[pid].catches(signal.SIGVTALRM)}
    if wanting:
        return [pid for pid in wanting if wanting.isdisjoint(above(pid))]
    rest = catching or set(steps)
    return list(rest.difference(*map(above, rest)))
