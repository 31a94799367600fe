"""The file that gets the controller's own log while a run holds it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from job_controller.core.homes import Home


@contextmanager
def logging_to(home: Home) -> Iterator[None]:
    """Users get what matters as jobs' reasons. The rest, with any traceback, goes to a file."""
    handler = logging.FileHandler(home.folder / "controller.log", delay=True, errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s"))
    logging.getLogger().addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        handler.close()
