"""Whether two arrays or fields may lie in the same memory."""

from typing import Any

import numpy as np

from plait.storage.dtypes import Array
from plait.storage.fields import Field
from plait.storage.fieldtype import Word
from plait.storage.host import Tiled

_MOST_WORK: Any = 10**4
"""For NumPy's exact test, which may take exponential time."""


def span(field: Field) -> tuple[int, int]:
    """A half-open range of addresses that holds a dense field, on any device, or the first block of a sparse one."""
    type, words = field._type, field._words
    low = high = words[Word.DATA]
    if 0 in type.extents:
        return low, high
    if type.block.size is not None:
        return low, low + type.block.size * type.unit
    for axis in range(type.rank):
        reach = (words[Word.EXTENT.of(axis)] - 1) * words[Word.STRIDE.of(axis)] * type.unit
        low, high = low + min(reach, 0), high + max(reach, 0)
    return low, high + type.dtype.itemsize


def byte_strides(field: Field) -> list[int]:
    """Those of a field whose type `is_strided`, its cell's included."""
    type, strides = field._type, [0] * field._type.rank
    for digit in type.block.digits:
        stride = field._words[Word.STRIDE.of(digit.axis)] if digit.stride is None else digit.stride
        strides[digit.axis] = stride * type.unit
    return strides


def may_share_bytes(x: Field, y: Field) -> bool:
    """For two fields whose spans meet. False if they only interleave, as the columns of one array do."""
    first, second = memory_of(x), memory_of(y)
    try:
        return first is None or second is None or np.shares_memory(first, second, max_work=_MOST_WORK)
    except np.exceptions.TooHardError:
        return True


def memory_of(x: Array | Field) -> Array | None:
    """An array that holds every element of a dense field in the CPU's memory."""
    if not isinstance(x, Field):
        return x
    return x._store._flat if isinstance(x._store, Tiled) else x._store.view()


def may_overlap(x: Array | Field, y: Array | Field) -> bool:
    """Whether writing to one could change the other. The fields of one tree share which cells are active."""
    if type(x) is np.ndarray and type(y) is np.ndarray:
        return np.may_share_memory(x, y)
    if isinstance(x, Field) and isinstance(y, Field) and x._store.gpu and y._store.gpu and not x._type.sparse:
        (low, high), (start, stop) = span(x), span(y)
        return low < stop and start < high
    first, second = memory_of(x), memory_of(y)
    if first is not None and second is not None:
        return np.may_share_memory(first, second)
    return isinstance(x, Field) and isinstance(y, Field) and x._nodes is not None and x._nodes is y._nodes
