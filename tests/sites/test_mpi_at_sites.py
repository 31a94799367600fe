"""Steps with one command for each task: on two NFS clients, and with each Slurm and runtime."""

import pytest
from lab.mpi import mpi_image, rank_files

PROGRAMS = [("ring-mpich", "pmi2"), ("ring-openmpi", "pmix")]
ON_TWO_NODES = {"slurm_nodes": 2, "slurm_tasks": 4, "slurm_options": ["--ntasks-per-node=2"]}


def ranks_in(workspace):
    return {path.name: path.read_text() for path in workspace.glob("rank-*")}


@pytest.mark.sites("nfs")
@pytest.mark.parametrize(("program", "interface"), PROGRAMS)
def test_ranks_on_two_nodes(harness, lab, program, interface):
    harness.open().start()
    options = {"mpi": interface, **ON_TWO_NODES}
    harness.run(f'cd "$REANA_WORKSPACE" && {program}', image=str(lab.mpi_image), options=options)
    assert ranks_in(harness.workspace) == rank_files(["node1", "node1", "node2", "node2"])
    assert not lab.run("find /tmp -maxdepth 1 -name 'job-controller.*'", on="node2").stdout


@pytest.mark.sites("nfs")
def test_what_only_the_second_node_changes_comes_back(harness, lab):
    """The first node lists the files, and has just cached them. Later steps take over the same copy."""
    for name in ("edited", "replaced", "gone"):
        (harness.workspace / name).write_text("old\n")
    harness.open().start()
    change = """
        cd "$REANA_WORKSPACE"; [ $SLURM_PROCID = 1 ] || exec ls -lR
        cat edited replaced >seen; echo {0} 1<>edited; echo {0} >new; mv new replaced; rm -f gone
    """
    for before, word in [("old\nold\n", "one"), ("one\nown\n", "two")]:
        harness.run(change.format(word), options={"mpi": "none", "slurm_nodes": 2})
        found = {path.name: path.read_text() for path in harness.workspace.glob("[!.]*")}
        assert found == {"seen": before, "edited": f"{word}\n", "replaced": f"{word}\n"}
        (harness.workspace / "replaced").write_text("own\n")


@pytest.mark.sites("slurm-22.05", "newest", "singularity", "overlay", "lmod")
def test_ranks_on_one_node(harness, lab):
    harness.open().start()
    options = {"mpi": "pmi2", "slurm_tasks": 2, "slurm_cpus": 2}
    harness.run('cd "$REANA_WORKSPACE" && ring-mpich', image=str(mpi_image()), options=options)
    assert ranks_in(harness.workspace) == rank_files([lab.node] * 2)
