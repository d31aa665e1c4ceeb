"""Products of matrices, in the order of `pt.matmul`. Each fills `c`, which is not empty, and batches broadcast."""

from math import prod
from typing import Any

import numpy as np

from plait import vector
from plait._language import Const, grid
from plait.algorithms.blocking import Room, Tiling, multiply, narrowed, store_in_panel, sum_of_chains, widened
from plait.algorithms.indices import unravel
from plait.storage.fieldtype import SHORT

LITTLE = 1 << 14
"""A batch of up to so many multiply-adds in all is not worth packing."""


def within(x: Any, batch: Any) -> tuple[Any, ...]:
    """An operand's batch coordinate for one of the result's, by the rules of broadcasting."""
    own = batch[len(batch) - (x.ndim - 2) :]
    return tuple([0 if extent == 1 else at for at, extent in zip(own, x.shape[:-2])])  # noqa: B905


def by_size(tiling: Tiling, is_long: bool, a: Any, b: Any, c: Any) -> None:
    if min(a.shape[-1], c.shape[-1]) <= SHORT or c.size <= LITTLE // a.shape[-1]:
        by_elements(tiling, is_long, a, b, c)
    else:
        by_blocks(tiling, a, b, c)


def of_complex(a: Any, b: Any, c: Any) -> None:
    for p in grid(c.shape):
        *batch, i, j = p
        total = c.dtype.type(0)
        for k in range(a.shape[-1]):
            total += a[(*within(a, batch), i, k)] * b[(*within(b, batch), k, j)]
        c[p] = total


def by_elements(tiling: Const[Tiling], is_long: Const[bool], a: Any, b: Any, c: Any) -> None:
    """The definition. Its lanes run over many small matrices at once."""
    zero = np.zeros((), tiling.wide)

    def element(batch: Any, i: Any, j: Any) -> Any:
        def chain(first: Any, count: Any) -> Any:
            total = zero
            for k in range(first, first + count):
                left, right = a[(*within(a, batch), i, k)], b[(*within(b, batch), k, j)]
                total = vector.outerproduct(widened(left, tiling), widened(right, tiling), total, kind=tiling.kind)
            return total

        return sum_of_chains(zero, a.shape[-1], is_long, chain)

    for p in grid(c.shape):
        *batch, i, j = p
        c[p] = narrowed(element(batch, i, j), tiling, c.dtype)


def by_blocks(tiling: Const[Tiling], a: Any, b: Any, c: Any) -> None:
    """Operands are packed in square tiles, which are quick to read in both row-major and column-major order."""
    side = tiling.lanes

    def pack_left(room: Room, batch: Any, top: Any, rows: Any, first: Any, depth: Any) -> None:
        matrix = within(a, unravel(batch, c.shape[:-2]))
        for i, k in grid(range(0, rows, side), range(0, depth, side)):
            tile = vector.load(a, (*matrix, top + i, first + k), (side, side), fill=0)
            vector.store(room.strip, (i, k), widened(tile, tiling))

    def pack_right(room: Room, batch: Any, first: Any, depth: Any, left: Any, columns: Any) -> None:
        matrix = within(b, unravel(batch, c.shape[:-2]))
        for k, j in grid(range(0, depth, side), range(0, columns, side)):
            tile = vector.load(b, (*matrix, first + k, left + j), (side, side), fill=0)
            store_in_panel(tiling, room, k, j, widened(tile, tiling))

    def put(room: Room, batch: Any, row: Any, top: Any, rows: Any, left: Any, columns: Any) -> None:
        matrix = unravel(batch, c.shape[:-2])
        for i, j in grid(range(0, rows, side), range(0, columns, side)):
            sums = vector.load(room.sums, (row + i, j), (side, side))
            vector.store(c, (*matrix, top + i, left + j), narrowed(sums, tiling, c.dtype))

    size = prod(c.shape[:-2]), c.shape[-2], c.shape[-1], a.shape[-1]
    multiply(tiling, size, pack_left, pack_right, put)
