"""Turn each loop over a sparse field into one over the rows of its list of blocks and the cells of a block.

Assumes that every cell of an active block counts as active. Guarantees that no loop is over a sparse field, and that
a write to the cell that such a loop visits is known to be `active`.
"""

from collections.abc import Sequence
from functools import partial, reduce

from plait import ops
from plait.errors import CompileError
from plait.ir import Buffer, Function, Op, Value, faults, types_of
from plait.ir.operations import Access, Load, Parallel
from plait.ops import Vector
from plait.passes.core.buffers import load
from plait.passes.core.options import Report
from plait.passes.core.parts import is_own_cell
from plait.passes.core.rewrite import Rewriter
from plait.passes.gpu.block_sums import BlockSums
from plait.passes.gpu.trees import GpuTree
from plait.passes.routines.trees import growing_trees
from plait.passes.schedule.tasks import identities


def list_blocks(function: Function, report: Report) -> Function:
    return (
        _Lister(function, report).run(function)
        if any(loop.sparse for loop in function.body.find(Parallel))
        else function
    )


class _Lister(Rewriter):
    def __init__(self, function: Function, report: Report) -> None:
        super().__init__()
        self.function, self.report = function, report
        loops = [loop for loop in function.body.find(Parallel) if loop.sparse]
        self.own = {op for loop in loops for op in loop.body.find(Access) if is_own_cell(op, loop)}
        self.lists: dict[int | None, tuple[Buffer, Value]] | None = None
        """Inside an outermost loop: the blocks of each tree that it lists, as they were when it began."""

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if op in self.own and not isinstance(op, Load):
            return self.copy(op, operands, active=True)
        if not isinstance(op, Parallel):
            return self.copy(op, operands)
        if self.lists is not None:
            return self.loop(op, operands)
        self.refuse_moving_lists(op)
        fields = {field.tree: field for each in op.walk() if isinstance(each, Parallel) and (field := each.sparse)}
        self.lists = {tree: GpuTree(self.b, field).blocks() for tree, field in fields.items()}
        results = self.loop(op, operands)
        self.lists = None
        return results

    def refuse_moving_lists(self, outermost: Parallel) -> None:
        growing = growing_trees(outermost.body, self.own)
        for loop in outermost.body.find(Parallel):
            if loop.sparse and loop.sparse.tree in growing:
                message = (
                    f"on a GPU, a loop over `{loop.sparse.name}` cannot be in a parallel loop that activates its cells"
                )
                raise CompileError(faults.report(message, loop.site, "Make the outer loop a `range` loop."))

    def loop(self, op: Parallel, bounds: Sequence[Value]) -> Sequence[Value]:
        if not op.sparse:
            return self.copy(op, bounds)
        assert self.lists
        b, (blocks, count), sides = self.b, self.lists[op.sparse.tree], op.sparse.type.block_shape
        self.report.add(
            op.site, f"over the active blocks of `{op.sparse.name}`, which the GPU lists when they have changed"
        )
        visit = partial(self.visit, op, bounds)
        if op.ordered_results(fastmath=self.function.fastmath):
            return BlockSums(b, self.function.fields[-1], op, blocks, count).run(visit)

        def cell(row: Value, *place: Value) -> Sequence[Value]:
            return visit([load(b, blocks, [row, axis]) * side + place[axis] for axis, side in enumerate(sides)])

        return b.parallel([0] * (1 + op.rank), [count, *sides], cell, reducers=op.reducers, exact=op.exact)

    def visit(self, op: Parallel, bounds: Sequence[Value], position: Sequence[Value]) -> Sequence[Value]:
        """Run the body at a position from the origin. A block may stick out of the field, or lie beyond a view."""
        b, starts, stops = self.b, bounds[: op.rank], bounds[op.rank :]
        index = [start + at for start, at in zip(starts, position, strict=True)]

        def inside() -> Sequence[Value]:
            known = zip(index, starts, stops, strict=True)
            return self.inline(op.body, *(b.assume(at, *b.counter(start, stop)) for at, start, stop in known))

        is_inside = reduce(ops.and_, map(ops.lt, index, stops))
        return b.when(is_inside, inside, partial(identities, op.reducers, types_of(op.results)))
