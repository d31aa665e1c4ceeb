"""The channel through which an operation tells `explain` what it is doing.

An operation writes `if trace := tracing(): trace.say(...)`, so that no sentence is built unless someone listens.
"""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from itertools import islice

_SHOWN = 12


class Trace:
    """The steps told so far, each indented by how deep in the calculation it lies."""

    def __init__(self) -> None:
        self.steps: list[str] = []
        self._depth = 0

    def say(self, step: str) -> None:
        """Add a step."""
        self.steps.append("  " * self._depth + step)

    def enter(self, heading: str) -> None:
        """Add a step, and indent those that follow until `leave`."""
        self.say(heading)
        self._depth += 1

    def leave(self, conclusion: str = "") -> None:
        """End the steps that `enter` began, with a last one if given."""
        if conclusion:
            self.say(conclusion)
        self._depth -= 1


_current: ContextVar[Trace | None] = ContextVar("trace", default=None)
tracing = _current.get


@contextmanager
def recording(trace: Trace | None) -> Iterator[None]:
    """Send the steps of the operations inside the block to `trace`."""
    token = _current.set(trace)
    try:
        yield
    finally:
        _current.reset(token)


def silently() -> AbstractContextManager[None]:
    """Keep a side calculation out of the explanation."""
    return recording(None)


def listing(values: Iterable[object]) -> str:
    """The first few of any number of values: `0, 3, 6, ...`."""
    shown = [str(value) for value in islice(values, _SHOWN + 1)]
    return ", ".join(shown if len(shown) <= _SHOWN else [*shown[: _SHOWN - 4], "..."])


def ordinal(n: int) -> str:
    """`2nd`, `3rd`, `11th`."""
    return f"{n}{'th' if 10 < n % 100 < 14 else {1: 'st', 2: 'nd', 3: 'rd'}.get(n % 10, 'th')}"


def counted(n: int, noun: str, plural: str = "") -> str:
    """`1 tile`, `2 tiles`."""
    return f"{n} {noun if n == 1 else plural or noun + 's'}"
