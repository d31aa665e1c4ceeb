"""Code that goes through a sparse tree: finding a block, activating it, and listing the active ones."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from plait import ops
from plait.ir import FieldParam, Type, Value
from plait.ops import INT32, INT64, Vector
from plait.passes.core.folder import Body, Folder
from plait.passes.core.parts import owner_of
from plait.passes.core.scratch import fetch, put, with_scratch
from plait.passes.memory.addressing import block_shape, word
from plait.storage import Field
from plait.storage.fieldtype import STRETCH, SUMMARISED, Header, Word

_SKIP = 32
"""So many empty table entries are passed over with one test."""


class Tree:
    def __init__(self, b: Folder, field: FieldParam) -> None:
        self.b, self.field = b, field
        self.hops = field.type.hops
        self.header = word(b, field, Word.HEADER)

    def word(self, position: int, *, fixed: bool) -> Value:
        return fetch(self.b, self.header, position, Type(INT64), fixed=fixed)

    def table(self, hop: int) -> Value:
        return self.word(Header.TABLE.of(hop), fixed=True)

    def find(self, entries: Sequence[Value], *, fixed: bool) -> Value:
        """The slot of a block, or 0. It is safe for any entries, so it may be hoisted to where they are invalid."""
        slot = self.b.value(0)
        for hop, entry in enumerate(entries):
            slot = self.child(hop, self._index(hop, slot, entry), fixed=fixed)
        return slot

    def activate(self, entries: Sequence[Value], mask: Value) -> Value:
        """The slot of the block of each lane in the mask, made active."""
        slot = self.b.value(0)
        for hop, entry in enumerate(entries):
            index = self._index(hop, slot, entry)
            slot = self.child(hop, index, fixed=False)
            missing = ops.eq(slot, 0) & mask if index.shape else ops.eq(slot, 0)
            found = partial(lambda value: [value], slot)
            (slot,) = self.b.when(self.b.any(missing), partial(self._grow, hop, index, missing), found, likely=False)
        return slot

    def _index(self, hop: int, slot: Value, entry: Value) -> Value:
        size = self.hops[hop].size or 1
        index: Value = slot * size + ops.minimum(ops.maximum(entry, 0), size - 1)
        return ops.cast(index, to=INT32) if index.shape and hop == 0 and size < 2**31 else index

    def child(self, hop: int, index: Value, *, fixed: bool) -> Value:
        slot: Value = ops.cast(fetch(self.b, self.table(hop), index, Type(INT32), fixed=fixed), to=INT64)
        return slot

    def _grow(self, hop: int, index: Value, missing: Value) -> list[Value]:
        b, owner = self.b, owner_of(self.field)
        entries = ops.cast(ops.select(missing, index, -1) if index.shape else index, to=INT64)
        is_last = hop == len(owner.type.hops) - 1
        (status,) = b.emit("grow", [self.header, entries], [Type(INT32)], hop=hop, is_last=is_last)
        b.emit("check", [ops.ne(status, 0)], field=owner, error=partial(_out_of_memory, owner.name))
        return [self.child(hop, index, fixed=False)]

    def refresh_list(self) -> None:
        """Bring the tree's own list up to date."""

        def refresh() -> None:
            put(self.b, self.header, Header.LISTED, self.write_list(self.word(Header.LIST, fixed=True), self.used()))

        self.b.when(self.word(Header.LISTED, fixed=False) < 0, refresh, likely=False)

    def with_list(self, body: Callable[[Value, Value], Sequence[Vector]], *, private: bool) -> Sequence[Value]:
        """The results of `body(address, count)` on the tree's own list, or on a new one that nothing else uses."""
        if not private:
            return self.b.values(body(self.word(Header.LIST, fixed=True), self.word(Header.LISTED, fixed=False)))
        used = self.used()
        size = used * (self.field.type.ndim * INT64.itemsize)
        return with_scratch(self.b, size, lambda address: body(address, self.write_list(address, used)))

    def block_number(self, blocks: Value, block: Vector, axis: int) -> Value:
        """Which block along an axis an entry of a list is."""
        type = self.field.type
        number = fetch(self.b, blocks, block * type.ndim + axis, Type(INT64))
        return self.b.assume(number, 0, max((type.extents[axis] or 1) - 1, 0) // block_shape(type)[axis])

    def used(self) -> Value:
        return self.word(Header.USED.of(len(self.hops) - 1), fixed=False)

    def write_list(self, address: Value, used: Value) -> Value:
        """List, in the order of the tables, the numbers of the blocks whose slots are below `used`. Gives the count."""
        b, shape = self.b, block_shape(self.field.type)

        def visit(hop: int, node: Value, block: list[Vector], count: Value) -> list[Value]:
            if hop == len(self.hops):
                for axis, number in enumerate(block):
                    put(b, address, count * len(block) + axis, number)
                return [count + 1]
            stage = self.hops[hop]

            def child(entry: Value, count: Value) -> Sequence[Value]:
                slot = self.child(hop, node * (stage.size or 1) + entry, fixed=False)
                below = list(block)
                for digit in stage.digits:
                    below[digit.axis] += stage.value_of(digit, entry) * (digit.divisor // shape[digit.axis])
                is_listed = (slot > 0) & (slot < used) if hop == len(self.hops) - 1 else slot > 0
                return b.when(is_listed, lambda: visit(hop + 1, slot, below, count), lambda: [count])

            return self._scan(hop, node, count, child)

        return visit(0, b.value(0), [b.value(0)] * len(shape), b.value(0))[0]

    def _scan(self, hop: int, node: Value, count: Value, child: Callable[..., Sequence[Value]]) -> list[Value]:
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

        def unless_empty(first: Value, shape: ops.Shape, count: Value, visit: Body) -> Sequence[Value]:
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


def _out_of_memory(name: str, field: Field) -> Exception:
    field._store.recover()
    return MemoryError(f"no memory is left for another block of `{name}`; clear it, or use a tree with smaller blocks")
