"""How large a workflow may grow as its parameters are filled in. Sizes are checked before a text is built."""

from typing import Any

from job_controller.errors import ControllerError

MIB = 1024 * 1024
LARGEST_PART = 32 * MIB
LARGEST_WORKFLOW = 256 * MIB
MOST_STEPS = 200_000
VALUE_SIZE = 64
"""What a value counts for besides its text, so that very many small ones meet the limits too."""

_CURE = "Put large values in an input file, and pass its name."


def check_part(size: int, what: str) -> None:
    if size > LARGEST_PART:
        raise ControllerError(
            f"{what} would take more than {LARGEST_PART // MIB} MiB, the limit for one step. {_CURE}"
        )


def check_step_count(count: int) -> None:
    if count > MOST_STEPS:
        raise ControllerError(
            f"The workflow would have more than {MOST_STEPS:,} steps, the limit. "
            "Give each step several items, with batchsize."
        )


def checked_size(data: Any, what: str) -> int:
    """Of JSON data, written out. A value that is used many times counts each time."""
    size, waiting = 0, [data]
    while waiting:
        value = waiting.pop()
        size += VALUE_SIZE + (len(value) if isinstance(value, str) else 0)
        if isinstance(value, dict):
            size += sum(len(str(key)) for key in value)
            waiting += value.values()
        elif isinstance(value, list):
            waiting += value
        check_part(size, what)
    return size


class Allowance:
    """What one unfolding of a workflow has used up."""

    def __init__(self) -> None:
        self._size = 0
        self._steps = 0

    def add_step(self) -> None:
        self._steps += 1
        check_step_count(self._steps)

    def spend(self, size: int) -> None:
        self._size += size
        if self._size > LARGEST_WORKFLOW:
            raise ControllerError(
                "With their parameters filled in, the workflow's steps would take more than "
                f"{LARGEST_WORKFLOW // MIB} MiB, the limit. {_CURE}"
            )
