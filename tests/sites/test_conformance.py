"""The whole conformance suite, with this folder's `harness`. `make test` runs it on a plain Slurm 24.11."""

import pytest
from conformance.test_lifecycle import *  # noqa: F403
from conformance.test_steps import *  # noqa: F403

pytestmark = pytest.mark.sites("nfs", "setuid", "slurm-22.05", "newest", "singularity", "overlay", "lmod")
