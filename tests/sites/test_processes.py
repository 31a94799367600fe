"""The conformance suite's test of processes. It looks at this machine's, so it cannot see into the guest."""

import pytest
from conformance import test_processes as suite


@pytest.mark.sites("slurm-22.05", "newest", "singularity", "overlay", "lmod")
def test_a_step_keeps_its_log_and_leaves_no_process(harness):
    suite.test_a_step_keeps_its_log_and_leaves_no_process(harness)
