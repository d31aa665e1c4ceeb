"""What the host tests once, so that no thread has to: that no check in a nest of loops can fail."""

import contextlib
from collections.abc import Sequence
from functools import reduce

from plait import ops
from plait.analysis.ranges import Facts, Interval
from plait.ir import Op, Value
from plait.ir.operations import Access, Check, If, Parallel, Print
from plait.ops import INT64, Vector
from plait.passes.core.folder import Folder
from plait.passes.gpu.sections import everything
from plait.passes.memory.addressing import bounds_of
from plait.storage.fieldtype import NARROW_LIMIT

Span = tuple[Value, Value]
"""The least and the most that a value comes to."""

_FAR = 2**61
_SMALL = Interval(-(2**31), 2**31)
_NEGATIONS = {"lt": "ge", "le": "gt", "eq": "ne", "ne": "eq"}


class _Unprovable(Exception):
    pass


class Proof:
    """Interval arithmetic on one nest of old loops, done by the host at run time."""

    def __init__(self, b: Folder, facts: Facts, new: dict[Value, Value], loop: Op) -> None:
        """`facts` are those of the old values."""
        self.b, self.facts, self.new, self.loop = b, facts, new, loop
        every = list(everything([loop]))
        self.own = {value for op in every for region in op.regions for value in region.args}
        self.own.update(result for op in every for result in op.results)
        self.ranges: dict[Value, tuple[Value, Value]] = {}
        for op in every:
            rank = {"for": 1, "parallel": len(op.operands) // 2}.get(op.name, 0)
            self.ranges.update((op.body.args[k], (op.operands[k], op.operands[rank + k])) for k in range(rank))
        self.spans: dict[Value, Span] = {}
        self.conditions: list[Value] = []
        is_narrow = all(op.buffer.type.narrow for op in every if isinstance(op, Access))
        self.reach = NARROW_LIMIT if is_narrow else 2**38
        """If the proof holds, no parallel loop of the nest has a bound further from zero."""

    def cannot_fail(self) -> Value | None:
        """A condition under which no check of the nest fails, or None if there is none."""
        try:
            self.cover([self.loop])
        except _Unprovable:
            return None
        return self.b.value(reduce(ops.and_, dict.fromkeys(self.conditions), self.b.value(True)))

    def cover(self, run: Sequence[Op]) -> None:
        for op in run:
            if isinstance(op, Access) and not op.is_proved:
                self.access(op)
            elif isinstance(op, Parallel):
                for bound in op.operands:
                    self.require(self.span(bound), -self.reach, self.reach)
            elif isinstance(op, Check) and op.operands[0] not in self.own:
                self.conditions.append(self.new[op.operands[0]])
            elif isinstance(op, (Check, Print)):
                raise _Unprovable
            for region in op.regions:
                outside = self.spans
                if isinstance(op, If) and any(isinstance(inner, Access) for inner in region.walk()):
                    self.spans = dict(outside)
                    self.suppose(op.operands[0], region is op.body)
                self.cover(region.ops)
                self.spans = outside

    def suppose(self, condition: Value, holds: bool) -> None:
        """Narrow the spans of loop indices by what a branch knows, such as `0 < i < n - 1`."""
        name, operands = (condition.op.name, condition.op.operands) if condition.op else ("", ())
        if name == "not":
            self.suppose(operands[0], not holds)
        elif name == ("and" if holds else "or"):
            for operand in operands:
                self.suppose(operand, holds)
        elif name in ("lt", "le", "eq", "ne") and operands[0].dtype == INT64:
            for side, (this, other) in enumerate((operands, operands[::-1])):
                with contextlib.suppress(_Unprovable):
                    self.narrow(this, other, name if holds else _NEGATIONS[name], is_left=not side)

    def narrow(self, this: Value, other: Value, relation: str, *, is_left: bool) -> None:
        """By `this relation other`, or the other way round, where `this` is a loop index plus a constant."""
        form = self.facts.scalar_form(this)
        index = next((atom for atom, _ in form.terms if form.terms == {(atom, 1)} and atom in self.ranges), None)
        if index is None or abs(form.constant) > _SMALL.high:
            return
        (low, high), (least, most) = self.span(index), (end - form.constant for end in self.span(other))
        if relation == "ne":
            is_one = ops.eq(least, most)
            low, high = (ops.select(is_one & ops.eq(end, least), end + k, end) for end, k in ((low, 1), (high, -1)))
        if relation == "eq" or (relation != "ne" and (relation in ("lt", "le")) == is_left):
            high = ops.minimum(high, most - (relation in ("lt", "gt")))
        if relation == "eq" or (relation != "ne" and (relation in ("lt", "le")) != is_left):
            low = ops.maximum(low, least + (relation in ("lt", "gt")))
        self.spans = {value: span for value, span in self.spans.items() if value in self.ranges} | {index: (low, high)}

    def lengths(self, loop: Op) -> list[Value] | None:
        """The most that each axis of a loop in the nest can have."""
        try:
            spans = [self.span(index) for index in loop.body.args]
        except _Unprovable:
            return None
        return [high - low + 1 for low, high in spans]

    def access(self, op: Access) -> None:
        for axis, (origin, extent) in enumerate(bounds_of(self.b, op.buffer)):
            match op.rule(axis):
                case "error":
                    self.require(self.span(op.index[axis]), origin, origin + extent - 1)
                case "wrap":  # once at most
                    self.require(self.span(op.index[axis]), origin - extent, origin + 2 * extent - 1)
                    self.conditions.append(extent > 0)
                case "clamp":
                    self.conditions.append(extent > 0)

    def require(self, span: Span, low: Vector, high: Vector) -> Span:
        self.conditions += (span[0] >= low, span[1] <= high)
        return span

    def span(self, value: Value) -> Span:
        if value not in self.spans:
            self.spans[value] = self.require(self.derive(value), -_FAR, _FAR)
        return self.spans[value]

    def derive(self, value: Value) -> Span:
        if value not in self.own:
            return self.new[value], self.new[value]
        if value in self.ranges:
            start, stop = self.ranges[value]
            return self.span(start)[0], self.span(stop)[1] - 1
        name, operands = (value.op.name, value.op.operands) if value.op else ("", ())
        if name in ("add", "sub", "mul", "minimum", "maximum", "floordiv"):
            try:
                return self.combine(name, *map(self.span, operands))
            except _Unprovable:
                pass
        if name == "mod":
            return self.b.value(0), self.require(self.span(operands[1]), 1, _FAR)[1] - 1
        if name == "neg":
            low, high = self.span(operands[0])
            return -high, -low
        if value.dtype == INT64 and (interval := self.facts.interval(value)).within(_SMALL):
            return self.b.value(interval.low), self.b.value(interval.high)
        if name in ("select", "assume"):
            return _hull([end for choice in operands[-2:] for end in self.span(choice)])
        raise _Unprovable

    def combine(self, name: str, x: Span, y: Span) -> Span:
        primitive = ops.PRIMITIVES[name]
        if name == "sub":
            return x[0] - y[1], x[1] - y[0]
        if name == "mul":
            x, y = self.require(x, *_SMALL), self.require(y, *_SMALL)
        elif name == "floordiv":
            self.require(y, 1, _FAR)
        else:
            return primitive(x[0], y[0]), primitive(x[1], y[1])
        return _hull([primitive(a, c) for a in x for c in y])


def _hull(ends: Sequence[Value]) -> Span:
    return reduce(ops.minimum, ends), reduce(ops.maximum, ends)
