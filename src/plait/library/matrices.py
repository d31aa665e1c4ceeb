"""See a box of modes as blocks that are made of long rows on both sides.

A row may span several modes, so short axes cost no more than long ones. A block is a matrix: the source holds its
rows, and the destination its columns. A block that does not divide its mode evenly slides back until it fits.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np

from plait.library.modes import Box, Mode
from plait.library.operands import Array
from plait.storage import SHORT

Mover = Callable[[Array, Array], None]
"""Copies a box from one flat array to another."""

Steps = Mapping[Mode, int]
"""How much of some modes a block takes."""


def rows_of(modes: Sequence[Mode], run: int, enough: int) -> tuple[list[Mode], list[Mode]]:
    """Modes that make a contiguous row of runs in the source, and others that make one in the destination.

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


def steps_of(row: Sequence[Mode], length: int) -> dict[Mode, int]:
    """For a row of about this length. Its last mode is cut into even parts."""
    *whole, last = row
    parts = max(last.size // -(-length // prod(mode.size for mode in whole)), 1)
    return {mode: mode.size for mode in whole} | {last: -(-last.size // parts)}


def offsets(steps: Steps, side: str) -> Array:
    """Where the elements of a block's row or column lie on one side."""
    terms = [np.arange(size) * getattr(mode, side) for mode, size in steps.items()]
    return np.ravel(reduce(np.add.outer, reversed(terms)))


class Blocks(NamedTuple):
    """How the blocks of a box follow each other."""

    number: int
    src: int
    dst: int
    """Where the first starts."""
    table: Array
    """For each mode that is cut: the blocks along it, their step, where the last starts, and the two strides."""

    def corner(self, block: Any) -> tuple[Any, Any]:
        """Where a block starts on each side."""
        src, dst = self.src, self.dst
        for mode in range(len(self.table)):
            count, step, last, src_stride, dst_stride = [self.table[mode, k] for k in range(5)]
            position = min(block % count * step, last)
            block, src, dst = block // count, src + position * src_stride, dst + position * dst_stride
        return src, dst


def blocks_of(box: Box, steps: Steps) -> Blocks:
    """A block takes one position of each mode that is not among the steps."""
    pairs = [(mode, steps.get(mode, 1)) for mode in box.modes]
    table = [(-(-m.size // step), step, m.size - step, m.src, m.dst) for m, step in pairs if step < m.size]
    table += [(1, 0, 0, 0, 0)] * (SHORT + 1 - len(table))  # a shorter one would be compiled in
    return Blocks(prod(row[0] for row in table), box.src, box.dst, np.array(table))
