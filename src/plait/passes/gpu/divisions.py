"""Divide by what is the same in a whole grid with a multiplication, whose factor the host works out.

A GPU has no integer division, and every thread cuts its number into digits.
"""

from collections.abc import Sequence
from functools import partial

from plait import ops
from plait.ir import Function, Op, Value
from plait.ops import INT64, UINT32, Vector
from plait.passes.gpu.grids import GridRewriter
from plait.passes.gpu.threads import bits_for, clamp

_LIMIT = 2**31
"""Below it, the factor's rounding error stays under one over the divisor, and its product fits an int64."""


def prepare_divisions(function: Function) -> Function:
    return _Preparer().run(function)


class _Preparer(GridRewriter):
    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        b = self.b
        if op.name in ("floordiv", "mod") and operands[0].dtype == INT64:
            x, y = operands
            if self.is_threads(x) and not self.is_threads(y) and y.constant is None:
                quotient = b.remember(("quotient", x, y), partial(self.quotient, x, y))
                (result,) = self.copy(op, operands)
                quick = quotient if op.name == "floordiv" else ops.select(ops.eq(y, 0), 0, x - quotient * y)
                return [b.assume(quick, *b.facts.interval(result))]
        return self.copy(op, operands)

    def quotient(self, x: Value, y: Value) -> Value:
        b, divisor = self.b, clamp(self.b, y, 1, _LIMIT)
        shift = 31 + bits_for(b, divisor)
        factor = clamp(b, ((1 << shift) - 1) // divisor + 1, 0, 2**32 - 1)

        def quickly() -> list[Value]:
            (product,) = b.emit("product", [ops.cast(value, to=UINT32) for value in (x, factor)], [x.type])
            most = min(b.facts.interval(x).high, _LIMIT - 1)
            return [b.assume(b.assume(product, 0, 2**63 - 1) >> shift, 0, most)]

        return b.when((x >= 0) & (x < _LIMIT) & (y > 0), quickly, lambda: [x // y], likely=True)[0]
