"""What `make test` runs on a real pool. `make test-htcondor` adds the folder full/."""

import pytest
from htcondor_backend.pool import MODES


@pytest.mark.parametrize("mode", MODES)
def test_steps_share_a_submission_and_each_brings_back_its_own_writes(condor, workspace, mode):
    pool = condor(mode)
    (workspace / "input").write_text("6")
    (workspace / "old").write_text("x")
    commands = ["echo $(($(cat input) * 7)) > product; pwd", "rm old; mkdir -p a/b; echo so far; exit 3"]
    good, bad = pool.submit_all(commands)
    assert pool.wait(good).startswith(f"{workspace}\n")
    assert "exit code 3" in pool.wait(bad, "failed")
    assert (workspace / "product").read_text() == "42\n"
    assert (workspace / "a/b").is_dir() and not (workspace / "old").exists()
    node = "near" if mode == "shared" else "far"
    [(cluster, host)] = {
        (id_, host.split("@")[1]) for id_, host in pool.history("ClusterId", "LastRemoteHost")
    }
    assert (host, pool.condor_id(bad)) == (node, f"{cluster}.1")


def test_the_node_cannot_see_remote_root_and_only_writes_come_back(condor, workspace):
    pool = condor(container="none")
    (workspace / "large").write_bytes(b"x" * (12 << 20))
    log = pool.run(f"test ! -e {pool.remote_root} && wc -c < large > size")
    assert (workspace / "size").read_text() == f"{12 << 20}\n"
    assert "carries to the node: 12.0 MiB of the workspace. To carry less" in log
    assert "carried back 9 B" in log
    [[to_node, from_node]] = pool.history("BytesRecvd", "BytesSent")
    assert float(to_node) > 12 << 20 and float(from_node) < 20_000


def test_a_lost_answer_runs_the_step_once(condor, lab, workspace):
    pool = condor()
    with lab.shim("condor_submit", '"$REAL" "$@" >/dev/null; echo "ERROR: Connection timed out" >&2; exit 1'):
        pool.run("echo once >> runs")
    assert (workspace / "runs").read_text() == "once\n"
    assert len(pool.history("ClusterId")) == 1
