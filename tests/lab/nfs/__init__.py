"""A cluster with real NFS, two compute nodes, cgroups and accounting, inside a QEMU guest."""

from lab.nfs.cluster import NfsLab

__all__ = ["NfsLab"]
