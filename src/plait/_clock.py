"""The times that Plait keeps: when it was imported, and how long it has compiled."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

IMPORTED_AT = time.time()
"""A source file that was saved later may differ from the code that runs."""


class Stopwatch:
    seconds = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        """What is nested counts once."""
        start = time.perf_counter() - self.seconds
        try:
            yield
        finally:
            self.seconds = time.perf_counter() - start


COMPILING = Stopwatch()
