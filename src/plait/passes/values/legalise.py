"""Spell the total primitives in operations that a machine has, and that cannot trap.

Guarantees that `floordiv` and `mod` are by a constant power of two, that a shift's count is in range, and that a cast
from a float to an integer is either in range or marked `saturate`. A rare slow case is kept behind one test,
and a scalar is tested against a range in one comparison.
"""

from collections.abc import Callable, Sequence

import numpy as np

from plait import ops
from plait.analysis.ranges import Interval, limits
from plait.ir import Function, Op, Region, Type, Value
from plait.ops import FLOAT32, FLOAT64, INT32, DType, Vector
from plait.passes.core.identities import splat_of
from plait.passes.core.options import Machine
from plait.passes.core.peephole import Peephole


def legalise(function: Function, machine: Machine) -> Function:
    return _Legaliser(machine, _only_compared(function.body)).run(function)


def _only_compared(body: Region) -> set[Op]:
    """The minima and maxima of floats in which the sign of a zero cannot show."""
    extremes = [op for op in body.walk() if op.name in ("minimum", "maximum") and op.results[0].dtype.kind == "f"]
    if not extremes:
        return set()
    shown = {result for region in body.all_regions() for result in region.results}
    for op in reversed(list(body.walk())):
        passes_on = op.name in ("minimum", "maximum", "select")
        if op.name not in ("lt", "le", "eq", "ne") and not (passes_on and shown.isdisjoint(op.results)):
            shown.update(op.operands)
    return {op for op in extremes if shown.isdisjoint(op.results)}


class _Legaliser(Peephole):
    def __init__(self, machine: Machine, only_compared: set[Op]) -> None:
        super().__init__()
        self.machine, self.only_compared = machine, only_compared
        self.apart_from_nan: dict[Value, tuple[Value, Value]] = {}
        """For some minima and maxima, what they are unless they are NaN, and whether they are."""
        self.truncated: dict[Value, Value] = {}
        """The machine's remainder, for each that was given the sign of its divisor. One is 0 where the other is."""

    def wants(self, op: Op) -> bool:
        match op.name:
            case "floordiv" | "mod":
                divisor = op.operands[1].constant
                return divisor is None or bool(divisor.shape) or divisor <= 0 or int(divisor).bit_count() != 1
            case "cast" | "minimum" | "maximum":
                return "f" in (op.operands[0].dtype.kind, op.results[0].dtype.kind)
            case "and":
                return op.operands[0].op is not None and op.operands[0].op.name == "le"
        return op.name in ("shl", "shr", "mul_no_nan")

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        match op.name:
            case "floordiv" | "mod":
                return [self.divide(op.name, *operands)]
            case "eq" | "ne" if operands[0] in self.truncated and self.b.facts.number(operands[1]) == 0:
                return self.copy(op, [self.truncated[operands[0]], operands[1]])
            case "shl" | "shr":
                return [self.shift(op.name, *operands)]
            case "mul_no_nan":
                return [ops.select(ops.ne(operands[1], 0), ops.mul(*operands), operands[1])]
            case "cast":
                return [self.cast(operands[0], op.results[0].dtype)]
            case "minimum" | "maximum" if operands[0].dtype.kind == "f" and not self.machine.has_ieee_minimum:
                is_quick = op in self.only_compared and all(each.constant is None for each in operands)
                return [(self.without_signed_zeros if is_quick else _extreme)(op.name, *operands)]
            case "and" if not operands[0].shape and (within := self.within(*operands)) is not None:
                return [within]
        return self.copy(op, operands)

    def within(self, first: Value, second: Value) -> Vector:
        """`0 <= x and x < n` as one comparison without signs, or None if these are other conditions."""
        match first.op, second.op:
            case Op(name="le", operands=[zero, x]), Op(name="lt", operands=[y, n]) if x is y and x.dtype.kind == "i":
                if self.b.facts.number(zero) == 0 and self.b.facts.interval(n).low >= 0:
                    unsigned = np.dtype(f"u{x.dtype.itemsize}")
                    return ops.bitcast(x, to=unsigned) < ops.bitcast(n, to=unsigned)
        return None

    def without_signed_zeros(self, name: str, x: Value, y: Value) -> Vector:
        """One instruction. A tree of these, as in the test of a ray against a box, attends to NaN once, at its root."""
        (a, first), (c, second) = (self.apart_from_nan.get(each) or (each, ops.ne(each, each)) for each in (x, y))
        usual, has_nan = ops.select(a < c if name == "minimum" else c < a, a, c), first | second
        result = self.b.value(ops.select(has_nan, np.nan, usual))
        self.apart_from_nan[result] = usual, has_nan
        return result

    def raw(self, name: str, *operands: Vector) -> Value:
        values = self.b.values([ops.broadcast(operand, operands[0].shape) for operand in operands])
        return self.b.pure(name, values, values[0].type)

    def divide(self, name: str, x: Value, y: Value) -> Vector:
        facts = self.b.facts
        divisor = facts.number(y)
        if divisor and divisor > 0 and divisor & (divisor - 1) == 0:
            return self.raw(name, x, y)
        low, high = facts.interval(y)
        is_zero = ops.eq(y, 0)
        if facts.interval(x).low >= 0 and low >= 0:
            safe = ops.maximum(y, 1)
            quotient = self.quotient(x, safe)
            return x - quotient * safe if name == "mod" else ops.select(is_zero, 0, quotient)
        is_negation = ops.eq(y, -1)
        safe = ops.select(is_zero | is_negation, 1, y)
        quotient = self.quotient(x, safe)
        remainder = x - quotient * safe
        is_over = (
            remainder < 0 if low > 0 else remainder > 0 if high < 0 else ops.ne(remainder, 0) & ((remainder ^ y) < 0)
        )
        if name == "mod":
            floored, truncated = self.b.values([ops.select(is_over, remainder + y, remainder), remainder])
            self.truncated[floored] = truncated
            return floored
        return ops.select(is_zero, 0, ops.select(is_negation, -x, ops.select(is_over, quotient - 1, quotient)))

    def quotient(self, x: Value, y: Value) -> Value:
        """No machine divides integer lanes. Small ones divide exactly as floats, and LLVM multiplies for a constant."""
        if not x.shape:
            return self.raw("quotient", x, y)
        if x.dtype.itemsize == 8:
            return self.if_narrow([x, y], self.quotient, x.dtype, lambda: self.raw("quotient", x, y))
        if y.constant is not None:
            return self.raw("quotient", x, y)
        real = FLOAT64 if x.dtype.itemsize == 4 else FLOAT32
        return self.b.pure("cast", (ops.cast(x, to=real) / ops.cast(y, to=real),), x.type)

    def if_narrow(
        self, wide: Sequence[Value], quick: Callable[..., Value], dtype: DType, slow: Callable[[], Value]
    ) -> Value:
        """Work on the low halves of 64-bit lanes, if these are all that there is to them."""
        b, is_narrow = self.b, self.b.value(True)
        for value in wide:
            if not b.facts.interval(value).within(limits(INT32)):
                bias = 2**31 if value.dtype.kind == "i" else 0
                is_narrow &= ops.bitcast(value + bias, to=ops.UINT64) < 2**31 + bias

        def narrowly() -> list[Vector]:
            return [ops.cast(quick(*(ops.cast(value, to=INT32) for value in wide)), to=dtype)]

        return b.when(b.all(is_narrow), narrowly, lambda: [slow()], likely=True)[0]

    def shift(self, name: str, x: Value, count: Value) -> Vector:
        last = 8 * x.dtype.itemsize - 1
        if self.b.facts.interval(count).within(Interval(0, last)):
            return self.raw(name, x, count)
        is_valid = (count >= 0) & (count <= last)
        shifted = self.raw(name, x, ops.select(is_valid, count, last))
        return shifted if name == "shr" and x.dtype.kind == "i" else ops.select(is_valid, shifted, 0)

    def cast(self, x: Value, dtype: DType) -> Vector:
        b, type = self.b, Type(dtype, x.shape)
        is_wide = x.dtype.kind in "iu" and x.dtype.itemsize == 8 and x.shape
        if is_wide and dtype.kind == "f" and not self.machine.has_wide_conversions:
            return self.if_narrow([x], lambda low: ops.cast(low, to=dtype), dtype, lambda: ops.cast(x, to=dtype))
        if x.dtype.kind != "f" or dtype.kind not in "iu":
            return ops.cast(x, to=dtype)

        def saturated() -> list[Vector]:
            whole = b.pure("cast", (x,), type, saturate=True)  # which gives 0 for NaN
            return [ops.select(ops.ne(x, x), limits(dtype).low, whole) if dtype.kind == "i" else whole]

        if not x.shape or self.machine.has_saturation:
            return saturated()[0]

        def quickly() -> list[Vector]:
            whole, (low, high) = b.pure("cast", (x,), Type(INT32, x.shape)), limits(dtype)
            return [ops.cast(ops.minimum(ops.maximum(whole, max(low, -(2**31))), min(high, 2**31 - 1)), to=dtype)]

        is_small = b.all(ops.absolute(x) < 2**31)
        return b.when(is_small, quickly, saturated, likely=True)[0]


def _extreme(name: str, x: Value, y: Value) -> Vector:
    """IEEE minimum or maximum from `a < b ? a : b`, which is one instruction but gives `b` for NaNs and zeros."""

    def beats(a: Vector, b: Vector) -> Vector:
        return ops.lt(a, b) if name == "minimum" else ops.lt(b, a)

    for constant, other in ((splat_of(y), x), (splat_of(x), y)):
        if isinstance(constant, Value):
            constant = constant.constant
        if constant is not None and not np.isnan(constant):
            if constant == 0 and np.signbit(constant) == (name == "minimum"):  # the zero that wins a tie
                return ops.select(other >= constant if name == "minimum" else other <= constant, constant, other)
            return ops.select(beats(constant, other), constant, other)
    word = np.dtype(f"u{x.dtype.itemsize}")
    first, second = (ops.bitcast(ops.select(beats(a, b), a, b), to=word) for a, b in ((x, y), (y, x)))
    either = ops.bitcast(first | second, to=x.dtype)
    # For the maximum of two zeros, subtracting the bits that differ clears the sign.
    return either if name == "minimum" else either - ops.bitcast(first ^ second, to=x.dtype)
