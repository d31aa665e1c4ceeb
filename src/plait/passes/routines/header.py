"""The words of a tree's `Header`, and the tables and pools that they lead to."""

from collections.abc import Callable

import numpy as np

from plait import ops
from plait.ir import Type, Value
from plait.ops import INT32, INT64, Shape, Vector
from plait.passes.core.buffers import fetch, put
from plait.passes.core.folder import Folder
from plait.storage.fieldtype import Header

BYTE = np.dtype(np.uint8)
REGISTER = 32
"""The bytes that one access moves or tests."""


class HeaderView:
    def __init__(self, b: Folder, header: Value) -> None:
        self.b, self.header = b, header

    def word(self, position: Vector, *, fixed: bool) -> Value:
        return fetch(self.b, self.header, position, Type(INT64), fixed=fixed)

    def set_word(self, position: Vector, value: Vector) -> None:
        put(self.b, self.header, position, value)

    def table(self, hop: Vector) -> Value:
        return self.word(Header.TABLE.of(hop), fixed=True)

    def child(self, hop: Vector, index: Value, *, fixed: bool) -> Value:
        """The slot at an index into a hop's tables."""
        slot: Value = ops.cast(fetch(self.b, self.table(hop), index, Type(INT32), fixed=fixed, forward=True), to=INT64)
        return slot

    def is_shared(self, hop: Vector, slot: Value) -> Value:
        """Whether an entry of a hop's tables has no node of its own."""
        return self.b.value(slot < self.b.assume(self.word(Header.SHARED.of(hop), fixed=True), 1, 2**31 - 1))

    def each_member(self, action: Callable[[Value, Value, Value], object], listed: Vector = Header.MEMBERS) -> None:
        """Run `action(data, bytes a block, item size)` for each pool in a list: `MEMBERS` or `FILLS`."""
        b, first = self.b, self.word(listed, fixed=True)

        def exists(record: Value) -> Vector:
            return ops.ne(fetch(b, record, 0, Type(INT64)), 0)

        def member(record: Value) -> list[Value]:
            action(*(fetch(b, record, k, Type(INT64)) for k in range(3)))
            following = record + 3 * INT64.itemsize
            return [exists(following), following]

        b.repeat(exists(first), [first], member)

    def copy_node(self, pool: Value, size: Vector, source: Value, target: Value) -> None:
        b, start = self.b, pool + source * size
        self.fill(pool + target * size, b.value(size), lambda offset, shape: fetch(b, start, offset, Type(BYTE, shape)))

    def fill(self, address: Value, size: Value, source: Callable[[Value, Shape], Vector]) -> None:
        """Write so many bytes. `source(offset, shape)` gives a register of them, or one."""
        b, whole = self.b, size // REGISTER
        b.count(0, whole, (), lambda k: put(b, address, k * REGISTER, source(k * REGISTER, (REGISTER,))))
        b.count(whole * REGISTER, size, (), lambda k: put(b, address, k, source(k, ())))
