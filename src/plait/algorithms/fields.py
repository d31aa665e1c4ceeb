"""Methods of fields, the reductions of sparse ones, and `pt.sample`."""

from typing import Any

import numpy as np

from plait.prelude.arithmetic import closed_lerp, lerp


def fill(x: Any, cell: Any) -> None:
    for p in x:
        x[p] = cell


def _term(cell: Any, dtype: Any) -> Any:
    """In the type of NumPy's sums, but 16-bit floats accumulate in float32."""
    term = np.sum(np.asarray(cell)[None], 0, dtype)
    return (
        term.astype(np.float32)
        if term.dtype.itemsize == 2 and term.dtype.kind != "i" and term.dtype.kind != "u"
        else term
    )


def sum_of_cells(x: Any, background: Any, dtype: Any) -> Any:
    total = np.zeros_like(_term(background, dtype))
    for p in x:
        total += _term(x[p], dtype)
    return total.astype(np.sum(np.asarray(background)[None], 0, dtype).dtype)


def product_of_cells(x: Any, background: Any, dtype: Any) -> Any:
    total = np.ones_like(_term(background, dtype))
    for p in x:
        total *= _term(x[p], dtype)
    return total.astype(np.sum(np.asarray(background)[None], 0, dtype).dtype)


def least_cell(x: Any, background: Any, dtype: Any) -> Any:
    own = x.dtype if dtype is None else np.dtype(dtype)
    least, count = np.full(x.cell, np.iinfo(own).max if own.kind in "iu" else np.inf, own), 0
    for p in x:
        least = np.minimum(least, x[p].astype(own))
        count += 1
    return least if count else background.astype(own)


def greatest_cell(x: Any, background: Any, dtype: Any) -> Any:
    own = x.dtype if dtype is None else np.dtype(dtype)
    most, count = np.full(x.cell, np.iinfo(own).min if own.kind in "iu" else 0 if own.kind == "b" else -np.inf, own), 0
    for p in x:
        most = np.maximum(most, x[p].astype(own))
        count += 1
    return most if count else background.astype(own)


def sample(x: Any, position: Any, real: Any, integer: Any, steps: Any, is_strict: bool) -> Any:
    """`steps` lead from a cell to the next along each axis. Weights have the type `real`, and indices `integer`."""
    lows, weights = [], []
    for axis, (at, step) in enumerate(zip(position, steps, strict=True)):
        floor = np.floor(at)
        low = floor.astype(integer)
        if is_strict and step:  # the last cell is taken from below, so that no neighbour is outside
            is_last = at == x.origin[axis] + x.shape[axis] - 1
            low, floor = low - is_last.astype(integer), floor - is_last.astype(floor.dtype)
        lows.append(low if step or not is_strict else np.where(at > floor, low + 1, low).astype(integer))
        weights.append(real(at - floor))

    values = [
        x[tuple([low + int(k) for low, k in zip(lows, corner, strict=True)])].astype(real) for corner in _corners(steps)
    ]
    between = closed_lerp if is_strict else lerp
    for weight, step in zip(weights[::-1], steps[::-1], strict=True):
        if step:
            values = [between(a, b, weight) for a, b in zip(values[::2], values[1::2], strict=True)]
    return values[0]


def _corners(steps: Any) -> Any:
    return np.ndindex(*[step + 1 for step in steps])
