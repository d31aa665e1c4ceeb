"""The index that `pt.neighbours` gives: a cell list, with cells as wide as the radius.

A cell's key is its number in a grid of a few cells a point, modulo their count. So far clusters share keys, and cost
no memory between them. The points are sorted by key, which makes three cells along the last axis one run.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait import vector
from plait._language import new_array

LANES = 32
"""The points that are tested at a time."""
_BATCH = 32
"""The tests whose results are kept before any is given."""
_FARTHEST = 2.0**30
"""In cells from the centre. Those beyond count as the last, which only makes their runs longer."""


@dataclass(frozen=True, eq=False, repr=False)
class Neighbours:
    """Finds the points near a position. Make one with `pt.neighbours`."""

    coordinates: Any
    """A row for each axis, in the order of the keys. The points of the last key also stand first, and those of the
    first last, and some padding follows."""
    rows: Any
    """That of each in the user's array."""
    starts: Any
    """Where the points of each key start, from key -1 on."""
    scales: Any
    """The square of the radius, the cells in one unit of length, and the centre."""
    strides: Any
    """The number of keys, and then what a step along each axis adds to one."""
    runs: Any
    """What leads from a cell's key to that in the middle of each run around it."""

    def around(self, position: Any) -> Iterator[Any]:
        """The row of each point that is at most the radius away, in an order that depends on the data alone."""
        axes, count = range(len(self.coordinates)), self.strides[0]
        if len(position) != len(axes):
            raise ValueError("a position must have as many coordinates as the points")
        at = [position[axis] for axis in axes]
        home, reach = key_of(at, self.scales, self.strides), self.scales[0]
        masks, firsts = new_array(_BATCH + 1, np.uint32), new_array(_BATCH + 1, np.int64)
        run, first, stop = 0, np.int64(0), np.int64(0)
        # A loop for each run would mispredict its end. So many are tested first, and one loop goes through their bits.
        while run < len(self.runs) or first < stop:
            found = 0
            while found < _BATCH and (run < len(self.runs) or first < stop):
                if first >= stop:
                    key = home + self.runs[run]
                    key = key + count if key < 0 else key - count if key >= count else key
                    run, first, stop = run + 1, np.int64(self.starts[key]), np.int64(self.starts[key + 3])
                bits = _near(self.coordinates, first, at, reach)
                bits &= np.uint32((np.int64(1) << np.minimum(stop - first, LANES)) - 1)
                masks[found], firsts[found] = bits, first
                found, first = found + int(bits != 0), first + LANES
            masks[found], k, bits = 0, 0, masks[0] * np.uint32(found > 0)
            while bits:
                yield self.rows[firsts[k] + vector.ctzg(bits)]
                bits, following = bits & (bits - np.uint32(1)), masks[k + 1]
                k, bits = k + int(bits == 0), bits | following * np.uint32(bits == 0)


def _near(coordinates: Any, first: Any, at: Any, reach: Any) -> Any:
    """A bit for each of some points."""
    gaps = [vector.load(coordinates, (axis, first), LANES) - each for axis, each in enumerate(at)]
    squares = gaps[0] * gaps[0]
    for gap in gaps[1:]:
        squares = squares + gap * gap
    values = np.uint32(1) << np.arange(LANES, dtype=np.uint32)
    return vector.reduce_or(np.where(squares <= reach.astype(squares.dtype), values, np.uint32(0)))


def key_of(position: Any, scales: Any, strides: Any) -> Any:
    key = np.int64(0)
    for axis, at in enumerate(position):
        cell = np.floor((np.float64(at) - scales[2 + axis]) * scales[1])
        key += np.int64(max(-_FARTHEST, min(_FARTHEST, cell))) * strides[1 + axis]
    return key % strides[0]
