"""Ctrl-C and SIGTERM: the first asks for an orderly end, the second leaves at once."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Self

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_SHOW_CURSOR = b"\x1b[?25h"
_LEAVING = b"\nLeaving at once. Jobs may still be running: `run --resume` takes them up again.\n"


class Interrupts:
    """Outside `deferred`, the first signal raises KeyboardInterrupt."""

    def __init__(self) -> None:
        self.exit_code = 0
        """As a shell gives it for the signal, once there was one."""
        self._wake: Callable[[], None] | None = None

    def __enter__(self) -> Self:
        self._before = [signal.signal(number, self._handle) for number in _SIGNALS]
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in zip(_SIGNALS, self._before, strict=True):
            signal.signal(number, handler)

    @contextmanager
    def deferred(self, wake: Callable[[], None]) -> Iterator[None]:
        """`wake` is called from a signal handler, so it must take no lock."""
        self._wake = wake
        try:
            yield
        finally:
            self._wake = None

    def _handle(self, number: int, frame: object) -> None:
        if self.exit_code:
            with suppress(OSError):
                os.write(2, (_SHOW_CURSOR if os.isatty(2) else b"") + _LEAVING)
            os._exit(128 + number)
        self.exit_code = 128 + number
        if self._wake is None:
            raise KeyboardInterrupt
        self._wake()
