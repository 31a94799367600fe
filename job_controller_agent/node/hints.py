"""Looks for words in a step's log. What it finds may add a note or a failure, and never spares one."""

import os
from contextlib import suppress
from typing import List, Sequence

from job_controller_agent.node.step import Step

_MOST_LINES = 1000


def log_lines(step: Step, signs: Sequence[str]) -> List[str]:
    """The first that hold one of the signs, in any letter case."""
    found: List[str] = []
    words = [sign.encode() for sign in signs]
    with suppress(OSError), open(f"{step.try_folder}/log", "rb") as log:
        while len(found) < _MOST_LINES:
            piece = log.read(1 << 20) + log.readline(1 << 16)
            if not piece:
                break
            lowered = piece.lower()
            if any(word in lowered for word in words):
                lines = (line[:4096] for line in piece.split(b"\n"))
                found += [os.fsdecode(line) for line in lines if any(word in line.lower() for word in words)]
    return found[:_MOST_LINES]
