"""Runs steps on a Slurm cluster. All that does not depend on Slurm is in job_controller_batch."""

from job_controller_slurm.backend import SlurmBackend

__all__ = ["SlurmBackend"]
