"""The meanings of the primitives that NumPy lacks, or leaves to the platform."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.ops.primitive import FLOAT32, FLOAT64, kind
from plait.ops.tracing import DType

Array = NDArray[Any]

_CHUNK = 8192
"""Elements at a time, so that the many temporaries of an emulated `fma` stay in the cache."""

_FAR = 200
"""A gap between exponents that is wider than any product of two float64 values."""


def bits(x: Array) -> Array:
    return np.asarray(x).view(f"u{x.dtype.itemsize}")


def minimum(a: Array, b: Array) -> Array:
    """IEEE 754-2019's: NaN wins, and -0 < +0."""
    if kind(a.dtype) != "f":
        return np.asarray(np.minimum(a, b))
    return np.where(a == b, np.asarray(bits(a) | bits(b)).view(a.dtype), np.minimum(a, b))


def maximum(a: Array, b: Array) -> Array:
    if kind(a.dtype) != "f":
        return np.asarray(np.maximum(a, b))
    return np.where(a == b, np.asarray(bits(a) & bits(b)).view(a.dtype), np.maximum(a, b))


def cast(x: Array, dtype: DType) -> Array:
    """`astype`, rounding once. A float becomes an integer by truncating and saturating, NaN giving its minimum."""
    if kind(dtype) == "f" and dtype.itemsize == 2:
        return _to_odd_float32(x).astype(dtype)
    if kind(x.dtype) != "f" or kind(dtype) not in "iu":
        return x.astype(dtype)
    wide, limits = x.astype(FLOAT64), np.iinfo(dtype)
    above, below = wide >= float(limits.max + 1), ~(wide > float(limits.min))
    inside = np.where(above | below, 0, wide).astype(dtype)
    return np.where(above, dtype.type(limits.max), np.where(below, dtype.type(limits.min), inside))


def bitcast(x: Array, dtype: DType) -> Array:
    if x.dtype.itemsize != dtype.itemsize:
        raise TypeError(f"cannot read the bits of {x.dtype} as {dtype}: their sizes differ")
    return np.asarray(x).view(dtype)


def fma(a: Array, b: Array, c: Array) -> Array:
    """`a * b + c`, rounded once."""
    emulate = _fma_float64 if a.dtype == FLOAT64 else _fma_in_float64
    if max(a.size, b.size, c.size) <= _CHUNK:
        return emulate(a, b, c)
    a, b, c = np.broadcast_arrays(a, b, c)
    flat = [operand.reshape(-1) for operand in (a, b, c)]
    chunks = [emulate(*(operand[start : start + _CHUNK] for operand in flat)) for start in range(0, a.size, _CHUNK)]
    return np.concatenate(chunks).reshape(a.shape) if chunks else a


def popcount(x: Array) -> Array:
    return np.asarray(np.bitwise_count(bits(x)))


def clz(x: Array) -> Array:
    smeared, width = bits(x), 8 * x.dtype.itemsize
    for step in range(width.bit_length() - 1):
        smeared = smeared | smeared >> (1 << step)
    return width - popcount(smeared)


def _to_odd(nearest: Array, error: Array) -> Array:
    """Round `nearest + error` to the neighbour whose last bit is set, unless it is exact.

    That bit stands for all that was lost, so rounding again to two bits fewer, or more, is as good as rounding once.
    """
    inexact = np.abs(error) > 0
    toward_zero = bits(nearest) - (inexact & (np.signbit(error) != np.signbit(nearest)))
    return np.asarray(toward_zero | inexact).view(nearest.dtype)


def _to_odd_float32(x: Array) -> Array:
    if kind(x.dtype) in "iu" and x.dtype.itemsize == 8:
        low = x & 0xFFFFFFFF
        x = _to_odd(*_two_sum((x - low).astype(FLOAT64), low.astype(FLOAT64)))
    wide = x.astype(FLOAT64)
    nearest = wide.astype(FLOAT32)
    return _to_odd(nearest, wide - nearest)


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum and its exact error."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _two_product(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded float64 product and its exact error, from halves of 26 bits."""
    a_big, b_big = a * (2.0**27 + 1), b * (2.0**27 + 1)
    a_high, b_high = a_big - (a_big - a), b_big - (b_big - b)
    a_low, b_low, product = a - a_high, b - b_high, a * b
    return product, (((a_high * b_high - product) + a_high * b_low) + a_low * b_high) + a_low * b_low


def _fma_in_float64(a: Array, b: Array, c: Array) -> Array:
    """For narrower floats, whose product is exact there."""
    return cast(_to_odd(*_two_sum(a.astype(FLOAT64) * b.astype(FLOAT64), c.astype(FLOAT64))), a.dtype)


def _fma_terms(a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    """Two floats whose sum rounds as `a * b + c` does, barring overflow and underflow (Boldo and Melquiond, 2008)."""
    product, product_error = _two_product(a, b)
    total, total_error = _two_sum(product, c)
    return total, _to_odd(*_two_sum(total_error, product_error))


def _fma_float64(a: Array, b: Array, c: Array) -> Array:
    result = np.asarray(np.add(*_fma_terms(a, b, c)))
    if (extreme := ~np.isfinite(result) | (np.abs(a * b) < 2.0**-900)).any():
        result[extreme] = _fma_scaled(*(np.broadcast_to(operand, result.shape)[extreme] for operand in (a, b, c)))
    return result


def _fma_scaled(a: Array, b: Array, c: Array) -> Array:
    """For any float64 operands: it works on their significands, so nothing leaves the range."""
    (a_digits, a_exponent), (b_digits, b_exponent), (c_digits, c_exponent) = np.frexp(a), np.frexp(b), np.frexp(c)
    exponent = a_exponent + b_exponent
    gap = c_exponent - exponent
    # Far below the product's last bit, only the sign of the addend matters.
    total, error = _two_sum(*_fma_terms(a_digits, b_digits, np.ldexp(c_digits, np.clip(gap, -_FAR, _FAR))))

    # Scaling to a subnormal rounds a second time, and must not take a near miss for a tie.
    tie = np.abs(np.ldexp(np.ldexp(total, exponent), -exponent) - total) == np.ldexp(0.5, -1074 - exponent)
    missed = tie & (error != 0) & (np.abs(np.ldexp(total, exponent)) <= 2.0**-1022)
    result = np.ldexp(np.where(missed, np.nextafter(total, np.copysign(np.inf, error)), total), exponent)

    addend_wins = ~np.isfinite(c) | ((gap > _FAR) & (c != 0))
    product = a_digits * b_digits
    exact_product = ~np.isfinite(product) | (product == 0)
    return np.where(exact_product, product + c, np.where(addend_wins, c, result))


def mul_no_nan(a: Any, b: Any) -> Any:
    """The product, but `b` wherever that is 0, even beside an infinity or a NaN."""
    return np.where(b == 0, b, a * b)
