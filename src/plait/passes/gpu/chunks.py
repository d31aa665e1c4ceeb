"""Cut each outermost reduction in two: a loop over chunks, which blocks share, and a small one over their results.

A chunk is one index on some axes, an aligned power of two on the next, and all of those that are reduced before it.
So it is a subtree of the even-odd tree, and the chunks' results lie in a box whose tree is the rest.

Assumes unrolled IR. Guarantees that an outermost loop has results only if it is marked `small`.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from plait import ops
from plait.ir import FieldParam, Function, Op, Type, Value, types_of
from plait.ops import INT64, Vector
from plait.passes.core.folder import Body
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.views import Views, load, store
from plait.passes.gpu.nests import Survey
from plait.passes.gpu.threads import BLOCK, VECTOR_BYTES, ceiling, clamp, power_of_two
from plait.passes.gpu.workspace import Place, find
from plait.passes.planning.plan import limited
from plait.passes.planning.tasks import saturated_product, work_of

MOST_CHUNKS = 4096
"""A few for each block that a large GPU runs at once, and few enough for one block to combine."""
RESULT_BYTES = 8 * MOST_CHUNKS
"""The scratch that each result of a loop takes."""

_CHUNK_WORK = 2**15


def cut_reductions(function: Function) -> Function:
    is_needed = any(op.name == "parallel" and op.results for op in function.body.walk())
    return _Cutter(function).run(function) if is_needed else function


class _Cutter(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function, self.survey, self.views = function, Survey(function), Views(self.b, function)
        self.is_inside = False

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if op.name != "parallel" or self.is_inside:
            return self.copy(op, operands)
        self.is_inside = True
        results = self.cut(op, operands) if op.results else self.copy(op, operands)
        self.is_inside = False
        return results

    def cut(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        b, rank, bounds = self.b, len(operands) // 2, [limited(self.b, bound) for bound in operands]
        starts, stops = bounds[:rank], bounds[rank:]
        counts = [b.value(ops.maximum(stop - start, 0)) for start, stop in zip(starts, stops, strict=True)]
        sides = self.sides(op, counts)
        chunks = [b.assume(ceiling(b, count, side), 0, MOST_CHUNKS) for count, side in zip(counts, sides, strict=True)]
        strides = [reduce(ops.mul, chunks[axis + 1 :], b.value(1)) for axis in range(rank)]
        scratch = find(b, self.function, Place.SCRATCH)
        views = [
            self.views.bind("partial results", result.dtype, scratch + slot * RESULT_BYTES, strides)
            for slot, result in enumerate(op.results)
        ]

        def chunk(*place: Value) -> None:
            lows = [start + _times(at, side) for start, at, side in zip(starts, place, sides, strict=True)]
            highs = [ops.minimum(low + side, stop) for low, side, stop in zip(lows, sides, stops, strict=True)]
            region = b.nest(
                "loop", types_of(place), partial(self.inline, op.regions[0]), list(map(b.counter, starts, stops))
            )
            results = b.emit("parallel", [*lows, *highs], types_of(op.results), [region], **op.attrs)
            for view, result in zip(views, results, strict=True):
                store(b, view, place, result)

        self.loop(chunks, chunk, reducers=(), chunks=True)
        b.site = None
        return self.loop(chunks, partial(self.fetch, views), reducers=op.attrs["reducers"], small=True)

    def sides(self, op: Op, counts: Sequence[Value]) -> list[Value]:
        """Of a chunk. Short axes of a constant length, which are reduced first, are always whole."""
        b, sides, axes = self.b, list(counts), self.survey.reduction_axes(op)
        has_threads = self.survey.takes_threads(op)
        cells = ops.maximum(
            _CHUNK_WORK // ops.maximum(work_of(b, op.regions[0], self.new), 1), BLOCK if has_threads else 1
        )
        budget = clamp(b, saturated_product(b, counts) // cells, 1, MOST_CHUNKS)
        while len(axes) > 1 and 0 < (b.facts.number(counts[axes[0]]) or 0) <= VECTOR_BYTES:
            axes.pop(0)
        for axis in reversed(axes):
            least = VECTOR_BYTES if has_threads and axis == axes[0] else 1  # so that a chunk starts at a whole vector
            sides[axis] = power_of_two(b, ceiling(b, counts[axis], budget * least)) * least
            budget = b.assume(ops.select(sides[axis] > 1, 1, budget // ops.maximum(counts[axis], 1)), 1, MOST_CHUNKS)
        return sides

    def loop(self, counts: Sequence[Value], body: Body, **attrs: Any) -> Sequence[Value]:
        b, zeros = self.b, [self.b.value(0)] * len(counts)
        region = b.nest("loop", [Type(INT64)] * len(counts), body, list(map(b.counter, zeros, counts)))
        return b.emit("parallel", [*zeros, *counts], types_of(region.results), [region], field=None, **attrs)

    def fetch(self, views: Sequence[FieldParam], *place: Value) -> list[Value]:
        return [load(self.b, view, place) for view in views]


def _times(count: Value, side: Value) -> Value:
    """The product, with a constant factor of the side outermost, where linear forms can see it."""
    factors = side.op.operands if side.op and side.op.name == "mul" else (side,)
    product: Value = reduce(ops.mul, factors, count)
    return product
