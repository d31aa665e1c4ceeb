"""Copy one box of modes between flat arrays, in blocks that are made of long rows on both sides.

A row may span several modes, so short axes cost no more than long ones. A block is a matrix: the source holds its
rows, and the destination its columns. Whatever does not divide evenly, a block or a tile, slides back until it fits.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from plait import vector
from plait.layout import Layout
from plait.library.modes import Box, Mode
from plait.library.operands import Array
from plait.runtime import Const, atomic_add, get_threads, grid, kernel
from plait.runtime.registers import registers
from plait.storage import SHORT
from plait.storage.fieldtype import CACHE_LINE
from plait.storage.system import address_of

Mover = Callable[[Array, Array], None]

_LONG_RUN = 512
"""Stretches of so many bytes that both sides share need no blocking."""
_ROW = 1024
"""The bytes that a block's rows and columns should have."""
_LARGE, _STAGE, _PIECE = 4 << 20, 512 << 10, 2048
"""In bytes: the boxes that go through a buffer, that buffer, and the stretches that leave it."""
_SMALL = 2048
"""Finding a block costs too much for one of fewer elements."""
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


def _each_matrix(blocks: Any, outer: Any, move: Callable[[Any, Any], None]) -> None:
    """Call `move` with the start of every matrix on each side. A block of small ones has several layers of them."""
    count, src_start, dst_start, layers, src_step, dst_step = [blocks[k] for k in range(6)]
    for block in grid(count):
        src_at, dst_at = _corner(block, outer, src_start, dst_start)
        for layer in range(layers):
            move(src_at + layer * src_step, dst_at + layer * dst_step)


@kernel
def _transpose_tiles(src: Any, dst: Any, blocks: Any, outer: Any, rows: Any, columns: Any, tile: Const[Any]) -> None:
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

    _each_matrix(blocks, outer, move)


@kernel
def _transpose_runs(
    src: Any, dst: Any, blocks: Any, outer: Any, rows: Any, columns: Any, run: int, width: Const[int]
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

    _each_matrix(blocks, outer, move)


@kernel
def _transpose_staged(
    src: Any,
    dst: Any,
    blocks: Any,
    outer: Any,
    pieces: Any,
    stage: Any,
    flat: Any,
    ticket: Any,
    side: Const[int],
    is_tall: bool,
) -> None:
    """The same through a buffer, from which whole cache lines go to `dst` without being read first.

    `src` is indexed by a block's row and the offset of its first row. `stage` is indexed by worker, column and row, and
    `flat` is its memory, in which the block lies as long `pieces` of `dst`.
    """
    count, src_start, dst_start, length, pitch, phase = [blocks[k] for k in range(6)]
    line = CACHE_LINE // dst.dtype.itemsize

    def fetch(worker: Any, start: Any, i: Any, j: Any) -> None:
        values = vector.load(src, (i, start + j), (side, side), fill=0)
        vector.store(stage, (worker, j, i), values.T.astype(dst.dtype))

    def lines_of(goal: Any) -> tuple[Any, Any]:
        head = -(goal + phase) % line
        return head, head + (length - head) // line * line

    for worker in grid(len(stage)):
        while (block := atomic_add(ticket, 0, 1)) < count:
            src_at, dst_at = _corner(block, outer, src_start, dst_start)
            if is_tall:
                for i, j in grid(range(0, len(src), side), range(0, stage.shape[1], side)):
                    fetch(worker, src_at, i, j)
            else:  # along the rows of `src`, which is not the order that the compiler would choose
                for top in range(0, len(src), side):
                    for j in grid(range(0, stage.shape[1], side)):
                        fetch(worker, src_at, min(top, len(src) - side), j)
            for piece in range(len(pieces)):
                start, goal = piece * pitch, dst_at + pieces[piece]
                for k in grid(range(*lines_of(goal))):
                    dst[goal + k] = flat[worker, start + k]
            for piece in range(len(pieces)):  # the ends come last, so that their cache misses overlap
                start, goal = piece * pitch, dst_at + pieces[piece]
                head, tail = lines_of(goal)
                for end in range(head + length - tail):
                    k = end if end < head else end - head + tail
                    dst[goal + k] = flat[worker, start + k]


class _Blocks(NamedTuple):
    """The tables that the kernels take."""

    blocks: Array
    """Their number and where the first starts on each side; the number of layers and their steps."""
    outer: Array
    rows: Array
    columns: Array


def mover(box: Box, src_itemsize: int, dst_itemsize: int) -> Mover:
    """A function that copies the box from one flat array to another."""
    modes, itemsize = list(box.modes), max(src_itemsize, dst_itemsize)
    run = modes.pop(0).size if modes and modes[0][1:] == (1, 1) else 1
    length = _ROW // (run * itemsize)
    across, down = _rows(modes, run, length)
    is_interleaved = run == 1 and any(len(row) == 1 and row[0].size <= SHORT for row in (across, down))
    if not across or not down or is_interleaved or run * itemsize >= _LONG_RUN:
        return partial(_copy_strided, box)
    lanes = min(registers().nbytes // itemsize, _WIDEST)
    if run == 1 and (staged := _staged_mover(box, across, down[0], dst_itemsize, lanes)):
        return staged
    tables = _blocks(box, modes, _steps(across, length), _steps(down, length))
    if run > 1:
        width = _power_of_two(min(run, lanes))
        return lambda src, dst: _transpose_runs(src, dst, *tables, run, width)
    tile = _power_of_two(min(len(tables.rows), lanes)), _power_of_two(min(len(tables.columns), lanes))
    return lambda src, dst: _transpose_tiles(src, dst, *tables, tile)


def _blocks(box: Box, modes: Sequence[Mode], across: dict[Mode, int], down: dict[Mode, int]) -> _Blocks:
    steps, area = dict.fromkeys(modes, 1) | across | down, prod(across.values()) * prod(down.values())
    layers = 1, 0, 0
    if area < _SMALL and (mode := next((mode for mode in modes if mode not in across | down), None)):
        steps |= _steps([mode], _SMALL // area)
        layers = steps[mode], mode.src, mode.dst
    outer = [(-(-m.size // step), step, m.size - step, m.src, m.dst) for m, step in steps.items() if step < m.size]
    outer += [(1, 0, 0, 0, 0)] * (SHORT + 1 - len(outer))  # a shorter table would be compiled in
    rows = _offsets(Layout(tuple(down.values()), tuple(mode.src for mode in down)))
    columns = _offsets(Layout(tuple(across.values()), tuple(mode.dst for mode in across)))
    return _Blocks(
        np.array([prod(mode[0] for mode in outer), box.src, box.dst, *layers]), np.array(outer), rows, columns
    )


def _staged_mover(box: Box, across: Sequence[Mode], down: Mode, itemsize: int, lanes: int) -> Mover | None:
    """None unless the box is large, and its blocks make long pieces of the destination."""
    line, wide = CACHE_LINE // itemsize, prod(mode.size for mode in across)
    if prod(mode.size for mode in box.modes) * itemsize < _LARGE or min(down.size, wide) < 2 * lanes or down.src <= 0:
        return None
    cells = _STAGE // itemsize // (2 if down.size * itemsize < _PIECE else 1)
    height = _steps([down], max(_PIECE // itemsize, cells // wide))[down]
    tables = _blocks(box, box.modes, _steps(across, cells // height), {down: height})
    width = len(tables.columns)
    # Columns that follow each other in the destination make one piece. Others lie an odd number of lines apart.
    together = int(np.argmin(np.append(tables.columns == height * np.arange(width), False)))
    pitch = height if together > 1 else (-(-height // line) | 1) * line
    if together * height * itemsize < _PIECE // 2 or width * height < _SMALL:
        return None
    pieces, room = tables.columns[::together].copy(), -(-width * pitch // line) * line

    def move(src: Array, dst: Array) -> None:
        workers = min(get_threads(), tables.blocks[0])
        memory = np.empty(workers * room + line, dst.dtype)
        flat = memory[-address_of(memory) // itemsize % line :][: workers * room].reshape(workers, room)
        stage = flat[:, : width * pitch].reshape(workers, width, pitch)[..., :height]
        shape, strides = (height, len(src) - (height - 1) * down.src), (down.src * src.itemsize, src.itemsize)
        blocks = np.array([*tables.blocks[:3], together * height, together * pitch, address_of(dst) // itemsize % line])
        rows, ticket = np.ndarray(shape, src.dtype, src, 0, strides), np.zeros(1, np.int64)
        _transpose_staged(
            rows, dst, blocks, tables.outer, pieces, stage, flat, ticket, lanes, width * itemsize < _PIECE // 4
        )

    return move


def _copy_strided(box: Box, src: Array, dst: Array) -> None:
    shape = [mode.size for mode in reversed(box.modes)]

    def view(flat: Array, offset: int, strides: Sequence[int]) -> Array:
        return np.ndarray(shape, flat.dtype, flat, offset * flat.itemsize, [n * flat.itemsize for n in strides[::-1]])

    copy_cells(view(src, box.src, [m.src for m in box.modes]), view(dst, box.dst, [m.dst for m in box.modes]))


def _rows(modes: Sequence[Mode], run: int, enough: int) -> tuple[list[Mode], list[Mode]]:
    """Modes that make a contiguous row in the source, and others that make one in the destination.

    The shorter row chooses first, until each has enough runs or can go no further.
    """
    free, rows = list(modes), {"src": list[Mode](), "dst": list[Mode]()}
    wanted = set(rows)
    while wanted:
        length, side = min((prod(mode.size for mode in rows[side]), side) for side in wanted)
        following = next((mode for mode in free if getattr(mode, side) == length * run), None)
        if following and length < enough:
            free.remove(following)
            rows[side].append(following)
        else:
            wanted.remove(side)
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
