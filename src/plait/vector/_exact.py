"""Arithmetic by element whose results are exact, or correctly rounded."""

import math
from collections.abc import Sequence

import numpy as np

from plait import ops
from plait.ops import BOOL, FLOAT32, Vector, kind
from plait.vector import _floats as floats
from plait.vector._operands import broadcast_together, convert, elementwise, fresh, is_half, real, unify

_any = elementwise("biuf")


@_any
def abs(x: Vector, /) -> Vector:
    """The magnitude. The lowest signed integer is its own."""
    return fresh(x) if kind(x.dtype) in "bu" else ops.absolute(x)


@_any
def minimum(a: Vector, b: Vector, /) -> Vector:
    """The lesser. NaN wins, and -0 < +0."""
    return a & b if a.dtype == BOOL else ops.minimum(a, b)


@_any
def maximum(a: Vector, b: Vector, /) -> Vector:
    """The greater. NaN wins, and -0 < +0."""
    return a | b if a.dtype == BOOL else ops.maximum(a, b)


@_any
def min(a: Vector, b: Vector, /) -> Vector:
    """The lesser. A NaN is skipped, and -0 < +0."""
    return minimum(*_without_nan(a, b))


@_any
def max(a: Vector, b: Vector, /) -> Vector:
    """The greater. A NaN is skipped, and -0 < +0."""
    return maximum(*_without_nan(a, b))


def _without_nan(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    if kind(a.dtype) != "f":
        return a, b
    return ops.select(floats.is_nan(a), b, a), ops.select(floats.is_nan(b), a, b)


def _of_copysign(g: Vector, y: Vector, magnitude: Vector, sign: Vector) -> Sequence[Vector]:
    return ops.select(floats.has_sign(magnitude) ^ floats.has_sign(sign), -g, g), None


@elementwise("f")
@ops.composite(pullback=_of_copysign)
def copysign(magnitude: Vector, sign: Vector, /) -> Vector:
    """The first operand with the sign bit of the second."""
    return floats.with_sign(ops.absolute(magnitude), sign)


@elementwise("iuf")
def fma(a: Vector, b: Vector, c: Vector, /) -> Vector:
    """`a * b + c`, rounded once."""
    return ops.fma(a, b, c) if kind(a.dtype) == "f" else a * b + c


@elementwise("f")
def sqrt(x: Vector, /) -> Vector:
    """The square root, correctly rounded."""
    return ops.sqrt(x)


@_any
def ceil(x: Vector, /) -> Vector:
    """Round up."""
    return ops.ceil(x) if kind(x.dtype) == "f" else fresh(x)


@_any
def floor(x: Vector, /) -> Vector:
    """Round down."""
    return ops.floor(x) if kind(x.dtype) == "f" else fresh(x)


@_any
def trunc(x: Vector, /) -> Vector:
    """Round toward zero."""
    return ops.trunc(x) if kind(x.dtype) == "f" else fresh(x)


@_any
def roundeven(x: Vector, /) -> Vector:
    """Round to the nearest integer, and halves to the even one."""
    return ops.rint(x) if kind(x.dtype) == "f" else fresh(x)


@elementwise("biuf", widen=True)
def round(x: Vector, /) -> Vector:
    """Round to the nearest integer, and halves away from zero."""
    if kind(x.dtype) != "f":
        return fresh(x)
    # Adding a full half would carry the float just below 0.5 up to 1.
    almost_half = np.nextafter(floats.like(x, 0.5), floats.like(x, 0))
    return ops.trunc(x + copysign(almost_half, x))


def ldexp(x: Vector, exponent: Vector, /) -> Vector:
    """`x * 2 ** exponent`, rounded once."""
    (x,), (exponent,) = unify("ldexp", "f", x), unify("ldexp's exponent", "iu", exponent)
    if is_half(x.dtype):
        return convert(ldexp(convert(x, FLOAT32), exponent), x.dtype)
    x, exponent = broadcast_together("ldexp", x, exponent)
    format = floats.format_of(x)
    if exponent.dtype.itemsize > 2:
        exponent = floats.at_most(exponent, 4 * format.bias)
        exponent = floats.at_least(exponent, -4 * format.bias) if kind(exponent.dtype) == "i" else exponent
    with np.errstate(all="ignore"):
        return _ldexp(x, floats.small_float(exponent, x.dtype))


def _of_ldexp(g: Vector, y: Vector, x: Vector, n: Vector) -> Sequence[Vector]:
    return _ldexp(g, n), None


@ops.composite(pullback=_of_ldexp)
def _ldexp(x: Vector, n: Vector) -> Vector:
    """The exponent is a whole float."""
    format = floats.format_of(x)

    def in_steps() -> Vector:
        # A step down stops a whole significand above the subnormals, so that only the last product rounds.
        down, up = floats.like(x, 2 + format.mantissa - format.bias), floats.like(x, format.bias)
        scaled, left = x, n
        for _ in range(2):
            step = ops.select(left > up, up, ops.select(left <= -up, down, 0))
            scaled, left = scaled * floats.power_of_two(step), left - step
        return scaled * floats.power_of_two(floats.at_least(floats.at_most(left, up), 1 - up))

    return floats.patch(ops.absolute(n) >= format.bias, in_steps, x * floats.power_of_two(n))


@elementwise("iuf")
def fmod(a: Vector, b: Vector, /) -> Vector:
    """The exact remainder of a division that truncates, with the sign of `a`."""
    if kind(a.dtype) == "f":
        return _fmod(a, b)
    check_divisor(b)
    floored = a % b
    return ops.select(ops.ne(floored, 0) & ((a < 0) ^ (b < 0)), floored - b, floored)


def check_divisor(b: Vector) -> None:
    ops.check(~floats.anywhere(ops.eq(b, 0)), _division_by_zero)


def _division_by_zero() -> Exception:
    return ZeroDivisionError("integer division by zero")


@real(lambda rest, x, y: [floats.like(x, 1), -ops.rint((x - rest) / y)])
def _fmod(x: Vector, y: Vector) -> Vector:
    a, b = ops.absolute(x), ops.absolute(y)
    long = a / b >= 2.0 ** floats.format_of(a).mantissa
    return floats.with_sign(floats.patch(long, lambda: _long_remainder(a, b), _short_remainder(a, b)), x)


def _short_remainder(a: Vector, b: Vector) -> Vector:
    """For a quotient whose integer part a float can hold. Rounding can make it one too large, but never too small."""
    rest = ops.fma(-ops.trunc(a / b), b, a)
    return ops.select(a < b, a, ops.select(rest < 0, rest + b, rest))


def _long_remainder(a: Vector, b: Vector) -> Vector:
    """Long division, taking off nearly a significand of the quotient at each step."""
    format = floats.format_of(a)
    normal = ops.select(b < format.tiny, b * 2.0**format.mantissa, b)
    significand = normal / floats.binade(normal)

    def step(rest: Vector) -> Sequence[Vector]:
        multiple = significand * (floats.binade(rest) * 2.0 ** (2 - format.mantissa))
        rest = _short_remainder(rest, ops.select(multiple > b, multiple, b))
        return floats.anywhere(rest >= b), rest

    start = ops.select(b > 0, a, math.nan)
    return ops.repeat(floats.anywhere(start >= b), [start], step)[0]
