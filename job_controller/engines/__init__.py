"""Reads a reana.yaml, and unfolds its workflow into steps. Each type of workflow has an engine."""
