"""Methods of fields, and `pt.sample`."""

from typing import Any

import numpy as np

from plait.prelude.arithmetic import closed_lerp, lerp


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
    between = closed_lerp if is_strict else lerp
    for weight, step in zip(weights[::-1], steps[::-1], strict=True):
        if step:
            values = [between(a, b, weight) for a, b in zip(values[::2], values[1::2], strict=True)]
    return values[0]


def _corners(steps: Any) -> Any:
    return np.ndindex(*[step + 1 for step in steps])
