"""Workflows of type `cwl`. cwltool unfolds them, and each of its jobs becomes a step."""

from job_controller.engines.cwl.internals import check_cwltool

check_cwltool()  # before any module imports from it
