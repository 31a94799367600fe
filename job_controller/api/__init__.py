"""REANA's REST interface over a Controller. docs/guides/serve.md describes it."""

from job_controller.api.access import AccessPolicy
from job_controller.api.app import create_app

__all__ = ["AccessPolicy", "create_app"]
