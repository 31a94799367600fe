"""Throwaway clusters for the tests and the demo. docs/internals/testing.md is the manual."""

from lab.htcondor_lab import HTCondorLab
from lab.images import write_image_archive
from lab.machine import LabUnavailable
from lab.registry import Registry
from lab.relay import Relay
from lab.slurm_lab import SlurmLab

__all__ = ["HTCondorLab", "LabUnavailable", "Registry", "Relay", "SlurmLab", "write_image_archive"]
