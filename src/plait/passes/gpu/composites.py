"""Replace each composite by its definition. A thread has no lanes, so that is plain inlining.

Assumes 0-D values. Guarantees that no composite is left.
"""

from collections.abc import Sequence

from plait.ir import Function, Op, Value
from plait.ir.composites import definition
from plait.ir.operations import Composite
from plait.passes.core.rewrite import Rewriter


def expand_composites(function: Function) -> Function:
    return _Expander().run(function) if function.body.find(Composite) else function


class _Expander(Rewriter):
    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        return self.inline(definition(op), *operands) if isinstance(op, Composite) else self.copy(op, operands)
