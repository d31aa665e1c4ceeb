"""Reorder the float arithmetic of a kernel that has `fastmath`, where that shortens its loops.

    x / h                    becomes a product if the loop around does not change `h`
    (last + a[i]) + b[i]     becomes `(a[i] + b[i]) + last`, so that an iteration waits for one sum of the one before

Assumes unrolled IR. The math functions are still composites, so they keep their own order.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce

from plait import ops
from plait.analysis.divergence import varying_values
from plait.ir import Function, Op, Region, Value
from plait.ir.operations import Loop, Parallel
from plait.ops import Vector, kind
from plait.passes.core.rewrite import Rewriter

_LONGEST = 16
"""Of a chain of sums that is reordered."""


def reassociate(function: Function) -> Function:
    return _Reassociator(function.body).run(function) if function.fastmath else function


class _Reassociator(Rewriter):
    def __init__(self, body: Region) -> None:
        super().__init__()
        self.uses = Counter(value for op in body.walk() for value in op.operands)
        self.uses.update(value for region in body.all_regions() for value in region.results)
        self.level = -1
        """The depth of the region around the innermost loop."""
        self.late: set[Value] = set()
        """What waits for that loop's last iteration."""

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if isinstance(op, Loop | Parallel):
            outer = self.level, self.late
            self.level = self.b.level
            self.late = varying_values(op.body, op.carried) if isinstance(op, Loop) else set()
            results = self.copy(op, operands)
            self.level, self.late = outer
            return results
        if op.name == "div" and self.b.depth(operands[1]) <= self.level < self.b.depth(operands[0]):
            return [operands[0] * (1 / operands[1])] if op.results[0].dtype.itemsize >= 4 else self.copy(op, operands)
        if op.name in ("add", "sub") and op.results[0] in self.late and kind(op.results[0].dtype) == "f":
            terms = list(self.terms(op, 1, _LONGEST))
            late = [term for term in terms if term[1] in self.late]
            if len(late) == 1 and len(terms) > 2 and not any(late[0][1] is operand for operand in op.operands):
                ordered = sorted(terms, key=lambda term: term[1] in self.late)
                return [reduce(ops.add, (self.new[x] if sign > 0 else -self.new[x] for sign, x in ordered))]
        return self.copy(op, operands)

    def terms(self, total: Op, sign: int, depth: int) -> Iterator[tuple[int, Value]]:
        """Those of a sum and of the sums that only it uses, each with its sign."""
        for own, value in zip((sign, sign if total.name == "add" else -sign), total.operands, strict=True):
            if depth and value.op and value.op.name in ("add", "sub") and self.uses[value] == 1 and value in self.late:
                yield from self.terms(value.op, own, depth - 1)
            else:
                yield own, value
