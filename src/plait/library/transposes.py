"""Copy one box of modes between flat arrays: choose the way, and transpose the boxes that fit the caches."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from plait import vector
from plait.layout import max_common_vector
from plait.library.matrices import Blocks, Mover, blocks_of, offsets, rows_of, steps_of
from plait.library.modes import Box, Mode
from plait.library.streaming import line_mover, staged_mover
from plait.runtime import Const, grid, kernel
from plait.runtime.registers import registers
from plait.storage import SHORT

_LONG_RUN = 512
"""Stretches of so many bytes that both sides share need no blocking."""
_ROW = 1024
"""The bytes that a block's rows and columns should have."""
_SMALL = 2048
"""Finding a block costs too much for one of fewer elements."""
_WIDEST = 16


@kernel
def copy_cells(src: Any, dst: Any) -> None:
    """The compiler chooses the order, so this serves any two layouts."""
    for p in grid(dst.shape + dst.cell):
        dst[p] = src[p].astype(dst.dtype)


def _each_matrix(blocks: Blocks, layers: Mode, move: Callable[[Any, Any], None]) -> None:
    """Call `move` with the start of every matrix on each side."""
    for block in grid(blocks.number):
        src_at, dst_at = blocks.corner(block)
        for layer in range(layers.size):
            move(src_at + layer * layers.src, dst_at + layer * layers.dst)


@kernel
def _transpose_tiles(
    src: Any, dst: Any, blocks: Blocks, layers: Mode, rows: Any, columns: Any, tile: Const[Any]
) -> None:
    """`rows` has the offsets of a matrix's rows in `src`, and `columns` those of its columns in `dst`."""
    height, width = tile

    def move(src_at: Any, dst_at: Any) -> None:
        for left in range(0, len(columns), width):
            j = min(left, len(columns) - width)
            starts = dst_at + columns[j : j + width]
            for top in range(0, len(rows), height):
                i = min(top, len(rows) - height)
                values = np.array([vector.load(src, src_at + j + row, width) for row in rows[i : i + height]])
                for start, column in zip(starts, values.T.astype(dst.dtype), strict=True):
                    dst[start + i : start + i + height] = column

    _each_matrix(blocks, layers, move)


@kernel
def _transpose_runs(
    src: Any, dst: Any, blocks: Blocks, layers: Mode, rows: Any, columns: Any, run: int, width: Const[int]
) -> None:
    """The same for a matrix whose elements are runs that both sides share, of `width` values or more."""

    def move(src_at: Any, dst_at: Any) -> None:
        def move_part(start: Any, goal: Any) -> None:
            dst[goal : goal + width] = vector.load(src, start, width).astype(dst.dtype)

        for j in range(len(columns)):
            column = dst_at + columns[j]
            for i in range(len(rows)):
                start, goal = src_at + rows[i] + j * run, column + i * run
                for k in range(0, run - width, width):
                    move_part(start + k, goal + k)
                move_part(start + run - width, goal + run - width)

    _each_matrix(blocks, layers, move)


def mover(box: Box, src_itemsize: int, dst_itemsize: int) -> Mover:
    """A function that copies the box from one flat array to another."""
    run, itemsize = max_common_vector(*box.layouts), max(src_itemsize, dst_itemsize)
    modes, length = box.modes[run > 1 :], _ROW // (run * itemsize)
    across, down = rows_of(modes, run, length)
    is_interleaved = run == 1 and any(len(row) == 1 and row[0].size <= SHORT for row in (across, down))
    if not across or not down or is_interleaved or run * itemsize >= _LONG_RUN:
        return _strided_mover(box, src_itemsize, dst_itemsize)
    lanes = min(registers().nbytes // itemsize, _WIDEST)
    other = partial(mover, src_itemsize=src_itemsize, dst_itemsize=dst_itemsize)
    if run == 1 and (
        large := line_mover(box, across[0], dst_itemsize, lanes, other)
        or staged_mover(box, across, dst_itemsize, lanes)
    ):
        return large
    wide, high = steps_of(across, length), steps_of(down, length)
    steps, layers, rows, columns = wide | high, Mode(1, 0, 0), offsets(high, "src"), offsets(wide, "dst")
    if prod(steps.values()) < _SMALL and (mode := next((mode for mode in modes if mode not in steps), None)):
        steps |= steps_of([mode], _SMALL // prod(steps.values()))
        layers = mode._replace(size=steps[mode])
    tables = blocks_of(box._replace(modes=modes), steps), layers, rows, columns
    if run > 1:
        width = _power_of_two(min(run, lanes))
        return lambda src, dst: _transpose_runs(src, dst, *tables, run, width)
    tile = _power_of_two(min(len(rows), lanes)), _power_of_two(min(len(columns), lanes))
    return lambda src, dst: _transpose_tiles(src, dst, *tables, tile)


def _strided_mover(box: Box, src_itemsize: int, dst_itemsize: int) -> Mover:
    shape = [mode.size for mode in reversed(box.modes)]
    first = box.src * src_itemsize, [mode.src * src_itemsize for mode in reversed(box.modes)]
    second = box.dst * dst_itemsize, [mode.dst * dst_itemsize for mode in reversed(box.modes)]
    return lambda src, dst: copy_cells(
        np.ndarray(shape, src.dtype, src, *first), np.ndarray(shape, dst.dtype, dst, *second)
    )


def _power_of_two(most: int) -> int:
    return 1 << most.bit_length() - 1
