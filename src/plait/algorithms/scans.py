"""Running totals. A line is cut into blocks, each of which is scanned in order and then given the total before it."""

from typing import Any

import numpy as np

from plait._language import grid, new_array
from plait.algorithms.indices import ceiling

_BLOCK = 8192


def accumulate(a: Any, combine: Any, axis: Any, dtype: Any) -> Any:
    """`combine` is a ufunc. Sums and products of narrow integers are wide, as in NumPy."""
    if dtype is None:
        dtype = (
            np.result_type(a, np.uint64 if a.dtype.kind == "u" else np.int64)
            if combine in (np.add, np.multiply) and a.dtype.kind in "biu"
            else a.dtype
        )
    result = new_array(a.shape, dtype)
    source, lines = np.moveaxis(a, axis, -1), np.moveaxis(result, axis, -1)
    length = lines.shape[-1]
    blocks = ceiling(length, _BLOCK)
    for p in grid(*lines.shape[:-1], 1, blocks):
        *line, _, block = p
        first = block * _BLOCK
        lines[(*line, first)] = total = source[(*line, first)].astype(dtype)
        for k in range(first + 1, min(first + _BLOCK, length)):
            lines[(*line, k)] = total = combine(total, source[(*line, k)].astype(dtype))
    if blocks > 1:
        before = lines[..., _BLOCK - 1 :: _BLOCK].copy()
        for block in range(1, blocks - 1):
            before[..., block] = combine(before[..., block - 1], before[..., block])
        for p in grid(*lines.shape[:-1], 1, range(1, blocks)):
            *line, _, block = p
            total = before[(*line, block - 1)]
            for k in grid(range(block * _BLOCK, min((block + 1) * _BLOCK, length))):
                lines[(*line, k)] = combine(total, lines[(*line, k)])
    return result


def cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return accumulate(a.ravel(), np.add, 0, dtype) if axis is None else accumulate(a, np.add, axis, dtype)


def cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return accumulate(a.ravel(), np.multiply, 0, dtype) if axis is None else accumulate(a, np.multiply, axis, dtype)
