"""A step's view, and the cache's locks, where each NFS client has caches of its own."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from lab.waiting import wait_until

pytestmark = pytest.mark.sites("nfs")

ON_ONE_NODE = [{"match": "step", "partition": "only-node1"}]
# A failed lookup would be cached, and a listing is not.
GATE = 'until ls "${0%/*}" | grep -qx go; do sleep 1; done'


def read_again_after_a_replacement(harness, lab, root, meanwhile=":"):
    (harness.workspace / "shared.txt").write_text("old\n")
    reader = harness.submit(f'cd "$REANA_WORKSPACE"; cat shared.txt; {GATE}; ls >/dev/null; cat shared.txt')
    harness.wait_for_log(reader, "old\n")
    folder = f"{root}/*/workspaces/*"
    lab.run(f"cd {folder} && {meanwhile}")
    harness.run('cd "$REANA_WORKSPACE"; echo new > shared.txt')
    is_replaced = f"grep -q new {folder}/mirror/shared.txt"
    wait_until(lambda: not lab.run(is_replaced, check=False).returncode, "the new file", harness.timeout)
    lab.run(f"cd {folder}/jobs/{reader.id}/step && touch go")
    return harness.ended(reader)


def test_a_file_that_is_replaced_stays_readable(harness, lab):
    root = lab.scratch / "replaced"
    harness.open(remote_root=str(root)).start()
    reader = read_again_after_a_replacement(harness, lab, root)
    assert (reader.state, harness.output(reader)) == ("finished", b"old\nold\n")


def test_an_overlay_loses_a_replaced_file_even_if_that_keeps_a_link(harness, lab):
    """This is why `auto` takes no overlay on NFS."""
    root = lab.scratch / "replaced-under-overlay"
    harness.open(remote_root=str(root), isolation="overlay").start()
    reader = read_again_after_a_replacement(harness, lab, root, meanwhile="ln mirror/shared.txt old")
    log = harness.log(reader)
    assert reader.state == "failed" and "Stale file handle" in log and "set isolation: auto" in log


def test_a_name_that_a_step_looked_up_in_vain_holds_up_no_later_step(harness, lab):
    """A node caches the failure for 30 s, which is longer than this sync_timeout."""
    (harness.workspace / "results").mkdir()
    harness.open(isolation="overlay", rules=ON_ONE_NODE, sync_timeout=10).start()
    for number in range(3):
        job = harness.run(
            f'cd "$REANA_WORKSPACE"; echo {number} > results/t{number}; cat results/*', name="step"
        )
    assert (job.details["node"], harness.output(job)) == ("node1", b"0\n1\n2\n")


def test_no_lock_has_two_holders_on_two_clients(lab):
    folder = lab.scratch / "locks"
    ssh = shlex.join(["ssh", "-F", str(lab.ssh_config)])
    clients = [f"--client={ssh} {lab.host}", f"--client={lab.remote_shell('node2')}"]
    pace = ["--seconds=90", "--min-rounds=5", "--lanes=1", "--lease=15", "--kill-every=20", "--hold=0.5"]
    program = Path(__file__).parents[2] / "benchmarks/locks.py"
    ended = subprocess.run(
        [sys.executable, program, f"--folder={folder}", *clients, *pace], capture_output=True, text=True
    )
    print(ended.stdout)
    assert ended.returncode == 0, ended.stderr
    result = json.loads(ended.stdout)
    assert result["refusals"] and result["kills_while_holding"] and not result["two_holders"]
