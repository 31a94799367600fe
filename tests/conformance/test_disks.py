"""A nearly full state_dir, and results that have to survive a power cut."""

import json
import os
import subprocess
import sys

import pytest
from conformance.harness import Harness

from job_controller.core import disk

OURS = [
    "local_host",
    pytest.param("slurm", marks=pytest.mark.lab),
    pytest.param("kubernetes", marks=pytest.mark.kubernetes),
]

_ON_THE_SMALL_DISK = """
import json, sys
from job_controller.backend import JobSpec
from job_controller.config.file import parse_config
from job_controller.core.controller import Controller
from job_controller.core.homes import Home

data, *specs = map(json.loads, sys.argv[1:])
config = parse_config(data)
with Controller(config, Home.of_serve(config.state_dir)) as controller:
    for spec in specs:
        job = controller.submit(JobSpec(**spec))
        assert controller.wait([job.id], 90), "the job hangs"
        print(controller.job(job.id).state, controller.log_text(job.id))
"""


@pytest.mark.slow_except("local", "third", "slurm")
@pytest.mark.parametrize("target", OURS)
def test_a_log_that_would_fill_state_dir_is_cut(request, target, tmp_path, monkeypatch):
    harness = Harness(request.getfixturevalue(target), tmp_path / "small", monkeypatch)
    harness.state_dir.mkdir()
    loud = f"echo first; yes {'x' * 999} | head -c 10000000; echo last; echo 1 > $REANA_WORKSPACE/result"
    arguments = [harness._config({}), harness._fields(loud), harness._fields("echo goes on")]
    on_tmpfs = ["unshare", "-Urm" if os.getuid() else "-m", "sh", "-c"]
    on_tmpfs += ['mount -t tmpfs -o size=8m tmpfs "$0" && exec "$@"', harness.state_dir]
    ran = subprocess.run(
        [*on_tmpfs, sys.executable, "-c", _ON_THE_SMALL_DISK, *map(json.dumps, arguments)],
        capture_output=True,
        text=True,
    )
    said = ran.stdout.replace("x" * 999 + "\n", "")
    assert said.startswith("finished first\n") and "finished goes on\n" in said, said + ran.stderr
    assert "last\n" in said.partition("the disk of state_dir is nearly full")[2]
    assert (harness.workspace / "result").read_text() == "1\n"


@pytest.mark.parametrize("target", OURS)
def test_many_results_are_synced_at_once_before_finished(request, target, tmp_path, monkeypatch):
    syncs, syncfs = [], disk._syncfs
    with Harness(request.getfixturevalue(target), tmp_path / "state", monkeypatch) as harness:

        def spy(descriptor):
            if os.readlink(f"/proc/self/fd/{descriptor}") == str(harness.workspace):
                states = [job.state for job in harness.controller.jobs()]
                syncs.append((len(list(harness.workspace.glob("r-*"))), *states))
            return syncfs(descriptor)

        monkeypatch.setattr(disk, "_syncfs", spy)
        harness.run("cd $REANA_WORKSPACE; for n in $(seq 50); do echo $n > r-$n; done")
    assert syncs == [(0, "collecting")] * (target == "slurm") + [(50, "collecting")]
