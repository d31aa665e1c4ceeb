"""Copy one box of modes between flat arrays: choose the way, and transpose the boxes that fit the caches."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from plait import vector
from plait.layout import max_common_vector
from plait.library.matrices import Blocks, Mover, Steps, blocks_of, offsets, rows_of, steps_of
from plait.library.modes import Box, Mode
from plait.library.operands import Array
from plait.library.streaming import large_mover
from plait.runtime import Const, grid, kernel
from plait.runtime.targets import registers
from plait.storage import SHORT
from plait.storage.fieldtype import CACHE_LINE

_SHORT_RUN, _LONG_RUN = 128, 512
"""In bytes: runs that both sides share move in tiles below the first, and need no blocks from the second on."""
_ROW, _RUNS = 1024, 64
"""A block's rows and columns should have so many bytes, and so many runs."""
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
    """`rows` has the offsets of a matrix's rows in `src`, and `columns` those of its columns in `dst`.

    The matrix's elements are short runs that both sides share. A tile at its edge slides back until it fits.
    """
    height, width, run = tile

    def move(src_at: Any, dst_at: Any) -> None:
        for left in range(0, len(columns), width):
            j = min(left, len(columns) - width)
            starts = dst_at + columns[j : j + width]
            for top in range(0, len(rows), height):
                i = min(top, len(rows) - height)
                values = np.array(
                    [vector.load(src, src_at + j * run + row, width * run) for row in rows[i : i + height]]
                )
                turned = vector.transpose(values.reshape(tile), (1, 0, 2)).reshape(width, height * run)
                for start, column in zip(starts + i * run, turned.astype(dst.dtype), strict=True):
                    dst[start : start + height * run] = column

    _each_matrix(blocks, layers, move)


@kernel
def _transpose_runs(
    src: Any, dst: Any, blocks: Blocks, layers: Mode, rows: Any, columns: Any, run: int, width: Const[int]
) -> None:
    """The same for long runs, of `width` values or more."""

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
    lanes, is_short = min(registers().nbytes // itemsize, _WIDEST), run * itemsize < _SHORT_RUN
    length, turned = max(_ROW // (run * itemsize), _RUNS if is_short else 4 * _RUNS), _forwards(box, run)
    across, down = rows_of(turned.modes[run > 1 :], run, length)
    is_odd = run > 1 and run * min(src_itemsize, dst_itemsize) % 4 > 0  # no shuffle is quick at those
    is_interleaved = run == 1 and any(len(row) == 1 and row[0].size <= SHORT for row in (across, down))
    if not across or not down or is_interleaved or (is_odd and run <= SHORT) or run * itemsize >= _LONG_RUN:
        return _strided_mover(box, src_itemsize, dst_itemsize)
    other = partial(mover, src_itemsize=src_itemsize, dst_itemsize=dst_itemsize)
    if run == 1 and (large := large_mover(turned, across, dst_itemsize, lanes, other)):
        return large
    tables = _tables(turned, run, steps_of(across, length), steps_of(down, length))
    if is_odd or not is_short or run > 2 * _WIDEST:
        width = _power_of_two(min(run, 4 * registers().nbytes // itemsize))
        return lambda src, dst: _transpose_runs(src, dst, *tables, run, width)
    side = max(lanes // run, 4 if run * itemsize <= CACHE_LINE else 2)
    tile = *(_power_of_two(min(len(table), side)) for table in tables[2:]), run
    return lambda src, dst: _transpose_tiles(src, dst, *tables, tile)


def _tables(box: Box, run: int, across: Steps, down: Steps) -> tuple[Blocks, Mode, Array, Array]:
    """The blocks, their layers, and a matrix's rows and columns. A block of small matrices has several layers."""
    modes, steps, layers = box.modes[run > 1 :], {**across, **down}, Mode(1, 0, 0)
    area = prod(steps.values()) * run
    if area < _SMALL and (mode := next((mode for mode in modes if mode not in steps), None)):
        steps |= steps_of([mode], _SMALL // area)
        layers = mode._replace(size=steps[mode])
    return blocks_of(box._replace(modes=modes), steps), layers, offsets(down, "src"), offsets(across, "dst")


def _forwards(box: Box, run: int) -> Box:
    """If the source's rows go backwards, as in a rotated image, make the destination's columns do so instead."""
    mode = next((mode for mode in box.modes[1:] if mode.src == -run), None)
    return box.reversed(mode) if mode and all(other.src != run for other in box.modes) else box


def _strided_mover(box: Box, src_itemsize: int, dst_itemsize: int) -> Mover:
    shape = [mode.size for mode in reversed(box.modes)]
    first = box.src * src_itemsize, [mode.src * src_itemsize for mode in reversed(box.modes)]
    second = box.dst * dst_itemsize, [mode.dst * dst_itemsize for mode in reversed(box.modes)]
    return lambda src, dst: copy_cells(
        np.ndarray(shape, src.dtype, src, *first), np.ndarray(shape, dst.dtype, dst, *second)
    )


def _power_of_two(most: int) -> int:
    return 1 << most.bit_length() - 1
