"""What code on floats shares: their encoding, rounding by addition, polynomials, and paths that are rarely taken."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from plait import ops
from plait.ops import DType, Traced, Vector
from plait.storage import is_bfloat16

Table = Mapping[int, Sequence[float]]
"""Constants for each width of float."""


class Format(NamedTuple):
    """An IEEE binary format."""

    width: int
    mantissa: int
    """The stored bits of the significand."""
    bias: int

    @property
    def sign(self) -> int:
        return 1 << self.width - 1

    @property
    def tiny(self) -> float:
        """The smallest normal number."""
        return 2.0 ** (1 - self.bias)

    @property
    def magic(self) -> float:
        """Adding this to a small number rounds it to an integer, which then lies in the low bits of the sum."""
        return 1.5 * 2.0**self.mantissa


@cache
def _format(dtype: DType) -> Format:
    if is_bfloat16(dtype):
        return Format(width=16, mantissa=7, bias=127)
    info = np.finfo(dtype)
    return Format(info.bits, info.nmant, info.maxexp - 1)


def format_of(x: Vector) -> Format:
    return _format(x.dtype)


def like(x: Vector, value: float) -> Vector:
    """A constant of x's dtype."""
    return x.dtype.type(value)


def parts(table: Table, x: Vector) -> list[Vector]:
    return [like(x, value) for value in table[format_of(x).width]]


def unsigned(x: Vector) -> Vector:
    return ops.bitcast(x, to=f"u{x.dtype.itemsize}")


def signed(x: Vector) -> Vector:
    return ops.bitcast(x, to=f"i{x.dtype.itemsize}")


def from_bits(bits: Vector) -> Vector:
    return ops.bitcast(bits, to=f"f{bits.dtype.itemsize}")


def is_nan(x: Vector) -> Vector:
    return ops.ne(x, x)


def has_sign(x: Vector) -> Vector:
    return ops.lt(signed(x), 0)


def flip_sign(x: Vector, bits: Vector) -> Vector:
    """Negate x where the highest of these bits is set."""
    return ops.bitcast(unsigned(x) ^ (bits & format_of(x).sign), to=x.dtype)


def with_sign(magnitude: Vector, x: Vector) -> Vector:
    """Negate the magnitude where x is negative, as an odd function that is computed from |x| must."""
    return flip_sign(magnitude, unsigned(x))


def at_most(x: Vector, limit: Vector) -> Vector:
    """The lesser, or NaN if x is. This is one instruction, where IEEE's `minimum` takes several."""
    return ops.select(x > limit, limit, x)


def at_least(x: Vector, limit: Vector) -> Vector:
    return ops.select(x < limit, limit, x)


def nearest(x: Vector, factor: Vector) -> Vector:
    """The integer nearest to `x * factor`, if that is well below `2 ** mantissa`."""
    magic = format_of(x).magic
    return ops.fma(x, factor, magic) - magic


def low_bits(n: Vector, offset: int = 0) -> Vector:
    """An unsigned integer whose low bits are those of `n + offset`, for a small whole float n."""
    return unsigned(n + (format_of(n).magic + offset))


def power_of_two(n: Vector) -> Vector:
    """For a whole float n in the range of normal exponents."""
    format = format_of(n)
    return from_bits(low_bits(n, format.bias) << format.mantissa)


def binade(x: Vector) -> Vector:
    """The power of two at or below |x|, and 0 for a subnormal."""
    format = format_of(x)
    return from_bits(unsigned(x) & (format.sign - (1 << format.mantissa)))


def unit_of(size: Vector) -> tuple[Vector, Vector]:
    """A power of two near a size, and its reciprocal. Both are normal, whatever the size."""
    format = format_of(size)
    unit = at_most(at_least(binade(size), format.tiny), 1 / format.tiny)
    return unit, from_bits((2 * format.bias << format.mantissa) - unsigned(unit))


def small_float(n: Vector, dtype: DType) -> Vector:
    """Convert an integer that fits an int32, for which every target has an instruction."""
    return ops.cast(n if n.dtype == ops.INT32 else ops.cast(n, to=ops.INT32), to=dtype)


def polynomial(x: Vector, table: Table) -> Vector:
    """Evaluate coefficients given lowest first.

    The lowest two, which decide the error, go by Horner's rule. The rest of a long polynomial goes by Estrin's tree,
    which shortens the chain of dependent instructions.
    """
    coefficients = parts(table, x)
    is_long = len(coefficients) >= 7
    return by_horner(x, [*coefficients[:2], _estrin(x, coefficients[2:])] if is_long else coefficients)


def by_horner(x: Vector, coefficients: Sequence[Vector]) -> Vector:
    """In the fewest operations. The lowest coefficient comes first."""
    return reduce(lambda total, coefficient: ops.fma(total, x, coefficient), reversed(coefficients))


def _estrin(x: Vector, terms: Sequence[Vector]) -> Vector:
    pairs = [ops.fma(terms[k + 1], x, terms[k]) if k + 1 < len(terms) else terms[k] for k in range(0, len(terms), 2)]
    return pairs[0] if len(pairs) == 1 else _estrin(x * x, pairs)


def anywhere(condition: Vector) -> Vector:
    """Whether any element holds, as a 0-D bool."""
    if not isinstance(condition, Traced) or 0 in condition.shape:
        return np.bool_(0 not in condition.shape and np.any(condition))
    while condition.ndim:
        half = (condition.shape[0] + 1) // 2
        condition = condition[0] if condition.shape[0] == 1 else condition[:half] | condition[-half:]
    return condition


def patch_all(condition: Vector, rare: Callable[[], Sequence[Vector]], usual: Sequence[Vector]) -> Sequence[Vector]:
    """`rare()` where the condition holds and `usual` elsewhere, without running `rare` if it holds nowhere."""

    def blend() -> list[Vector]:
        return [ops.select(condition, new, old) for new, old in zip(rare(), usual, strict=True)]

    return ops.when(anywhere(condition), blend, lambda: usual, likely=False)


def patch(condition: Vector, rare: Callable[[], Vector], usual: Vector) -> Vector:
    return patch_all(condition, lambda: [rare()], [usual])[0]
