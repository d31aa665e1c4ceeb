"""The gamma function and its logarithm, by Stirling's series in pairs of float64."""

import math

from plait import ops, vector
from plait.ops import FLOAT64, Vector
from plait.vector import _floats as floats
from plait.vector import _pairs as pairs
from plait.vector._exponential import exp_of_pair
from plait.vector._logarithm import precise_log
from plait.vector._operands import real
from plait.vector._pairs import Pair

_LARGE = 10
"""From here on, the series has converged."""
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798, -174611 / 330)
_LOG_PI = Pair(1.1447298858494002, 1.0265951162707826e-17)
_LOG_ROOT_OF_TWO_PI = Pair(0.9189385332046728, -3.8782941580672414e-17)


@real(lambda y, x: [y * _digamma(x)])
def gamma(x: Vector, /) -> Vector:
    """NaN at the negative integers, and an infinity at zero."""
    wide = ops.cast(x, to=FLOAT64)
    size = ops.select(wide > 172, math.inf, exp_of_pair(_log_gamma(wide)))
    is_negative = floats.has_sign(wide) & (ops.eq(wide, 0) | ops.ne(ops.floor(wide * 0.5) * 2, ops.floor(wide)))
    size = ops.select(_is_pole(wide), ops.select(ops.eq(wide, 0), math.inf, math.nan), size)
    return ops.cast(ops.select(is_negative, -size, size), to=x.dtype)


@real(lambda y, x: [_digamma(x)])
def lgamma(x: Vector, /) -> Vector:
    """The logarithm of `abs(gamma(x))`."""
    wide = ops.cast(x, to=FLOAT64)
    high, low = _log_gamma(wide)
    result = ops.select(wide > 1e300, wide * (vector.log(wide) - 1), high + low)
    result = ops.select(ops.eq(wide, 1) | ops.eq(wide, 2), 0, result)
    return ops.cast(ops.select(_is_pole(wide), math.inf, result), to=x.dtype)


def _is_pole(x: Vector) -> Vector:
    return (x <= 0) & ops.eq(x, ops.floor(x))


def _log_gamma(x: Vector) -> Pair:
    """For a negative number, from `gamma(x) * gamma(-x) = -pi / (x * sin(pi * x))`."""
    size = ops.absolute(x)
    positive, sine = _of_positive(size), ops.absolute(vector.sin(math.pi * (x - ops.rint(x))))
    divisor = _sum(positive, precise_log(size), precise_log(sine))
    reflected = _sum(_constant(_LOG_PI, x), divisor.times(-1))
    return pairs.select(x < -(2.0**-60), reflected, positive)  # nearer to 0 the two agree, and the sine loses bits


def _of_positive(x: Vector) -> Pair:
    """A small number is first raised by ones, as `gamma(x + 1) = x * gamma(x)`."""
    steps, product = floats.like(x, 0), Pair(floats.like(x, 1), floats.like(x, 0))
    for k in range(1, _LARGE):
        is_small = x < _LARGE - k
        product = pairs.select(is_small, pairs.multiply(product, pairs.exact_sum(x, k)), product)
        steps = ops.select(is_small, k, steps)
    y = pairs.exact_sum(x, steps + 1)
    terms = [floats.like(x, b / (2 * k * (2 * k - 1))) for k, b in enumerate(_BERNOULLI, 1)]
    series = floats.by_horner(1 / (y.high * y.high), terms) / y.high
    leading = pairs.multiply(pairs.exact_sum(x, steps + 0.5), _log(y))
    lowering = _sum(y, _log(product), precise_log(x))
    return _sum(leading, lowering.times(-1), _constant(_LOG_ROOT_OF_TWO_PI, x), Pair(series, floats.like(x, 0)))


def _log(x: Pair) -> Pair:
    high, low = precise_log(x.high)
    return Pair(high, low + x.low / x.high)


def _sum(total: Pair, *terms: Pair) -> Pair:
    for term in terms:
        high, error = pairs.exact_sum(total.high, term.high)
        total = Pair(high, error + (total.low + term.low))
    return pairs.exact_sum(*total)


def _constant(value: Pair, x: Vector) -> Pair:
    return Pair(*(floats.like(x, part) for part in value))


def _digamma(x: Vector) -> Vector:
    """The slope of `lgamma`."""
    wide = ops.cast(x, to=FLOAT64)
    y = ops.select(wide < 0, 1 - wide, wide)
    total = ops.select(wide < 0, -math.pi / vector.tan(math.pi * (wide - ops.rint(wide))), 0)
    for _ in range(_LARGE):
        total, y = total - 1 / y, y + 1
    series = floats.by_horner(1 / (y * y), [floats.like(y, b / (2 * k)) for k, b in enumerate(_BERNOULLI, 1)])
    return ops.cast(total + (vector.log(y) - 0.5 / y - series / (y * y)), to=x.dtype)
