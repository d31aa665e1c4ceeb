"""Give the threads to a `range` loop around parallel loops, if no iteration of it depends on another.

NumPy code has such a loop wherever it works on a row or a column at a time. One launch then replaces many short ones,
and `fission` can give the outer loop the lanes too.

Assumes scalarised IR. The serial loop stays, for calls in which iterations do meet or are too few for the threads.
"""

from collections.abc import Iterator, Sequence
from functools import partial

from plait.analysis import cost
from plait.analysis.dependence import Condition, carried_dependences
from plait.analysis.nests import Nest
from plait.ir import Function, Op, Region, Type, Value
from plait.ir.operations import Allocate, For, Parallel
from plait.ops import INT64, Vector
from plait.passes.core.options import Report
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Cpu
from plait.passes.schedule.plan import LOOP_LIMIT
from plait.passes.transforms.independence import are_independent, is_usual, may_move


def parallelise_outer_loops(function: Function, report: Report) -> Function:
    chosen = dict(_choose(function.body, ()))
    return _Paralleliser(chosen, report).run(function) if chosen else function


def _choose(region: Region, around: tuple[For, ...]) -> Iterator[tuple[Op, tuple[Nest, Condition]]]:
    for op in region.ops:
        if isinstance(op, Parallel) or not any(inner.find(Parallel) for inner in op.regions):
            continue
        if (
            isinstance(op, For)
            and not op.results
            and op.most >= Cpu.shortest_range
            and all(map(may_move, op.body.walk()))
        ):
            nest = Nest(op, around=around)
            for private in op.body.find(Allocate):
                nest.accesses.pop(private.array, None)
            if not is_usual(dependent := carried_dependences(nest)[0]):
                yield op, (nest, dependent)
                continue
        for inner in op.regions:
            yield from _choose(inner, (*around, op) if isinstance(op, For) else around)


class _Paralleliser(Rewriter):
    def __init__(self, chosen: dict[Op, tuple[Nest, Condition]], report: Report) -> None:
        super().__init__()
        self.chosen, self.report = chosen, report

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if op not in self.chosen:
            return self.copy(op, operands)
        b, (nest, dependent), (start, stop) = self.b, self.chosen[op], operands
        self.report.add(op.site, "its iterations are independent, so it takes the threads from the loops inside it")
        work = cost.saturated_product(b, [stop - start, cost.work(b, op.body, self.new)])
        (tasks,) = b.emit("share", [work], [Type(INT64)], most=Cpu.rows_a_thread)
        may = are_independent(self, nest, dependent) & (start >= -LOOP_LIMIT) & (stop <= LOOP_LIMIT)
        may &= (stop - start >= tasks) | (tasks <= 1)
        at_once = partial(b.parallel, [start], [stop], partial(self.inline, op.body))
        return b.when(may, at_once, partial(self.copy, op, operands), likely=True)
