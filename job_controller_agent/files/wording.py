"""Words that the controller's messages and the agent's share."""

from typing import Callable, Sequence, TypeVar

Item = TypeVar("Item")


def first_few(
    items: Sequence[Item], most: int, show: Callable[[Item], str] = str, separator: str = ", "
) -> str:
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return separator.join(map(show, items[:most])) + more
