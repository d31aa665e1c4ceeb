"""What must hold for the iterations of a serial loop to run in another order."""

from plait.analysis.constraints import ONE
from plait.analysis.dependence import LONG_LOOP, Condition, evaluate
from plait.analysis.nests import Nest
from plait.ir import Buffer, Op, Value
from plait.ir.operations import Access, Allocate, Check, If, Load, Loop, Parallel, Store
from plait.passes.core.rewrite import Rewriter
from plait.passes.memory.overlap import are_apart, fields_in


def may_move(op: Op) -> bool:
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


def is_usual(condition: Condition) -> bool:
    """Whether it holds where all the extents and other integers in it are alike, and large."""
    return any(
        all(sum(factor * (1 if each == ONE else LONG_LOOP) for each, factor in row.items()) >= 0 for row in case)
        for case in condition
    )


def are_independent(rewriter: Rewriter, nest: Nest, dependent: Condition) -> Value:
    """Before an old loop: that its arrays do not overlap, and that the condition for a dependence fails."""
    b, body = rewriter.b, nest.loop.body
    own = body.own_values()
    written, used = (
        rewriter.buffers(each for each in fields_in(body, kind) if each not in own) for kind in (Store, Access)
    )
    is_dependent = evaluate(b, nest, dependent, rewriter.new.__getitem__, otherwise=True)
    return b.value(are_apart(b, written, used, may_interleave=True) & ~is_dependent)
