"""Give the threads to a `range` loop around parallel loops, if no iteration of it depends on another.

NumPy code has such a loop wherever it works on a row or a column at a time. One launch then replaces many short ones,
and `fission` can give the outer loop the lanes too.

Assumes scalarised IR. The serial loop stays, for calls in which iterations do meet or are too few for the threads.
"""

from collections.abc import Iterator, Sequence
from functools import partial

from plait.analysis import cost
from plait.analysis.constraints import ONE
from plait.analysis.dependence import LONG_LOOP, Condition, carried_dependences, evaluate
from plait.analysis.nests import Nest
from plait.ir import Buffer, Function, Op, Region, Type, Value
from plait.ir.operations import Access, Allocate, Check, For, If, Load, Loop, Parallel, Store
from plait.ops import INT64, Vector
from plait.passes.core.options import Report
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Cpu
from plait.passes.memory.overlap import are_apart, fields_in
from plait.passes.schedule.plan import LOOP_LIMIT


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
            and all(map(_may_move, op.body.walk()))
        ):
            nest = Nest(op, around=around)
            for private in op.body.find(Allocate):
                nest.accesses.pop(private.array, None)
            if not _is_usual(dependent := carried_dependences(nest)[0]):
                yield op, (nest, dependent)
                continue
        for inner in op.regions:
            yield from _choose(inner, (*around, op) if isinstance(op, For) else around)


def _is_usual(condition: Condition) -> bool:
    """Whether it holds where all the extents and other integers in it are alike, and large."""
    return any(
        all(sum(factor * (1 if each == ONE else LONG_LOOP) for each, factor in row.items()) >= 0 for row in case)
        for case in condition
    )


def _may_move(op: Op) -> bool:
    """Whether only its cells could show in which iteration's turn it runs."""
    if isinstance(op, Load | Store):
        return not op.buffer.type.sparse
    if isinstance(op, Parallel):
        return not op.sparse
    if isinstance(op, Check):
        return op.unordered
    if any(isinstance(result, Buffer) for result in op.results):
        return isinstance(op, Allocate)
    return op.is_pure or isinstance(op, If | Loop)


class _Paralleliser(Rewriter):
    def __init__(self, chosen: dict[Op, tuple[Nest, Condition]], report: Report) -> None:
        super().__init__()
        self.chosen, self.report = chosen, report

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if op not in self.chosen:
            return self.copy(op, operands)
        b, (nest, dependent), (start, stop), own = self.b, self.chosen[op], operands, op.body.own_values()
        self.report.add(op.site, "its iterations are independent, so it takes the threads from the loops inside it")
        written, used = (
            self.buffers(each for each in fields_in(op.body, kind) if each not in own) for kind in (Store, Access)
        )
        work = cost.saturated_product(b, [stop - start, cost.work(b, op.body, self.new)])
        (tasks,) = b.emit("share", [work], [Type(INT64)], most=Cpu.rows_a_thread)
        may = are_apart(b, written, used, may_interleave=True) & (start >= -LOOP_LIMIT) & (stop <= LOOP_LIMIT)
        may &= ((stop - start >= tasks) | (tasks <= 1)) & ~evaluate(
            b, nest, dependent, self.new.__getitem__, otherwise=True
        )
        at_once = partial(b.parallel, [start], [stop], partial(self.inline, op.body))
        return b.when(may, at_once, partial(self.copy, op, operands), likely=True)
