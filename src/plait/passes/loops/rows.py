"""Walk one row of a parallel loop: its interior in a tight loop, and its ends one group at a time.

A ragged end needs a masked group, which costs many times a plain one. Where an iteration may run twice, the last
group is instead slid back until it fits. So is the second, until it starts a cache line, since a register that lies
across two lines takes much longer to move.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from plait import ops
from plait.analysis import cost
from plait.ir import Op, Value
from plait.ir.operations import Access, Atomic, Load, Print, Scatter, Store
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Cpu
from plait.passes.memory.overlap import are_apart, chooses_arrays, fields_in
from plait.passes.schedule.tasks import Range

State = Sequence[Value]
"""The accumulators of a loop's reductions."""
Visit = Callable[[Value, State], State]
"""Runs the group at a coordinate along the row."""

_LONGEST_RUN = 2**13
"""Groups in one tight loop, which so need not look for Ctrl-C."""


class Row(NamedTuple):
    start: Value
    """The coordinate of group 0."""
    size: int
    """Of a group, along the row."""
    groups: Range
    stop: Value
    low: Value
    high: Value
    """The loop's end and the interior's range, as coordinates."""
    is_inside: Value
    """Whether it crosses the interior."""
    lines: tuple[Value, int] | None
    """How far into a cache line `start` lies in a field that the row fills, and the cells of a line."""


class RowWalk:
    """A position counts cells if groups may slide. Otherwise it counts groups, which tells the accesses where their
    lanes fall in a tile."""

    def __init__(self, rewriter: Rewriter, loop: Op, row: Row, interior: Visit, edge: Visit) -> None:
        self.b, self.row, self.interior, self.edge = rewriter.b, row, interior, edge
        self.may_slide = row.size > 1 and may_repeat(loop)
        self.slides = writes_apart(rewriter, loop) if self.may_slide else self.b.value(False)
        self.may_align = self.may_slide and cost.size(loop.body) <= Cpu.small_body
        self.unit = unit = 1 if self.may_slide else row.size
        self.step, self.length = row.size // unit, row.stop - row.start
        self.first, self.end = row.groups[0] * self.step, row.groups[1] * self.step
        self.end = ops.minimum(self.end, self.length) if self.may_slide else self.end
        self.lowest, self.highest = -((row.start - row.low) // unit), (row.high - row.start - row.size) // unit
        """The positions at which a group of the interior may start."""

    def coordinate(self, position: Value) -> Value:
        facts = self.b.facts
        limits = facts.interval(self.first).low - self.step, facts.interval(self.end).high
        return self.b.value(self.row.start + self.b.assume(position, *limits) * self.unit)

    def tight(self, visit: Visit, at: Value, last: Value, state: State, most: int = _LONGEST_RUN) -> list[Value]:
        """Visit the groups that start from `at` up to `last`, and give where the next starts."""
        b, count = self.b, ops.minimum((last - at) // self.step + 1, most)
        state = b.count(0, count, state, lambda k, *state: visit(self.coordinate(at + k * self.step), state))
        return [at + ops.maximum(count, 0) * self.step, *state]

    def sliding(self, at: Value, last: Value, final: Value, may_align: Value, most: int = _LONGEST_RUN) -> Value:
        """The same for the interior, which ends with a group at `final` unless that lies beyond `last`."""
        b, step, base = self.b, self.step, at
        if self.may_align and self.row.lines:
            skew = (at + self.row.lines[0]) % min(self.row.lines[1], step)
            base -= ops.select(may_align & (last - at >= Cpu.aligned_row * step), skew, 0)
        count = ops.minimum((ops.select(final <= last, final + (step - 1), last) - base) // step + 1, most)

        def start_of(k: Value) -> Value:
            return b.value(ops.minimum(at + k * step if base is at else ops.maximum(base + k * step, at), final))

        b.count(0, count, (), lambda k: self.interior(self.coordinate(start_of(k)), ()))
        return b.value(ops.select(count > 0, start_of(count - 1) + step, at))

    def without_border(self, state: State) -> State:
        """For a loop whose interior is all of it, unless it fails. Then little is left to compute for each row."""
        b, first, end, step = self.b, self.first, self.end, self.step
        is_interior = self.row.is_inside & (self.lowest <= first)
        if self.may_slide:
            slid = self.length - step
            can_slide = self.slides & (slid >= ops.maximum(self.lowest, 0)) & (slid <= self.highest)
            at = ops.select(can_slide, ops.minimum(first, slid), first)
            last = ops.select(is_interior, ops.minimum(self.highest, end - 1), at - 1)
            final = ops.select(can_slide & is_interior, slid, end)
            following = self.sliding(at, last, final, can_slide & is_interior, 2**62)
            following = ops.select(is_interior, following, first)
        else:
            last = ops.select(is_interior, ops.minimum(self.highest, end - 1), first - 1)
            following, *state = self.tight(self.interior, first, last, state, 2**62)
        rest = partial(self.tight, self.edge, following, end - 1, state, 2**62)
        return b.when(following < end, lambda: rest()[1:], lambda: state, likely=False)

    def with_border(self, state: State, streaming: Visit | None) -> State:
        """One loop takes the stretches of each kind in turn, so that there is one copy of each version of the body."""
        b, first, end, step, row = self.b, self.first, self.end, self.step, self.row
        streams, lines = b.value(False), (first, first)
        if streaming and self.may_slide:
            lines = _whole_lines(row, first, ops.maximum(first, self.lowest), ops.minimum(self.highest + step, end))
            streams = self.slides & row.is_inside & (lines[0] < lines[1])

        def as_usual(position: Value, state: State) -> Sequence[Value]:
            # No group may touch a line that is streamed: mixing the two kinds of store is very slow.
            is_head = streams & (position < lines[0])
            slid = ops.select(is_head, lines[0], self.length) - step
            can_slide = self.slides & (slid >= ops.select(streams & ~is_head, lines[1], 0))
            at = ops.select(can_slide, ops.minimum(position, slid), position)
            top = ops.select(is_head, ops.minimum(self.highest, slid), self.highest)

            def run() -> Sequence[Value]:
                last = ops.minimum(top, end - 1)
                if self.may_slide:
                    return [self.sliding(at, last, ops.select(can_slide, slid, end), self.slides & ~streams)]
                return self.tight(self.interior, at, last, state)

            is_interior = row.is_inside & (at >= self.lowest) & (at <= top)
            return b.when(is_interior, run, lambda: [at + step, *self.edge(self.coordinate(at), state)], likely=True)

        def turn(position: Value, *state: Value) -> list[Value]:
            is_streamed = streams & (position >= lines[0]) & (position < lines[1])
            around = partial(self.tight, streaming or self.interior, position, lines[1] - 1, state)
            following, *results = b.when(is_streamed, around, partial(as_usual, position, state))
            return [following < end, following, *results]

        return b.repeat(True, [first, *state], turn)[1:]


def _whole_lines(row: Row, first: Value, low: Value, high: Value) -> tuple[Value, Value]:
    """The positions between `low` and `high` that fill whole cache lines, and leave whole groups after `first`."""
    assert row.lines
    phase, cells = row.lines
    begin = low + -(low + phase) % cells
    begin += ops.select((begin > first) & (begin < first + row.size), cells, 0)
    return begin, begin + (high - begin) // cells * cells


def may_repeat(loop: Op) -> bool:
    """Whether groups may start anywhere and overlap, provided that the loop `writes_apart` from what it reads."""
    inner = list(loop.body.walk())
    for op in inner:
        if isinstance(op, (Scatter, Atomic, Print)) or (isinstance(op, Access) and not op.buffer.type.is_strided):
            return False
        if op.name in ("floordiv", "mod") and op.operands[1].constant is not None:
            return False
    written, read = ({op.buffer for op in loop.body.find(kind)} for kind in (Store, Load))
    return not (loop.results or chooses_arrays(loop.body)) and written.isdisjoint(read)


def writes_apart(rewriter: Rewriter, loop: Op) -> Value:
    """Of an old loop."""
    return are_apart(rewriter.b, *(rewriter.buffers(fields_in(loop.body, kind)) for kind in (Store, Load)))
