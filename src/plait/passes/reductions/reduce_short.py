"""Ordered reductions of inner loops that turn out to be short, as the rows of a sparse matrix are: all in registers.

A tile of scratch memory would cost several times what the iterations do.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from plait import ops
from plait.analysis import cost
from plait.ir import Type, Value, types_of
from plait.ir.operations import Access, Loop, Scatter
from plait.ops import INT64, Vector
from plait.passes.core.tuning import Cpu
from plait.passes.reductions.reduction import Reduction
from plait.passes.schedule.tasks import identities

_TURNS = 8


def unless_short(loop: Reduction, otherwise: Callable[[], Sequence[Vector]]) -> Sequence[Vector]:
    """The results of a loop over a box that is not empty."""
    b, inner = loop.b, list(cost.expanded(loop.op.body))
    is_simple = len(inner) <= Cpu.light_body and not any(isinstance(op, (Loop, Scatter)) for op in inner)
    if not (loop.rank == 1 and not loop.kept and loop.plan.lanes and is_simple):
        return otherwise()
    lanes = 2 * max(tree.lanes for tree in loop.groups)
    count = loop.stops[0] - loop.starts[0]
    most = _TURNS**2 * lanes
    return b.when(count <= most, partial(_in_registers, loop, b.assume(count, 1, most), lanes), otherwise)


def _in_registers(loop: Reduction, count: Value, lanes: int) -> list[Value]:
    """A tree of three levels: the lanes of one turn, the turns of a stretch, and the stretches."""
    b, reducers, body = loop.b, loop.op.reducers, loop.op.body
    (start,), (stop,), types = loop.starts, loop.stops, types_of(loop.op.results)

    def turn(first: Value) -> list[Value]:
        mask = np.arange(lanes, dtype=np.int32) < ops.cast(count - first, to=np.int32)
        region = b.nest("loop", [Type(INT64)], partial(loop.rewriter.inline, body), [b.counter(start, stop)])
        for access in region.find(Access):
            if access.proved:  # of the loop's iterations, and not of the lanes beyond them
                access.set_attributes({**access.attrs, "at_edge": True})
        index = start + first + np.arange(lanes)
        results = b.emit("lanes", [mask, index], [Type(type.dtype, (lanes,)) for type in types], [region])
        return list(map(_fold, reducers, map(partial(ops.select, mask), results, identities(reducers, types))))

    def level(subtree: Callable[[Value], list[Value]], size: int, first: Vector) -> list[Value]:
        """Each subtree of this size goes into a lane of its own."""

        def place(number: Value, *subtrees: Value) -> list[Value]:
            is_own = ops.eq(np.arange(_TURNS, dtype=np.int32), ops.cast(number, to=np.int32))
            return list(map(partial(ops.select, is_own), subtree(first + number * size), subtrees))

        empty = identities(reducers, [Type(type.dtype, (_TURNS,)) for type in types])
        return list(
            map(_fold, reducers, b.count(0, ops.minimum((count - first + (size - 1)) // size, _TURNS), empty, place))
        )

    return level(partial(level, turn, lanes), _TURNS * lanes, 0)


def _fold(reducer: str, lanes: Value) -> Value:
    """The tree of a power of two of lanes."""
    while lanes.shape[0] > 2:
        lanes = ops.PRIMITIVES[reducer](lanes[0::2], lanes[1::2])
    result: Value = ops.PRIMITIVES[reducer](lanes[0], lanes[1])
    return result
