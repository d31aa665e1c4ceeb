"""Exponentials: split off a multiple of log(2), take a polynomial of the rest, and scale by a power of two."""

import math

from plait import ops
from plait.ops import Vector
from plait.vector import _floats as floats
from plait.vector import _pairs as pairs
from plait.vector._coefficients import EXP, LN2, LN10
from plait.vector._operands import real
from plait.vector._pairs import Pair


@real(lambda y, x: [y])
def exp(x: Vector, /) -> Vector:
    """e to the power x."""
    return scale(*split_exp(x))


@real(lambda y, x: [y * math.log(2)])
def exp2(x: Vector, /) -> Vector:
    """2 to the power x."""
    return exp_of_pair(pairs.scale(pairs.constant(LN2, x), x))


@real(lambda y, x: [y * math.log(10)])
def exp10(x: Vector, /) -> Vector:
    """10 to the power x."""
    return exp_of_pair(pairs.scale(pairs.constant(LN10, x), x))


@real(lambda y, x: [exp(x)])
def expm1(x: Vector, /) -> Vector:
    """`exp(x) - 1`, accurate near zero."""
    # Beyond this, the 1 or the exponential is lost in rounding.
    limit = floats.format_of(x).mantissa + 8
    n, rest, tail = _reduce(Pair(floats.at_least(x, -limit), floats.like(x, 0)))
    power = floats.power_of_two(n)
    offset = pairs.exact_sum(power, -1)
    result = pairs.add(offset, Pair(rest, tail).times(power)).rounded()
    return floats.patch(x > limit, lambda: exp(x), ops.select(ops.eq(x, 0), x, result))


def split_exp(x: Vector) -> tuple[Vector, Vector]:
    """`(m, n)` such that exp(x) is `m * 2 ** n`, with m near 1."""
    n = floats.nearest(x, 1 / math.log(2))
    high, low = floats.parts(LN2, x)
    rest = ops.fma(n, -low, ops.fma(n, -high, x))
    return ops.fma(ops.fma(floats.polynomial(rest, EXP), rest, 1), rest, 1), n


def split_exp_of_pair(x: Pair) -> tuple[Pair, Vector]:
    """As `split_exp`, to a fraction of a unit in the last place."""
    n, rest, tail = _reduce(x)
    high, low = pairs.ordered_sum(1, rest)
    return Pair(high, low + tail), n


def exp_of_pair(x: Pair) -> Vector:
    """The error is below 1 ULP, so a result that a float can hold is exact."""
    significand, n = split_exp_of_pair(x)
    return scale(significand.rounded(), n)


def _reduce(x: Pair) -> tuple[Vector, Vector, Vector]:
    """`(n, rest, tail)` such that exp(x) is `2 ** n * (1 + rest + tail)`, where the tail is of second order."""
    n = floats.nearest(x.high, 1 / math.log(2))
    high, low = floats.parts(LN2, n)
    rest, error = ops.fma(n, -high, x.high), ops.fma(n, -low, x.low)
    square, curve = rest * rest, floats.polynomial(rest, EXP)
    slope = ops.fma(square, curve, rest + 1)
    return n, rest, ops.fma(square, curve, error * slope)


def scale(m: Vector, n: Vector) -> Vector:
    """`m * 2 ** n` for a whole float n. Far outside the range of exponents, m is not read."""
    bias = floats.format_of(m).bias

    def in_two_steps() -> Vector:
        half = floats.nearest(n, 0.5)
        product = m * floats.power_of_two(half) * floats.power_of_two(n - half)
        return ops.select(n > 1.5 * bias, math.inf, ops.select(n < -1.5 * bias, 0, product))

    return floats.patch(ops.absolute(n) >= bias, in_two_steps, m * floats.power_of_two(n))
