"""Code that goes through a sparse tree: finding a block, activating it, and listing the active ones."""

from collections.abc import Callable, Sequence
from functools import partial

from plait import ops
from plait.ir import Buffer, Type, Value
from plait.ops import INT32, INT64, Vector
from plait.passes.core.buffers import fetch, put, with_scratch, word
from plait.passes.core.folder import Folder
from plait.passes.memory.addressing import block_shape
from plait.passes.memory.listing import lister
from plait.storage import Field
from plait.storage.fieldtype import Header, Word


class Tree:
    def __init__(self, b: Folder, field: Buffer) -> None:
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
        b, owner = self.b, self.field.owner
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
        routine = lister(self.hops, block_shape(self.field.type))
        return self.b.emit("call", [self.header, address, used], [Type(INT64)], routine=routine)[0]


def _out_of_memory(name: str, field: Field) -> Exception:
    field._store.recover()
    return MemoryError(f"no memory is left for another block of `{name}`; clear it, or use a tree with smaller blocks")
