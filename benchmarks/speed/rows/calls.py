"""The row about what a step asks of the shared disk. It needs strace, and the right to trace the lab."""

import contextlib
import os
import re
import subprocess
import time
from pathlib import Path

from lab.waiting import wait_until

from benchmarks.speed import product
from benchmarks.speed.rows.steps import PACKING
from benchmarks.speed.table import Line

# A working folder that plays no part, and the folder of signals, which is listed by the clock.
_NOT_COUNTED = re.compile(r'AT_FDCWD<[^>]*>(?=, "/)|^.*/signals[>"].*', re.MULTILINE)
_CALLS = "trace=%file,read,write,getdents64,fsync"
_COPIES_OF_WORKSPACE = re.compile(r"/mirror/|/views/idle/")


def shared_disk(site, repeats):
    many, few = site.scaled(1000), site.scaled(100)
    (calls, files), (few_calls, few_files) = (_after(site, steps, repeats) for steps in (many, few))
    against = f"{many:,} earlier steps, against {few:,}"
    yield Line(f"a step's calls under `remote_root` after {against}", "", calls, few_calls, at_most=1.05)
    title = f"files left there, besides copies of the workspace, by {against}"
    yield Line(title, "", [files], [few_files], at_most=1.05)


def _after(site, earlier, repeats):
    """Each earlier step leaves a result. The first step after them brings an idle copy up to date."""
    site.settle()
    workspace, root = site.local_folder(), site.cluster_folder() / "root"
    with product.serve(site, packing=PACKING, remote_root=str(root)) as server:

        def run(numbers):
            server.time_steps(workspace, numbers)
            wait_until(lambda: not any(root.glob("*/workspaces/*/jobs/*")), "the clean-up")

        run(range(1, earlier + 1))
        run([earlier + 1])
        calls = []
        for number in range(earlier + 2, earlier + 2 + repeats):
            with _tracing(site) as trace:
                run([number])
            lines = _NOT_COUNTED.sub("", trace.read_text(errors="replace")).splitlines()
            calls.append(sum(str(root) in line for line in lines))
        wait_until(lambda: not any(root.glob("*/trash/*")), "the trash to be emptied")
    left = [path for path in root.rglob("*") if not _COPIES_OF_WORKSPACE.search(str(path))]
    return calls, len(left)


@contextlib.contextmanager
def _tracing(site):
    """Follows every process of the cluster: the login node's, Slurm's and the steps'."""
    trace, pids = site.local_folder() / "trace", []
    namespace = site.lab.run(["readlink", "/proc/self/ns/pid"]).stdout.strip()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            pids += [process.name] * (os.readlink(process / "ns/pid") == namespace)
    command = ["strace", "-fyqq", "-e", _CALLS, "-o", trace, "-p", ",".join(pids)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as strace:
        time.sleep(1)
        try:
            yield trace
        finally:
            strace.terminate()
