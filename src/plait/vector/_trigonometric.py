"""The circular functions and their inverses."""

import math
from collections.abc import Sequence

from plait import ops
from plait.ops import Vector
from plait.vector import _floats as floats
from plait.vector import _pairs as pairs
from plait.vector._bits import multiply_wide
from plait.vector._coefficients import ASIN, ATAN, COS, HALF_PI, SIN, TURNS_PER_RADIAN
from plait.vector._operands import real
from plait.vector._pairs import Pair

_HUGE_EXPONENT = {32: 16, 64: 30}
"""For angles from this power of two on, pi as the sum of three floats is not precise enough."""


def _slope_of_sine(y: Vector, x: Vector) -> list[Vector]:
    return [cos(x)]


@real(_slope_of_sine)
def sin(x: Vector, /) -> Vector:
    """The sine of an angle in radians."""
    value, sign = _sine(ops.absolute(x), 0)
    return floats.flip_sign(value, sign ^ floats.unsigned(x))


@real(lambda y, x: [-sin(x)])
def cos(x: Vector, /) -> Vector:
    """The cosine of an angle in radians."""
    return floats.flip_sign(*_sine(ops.absolute(x), 1))


def _sine(angle: Vector, quarter_turns: int) -> tuple[Vector, Vector]:
    """The sine of `angle + quarter_turns * pi / 2`, as a value and bits whose highest says to negate it."""
    n, rest, square = _reduce(angle)
    quadrant, width = floats.low_bits(n, quarter_turns), floats.format_of(angle).width
    sine = ops.fma(rest * square, floats.polynomial(square, SIN), rest)
    cosine = ops.fma(ops.fma(floats.polynomial(square, COS), square, -0.5), square, 1)
    return ops.select(floats.has_sign(quadrant << width - 1), cosine, sine), quadrant << width - 2


@real(lambda y, x: [1 + y * y])
def tan(x: Vector, /) -> Vector:
    """The tangent of an angle in radians."""
    n, (rest, error) = _reduce_precisely(ops.absolute(x))
    square, square_error = pairs.exact_product(rest, rest)
    head, low = pairs.ordered_sum(1, square * -0.5)
    sine = pairs.ordered_sum(rest, ops.fma(rest * square, floats.polynomial(square, SIN), error * head))
    low = low - ops.fma(rest, error, square_error * 0.5)
    cosine = pairs.ordered_sum(head, ops.fma(square * square, floats.polynomial(square, COS), low))
    sign = floats.low_bits(n) << floats.format_of(x).width - 1
    odd = floats.has_sign(sign)
    ratio = pairs.divide(pairs.select(odd, cosine, sine), pairs.select(odd, sine, cosine)).rounded()
    return floats.flip_sign(ratio, sign ^ floats.unsigned(x))


@real(lambda y, x: [1 / ops.sqrt((1 - x) * (1 + x))])
def asin(x: Vector, /) -> Vector:
    """The angle in [-pi / 2, pi / 2] whose sine is x."""
    steep, angle = _arcsine(ops.absolute(x))
    factor = ops.select(steep, floats.like(x, -2), 1)
    return floats.with_sign(_turn(ops.cast(steep, to=x.dtype), angle.times(factor)), x)


@real(lambda y, x: [-1 / ops.sqrt((1 - x) * (1 + x))])
def acos(x: Vector, /) -> Vector:
    """The angle in [0, pi] whose cosine is x."""
    steep, angle = _arcsine(ops.absolute(x))
    quarter_turns = ops.select(steep, ops.select(x < 0, floats.like(x, 2), 0), 1)
    return _turn(quarter_turns, angle.times(floats.with_sign(ops.select(steep, floats.like(x, 2), -1), x)))


def _arcsine(a: Vector) -> tuple[Vector, Pair]:
    """Whether a is above 1/2, and then half its arccosine, or else its arcsine."""
    steep, zero = a > 0.5, floats.like(a, 0)
    square = ops.select(steep, ops.fma(a, -0.5, 0.5), a * a)
    sine, error = pairs.select(steep, pairs.sqrt(Pair(square, zero)), Pair(a, zero))
    return steep, Pair(sine, ops.fma(sine * square, floats.polynomial(square, ASIN), error))


@real(lambda y, x: [1 / (1 + x * x)])
def atan(x: Vector, /) -> Vector:
    """The angle in [-pi / 2, pi / 2] whose tangent is x."""
    a = ops.absolute(x)
    steep = a > 1
    angle = _arctangent(ops.select(steep, -1 / a, a))
    return floats.with_sign(_turn(ops.cast(steep, to=x.dtype), angle), x)


def _slopes_of_angle(angle: Vector, y: Vector, x: Vector) -> tuple[Vector, Vector]:
    _, inverse = floats.unit_of(ops.maximum(ops.absolute(x), ops.absolute(y)))
    x, y = x * inverse, y * inverse
    square = x * x + y * y
    return x / square * inverse, -y / square * inverse


@real(_slopes_of_angle)
def atan2(y: Vector, x: Vector, /) -> Vector:
    """The angle in [-pi, pi] of the point (x, y), with C's special values."""
    rise, run = ops.absolute(y), ops.absolute(x)
    steep, left = rise > run, floats.has_sign(x)
    slope = ops.select(steep, run, rise) / ops.select(steep, rise, run)
    slope = ops.select(ops.eq(rise, run), ops.cast(rise > 0, to=x.dtype), slope)  # also for 0 / 0 and inf / inf
    quarter_turns = ops.select(steep, 1, ops.select(left, floats.like(x, 2), 0))
    return floats.with_sign(_turn(quarter_turns, _arctangent(ops.select(steep ^ left, -slope, slope))), y)


def _arctangent(slope: Vector) -> Pair:
    square = slope * slope
    return Pair(slope, slope * square * floats.polynomial(square, ATAN))


def _turn(quarter_turns: Vector, angle: Pair) -> Vector:
    """Add 0, 1 or 2 times pi / 2, and round."""
    return pairs.add(pairs.constant(HALF_PI, quarter_turns).times(quarter_turns), angle).rounded()


# Argument reduction: an angle as whole quarter turns, and a rest of at most about pi / 4


def _reduce(angle: Vector) -> Sequence[Vector]:
    """`n, rest, rest ** 2` such that the angle, which is not negative, is `n * pi / 2 + rest` modulo a whole turn."""
    n = floats.nearest(angle, 2 / math.pi)
    first, second, third = floats.parts(HALF_PI, angle)
    rough = ops.fma(n, -second, ops.fma(n, -first, angle))

    def huge() -> Sequence[Vector]:
        n, rest, _ = _reduce_huge(angle)
        return n, rest, rest * rest

    # The third part matters only to a rest so small that its square does not, so the square need not wait for it.
    return floats.patch_all(_is_huge(angle), huge, (n, ops.fma(n, -third, rough), rough * rough))


def _reduce_precisely(angle: Vector) -> tuple[Vector, Pair]:
    n = floats.nearest(angle, 2 / math.pi)
    first, second, third = floats.parts(HALF_PI, angle)
    product, error = pairs.exact_product(n, -second)
    high, low = pairs.ordered_sum(ops.fma(n, -first, angle), product)
    rest = pairs.ordered_sum(high, low + ops.fma(n, -third, error))
    n, high, low = floats.patch_all(_is_huge(angle), lambda: _reduce_huge(angle), (n, *rest))
    return n, Pair(high, low)


def _is_huge(angle: Vector) -> Vector:
    return angle >= 2.0 ** _HUGE_EXPONENT[floats.format_of(angle).width]


def _reduce_huge(angle: Vector) -> tuple[Vector, Vector, Vector]:
    """Payne and Hanek's reduction: multiply in fixed point by only those bits of 1 / (2 pi) that matter."""
    format = floats.format_of(angle)
    width, bits, hidden = format.width, floats.unsigned(angle), 1 << format.mantissa
    significand = (bits & (hidden - 1)) | hidden
    first, second, third = _window((bits >> format.mantissa) - (format.bias + _HUGE_EXPONENT[width]), format)

    # The fraction of a turn, in two words. Whole turns overflow.
    upper, middle = multiply_wide(significand, second)
    low = middle + multiply_wide(significand, third)[0]
    high = significand * first + upper + ops.cast(low < middle, to=bits.dtype)
    n = floats.small_float((high + (1 << width - 3)) >> width - 2, angle.dtype)
    high, low = floats.signed((high << 2) | (low >> width - 2)), low << 2

    # What is left is a signed fraction of a quarter turn. A float holds half a word exactly.
    half = width // 2
    pieces = [high >> half, high & ((1 << half) - 1), low >> half, low & ((1 << half) - 1)]
    total, *terms = (ops.cast(piece, to=angle.dtype) * 2.0 ** (-half * k) for k, piece in enumerate(pieces, 1))
    errors = angle - angle  # NaN for an infinite angle
    for term in terms:
        total, error = pairs.ordered_sum(total, term)
        errors = errors + error
    return n, *pairs.ordered_sum(*pairs.multiply(Pair(total, errors), pairs.constant(HALF_PI, angle)))


def _window(position: Vector, format: floats.Format) -> Sequence[Vector]:
    """Three words of the fraction of `2 ** e / (2 pi)`, where e is the exponent of the angle's last place.

    `position` counts exponents from the first huge one. The words are chosen by halving, so no lane reads memory.
    """
    width, lowest = format.width, _HUGE_EXPONENT[format.width]
    levels = ((format.bias - lowest) // width).bit_length()
    digits, length = int(TURNS_PER_RADIAN, 16), 4 * len(TURNS_PER_RADIAN) + format.mantissa - lowest
    words = [floats.like(position, (digits >> length - width * k) % (1 << width)) for k in range(1, (1 << levels) + 4)]
    for skip in (1 << level for level in reversed(range(levels))):
        further = ops.ne(position & (skip * width), 0)
        words = [ops.select(further, words[k + skip], words[k]) for k in range(skip + 3)]
    shift = position & (width - 1)
    return [(words[k] << shift) | (words[k + 1] >> width - shift) for k in range(3)]
