"""Runs each step as a Kubernetes Job that mounts the workspace. docs/guides/kubernetes.md is the manual."""

from job_controller_kubernetes.backend import KubernetesBackend

__all__ = ["KubernetesBackend"]
