"""An outermost parallel loop that scatters, and the parts from which its replacement is built."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeGuard

from plait import ops
from plait.analysis import cost
from plait.analysis.cost import saturated_product
from plait.ir import Buffer, Op, Region, Type, Value, types_of
from plait.ir.machine import Planned
from plait.ir.operations import Access, Scatter
from plait.ir.plan import Plan
from plait.ops import INT64, Vector
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Cpu
from plait.passes.memory.overlap import are_apart
from plait.passes.reductions.copies import logical_bytes
from plait.passes.schedule.ranges import box_ranges
from plait.passes.schedule.tasks import combined, identities

Substitute = Callable[[Op, list[Value]], Sequence[Vector] | None]
"""Emits what replaces an operation, and gives its results; or gives None to leave it as it is."""

_MUCH = 2**45


def is_shared(op: Op) -> TypeGuard[Scatter]:
    """Whether this is a scatter that may meet one from another iteration of the outermost loop."""
    return isinstance(op, Scatter) and not op.within


class Substituter(Rewriter):
    """Copies IR, except where a substitute says otherwise."""

    def __init__(self) -> None:
        super().__init__()
        self.substitute: Substitute | None = None
        self.in_order: set[Op] = set()
        """The scatters whose lanes must update a cell one after another, and not be combined first."""

    def copy(self, op: Op, operands: Sequence[Value], **changes: Any) -> Sequence[Value]:
        return super().copy(op, operands, **changes, **({"in_order": True} if op in self.in_order else {}))

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        results = self.substitute(op, operands) if self.substitute else None
        return self.copy(op, operands) if results is None else results


class Scattering:
    def __init__(self, rewriter: Substituter, op: Planned, bounds: list[Value], *listed: Value) -> None:
        """A sparse loop is given the address and the length of its list of blocks, which must not change."""
        self.listed = listed
        self.rewriter, self.b, self.op, self.bounds = rewriter, rewriter.b, op, bounds
        self.plan: Plan = op.plan
        self.rank = len(self.plan.order)
        self.starts, self.stops = bounds[: self.rank], bounds[self.rank :]
        self.body: Region = op.body
        self.own = self.body.own_values()
        """What the loop may change."""
        self.accesses = [inner for inner in self.body.walk() if isinstance(inner, Access)]
        self.scatters = list(filter(is_shared, self.accesses))
        self.targets = fields_of(self.scatters)
        self.dense = [target for target in self.targets if not target.type.sparse]
        self.others = fields_of(op for op in self.accesses if not is_shared(op) and op.buffer not in self.own)
        b, width = self.b, self.plan.width
        self.ranges = box_ranges(b, op, self.starts, self.stops, listed[1] if listed else None)
        self.cells = saturated_product(b, [*self.plan.box, *(stop - start for start, stop in self.ranges)], _MUCH)
        once = cost.work(b, self.body, rewriter.new)
        self.repeats: Value = once // cost.size(self.body)
        """About how often inner loops make an iteration go through its body."""
        group = once + len(self.scatters) * width * Cpu.lane_update
        self.work = saturated_product(b, [group, self.cells // width], _MUCH)

    def are_targets_apart(self) -> Value:
        """From each other, and from all else that the loop uses."""
        return are_apart(self.b, self.dense, self.targets + self.others)

    def share(self, most: int, work: int | None = None) -> Value:
        """Into how many tasks to cut the loop, or some other work, with at most so many a thread."""
        return self.b.emit("share", [work or self.work], [Type(INT64)], most=most)[0]

    def budget(self) -> Value:
        """The bytes that copies or logs may take. No field counts for more than an iteration is likely to use of it."""
        most = saturated_product(self.b, [self.cells, 1024], _MUCH)
        sizes = (ops.minimum(logical_bytes(self.b, field), most) // 12 for field in self.others)
        return self.b.value(ops.maximum(sum(sizes, self.b.value(0)), Cpu.scatter_bytes))

    def nothing(self) -> list[Vector]:
        """The results of a loop without iterations."""
        return identities(self.op.reducers, types_of(self.op.results))

    def serially(self) -> Sequence[Value]:
        return self.over(self.b.value(1), lambda _: self.portion(0, 1))

    def portion(
        self, number: Vector, count: Vector, axes: Sequence[int] | None = None, substitute: Substitute | None = None
    ) -> Sequence[Value]:
        """Run one of so many parts of the loop, which is cut along some axes, by default along all."""
        self.rewriter.substitute = substitute
        region = self.b.nest("branch", (), partial(self.rewriter.copy, self.op, self.bounds))
        self.rewriter.substitute = None
        axes = tuple(range(self.rank) if axes is None else axes)
        return self.b.emit("portion", [number, count, *self.listed], types_of(region.results), [region], axes=axes)

    def over(
        self, count: Vector, body: Callable[[Value], Sequence[Vector] | None], reducers: Sequence[str] | None = None
    ) -> Sequence[Value]:
        """A parallel loop without lanes. By default its reducers are those of the original."""
        reducers = self.op.reducers if reducers is None else tuple(reducers)
        return self.b.parallel([0], [count], body, reducers=reducers, plan=Plan((0,), (None,)))

    def combined(self, first: Sequence[Value], second: Sequence[Value]) -> list[Value]:
        """The results of two parts of the loop."""
        return combined(self.op.reducers, first, second)


def fields_of(accesses: Iterable[Access]) -> list[Buffer]:
    return list(dict.fromkeys(access.buffer for access in accesses if access.buffer.is_array))
