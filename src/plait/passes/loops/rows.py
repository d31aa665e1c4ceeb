"""Walk one row of a parallel loop: its interior in a tight loop, and its ends one group at a time.

A ragged end needs a masked group, which costs many times a plain one. Where an iteration may run twice, the last
group is instead slid back until it fits.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from plait import ops
from plait.analysis import cost
from plait.ir import Op, Value
from plait.ir.machine import Described
from plait.ir.operations import Access, Atomic, Load, Print, Scatter, Store
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Cpu
from plait.passes.memory.overlap import are_apart, chooses_arrays, fields_in
from plait.passes.schedule.tasks import Range

Visit = Callable[[Value, Sequence[Value]], Sequence[Value]]
"""Runs the group at a coordinate along the row, from one state of the reductions to the next."""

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
    lines: tuple[Value, int] | None
    """If the row streams: how far into a cache line `start` lies, and the cells of a line."""


def run_row(
    rewriter: Rewriter,
    loop: Op,
    row: Row,
    is_inside: Value,
    state: Sequence[Value],
    interior: Visit,
    streaming: Visit,
    edge: Visit,
) -> Sequence[Value]:
    """`is_inside` says whether the row crosses the interior."""
    b, start, body = rewriter.b, row.start, loop.body
    may_slide = row.size > 1 and may_repeat(loop)
    has_copy = may_slide and cost.size(body) <= Cpu.light_body
    # Counting in whole groups lets the accesses know where their lanes fall in a tile.
    unit = 1 if may_slide else row.size
    step, length = row.size // unit, row.stop - start
    first, end = row.groups[0] * step, row.groups[1] * step
    lowest, highest = (row.low - start + (unit - 1)) // unit, (row.high - start - row.size) // unit
    slides = streams = b.value(False)
    lines = first, first
    if may_slide:
        end = ops.minimum(end, length)
        slides = writes_apart(rewriter, loop)
    if may_slide and row.lines:
        lines = _whole_lines(row, first, ops.maximum(first, lowest), ops.minimum(highest + step, end))
        streams = slides & is_inside & (lines[0] < lines[1])
    limits = b.facts.interval(first).low - step, b.facts.interval(end).high

    def coordinate(position: Value) -> Value:
        result: Value = start + b.assume(position, *limits) * unit
        return result

    def tight(visit: Visit, at: Value, last: Value, state: Sequence[Value]) -> list[Value]:
        """Visit the groups that start from `at` up to `last`, and give where the next starts."""
        count = ops.minimum((last - at) // step + 1, _LONGEST_RUN)
        return [at + count * step, *b.count(0, count, state, lambda k, *s: visit(coordinate(at + k * step), s))]

    def as_usual(position: Value, state: Sequence[Value]) -> Sequence[Value]:
        # No group may touch a line that is streamed: mixing the two kinds of store is very slow.
        is_head = streams & (position < lines[0])
        slid = ops.select(is_head, lines[0], length) - step
        can_slide = slides & (slid >= ops.select(streams & ~is_head, lines[1], 0))
        at = ops.select(can_slide, ops.minimum(position, slid), position)
        top = ops.select(is_head, ops.minimum(highest, slid), highest)

        def run() -> Sequence[Value]:
            following, *results = tight(interior, at, ops.minimum(top, end - 1), state)
            # A copy of a small body for the slid group spares a second turn.
            is_last = has_copy and can_slide & (slid <= highest) & (following > slid) & (following < slid + step)
            return b.when(
                is_last, lambda: [slid + step, *interior(coordinate(slid), results)], lambda: [following, *results]
            )

        is_interior = is_inside & (at >= lowest) & (at <= top)
        return b.when(is_interior, run, lambda: [at + step, *edge(coordinate(at), state)], likely=True)

    def turn(position: Value, *state: Value) -> list[Value]:
        is_streamed = streams & (position >= lines[0]) & (position < lines[1])
        around = partial(tight, streaming, position, lines[1] - 1, state)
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
    written, read = fields_in(loop.body, Store), fields_in(loop.body, Load)
    is_local = any(isinstance(op.buffer.op, Described) and not op.buffer.is_array for op in loop.body.find(Store))
    return not (loop.results or is_local or chooses_arrays(loop.body)) and set(written).isdisjoint(read)


def writes_apart(rewriter: Rewriter, loop: Op) -> Value:
    """Of an old loop."""
    return are_apart(rewriter.b, *(rewriter.buffers(fields_in(loop.body, kind)) for kind in (Store, Load)))
