"""Taking turns, and waiting alike for the product and the floor."""

import time

PAUSE = 0.05
PATIENCE = 1200


class WrongResult(Exception):
    """The work was not done, so its time means nothing."""


def alternate(repeats, *contenders):
    """Each contender's samples. Every other round is in reverse, so that drift favours none."""
    samples = {contender: [] for contender in contenders}
    for number in range(repeats):
        for contender in reversed(contenders) if number % 2 else contenders:
            samples[contender].append(contender())
    return list(samples.values())


def await_each(items, is_ready):
    """Asks about one item at a time, to leave the cores to what is measured."""
    deadline = time.monotonic() + PATIENCE
    for item in items:
        while not is_ready(item):
            if time.monotonic() > deadline:
                raise TimeoutError(f"waited {PATIENCE} s for {item}")
            time.sleep(PAUSE)
