"""The whole conformance suite, with this folder's `harness`."""

from conformance.test_lifecycle import *  # noqa: F403
from conformance.test_steps import *  # noqa: F403
