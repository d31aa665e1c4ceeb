"""NumPy's functions by element that are neither primitives nor part of `plait.vector`."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from plait import ops, vector
from plait.ops import BOOL, Traced, Vector, kind
from plait.vector import _floats as floats
from plait.vector import _pairs as pairs
from plait.vector._coefficients import THIRD
from plait.vector._erf import erfc as erfc
from plait.vector._exact import check_divisor
from plait.vector._exponential import exp_of_pair
from plait.vector._logarithm import log_of_pair, precise_log, slopes_of_power
from plait.vector._operands import broadcast_together, elementwise, fresh, real, unify
from plait.vector._pairs import Pair


@elementwise("iuf", widen=True)
def floor_divide(a: Vector, b: Vector, /) -> Vector:
    """`a // b`, with NumPy's bits."""
    if kind(a.dtype) != "f":
        check_divisor(b)
        return a // b
    rest = vector.fmod(a, b)
    quotient = (a - rest) / b
    quotient = ops.select(_overshoots(rest, b), quotient - 1, quotient)
    whole = ops.floor(quotient)
    whole = ops.select(quotient - whole > 0.5, whole + 1, whole)
    whole = ops.select(ops.eq(quotient, 0), vector.copysign(0, a / b), whole)
    return ops.select(ops.eq(b, 0), a / b, whole)


@elementwise("iuf", widen=True)
def remainder(a: Vector, b: Vector, /) -> Vector:
    """`a % b`, with NumPy's bits."""
    if kind(a.dtype) != "f":
        check_divisor(b)
        return a % b
    return _floored_remainder(a, b)


@real(lambda rest, a, b: [floats.like(a, 1), -ops.rint((a - rest) / b)])
def _floored_remainder(a: Vector, b: Vector) -> Vector:
    rest = vector.fmod(a, b)
    return ops.select(ops.eq(rest, 0), vector.copysign(0, b), ops.select(_overshoots(rest, b), rest + b, rest))


def _overshoots(rest: Vector, b: Vector) -> Vector:
    """Whether truncating a quotient rounded it up."""
    return ops.ne(rest, 0) & ((rest < 0) ^ (b < 0))


def power(base: Vector, exponent: Vector, /) -> Vector:
    """`base ** exponent`. Integers wrap, and as in NumPy their exponent cannot be negative."""
    base, exponent = unify("power", "iuf", base, exponent)
    if kind(base.dtype) == "f":
        return vector.pow(base, exponent)
    ops.check(ops.not_(floats.anywhere(ops.lt(exponent, 0))), _negative_power)
    if not isinstance(exponent, Traced) and exponent.ndim == 0:
        return _constant_power(base, int(exponent))

    def step(result: Vector, square: Vector, left: Vector) -> Sequence[Vector]:
        result, left = ops.select(ops.ne(left & 1, 0), ops.mul(result, square), result), left >> 1
        return floats.anywhere(left > 0), result, ops.mul(square, square), left

    base, exponent = broadcast_together("power", base, exponent)
    return ops.repeat(np.True_, [np.ones(base.shape, base.dtype), base, exponent], step)[0]


EXACT_POWERS: dict[float, Callable[[Vector], Vector]] = {
    2: lambda x: ops.mul(x, x),
    3: lambda x: ops.mul(ops.mul(x, x), x),
    1: lambda x: x,
    -1: lambda x: ops.div(1, x),
    0.5: ops.sqrt,
}


@ops.composite(pullback=ops.by_slopes(slopes_of_power))
def float_power(base: Vector, exponent: Vector) -> Vector:
    """`vector.pow`, but for the exponents that are plain arithmetic."""
    result = vector.pow(base, exponent)
    for special, compute in EXACT_POWERS.items():
        result = ops.select(ops.eq(exponent, special), compute(base), result)
    return result


def _negative_power() -> Exception:
    return ValueError("integers to negative integer powers are not allowed; make the base a float")


def _constant_power(base: Vector, exponent: int) -> Vector:
    if exponent < 2:
        return fresh(base if exponent else np.ones(base.shape, base.dtype))
    even = _constant_power(ops.mul(base, base), exponent // 2)
    return ops.mul(even, base) if exponent % 2 else even


@elementwise("iuf")
def sign(x: Vector, /) -> Vector:
    """-1, 0 or 1, and NaN for NaN."""
    unit = ops.cast(x > 0, to=x.dtype) - ops.cast(x < 0, to=x.dtype)
    return ops.select(floats.is_nan(x), x, unit) if kind(x.dtype) == "f" else unit


@elementwise("biuf")
def isnan(x: Vector, /) -> Vector:
    return floats.is_nan(x)


@elementwise("biuf")
def isinf(x: Vector, /) -> Vector:
    return ops.eq(ops.absolute(x), math.inf) if kind(x.dtype) == "f" else ops.ne(x, x)


@elementwise("biuf")
def isfinite(x: Vector, /) -> Vector:
    return ops.lt(ops.absolute(x), math.inf) if kind(x.dtype) == "f" else ops.eq(x, x)


@elementwise("biuf")
def signbit(x: Vector, /) -> Vector:
    return np.zeros(x.shape, BOOL)[()] if kind(x.dtype) in "bu" else floats.has_sign(x)


@real(lambda length, *sides: [ops.select(ops.eq(length, 0), 0, side / length) for side in sides])
def hypot(x: Vector, y: Vector, /) -> Vector:
    """`sqrt(x * x + y * y)`, which overflows and underflows only if the result does."""
    a, b = ops.absolute(x), ops.absolute(y)
    large, small = ops.select(a < b, b, a), ops.select(a < b, a, b)
    unit, inverse = floats.unit_of(large)
    large, small = large * inverse, small * inverse
    length = pairs.sqrt(pairs.add(pairs.exact_product(large, large), pairs.exact_product(small, small))).rounded()
    return ops.select(ops.eq(a, math.inf) | ops.eq(b, math.inf), math.inf, length * unit)


@elementwise("f")
@ops.composite(pullback=ops.by_slopes(lambda y, square: [ops.select(ops.eq(y, 0), 0, 0.5 / y)]))
def length(square: Vector, /) -> Vector:
    """The root of a sum of squares, whose slope is 0 at 0."""
    return ops.sqrt(square)


def _shares(total: Vector, a: Vector, b: Vector) -> list[Vector]:
    return [1 / (1 + vector.exp(gap)) for gap in (b - a, a - b)]


@elementwise("f")
@ops.composite(pullback=ops.by_slopes(_shares))
def logaddexp(a: Vector, b: Vector, /) -> Vector:
    distance = ops.select(ops.eq(a, b), 0, ops.absolute(a - b))
    return ops.maximum(a, b) + vector.log1p(vector.exp(-distance))


def _between(a: Vector, b: Vector, weight: Vector) -> Vector:
    return ops.select(ops.eq(weight, 0), a, a + weight * (b - a))


def _of_line(g: Vector, y: Vector, a: Vector, b: Vector, weight: Vector) -> Sequence[Vector]:
    share = ops.scaled(g, weight)
    return g - share, share, ops.scaled(g, b - a)


@elementwise("f")
@ops.composite(pullback=_of_line)
def lerp(a: Vector, b: Vector, weight: Vector, /) -> Vector:
    """For a weight below 1. At 0, `b` does not count, even if it is NaN or infinite."""
    return _between(a, b, weight)


@elementwise("f")
@ops.composite(pullback=_of_line)
def closed_lerp(a: Vector, b: Vector, weight: Vector, /) -> Vector:
    """The same for a weight up to 1, at which `a` does not count."""
    return ops.select(ops.eq(weight, 1), b, _between(a, b, weight))


@real(lambda y, x: [1 / (3 * y * y)])
def cbrt(x: Vector, /) -> Vector:
    """The cube root."""
    third = pairs.multiply(precise_log(ops.absolute(x)), pairs.constant(THIRD, x))
    return floats.with_sign(exp_of_pair(third), x)


@real(lambda y, x: [1 / hypot(x, 1)])
def arcsinh(x: Vector, /) -> Vector:
    a = ops.absolute(x)
    return floats.with_sign(ops.select(a < _negligible(a), a, _log_of_hyperbola(a, 1)), x)


@real(lambda y, x: [1 / (ops.sqrt(x - 1) * ops.sqrt(x + 1))])
def arccosh(x: Vector, /) -> Vector:
    return ops.select(x < 1, math.nan, _log_of_hyperbola(x, -1))


@real(lambda y, x: [1 / ((1 - x) * (1 + x))])
def arctanh(x: Vector, /) -> Vector:
    a = ops.absolute(x)
    ratio = pairs.divide(pairs.ordered_sum(1, a), pairs.ordered_sum(1, -a))
    result = ops.select(ops.eq(a, 1), math.inf, log_of_pair(pairs.ordered_sum(*ratio)) * 0.5)
    return floats.with_sign(ops.select(a < _negligible(a), a, result), x)


def _negligible(x: Vector) -> float:
    """A number whose square is lost beside 1."""
    return 2.0 ** -(floats.format_of(x).mantissa // 2 + 2)


def _log_of_hyperbola(a: Vector, offset: int) -> Vector:
    """`log(a + sqrt(a * a + offset))`"""
    square, square_error = pairs.exact_product(a, a)
    high, low = pairs.exact_sum(square, offset)
    root = pairs.sqrt(pairs.ordered_sum(high, low + square_error))
    high, low = pairs.exact_sum(a, root.high)
    large = a > 1 / _negligible(a)
    argument = pairs.select(large, Pair(a, floats.like(a, 0)), pairs.ordered_sum(high, low + root.low))
    return log_of_pair(argument, ops.cast(large, to=a.dtype))
