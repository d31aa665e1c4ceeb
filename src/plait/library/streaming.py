"""Transpose a box that is too large for the caches, so that whole cache lines are written without being read."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from plait import vector
from plait.library.matrices import Blocks, Mover, blocks_of, offsets, steps_of
from plait.library.modes import Box, Mode
from plait.library.operands import Array
from plait.runtime import Const, atomic_add, get_threads, grid, kernel
from plait.storage.fieldtype import CACHE_LINE
from plait.storage.system import address_of

_LARGE = 24 << 20
"""A box of fewer bytes is better left to the caches."""
_STAGE, _PIECE = 512 << 10, 2048
"""In bytes: a worker's buffer, and the stretches that leave it."""
_LONG_ROW = 8192
"""Rows of about so many bytes are read at the full speed of memory."""
_FEWEST_ROWS = 48
"""With fewer, the hardware follows each of them, and a stage costs wide elements more than it saves."""
_ALIASED = 1024
"""Lines that lie a multiple of so many bytes apart compete for the same cache sets and banks of memory."""


def large_mover(
    box: Box, across: Sequence[Mode], itemsize: int, side: int, other: Callable[[Box], Mover]
) -> Mover | None:
    """None unless the box is large. `across` makes the source's rows, and `other` moves small boxes."""
    if box.size * itemsize < _LARGE:
        return None
    return _line_mover(box, across[0], itemsize, side, other) or _staged_mover(box, across, itemsize, side)


@kernel
def _by_lines(src: Any, dst: Any, blocks: Blocks, width: int, stride: int, head: int, side: Const[int]) -> None:
    """Each column of a tile is one line. The rows of `dst` are the columns, from `head` on and into the next one."""
    height, line = dst.shape[1], CACHE_LINE // dst.dtype.itemsize
    for block, top in grid(blocks.number, range(0, height, line)):
        src_at, first = blocks.corner(block)
        rows = [head + top + k for k in range(line)]
        starts = [src_at + (row * stride if row < height else (row - height) * stride + 1) for row in rows]
        for j in grid(range(0, width, side)):
            values = np.array([vector.load(src, start + j, side) for start in starts])
            vector.store(dst, (first + j, top), values.T.astype(dst.dtype))


def _line_mover(box: Box, across: Mode, itemsize: int, side: int, other: Callable[[Box], Mover]) -> Mover | None:
    """None unless the box's rows are long, and its columns are whole lines that follow each other."""
    down, line = box.modes[0], CACHE_LINE // itemsize
    is_whole = down.size % line == 0 and across.dst == down.size and not any(m.dst % down.size for m in box.modes[1:])
    is_long = across.size * itemsize >= _LONG_ROW // 4
    if not is_whole or not is_long or down.size * itemsize % _ALIASED == 0 or line > 2 * side:
        return None
    # The rims have the start of the first column, and the last columns: the very last has no next one to go on into.
    tiles, columns = (across.size - 1) // side, [m._replace(dst=m.dst // down.size) for m in box.modes[1:]]
    whole = Mode(tiles * side, 1, 1)
    width = -(-tiles // max(across.size * itemsize // _LONG_ROW, 1)) * side
    blocks = blocks_of(Box(box.src, 0, (whole, *columns[1:])), {whole: width})
    count = 1 + sum((mode.size - 1) * mode.dst for mode in columns)
    rims = other(box.part(across, 0, 1).part(down, 0, line)), other(box.part(across, whole.size, across.size))

    def move(src: Array, dst: Array) -> None:
        head = -(address_of(dst) // itemsize + box.dst) % line
        lines = dst[box.dst + head :][: (count - 1) * down.size].reshape(-1, down.size)
        _by_lines(src, lines, blocks, width, down.src, head, side)
        for rim in rims:
            rim(src, dst)

    return move


@kernel
def _by_stage(
    src: Any,
    dst: Any,
    blocks: Blocks,
    pieces: Any,
    length: int,
    pitch: int,
    phase: int,
    stage: Any,
    flat: Any,
    ticket: Any,
    side: Const[int],
    is_tall: Const[bool],
) -> None:
    """`src` is indexed by a block's row and the offset of its first row, and `stage` by worker, column and row.

    In the stage's memory, `flat`, a block lies as long `pieces` of `dst`, which starts `phase` elements into a line.
    """
    line = CACHE_LINE // dst.dtype.itemsize

    def fetch(worker: Any, start: Any, i: Any, j: Any) -> None:
        values = vector.load(src, (i, start + j), (side, side), fill=0)
        vector.store(stage, (worker, j, i), values.T.astype(dst.dtype))

    def lines_of(goal: Any) -> tuple[Any, Any]:
        head = -(goal + phase) % line
        return head, head + (length - head) // line * line

    for worker in grid(len(stage)):
        while (block := atomic_add(ticket, 0, 1)) < blocks.number:
            src_at, dst_at = blocks.corner(block)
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


def _staged_mover(box: Box, across: Sequence[Mode], itemsize: int, side: int) -> Mover | None:
    """None unless the box's blocks make long pieces of the destination."""
    down, line, wide = box.modes[0], CACHE_LINE // itemsize, prod(mode.size for mode in across)
    if min(down.size, wide) < (_FEWEST_ROWS if itemsize >= 4 else 2 * side) or down.src <= 0:
        return None
    cells = _STAGE // itemsize // (2 if down.size * itemsize < _PIECE else 1)
    height = steps_of([down], max(_PIECE // itemsize, min(cells // wide, 2 * _PIECE // itemsize)))[down]
    steps = steps_of(across, cells // height)
    blocks, columns = blocks_of(box, steps | {down: height}), offsets(steps, "dst")
    # Columns that follow each other in the destination make one piece. Others lie an odd number of lines apart.
    together = int(np.argmin(np.append(columns == height * np.arange(len(columns)), False)))
    together = together if height * itemsize % _ALIASED else 1
    pitch = height if together > 1 else (-(-height // line) | 1) * line
    if together * height * itemsize < _PIECE // 2 or len(columns) * height * itemsize < 4 * _PIECE:
        return None
    pieces, width = columns[::together].copy(), -(-len(columns) // side) * side  # whole tiles need no masks
    room, is_tall = -(-width * pitch // line) * line, width * itemsize < 3 * CACHE_LINE

    def move(src: Array, dst: Array) -> None:
        workers = min(get_threads(), blocks.number)
        memory = np.empty(workers * room + line, dst.dtype)
        flat = memory[-address_of(memory) // itemsize % line :][: workers * room].reshape(workers, room)
        stage = flat[:, : width * pitch].reshape(workers, width, pitch)[..., :height]
        shape, strides = (height, len(src) - (height - 1) * down.src), (down.src * src.itemsize, src.itemsize)
        rows, ticket = np.ndarray(shape, src.dtype, src, 0, strides), np.zeros(1, np.int64)
        stretches = pieces, together * height, together * pitch, address_of(dst) // itemsize % line
        _by_stage(rows, dst, blocks, *stretches, stage, flat, ticket, side, is_tall)

    return move
