"""Turn a thread's accesses in logical coordinates into masked accesses to memory, and scatters into atomics.

Assumes 0-D IR. Guarantees that every access is proved in bounds or guarded.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from plait import ops
from plait.ir import Function, Op, Type, Value
from plait.ir.machine import Grid, Reserve
from plait.ir.operations import Access, Atomic, Load, Scatter, Store
from plait.ops import FLOAT32, FLOAT64, UINT32, Vector
from plait.passes.core.buffers import word
from plait.passes.core.folder import Body
from plait.passes.core.options import Machine, Report
from plait.passes.core.parts import is_table
from plait.passes.gpu.trees import GpuTree
from plait.passes.memory.accesses import Lowering
from plait.passes.memory.addressing import covers
from plait.passes.memory.updates import atomic_update
from plait.passes.routines.claiming import unclaimed
from plait.passes.routines.trees import growing_trees
from plait.storage.fieldtype import Word

_TINY = 2.0**-100
"""The hardware's float32 addition flushes subnormals to zero. With an addend of at least this, that changes no sum."""


def lower_accesses(function: Function, machine: Machine) -> Function:
    return _Lowering(machine, Report()).run(function)


class _Lowering(Lowering):
    def __init__(self, machine: Machine, report: Report) -> None:
        super().__init__(machine, report)
        self.is_near = False
        """Whether the open access is known to wrap once at most."""

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if isinstance(op, Grid):
            self.growing = growing_trees(op.body)
        return super().rewrite(op, operands)

    def access(self, op: Access) -> Sequence[Value]:
        self.is_near = op.safe
        return super().access(op)

    def is_worth_a_branch(self, op: Access, positions: Sequence[Value], doubtful: Sequence[int]) -> bool:
        return False

    def check(self, op: Access, is_fine: Value, suspects: Value, index: Sequence[Value]) -> None:
        if not op.safe:
            super().check(op, is_fine, suspects, index)

    def wrapped(self, coordinate: Value, origin: Value, extent: Value, inside: Value) -> Value:
        position = coordinate - origin
        near: Value = ops.select(position < 0, position + extent, ops.select(inside, position, position - extent))
        if self.is_near:
            return near
        far = partial(super().wrapped, coordinate, origin, extent, inside)
        is_near = (coordinate >= origin - extent) & (coordinate < origin + 2 * extent)
        return self.b.when(is_near, lambda: [near], lambda: [far()], likely=True)[0]

    def move(self, op: Access, positions: list[Value], mask: Value, *, safe: bool) -> list[Value]:
        b, field = self.b, op.buffer
        found = covers(b, field, [b.facts.scalar_form(position) for position in positions], 1)
        assert found, "one element is one run"
        (run,) = found[0].runs
        offset = run.base.shifted(run.offsets[0])
        if not field.type.sparse:
            return self.at(op, b.compute(offset), mask)
        tree = GpuTree(b, field, is_growing=field.tree in (self.growing or ()))

        def in_block(find: Callable[[list[Value]], Value], mask: Value) -> list[Value]:
            slot = b.facts.scalar_form(find([b.compute(entry) for entry in run.entries]))
            return self.at(op, b.compute(offset.plus(slot, field.type.block.size or 0)), mask)

        if isinstance(op, Load) or op.active:
            return in_block(partial(tree.find, fixed=False), mask)
        write = partial(in_block, partial(tree.activate, mask=b.value(True)), b.value(True))
        return list(b.when(mask, write, lambda: [field.type.dtype.type(0)] * len(op.results)))

    def bit(self, op: Access, offset: Value, mask: Value) -> list[Value]:
        """Of a tree's masks, where a store can only set one. Most cells that are written are active already."""
        b, address = self.b, (word(self.b, op.buffer, Word.DATA), offset >> 5)
        (marks,) = b.emit("read", [*address, mask], [Type(UINT32)], unit=4)
        bit = UINT32.type(1) << ops.cast(offset & 31, to=UINT32)
        is_set = ops.ne(marks & bit, UINT32.type(0))
        if isinstance(op, Load):
            return [is_set]

        def mark() -> None:
            atomic_update(b, address, 4, "or", bit, bit)

        b.when(mask & op.value & ~is_set, mark)
        return []

    def at(self, op: Access, offset: Value, mask: Value) -> list[Value]:
        b, field = self.b, op.buffer
        if field.type.is_bits:
            return self.bit(op, offset, mask)
        address = word(b, field, Word.DATA), offset
        space = field.root.op.space if isinstance(field.root.op, Reserve) else None
        attrs: dict[str, Any] = {"unit": field.type.unit, "space": space}
        attrs |= {} if space or field.type.sparse else {"field": field}
        if isinstance(op, Load):
            (value,) = b.emit("read", [*address, mask], [Type(field.type.dtype)], (), **attrs)
            return [unclaimed(value) if is_table(field) else value]
        if isinstance(op, Store):
            return list(b.emit("write", [*address, op.value, mask], (), (), **attrs))
        assert isinstance(op, (Scatter, Atomic))
        expected = op.expected if isinstance(op, Atomic) and op.reducer == "cas" else op.value
        update: Body = partial(self.update, op, address, op.value, expected)
        if space == "shared":  # there, the hardware's float addition keeps subnormals
            attrs["reducer"] = op.reducer
            update = partial(b.emit, "exchange", [*address, op.value, expected], [op.value.type], (), **attrs)
        return list(b.when(mask, update, lambda: [field.type.dtype.type(0)]))[: len(op.results)]

    def update(
        self, op: Scatter | Atomic, address: tuple[Value, Value], value: Value, expected: Value
    ) -> Sequence[Vector]:
        b, unit, reducer = self.b, value.dtype.itemsize, op.reducer

        def by_swaps() -> list[Value]:
            return [atomic_update(b, address, unit, reducer, value, expected)]

        if reducer != "add" or value.dtype not in (FLOAT32, FLOAT64):
            return by_swaps()
        at_once = partial(b.emit, "exchange", [*address, value, value], [value.type], unit=unit, reducer=reducer)
        if value.dtype == FLOAT64:
            return at_once()

        def carefully() -> Sequence[Value]:
            """Adding a zero to anything but -0.0 changes nothing, and is too common to contend for."""
            (old,) = b.emit("read", [*address, True], [value.type], unit=unit)
            is_same = ops.eq(ops.bitcast(old + value, to=ops.INT32), ops.bitcast(old, to=ops.INT32))
            return b.when(is_same & ops.eq(value, 0), lambda: [old], by_swaps)

        return b.when(
            ops.absolute(value) < _TINY, carefully if isinstance(op, Scatter) else by_swaps, at_once, likely=False
        )
