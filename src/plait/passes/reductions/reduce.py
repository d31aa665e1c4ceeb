"""Give float sums and products the even-odd order, whatever the layout, the lanes and the threads.

The order belongs to the coordinates. So the body walks a tile in storage order as ever, and writes what each
iteration contributes at its logical place in scratch memory, which `even_odd` then folds. Along plain rows,
`subtrees` takes the first levels in registers.

Assumes planned loops. Guarantees that the reducers that are left give the same result in any order, and that no loop
has `kept` axes. The loops that deliver the results of those have no plan yet.
"""

from collections.abc import Sequence
from functools import partial, reduce

from plait import ops
from plait.ir import Function, Op, Value
from plait.ir.machine import Planned, Version
from plait.ir.operations import Loop, Parallel
from plait.ops import Vector
from plait.passes.core.options import Machine, Report
from plait.passes.core.rewrite import Rewriter
from plait.passes.reductions.reduce_blocks import reduce_blocks
from plait.passes.reductions.reduce_short import unless_short
from plait.passes.reductions.reduce_tiles import reduce_tiles
from plait.passes.reductions.reduction import Reduction
from plait.passes.routines.folds import EvenOdd


def order_reductions(function: Function, machine: Machine, report: Report) -> Function:
    if not any(_ordered(op, function) for op in function.body.walk()):
        return function
    return _Orderer(function, machine, report).run(function)


def _ordered(op: Op, function: Function) -> list[int]:
    """The results of a parallel loop that depend on the order, or that are wanted for each of its leading indices."""
    if not isinstance(op, Parallel):
        return []
    return list(range(len(op.results))) if op.kept else op.ordered_results(fastmath=function.fastmath)


class _Orderer(Rewriter):
    def __init__(self, function: Function, machine: Machine, report: Report) -> None:
        super().__init__()
        self.function, self.machine, self.report = function, machine, report
        self.is_repeated = isinstance(function, Version)
        """Whether a loop may lie around it."""
        self.depth = self.serial_depth = 0

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if not isinstance(op, Planned):
            self.serial_depth += isinstance(op, Loop)
            copied = self.copy(op, operands)
            self.serial_depth -= isinstance(op, Loop)
            return copied
        outer = self.machine
        self.depth, self.machine = self.depth + 1, outer.for_loop(op)
        results = self.order(op, operands) if _ordered(op, self.function) else self.copy(op, operands)
        self.depth, self.machine = self.depth - 1, outer
        return results

    def order(self, op: Planned, operands: list[Value]) -> Sequence[Value]:
        self.report.add(op.site, "reduction: in the even-odd order, through a tile of scratch memory")
        groups: dict[EvenOdd, list[int]] = {}
        for slot in _ordered(op, self.function):
            tree = EvenOdd(op.reducers[slot], op.results[slot].dtype, self.machine)
            groups.setdefault(tree, []).append(slot)
        loop = Reduction(self, op.on(operands), groups, is_nested=self.depth > 1)
        in_tiles = partial(reduce_tiles, loop)
        dense = (
            partial(unless_short, loop, in_tiles)
            if self.is_repeated or self.depth + self.serial_depth > 1
            else in_tiles
        )
        run = partial(reduce_blocks, loop, op.sparse) if op.sparse else dense
        is_filled = reduce(ops.and_, map(ops.lt, loop.starts, loop.stops))
        return self.b.when(is_filled, run, loop.nothing)
