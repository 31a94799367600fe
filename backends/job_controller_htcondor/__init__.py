"""Runs steps on an HTCondor pool. All that does not depend on HTCondor is in job_controller_batch."""

from job_controller_htcondor.backend import HTCondorBackend

__all__ = ["HTCondorBackend"]
