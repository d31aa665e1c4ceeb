"""Walk one row of a parallel loop: its interior in a tight loop, and its ends one group at a time.

A ragged end needs a masked group, which costs many times a plain one. Where an iteration may run twice, the last
group is instead slid back until it fits.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from plait import ops
from plait.ir import Op, Value
from plait.ir.machine import ACCESSES
from plait.ops import Vector
from plait.passes.core.folder import Folder
from plait.passes.memory.overlap import are_apart, fields_in, is_strided
from plait.passes.planning.tasks import Range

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
    phase: Value | None
    """If not negative, the row streams, and groups should start where this and their distance from `start` make a
    multiple of `size`."""


def run_row(
    b: Folder,
    loop: Op,
    row: Row,
    is_inside: Value,
    state: Sequence[Value],
    interior: Visit,
    streaming: Visit,
    edge: Visit,
) -> Sequence[Value]:
    """`is_inside` says whether the row crosses the interior."""
    start = row.start
    may_slide = row.size > 1 and _is_free(loop)
    # Counting in whole groups lets the accesses know where their lanes fall in a tile.
    unit = 1 if may_slide else row.size
    step = row.size // unit
    first, end = row.groups[0] * step, row.groups[1] * step
    lowest, highest = (row.low - start + (unit - 1)) // unit, (row.high - start - row.size) // unit
    slides, last = b.value(False), end
    if may_slide:
        end = ops.minimum(end, row.stop - start)
        is_repeatable = are_apart(b, fields_in(loop.regions[0], "store"), fields_in(loop.regions[0], "load"))
        slides = is_repeatable & ops.eq(row.high, row.stop) & (highest >= lowest)
        last = ops.select(is_repeatable, ops.maximum(row.stop - start - row.size, 0), end)

    def excess(position: Value) -> Vector:
        """By how much a position is past one that is aligned, if that is wanted."""
        if row.phase is None or not may_slide:
            return 0
        return ops.select(is_repeatable & (row.phase >= 0) & (position < end), (position + row.phase) % step, 0)

    limits = b.facts.interval(first).low - step, b.facts.interval(end).high

    def coordinate(position: Value) -> Value:
        result: Value = start + b.assume(position, *limits) * unit
        return result

    def turn(position: Value, *state: Value) -> list[Value]:
        at = ops.select(slides, ops.minimum(position, highest), position)

        def run() -> list[Value]:
            count = ops.minimum((ops.minimum(highest, end - 1) - at) // step + 1, _LONGEST_RUN)
            count = ops.select(ops.ne(excess(at), 0), 1, count)

            def tight(visit: Visit) -> Sequence[Value]:
                return b.count(0, count, state, lambda k, *state: visit(coordinate(at + k * step), state))

            streams = row.phase is not None and row.phase >= 0
            return [at + count * step, *b.when(streams, partial(tight, streaming), partial(tight, interior))]

        def single() -> list[Value]:
            return [position + step, *edge(coordinate(ops.minimum(position, last)), state)]

        following, *results = b.when(is_inside & (at >= lowest) & (at <= highest), run, single, likely=True)
        return [following < end, following - excess(following), *results]

    return b.repeat(True, [first, *state], turn)[1:]


def _is_free(loop: Op) -> bool:
    """Whether groups may start anywhere, and the loop does nothing but store what it computes."""
    inner = list(loop.regions[0].walk())
    for op in inner:
        if op.name in ("scatter", "atomic", "print") or (op.name in ACCESSES and not is_strided(op.attrs["field"])):
            return False
        if op.name in ("floordiv", "mod") and op.operands[1].constant is not None:
            return False
    written, read = fields_in(loop.regions[0], "store"), fields_in(loop.regions[0], "load")
    return not loop.results and not any(field is other for field in written for other in read)
