"""Times the peers that have to run on the cluster itself, with this checkout's Python lent to it."""

import json
import shlex
from pathlib import Path

from benchmarks.speed import work
from benchmarks.speed.sampling import WrongResult

TIMED_OUT = (124, 137)


def lent_python(site):
    """A program on the cluster. It is its own `sys.executable`, so that the peers' jobs can start it too."""
    path = site.cluster_folder() / "python"
    path.write_text(f'#!/bin/bash\nexport PYTHONEXECUTABLE={path}\n{site.lab.python} "$@"\n')
    path.chmod(0o755)
    return path


def run_peer(site, folder, command):
    """Whether it came to its end within the site's limit for peers."""
    limit = site.peer_limit
    stopping = ["timeout", "--signal=KILL", str(limit)]
    line = shlex.join(map(str, [*stopping, *command]))
    ended = site.lab.run(f"cd {folder} && {line} </dev/null &>output", check=False, timeout=limit + 60)
    # One that has got nothing done is broken, and not slow.
    was_stopped = ended.returncode in TIMED_OUT and any(folder.glob(work.result_name("[1-9]*")))
    if ended.returncode and not was_stopped:
        logs = [folder / "output", *folder.rglob("*.log"), *folder.rglob("*.stderr")][:3]
        raise WrongResult("the peer failed:\n" + "\n".join(log.read_text()[-3000:] for log in logs))
    return ended.returncode == 0


def time_parsl(site, count, packing):
    """Seconds from loading its config until the last result is there, or the limit if it is stopped."""
    site.settle()
    folder, numbers = site.cluster_folder(), range(1, count + 1)
    commands = [site.in_container(work.trivial_step(number)) for number in numbers]
    (folder / "plan.json").write_text(json.dumps({"commands": commands, **packing}))
    (folder / "peer.py").write_text(Path(__file__).with_name("parsl_process.py").read_text())
    if not run_peer(site, folder, [lent_python(site), "peer.py"]):
        return site.peer_limit
    work.check_results(folder, numbers)
    return float((folder / "seconds").read_text())
