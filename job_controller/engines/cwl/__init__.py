"""Workflows of type `cwl`. cwltool unfolds them, and each of its jobs becomes a step."""
