"""Ordered reductions of inner loops that turn out to be short, as the rows of a sparse matrix are: all in registers.

A tile of scratch memory would cost several times what the iterations do.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from plait import ops
from plait.analysis import cost
from plait.ir import Type, Value, types_of
from plait.ir.operations import Loop, Scatter
from plait.ops import INT64, Vector
from plait.passes.core.tuning import Cpu
from plait.passes.reductions.reduction import Reduction
from plait.passes.schedule.tasks import identities

_TURNS = 8


def unless_short(loop: Reduction, otherwise: Callable[[], Sequence[Vector]]) -> Sequence[Vector]:
    """The results of a loop over a box that is not empty."""
    b, inner = loop.b, list(cost.expanded(loop.op.body))
    is_simple = len(inner) <= Cpu.light_body and not any(isinstance(op, (Loop, Scatter)) for op in inner)
    if not (loop.is_nested and loop.rank == 1 and not loop.kept and loop.plan.lanes and is_simple):
        return otherwise()
    lanes = 2 * max(tree.lanes for tree in loop.groups)
    count = loop.stops[0] - loop.starts[0]
    return b.when(
        count <= _TURNS * lanes, partial(_in_registers, loop, b.assume(count, 1, _TURNS * lanes), lanes), otherwise
    )


def _in_registers(loop: Reduction, count: Value, lanes: int) -> list[Value]:
    """Each turn folds its lanes to one subtree, and puts that into a lane of its own."""
    b, reducers, body = loop.b, loop.op.reducers, loop.op.body
    (start,), (stop,), types = loop.starts, loop.stops, types_of(loop.op.results)

    def turn(number: Value, *subtrees: Value) -> list[Value]:
        mask = np.arange(lanes, dtype=np.int32) < ops.cast(count - number * lanes, to=np.int32)
        region = b.nest("loop", [Type(INT64)], partial(loop.rewriter.inline, body), [b.counter(start, stop)])
        index = start + number * lanes + np.arange(lanes)
        results = b.emit("lanes", [mask, index], [Type(type.dtype, (lanes,)) for type in types], [region])
        is_own = ops.eq(np.arange(_TURNS, dtype=np.int32), ops.cast(number, to=np.int32))
        leaves = map(partial(ops.select, mask), results, identities(reducers, types))
        return list(map(partial(ops.select, is_own), map(_fold, reducers, leaves), subtrees))

    empty = identities(reducers, [Type(type.dtype, (_TURNS,)) for type in types])
    return list(map(_fold, reducers, b.count(0, (count + (lanes - 1)) // lanes, empty, turn)))


def _fold(reducer: str, lanes: Value) -> Value:
    """The tree of a power of two of lanes."""
    while lanes.shape[0] > 2:
        lanes = ops.PRIMITIVES[reducer](lanes[0::2], lanes[1::2])
    result: Value = ops.PRIMITIVES[reducer](lanes[0], lanes[1])
    return result
