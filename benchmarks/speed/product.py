"""The product as users drive it: `serve` over HTTP, and `run`."""

import base64
import contextlib
import http.client
import json
import os
import re
import subprocess
import sys
import time

from lab.waiting import wait_until

from benchmarks.speed import work
from benchmarks.speed.sampling import PATIENCE, WrongResult, await_each

COMMAND = (sys.executable, "-m", "job_controller")
ENDINGS = ("finished", "failed", "stopped")


class Client:
    """One connection, kept alive."""

    def __init__(self, port):
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)

    def close(self):
        self._connection.close()

    def request(self, method, path, body=None):
        self._connection.request(
            method, path, body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        response = self._connection.getresponse()
        text = response.read().decode(errors="replace")
        if response.status >= 300:
            raise WrongResult(f"{method} {path} gave {response.status}: {text}")
        return text

    def submit(self, workspace, command, **fields):
        body = {
            "job_name": "step",
            "workflow_uuid": workspace.name,
            "workflow_workspace": str(workspace),
            "docker_img": work.IMAGE,
            "cmd": base64.b64encode(f"cd {workspace} && {command}".encode()).decode(),
        }
        return json.loads(self.request("POST", "/jobs", body | fields))["job_id"]

    def log(self, job):
        return self.request("GET", f"/jobs/{job}/logs")

    def await_state(self, jobs, wanted="finished"):
        def is_there(job):
            state = json.loads(self.request("GET", f"/jobs/{job}/details"))["state"]
            if state != wanted and state in ENDINGS:
                raise WrongResult(f"a job is {state}, not {wanted}:\n{self.log(job)}")
            return state == wanted

        await_each(jobs, is_there)

    def time_steps(self, workspace, numbers):
        """Seconds from the first POST until the last trivial step is seen to have finished."""
        began = time.monotonic()
        self.await_state([self.submit(workspace, work.trivial_step(number)) for number in numbers])
        seconds = time.monotonic() - began
        work.check_results(workspace, numbers)
        return seconds


class Server(Client):
    def __init__(self, port, pid):
        super().__init__(port)
        self.port, self.pid = port, pid


@contextlib.contextmanager
def serve(site, **settings):
    config = site.write_config(**settings)
    log = config.with_name("serve.log")
    environment = {name: value for name, value in os.environ.items() if name != "JOB_CONTROLLER_TOKEN"}
    with log.open("w") as output:
        process = subprocess.Popen(
            [*COMMAND, "serve", "--config", config, "--port", "0"],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )

    def address():
        if process.poll() is not None:
            raise WrongResult(f"serve has ended: {log.read_text()}")
        return re.search(r"Listening on http://127\.0\.0\.1:(\d+) ", log.read_text())

    try:
        wait_until(address, "serve to listen")
        with contextlib.closing(Server(int(address()[1]), process.pid)) as server:
            yield server
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def time_chain(site, count, **settings):
    """Seconds that the whole `run` command takes, with its start-up and its checks."""
    site.settle()
    config, workspace, numbers = site.write_config(**settings), site.local_folder(), range(1, count + 1)
    work.begin_chain(workspace)
    steps = [
        {
            "name": f"step{number}",
            "environment": work.IMAGE,
            "commands": [work.chained_step(number).replace("$", "$$")],
        }
        for number in numbers
    ]
    workflow = config.with_name("reana.yaml")
    workflow.write_text(json.dumps({"workflow": {"type": "serial", "specification": {"steps": steps}}}))
    command = [*COMMAND, "run", workflow, "--config", config, "--workspace", workspace]
    began = time.monotonic()
    ended = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE
    )
    seconds = time.monotonic() - began
    if ended.returncode:
        raise WrongResult(f"run failed:\n{ended.stdout}{ended.stderr}")
    work.check_results(workspace, numbers)
    return seconds
