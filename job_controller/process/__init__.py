"""Sets up a process that belongs to the controller, as opposed to a program that embeds it."""

from pathlib import Path

PROCESS_SCRIPT = Path(__file__).with_name("processes.sh")
"""Bash functions that find and end all the processes of a step."""
