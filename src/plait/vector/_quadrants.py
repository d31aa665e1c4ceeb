"""Reduce an angle to whole quarter turns and a rest of at most about pi / 4."""

import math
from collections.abc import Sequence

from plait import ops
from plait.ops import Vector
from plait.vector import _floats as floats
from plait.vector import _pairs as pairs
from plait.vector._bits import multiply_wide
from plait.vector._coefficients import HALF_PI, TURNS_PER_RADIAN
from plait.vector._pairs import Pair

_HUGE_EXPONENT = {32: 16, 64: 30}
"""From this power of two on, three floats no longer hold enough of pi."""


def reduce(angle: Vector) -> Sequence[Vector]:
    """`n, rest, rest ** 2` such that the angle, which is not negative, is `n * pi / 2 + rest` modulo a whole turn."""
    n = floats.nearest(angle, 2 / math.pi)
    first, second, third = floats.parts(HALF_PI, angle)
    rough = ops.fma(n, -second, ops.fma(n, -first, angle))

    def huge() -> Sequence[Vector]:
        n, rest, _ = _reduce_huge(angle)
        return n, rest, rest * rest

    # The third part matters only to a rest so small that its square does not, so the square need not wait for it.
    return floats.patch_all(_is_huge(angle), huge, (n, ops.fma(n, -third, rough), rough * rough))


def reduce_precisely(angle: Vector) -> tuple[Vector, Pair]:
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
