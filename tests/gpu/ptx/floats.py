"""The floating-point operations and conversions in which PTX differs from NumPy."""

import numpy as np

from tests.gpu.ptx.values import F32, U32, bits

_NAN = np.array([0x7FFFFFFF], U32).view(F32)
TO_INTEGRAL = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}


def canonical(x):
    """Single-precision arithmetic gives only one NaN, whatever the signs and payloads of its operands."""
    nans = np.isnan(x)
    return np.where(nans, _NAN, x) if np.count_nonzero(nans) else x


def is_subnormal(x):
    return (np.abs(x) < np.finfo(x.dtype).tiny) & (x != 0)


def flush(x):
    return np.where(is_subnormal(x), x * 0, x)


def extremum(a, b, *, largest, nan_wins):
    """-0 is less than +0."""
    tied = (bits(a) & bits(b) if largest else bits(a) | bits(b)).view(a.dtype)
    result = np.where(a == b, tied, np.maximum(a, b) if largest else np.minimum(a, b))
    return result if nan_wins else np.where(np.isnan(a), b, np.where(np.isnan(b), a, result))


def to_integer(x, dtype, rounding):
    """It saturates. NaN gives 0, unless either type has 64 bits: then it sets the top bit alone."""
    whole, limits = TO_INTEGRAL[rounding](x), np.iinfo(dtype)
    above, below = whole >= float(limits.max + 1), whole < float(limits.min)
    result = whole.astype(dtype)
    result[above], result[below] = limits.max, limits.min
    bits(result)[np.isnan(x)] = 1 << limits.bits - 1 if 8 in (x.itemsize, dtype.itemsize) else 0
    return result


def to_float(x, dtype, rounding):
    nearest = x.astype(dtype)
    if rounding == "rn":
        return nearest
    exact, rounded = x.astype(object), nearest.astype(object)  # Python compares integers with floats exactly.
    down = x > 0 if rounding == "rz" else np.full(len(x), rounding == "rm")
    wrong = np.where(down, rounded > exact, rounded < exact)
    return np.where(wrong, np.nextafter(nearest, np.where(down, -np.inf, np.inf).astype(dtype)), nearest)


def saturate(x):
    return np.where(x > 0, np.minimum(x, 1), 0)


CLASSES = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda x: ~np.isnan(x),
    "notanumber": np.isnan,
    "normal": lambda x: np.isfinite(x) & ~is_subnormal(x),  # PTX counts the zeros as normal.
    "subnormal": is_subnormal,
}
