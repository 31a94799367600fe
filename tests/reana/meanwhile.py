"""Doing something over and over beside a test."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def meanwhile(action):
    done = threading.Event()

    def repeat():
        for tick in itertools.count():
            action(tick)
            if done.wait(0.05):
                return

    with ThreadPoolExecutor() as pool:
        repeating = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
        repeating.result()
