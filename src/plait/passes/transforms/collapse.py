"""Walk packed rows as one long row, in a loop that touches only its own cell of each field.

Rows of 6 or 10 cells would otherwise leave lanes idle, and each have a masked end. Whether the rows are packed is
known only at run time, so it is the loop's bounds that change: the slower axis gets length 1, and the faster one runs
on past its extent.

Assumes unrolled IR. Such accesses are checked once for the whole box, and marked proved.
"""

from collections.abc import Sequence
from functools import reduce

from plait import ops
from plait.ir import Function, Op, Value, types_of
from plait.ir.operations import Access, Load, Parallel, Scatter, Store
from plait.ops import Vector
from plait.passes.core.rewrite import Rewriter
from plait.passes.memory.addressing import bounds_of, stride_of


def collapse(function: Function) -> Function:
    return _Collapser().run(function) if any(map(_own_accesses, function.body.walk())) else function


def _own_accesses(loop: Op) -> list[Access]:
    """The accesses at a loop's index, if that has no other use and their fields lie in one order. Else none."""
    if not isinstance(loop, Parallel) or not loop.vectorised or loop.sparse or loop.kept:
        return []
    body = loop.body
    if len(body.args) < 2 or loop.ordered_results(fastmath=False):
        return []
    index, own = set(body.args), list[Access]()
    for op in body.walk():
        uses = [*op.operands, *(result for region in op.regions for result in region.results)]
        if isinstance(op, (Load, Store)) and op.index == body.args and op.buffer.type.is_strided:
            own.append(op)
            uses = uses[:3]
        if not index.isdisjoint(uses) or isinstance(op, Scatter):
            return []
    types = [op.buffer.type for op in own]
    orders = {tuple(digit.axis for digit in type.block.digits) for type in types}
    is_packable = len(orders) == 1 and all(t.block.digits[0].stride == 1 and t.boundary == "error" for t in types)
    return own if is_packable and index.isdisjoint(body.results) else []


class _Collapser(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.proved: Sequence[Op] = ()

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if isinstance(op, Access) and op in self.proved:
            return self.copy(op, operands, proved=frozenset(range(len(op.index))))
        if not (own := _own_accesses(op)) or not all(access.buffer.is_array for access in own):
            return self.copy(op, operands)
        b, rank = self.b, len(operands) // 2
        starts, stops = operands[:rank], operands[rank:]
        fields = list(dict.fromkeys(map(self.buffer, own)))
        is_inside = reduce(
            ops.and_,
            (
                (origin <= start) & (start <= stop) & (stop <= origin + extent)
                for field in fields
                for (origin, extent), start, stop in zip(bounds_of(b, field), starts, stops, strict=True)
            ),
        )

        def collapsed() -> Sequence[Value]:
            counts = [b.assume(stop - start, 0, 2**61) for start, stop in zip(starts, stops, strict=True)]
            fastest, is_packed = fields[0].type.block.digits[0].axis, b.value(True)
            for level in range(1, rank):
                axis = fields[0].type.block.digits[level].axis
                for field in fields:
                    is_packed &= ops.eq(stride_of(b, field, field.type.block.digits[level]), counts[fastest])
                counts[fastest] *= ops.select(is_packed, counts[axis], 1)
                counts[axis] = ops.select(is_packed, 1, counts[axis])
            self.proved = own
            results = self.copy(op, [*starts, *map(ops.add, starts, counts)], field=None)
            self.proved = ()
            return results

        def failing() -> Sequence[Value]:
            """Unless a branch avoids it, this loop goes out of bounds; so it gets no lanes, and no remark."""
            region = self.loop_body(operands, op.body)
            b.site = None
            return b.emit("parallel", operands, types_of(op.results), [region], **{**op.attrs, "vectorised": False})

        is_inside = all(access.is_proved for access in own) or is_inside
        return b.when(is_inside, collapsed, failing, likely=True)
