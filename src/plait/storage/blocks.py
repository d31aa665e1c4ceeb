"""Geometry on sets of equal blocks, each given by its lowest cell: a row of `corners`."""

from collections.abc import Callable

import numpy as np

from plait.storage.dtypes import Array
from plait.storage.options import Shape


def cells_of(corners: Array, block: Shape, shape: Shape) -> list[Array]:
    """The cells of the blocks that lie inside `shape`, in row-major order, with only the blocks being sorted.

    Axis by axis, the blocks that agree so far form a group, which repeats for each of its cells along the axis.
    """
    corners = corners[np.lexsort(corners.T[::-1])]
    members = np.arange(len(corners))
    prefixes = np.zeros(len(corners), np.int64)
    cells: list[Array] = []
    for axis, (side, extent) in enumerate(zip(block, shape, strict=True)):
        lows = corners[members, axis]
        starts = np.flatnonzero(_changes(prefixes) | _changes(lows))
        repeats = np.minimum(side, extent - lows[starts])
        cells = [np.repeat(earlier[prefixes[starts]], repeats) for earlier in cells]
        cells.append(ranges(lows[starts], repeats))
        if axis + 1 < len(shape):
            lengths = np.repeat(np.diff(starts, append=len(members)), repeats)
            members = members[ranges(np.repeat(starts, repeats), lengths)]
            prefixes = np.repeat(np.arange(len(lengths)), lengths)
    return cells


def dilated(
    corners: Array, block: Shape, shape: Shape, cells: int, wrap: bool, check_count: Callable[[int], None]
) -> Array:
    """The blocks that have a cell within `cells` of these blocks along every axis, each once.

    `check_count` sees the number of blocks before they are made.
    """
    for axis, (side, extent) in enumerate(zip(block, shape, strict=True)):
        reach = min(cells, extent)
        shifts = np.array([[-extent], [0], [extent]] if wrap else [[0]])
        lows = np.maximum(corners[:, axis] - reach + shifts, 0).ravel()
        highs = np.minimum(np.minimum(corners[:, axis] + side, extent) + reach + shifts, extent).ravel()
        inside = lows < highs
        lines = np.tile(corners, (len(shifts), 1))[inside]
        lines[:, axis] = 0
        first, last = lows[inside] // side, (highs[inside] - 1) // side

        # Along one line both ends of the spans rise together, so each only has to start after the one before.
        order = np.lexsort((last, first, *lines.T))
        lines, first, last = lines[order], first[order], last[order]
        same_line = (lines[1:] == lines[:-1]).all(axis=1)
        first[1:] = np.where(same_line, np.maximum(first[1:], last[:-1] + 1), first[1:])
        counts = last + 1 - first
        check_count(int(counts.sum(dtype=np.float64)))
        corners = np.repeat(lines, counts, axis=0)
        corners[:, axis] = ranges(first, counts) * side
    return corners


def covering(corners: Array, block: Shape, shape: Shape, sides: Shape, shift: Shape | int = 0) -> Array:
    """The boxes of a grid with other `sides` that the blocks reach into, in row-major order, once they are shifted."""
    lasts: Array = (np.minimum(corners + block, shape) + shift - 1) // sides
    firsts: Array = (corners + shift) // sides
    for axis in range(len(sides)):
        counts = lasts[:, axis] + 1 - firsts[:, axis]
        numbers = ranges(firsts[:, axis], counts)
        firsts, lasts = np.repeat(firsts, counts, axis=0), np.repeat(lasts, counts, axis=0)
        firsts[:, axis] = numbers
    firsts = firsts[np.lexsort(firsts.T[::-1])]
    return np.asarray(firsts[np.diff(firsts, axis=0, prepend=firsts[:1] - 1).any(axis=1)] * sides)


def reordered(rows: Array, order: Array) -> Array:
    """`rows[..., order]`, which for most blocks is the order that they have, and then needs no copy."""
    return rows if (np.diff(order) == 1).all() else rows.take(order, axis=-1)


def _changes(values: Array) -> Array:
    """Where a value, none being negative, differs from the one before."""
    changes: Array = np.diff(values, prepend=-1) != 0
    return changes


def ranges(starts: Array, lengths: Array) -> Array:
    """`range(start, start + length)` for each pair, one after the other."""
    result = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    result += np.arange(len(result))
    return result
