"""The image with ring.c, built for MPICH as ring-mpich and for Open MPI as ring-openmpi."""

from collections.abc import Sequence
from pathlib import Path

from lab import machine


def mpi_image() -> Path:
    folder = machine.cache_folder() / "mpi"
    if not (folder / "ring.c").exists():
        raise machine.LabUnavailable(f"MPI is not installed in {folder}. Run tests/lab/install.sh --mpi.")
    return folder


def rank_files(nodes: Sequence[str]) -> dict[str, str]:
    """What ring.c writes if its ranks are on these nodes."""
    size = len(nodes)
    return {
        f"rank-{rank}": f"size={size} sum={sum(range(size))} from={(rank - 1) % size} on {node}\n"
        for rank, node in enumerate(nodes)
    }
