"""A compute node with no cluster: a mirror, and the agent as an ordinary account would start it."""

import os
import shlex
import subprocess
import tempfile
import uuid
from pathlib import Path
from typing import NamedTuple

import pytest
from batch.bench import tree_of
from lab import machine
from lab.images import cached_images

import job_controller_slurm
from job_controller_agent.files import records
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.node import spec
from job_controller_batch.agent_file import agent_file
from job_controller_batch.staging.receipts import Receipt, parse_receipt

WORKSPACE = "/home/of-nobody/workspace"
ACCOUNT = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
VIEWS = ("copy", "overlay", "readonly")
on_each_python = pytest.mark.parametrize("agent_python", ["3.6", "newest"], indirect=True)
"""For the others, the newest is a slow test."""


class Result(NamedTuple):
    receipt: Receipt
    log: str
    folder: Path

    @property
    def written(self):
        """The files and links that the receipt lists, as they are stored."""
        stored = tree_of(self.folder / "out")
        return {path.decode(): stored[path][1] for path in self.receipt.manifest.files}


class Node:
    def __init__(self, python):
        self.python = python
        self.root = Path(tempfile.mkdtemp(prefix="node-", dir="/var/tmp"))
        self.mirror, self.agent = self.root / "mirror", self.root / "agent.py"
        self.agent.write_bytes(agent_file(Path(job_controller_slurm.__file__).with_name("node.py")).content)
        self._own(self.root)
        self.bash(
            "mkdir -m 755 mirror; mkdir jobs seen signals scratch; touch changes; "
            "echo first > epoch; touch -d 2001-01-01 stamp"
        )
        self.change(":")

    def close(self):
        remove_tree(self.root)

    def bash(self, text, folder=""):
        machine.run(["bash", "-ec", text], cwd=self.root / folder, umask=0o022, **ACCOUNT)

    def change(self, text):
        """Runs bash in the mirror, and keeps the books as the login node does."""

        def versions():
            return {
                path: (each, os.lstat(self.mirror / os.fsdecode(path))[:])
                for path, each in tree_of(self.mirror).items()
            }

        before = versions()
        self.bash(f"{text}\nfind . -type d -exec touch -r ../stamp {{}} +", "mirror")
        after = versions()
        with (self.root / "changes").open("ab") as changes:
            for path in sorted(before.keys() | after.keys()):
                if path not in after:
                    changes.write(b"x 0 - ./%s\0" % path)
                elif after[path][0] != before.get(path, [None])[0] or (
                    after[path][0][1] is not None and after[path] != before[path]
                ):
                    kind = after[path][0][0][0].replace("-", "f")
                    changes.write(b"%s %d - ./%s\0" % (kind.encode(), after[path][1][6], path))

    def idle_copies(self):
        return sorted(self.root.glob("views/idle/*/tree"))

    def start(self, commands, *, at_once=0, container=False, secrets=None, before=(), absent=(), **fields):
        """Packed steps share one process, and others get one each. Gives those, and the steps' folders."""
        folders = [self._add_step(command, container, secrets, absent, fields) for command in commands]
        submission = self.root / uuid.uuid4().hex[:12]
        submission.mkdir()
        shared = spec.SubmissionSpec(
            workspace_folder=str(self.root),
            signals=str(self.root / "signals"),
            jobs=" ".join(f"{folder.name}:0" for folder in folders),
            container="apptainer" if container else "none",
            node_scratch=str(self.root / "scratch"),
            steps_at_once=at_once,
            last_start=600,
            allocation_seconds=600,
        )
        (submission / "spec").write_bytes(spec.encode(shared))
        self._own(submission)
        runtime = machine.apptainer_folder() / "apptainer" if container else ""
        boot = ["job_controller_slurm.node", submission, "1", "0", "/bin/bash", runtime, "", ""]
        processes = [
            subprocess.Popen(
                [
                    *before,
                    self.python,
                    "-I",
                    "-S",
                    self.agent,
                    "node.job",
                    *boot,
                    f"{submission.name}{task}",
                    str(task),
                    "",
                    "",
                ],
                env={"PATH": machine.SYSTEM_PATH, "HOME": str(self.root), "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                cwd=self.root,
                umask=0o077,
                **ACCOUNT,
            )
            for task in ([""] if at_once else range(len(folders)))
        ]
        return processes, folders

    def run_all(self, commands, **options):
        processes, folders = self.start(commands, **options)
        for process in processes:
            process.wait()
        return [result_in(folder) for folder in folders]

    def run(self, command, **options):
        return self.run_all([command], **options)[0]

    def _add_step(self, command, container, secrets, absent, fields):
        folder = self.root / "jobs" / uuid.uuid4().hex
        (folder / "step").mkdir(parents=True)
        for form in ("", "usual-"):
            (folder / f"step/{form}command").write_text(command)
            (folder / f"step/{form}environment").write_text(
                f"export REANA_WORKSPACE={shlex.quote(WORKSPACE)}\n"
            )
        (folder / "absent").write_bytes(records.joined(absent))
        if secrets:
            (folder / "secrets").mkdir()
            (folder / "secrets/own").write_bytes(records.encode_fields(secrets))
        step = spec.StepSpec(
            workspace=WORKSPACE,
            start_in=WORKSPACE,
            image=str(cached_images()[0]) if container else "",
            mounts_view=not container,
            has_secrets=bool(secrets),
            epoch="first",
            changes_to=(self.root / "changes").stat().st_size,
        )
        (folder / "spec").write_bytes(spec.encode(step._replace(**fields)))
        self._own(folder)
        return folder

    def _own(self, folder):
        for path in (folder, *folder.rglob("*")) if ACCOUNT else ():
            os.lchown(path, ACCOUNT["user"], ACCOUNT["group"])


def result_in(job_folder):
    folder = job_folder / "try-0"
    log = (folder / "log").read_text() if (folder / "log").exists() else ""
    return Result(parse_receipt((folder / "receipt").read_bytes()), log, folder)
