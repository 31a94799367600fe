"""Runs each step as a Kubernetes Job that mounts the workspace. docs/backends/kubernetes.md is the manual."""

from job_controller_kubernetes.backend import KubernetesBackend

__all__ = ["KubernetesBackend"]
