"""The rows about private copies of a large workspace, and about observing a step in one."""

import itertools
import os
import re
import time
from functools import partial

from benchmarks.speed import product, work
from benchmarks.speed.sampling import WrongResult, alternate
from benchmarks.speed.table import Line

FILES, FILES_PER_FOLDER, SERIAL_STEPS = 5000, 100, 10
PARALLEL_STEPS, LARGE_FILES, LARGE_MIB = 32, 16, 64


def copies(site, repeats):
    yield from _serial_steps(site, repeats)
    yield from _parallel_steps(site)


def _serial_steps(site, repeats):
    count, size = site.scaled(FILES), 1024 * work.MIB // FILES
    full, empty, numbers = site.local_folder(), site.local_folder(), itertools.count(1)
    for number in range(count):
        folder = full / f"data-{number // FILES_PER_FOLDER}"
        folder.mkdir(exist_ok=True)
        (folder / str(number)).write_bytes(os.urandom(size))
    with product.serve(site) as server:

        def one_step(workspace, steps=SERIAL_STEPS):
            os.sync()
            return sum(server.time_steps(workspace, [next(numbers)]) for _ in range(steps)) / steps

        first = one_step(full, 1)
        one_step(empty, 1)
        in_full, in_empty = alternate(repeats, lambda: one_step(full), lambda: one_step(empty))
    mib = count * size / work.MIB
    title = f"a serial step with {mib:,.0f} MiB in {count:,} files, against an empty workspace"
    yield Line(title, "s", in_full, in_empty, at_most=1.5)
    yield Line("the first step there, which stages and copies them", "s", [first])


def _parallel_steps(site):
    """Each step names the files that it sees. A file's inode and time of birth tell one copy from another."""
    workspace, count = site.local_folder(), site.scaled(LARGE_FILES)
    for number in range(count):
        work.append_random(workspace / f"large-{number}", LARGE_MIB)
    with product.serve(site) as server:
        jobs = [server.submit(workspace, "stat -c 'file %i %w' large-*") for _ in range(PARALLEL_STEPS)]
        server.await_state(jobs)
        seen = [line for job in jobs for line in re.findall(r"^file (.+)", server.log(job), re.MULTILINE)]
    if len(seen) != count * PARALLEL_STEPS:
        raise WrongResult(f"the steps saw {len(seen)} of {count * PARALLEL_STEPS} inputs")
    copies = len(set(seen)) / count
    title = f"copies made of {count} inputs of {LARGE_MIB} MiB, for {PARALLEL_STEPS} parallel steps"
    yield Line(title, "", [copies], at_most=1)


def observing(site, repeats):
    """The floor is the same step on a node with no inotify. Both pay for a filter of system calls."""
    count, mib = site.scaled(20000), site.scaled(1024)
    many, large = site.local_folder(), site.local_folder()
    for number in range(count):
        (many / str(number // FILES_PER_FOLDER)).mkdir(exist_ok=True)
        (many / f"{number // FILES_PER_FOLDER}/{number}").write_text(str(number))
    work.append_random(large / "large", mib)
    with product.serve(site) as server:

        def one_step(workspace, refused):
            with site.lab.refusing(refused):
                began = time.monotonic()
                server.await_state([server.submit(workspace, "find . -type f | xargs cat | wc -c")])
                return time.monotonic() - began

        for what, workspace in {f"{count:,} files": many, f"{mib:,} MiB": large}.items():
            one_step(workspace, "setns")
            times = alternate(
                repeats, *(partial(one_step, workspace, call) for call in ("setns", "inotify_init1"))
            )
            yield Line(f"a step that reads {what}, observed against not", "s", *times, at_most=1.05)
