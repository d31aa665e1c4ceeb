"""The storage order of a field, as the indices of a loop see it."""

from collections.abc import Sequence
from typing import NamedTuple

from plait.storage import FieldType


class Order(NamedTuple):
    """How a field lies along the loop's axes: digits of (axis, size), and where its tiles start."""

    digits: tuple[tuple[int, int | None], ...]
    anchors: tuple[int | None, ...]


def storage_order(type: FieldType, axes: Sequence[int | None], shifts: Sequence[int], rank: int) -> Order:
    """The order of a field that is indexed on each axis by the loop's axis in `axes`, plus a shift."""
    digits = []
    anchors: list[int | None] = [None] * rank
    for digit in type.block.digits:
        axis = axes[digit.axis] if digit.axis < len(axes) else None
        if axis is not None and digit.stride != 0:
            size = digit.size
            if size is None and type.sparse:
                size = -(-(type.extents[digit.axis] or 1) // digit.divisor)
            if size is not None:
                anchors[axis] = (type.origin[digit.axis] or 0) - shifts[digit.axis]
            digits.append((axis, size))
    return Order(tuple(digits), tuple(anchors))
