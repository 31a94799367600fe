"""Shares work on many paths among processes, since threads would take turns."""

import os
from contextlib import ExitStack
from itertools import chain
from typing import BinaryIO, Callable, Iterable, List, Sequence, TypeVar

# On a network disk, work on a small file is mostly waiting.
_PROCESSES, _RUN = 4, 250

Result = TypeVar("Result")


def side_by_side(work: Callable[[Iterable[bytes]], Result], paths: Sequence[bytes]) -> List[Result]:
    """Gives the result for each share. All processes have ended afterwards."""
    if len(paths) <= 2 * _RUN:
        return [work(paths)]
    import pickle

    def start(share: Iterable[bytes]) -> BinaryIO:
        reader, writer = os.pipe()
        answer = children.enter_context(open(reader, "rb"))  # noqa: SIM115
        with open(writer, "wb") as pipe:
            child = os.fork()
            if not child:
                try:
                    answer.close()
                    pipe.write(pickle.dumps(outcome(share)))
                    pipe.flush()
                finally:
                    os._exit(0)
        children.callback(os.waitpid, child, 0)
        children.callback(answer.read)
        return answer

    def outcome(share: Iterable[bytes]) -> object:
        try:
            return work(share)
        except OSError as error:
            return error

    # Neighbours stay together, since a folder takes one new file at a time.
    runs = [paths[first : first + _RUN] for first in range(0, len(paths), _RUN)]
    answers, results = [], []
    with ExitStack() as children:
        for share in (chain(*runs[first::_PROCESSES]) for first in range(_PROCESSES)):
            try:
                answers.append(start(share))
            except OSError:  # the account may have no more processes
                results.append(work(share))
        try:
            results += map(pickle.load, answers)
        except (EOFError, pickle.UnpicklingError):
            raise OSError("one of the processes that shared the work was killed") from None
    for result in results:
        if isinstance(result, OSError):
            raise result
    return results
