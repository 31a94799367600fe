"""Several controllers that share one remote_root on the lab."""

import hashlib
import json
import random
import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path

from click.testing import CliRunner
from lab.waiting import wait_until

from job_controller.cli import main
from job_controller.config.file import load_config
from job_controller.core.controller import Controller
from job_controller.core.homes import Home
from job_controller.core.jobs import JobSpec
from job_controller.core.states import State

MAPPED_IMAGE = "docker.io/library/bash:5"
MIB = 1 << 20
PATIENCE = 120


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def sha256(data):
    return hashlib.sha256(data).hexdigest()


class Site(ExitStack):
    def __init__(self, lab, folder):
        super().__init__()
        self.lab, self.folder = lab, folder
        self.backend = lab.backend_config()
        self.root = Path(self.backend["remote_root"])
        self.private = self.root / f"account-{lab.user}"
        self.cache = self.private / "cache-v1"

    def config(self, **cache):
        path = self.folder / f"config-{uuid.uuid4().hex[:8]}.yaml"
        backends = {"slurm": self.backend | {"cache": cache}}
        path.write_text(json.dumps({"state_dir": str(self.folder / "state"), "backends": backends}))
        return path

    def controller(self, home=None, **cache):
        home = Home(self.folder / (home or uuid.uuid4().hex[:8]))
        return self.enter_context(Controller(load_config(self.config(**cache)), home))

    def workspace(self, files=None):
        path = Path(tempfile.mkdtemp(prefix="workspace-", dir=self.lab.workspaces))
        path.chmod(0o755)
        for name, data in (files or {}).items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(data)
            (path / name).chmod(0o644)
        return path

    def submit(self, controller, command="true", workspace=None, image=MAPPED_IMAGE):
        workspace = workspace or self.workspace()
        return controller.submit(
            JobSpec(name="step", workspace=str(workspace), image=image, command=command)
        ).id

    def output(self, controller, job, state=State.FINISHED):
        """Waits for the job to end in this state and to be cleaned up after, and returns its log."""
        assert controller.wait([job], PATIENCE), controller.job(job)
        assert controller.job(job).state is state, controller.log_text(job)
        until(lambda: controller.job(job).released)
        return controller.log_text(job)

    def run(self, controller, command="true", workspace=None, image=MAPPED_IMAGE, state=State.FINISHED):
        return self.output(controller, self.submit(controller, command, workspace, image), state)

    def invoke(self, *arguments, **cache):
        return CliRunner().invoke(
            main, [*arguments, "--config", str(self.config(**cache))], catch_exceptions=False
        )

    def ask(self, *arguments, **cache):
        result = self.invoke(*arguments, "--json", **cache)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    def entries(self, pattern="*"):
        return sorted(self.cache.glob(f"entries/{pattern}"))

    def input_entry(self, data):
        return self.cache / "entries" / f"file-{sha256(data)}"

    def locks(self):
        return list(self.cache.glob("locks/[!.]*/*"))


def until(condition):
    wait_until(condition, "the test's condition", PATIENCE)
