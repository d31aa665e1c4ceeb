"""The addressing scheme of `fieldtype`, evaluated in Python: on one coordinate, on arrays of them and on boxes."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from plait.storage.dtypes import Array
from plait.storage.fieldtype import COORDINATE_LIMIT, Digit, FieldType

Positions: TypeAlias = Sequence[Array]
"""An int64 array for each axis, counted from the origin and inside the field. They broadcast together."""

Box: TypeAlias = tuple[range, ...]
"""A range for each axis, counted from the origin and inside the field."""


PIECE = 1 << 16
"""The cells whose offsets are worked out at a time, so that the scratch arrays stay in the cache."""


class DigitSum:
    """The sum of some digits whose strides are known."""

    def __init__(self, digits: Iterable[Digit]) -> None:
        self._terms = [(d.axis, d.divisor, d.size or COORDINATE_LIMIT, d.stride) for d in digits if d.stride]

    def of_one(self, position: Sequence[int]) -> int:
        total = 0
        for axis, divisor, size, stride in self._terms:
            total += position[axis] // divisor % size * stride
        return total

    def of_many(self, at: Positions) -> Array:
        """The sums, in a shape that broadcasts to that of `at`."""
        by_axis: dict[int, Array] = {}
        for axis, divisor, size, stride in self._terms:
            term = at[axis] if divisor == 1 else at[axis] // divisor
            if size != COORDINATE_LIMIT:
                term = term % size if size & (size - 1) else term & (size - 1)
            if stride != 1:
                term = term * stride
            by_axis[axis] = by_axis[axis] + term if axis in by_axis else term
        # Axis by axis, only the last addition over an open mesh is of full size.
        return np.asarray(sum((by_axis[axis] for axis in sorted(by_axis)), np.int64(0)))


def common_shape(at: Positions) -> tuple[int, ...]:
    return np.broadcast_shapes(*(axis.shape for axis in at))


def whole(extents: Iterable[int]) -> Box:
    return tuple(map(range, extents))


def slices(box: Box) -> tuple[Any, ...]:
    """The index of a view of the box, also for an array of no axes."""
    cuts = [slice(axis.start, axis.stop if axis.stop >= 0 else None, axis.step) if axis else slice(0) for axis in box]
    return (*cuts, ...)


def mesh(box: Box) -> Positions:
    """The positions of a box, each axis along a dimension of its own."""
    return np.ix_(*(np.arange(axis.start, axis.stop, axis.step, dtype=np.int64) for axis in box))


def pieces(box: Box) -> Iterator[tuple[tuple[slice, ...], Positions]]:
    """Cut a box into pieces of at most `PIECE` cells, in row-major order: where each lies in it, and its mesh."""
    if not all(box):
        return
    room, cuts = PIECE, []
    for axis in reversed(box):
        step = min(len(axis), room)
        cuts.append([slice(start, start + step) for start in range(0, len(axis), step)])
        room //= step
    for where in product(*reversed(cuts)):
        yield where, mesh(tuple(axis[cut] for axis, cut in zip(box, where, strict=True)))


@lru_cache(maxsize=4096)
def interned(field_type: FieldType) -> FieldType:
    """One object for equal types, so that comparing them is nearly always a test of identity."""
    return field_type


def axis_words(extents: Sequence[int], origin: Sequence[int], strides: Sequence[int] = ()) -> tuple[int, ...]:
    """The words from `Word.EXTENT` on. Origins and strides that are not given are 0."""
    zeros = (0,) * len(extents)
    return tuple(word for axis in zip(extents, (*origin, *zeros), (*strides, *zeros), strict=False) for word in axis)
