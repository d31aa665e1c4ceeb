"""`sum`, `min` and their like over an array of run-time length, as plain Python that is inlined."""

from collections.abc import Callable, Iterable
from typing import Any


def total(items: Iterable[Any], start: Any) -> Any:
    result = +start
    for item in items:
        result += item
    return result


def product(items: Iterable[Any], start: Any) -> Any:
    result = +start
    for item in items:
        result *= item
    return result


def extreme(items: Iterable[Any], best: Any, choose: Callable[[Any, Any], Any]) -> Any:
    for item in items:
        best = choose(best, item)
    return best


def contains(items: Iterable[Any], truth: bool) -> bool:
    for item in items:  # noqa: SIM110, since this is what `any` comes to
        if (not item) != truth:
            return True
    return False
