"""Runs stages of steps with known results through `serve`, while things break at random.

    PYTHONPATH=tests .venv/bin/python benchmarks/chaos.py --steps 1000 --seeds 1 2 3
    PYTHONPATH=tests .venv/bin/python benchmarks/chaos.py --on htcondor --steps 200 --seeds 1

The seed fixes the work and the sequence of faults. Where each fault strikes still depends on timing.
"""

import argparse
import base64
import contextlib
import hashlib
import json
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path

import requests
from lab import HTCondorLab, SlurmLab, machine

IMAGE = "docker.io/library/bash:5"
STAGE_PATIENCE = 600


class OnSlurm:
    lab_type, settings = SlurmLab, ()
    submit_program, queue_program = "sbatch", "squeue"
    busy = "echo 'error: Socket timed out on send/recv operation' >&2; exit 1"
    list_all, list_running = "squeue -h -r", "squeue -h -r -t RUNNING -o %i"
    requeue = ("scontrol", "requeue")

    @staticmethod
    def runs(lab):
        """A job's id for each of its starts."""
        return [record["id"] for record in lab.completed_jobs()]


class OnLingeringAllocations(OnSlurm):
    """They take steps for 10 s and stay for 2 s, so steps often arrive just as one leaves."""

    settings = (
        ("packing", {"allocations": 3, "steps_at_once": 4, "time": 5, "longest_step": 290, "linger": 2}),
    )


class OnHTCondor:
    lab_type, settings = HTCondorLab, ()
    submit_program, queue_program = "condor_submit", "condor_q"
    busy = "echo 'ERROR: Failed to connect to local queue manager' >&2; exit 1"
    list_all = "condor_q -af:j JobStatus"
    list_running = "condor_q -constraint JobStatus==2 -af:j JobStatus | cut -d ' ' -f 1"
    requeue = ("condor_vacate_job",)

    @staticmethod
    def runs(lab):
        records = lab.history("GlobalJobId", "NumShadowStarts ?: 1")
        return [job for job, starts in records for _ in range(int(starts))]


class OnHTCondorSharedDisk(OnHTCondor):
    settings = (("shared_disk", True),)


SITES = {
    "slurm": OnSlurm,
    "slurm-linger": OnLingeringAllocations,
    "htcondor": OnHTCondor,
    "htcondor-shared-disk": OnHTCondorSharedDisk,
}


@dataclass
class Outcome:
    seed: int
    steps: int
    seconds: int = 0
    lost_or_corrupt_files: int = 0
    started_twice: int = 0
    stuck_or_failed_jobs: int = 0
    requeues: int = 0
    jobs_of_scheduler: int = 0
    faults: dict = field(default_factory=dict)

    @property
    def is_clean(self):
        return not (self.lost_or_corrupt_files or self.started_twice or self.stuck_or_failed_jobs)


class Server:
    """A `serve` process that can be killed, and a client that sits that out."""

    def __init__(self, site, lab, folder):
        self.port, self.log = machine.free_port(), folder / "serve.log"
        self.config = folder / "config.yaml"
        backend = lab.backend_config(poll_interval=2, link_timeout=10, **dict(site.settings))
        # The scheduler keeps no record of a packed step, so each notes its own start.
        self.starts = None
        if "packing" in backend:
            self.starts = Path(lab.run(["mktemp", "-d", "-p", lab.scratch]).stdout.strip())
            backend["binds"] = [f"{self.starts}:/starts"]
        config = {"state_dir": str(folder / "state"), "workspace_roots": [str(lab.workspaces)]}
        self.config.write_text(json.dumps(config | {"backends": {backend["type"]: backend}}))
        self.start()

    def start(self):
        command = [sys.executable, "-m", "job_controller", "serve", "--config", self.config]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen([*command, "--port", str(self.port)], stdout=log, stderr=log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def get(self, route):
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            with contextlib.suppress(requests.RequestException):
                return requests.get(f"http://127.0.0.1:{self.port}{route}", timeout=60)
            time.sleep(0.2)
        raise TimeoutError(f"serve does not come back; see {self.log}")

    def jobs(self):
        return {key: job for entry in self.get("/jobs").json()["jobs"] for key, job in entry.items()}

    def submit(self, name, workspace, command):
        encoded = base64.b64encode(command.encode()).decode()
        body = {"job_name": name, "workflow_uuid": "chaos", "workflow_workspace": str(workspace)}
        while True:
            try:
                answer = requests.post(
                    f"http://127.0.0.1:{self.port}/jobs",
                    json=body | {"docker_img": IMAGE, "cmd": encoded},
                    timeout=60,
                )
                answer.raise_for_status()
                return answer.json()["job_id"]
            except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
                # It may have been accepted just before the kill.
                for job_id, job in self.jobs().items():
                    if job["cmd"] == command:
                        return job_id


class Faults(threading.Thread):
    def __init__(self, site, lab, server, seed, mean_pause):
        super().__init__()
        self.site, self.lab, self.server, self.mean_pause = site, lab, server, mean_pause
        self.chance, self.counts, self.done = random.Random(seed), Counter(), threading.Event()

    def run(self):
        kinds = [
            self.kill,
            self.kill,
            self.cut,
            self.outage,
            self.failing_scheduler,
            self.lost_answer,
            self.requeue,
        ]
        while True:
            for fault in self.chance.sample(kinds, len(kinds)):
                if self.done.wait(self.chance.uniform(0, 2 * self.mean_pause)):
                    return
                fault()
                self.counts[fault.__name__] += 1

    def kill(self):
        self.server.kill()
        self.server.start()

    def cut(self):
        self.lab.relay.cut()
        self.lab.relay.cut_after(self.chance.randrange(100_000), self.chance.choice(["up", "down"]))

    def outage(self):
        with self.lab.relay.refusing():
            self.done.wait(self.chance.uniform(0.5, 2))

    def failing_scheduler(self):
        site = self.site
        with self.lab.shim(site.submit_program, site.busy), self.lab.shim(site.queue_program, site.busy):
            self.done.wait(self.chance.uniform(1, 3))

    def lost_answer(self):
        with self.lab.shim(self.site.submit_program, f'"$REAL" "$@" >/dev/null; {self.site.busy}'):
            self.done.wait(self.chance.uniform(1, 3))

    def requeue(self):
        running = self.lab.run(self.site.list_running).stdout.split()
        for job in random.Random(self.chance.random()).sample(running, min(3, len(running))):
            self.lab.run([*self.site.requeue, job], check=False)


def plan_stage(chance, stage, size, expected):
    """Each step hashes two results of the last stage, so one wrong byte spreads to all later ones."""
    earlier = sorted(
        path for path in expected if path.startswith((f"s{stage - 1}_", "seed")) and path.endswith("value")
    )
    steps = {}
    for index in range(size):
        name, inputs = f"s{stage}_{index}", chance.choices(earlier, k=2)
        value = hashlib.sha256(b"".join(map(expected.get, inputs)) + f"{name}\n".encode()).hexdigest()
        lines = chance.choice([1, 100, 20_000])
        # Appending shows a second run that was not started clean.
        steps[name] = (
            f"(cat {' '.join(inputs)}; echo {name}) | sha256sum | cut -c1-64 >> {name}/value && "
            f"seq {lines} >> {name}/bulk && cat {name}/value >> marks/{name}"
        )
        expected[f"{name}/value"] = expected[f"marks/{name}"] = f"{value}\n".encode()
        expected[f"{name}/bulk"] = "".join(f"{n}\n" for n in range(1, lines + 1)).encode()
    return steps


def run_stages(server, workspace, seed, steps, stage_size):
    chance, expected = random.Random(seed), {"seed/value": f"{seed}\n".encode()}
    (workspace / "marks").mkdir()
    (workspace / "seed").mkdir()
    (workspace / "seed/value").write_bytes(expected["seed/value"])
    for stage, start in enumerate(range(0, steps, stage_size)):
        waiting = set()
        for name, command in plan_stage(chance, stage, min(stage_size, steps - start), expected).items():
            (workspace / name).mkdir()
            if server.starts:
                command = f"echo >> /starts/{name} && {command}"
            waiting.add(
                server.submit(name, workspace, f"test -d {workspace}/{name}; cd {workspace}; {command}")
            )
        deadline = time.monotonic() + STAGE_PATIENCE
        while waiting and time.monotonic() < deadline:
            time.sleep(0.5)
            waiting &= {key for key, job in server.jobs().items() if job["status"] in ("queued", "running")}
    return expected


def run(site, lab, seed, steps, stage_size, mean_pause):
    outcome, began = Outcome(seed, steps), time.monotonic()
    folder = Path(tempfile.mkdtemp(dir=lab.root))
    workspace = Path(tempfile.mkdtemp(dir=lab.workspaces))
    server = Server(site, lab, folder)
    faults = Faults(site, lab, server, seed, mean_pause)
    faults.start()
    try:
        try:
            expected = run_stages(server, workspace, seed, steps, stage_size)
        finally:
            faults.done.set()
            faults.join()
        unfinished = [key for key, job in server.jobs().items() if job["status"] != "finished"]
        for job_id in unfinished[:5]:
            print(
                server.get(f"/jobs/{job_id}/details").text,
                server.get(f"/jobs/{job_id}/logs").text,
                file=sys.stderr,
            )
    finally:
        server.kill()

    files = (path for path in workspace.rglob("*") if path.is_file() and ".job-controller" not in path.parts)
    found = {str(path.relative_to(workspace)): path.read_bytes() for path in files}
    deadline = time.monotonic() + 60
    while (left := lab.run(site.list_all).stdout.splitlines()) and time.monotonic() < deadline:
        time.sleep(0.5)
    if left:
        print("Still in the queue:", *left, sep="\n", file=sys.stderr)
    # A requeued job keeps its id, so more ids than steps means that a step was submitted twice.
    runs = site.runs(lab)
    outcome.lost_or_corrupt_files = sum(found.get(path) != expected.get(path) for path in {*found, *expected})
    outcome.started_twice = max(0, len(set(runs)) - steps)
    if server.starts:
        outcome.started_twice = sum(path.stat().st_size > 1 for path in server.starts.iterdir())
    outcome.jobs_of_scheduler = len(set(runs))
    outcome.stuck_or_failed_jobs = len(unfinished) + len(left)
    outcome.requeues = len(runs) - len(set(runs))
    outcome.faults, outcome.seconds = dict(faults.counts), round(time.monotonic() - began)
    if "Traceback" in (log := server.log.read_text()):
        print(log[log.index("Traceback") :][:3000], file=sys.stderr)
    return outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--on", choices=SITES, default="slurm")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--stage-size", type=int, default=100)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--mean-pause", type=float, default=2.5, help="seconds between faults")
    options = parser.parse_args()
    site, clean = SITES[options.on], True
    for seed in options.seeds:
        with site.lab_type() as lab:
            outcome = run(site, lab, seed, options.steps, options.stage_size, options.mean_pause)
        print(json.dumps(asdict(outcome)), flush=True)
        clean &= outcome.is_clean
    return 0 if clean else 1


if __name__ == "__main__":
    sys.exit(main())
