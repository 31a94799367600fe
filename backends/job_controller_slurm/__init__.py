"""Runs steps on a Slurm cluster that is reached over SSH."""

from job_controller_slurm.backend import SlurmBackend

__all__ = ["SlurmBackend"]
