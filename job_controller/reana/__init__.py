"""The controller as REANA starts it: `FLASK_APP=job_controller.reana flask run`. See docs/reana.md."""

from job_controller.reana.start import create_app

__all__ = ["create_app"]
