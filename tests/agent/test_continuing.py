"""What a try finds of the one before it."""

import os
import signal
import subprocess

import pytest
from agent.node import ACCOUNT
from batch.bench import processes_with
from lab.waiting import wait_until

from job_controller_batch.staging.receipts import parse_receipt

COMMAND = """if [ -e state/new ]; then cat state/new; ls . state; exit; fi
    cat input; rm state/old; echo saved > state/new; touch leftover; echo up; exec -a "$0" sleep 600"""


@pytest.mark.parametrize("agent_python", ["3.6"], indirect=True)
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_next_try_finds_the_named_files_and_they_are_its_results(node, number):
    node.change("mkdir state; touch state/old input")
    [process], [folder] = node.start([COMMAND], continue_from=("state",))
    wait_until((folder / "try-0/log").exists, "the step")
    for pid in [*processes_with(str(node.agent)), *processes_with(str(folder))]:
        if os.path.exists(f"/proc/{pid}") and (number == signal.SIGKILL or pid == process.pid):
            os.kill(pid, number)
    process.wait()
    requeued = [*process.args[:-2], "1", ""]
    subprocess.run(requeued, env={"PATH": "/usr/bin:/bin"}, cwd=node.root, check=True, **ACCOUNT)

    log = (folder / "try-1/log").read_text()
    assert log.startswith("up\n") and log.endswith("saved\n.:\ninput\nstate\n\nstate:\nnew\n")
    receipt = parse_receipt((folder / "try-1/receipt").read_bytes())
    assert (receipt.manifest.files, receipt.manifest.deleted) == ([b"state/new"], {b"state/old"})
    assert receipt.reads.unobserved if number == signal.SIGKILL else b"input" in receipt.reads.found
    assert receipt.stalled and (folder / "try-0/out/leftover").exists()
