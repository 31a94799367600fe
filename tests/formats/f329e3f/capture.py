"""How stored.json was made. It runs only in a checkout of f329e3f, with PYTHONPATH=tests.

A Snakemake run on a lingering allocation is killed in its second step. Then a step leaves its result.
"""

import json
import os
import sqlite3
import stat
import tempfile
from contextlib import closing
from pathlib import Path

from lab import SlurmLab
from snakemake_workflows.user import IN_BASH, SnakemakeProject
from workflow.projects import serial

SNAKEFILE = """
rule second:
    input: "size"
    output: "last.txt"
    shell: "sleep 100"
rule first:
    input: "large"
    output: "size"
    shell: "wc -c <large >size"
"""


def tree(root):
    return {
        str(path.relative_to(root)): {"mode": stat.S_IMODE(path.stat().st_mode)}
        | ({"text": path.read_text()} if path.is_file() else {})
        for path in sorted(root.rglob("*"))
    }


with SlurmLab() as lab, tempfile.TemporaryDirectory() as folder:
    project = SnakemakeProject(Path(folder))
    project.workspace = lab.workspaces / "run"
    backend = lab.backend_config(
        packing={"allocations": 1, "linger": 600},
        leave_on_cluster=["left.txt"],
        cache={"min_input_size": 4000},
    )
    project.configure(slurm=backend)
    project.add("large", "cached " * 600)
    project.snakefile(SNAKEFILE, IN_BASH, inputs={"files": ["large"]})
    process = project.start_run()
    project.wait_until_running(process, "second")
    project.kill(process)

    (home,) = project.state_dir.glob("runs/*")
    with closing(sqlite3.connect(home / "journal.sqlite")) as journal:
        (version,) = journal.execute("PRAGMA user_version").fetchone()
        dump = [*journal.iterdump(), f"PRAGMA user_version={version};"]
    stored = {
        "journal": dump,
        "roster": next(home.glob("backends/*/allocations.json")).read_text(),
        "invocations": tree(home / "invocations"),
        "incomplete": tree(project.workspace / ".snakemake/incomplete"),
        "cache": tree(next(Path(backend["remote_root"]).glob("*/cache-v1"))),
    }
    project.workspace = lab.workspaces / "leaving"
    project.write(serial("echo left >left.txt"))
    project.run()
    stored["placeholder"] = os.readlink(project.workspace / "left.txt")
    text = json.dumps(stored, indent=1).replace(str(lab.root), "/lab").replace(folder, "/project")
    Path(__file__).with_name("stored.json").write_text(text + "\n")
