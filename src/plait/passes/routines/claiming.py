"""The routine that gives an entry of a tree's tables a node on a GPU, where no thread may depend on another's progress.

A thread claims the entry by complementing its shared slot, makes a node, and swaps that in. Readers undo the
complement, so they never wait. Other writers watch the entry for a bounded time, only so that thousands do not each
make a node. Then they make their own. The first swap wins, and `Nodes.settle` frees the nodes that have lost.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from plait import ops
from plait.ir import Function, Type, Value
from plait.ops import INT32, INT64, DType, Vector
from plait.passes.core.buffers import fetch, put
from plait.passes.core.options import ANY_MACHINE
from plait.passes.routines.activation import Activation
from plait.passes.routines.building import build
from plait.passes.routines.header import BYTE
from plait.storage.fieldtype import Header
from plait.storage.masks import mask_bytes


@cache
def claimer(masked_cells: int) -> Function:
    """`slot = routine(header, hop, is_last, index, looks)`, which is 0 if the pool runs out.

    `masked_cells` are those of a block with masks, or 0. A thread `looks` so often at another's claim.
    """
    return build("claim", 5, lambda b, *words: _Claim(b, *words[:2]).run(masked_cells, *words[2:]), ANY_MACHINE)


def unclaimed(entry: Value) -> Value:
    """The slot that an entry leads to, whether or not it has been claimed."""
    slot: Value = ops.maximum(entry, ~entry)
    return slot


class _Claim(Activation):
    def run(self, masked_cells: int, is_last: Value, index: Value, looks: Value) -> list[Vector]:
        b, table = self.b, self.table(self.hop)

        def look() -> Value:
            return b.value(ops.cast(fetch(b, table, index, Type(INT32), ordered=True), to=INT64))

        def swap(expected: Value, new: Value, *, ordered: bool) -> Value:
            operands = [table, index, *(ops.cast(value, to=INT32) for value in (new, expected))]
            (seen,) = b.emit("exchange", operands, [Type(INT32)], unit=4, reducer="cas", ordered=ordered)
            return b.value(ops.eq(seen, operands[3]))

        def make() -> None:
            slot = self.take_slot()

            def prepare() -> None:
                put(b, self.own(Header.STAMPS), slot, 0)
                is_dirty = (old > 0) | (slot >= self.own(Header.BACKED))
                self.prepare(index, old, slot, ops.ne(is_last, 0), mask_bytes(masked_cells), is_dirty)

            b.when(slot > 0, prepare)
            has_won = swap(~old, ops.select(slot > 0, slot, old), ordered=True)
            b.when(~has_won & (slot > 0), lambda: self.set_word(Header.LOST, 1))

        def turn(left: Value, is_mine: Value, _: Value) -> Sequence[Vector]:
            """The claimant makes its node in the first turn, before any other thread of its warp takes a second."""
            b.when(is_mine | (left <= 0), make)
            return [(entry := look()) < 0, left - 1, False, entry]

        old = unclaimed(first := look())
        is_missing = self.is_shared(self.hop, old)
        (is_mine,) = b.when(is_missing & (first >= 0), lambda: [swap(old, ~old, ordered=False)], lambda: [False])
        *_, entry = b.repeat(is_missing, [looks, is_mine, first], turn)
        return [ops.select(self.is_shared(self.hop, entry), 0, entry)]

    def take_slot(self) -> Value:
        """A released slot, or else a new one, or else 0. A thread that takes a counter too far takes it back."""
        b = self.b

        def count(word: Header, step: int) -> Value:
            operands = [self.header, word.of(self.hop), step, step]
            return b.emit("exchange", operands, [Type(INT64)], unit=8, reducer="add")[0]

        def give_up(word: Header, step: int) -> list[Vector]:
            count(word, -step)
            return [0]

        def reuse() -> Sequence[Value]:
            spare = count(Header.SPARE, -1)
            return b.when(
                spare > 0,
                lambda: [ops.cast(fetch(b, self.own(Header.FREE), spare - 1, Type(INT32)), to=INT64)],
                lambda: give_up(Header.SPARE, -1),
            )

        def extend() -> Sequence[Value]:
            used = count(Header.USED, 1)
            return b.when(used < self.own(Header.CAPACITY), lambda: [used], lambda: give_up(Header.USED, 1))

        (reused,) = b.when(self.own(Header.SPARE) > 0, reuse, lambda: [0])
        return b.when(reused > 0, lambda: [reused], extend)[0]

    def copy_node(self, pool: Value, size: Vector, source: Value, target: Value) -> None:
        """A GPU's accesses must be aligned."""
        b, size = self.b, self.b.value(size)

        def copy(dtype: DType) -> None:
            start, goal = pool + source * size, pool + target * size
            b.count(0, size // dtype.itemsize, (), lambda k: put(b, goal, k, fetch(b, start, k, Type(dtype))))

        b.when(ops.eq(size % 8, 0), lambda: copy(np.dtype(np.uint64)), lambda: copy(BYTE))
