"""This process's descendants: those that share its work, all that run, and those that a signal is for."""

import os
import signal
import sys
from contextlib import ExitStack, suppress
from itertools import chain
from typing import Callable, Dict, Iterable, List, NamedTuple, Sequence, TypeVar

IS_LINUX = sys.platform == "linux"
LAUNCHER = "job-controller"
_RUNTIMES = ("starter", "starter-suid")

# On a network disk, work on a small file is mostly waiting.
_PROCESSES, _RUN = 4, 250

Result = TypeVar("Result")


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


def side_by_side(work: Callable[[Iterable[bytes]], Result], paths: Sequence[bytes]) -> List[Result]:
    """Many paths are shared among processes, since threads would take turns. All have ended afterwards."""
    if len(paths) <= 2 * _RUN:
        return [work(paths)]
    import pickle

    # Neighbours stay together, since a folder takes one new file at a time.
    runs = [paths[start : start + _RUN] for start in range(0, len(paths), _RUN)]
    answers, results = [], []
    with ExitStack() as children:
        for share in (chain(*runs[first::_PROCESSES]) for first in range(_PROCESSES)):
            reader, writer = os.pipe()
            answer = children.enter_context(open(reader, "rb"))
            with open(writer, "wb") as pipe:
                try:
                    child = os.fork()
                except OSError:  # the account may have no more
                    results.append(work(share))
                    continue
                if not child:
                    try:
                        answer.close()
                        try:
                            pipe.write(pickle.dumps(work(share)))
                        except OSError as error:
                            pipe.write(pickle.dumps(error))
                        pipe.flush()
                    finally:
                        os._exit(0)
            children.callback(os.waitpid, child, 0)
            children.callback(answer.read)
            answers.append(answer)
        try:
            results += map(pickle.load, answers)
        except (EOFError, pickle.UnpicklingError):
            raise OSError("one of the processes that shared the work was killed") from None
    for result in results:
        if isinstance(result, OSError):
            raise result
    return results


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
