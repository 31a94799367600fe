"""Runs steps on the controller's own machine, directly in the workspace."""

from job_controller_local.backend import LocalBackend

__all__ = ["LocalBackend"]
