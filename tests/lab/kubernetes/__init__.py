"""Kubernetes clusters for the tests. docs/internals/testing.md is the manual."""

import os
from pathlib import Path

from lab.kubernetes.cluster import Cluster
from lab.kubernetes.external import ExternalCluster
from lab.kubernetes.guest.cluster import GuestCluster
from lab.kubernetes.stand_in.cluster import StandInCluster
from lab.kubernetes.throwaway import ThrowawayCluster
from lab.machine import LabUnavailable

__all__ = [
    "Cluster",
    "ExternalCluster",
    "GuestCluster",
    "StandInCluster",
    "ThrowawayCluster",
    "cluster_from_environment",
]


def cluster_from_environment(workspaces: Path) -> Cluster:
    """An external cluster has a folder of its own, so use the result's `workspaces`."""
    match os.environ.get("JOB_CONTROLLER_TEST_KUBERNETES") or "stand-in":
        case "stand-in":
            return StandInCluster(workspaces)
        case "guest":
            return GuestCluster(workspaces)
        case "external":
            return ExternalCluster.from_environment()
        case other:
            raise LabUnavailable(
                f"JOB_CONTROLLER_TEST_KUBERNETES is {other!r}. Set it to stand-in, guest or external."
            )
