"""The one rule for how long to wait before trying again."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from threading import Event
from typing import TypeVar

from job_controller.errors import TransientError

Result = TypeVar("Result")


@dataclass(frozen=True)
class Backoff:
    """Pauses, in seconds, that grow by `factor` from `first` to `longest`."""

    first: float
    longest: float
    factor: float = 1.5

    def pause(self, failures: int) -> float:
        """After this many failures in a row. There is no pause before the first try."""
        if failures <= 0:
            return 0
        return min(self.first * self.factor ** min(failures - 1, 100), self.longest)

    def pauses(self) -> Iterator[float]:
        """Without end, for a loop that polls."""
        return map(self.pause, count(1))

    def call(
        self,
        attempt: Callable[[], Result],
        *,
        tries: int,
        retry_if: Callable[[Exception], bool] = lambda error: isinstance(error, TransientError),
        stop: Event | None = None,
    ) -> Result:
        """Raises the last error once the tries are used up, or `stop` is set."""
        for failures in range(1, tries):
            try:
                return attempt()
            except Exception as error:
                if not retry_if(error):
                    raise
                if stop is None:
                    time.sleep(self.pause(failures))
                elif stop.wait(self.pause(failures)):
                    raise
        return attempt()
