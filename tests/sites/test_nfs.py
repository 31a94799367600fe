"""What only separate NFS clients can show."""

import pytest

pytestmark = pytest.mark.sites("nfs")

ON_EACH_NODE = [{"match": node, "partition": f"only-{node}"} for node in ("node1", "node2")]


def test_the_nodes_have_caches_of_their_own(lab):
    """Without this, the other tests would prove nothing about late files."""
    folder = lab.scratch / "stale"
    lab.run(f"mkdir {folder}")
    assert lab.run(f"stat --file-system --format=%T {folder} {lab.home}", on="node1").stdout == "nfs\nnfs\n"
    # One script, since the cache lasts only 30 s.
    look_write_look = f"""
        on_node() {{ bash /lab/run-on.sh "$1" {lab.user} "$2"; }}
        on_node node1 'test -e {folder}/new'
        on_node login 'touch {folder}/new'
        for node in node1 node2; do on_node $node 'test -e {folder}/new && echo seen || echo missed'; done
    """
    assert lab.administer(look_write_look).stdout.split() == ["missed", "seen"]


@pytest.mark.parametrize("folder", ["scratch", "home"], ids=["v4", "v3"])
def test_a_node_never_reads_what_it_had_cached_of_an_older_workspace(harness, lab, folder):
    harness.open(remote_root=str(getattr(lab, folder) / "changing"), rules=ON_EACH_NODE).start()
    (harness.workspace / "input").write_text("old\n")
    (harness.workspace / "gone").touch()
    look = 'cd "$REANA_WORKSPACE"; cat input; for name in gone new; do [ ! -e $name ] || echo $name; done'
    assert harness.output(harness.run(look, name="node1")) == b"old\ngone\n"
    change = 'cd "$REANA_WORKSPACE" && echo two > input && rm gone && touch new'
    assert harness.run(change, name="node2").details["node"] == "node2"
    again = harness.run(look, name="node1")
    assert (again.details["node"], harness.output(again)) == ("node1", b"two\nnew\n")
