"""Times the peers that have to run on the cluster itself, with this checkout's Python lent to it."""

import json
import shlex
from pathlib import Path

from benchmarks.speed import work
from benchmarks.speed.sampling import PATIENCE, WrongResult


def lent_python(site):
    """A program on the cluster. It is its own `sys.executable`, so that the peers' jobs can start it too."""
    path = site.cluster_folder() / "python"
    path.write_text(f'#!/bin/bash\nexport PYTHONEXECUTABLE={path}\n{site.lab.python} "$@"\n')
    path.chmod(0o755)
    return path


def run_peer(site, folder, command):
    line = shlex.join(map(str, ["timeout", "--signal=KILL", PATIENCE, *command]))
    ended = site.lab.run(f"cd {folder} && {line} </dev/null &>output", check=False, timeout=PATIENCE + 60)
    if ended.returncode:
        logs = [folder / "output", *folder.rglob("*.log"), *folder.rglob("*.stderr")][:3]
        raise WrongResult("the peer failed:\n" + "\n".join(log.read_text()[-3000:] for log in logs))


def time_program(site, name, count, packing, has_container=True):
    """Seconds that NAME_process.py reports for so many trivial steps."""
    site.settle()
    folder, numbers = site.cluster_folder(), range(1, count + 1)
    commands = list(map(site.in_container if has_container else str, map(work.trivial_step, numbers)))
    (folder / "plan.json").write_text(json.dumps({"commands": commands, **packing}))
    (folder / "peer.py").write_text(Path(__file__).with_name(f"{name}_process.py").read_text())
    run_peer(site, folder, [lent_python(site), "peer.py"])
    work.check_results(folder, numbers)
    return float((folder / "seconds").read_text())
