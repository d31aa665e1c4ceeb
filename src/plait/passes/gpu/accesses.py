"""Turn a thread's accesses in logical coordinates into masked accesses to memory, and scatters into atomics.

Assumes 0-D IR. Guarantees that every access is proved in bounds or guarded, and has its `field` or is to shared memory.
"""

from collections.abc import Sequence
from functools import partial

from plait import ops
from plait.ir import Function, Op, Type, Value
from plait.ops import FLOAT32, FLOAT64, Vector
from plait.passes.core.folder import Body
from plait.passes.core.options import Machine, Report
from plait.passes.memory.accesses import Lowering
from plait.passes.memory.addressing import covers, word
from plait.passes.memory.updates import atomic_update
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

    def access(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        self.is_near = "proved" in op.attrs
        return super().access(op, operands)

    def is_worth_a_branch(self, op: Op, positions: Sequence[Value], doubtful: Sequence[int]) -> bool:
        return False

    def check(self, op: Op, is_fine: Value, suspects: Value, index: Sequence[Value]) -> None:
        if "proved" not in op.attrs:
            super().check(op, is_fine, suspects, index)

    def wrapped(self, coordinate: Value, origin: Value, extent: Value, inside: Value) -> Value:
        position = coordinate - origin
        near: Value = ops.select(position < 0, position + extent, ops.select(inside, position, position - extent))
        if self.is_near:
            return near
        far = partial(super().wrapped, coordinate, origin, extent, inside)
        is_near = (coordinate >= origin - extent) & (coordinate < origin + 2 * extent)
        return self.b.when(is_near, lambda: [near], lambda: [far()], likely=True)[0]

    def move(self, op: Op, operands: list[Value], positions: list[Value], mask: Value, *, safe: bool) -> list[Value]:
        b, field = self.b, op.attrs["field"]
        found = covers(b, field, [b.facts.scalar_form(position) for position in positions], 1)
        assert found, "one element is one run"
        (run,) = found[0].runs
        address = word(b, field, Word.DATA), b.compute(run.base.shifted(run.offsets[0]))
        is_shared = address[0].op is not None and address[0].op.name == "reserve"
        attrs = {"unit": field.type.unit, **({"space": "shared"} if is_shared else {"field": field})}
        if op.name == "load":
            return list(b.emit("read", [*address, mask], [Type(field.type.dtype)], (), **attrs))
        if op.name == "store":
            return list(b.emit("write", [*address, operands[1], mask], (), (), **attrs))
        expected = operands[-1] if op.attrs["reducer"] == "cas" else operands[1]
        update: Body = partial(self.update, op, address, operands[1], expected)
        if is_shared:  # there, the hardware's float addition keeps subnormals
            attrs["reducer"] = op.attrs["reducer"]
            update = partial(b.emit, "exchange", [*address, operands[1], expected], [operands[1].type], (), **attrs)
        return list(b.when(mask, update, lambda: [field.type.dtype.type(0)]))[: len(op.results)]

    def update(self, op: Op, address: tuple[Value, Value], value: Value, expected: Value) -> Sequence[Vector]:
        b, unit, reducer = self.b, value.dtype.itemsize, op.attrs["reducer"]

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
            ops.absolute(value) < _TINY, carefully if op.name == "scatter" else by_swaps, at_once, likely=False
        )
