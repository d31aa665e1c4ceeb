"""The frame of a pass that treats the code inside a grid otherwise than the host's."""

from collections.abc import Sequence
from typing import Any

from plait.ir import Op, Value
from plait.ir.machine import Grid
from plait.passes.core.rewrite import Rewriter


class GridRewriter(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.grid: Grid | None = None
        """The old grid that is open."""
        self._host = 0

    def copy(self, op: Op, operands: Sequence[Value], **changes: Any) -> Sequence[Value]:
        if not isinstance(op, Grid):
            return super().copy(op, operands, **changes)
        self.grid, self._host = op, self.b.level
        results = super().copy(op, operands, **changes)
        self.grid = None
        return results

    def is_threads(self, value: Value) -> bool:
        """Whether each thread of the open grid computes a new value, rather than the host for all."""
        return self.grid is not None and self.b.depth(value) > self._host
