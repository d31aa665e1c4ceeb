"""The meanings of the primitives that NumPy lacks, or leaves to the platform."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.ops.primitive import FLOAT64, kind
from plait.ops.tracing import DType

Array = NDArray[Any]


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
    """`astype`, except that a float becomes an integer by truncating and saturating, NaN giving 0."""
    if kind(x.dtype) != "f" or kind(dtype) not in "iu":
        return x.astype(dtype)
    wide, limits = x.astype(FLOAT64), np.iinfo(dtype)
    above, below = wide >= float(limits.max + 1), wide <= float(limits.min)
    inside = np.where(above | below | np.isnan(wide), 0, wide).astype(dtype)
    return np.where(above, dtype.type(limits.max), np.where(below, dtype.type(limits.min), inside))


def bitcast(x: Array, dtype: DType) -> Array:
    if x.dtype.itemsize != dtype.itemsize:
        raise TypeError(f"cannot read the bits of {x.dtype} as {dtype}: their sizes differ")
    return np.asarray(x).view(dtype)


def fma(a: Array, b: Array, c: Array) -> Array:
    """`a * b + c`, rounded once."""
    raise NotImplementedError


def popcount(x: Array) -> Array:
    return np.asarray(np.bitwise_count(bits(x)))


def clz(x: Array) -> Array:
    smeared, width = bits(x), 8 * x.dtype.itemsize
    for step in range(width.bit_length() - 1):
        smeared = smeared | smeared >> (1 << step)
    return width - popcount(smeared)
