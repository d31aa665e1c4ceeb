"""The routine that lists a tree's active blocks. It is made once for each kind of tree, whatever loops over it."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from plait import ops
from plait.ir import Function, Type, Value
from plait.ops import INT32, Shape, Vector
from plait.passes.core.buffers import fetch, put
from plait.passes.core.folder import Body, Folder
from plait.passes.core.options import ANY_MACHINE
from plait.passes.routines.building import build
from plait.passes.routines.header import HeaderView
from plait.storage.fieldtype import STRETCH, SUMMARISED, Header, Stage

_SKIP = 32
"""So many empty table entries are passed over with one test."""


@lru_cache(maxsize=64)
def lister(hops: tuple[Stage, ...], block: Shape) -> Function:
    """`count = routine(header, address, used)` writes the numbers of the blocks whose slots are below `used`."""
    return build("list.blocks", 3, lambda b, *words: _Lister(b, hops, block, *words).run(), ANY_MACHINE)


class _Lister(HeaderView):
    def __init__(
        self, b: Folder, hops: Sequence[Stage], block: Shape, header: Value, address: Value, used: Value
    ) -> None:
        super().__init__(b, header)
        self.hops, self.block, self.address, self.used = hops, block, address, used

    def run(self) -> list[Value]:
        zero = self.b.value(0)
        return self.visit(0, zero, [zero] * len(self.block), zero)

    def visit(self, hop: int, node: Value, numbers: list[Vector], count: Value) -> list[Value]:
        """List the blocks below a node, whose first one has these numbers, after `count` others."""
        if hop == len(self.hops):
            for axis, number in enumerate(numbers):
                put(self.b, self.address, count * len(numbers) + axis, number)
            return [count + 1]
        stage = self.hops[hop]

        def child(entry: Value, count: Value) -> Sequence[Value]:
            slot = self.child(hop, node * (stage.size or 1) + entry, fixed=False)
            below = list(numbers)
            for digit in stage.digits:
                below[digit.axis] += stage.value_of(digit, entry) * (digit.divisor // self.block[digit.axis])
            is_listed = ~self.is_shared(hop, slot) & (hop < len(self.hops) - 1 or slot < self.used)
            return self.b.when(is_listed, lambda: self.visit(hop + 1, slot, below, count), lambda: [count])

        return self.scan(hop, node, count, child)

    def scan(self, hop: int, node: Value, count: Value, child: Body) -> list[Value]:
        """Run `count = child(entry, count)` for at least the filled entries of a node."""
        b, size = self.b, self.hops[hop].size or 1
        start = node * size

        def some(first: Value, stop: Vector, count: Value) -> Sequence[Value]:
            """Those from `first` on, up to one test's worth."""
            slots = fetch(b, self.table(hop), start + ops.minimum(first, size - _SKIP), Type(INT32, (_SKIP,)))
            visit = partial(b.count, first, ops.minimum(first + _SKIP, stop), [count], child)
            return b.when(b.any(ops.ne(slots, np.int32(0))), visit, lambda: [count])

        def between(first: Vector, stop: Vector, count: Value) -> Sequence[Value]:
            tests = (stop - first + (_SKIP - 1)) // _SKIP
            return b.count(0, tests, [count], lambda k, count: some(first + k * _SKIP, stop, count))

        if size < SUMMARISED:
            return list(between(0, size, count) if size >= _SKIP else b.count(0, size, [count], child))
        summary, lowest = self.word(Header.SUMMARY.of(hop), fixed=True), start // STRETCH
        end = (start + (size + STRETCH - 1)) // STRETCH

        def unless_empty(first: Value, shape: Shape, count: Value, visit: Body) -> Sequence[Value]:
            marks = fetch(b, summary, first, Type(np.dtype(np.uint8), shape))
            return b.when(b.any(ops.ne(marks, np.uint8(0))), visit, lambda: [count])

        def stretch(number: Value, count: Value) -> Sequence[Value]:
            first = number * STRETCH - start
            entries = partial(between, ops.maximum(first, 0), ops.minimum(first + STRETCH, size), count)
            return unless_empty(number, (), count, entries)

        def stretches(number: Value, count: Value) -> Sequence[Value]:
            first = lowest + number * _SKIP
            each = partial(b.count, first, ops.minimum(first + _SKIP, end), [count], stretch)
            return unless_empty(first, (_SKIP,), count, each)

        return list(b.count(0, (end - lowest + (_SKIP - 1)) // _SKIP, [count], stretches))
