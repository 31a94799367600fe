import pytest
from slurm.bench import Bench


@pytest.fixture
def slurm(lab, workspace, tmp_path):
    """Makes controllers for the lab, with the given settings, and closes them after the test."""
    benches = []

    def start(**settings):
        benches.append(Bench(lab, workspace, tmp_path / f"state-{len(benches)}", settings))
        return benches[-1]

    yield start
    lab.relay.clear_faults()
    for bench in benches:
        bench.controller.close()
