"""What the host tests once, so that no thread has to: that no check in a nest of loops can fail."""

from collections.abc import Sequence

from plait.analysis.ranges import Facts
from plait.analysis.spans import Spans, Unbounded
from plait.ir import Op, Region, Value
from plait.ir.operations import Access, Check, For, If, Parallel, Print
from plait.passes.core.folder import Folder
from plait.passes.memory.addressing import bounds_of
from plait.storage.fieldtype import NARROW_LIMIT


class Proof:
    """For one nest of old loops, whose `facts` are given."""

    def __init__(self, b: Folder, facts: Facts, new: dict[Value, Value], loop: Op) -> None:
        self.b, self.loop, nest = b, loop, Region((), [loop])
        own, ranges = nest.own_values(), {op.counter: (op.start, op.stop) for op in nest.find(For)}
        for op in nest.find(Parallel):
            ranges.update(zip(op.body.args, zip(op.starts, op.stops, strict=True), strict=True))
        self.spans = Spans(b, facts, lambda value: None if value in own else new[value], ranges)
        self.reach = NARROW_LIMIT if all(op.buffer.type.narrow for op in nest.find(Access)) else 2**38
        """If the proof holds, no parallel loop of the nest has a bound further from zero."""

    def cannot_fail(self) -> Value | None:
        """A condition under which no check of the nest fails, or None if there is none."""
        try:
            self.cover([self.loop])
        except Unbounded:
            return None
        return self.spans.hold

    def cover(self, run: Sequence[Op]) -> None:
        spans = self.spans
        for op in run:
            if isinstance(op, Access) and not op.is_proved:
                self.access(op)
            elif isinstance(op, Parallel):
                for bound in op.operands:
                    spans.require(spans.of(bound), -self.reach, self.reach)
            elif isinstance(op, Check) and (condition := spans.outside(op.condition)) is not None:
                spans.conditions.append(condition)
            elif isinstance(op, (Check, Print)):
                raise Unbounded
            for region in op.regions:
                outside = spans.known
                if isinstance(op, If) and any(isinstance(inner, Access) for inner in region.walk()):
                    spans.known = dict(outside)
                    spans.suppose(op.condition, region is op.body)
                self.cover(region.ops)
                spans.known = outside

    def lengths(self, loop: Op) -> list[Value] | None:
        """The most that each axis of a loop in the nest can have."""
        try:
            spans = [self.spans.of(index) for index in loop.body.args]
        except Unbounded:
            return None
        return [high - low + 1 for low, high in spans]

    def access(self, op: Access) -> None:
        spans = self.spans
        for axis, (origin, extent) in enumerate(bounds_of(self.b, op.buffer)):
            match op.rule(axis):
                case "error":
                    spans.require(spans.of(op.index[axis]), origin, origin + extent - 1)
                case "wrap":  # once at most
                    spans.require(spans.of(op.index[axis]), origin - extent, origin + 2 * extent - 1)
                    spans.conditions.append(extent > 0)
                case "clamp":
                    spans.conditions.append(extent > 0)
