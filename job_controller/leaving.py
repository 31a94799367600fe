"""For the batch backend, which leaves results on a cluster. It is not public yet."""

from job_controller.workspace.bringing import lost_message
from job_controller.workspace.leaving import Leaver, checked_pattern, chosen_to_leave
from job_controller.workspace.placeholders import (
    Placeholder,
    Placeholders,
    every_placeholder,
    is_marked,
    open_mark,
    placeholder_at,
    placeholders_among,
    placing,
)

__all__ = [
    "Leaver",
    "Placeholder",
    "Placeholders",
    "checked_pattern",
    "chosen_to_leave",
    "every_placeholder",
    "is_marked",
    "lost_message",
    "open_mark",
    "placeholder_at",
    "placeholders_among",
    "placing",
]
