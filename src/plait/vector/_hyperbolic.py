"""The hyperbolic functions: exponentials, and a polynomial near zero where those would cancel."""

import math

from plait import ops
from plait.ops import Vector
from plait.vector import _floats as floats
from plait.vector._coefficients import EXP, SINH, TANH
from plait.vector._exponential import scale, split_exp, split_exp_of_pair
from plait.vector._operands import real
from plait.vector._pairs import Pair


def _slope_of_sinh(y: Vector, x: Vector) -> list[Vector]:
    return [cosh(x)]


@real(_slope_of_sinh)
def sinh(x: Vector, /) -> Vector:
    """The hyperbolic sine."""
    a = ops.absolute(x)
    return floats.with_sign(ops.select(a < 1, _odd_series(a, SINH), _mean_of_exponentials(a, -1)), x)


@real(lambda y, x: [sinh(x)])
def cosh(x: Vector, /) -> Vector:
    """The hyperbolic cosine."""
    return _mean_of_exponentials(ops.absolute(x), 1)


@real(lambda y, x: [(1 - y) * (1 + y)])
def tanh(x: Vector, /) -> Vector:
    """The hyperbolic tangent."""
    a = floats.at_most(ops.absolute(x), 20)
    far = 1 - 2 / ops.fma(*_exp_of_twice(a), 1)
    return floats.with_sign(ops.select(a < 0.625, _odd_series(a, TANH), far), x)


def _exp_of_twice(a: Vector) -> tuple[Vector, Vector]:
    """As a significand and a power of two. In float32, log(2) needs no second part, and the polynomial takes the 2."""
    if a.dtype == ops.FLOAT64:
        significand, n = split_exp(a + a)
        return significand, floats.power_of_two(n)
    format = floats.format_of(a)
    biased = ops.fma(a, 2 / math.log(2), format.magic + format.bias)
    rest = ops.fma(biased - (format.magic + format.bias), -math.log(2) / 2, a)
    doubled = [coefficient * 2**power for power, coefficient in enumerate(floats.parts(EXP, a), 2)]
    return floats.by_horner(rest, [1, 2, *doubled]), floats.from_bits(floats.unsigned(biased) << format.mantissa)


def _odd_series(a: Vector, table: floats.Table) -> Vector:
    square = a * a
    return ops.fma(a * square, floats.polynomial(square, table), a)


def _mean_of_exponentials(a: Vector, sign: int) -> Vector:
    """`(exp(a) + sign * exp(-a)) / 2`, scaled last so that it overflows no sooner than it must."""
    growing, n = split_exp_of_pair(Pair(a, floats.like(a, 0)))
    fading = floats.power_of_two(floats.at_most(n, 40) * -2) / growing.rounded()
    return scale(growing.high + ops.fma(fading, sign, growing.low), n - 1)
