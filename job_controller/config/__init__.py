"""Reads what users write: YAML files, the config, and the options of steps."""
