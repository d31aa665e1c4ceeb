"""Compute a thread's int64 values in 32 bits wherever that gives the same result. A GPU's registers have no more.

Assumes legal IR.
"""

from collections.abc import Sequence

from plait.ir import Function, Op, Value
from plait.ops import INT64, UINT64, Vector
from plait.passes.values.narrow import Narrower


def narrow_scalars(function: Function) -> Function:
    return _Narrower().run(function)


class _Narrower(Narrower):
    def __init__(self) -> None:
        super().__init__(set())
        self.host: int | None = None
        """The depth of the region around the open grid."""

    def is_wide(self, value: Value) -> bool:
        is_threads = self.host is not None and self.b.depth(value) > self.host
        return is_threads and value.dtype in (INT64, UINT64) and not value.shape

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if op.name != "grid":
            return self.copy(op, operands) if op.regions else super().rewrite(op, operands)
        self.host = self.b.level
        self.copy(op, operands)
        self.host = None
        return []

    def relative(self, x: Value, y: Value) -> list[Vector]:
        return [x, y]
