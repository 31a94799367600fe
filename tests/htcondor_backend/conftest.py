import pytest
from htcondor_backend.pool import Pool, settings_of


@pytest.fixture
def lab(htcondor_lab):
    yield htcondor_lab
    htcondor_lab.reset()


@pytest.fixture
def condor(lab, workspace, tmp_path):
    """Makes controllers for the lab, with a mode and settings, and closes them after the test."""
    pools = []

    def start(mode="carried", **settings):
        pools.append(
            Pool(lab, workspace, tmp_path / f"state-{len(pools)}", settings_of(lab, mode) | settings)
        )
        return pools[-1]

    yield start
    lab.relay.clear_faults()
    for pool in pools:
        pool.controller.close()
