"""The circular functions and their inverses."""

from plait import ops
from plait.ops import Vector
from plait.vector import _floats as floats
from plait.vector import _pairs as pairs
from plait.vector import _quadrants as quadrants
from plait.vector._coefficients import ASIN, ATAN, COS, HALF_PI, SIN
from plait.vector._operands import real
from plait.vector._pairs import Pair


@real
def sin(x: Vector, /) -> Vector:
    """The sine of an angle in radians."""
    value, sign = _sine(ops.absolute(x), 0)
    return floats.flip_sign(value, sign ^ floats.unsigned(x))


@real
def cos(x: Vector, /) -> Vector:
    """The cosine of an angle in radians."""
    return floats.flip_sign(*_sine(ops.absolute(x), 1))


def _sine(angle: Vector, quarter_turns: int) -> tuple[Vector, Vector]:
    """The sine of `angle + quarter_turns * pi / 2`, as a value and bits whose highest says to negate it."""
    n, rest, square = quadrants.reduce(angle)
    quadrant, width = floats.low_bits(n, quarter_turns), floats.format_of(angle).width
    sine = ops.fma(rest * square, floats.polynomial(square, SIN), rest)
    cosine = ops.fma(ops.fma(floats.polynomial(square, COS), square, -0.5), square, 1)
    return ops.select(floats.has_sign(quadrant << width - 1), cosine, sine), quadrant << width - 2


@real
def tan(x: Vector, /) -> Vector:
    """The tangent of an angle in radians."""
    n, (rest, error) = quadrants.reduce_precisely(ops.absolute(x))
    square, square_error = pairs.exact_product(rest, rest)
    head, low = pairs.ordered_sum(1, square * -0.5)
    sine = pairs.ordered_sum(rest, ops.fma(rest * square, floats.polynomial(square, SIN), error * head))
    low = low - ops.fma(rest, error, square_error * 0.5)
    cosine = pairs.ordered_sum(head, ops.fma(square * square, floats.polynomial(square, COS), low))
    sign = floats.low_bits(n) << floats.format_of(x).width - 1
    odd = floats.has_sign(sign)
    ratio = pairs.divide(pairs.select(odd, cosine, sine), pairs.select(odd, sine, cosine)).rounded()
    return floats.flip_sign(ratio, sign ^ floats.unsigned(x))


@real
def asin(x: Vector, /) -> Vector:
    """The angle in [-pi / 2, pi / 2] whose sine is x."""
    steep, angle = _arcsine(ops.absolute(x))
    factor = ops.select(steep, floats.like(x, -2), 1)
    return floats.with_sign(_turn(ops.cast(steep, to=x.dtype), angle.times(factor)), x)


@real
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


@real
def atan(x: Vector, /) -> Vector:
    """The angle in [-pi / 2, pi / 2] whose tangent is x."""
    a = ops.absolute(x)
    steep = a > 1
    angle = _arctangent(ops.select(steep, -1 / a, a))
    return floats.with_sign(_turn(ops.cast(steep, to=x.dtype), angle), x)


@real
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
