"""The commands that the product, the floor and the peer all run, and the checks of their results."""

import hashlib
import os

from benchmarks.speed.sampling import WrongResult

IMAGE = "docker.io/library/bash:5"
MIB = 1 << 20


def result_name(number):
    return f"result-{number}.txt"


def trivial_step(number):
    """`number` may be a shell variable."""
    return f"echo {number} > {result_name(number)}"


def chained_step(number):
    """Writes what a trivial step would, but only if the step before it has."""
    return f"read -r last < {result_name(f'$(({number} - 1))')} && echo $((last + 1)) > {result_name(number)}"


def begin_chain(folder):
    (folder / result_name(0)).write_text("0\n")


def check_results(folder, numbers):
    for number in numbers:
        path = folder / result_name(number)
        if not path.exists() or path.read_text() != f"{number}\n":
            raise WrongResult(f"{path} is missing or wrong")


def append_random(path, mib):
    with path.open("ab") as file:
        for _ in range(mib):
            file.write(os.urandom(MIB))


def check_checksum(log, paths):
    """The step's log has md5sum's word on these files, joined."""
    checksum = hashlib.md5(usedforsecurity=False)
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: checksum)
    if checksum.hexdigest() not in log:
        raise WrongResult(f"the step's files differ from the workspace's:\n{log}")
