"""Let one thread run several iterations side by side, one operation at a time.

Their loads are then in flight together, and neighbours in memory end up next to each other, where `vectors` joins
them. Only for bodies that cannot fail: an iteration that is not wanted computes garbage, and stores nothing.
"""

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from plait import ops
from plait.analysis import cost
from plait.ir import FieldParam, Op, Region, Value
from plait.ir.composites import definition
from plait.ir.machine import Assume
from plait.ir.operations import Check, Composite, If, Load, Scatter, Store
from plait.ops import Vector
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Gpu
from plait.passes.memory.addressing import bounds_of
from plait.passes.routines.trees import growing_trees

_STRAIGHT = (Load, Store, Scatter, Check, Assume, If)


class Point(NamedTuple):
    at: Sequence[Value]
    is_wanted: Value
    ranges: Mapping[Value, tuple[Value, Value]] = {}
    """A start and a stop for some coordinates, which hold whether it is wanted or not."""


def is_light(body: Region) -> bool:
    """Whether a body's time goes to waiting for memory."""
    is_straight = all(op.is_pure or isinstance(op, _STRAIGHT) for op in cost.expanded(body))
    return (
        is_straight
        and not growing_trees(body)
        and 2 * cost.size(body) <= Gpu.jammed_size
        and bool(body.find(Load, Store))
    )


class Jam:
    def __init__(self, rewriter: Rewriter, body: Region, points: Sequence[Point]) -> None:
        self.rewriter, self.b, self.body, self.points = rewriter, rewriter.b, body, points
        self.news = [rewriter.new | dict(zip(body.args, point.at, strict=True)) for point in points]
        """What the old values have become, in each iteration."""
        self.ranges = {self.b.facts.scalar_form(at): ends for point in points for at, ends in point.ranges.items()}

    def run(self, ops: Sequence[Op] | None = None, given: Mapping[Value, Sequence[Value]] = {}) -> list[list[Value]]:
        """Each iteration's results. The values that are `given` for each are not computed."""
        outer = self.rewriter.new
        for old, values in given.items():
            for new, value in zip(self.news, values, strict=True):
                new[old] = value
        wanted = [op for op in (self.body.ops if ops is None else ops) if given.keys().isdisjoint(op.results)]
        self.straight(wanted, [self.b.value(True)] * len(self.points))
        self.rewriter.new = outer
        return [[new[result] for result in self.body.results] for new in self.news] if ops is None else []

    def straight(self, run: Sequence[Op], masks: Sequence[Value]) -> None:
        """`masks` say which iterations take this branch. Stores in a row go by iteration, as they lie in memory."""
        stores: list[Op] = []
        for op in run:
            if isinstance(op, Store):
                stores.append(op)
                continue
            if not op.is_pure:
                self.each(stores, masks)
                stores = []
            if isinstance(op, If) and sum(map(cost.size, op.regions)) <= Gpu.cheap_branch:
                self.branch(op, masks)
            elif isinstance(op, Composite):
                self.expand(op, masks)
            else:
                self.each([op], masks)
        self.each(stores, masks)

    def expand(self, op: Composite, masks: Sequence[Value]) -> None:
        """Interleave the operations of its definition too, so that the iterations hide each other's latency."""
        body = definition(op)
        for new in self.news:
            new.update(zip(body.args, [new[operand] for operand in op.operands], strict=True))
        self.straight(body.ops, masks)
        for new in self.news:
            new.update(zip(op.results, [new[result] for result in body.results], strict=True))

    def branch(self, op: If, masks: Sequence[Value]) -> None:
        (then, otherwise), conditions = op.regions, [new[op.condition] for new in self.news]
        self.straight(then.ops, [mask & condition for mask, condition in zip(masks, conditions, strict=True)])
        self.straight(otherwise.ops, [mask & ~condition for mask, condition in zip(masks, conditions, strict=True)])
        for new, condition in zip(self.news, conditions, strict=True):
            for result, yes, no in zip(op.results, then.results, otherwise.results, strict=True):
                new[result] = self.b.value(ops.select(condition, new[yes], new[no]))

    def each(self, run: Sequence[Op], masks: Sequence[Value]) -> None:
        for new, point, mask in zip(self.news, self.points, masks, strict=True):
            self.rewriter.new = new
            for op in run:
                self.b.site = op.site
                results = self.one(op, [new[operand] for operand in op.operands], point.is_wanted, mask)
                new.update(zip(op.results, self.b.values(results), strict=True))

    def one(self, op: Op, operands: list[Value], is_wanted: Value, mask: Value) -> Sequence[Vector]:
        b = self.b
        if isinstance(op, If):
            zeros = [np.zeros((), result.dtype) for result in op.results]
            return b.when(is_wanted & mask, partial(self.rewriter.rewrite, op, operands), lambda: zeros)
        if isinstance(op, Assume):
            return operands
        if isinstance(op, (Load, Store, Scatter)):
            index = [b.compute(b.facts.scalar_form(coordinate)) for coordinate in operands[3:]]
            if isinstance(op, Load):
                covered = self.covered_axes(op := op.on(operands), index)
                is_wanted = self.guard(op, index, covered, is_wanted)
                op = op.on(operands, proved=covered | op.proved)
            operands = [operands[0], is_wanted & mask & operands[1], operands[2], *index]
        return self.rewriter.rewrite(op, operands)

    def covered_axes(self, load: Load, index: Sequence[Value]) -> frozenset[int]:
        """Those where a load's index is in a range that the field covers, even if its iteration is not wanted."""
        b, covered = self.b, set[int]()
        for axis, (origin, extent) in enumerate(bounds_of(b, load.buffer) if load.buffer.is_array else ()):
            ends = self.ranges.get(b.facts.scalar_form(index[axis]))
            if ends and b.facts.number((ends[0] >= origin) & (ends[1] <= origin + extent)) == 1:
                covered.add(axis)
        return frozenset(covered)

    def guard(self, load: Load, index: Sequence[Value], covered: frozenset[int], is_wanted: Value) -> Value:
        """If possible a mask that depends on the cell alone, so that the iterations which read it share the load."""
        field = load.buffer
        if not isinstance(field, FieldParam) or field.type.boundary == "wrap":
            return is_wanted
        tests = (
            (index[axis] >= origin) & (index[axis] < origin + extent)
            for axis, (origin, extent) in enumerate(bounds_of(self.b, field))
            if (load.rule(axis) == "error" or axis in load.proved) and axis not in covered
        )
        return self.b.value(reduce(ops.and_, tests, self.b.value(True)))
