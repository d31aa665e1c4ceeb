"""Rounding of rational numbers, by the definition."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np


def rounded(value, dtype):
    """The float nearest to a rational number that is not zero, with ties to even."""
    info, size = ml_dtypes.finfo(dtype), abs(Fraction(value))
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= Fraction(2) ** exponent > size
    place = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    result = round(size / place) * place
    magnitude = math.inf if result >= 2**info.maxexp else float(result)
    return np.array(magnitude if value > 0 else -magnitude).astype(dtype)[()]


def near_ties(source, half, count, seed=0):
    """Values of `source` at and beside the midpoints between neighbouring 16-bit floats."""
    rng = np.random.default_rng(seed)
    top = int(np.array(ml_dtypes.finfo(half).max).view(np.uint16))
    bits = rng.integers(0, top, count).astype(np.uint16)
    middles = (bits.view(half).astype(float) + (bits + 1).view(half).astype(float)) / 2 * rng.choice([-1, 1], count)
    if source.kind == "f":
        middles = middles.astype(source)
        return np.concatenate([middles, np.nextafter(middles, np.inf), np.nextafter(middles, -np.inf)])
    info = np.iinfo(source)
    near = (int(middle) + step for middle in middles.tolist() if abs(middle) > 1 for step in (-1, 0, 1))
    return np.array([value for value in near if info.min <= value <= info.max], source)


def hard_fma_operands(dtype, count, seed=0):
    """Sums that cancel, that fall beside a tie, and that land among the subnormals."""
    rng, info = np.random.default_rng(seed), ml_dtypes.finfo(dtype)
    bits, lowest = info.nmant + 1, info.minexp - info.nmant

    def numbers(exponents):
        sparse = 2 ** (bits - 1) | 1 << rng.integers(0, bits, count) | 1 << rng.integers(0, bits, count)
        digits = np.choose(rng.integers(0, 3, count), [rng.integers(1, 2**bits, count), sparse, 2**bits - 1])
        return np.ldexp(digits * rng.choice([-1.0, 1.0], count), exponents - bits).astype(dtype)

    with np.errstate(all="ignore"):
        centres = rng.choice([0, lowest, info.minexp, info.minexp, info.maxexp], count)
        first = centres // 2 + rng.integers(-3, 4, count)
        a, b = numbers(first), numbers(centres - first + rng.integers(-3, 4, count))
        gaps = rng.choice([0, bits, -bits, -2 * bits, -5 * bits], count) + rng.integers(-3, 4, count)
        return a, b, np.where(rng.random(count) < 0.2, -(a * b), numbers(centres + gaps))
