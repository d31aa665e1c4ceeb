"""What a pass emits for a sparse field: the look-up of a block, and the calls of the routines on its tree."""

from collections.abc import Callable, Container, Sequence
from functools import partial
from math import prod

import numpy as np

from plait import ops
from plait.ir import Buffer, Function, Op, Region, Type, Value
from plait.ir.operations import Access, Load
from plait.ops import INT32, INT64, Vector
from plait.passes.core.buffers import fetch, put, with_scratch, word
from plait.passes.core.folder import Folder
from plait.passes.routines.activation import activator
from plait.passes.routines.building import call
from plait.passes.routines.header import BYTE, HeaderView
from plait.passes.routines.listing import lister
from plait.passes.routines.release import doomed_releasers, releaser
from plait.storage import Field, Gate
from plait.storage.fieldtype import Header, Word


class Tree(HeaderView):
    def __init__(self, b: Folder, field: Buffer) -> None:
        super().__init__(b, word(b, field, Word.HEADER))
        self.field, self.hops = field, field.type.hops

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
            missing = self.is_shared(hop, slot) & (mask if index.shape else True)
            found = partial(lambda value: [value], slot)
            (slot,) = self.b.when(self.b.any(missing), partial(self._grow, hop, index, missing), found, likely=False)
        return slot

    def _index(self, hop: int, slot: Value, entry: Value) -> Value:
        size = self.hops[hop].size or 1
        index: Value = slot * size + ops.minimum(ops.maximum(entry, 0), size - 1)
        return ops.cast(index, to=INT32) if index.shape and hop == 0 and size < 2**31 else index

    def _grow(self, hop: int, index: Value, missing: Value) -> list[Value]:
        b, owner = self.b, self.field.owner
        entries = ops.cast(ops.select(missing, index, -1) if index.shape else index, to=INT64)
        routine = activator(owner.type.block_cells if owner.type.gate().test == "mask" else 0)
        is_last = int(hop == len(owner.type.hops) - 1)
        (status,) = call(
            b, routine, self.header, hop, is_last, ops.broadcast(entries, entries.shape or (1,)), prod(entries.shape)
        )
        self._check_room(ops.ne(status, 0))
        return [self.child(hop, index, fixed=False)]

    def _check_room(self, has_room: Value) -> None:
        owner = self.field.owner
        self.b.emit("check", [has_room], field=owner, error=partial(_out_of_memory, owner.name))

    def copy_bytes(self, target: Value, source: Value | None, count: Value, width: int) -> None:
        """Copy so many pieces of `width` bytes, or zero them."""
        b, piece = self.b, Type(BYTE, (width,) * (width > 1))

        def copy(k: Value) -> None:
            put(
                b,
                target,
                k * width,
                np.zeros(piece.shape, BYTE) if source is None else fetch(b, source, k * width, piece),
            )

        b.count(0, count, (), copy)

    def release(self, gate: Gate, position: Sequence[Value]) -> None:
        """Deactivate the gate's node that holds a cell inside the field. No loop that may activate is running."""
        call(self.b, releaser(self.field.type, gate), self.header, *position)

    def release_doomed(self, doomed: Value) -> None:
        """The same for the cells of a masked field that have a bit set at `doomed`, which lies like the masks."""
        b, type = self.b, self.field.type
        reset, release = doomed_releasers(type)

        def run(blocks: Value, count: Value) -> Sequence[Value]:
            def on_block(routine: Function, block: Value) -> None:
                corner = [self.block_number(blocks, block, axis) * side for axis, side in enumerate(type.block_shape)]
                call(b, routine, doomed, self.header, *corner, work=type.block_cells)

            b.parallel([0], [count], partial(on_block, reset))
            return b.count(0, count, (), partial(on_block, release))

        self.refresh_list()
        self.with_list(run, private=False)

    def refresh_list(self) -> None:
        """Bring the tree's own list up to date."""

        def refresh() -> None:
            self.set_word(Header.LISTED, self.write_list(self.word(Header.LIST, fixed=True), self.used()))

        self.b.when(self.word(Header.LISTED, fixed=False) < 0, refresh, likely=False)

    def with_list(self, body: Callable[[Value, Value], Sequence[Vector]], *, private: bool) -> Sequence[Value]:
        """The results of `body(address, count)` on the tree's own list, or on a new one that nothing else uses."""
        if not private:
            return self.b.values(body(self.word(Header.LIST, fixed=True), self.word(Header.LISTED, fixed=False)))
        used = self.used()
        size = used * (self.field.type.ndim * INT64.itemsize)
        return with_scratch(self.b, size, lambda address: body(address, self.write_list(address, used)))

    def block_number(self, blocks: Value, block: Vector, axis: int, *, is_inside: bool = True) -> Value:
        """Which block along an axis an entry of a list is. A trimmed view's tree may have blocks beyond it."""
        type = self.field.type
        number = fetch(self.b, blocks, block * type.ndim + axis, Type(INT64))
        last = max((type.extents[axis] or 1) - 1, 0) // type.block_shape[axis]
        return self.b.assume(number, 0, last) if is_inside else number

    def used(self) -> Value:
        return self.word(Header.USED.of(len(self.hops) - 1), fixed=False)

    def write_list(self, address: Value, used: Value) -> Value:
        """List, in the order of the tables, the numbers of the blocks whose slots are below `used`. Gives the count."""
        return call(self.b, lister(self.hops, self.field.type.block_shape), self.header, address, used)[0]


def growing_trees(body: Region, active: Container[Op] = ()) -> frozenset[int]:
    """Those in which some access may activate a block. The `active` ones are known not to."""
    writes = (op for op in body.find(Access) if not isinstance(op, Load) and not op.active and op not in active)
    return frozenset(tree for op in writes if op.buffer.type.sparse and (tree := op.buffer.tree) is not None)


def _out_of_memory(name: str, field: Field) -> Exception:
    field._store.recover()
    return MemoryError(f"no memory is left for another block of `{name}`; clear it, or use a tree with smaller blocks")
