"""A test before a nest of loops, under which its checks cannot fail and need not be made.

A GPU's host tests it so that no thread has to. A CPU tests it before a scalar loop, and before it reorders a nest.
"""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial

from plait.analysis.induction import counters_of
from plait.analysis.ranges import Facts
from plait.analysis.spans import Spans, Unbounded
from plait.ir import Buffer, Op, Region, Value
from plait.ir.operations import Access, Check, For, If, Parallel, Print, While
from plait.passes.core.folder import Folder
from plait.passes.memory.addressing import bounds_of
from plait.storage.fieldtype import NARROW_LIMIT

_WIDEST_GUESS = 2**16
"""An index from data, of which only its type's range is known, is not likely to be proved by a longer one."""


class Proof:
    """For one nest of old loops, whose `facts` are given."""

    def __init__(self, b: Folder, facts: Facts, new: dict[Value, Value], loop: Op) -> None:
        self.b, self.loop, nest = b, loop, Region((), [loop])
        own, ranges = nest.own_values(), {op.counter: (op.start, op.stop) for op in nest.find(For)}
        for op in nest.find(Parallel):
            ranges.update(zip(op.body.args, zip(op.starts, op.stops, strict=True), strict=True))
        self.spans = Spans(b, facts, lambda value: None if value in own else new[value], ranges)
        self.spans.walks = {op.carried[each.slot]: each for op in nest.find(While) for each in counters_of(op)}
        self.reach = NARROW_LIMIT if all(op.buffer.type.narrow for op in nest.find(Access)) else 2**38
        """If the proof holds, no parallel loop of the nest has a bound further from zero."""

    def cannot_fail(self) -> Value | None:
        """A condition under which no check of the nest fails, or None if there is none."""
        try:
            self.visit([self.loop], self.cover)
        except Unbounded:
            return None
        return self.spans.hold

    def as_far_as_possible(self) -> set[Op]:
        """Some of the nest's checks and accesses, none of which fails where the conditions of the `spans` hold."""
        covered: set[Op] = set()
        self.spans.widest_guess = _WIDEST_GUESS
        self.visit([self.loop], partial(self.attempt, covered))
        return covered

    def visit(self, run: Sequence[Op], action: Callable[[Op], None]) -> None:
        spans = self.spans
        for op in run:
            action(op)
            for region in op.regions:
                outside = spans.known
                if isinstance(op, If) and region.find(Access, Check):
                    spans.known = dict(outside)
                    spans.suppose(op.condition, region is op.body)
                self.visit(region.ops, action)
                spans.known = outside

    def attempt(self, covered: set[Op], op: Op) -> None:
        is_strict = isinstance(op, Access) and all(op.rule(axis) == "error" for axis in range(len(op.index)))
        if isinstance(op, Check) or (isinstance(op, Access) and is_strict and not op.is_proved):
            spans = self.spans
            known, count = dict(spans.known), len(spans.conditions)
            with contextlib.suppress(Unbounded):
                self.cover(op)
                if all(self.b.facts.number(each) != 0 for each in spans.conditions[count:]):
                    covered.add(op)
                    return
            spans.known, spans.conditions = known, spans.conditions[:count]

    def cover(self, op: Op) -> None:
        spans = self.spans
        if isinstance(op, Access) and not op.is_proved:
            self.access(op)
        elif isinstance(op, Parallel):
            for bound in op.bounds:
                spans.require(spans.of(bound), -self.reach, self.reach)
        elif isinstance(op, Check) and (condition := spans.outside(op.condition)) is not None:
            spans.conditions.append(condition)
        elif isinstance(op, Check) and op.is_bound and (extent := spans.outside(op.values[1])) is not None:
            spans.require(spans.of(op.values[0]), 0, extent - 1)
        elif isinstance(op, (Check, Print)):
            raise Unbounded

    def lengths(self, loop: Op) -> list[Value] | None:
        """The most that each axis of a loop in the nest can have."""
        try:
            spans = [self.spans.of(index) for index in loop.body.args]
        except Unbounded:
            return None
        return [high - low + 1 for low, high in spans]

    def is_short(self, most: int) -> Value | None:
        """A condition under which a counter ends the `while` loop that this is about within so many iterations."""
        for carried in self.spans.walks:
            with contextlib.suppress(Unbounded):
                low, high = self.spans.of(carried)
                return self.b.value(high - low < most)
        return None

    def access(self, op: Access) -> None:
        spans, buffer = self.spans, self.spans.outside(op.buffer)
        if not isinstance(buffer, Buffer):
            raise Unbounded
        for axis, (origin, extent) in enumerate(bounds_of(self.b, buffer)):
            match "proved" if axis in op.proved else op.rule(axis):
                case "error":
                    spans.require(spans.of(op.index[axis]), origin, origin + extent - 1)
                case "wrap":  # once at most
                    spans.require(spans.of(op.index[axis]), origin - extent, origin + 2 * extent - 1)
                    spans.conditions.append(extent > 0)
                case "clamp":
                    spans.conditions.append(extent > 0)
