"""Writes small workflows, and runs the command on them as a user would."""

import json
import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from runs.forking import run_command, start_command

from job_controller.core.lookup import jobs_in

CHECKOUT = Path(__file__).resolve().parents[2]
EXAMPLES = CHECKOUT / "workflows"
IMAGE = "docker.io/library/bash:5"
LOCAL = {"type": "local", "runtime": "none"}


def wait_for(condition, what, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)


def until_exists(path):
    """Bash that waits for a file, and gives up so that a failed test leaves nothing running."""
    return f"for _ in `seq 1200`; do [ -e {path} ] && break; sleep 0.1; done; [ -e {path} ]"


def serial(*commands, **step_keys):
    steps = [
        {"name": f"s{number}", "environment": IMAGE, "commands": [command], **step_keys}
        for number, command in enumerate(commands, 1)
    ]
    return {"type": "serial", "specification": {"steps": steps}}


def step(cmd, publisher=None, **environment):
    return {
        "process": {"process_type": "string-interpolated-cmd", "cmd": cmd},
        "environment": {"environment_type": "docker-encapsulated", "image": IMAGE, **environment},
        "publisher": publisher or {"publisher_type": "frompar-pub", "outputmap": {"dir": "dir"}},
    }


def stage(name, body, after=("init",), scatter=None, **parameters):
    """`body` is a command or a step. Its folder is the parameter `dir`."""
    scheduler = {
        "scheduler_type": "multistep-stage" if scatter else "singlestep-stage",
        "parameters": {"dir": "{workdir}", **parameters},
        "step": step(body) if isinstance(body, str) else body,
    }
    if scatter:
        scheduler["scatter"] = {"method": "zip", "parameters": [scatter]}
    return {"name": name, "dependencies": list(after), "scheduler": scheduler}


def yadage(*stages):
    return {"type": "yadage", "specification": {"stages": list(stages)}}


def files_in(folder):
    return {
        str(path.relative_to(folder)): path.is_file() and path.read_bytes()
        for path in sorted(folder.rglob("*"))
    }


def _checked(ran, status):
    assert ran.returncode == status, f"{ran.stdout}\n{ran.stderr}"
    assert "Traceback" not in ran.stdout + ran.stderr
    return ran


class Project:
    def __init__(self, root):
        self.root = root
        self.folder = root / "analysis"
        self.folder.mkdir()
        self.reana_yaml = self.folder / "reana.yaml"
        self.workspace = root / "workspace"
        self.state_dir = root / "state"
        self.config = root / "config.yaml"
        self.environment = {}
        self._processes = []
        self.configure(local=LOCAL)

    def configure(self, **backends):
        self.config.write_text(json.dumps({"state_dir": str(self.state_dir), "backends": backends}))

    def run_one_at_a_time(self):
        """Local steps that overlap are credited with each other's reads, and so may run again together."""
        self.configure(local=LOCAL | {"max_jobs": 1})

    def write(self, workflow, **sections):
        self.reana_yaml.write_text(json.dumps({"workflow": workflow, **sections}, indent=1))

    def add(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def result(self, name):
        return (self.workspace / name).read_text()

    def start(self, *arguments, **streams):
        process = start_command(arguments, self.root, self._variables(), **streams)
        self._processes.append(process)
        return process

    def start_run(self, *arguments, **streams):
        return self.start("run", self.reana_yaml, "--workspace", self.workspace, *arguments, **streams)

    def finish(self, process, status=0):
        streams = process.communicate(timeout=240)
        return _checked(subprocess.CompletedProcess(process.args, process.returncode, *streams), status)

    def call(self, *arguments, status=0):
        return _checked(run_command(arguments, self.root, self._variables()), status)

    def run(self, *arguments, status=0):
        return self.call("run", self.reana_yaml, "--workspace", self.workspace, *arguments, status=status)

    def jobs(self):
        return [found.job for found in jobs_in(self.state_dir, None)]

    def states(self):
        return [(job.spec.name, job.state.value) for job in self.jobs()]

    def wait_until_running(self, process, *names):
        def all_running():
            assert process.poll() is None, process.communicate()
            return {(name, "running") for name in names} <= set(self.states())

        wait_for(all_running, f"{names} to run")

    def kill(self, process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def close(self):
        for process in self._processes:
            if process.poll() is None:
                self.kill(process)
            for stream in filter(None, (process.stdout, process.stderr)):
                stream.close()

    def _variables(self):
        config = {"JOB_CONTROLLER_CONFIG": str(self.config)} if self.config else {}
        return os.environ | config | self.environment
