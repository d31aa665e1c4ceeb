"""`sum`, `min` and their like over a generator or an array of run-time length, as plain Python that is inlined."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any


def total(items: Iterable[Any], start: Any = 0) -> Any:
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


def listed(items: Iterable[Any]) -> list[Any]:
    result = []
    for item in items:
        result.append(item)
    return result


def numbered(items: Iterable[Any], start: int = 0) -> Iterator[tuple[int, Any]]:
    for item in items:
        yield start, item
        start += 1


OF_GENERATORS: dict[Any, Callable[..., Any]] = {list: listed, enumerate: numbered, sum: total}
