"""Cut the box of a loop into chunks, each of which one block takes.

A chunk is one index on some axes, an aligned power of two on the next, and all of those that are reduced before it.
So it is a subtree of the even-odd tree, and the chunks lie in a box whose tree is the rest.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from plait import ops
from plait.analysis.cost import saturated_product
from plait.ir import Value, types_of
from plait.ir.operations import Parallel
from plait.ops import Vector
from plait.passes.core.folder import Body, Folder
from plait.passes.core.rewrite import Rewriter
from plait.passes.gpu.nests import Survey
from plait.passes.gpu.threads import VECTOR_BYTES, ceiling, clamp, power_of_two
from plait.passes.schedule.plan import limited

MOST_CHUNKS = 4096
"""A few for each block that a large GPU runs at once, and few enough for one block to combine."""


class Chunks:
    def __init__(
        self, rewriter: Rewriter, survey: Survey, loop: Parallel, bounds: Sequence[Value], cells: Vector
    ) -> None:
        """A chunk has about so many `cells`, or more. Short axes of a constant length that come first stay whole."""
        self.rewriter, self.b, self.loop = rewriter, (b := rewriter.b), loop
        bounds, axes = [limited(b, bound) for bound in bounds], survey.reduction_axes(loop)
        self.starts, self.stops = bounds[: len(axes)], bounds[len(axes) :]
        lengths = [b.value(ops.maximum(stop - start, 0)) for start, stop in zip(self.starts, self.stops, strict=True)]
        self.sides, budget = list(lengths), clamp(b, saturated_product(b, lengths) // cells, 1, MOST_CHUNKS)
        while len(axes) > 1 and 0 < (b.facts.number(lengths[axes[0]]) or 0) <= VECTOR_BYTES:
            axes.pop(0)
        for axis in reversed(axes):
            unit = VECTOR_BYTES if axis == axes[0] and survey.takes_threads(loop) else 1  # to start at a whole vector
            side = self.sides[axis] = power_of_two(b, ceiling(b, lengths[axis], budget * unit)) * unit
            budget = clamp(b, ops.select(side > 1, 1, budget // ops.maximum(lengths[axis], 1)), 1, MOST_CHUNKS)
        self.counts = [clamp(b, ceiling(b, *pair), 0, MOST_CHUNKS) for pair in zip(lengths, self.sides, strict=True)]

    def each(self, body: Callable[[Sequence[Value], Callable[[], Sequence[Value]]], None]) -> None:
        """Emit a loop of `body(place, run)`, where `run()` emits the loop over that chunk and gives its results."""
        over(self.b, self.counts, lambda *place: body(place, partial(self.run, place)), chunks=True)

    def run(self, place: Sequence[Value]) -> Sequence[Value]:
        b, loop = self.b, self.loop
        lows = [start + _times(at, side) for start, at, side in zip(self.starts, place, self.sides, strict=True)]
        highs = [ops.minimum(low + side, stop) for low, side, stop in zip(lows, self.sides, self.stops, strict=True)]
        b.site, body = loop.site, self.rewriter.loop_body([*self.starts, *self.stops], loop.body)
        return b.emit("parallel", [*lows, *highs], types_of(loop.results), [body], **loop.attrs)


def over(b: Folder, counts: Sequence[Value], body: Body, **attrs: Any) -> Sequence[Value]:
    """Emit a parallel loop from 0 that is none of the user's."""
    site, b.site = b.site, None
    results = b.parallel([0] * len(counts), counts, body, **attrs)
    b.site = site
    return results


def _times(count: Value, side: Value) -> Value:
    """The product, with a constant factor of the side outermost, where linear forms can see it."""
    factors = side.op.operands if side.op and side.op.name == "mul" else (side,)
    product: Value = reduce(ops.mul, factors, count)
    return product
