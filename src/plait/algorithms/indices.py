"""Arithmetic on positions and shapes."""

from typing import Any

from numpy.lib.array_utils import normalize_axis_index


def ceiling(count: Any, size: Any) -> Any:
    return (count + size - 1) // size


def unravel(number: Any, shape: Any) -> tuple[Any, ...]:
    """The coordinate that has this place in row-major order."""
    coordinate: tuple[Any, ...] = ()
    for extent in shape[:0:-1]:
        quotient = number // extent
        number, coordinate = quotient, (number - quotient * extent, *coordinate)
    return (number, *coordinate)[: len(shape)]


def along(axis: Any, ndim: int, entry: Any) -> tuple[Any, ...]:
    """The subscript that has an entry for one axis, and takes the others whole."""
    return (slice(None),) * normalize_axis_index(axis, ndim) + (entry,)


def with_extent(shape: Any, axis: Any, extent: Any) -> tuple[Any, ...]:
    number = normalize_axis_index(axis, len(shape))
    return (*shape[:number], extent, *shape[number + 1 :])
