"""Cut each outermost reduction in two: a loop over chunks, which blocks share, and a small one over their results.

Assumes unrolled IR. Guarantees that an outermost loop has results only if it is marked `small`.
"""

from collections.abc import Callable, Sequence
from functools import reduce

from plait import ops
from plait.analysis import cost
from plait.ir import Function, Op, Value
from plait.ir.operations import Parallel, outermost_loops
from plait.ops import Vector
from plait.passes.core.buffers import load, store, view
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Gpu
from plait.passes.gpu.chunks import MOST_CHUNKS, Chunks, over
from plait.passes.gpu.nests import Survey
from plait.passes.gpu.threads import BLOCK
from plait.passes.gpu.workspace import Place, find

RESULT_BYTES = 8 * MOST_CHUNKS
"""The scratch that each result of a loop takes."""


def cut_reductions(function: Function) -> Function:
    loops: set[Op] = {loop for loop in outermost_loops(function.body) if loop.results}
    return _Cutter(function, loops).run(function) if loops else function


class _Cutter(Rewriter):
    def __init__(self, function: Function, loops: set[Op]) -> None:
        super().__init__()
        self.function, self.loops = function, loops
        self.survey = Survey(function)

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if not isinstance(op, Parallel) or op not in self.loops:
            return self.copy(op, operands)
        b, work = self.b, ops.maximum(cost.work(self.b, op.body, self.new), 1)
        cells = ops.maximum(Gpu.chunk_work // work, BLOCK if self.survey.takes_threads(op) else 1)
        chunks, scratch = Chunks(self, self.survey, op, operands, cells), find(b, self.function, Place.SCRATCH)
        strides = [reduce(ops.mul, chunks.counts[axis + 1 :], b.value(1)) for axis in range(len(chunks.counts))]
        views = [
            view(b, self.function.fields[-1], result.dtype, strides, scratch + slot * RESULT_BYTES)
            for slot, result in enumerate(op.results)
        ]

        def keep(place: Sequence[Value], run: Callable[[], Sequence[Value]]) -> None:
            for partials, result in zip(views, run(), strict=True):
                store(b, partials, place, result)

        def fetch(*place: Value) -> list[Value]:
            return [load(b, partials, place) for partials in views]

        chunks.each(keep)
        return over(b, chunks.counts, fetch, reducers=op.reducers, small=True)
