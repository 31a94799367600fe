"""Settings for a process that is the controller's own. A program that embeds it keeps its settings."""

import gc
import sys


def tune() -> None:
    # A request takes the interpreter's lock several times, and by default waits 5 ms for it each time.
    sys.setswitchinterval(0.0002)
    # Indexes and manifests are many small objects without cycles. Searching them stops every thread.
    gc.set_threshold(10_000, 10, 100)
