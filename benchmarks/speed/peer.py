"""Times dpdispatcher, in a process of its own that can be stopped."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import paramiko

from benchmarks.speed import work
from benchmarks.speed.sampling import PATIENCE, WrongResult
from benchmarks.speed.site import DIRECT

_HURRIED = {"profile": {"tar_compress": False}, "run": {"check_interval": 0.2}}
SETTINGS = {
    "at its defaults": {"batch_type": "Slurm", "resources": {"group_size": 1}, "profile": {}, "run": {}},
    "as one array, polling fast": {"batch_type": "SlurmJobArray", "resources": {"group_size": 0}, **_HURRIED},
}
PACKED = {
    "batch_type": "Slurm",
    "resources": {"group_size": 0, "para_deg": 16, "cpu_per_node": 16},
    **_HURRIED,
}


def time_steps(site, settings, count):
    """Seconds from its login until the results are back."""
    site.settle()
    home, results, numbers = site.local_folder(), site.local_folder(), range(1, count + 1)
    (home / "plan.json").write_text(json.dumps(_plan(site, settings, results, numbers)))
    _confine_ssh(site, home)
    with (home / "output").open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("peer_process.py")],
            cwd=home,
            env={"HOME": str(home), "PATH": f"{home}:{os.environ['PATH']}"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        process.wait(PATIENCE)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    if process.returncode:
        raise WrongResult(f"dpdispatcher failed:\n{(home / 'output').read_text()[-3000:]}")
    work.check_results(results, numbers)
    return float((home / "seconds").read_text())


def _plan(site, settings, results, numbers):
    lab = site.lab
    host = paramiko.SSHConfig.from_path(lab.ssh_config).lookup(DIRECT)
    login = {
        "hostname": host["hostname"],
        "port": int(host["port"]),
        "username": lab.user,
        "key_filename": str(lab.key),
    }
    return {
        "machine": {
            "batch_type": settings["batch_type"],
            "context_type": "SSHContext",
            "local_root": str(results),
            "remote_root": str(site.cluster_folder()),
            "remote_profile": login | settings["profile"],
        },
        "resources": {"number_node": 1, "cpu_per_node": 1, "gpu_per_node": 0, "queue_name": "short"}
        | settings["resources"],
        "tasks": [
            {
                "command": site.in_container(work.trivial_step(number)),
                "task_work_path": ".",
                "backward_files": [work.result_name(number)],
            }
            for number in numbers
        ],
        "run": settings["run"],
    }


def _confine_ssh(site, folder):
    # Its rsync would read your ssh config, and add the lab's key to your known_hosts.
    ssh = [shutil.which("ssh"), "-F", "none", "-o", f"UserKnownHostsFile={site.lab.known_hosts}"]
    (folder / "ssh").write_text(f'#!/bin/sh\nexec {shlex.join(ssh)} "$@"\n')
    (folder / "ssh").chmod(0o755)
