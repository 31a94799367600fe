"""What steps see and what comes back, on the real lab."""

import os
import subprocess

import pytest
from slurm.bench import tree_of

MIB = 1024 * 1024
WRITABLE_MODES = ["overlay", "copy"]


@pytest.mark.parametrize("isolation", ["overlay", "readonly", "copy"])
def test_a_step_reads_the_workspace_and_writes_its_workdir(slurm, workspace, isolation):
    (workspace / "input").write_text("7\n")
    (workspace / "own").mkdir()
    (workspace / "own/seed").write_text("1\n")
    (workspace / "own/doomed").write_text("x")
    bench = slurm(isolation=isolation)
    job = bench.submit("cat input >> own/seed; rm own/doomed; echo said", workdir="own")
    assert bench.wait(job) == "said\n"
    assert bench.job(job).details["isolation"] == isolation
    assert tree_of(workspace).keys() == {b"input", b"own", b"own/seed"}
    assert (workspace / "own/seed").read_text() == "1\n7\n"
    assert not (workspace / ".job-controller").exists()
    assert tree_of(bench.mirror) == tree_of(workspace)
