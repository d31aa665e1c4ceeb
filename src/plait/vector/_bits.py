"""Operations on the bits of integers, and arithmetic that saturates."""

import numpy as np

from plait import ops
from plait.ops import UINT64, Vector, kind
from plait.vector._floats import unsigned
from plait.vector._operands import elementwise

_integer = elementwise("iu")


def _width(x: Vector) -> int:
    return int(8 * x.dtype.itemsize)


def _doublings(x: Vector) -> list[int]:
    """1, 2, 4, ... up to half the width."""
    return [1 << level for level in range(_width(x).bit_length() - 1)]


@_integer
def add_sat(a: Vector, b: Vector, /) -> Vector:
    """The sum, held at the limits of the dtype."""
    if kind(a.dtype) == "u":
        return a + ops.minimum(b, ~a)
    total = a + b
    return ops.select((total ^ a) & (total ^ b) < 0, _limit_toward(a), total)


@_integer
def sub_sat(a: Vector, b: Vector, /) -> Vector:
    """The difference, held at the limits of the dtype."""
    if kind(a.dtype) == "u":
        return a - ops.minimum(a, b)
    difference = a - b
    return ops.select((a ^ b) & (a ^ difference) < 0, _limit_toward(a), difference)


def _limit_toward(a: Vector) -> Vector:
    return (a >> _width(a) - 1) ^ np.iinfo(a.dtype).max


@_integer
def bitreverse(x: Vector, /) -> Vector:
    """The bits in the opposite order."""
    bits = unsigned(x)
    for run in _doublings(x):
        low_runs = ((1 << _width(x)) - 1) // ((1 << run) + 1)
        bits = ((bits & low_runs) << run) | ((bits >> run) & low_runs)
    return ops.bitcast(bits, to=x.dtype)


@_integer
def popcount(x: Vector, /) -> Vector:
    """The number of bits that are set."""
    return ops.popcount(x)


@_integer
def clzg(x: Vector, if_zero: Vector = None, /) -> Vector:
    """The number of leading zero bits. Zero gives `if_zero`, by default the width."""
    count = ops.clz(x)
    return count if if_zero is None else ops.select(ops.eq(x, 0), if_zero, count)


@_integer
def ctzg(x: Vector, if_zero: Vector = None, /) -> Vector:
    """The number of trailing zero bits. Zero gives `if_zero`, by default the width."""
    count = ops.popcount(~x & (x - 1))
    return count if if_zero is None else ops.select(ops.eq(x, 0), if_zero, count)


@_integer
def fshl(high: Vector, low: Vector, count: Vector, /) -> Vector:
    """The high half of `high:low` shifted left by `count` modulo the width."""
    by = unsigned(count) & (_width(high) - 1)
    return ops.bitcast((unsigned(high) << by) | (unsigned(low) >> _width(high) - by), to=high.dtype)


@_integer
def fshr(high: Vector, low: Vector, count: Vector, /) -> Vector:
    """The low half of `high:low` shifted right by `count` modulo the width."""
    by = unsigned(count) & (_width(high) - 1)
    return ops.bitcast((unsigned(high) << _width(high) - by) | (unsigned(low) >> by), to=high.dtype)


@_integer
def clmul(a: Vector, b: Vector, /) -> Vector:
    """The low half of the product without carries."""
    # With only every fourth bit kept in each operand, the carries of an ordinary product stay in the gaps.
    combs = [((1 << _width(a)) - 1) // 15 << phase for phase in range(4)]
    left, right = ([unsigned(operand) & comb for comb in combs] for operand in (a, b))
    product = left[0].dtype.type(0)
    for phase, comb in enumerate(combs):
        first, second, third, fourth = (left[k] * right[phase - k] for k in range(4))
        product = product | ((first ^ second ^ third ^ fourth) & comb)
    return ops.bitcast(product, to=a.dtype)


@_integer
def pext(x: Vector, mask: Vector, /) -> Vector:
    """The bits of `x` that `mask` selects, packed at the low end."""
    bits = unsigned(x & mask)
    for distance, movers in _packing(unsigned(mask)):
        bits = (bits & ~movers) | ((bits & movers) >> distance)
    return ops.bitcast(bits, to=x.dtype)


@_integer
def pdep(x: Vector, mask: Vector, /) -> Vector:
    """The low bits of `x`, spread to the places that `mask` selects."""
    bits = unsigned(x)
    for distance, movers in reversed(_packing(unsigned(mask))):
        bits = (bits & ~movers) | ((bits << distance) & movers)
    return ops.bitcast(bits, to=x.dtype) & mask


def _packing(mask: Vector) -> list[tuple[int, Vector]]:
    """The moves that pack a mask's bits: each a distance, and the bits that go down by it.

    A bit goes down by the number of gaps below it, one binary digit of that number at a time. The lowest digit is the
    parity of the gaps, and dropping every other gap brings up the next.
    """
    moves, gaps = [], ~mask << 1
    for distance in _doublings(mask):
        parity = gaps
        for reach in _doublings(mask):
            parity = parity ^ (parity << reach)
        movers = mask & parity
        moves.append((distance, movers))
        mask, gaps = (mask ^ movers) | (movers >> distance), gaps & ~parity
    return moves


def multiply_wide(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """The high and low words of the product of two uint32 or two uint64."""
    if _width(a) == 32:
        product = ops.cast(a, to=UINT64) * ops.cast(b, to=UINT64)
        return ops.cast(product >> 32, to=a.dtype), ops.cast(product, to=a.dtype)
    half = (1 << 32) - 1
    a_high, a_low, b_high, b_low = a >> 32, a & half, b >> 32, b & half
    middle = a_high * b_low + (a_low * b_low >> 32)
    carry = (a_low * b_high + (middle & half)) >> 32
    return a_high * b_high + (middle >> 32) + carry, a * b
