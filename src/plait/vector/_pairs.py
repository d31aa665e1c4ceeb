"""Numbers of twice the precision, held as the unevaluated sum of two floats."""

from typing import NamedTuple

from plait import ops
from plait.ops import Vector
from plait.vector import _floats as floats


class Pair(NamedTuple):
    high: Vector
    low: Vector

    def rounded(self) -> Vector:
        return self.high + self.low

    def times(self, factor: Vector) -> "Pair":
        """Exact for a power of two."""
        return Pair(self.high * factor, self.low * factor)


def constant(table: floats.Table, x: Vector) -> Pair:
    return Pair(*floats.parts(table, x)[:2])


def select(condition: Vector, a: Pair, b: Pair) -> Pair:
    return Pair(ops.select(condition, a.high, b.high), ops.select(condition, a.low, b.low))


def exact_sum(a: Vector, b: Vector) -> Pair:
    total = a + b
    part = total - a
    return Pair(total, (a - (total - part)) + (b - part))


def ordered_sum(large: Vector, small: Vector) -> Pair:
    """Exact if `large` is a multiple of the last place of `small`, as when it is the larger or is zero."""
    total = large + small
    return Pair(total, (large - total) + small)


def exact_product(a: Vector, b: Vector) -> Pair:
    product = a * b
    return Pair(product, ops.fma(a, b, -product))


def add(large: Pair, small: Pair) -> Pair:
    """The high parts are ordered as for `ordered_sum`."""
    high, error = ordered_sum(large.high, small.high)
    return Pair(high, error + (large.low + small.low))


def scale(a: Pair, b: Vector) -> Pair:
    high, error = exact_product(a.high, b)
    return Pair(high, ops.fma(a.low, b, error))


def multiply(a: Pair, b: Pair) -> Pair:
    high, low = scale(a, b.high)
    return Pair(high, ops.fma(a.high, b.low, low))


def divide(a: Pair, b: Pair) -> Pair:
    reciprocal = 1 / b.high
    quotient = a.high * reciprocal
    rest = ops.fma(-quotient, b.low, ops.fma(-quotient, b.high, a.high) + a.low)
    return Pair(quotient, rest * reciprocal)


def sqrt(a: Pair) -> Pair:
    root = ops.sqrt(a.high)
    rest = ops.fma(-root, root, a.high) + a.low
    return Pair(root, rest / ops.fma(root, 2, floats.format_of(root).tiny))
