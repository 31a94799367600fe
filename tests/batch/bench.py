"""A controller on the Slurm lab, with short ways to do what the tests keep doing."""

import json
import os
import shlex
import stat
import uuid
from contextlib import suppress
from pathlib import Path

import pytest
from lab.waiting import wait_until

from job_controller.backend import Secrets
from job_controller.config.file import parse_config
from job_controller.core.controller import Controller
from job_controller.core.homes import Home
from job_controller.core.jobs import JobSpec

IMAGE = "docker.io/library/bash:5"
PATIENCE = 120
TRANSPORT = os.environ.get("JOB_CONTROLLER_TEST_TRANSPORT", "paramiko")
MIB = 1024 * 1024
# With `linger`, a step is packed even if it comes alone.
PACKED = {"packing": {"allocations": 1, "steps_at_once": 4, "linger": 60}}
# Each way in which a step can get its view of the workspace: the settings, and the step's workdir.
_VIEWS = {
    "copy": ({}, None),
    "copy-workdir": ({"isolation": "copy"}, "own"),
    "overlay": ({"isolation": "overlay"}, None),
    "overlay-workdir": ({"isolation": "overlay"}, "own"),
    "readonly": ({"isolation": "readonly"}, "own"),
    "no-container": ({"container": "none"}, None),
}
MODES = _VIEWS | {f"packed-{name}": (own | PACKED, workdir) for name, (own, workdir) in _VIEWS.items()}


def in_every_mode(*quick):
    modes = [pytest.param(mode, marks=() if mode in quick else pytest.mark.slow) for mode in MODES]
    return pytest.mark.parametrize("mode", modes)


# Waits for `open_gate`, which writes beside the step's command. The step itself can only read there.
GATE = """sh -c 'until [ -e "$0/go" ]; do sleep 0.1; done' "${0%/*}\""""


class Bench:
    def __init__(self, lab, workspace, state_dir, settings):
        self.secrets = Secrets()
        self.lab, self.workspace = lab, workspace
        self.settings = lab.backend_config(**{"transport": TRANSPORT, **settings})
        self.remote_root = Path(self.settings["remote_root"])
        self._config = {
            "state_dir": str(state_dir),
            "workspace_roots": [str(lab.workspaces)],
            "backends": {"slurm": self.settings},
        }
        self.config = parse_config(self._config)
        self.open()

    def add_backend(self, name, settings):
        self.controller.close()
        self._config["backends"][name] = settings
        self.config = parse_config(self._config)
        self.open()

    def write_config(self):
        path = self.config.state_dir.with_suffix(".yaml")
        path.write_text(json.dumps(self._config))
        return path

    def open(self):
        self.controller = Controller(self.config, Home.of_serve(self.config.state_dir), lambda: self.secrets)
        self.controller.start()

    def spec(self, command, name="step", workdir=None, image=IMAGE, env=None, **options):
        return JobSpec(
            name=name,
            workspace=str(self.workspace),
            image=image,
            command=f"cd {shlex.quote(str(self.workspace))} && {{ {command}\n}}",
            workdir=workdir,
            env=env or {},
            options=options,
        )

    def submit(self, command, **fields):
        return self.controller.submit(self.spec(command, **fields)).id

    def submit_all(self, commands):
        return [job.id for job in self.controller.submit_all([self.spec(command) for command in commands])]

    def job(self, job_id):
        return self.controller.job(job_id)

    def log(self, job_id):
        return self.controller.log_text(job_id)

    def wait(self, job_id, state="finished"):
        """Returns the log."""
        assert self.controller.wait([job_id], PATIENCE), self.job(job_id)
        assert self.job(job_id).state == state, self.log(job_id)
        return self.log(job_id)

    def run(self, command, state="finished", **fields):
        return self.wait(self.submit(command, **fields), state)

    def until(self, condition, what="the condition"):
        wait_until(condition, what, PATIENCE)

    def submit_gated(self, before=":", after=":", **fields):
        """A step that stops between its two commands until `open_gate`. Returns once it is there."""
        word = f"gate-{uuid.uuid4().hex}"
        job_id = self.submit(f"{before}; {GATE} {word}; {after}", **fields)
        self.until(lambda: self._is_at_gate(job_id, word), "the gate")
        return job_id

    def open_gate(self, job_id):
        (self.folder(job_id) / "step/go").touch()

    def folder(self, job_id):
        """The job's folder on the cluster, or None."""
        return next(self.remote_root.glob(f"*/workspaces/*/jobs/{job_id}"), None)

    @property
    def mirror(self):
        """Once the ended jobs' results are in it."""
        self.until(lambda: all(job.released for job in self.controller.jobs() if job.state.is_final))
        return next(self.remote_root.glob("*/workspaces/*/mirror"))

    def slurm_id(self, job_id):
        self.until(lambda: self.job(job_id).details.get("backend_job_id"), "a Slurm id")
        return self.job(job_id).details["backend_job_id"]

    def counter(self):
        """A file on the cluster that shims can write to."""
        return Path(self.lab.run(["mktemp", "-p", self.lab.scratch]).stdout.strip())

    def slurm_runs(self):
        """Slurm's own records, once its queue is empty."""
        self.until(lambda: not self.lab.run("squeue -h").stdout, "an empty queue")
        return self.lab.completed_jobs()

    def _is_at_gate(self, job_id, word):
        assert not self.job(job_id).state.is_final, self.log(job_id)
        return bool(processes_with(word))


def processes_with(word):
    """The ids of this machine's processes, a lab's included, that have the word in their command line."""
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if word.encode() in Path("/proc", name, "cmdline").read_bytes():
                found.append(int(name))
    return found


def tree_of(root):
    """Kind, mode and content of all under root, bar the controller's bookkeeping."""
    found = {}
    for folder, folders, files in os.walk(os.fsencode(root)):
        folders[:] = [name for name in folders if name != b".job-controller"]
        for name in (*folders, *files):
            path = os.path.join(folder, name)
            mode = os.lstat(path).st_mode
            content = None
            if stat.S_ISLNK(mode):
                content = os.readlink(path)
            elif stat.S_ISREG(mode) and os.access(path, os.R_OK):
                content = Path(os.fsdecode(path)).read_bytes()
            found[os.path.relpath(path, os.fsencode(root))] = (stat.filemode(mode), content)
    return found
