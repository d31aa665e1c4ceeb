"""The routines that deactivate: they reset cells, and give nodes back to their pools.

They run outside the parallel loops that may activate. Since a routine never polls, Ctrl-C cannot stop one halfway,
which would lose a slot of the pool or leave values in inactive cells.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from math import gcd

import numpy as np

from plait import ops
from plait.ir import Function, Type, Value
from plait.ops import BOOL, INT32, INT64, UINT32, UINT64, DType, Vector
from plait.passes.core.buffers import fetch, put
from plait.passes.core.folder import Folder
from plait.passes.core.options import ANY_MACHINE
from plait.passes.routines.building import build
from plait.passes.routines.header import BYTE, REGISTER, HeaderView
from plait.storage import FieldType, Gate, Header
from plait.storage.addressing import DigitSum
from plait.storage.masks import mask_bytes

_LANES = 16


@lru_cache(maxsize=64)
def releaser(type: FieldType, gate: Gate) -> Function:
    """`routine(header, *position)` deactivates the gate's node that holds a cell. It may be inactive already."""
    release = {"mask": _Path.release_cell, "length": _Path.release_list}.get(gate.test, _Path.release_node)
    return build("release", 1 + type.ndim, lambda b, *words: release(_Path(b, type, gate, *words)), ANY_MACHINE)


@lru_cache(maxsize=64)
def doomed_releasers(type: FieldType) -> tuple[Function, Function]:
    """Two of `routine(doomed, header, *position)`, for a block's cells that have a bit set in a copy of the masks.

    The first resets those cells, on any thread, and leaves in the block's first byte whether that has emptied it.
    The second then releases such a block.
    """

    def routine(name: str, step: Callable[[_Path, Value], None]) -> Function:
        def body(b: Folder, doomed: Value, *words: Value) -> None:
            path = _Path(b, type, type.gate(), *words)
            step(path, doomed + path.slots[-1] * mask_bytes(type.block_cells))

        return build(name, 2 + type.ndim, body, ANY_MACHINE)

    return routine("reset.doomed", _Path.reset_doomed), routine("release.emptied", _Path.release_if_emptied)


class _Path(HeaderView):
    """The entries through which a cell inside the field is reached, from the root to the `last` hop."""

    def __init__(self, b: Folder, type: FieldType, gate: Gate, header: Value, *position: Value) -> None:
        super().__init__(b, header)
        self.type, self.hops, self.state = type, type.hops, self.word(Header.STATE, fixed=True)
        at: list[Vector] = [
            b.assume(p, 0, (extent or 1) - 1) for p, extent in zip(position, type.extents, strict=False)
        ]
        if gate.test == "length":
            at[gate.axis] = b.value(0)
        stages = [*type.hops[: gate.depth + (gate.test == "length")], type.block]
        sums = (DigitSum(digit for digit in stage.digits if digit.axis < type.ndim) for stage in stages)
        *self.entries, self.offset = b.values([digits.of_one(at) for digits in sums])
        self.last, self.slots = len(self.entries) - 1, [b.value(0)]
        for hop in range(len(self.entries)):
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

        self.b.when(~self.is_shared(self.last, self.slots[-1]), run)

    @property
    def masks(self) -> Value:
        return self.b.value(self.state + self.slots[-1] * mask_bytes(self.type.block_cells))

    def is_unmarked(self, masks: Value) -> Value:
        return self.is_empty(masks, UINT64, mask_bytes(self.type.block_cells) // 8, self.b.value(0))

    def is_spent(self) -> Value:
        """Whether the block holds nothing but the background."""
        return self.b.value(self.is_unmarked(self.masks) & ops.eq(self.word(Header.TILING, fixed=False), 0))

    def release_cell(self) -> None:
        b, bit = self.b, ops.cast(1 << self.offset % 8, to=BYTE)
        marks = fetch(b, self.masks, self.offset // 8, Type(BYTE))

        def element(block: Value, background: Value, dtype: DType) -> None:
            put(b, block, self.offset, fetch(b, background, self.offset, Type(dtype)))

        def run() -> None:
            self.each_run(element)
            put(b, self.masks, self.offset // 8, marks ^ bit)
            b.when(self.is_spent(), self.release_reset_block)

        b.when(ops.ne(marks & bit, np.uint8(0)), run)

    def reset_doomed(self, doomed: Value) -> None:
        b, cells = self.b, self.type.block_cells
        width = gcd(cells, _LANES)

        def blend(block: Value, background: Value, dtype: DType) -> None:
            type, fill = Type(dtype, (width,) * (width > 1)), fetch(b, background, 0, Type(dtype))
            bits = (1 << np.arange(width, dtype=UINT32)).reshape(type.shape)

            def some(number: Value) -> None:
                marks = fetch(b, doomed, number * width // 32, Type(UINT32)) >> ops.cast(number * width % 32, to=UINT32)
                (old,) = b.emit("fence", [fetch(b, block, number * width, type)], [type])  # or it is a masked store
                put(b, block, number * width, ops.select(ops.ne(marks & bits, np.uint32(0)), fill, old))

            b.count(0, cells // width, (), some)

        def unmark(word: Value) -> None:
            put(b, self.masks, word, fetch(b, self.masks, word, Type(UINT64)) & ~fetch(b, doomed, word, Type(UINT64)))

        def reset() -> None:
            self.each_run(blend)
            b.count(0, mask_bytes(cells) // 8, (), unmark)
            put(b, doomed, 0, self.is_spent())

        b.when(self.is_unmarked(doomed), tuple, reset)

    def release_if_emptied(self, doomed: Value) -> None:
        self.b.when(fetch(self.b, doomed, 0, Type(BOOL)), self.release_reset_block)

    def each_run(self, action: Callable[[Value, Value, DType], None]) -> None:
        """Run `action(address, that of the background, dtype)` for each element of each member's cell."""
        b, cells = self.b, self.type.block_cells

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
        entries = self.type.list_entries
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
            slot, forget = (
                self.child(hop, index, fixed=False),
                partial(put, self.b, self.table(hop), index, np.int32(0)),
            )
            self.b.when(
                self.is_shared(hop, slot), lambda: self.b.when(slot > 0, forget), partial(self.drop, hop, index)
            )

        self.b.count(first, first + count, (), child)

    def free(self, hop: int, index: Value, *, is_reset: bool = False) -> None:
        """Release the node at a filled entry, which has no children. One that `is_reset` holds only the background."""
        b, type, slot = self.b, self.type, self.child(hop, index, fixed=False)
        self.set_word(Header.LISTED, -1)
        put(b, self.table(hop), index, np.int32(0))
        if hop == len(self.hops) - 1 and not is_reset:
            self.each_member(lambda data, size, _: self.zero(data + slot * size, size))
            size = mask_bytes(type.block_cells) * (type.gate().test == "mask")
            self.zero(self.state + slot * size, b.value(size))
        elif type.gate().test == "length" and hop == type.gate().depth - 1:
            size = self.size(hop + 1) // type.list_entries * INT64.itemsize
            self.zero(self.state + slot * size, b.value(size))
        spare = self.word(Header.SPARE.of(hop), fixed=False)
        put(b, self.word(Header.FREE.of(hop), fixed=True), spare, ops.cast(slot, to=INT32))
        self.set_word(Header.SPARE.of(hop), spare + 1)

    def zero(self, address: Value, size: Value) -> None:
        self.fill(address, size, lambda _, shape: np.zeros(shape, BYTE))

    def is_empty(self, address: Value, dtype: DType, count: int, start: Value) -> Value:
        """Whether so many elements are all 0. The search goes round from `start`, whose neighbours seldom are."""
        b, width = self.b, gcd(count, REGISTER // dtype.itemsize)
        first = start // width * width

        def step(place: Value, _: Value) -> list[Vector]:
            found = b.any(ops.ne(fetch(b, address, place, Type(dtype, (width,) * (width > 1))), dtype.type(0)))
            following = ops.select(place + width < count, place + width, 0)
            return [~found & ops.ne(following, first), following, ~found]

        return b.repeat(True, [first, True], step)[1]
