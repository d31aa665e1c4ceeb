"""Cut each outermost reduction in two: a loop over chunks, which blocks share, and a small one over their results.

Assumes unrolled IR. Guarantees that an outermost loop has results only if it is marked `small`.
"""

from collections.abc import Callable, Sequence
from functools import reduce

from plait import ops
from plait.ir import Function, Op, Value
from plait.ops import Vector
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.views import Views, load, store
from plait.passes.gpu.chunks import MOST_CHUNKS, Chunks, over
from plait.passes.gpu.nests import Survey, outermost_loops
from plait.passes.gpu.threads import BLOCK
from plait.passes.gpu.workspace import Place, find
from plait.passes.schedule.tasks import work_of

RESULT_BYTES = 8 * MOST_CHUNKS
"""The scratch that each result of a loop takes."""

_CHUNK_WORK = 2**15


def cut_reductions(function: Function) -> Function:
    loops = {loop for loop in outermost_loops(function.body) if loop.results}
    return _Cutter(function, loops).run(function) if loops else function


class _Cutter(Rewriter):
    def __init__(self, function: Function, loops: set[Op]) -> None:
        super().__init__()
        self.function, self.loops = function, loops
        self.survey, self.views = Survey(function), Views(self.b, function)

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if op not in self.loops:
            return self.copy(op, operands)
        b, work = self.b, ops.maximum(work_of(self.b, op.regions[0], self.new), 1)
        cells = ops.maximum(_CHUNK_WORK // work, BLOCK if self.survey.takes_threads(op) else 1)
        chunks, scratch = Chunks(self, self.survey, op, operands, cells), find(b, self.function, Place.SCRATCH)
        strides = [reduce(ops.mul, chunks.counts[axis + 1 :], b.value(1)) for axis in range(len(chunks.counts))]
        views = [
            self.views.bind("partial results", result.dtype, scratch + slot * RESULT_BYTES, strides)
            for slot, result in enumerate(op.results)
        ]

        def keep(place: Sequence[Value], run: Callable[[], Sequence[Value]]) -> None:
            for view, result in zip(views, run(), strict=True):
                store(b, view, place, result)

        def fetch(*place: Value) -> list[Value]:
            return [load(b, view, place) for view in views]

        chunks.each(keep)
        return over(b, chunks.counts, fetch, reducers=op.attrs["reducers"], small=True)
