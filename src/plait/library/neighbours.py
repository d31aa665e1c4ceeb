"""`pt.neighbours`: sort points into the cell list of `plait.algorithms.neighbours`."""

import math
from itertools import product
from typing import Any

import numpy as np

from plait.algorithms.neighbours import LANES, Neighbours, key_of
from plait.library.operands import Array
from plait.runtime import kernel, prange
from plait.storage.fieldtype import SHORT

_KEYS_A_POINT, _MOST_KEYS = 4, 2**28
_MARGIN = 1 + 2**-16
"""Cells are wider than the radius by more than a distance can be rounded."""


def neighbours(points: Any, radius: float) -> Neighbours:
    """An index that holds a copy of an N x 2 or N x 3 array.

    `for q in index.around(position)` gives the row of each point at most `radius` away, in a kernel or in Python.
    """
    given = np.asarray(points)
    if given.ndim != 2 or given.shape[1] not in (2, 3) or given.dtype.kind not in "iuf":
        raise ValueError(
            f"points are an N x 2 or N x 3 array of real numbers, not {given.dtype} of shape {given.shape}"
        )
    if not radius >= 0:
        raise ValueError(f"the radius must be 0 or more, not {radius}")
    if len(given) >= 2**30:
        raise ValueError(f"an index holds fewer than 2**30 points, not {len(given):,}")
    count, ndim = given.shape
    given = np.ascontiguousarray(given, np.float32 if given.dtype == np.float32 else np.float64)
    if count <= SHORT:  # a short axis would be compiled in
        given = np.resize(given, (SHORT + 1, ndim))
    if not np.isfinite(given).all():
        row = np.flatnonzero(~np.isfinite(given).all(axis=1))[0]
        raise ValueError(f"point {row} is {given[row].tolist()}; a point can have no NaN or infinity")
    scales, strides = _grid(given, float(radius))
    keys, starts = np.empty(len(given), np.int32), np.zeros(strides[0] + 4, np.int32)
    _count(given, count, scales, strides, keys, starts)
    size = starts[-1] + LANES
    coordinates, rows = np.zeros((ndim, size), given.dtype), np.zeros(size, np.int64)
    _place(given, count, keys, starts, coordinates, rows)
    before, end, total = starts[-2] - count, starts[-2], starts[-1]
    for each in coordinates, rows:
        each[..., :before], each[..., end:total] = each[..., count:end], each[..., before : before + total - end]
    starts[1], starts[-2] = before, total
    runs = np.array([*product((-1, 0, 1), repeat=ndim - 1)]) @ strides[1:-1]
    return Neighbours(coordinates, rows, starts, scales, strides, runs)


def _grid(points: Array, radius: float) -> tuple[Array, Array]:
    """The `scales` and the `strides` of an index. Only its speed depends on how well a few points stand for all."""
    sample = np.sort(points[:: len(points) // 128 + 1].astype(np.float64), axis=0)
    centre = sample[len(sample) // 2]
    width = max(radius * _MARGIN, np.abs(sample[len(sample) // 4] - centre).max() * 2.0**-24, 1e-300)
    with np.errstate(all="ignore"):
        wanted = np.fmin(1.1 * (sample[-1] - sample[0]) / width + 3, _MOST_KEYS).tolist()
    room, sides = min(_KEYS_A_POINT * len(points), _MOST_KEYS), [3] * len(wanted)
    for left, axis in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__), -len(wanted)):
        sides[axis] = max(int(min(wanted[axis], max(room, 1) ** (-1 / left))), 3)
        room //= sides[axis]
    strides = [math.prod(sides[axis:]) for axis in range(len(sides) + 1)]
    return np.array([radius * radius, 1 / width, *centre]), np.array(strides, np.int64)


@kernel
def _count(points: Any, count: int, scales: Any, strides: Any, keys: Any, starts: Any) -> None:
    """Leaves `starts[key + 2]` where the points of a key will start, and the number of all entries last."""
    for n in prange(count):
        keys[n] = key_of([points[n, axis] for axis in range(points.shape[1])], scales, strides)
    for n in range(count):
        starts[keys[n] + 2] += 1
    starts[1], starts[-2] = starts[-3], starts[2]
    total = np.int32(0)
    for k in range(len(starts)):
        starts[k], total = total, total + starts[k]


@kernel
def _place(points: Any, count: int, keys: Any, starts: Any, coordinates: Any, rows: Any) -> None:
    """A counting sort, which moves each start on to where its key ends, and so to the place of the next key."""
    for n in range(count):
        place = starts[keys[n] + 2]
        starts[keys[n] + 2], rows[place] = place + 1, n
        for axis in range(points.shape[1]):
            coordinates[axis, place] = points[n, axis]
