"""Compute a thread's int64 values in 32 bits wherever that gives the same result. A GPU's registers have no more.

Assumes legal IR. Also orders 8- and 16-bit integers in 32 bits: for sm_90, NVIDIA's assembler of CUDA 13.0 fuses a
16-bit `min` with a test of its result into one instruction, whose predicate is wrong.
"""

from collections.abc import Sequence

from plait import ops
from plait.analysis.ranges import limits
from plait.ir import Function, Op, Value
from plait.ops import INT32, INT64, UINT32, UINT64, Vector
from plait.passes.gpu.grids import GridRewriter
from plait.passes.values.narrow import Narrower

_ORDERING = ("minimum", "maximum", "lt", "le")


def narrow_scalars(function: Function) -> Function:
    return _Narrower().run(function)


class _Narrower(GridRewriter, Narrower):
    def wants(self, op: Op) -> bool:
        return op.name in ops.PRIMITIVES

    def is_wide(self, value: Value) -> bool:
        return self.is_threads(value) and value.dtype in (INT64, UINT64) and not value.shape

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if op.name in _ORDERING and operands[0].dtype.kind in "iu" and operands[0].dtype.itemsize < 4:
            wide = ops.PRIMITIVES[op.name](*(ops.cast(operand, to=INT32) for operand in operands))
            return [ops.cast(wide, to=op.results[0].dtype)]
        return self.copy(op, operands) if op.regions else super().rewrite(op, operands)

    def relative(self, x: Value, y: Value) -> list[Vector]:
        """`0 <= index < extent` is one comparison without signs, in which a negative index loses at any width."""
        if x.dtype == UINT64 and x.op and x.op.name in ("cast", "bitcast") and self.fits(y):
            (index,) = x.op.operands
            if index.dtype.kind == "i" and self.b.facts.interval(index).within(limits(INT32)):
                return [ops.cast(self.low(value), to=UINT32) for value in (index, y)]
        return [x, y]
