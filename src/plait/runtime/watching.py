"""`pt.profile` and `pt.debug`. Only while one is open do calls go through Python, to code of their own."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

from plait._clock import COMPILING

_PLAITS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")


class Mode(NamedTuple):
    """What a translation has, beside the kernel's own work."""

    is_timed: bool = False
    is_debugged: bool = False


@dataclass
class Row:
    """A kernel, or one of its outermost loops. A kernel's `line` is None."""

    name: str
    line: int | None
    calls: int = 0
    seconds: float = 0.0
    compile_seconds: float = 0.0


class Profile:
    """The times of the kernels that any thread has called. Printing it gives a table."""

    def __init__(self) -> None:
        self._rows: dict[Any, dict[int | None, Row]] = {}

    @property
    def rows(self) -> list[Row]:
        """Each kernel, the slowest first, and then its loops in the order of their lines."""
        kernels = sorted(self._rows.values(), key=lambda own: -own[None].seconds)
        return [row for own in kernels for row in sorted(own.values(), key=lambda row: row.line or 0)]

    def _row(self, function: FunctionType, line: int | None) -> Row:
        name = f"{function.__module__}.{function.__name__}" if _is_plaits(function) else function.__name__
        own = self._rows.setdefault(function.__code__, {None: Row(name, None)})
        return own.setdefault(line, Row(name, line))

    def __str__(self) -> str:
        rows = self.rows
        total, table = (
            sum(row.seconds for row in rows if row.line is None),
            [("kernel", "calls", "time", "a call", "share", "compiling")],
        )
        for row in rows:
            label = row.name if row.line is None else f"  loop on line {row.line}"
            times = (
                _duration(row.seconds),
                _duration(row.seconds / max(row.calls, 1)),
                f"{row.seconds / (total or 1):.0%}",
            )
            table.append((label, f"{row.calls:,}", *times, _duration(row.compile_seconds) if row.line is None else ""))
        first, *others = (max(map(len, column)) for column in zip(*table, strict=True))
        return "\n".join(
            "  ".join([label.ljust(first), *map(str.rjust, rest, others)]).rstrip() for label, *rest in table
        )

    __repr__ = __str__


def _duration(seconds: float) -> str:
    return (
        f"{seconds:.2f} s"
        if seconds >= 1
        else f"{seconds * 1e3:.2f} ms"
        if seconds >= 1e-4
        else f"{seconds * 1e6:.1f} us"
    )


kernels: "weakref.WeakSet[Any]" = weakref.WeakSet()
"""Those whose calls go to the launcher."""
profiles: list[Profile] = []
_debuggers: list[object] = []
_starts = threading.local()


def is_watching() -> bool:
    return bool(profiles or _debuggers)


def _is_plaits(function: FunctionType) -> bool:
    return function.__code__.co_filename.startswith(_PLAITS)


def mode_of(function: FunctionType) -> Mode:
    """The library's own kernels are only timed as wholes."""
    if not is_watching() or _is_plaits(function):
        return Mode()
    return Mode(bool(profiles), bool(_debuggers))


@contextmanager
def _open(watchers: list[Any], watcher: Any) -> Iterator[Any]:
    watchers.append(watcher)
    try:
        while kernels:
            kernels.pop()._leave_launcher()
        yield watcher
    finally:
        watchers.remove(watcher)


@contextmanager
def profile() -> Iterator[Profile]:
    """Time the kernels of a `with` block, and their outermost loops. Print the result, or read its `rows`."""
    with _open(profiles, Profile()) as opened:
        yield opened


@contextmanager
def debug() -> Iterator[None]:
    """In a `with` block, kernels raise FloatingPointError where a NaN is first made, and RuntimeError for a race."""
    with _open(_debuggers, object()):
        yield


def _record(function: FunctionType, line: int | None, seconds: float, compile_seconds: float = 0.0) -> None:
    for each in profiles:
        row = each._row(function, line)
        row.calls, row.seconds, row.compile_seconds = (
            row.calls + 1,
            row.seconds + seconds,
            row.compile_seconds + compile_seconds,
        )


@contextmanager
def timing(function: FunctionType) -> Iterator[None]:
    """One call of a kernel."""
    start, compiled = time.perf_counter(), COMPILING.seconds
    try:
        yield
    finally:
        compiled = COMPILING.seconds - compiled
        _record(function, None, max(time.perf_counter() - start - compiled, 0), compiled)


def clock_of(function: FunctionType) -> Callable[[int, bool], str]:
    return partial(_tick, function)


def _tick(function: FunctionType, line: int, has_ended: bool) -> str:
    """Compiled code calls this as it would print. A version that is compiled on the way does not count."""
    now = time.perf_counter() - COMPILING.seconds
    if has_ended:
        _record(function, line, now - _starts.loop)
    _starts.loop = now
    return ""
