"""Methods of fields, and `pt.sample`."""

from typing import Any

import numpy as np


def fill(x: Any, cell: Any) -> None:
    for p in x:
        x[p] = cell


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
    for weight, step in zip(weights[::-1], steps[::-1], strict=True):
        if step:
            values = [_between(a, b, weight, is_strict) for a, b in zip(values[::2], values[1::2], strict=True)]
    return values[0]


def _corners(steps: Any) -> Any:
    return np.ndindex(*[step + 1 for step in steps])


def _between(a: Any, b: Any, weight: Any, may_reach_b: bool) -> Any:
    """An end of weight 0 does not count, even if it is NaN or infinite."""
    value = np.where(weight == 0, a, a + weight * (b - a))
    return np.where(weight == 1, b, value) if may_reach_b else value
