"""Reads what users write: YAML files, the config, the options of steps, and quantities."""
