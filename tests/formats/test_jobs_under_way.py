"""Today's controller takes over from one of version 1 that left jobs at each point of their way.

v1/under_way holds all that it stored, here and on the cluster: never edit it. Its capture.py made it.
"""

import hashlib
import json
import os
import platform
import re
import shutil
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from batch.bench import PATIENCE, Bench, tree_of
from lab import Registry
from lab.waiting import wait_until

STORED = Path(__file__).with_name("v1") / "under_way"
LARGE = b"cached " * 40


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def restore_files(lab, roots, pulled_image):
    workspace, text = roots["workspace"], (STORED / "state.json").read_text()
    readable = re.sub(r"\W+", "-", workspace.name).strip("-")
    for name, value in {
        "WORKSPACE_NAME": f"{readable}-{sha256(str(workspace))[:12]}",
        "WORKSPACE": workspace,
        "REMOTE_ROOT": roots["remote_root"],
        "MAPPED_IMAGE": lab.image,
        "PULLED_IMAGE": pulled_image,
        "TAG": sha256(pulled_image),
        "MACHINE": platform.machine(),
    }.items():
        text = text.replace(f"@{name}@", str(value))
    entries = {
        roots[root] / path: entry for root, tree in json.loads(text).items() for path, entry in tree.items()
    }
    for root in roots.values():
        root.mkdir(exist_ok=True)
    for path, entry in entries.items():
        if "link" in entry:
            path.symlink_to(entry["link"])
        elif "sql" in entry:
            with closing(sqlite3.connect(path)) as database:
                database.executescript("\n".join(entry["sql"]))
        elif "copy" in entry:
            shutil.copyfile({"wrapper": STORED / "wrapper", "image": lab.sif}[entry["copy"]], path)
        elif "text" in entry:
            path.write_text(entry["text"])
        else:
            path.mkdir()
    for path in (roots["remote_root"], *roots["remote_root"].rglob("*")):
        os.lchown(path, lab.uid, lab.gid)
    dated = {path: entry for path, entry in entries.items() if "mtime" in entry}
    since_capture = time.time_ns() - max(entry["mtime"] for entry in dated.values())
    for path, entry in dated.items():
        path.chmod(entry["mode"])
        os.utime(path, ns=(entry["mtime"] + since_capture,) * 2)


def fit_to_the_copies(lab, roots):
    """A copy of a file has an inode and a ctime of its own, which the index and an image's stamp record."""
    (index,) = roots["state_dir"].glob("serve/backends/*/workspace-*.sqlite")
    with closing(sqlite3.connect(index)) as database, database:
        for (path,) in database.execute("SELECT path FROM history WHERE kind = 'f'").fetchall():
            status = (roots["workspace"] / path.decode()).stat()
            values = (str(status.st_mtime_ns), str(status.st_ctime_ns), str(status.st_ino), path)
            for table in ("history", "mirror"):
                database.execute(f"UPDATE {table} SET mtime = ?, ctime = ?, inode = ? WHERE path = ?", values)
    (image,) = roots["remote_root"].glob("*/cache-v1/entries/image-*")
    (image / "stamp").write_text(lab.run(["stat", "-c", "%s %.9Y %.9Z", image / "data"]).stdout)


def restore_queue(lab, roots):
    """Gives Slurm the stored wrappers of the running and the queued job. Returns the latter's Slurm id."""
    remote, slurm_ids = roots["remote_root"], {}
    with closing(sqlite3.connect(roots["state_dir"] / "serve/journal.sqlite")) as journal, journal:
        for job_id, spec, stored in journal.execute("SELECT id, spec, progress FROM jobs").fetchall():
            name, progress = json.loads(spec)["name"], json.loads(stored)
            details = progress["details"]
            (submission,) = remote.glob(f"*/controllers/*/submissions/{details['token']}")
            (folder,) = remote.glob(f"*/workspaces/*/jobs/{job_id}")
            sbatch = ["sbatch", "--parsable", "--partition=short", f"--job-name={name}.{details['token']}"]
            sbatch += [f"--chdir={submission}", f"--output={submission}/slurm.out"]
            wrapper = [submission / "wrapper", submission, "120"]
            if name == "queued":
                slurm_ids[name] = lab.run([*sbatch, "--hold", *wrapper]).stdout.strip()
            elif name == "running":
                # The wrapper makes these again on its way to the step's gate.
                lab.run(f"cd {folder} && rm -r claim-0 try-0 step/at-gate step/started-0")
                slurm_ids[name] = lab.run([*sbatch, *wrapper]).stdout.strip()
                wait_until((folder / "step/at-gate").exists, "the gate", PATIENCE)
            else:
                slurm_ids[name] = f"99999{details['allocation']}"  # Slurm has forgotten it
            details["allocation"] = details["backend_job_id"] = slurm_ids[name]
            journal.execute("UPDATE jobs SET progress = ? WHERE id = ?", [json.dumps(progress), job_id])
    return slurm_ids["queued"]


def test_each_job_ends_once_and_nothing_is_uploaded_or_pulled_again(lab, workspace, tmp_path):
    roots = {
        "state_dir": tmp_path / "state",
        "workspace": workspace,
        "remote_root": Path(lab.backend_config()["remote_root"]),
    }
    transfers = Path(lab.run(["mktemp", "-p", lab.scratch]).stdout.strip())
    settings = {"remote_root": str(roots["remote_root"]), "cache": {"min_input_size": 100}}
    with Registry() as empty_registry, lab.shim("rsync", f'echo "$*" >>{transfers}; exec "$REAL" "$@"'):
        image = f"{empty_registry.address}/tool:1"
        restore_files(lab, roots, image)
        fit_to_the_copies(lab, roots)
        held = restore_queue(lab, roots)
        (workspace / "edited").write_text("the user's\n")

        bench = Bench(lab, workspace, roots["state_dir"], settings)
        try:
            jobs = {job.spec.name: job.id for job in bench.controller.jobs()}
            assert bench.wait(jobs["publishing"]) == bench.wait(jobs["fetching"]) == "ran\n"
            assert [bench.job(jobs[name]).state for name in ("running", "queued")] == ["running", "pending"]
            lab.run(["scontrol", "release", held])
            bench.open_gate(jobs["running"])
            assert bench.wait(jobs["queued"]) == "ran\n"
            assert "Clash on edited:" in bench.wait(jobs["running"], "failed")
            assert bench.job(jobs["running"]).details["conflicts"] == ["edited"]
            assert len(bench.slurm_runs()) == 2
            assert {path: content for path, (_, content) in tree_of(workspace).items()} == {
                **dict.fromkeys((b"small", b"publishing", b"fetching", b"replaced", b"running"), b"small\n"),
                **{b"edited": b"the user's\n", b"inputs": None, b"inputs/large": LARGE, b"queued": LARGE},
            }

            # The mirror has all that is left, and the cache has the image and what another workspace needs.
            (workspace / "edited").unlink()
            assert (
                bench.run("cat replaced running; wc -c <inputs/large", image=image) == "small\nsmall\n280\n"
            )
            (other := workspace.with_name(f"{workspace.name}-other")).mkdir()
            (other / "same").write_bytes(LARGE)
            spec = replace(bench.spec(""), workspace=str(other), command=f"wc -c <{other}/same")
            assert bench.wait(bench.controller.submit(spec).id) == "280\n"
        finally:
            bench.controller.close()
    servers = [line for line in transfers.read_text().splitlines() if "--server" in line]
    assert servers and all("--sender" in line for line in servers)
