"""The error function and its complement."""

import math

from plait import ops
from plait.ops import Vector
from plait.vector import _floats as floats
from plait.vector import _pairs as pairs
from plait.vector._coefficients import ERF, ERFC
from plait.vector._exponential import exp, scale, split_exp, split_exp_of_pair
from plait.vector._operands import real

_UNDERFLOW = {32: 10.1, 64: 27.3}
"""From here on, erfc rounds to zero."""


@real(lambda y, x: [_bell(x)])
def erf(x: Vector, /) -> Vector:
    """The error function."""
    a = floats.at_most(ops.absolute(x), 6)

    def far() -> Vector:
        significand, n = split_exp(-a * a)
        gauss = significand * floats.power_of_two(n)
        return 1 - ops.fma(gauss, _excess(a), gauss) / ops.fma(a, 2, 1)

    return floats.with_sign(floats.patch(a > 1, far, _near_zero(a)), x)


@real(lambda y, x: [-_bell(x)])
def erfc(x: Vector, /) -> Vector:
    """`1 - erf(x)`, accurate for large x."""
    a = floats.at_most(ops.absolute(x), _UNDERFLOW[floats.format_of(x).width])
    gauss, n = split_exp_of_pair(pairs.exact_product(-a, a))
    numerator = pairs.multiply(pairs.ordered_sum(*gauss), pairs.ordered_sum(1, _excess(a)))
    tail = scale(pairs.divide(numerator, pairs.ordered_sum(a + a, 1)).rounded(), n)
    return ops.select(a < 0.5, 1 - _near_zero(x), ops.select(x < 0, 2 - tail, tail))


def _near_zero(x: Vector) -> Vector:
    return ops.fma(x, floats.polynomial(x * x, ERF), x)


def _excess(a: Vector) -> Vector:
    """By how much erfc(a) exceeds `exp(-a * a) / (1 + 2 * a)`, as a fraction of that."""
    return floats.polynomial((a - 3) / (a + 3), ERFC)


def _bell(x: Vector) -> Vector:
    return exp(-x * x) * (2 / math.sqrt(math.pi))
