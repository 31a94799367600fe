"""How state.json and wrapper were made. It runs only in a checkout of 85fb1b3, with PYTHONPATH=tests.

A controller is stopped while one job is being published, one is being fetched, one runs and one is queued.
All that it stored is written down, with a placeholder for each name that another machine cannot have.
"""

import hashlib
import json
import os
import platform
import sqlite3
import stat
import tempfile
from contextlib import closing
from pathlib import Path
from unittest import mock

from lab import Registry, SlurmLab
from slurm.bench import Bench

from job_controller.backend import TransientError
from job_controller.homes import folder_name
from job_controller.workspace.publish import Publication
from job_controller_slurm.remote.rsync import Rsync

HERE = Path(__file__).parent


def bring_about(lab, bench, image):
    (bench.workspace / "inputs").mkdir()
    (bench.workspace / "inputs/large").write_text("cached " * 40)
    for name in ("small", "replaced", "edited"):
        (bench.workspace / name).write_text(f"{name}\n")

    def reach(job, condition):
        bench.until(lambda: condition(bench.job(job)))

    running = bench.submit_gated(after="cat small > edited; cat small > running; echo ran", name="running")
    reach(running, lambda job: job.state == "running")
    mock.patch.object(Publication, "carry_out", side_effect=TransientError("Not published.")).start()
    job = bench.submit("cat small > publishing; echo ran", name="publishing")
    reach(job, lambda job: job.reason == "Not published.")
    mock.patch.object(Rsync, "download", side_effect=TransientError("Not fetched.")).start()
    job = bench.submit("cat small > replaced; cat small > fetching; echo ran", name="fetching")
    reach(job, lambda job: job.reason == "Not fetched.")
    with lab.shim("sbatch", 'exec "$REAL" --hold "$@"'):
        job = bench.submit("cat inputs/large > queued; echo ran", name="queued", image=image)
        reach(job, lambda job: job.state == "pending")
    bench.controller.close()


def describe(path):
    status = path.lstat()
    entry = {"mode": stat.S_IMODE(status.st_mode), "mtime": status.st_mtime_ns}
    if path.is_dir():
        return entry
    if path.suffix == ".sqlite":
        with closing(sqlite3.connect(path)) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            return {"sql": [*database.iterdump(), f"PRAGMA user_version={version};"]}
    if path.name == "wrapper":
        (HERE / "wrapper").write_bytes(path.read_bytes())
        return entry | {"copy": "wrapper"}
    if path.name == "data" and path.parent.name.startswith(("image-", "built-")):
        return entry | {"copy": "image"}
    return entry | {"text": path.read_bytes().decode()}


def tree(root):
    paths = (path for path in sorted(root.rglob("*")) if not path.name.endswith(("-wal", "-shm")))
    return {
        str(path.relative_to(root)): {"link": os.readlink(path)} if path.is_symlink() else describe(path)
        for path in paths
    }


with SlurmLab() as lab, Registry() as registry, tempfile.TemporaryDirectory() as state_dir:
    registry.push("tool:1", "tool")
    image = f"{registry.address}/tool:1"
    (workspace := lab.workspaces / "workspace").mkdir()
    bench = Bench(lab, workspace, Path(state_dir), {"cache": {"min_input_size": 100}})
    bring_about(lab, bench, image)
    roots = {"state_dir": Path(state_dir), "workspace": workspace, "remote_root": bench.remote_root}
    text = json.dumps({name: tree(root) for name, root in roots.items()}, indent=1)
    for name, value in {
        "WORKSPACE_NAME": folder_name(str(workspace)),
        "WORKSPACE": workspace,
        "REMOTE_ROOT": bench.remote_root,
        "MAPPED_IMAGE": lab.image,
        "PULLED_IMAGE": image,
        "TAG": hashlib.sha256(image.encode()).hexdigest(),
        "MACHINE": platform.machine(),
    }.items():
        text = text.replace(str(value), f"@{name}@")
    (HERE / "state.json").write_text(text + "\n")
