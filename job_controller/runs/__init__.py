"""Runs a reana.yaml on an embedded controller, for `run` and `compare`."""
