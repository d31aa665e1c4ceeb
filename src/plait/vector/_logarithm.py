"""Logarithms and powers: split off the exponent, leaving a significand within a factor of sqrt(2) from 1."""

import math

from plait import ops
from plait.ops import Vector
from plait.vector import _floats as floats
from plait.vector import _pairs as pairs
from plait.vector._coefficients import ATANH, LN2, LOG, LOG2_E, LOG10_E, THIRD
from plait.vector._exponential import exp_of_pair
from plait.vector._operands import real
from plait.vector._pairs import Pair


@real(lambda y, x: [1 / x])
def log(x: Vector, /) -> Vector:
    """The natural logarithm."""
    f, n = _split(x)
    if x.dtype == ops.FLOAT64:
        return _log(f, n)
    # The nearest float32 to log(2) happens to be right to four more bits, so it needs no second part.
    return ops.fma(n, math.log(2), ops.fma(f * f, floats.by_horner(f, floats.parts(LOG, f)), f))


@real(lambda y, x: [1 / (1 + x)])
def log1p(x: Vector, /) -> Vector:
    """`log(1 + x)`, accurate near zero."""
    return ops.select(ops.eq(x, 0), x, log_of_pair(pairs.exact_sum(x, 1)))


@real(lambda y, x: [math.log2(math.e) / x])
def log2(x: Vector, /) -> Vector:
    """The logarithm to base 2."""
    return _log_to_base(x, LOG2_E)


@real(lambda y, x: [math.log10(math.e) / x])
def log10(x: Vector, /) -> Vector:
    """The logarithm to base 10."""
    return _log_to_base(x, LOG10_E)


def slopes_of_power(power: Vector, x: Vector, y: Vector) -> tuple[Vector, Vector]:
    """`x ** 0` and `0 ** y` are constant."""
    return ops.scaled(y, pow(x, y - 1)), ops.scaled(power, log(ops.select(ops.eq(x, 0), 1, x)))


@real(slopes_of_power)
def pow(x: Vector, y: Vector, /) -> Vector:
    """x to the power y, with C's special values."""
    base = ops.absolute(x)
    magnitude = exp_of_pair(pairs.scale(precise_log(base), y))

    def unusual() -> Vector:
        whole = ops.eq(ops.trunc(y), y)
        odd = whole & ops.ne(ops.trunc(y * 0.5), y * 0.5)
        result = ops.select(ops.eq(y, 0) | ops.eq(base, 1), 1, magnitude)
        result = ops.select(odd, floats.with_sign(result, x), result)
        return ops.select((x < 0) & (x > -math.inf) & ~whole, math.nan, result)

    return floats.patch(~(x > 0) | floats.is_nan(magnitude), unusual, magnitude)


def log_of_pair(x: Pair, doublings: Vector = 0) -> Vector:
    """The logarithm of `x * 2 ** doublings`."""
    f, n = _split(x.high)
    return _log(f, n + doublings, ops.select(ops.absolute(n) < math.inf, x.low / x.high, 0))


def precise_log(x: Vector) -> Pair:
    """With about ten more bits than a float holds. If the high part is not finite, the low one means nothing."""
    f, n = _split(x)
    # log(1 + f) is 2 atanh(s), whose series needs only its first two terms in double length.
    s = pairs.divide(Pair(f, floats.like(f, 0)), pairs.ordered_sum(2, f))
    square = pairs.multiply(s, s)
    two_thirds = pairs.constant(THIRD, x).times(2)
    high, low = pairs.ordered_sum(two_thirds.high, square.rounded() * floats.polynomial(square.high, ATANH))
    series = pairs.add(s.times(2), pairs.multiply(pairs.multiply(square, s), Pair(high, low + two_thirds.low)))
    high, low = pairs.ordered_sum(*pairs.add(pairs.scale(pairs.constant(LN2, x), n), series))
    return Pair(ops.select(ops.absolute(n) < math.inf, high, n), low)


def _log_to_base(x: Vector, factor: floats.Table) -> Vector:
    natural = precise_log(x)
    result = pairs.multiply(natural, pairs.constant(factor, x)).rounded()
    return ops.select(ops.absolute(natural.high) < math.inf, result, natural.high)


def _log(f: Vector, n: Vector, correction: Vector = None) -> Vector:
    """`log(1 + f) + n log(2) + correction`"""
    high, low = floats.parts(LN2, f)
    # Both parts of log(2) get one sign here, so that an infinite n passes through.
    if low < 0:
        below = floats.from_bits(floats.unsigned(high) - 1)
        high, low = below, low + (high - below)
    small = n * low if correction is None else ops.fma(n, low, correction)
    return ops.fma(n, high, f + ops.fma(f * f, floats.polynomial(f, LOG), small))


def _split(x: Vector) -> tuple[Vector, Vector]:
    """`(f, n)` such that x is `(1 + f) * 2 ** n`. Where the logarithm is not finite, n is that logarithm."""
    format = floats.format_of(x)

    def split_normal(x: Vector) -> tuple[Vector, Vector]:
        lowest = floats.signed(floats.like(x, math.sqrt(0.5)))
        above = floats.signed(x) - lowest
        significand = floats.from_bits((above & ((1 << format.mantissa) - 1)) + lowest)
        return significand - 1, floats.small_float(above >> format.mantissa, x.dtype)

    def split_unusual() -> tuple[Vector, Vector]:
        f, n = split_normal(x * 2.0**format.mantissa)
        special = ops.select(ops.eq(x, 0), -math.inf, ops.select(x < 0, math.nan, x))
        return f, ops.select((x > 0) & (x < math.inf), n - format.mantissa, special)

    # Adding the smallest normal exponent takes infinity and NaN to negative integers, so one comparison finds all.
    step = 1 << format.mantissa
    unusual = floats.signed(floats.unsigned(x) + step) < 2 * step
    f, n = floats.patch_all(unusual, split_unusual, split_normal(x))
    return f, n
