"""Code that deactivates at once, outside parallel loops: it resets cells and gives nodes back to their pools.

It keeps the rules of `plait.storage.fieldtype.Header`, for the fields that the kernel was not given too.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import gcd

import numpy as np

from plait import ops
from plait.ir import Buffer, Type, Value
from plait.ops import BOOL, INT32, INT64, DType, Vector
from plait.passes.core.buffers import fetch, put
from plait.passes.core.folder import Folder
from plait.passes.core.parts import block_cells, list_entries
from plait.passes.memory.addressing import block_shape, scattered
from plait.passes.memory.trees import Tree
from plait.storage import Gate
from plait.storage.fieldtype import Header

_BYTE = np.dtype(np.uint8)
_REGISTER = 32
_LANES = 16


def release(b: Folder, field: Buffer, gate: Gate, positions: Sequence[Value]) -> None:
    """Deactivate the node of a gate that holds a cell, which is inside the field. It may be inactive already."""
    path = _Path(b, field, gate, positions)
    _whole(b, {"mask": path.release_cell, "length": path.release_list}.get(gate.test, path.release_node))


def _whole(b: Folder, change: Callable[[], None]) -> None:
    """Stopped halfway, a change would lose a slot of the pool, or leave values in cells that are inactive."""
    b.emit("uninterrupted", (), (), [b.nest("branch", (), change)])


def release_doomed(b: Folder, field: Buffer, doomed: Value) -> None:
    """Deactivate the cells of a masked field that have a byte set at `doomed`, which lies like the masks.

    All threads reset cells, and leave in a block's first byte whether that emptied it. One then releases those blocks.
    """
    tree, cells, sides = Tree(b, field), block_cells(field.type), block_shape(field.type)

    def run(blocks: Value, count: Value) -> Sequence[Value]:
        def path_to(block: Value) -> tuple[_Path, Value]:
            corner = [tree.block_number(blocks, block, axis) * side for axis, side in enumerate(sides)]
            path = _Path(b, field, field.type.gate(), corner)
            return path, doomed + path.slots[-1] * cells

        def reset(block: Value) -> None:
            path, own = path_to(block)
            is_spared = path.is_empty(own, _BYTE, cells, b.value(0))
            b.when(is_spared, tuple, partial(_whole, b, lambda: put(b, own, 0, path.reset_cells(own))))

        def free(block: Value) -> None:
            path, own = path_to(block)
            b.when(fetch(b, own, 0, Type(BOOL)), partial(_whole, b, path.release_reset_block))

        b.parallel([0], [count], reset)
        return b.count(0, count, (), free)

    tree.refresh_list()
    tree.with_list(run, private=False)


class _Path(Tree):
    """The entries through which one cell is reached, from the root to the `last` hop."""

    def __init__(self, b: Folder, field: Buffer, gate: Gate, positions: Sequence[Value]) -> None:
        super().__init__(b, field)
        at = [b.value(0) if gate.test == "length" and axis == gate.axis else p for axis, p in enumerate(positions)]
        *entries, self.offset = scattered(b, field, [*at, *[b.value(0)] * len(field.type.cell)])
        entries = entries[: gate.depth + (gate.test == "length")]
        self.last, self.state = len(entries) - 1, self.word(Header.STATE, fixed=True)
        self.entries, self.slots = entries, [b.value(0)]
        for hop in range(len(entries)):
            self.slots.append(self.child(hop, self.index(hop), fixed=False))

    def size(self, hop: int) -> int:
        return self.hops[hop].size or 1

    def index(self, hop: int) -> Value:
        index: Value = self.slots[hop] * self.size(hop) + self.entries[hop]
        return index

    def release_node(self) -> None:
        def run() -> None:
            self.drop(self.last, self.index(self.last))
            self.prune(self.last)

        self.b.when(ops.ne(self.slots[-1], 0), run)

    def release_cell(self) -> None:
        b, cells = self.b, block_cells(self.field.type)
        masks = self.state + self.slots[-1] * cells

        def element(block: Value, background: Value, dtype: DType) -> None:
            put(b, block, self.offset, fetch(b, background, self.offset, Type(dtype)))

        def run() -> None:
            self.each_run(element)
            b.when(self.is_empty(masks, _BYTE, cells, self.offset), self.release_reset_block)

        b.when(fetch(b, masks, self.offset, Type(BOOL)), run)

    def reset_cells(self, doomed: Value) -> Value:
        """Those of the path's block that have a byte set at `doomed`. Gives whether none is left."""
        b, cells = self.b, block_cells(self.field.type)
        width = gcd(cells, _LANES)

        def blend(block: Value, background: Value, dtype: DType) -> None:
            type, fill = Type(dtype, (width,) * (width > 1)), fetch(b, background, 0, Type(dtype))

            def some(number: Value) -> None:
                is_doomed = fetch(b, doomed, number * width, Type(BOOL, type.shape))
                (old,) = b.emit("fence", [fetch(b, block, number * width, type)], [type])  # or it is a masked store
                put(b, block, number * width, ops.select(is_doomed, fill, old))

            b.count(0, cells // width, (), some)

        self.each_run(blend)
        return self.is_empty(self.state + self.slots[-1] * cells, _BYTE, cells, b.value(0))

    def each_run(self, action: Callable[[Value, Value, DType], None]) -> None:
        """Run `action(address, that of the background, dtype)` for each element of each member's cell, and the mask."""
        b, cells = self.b, block_cells(self.field.type)

        def member(data: Value, size: Value, itemsize: Value) -> None:
            def run(dtype: DType, start: Value) -> list[Value]:
                action(data + self.slots[-1] * size + start, data + start, dtype)
                return [start + cells * dtype.itemsize < size, start + cells * dtype.itemsize]

            def runs(dtype: DType) -> None:
                b.repeat(True, [0], partial(run, dtype))

            for width in (1, 2, 4, 8):
                b.when(ops.eq(itemsize, width), partial(runs, np.dtype(f"u{width}")))

        self.each_member(member)

    def release_reset_block(self) -> None:
        self.free(self.last, self.index(self.last), is_reset=True)
        self.prune(self.last)

    def release_list(self) -> None:
        entries = list_entries(self.field.type)
        row = self.index(self.last) // entries

        def run() -> None:
            put(self.b, self.state, row, 0)
            self.drop_all(self.last, self.index(self.last), entries)
            self.prune(self.last)

        self.b.when(fetch(self.b, self.state, row, Type(INT64)) > 0, run)

    def prune(self, hop: int) -> None:
        """Release the path's node in a hop's table if it is empty, and so on upward."""

        def run() -> None:
            self.free(hop - 1, self.index(hop - 1))
            self.prune(hop - 1)

        if hop:
            node = self.table(hop) + self.slots[hop] * (self.size(hop) * INT32.itemsize)
            self.b.when(self.is_empty(node, INT32, self.size(hop), self.entries[hop]), run)

    def drop(self, hop: int, index: Value) -> None:
        """Release the node at a filled entry, and all below it."""
        if hop + 1 < len(self.hops):
            self.drop_all(hop + 1, self.child(hop, index, fixed=False) * self.size(hop + 1), self.size(hop + 1))
        self.free(hop, index)

    def drop_all(self, hop: int, first: Value, count: int) -> None:
        def child(index: Value) -> None:
            self.b.when(ops.ne(self.child(hop, index, fixed=False), 0), partial(self.drop, hop, index))

        self.b.count(first, first + count, (), child)

    def free(self, hop: int, index: Value, *, is_reset: bool = False) -> None:
        """Release the node at a filled entry, which has no children. One that `is_reset` holds only the background."""
        b, type, slot = self.b, self.field.type, self.child(hop, index, fixed=False)
        put(b, self.header, Header.LISTED, -1)
        put(b, self.table(hop), index, np.int32(0))
        if hop == len(self.hops) - 1 and not is_reset:
            self.each_member(lambda data, size, _: self.zero(data + slot * size, size))
        elif type.gate().test == "length" and hop == type.gate().depth - 1:
            size = self.size(hop + 1) // list_entries(type) * INT64.itemsize
            self.zero(self.state + slot * size, b.value(size))
        spare = self.word(Header.SPARE.of(hop), fixed=False)
        put(b, self.word(Header.FREE.of(hop), fixed=True), spare, ops.cast(slot, to=INT32))
        put(b, self.header, Header.SPARE.of(hop), spare + 1)

    def each_member(self, action: Callable[[Value, Value, Value], None]) -> None:
        """Run `action(data, bytes a block, item size)`."""

        def member(record: Value) -> list[Value]:
            data, size, itemsize, following = (fetch(self.b, record, k, Type(INT64)) for k in range(4))
            action(data, size, itemsize)
            return [ops.ne(following, 0), record + 3 * INT64.itemsize]

        self.b.repeat(True, [self.word(Header.MEMBERS, fixed=True)], member)

    def zero(self, address: Value, size: Value) -> None:
        b, whole = self.b, size // _REGISTER
        b.count(0, whole, (), lambda k: put(b, address, k * _REGISTER, np.zeros(_REGISTER, _BYTE)))
        b.count(whole * _REGISTER, size, (), lambda k: put(b, address, k, _BYTE.type(0)))

    def is_empty(self, address: Value, dtype: DType, count: int, start: Value) -> Value:
        """Whether so many elements are all 0. The search goes round from `start`, whose neighbours seldom are."""
        b, width = self.b, gcd(count, _REGISTER // dtype.itemsize)
        first = start // width * width

        def step(place: Value, _: Value) -> list[Vector]:
            found = b.any(ops.ne(fetch(b, address, place, Type(dtype, (width,) * (width > 1))), dtype.type(0)))
            following = ops.select(place + width < count, place + width, 0)
            return [~found & ops.ne(following, first), following, ~found]

        return b.repeat(True, [first, True], step)[1]
