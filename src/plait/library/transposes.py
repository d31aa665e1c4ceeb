"""Copy one box of modes between flat arrays, in blocks that are made of long rows on both sides.

A row may span several modes, so short axes cost no more than long ones. A block is a matrix: the source holds its
rows, and the destination its columns. Whatever does not divide evenly, a block or a tile, slides back until it fits.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from plait import vector
from plait.layout import Layout
from plait.library.modes import Box, Mode
from plait.library.operands import Array
from plait.runtime import Const, grid, kernel
from plait.runtime.registers import registers
from plait.storage import SHORT

Mover = Callable[[Array, Array], None]

_LONG_RUN = 512
"""Stretches of so many bytes that both sides share need no blocking."""
_SRC_ROW, _DST_ROW = 1024, 1024
"""The bytes that a block's rows should have."""
_WIDEST = 16


@kernel
def copy_cells(src: Any, dst: Any) -> None:
    """The compiler chooses the order, so this serves any two layouts."""
    for p in grid(dst.shape + dst.cell):
        dst[p] = src[p].astype(dst.dtype)


def _corner(block: Any, outer: Any, src: Any, dst: Any) -> tuple[Any, Any]:
    """Where a block starts on each side. A row of `outer` says how blocks follow each other along one mode."""
    for mode in range(len(outer)):
        count, step, last, src_stride, dst_stride = [outer[mode, k] for k in range(5)]
        position = min(block % count * step, last)
        block, src, dst = block // count, src + position * src_stride, dst + position * dst_stride
    return src, dst


@kernel
def _transpose_tiles(src: Any, dst: Any, blocks: Any, outer: Any, rows: Any, columns: Any, tile: Const[Any]) -> None:
    """`rows` has the offsets of a block's rows in `src`, and `columns` those of its columns in `dst`."""
    height, width = tile
    for block in grid(blocks[0]):
        src_at, dst_at = _corner(block, outer, blocks[1], blocks[2])
        for left in range(0, len(columns), width):
            j = min(left, len(columns) - width)
            starts = dst_at + vector.load(columns, j, width)
            for top in range(0, len(rows), height):
                i = min(top, len(rows) - height)
                values = np.array([vector.load(src, src_at + rows[i + k] + j, width) for k in range(height)])
                for start, column in zip(starts, values.T.astype(dst.dtype)):  # noqa: B905
                    dst[start + i : start + i + height] = column


@kernel
def _transpose_runs(
    src: Any, dst: Any, blocks: Any, outer: Any, rows: Any, columns: Any, run: int, width: Const[int]
) -> None:
    """The same for a matrix whose elements are runs that both sides share, of `width` values or more."""
    for block in grid(blocks[0]):
        src_at, dst_at = _corner(block, outer, blocks[1], blocks[2])
        for j in range(len(columns)):
            for i in range(len(rows)):
                start, goal = src_at + rows[i] + j * run, dst_at + columns[j] + i * run
                for first in range(0, run, width):
                    k = min(first, run - width)
                    dst[goal + k : goal + k + width] = vector.load(src, start + k, width).astype(dst.dtype)


def mover(box: Box, src_itemsize: int, dst_itemsize: int) -> Mover:
    """A function that copies the box from one flat array to another."""
    modes, itemsize = list(box.modes), max(src_itemsize, dst_itemsize)
    run = modes.pop(0).size if modes and modes[0][1:] == (1, 1) else 1
    across, down = _rows(modes, run, _SRC_ROW // (run * itemsize), _DST_ROW // (run * itemsize))
    is_interleaved = run == 1 and any(len(row) == 1 and row[0].size <= SHORT for row in (across, down))
    if not across or not down or is_interleaved or run * itemsize >= _LONG_RUN:
        return partial(_copy_strided, box)

    steps = dict.fromkeys(modes, 1)
    for row, nbytes in (across, _SRC_ROW), (down, _DST_ROW):
        steps |= _steps(row, nbytes // (run * itemsize))
    outer = [(-(-m.size // step), step, m.size - step, m.src, m.dst) for m, step in steps.items() if step < m.size]
    outer += [(1, 0, 0, 0, 0)] * (SHORT + 1 - len(outer))  # a shorter table would be compiled in
    rows = _offsets(Layout(tuple(steps[mode] for mode in down), tuple(mode.src for mode in down)))
    columns = _offsets(Layout(tuple(steps[mode] for mode in across), tuple(mode.dst for mode in across)))
    tables = np.array([prod(mode[0] for mode in outer), box.src, box.dst]), np.array(outer), rows, columns
    lanes = registers().nbytes // itemsize
    if run > 1:
        width = _power_of_two(min(run, lanes))
        return lambda src, dst: _transpose_runs(src, dst, *tables, run, width)
    tile = tuple(_power_of_two(min(len(table), lanes, _WIDEST)) for table in (rows, columns))
    return lambda src, dst: _transpose_tiles(src, dst, *tables, tile)


def _copy_strided(box: Box, src: Array, dst: Array) -> None:
    shape = [mode.size for mode in reversed(box.modes)]

    def view(flat: Array, offset: int, strides: Sequence[int]) -> Array:
        return np.ndarray(shape, flat.dtype, flat, offset * flat.itemsize, [n * flat.itemsize for n in strides[::-1]])

    copy_cells(view(src, box.src, [m.src for m in box.modes]), view(dst, box.dst, [m.dst for m in box.modes]))


def _rows(modes: Sequence[Mode], run: int, src_length: int, dst_length: int) -> tuple[list[Mode], list[Mode]]:
    """Modes that make a contiguous row in the source, and others that make one in the destination.

    The shorter row chooses first, until each has its length in runs or can go no further.
    """
    free, rows = list(modes), {"src": list[Mode](), "dst": list[Mode]()}
    wanted = {"src": src_length, "dst": dst_length}
    while wanted:
        length, side = min((prod(mode.size for mode in rows[side]), side) for side in wanted)
        following = next((mode for mode in free if getattr(mode, side) == length * run), None)
        if following and length < wanted[side]:
            free.remove(following)
            rows[side].append(following)
        else:
            del wanted[side]
    return rows["src"], rows["dst"]


def _steps(row: Sequence[Mode], length: int) -> dict[Mode, int]:
    """How much of each mode a block takes, for a row of about this length. The last is cut into even parts."""
    *whole, last = row
    parts = max(last.size // -(-length // prod(mode.size for mode in whole)), 1)
    return {mode: mode.size for mode in whole} | {last: -(-last.size // parts)}


def _offsets(layout: Layout) -> Array:
    return np.array([layout(index) for index in range(layout.size)], np.int64)


def _power_of_two(most: int) -> int:
    return 1 << most.bit_length() - 1
