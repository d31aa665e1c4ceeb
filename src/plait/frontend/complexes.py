"""Complex numbers, as pairs of floats. Their arithmetic is that of the parts, so the type rules are the same."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait import ops, vector
from plait.frontend import arithmetic, comparisons, conversion, powers
from plait.frontend.arithmetic import add, divide, multiply, negative, subtract, where
from plait.frontend.conversion import as_real, describe, to_element
from plait.frontend.diagnostics import Refusal
from plait.frontend.emitter import known
from plait.frontend.promotion import floating, promote
from plait.frontend.values import Complex, Num, literal
from plait.ops import DType, Vector
from plait.prelude import arithmetic as prelude

_MOST_FACTORS = 100
"""As in Python and NumPy, a power by an integer up to this is a product."""


def make(real: Any, imag: Any) -> Complex:
    """Of two real numbers of any type."""
    a, b = as_real(real), as_real(imag)
    if a.shape or b.shape:
        raise Refusal(f"the part of a complex number cannot be {describe(a if a.shape else b)}")
    element = floating(promote(a.element, b.element))
    element = element._replace(dtype=ops.FLOAT32) if element.dtype.itemsize < 4 else element
    return Complex(to_element(a, element), to_element(b, element))


def as_complex(value: Any) -> Complex:
    return value if isinstance(value, Complex) else make(value, 0.0)


def parts(value: Num | Complex) -> list[Num]:
    return [*value] if isinstance(value, Complex) else [value]


def joined(parts: Sequence[Num]) -> Num | Complex:
    return Complex(*parts) if len(parts) == 2 else parts[0]


def data_of(value: Num | Complex) -> list[Vector]:
    return [part.data for part in parts(value)]


def cast(value: Any, dtype: DType) -> Num | Complex:
    """As `astype`, except that it does not drop an imaginary part."""
    if dtype.kind == "c":
        return Complex(*(conversion.cast(part, np.finfo(dtype).dtype) for part in _pair(value)))
    if isinstance(value, Complex) and dtype != ops.BOOL:
        raise Refusal(f"cannot convert {describe(value)} to {dtype}", "Write .real or abs(...).")
    return conversion.cast(is_nonzero(value) if isinstance(value, Complex) else conversion.as_num(value), dtype)


def _pair(value: Any) -> list[Num]:
    return [*value] if isinstance(value, Complex) else [as_real(value), literal(0.0)]


def _real(function: Callable[..., Vector], *operands: Num) -> Num:
    return arithmetic.elementwise(function, operands[0].element, *operands)


def _by_part(operator: Callable[..., Num]) -> Callable[..., Complex]:
    return lambda *numbers: make(*map(operator, *map(as_complex, numbers)))


def product(left: Any, right: Any) -> Complex:
    (a, b), (c, d) = as_complex(left), as_complex(right)
    return Complex(subtract(multiply(a, c), multiply(b, d)), add(multiply(a, d), multiply(b, c)))


def quotient(left: Any, right: Any) -> Complex:
    """Smith's method, which scales by the larger part of the divisor and so does not overflow early."""
    if not isinstance(right, Complex):
        return make(*(divide(part, right) for part in left))
    (a, b), (c, d) = as_complex(left), right
    is_steep = comparisons.less(arithmetic.absolute(c), arithmetic.absolute(d))
    a, b, c, d = (where(is_steep, *pair) for pair in ((b, a), (negative(a), b), (d, c), (negative(c), d)))
    ratio = where(comparisons.equal(c, 0), 0.0, divide(d, c))
    scale = add(c, multiply(d, ratio))
    return make(divide(add(a, multiply(b, ratio)), scale), divide(subtract(b, multiply(a, ratio)), scale))


def power(base: Any, exponent: Any) -> Complex:
    z, folded = as_complex(base), known(exponent.data) if isinstance(exponent, Num) else None
    if folded is not None and exponent.is_constant and float(folded).is_integer() and abs(folded) <= _MOST_FACTORS:
        result = make(to_element(literal(1.0), z.real.element), 0.0) if not folded else z
        for bit in format(abs(int(folded)), "b")[1:]:
            result = product(product(result, result), z) if bit == "1" else product(result, result)
        return quotient(1.0, result) if folded < 0 else result
    w = as_complex(exponent)
    at_zero = where(is_nonzero(w), where(comparisons.less(0, w.real), 0.0, math.nan), 1.0)
    return _chosen(is_nonzero(z), exp(product(w, log(z))), make(at_zero, multiply(at_zero, 0.0)))


def magnitude(z: Complex) -> Num:
    return _real(prelude.hypot, *z)


def angle(z: Any) -> Num:
    real, imag = as_complex(z)
    return _real(vector.atan2, imag, real)


def conjugate(z: Complex) -> Complex:
    return Complex(z.real, negative(z.imag))


def exp(z: Any) -> Complex:
    real, imag = as_complex(z)
    length = _real(vector.exp, real)
    sine = where(comparisons.equal(imag, 0), imag, multiply(length, _real(vector.sin, imag)))
    return make(multiply(length, _real(vector.cos, imag)), sine)


def log(z: Any) -> Complex:
    return Complex(_real(vector.log, magnitude(as_complex(z))), angle(z))


def sqrt(z: Any) -> Complex:
    """The root with a positive real part. Its larger part comes from a sum without cancellation."""
    real, imag = z = as_complex(z)
    is_left = comparisons.less(real, 0)
    # Unlike `abs`, these have a slope on the axes, where the root is smooth.
    width, height = where(is_left, negative(real), real), _real(vector.copysign, imag, conversion.as_num(1.0))
    larger = _real(ops.sqrt, add(multiply(width, 0.5), multiply(magnitude(z), 0.5)))
    is_finite = _real(prelude.isfinite, imag)
    smaller = where(is_finite, divide(height, multiply(larger, 2.0)), larger)
    smaller = where(comparisons.equal(larger, 0), larger, smaller)
    return Complex(where(is_left, smaller, larger), _real(vector.copysign, where(is_left, larger, smaller), imag))


def sin(z: Any) -> Complex:
    x, y = as_complex(z)
    return Complex(
        *(multiply(_real(f, x), _real(g, y)) for f, g in ((vector.sin, vector.cosh), (vector.cos, vector.sinh)))
    )


def cos(z: Any) -> Complex:
    x, y = as_complex(z)
    pairs = (vector.cos, vector.cosh), (vector.sin, vector.sinh)
    return conjugate(Complex(*(multiply(_real(f, x), _real(g, y)) for f, g in pairs)))


def is_nonzero(z: Complex) -> Num:
    return _any(conversion.nonzero)(z)


def _equal(left: Any, right: Any) -> Any:
    return arithmetic.bitwise_and(*map(comparisons.equal, _pair(left), _pair(right)))


def _any(test: Callable[[Num], Num]) -> Callable[[Complex], Num]:
    return lambda z: arithmetic.bitwise_or(*map(test, z))


def _chosen(condition: Any, then: Any, otherwise: Any) -> Complex:
    return _by_part(lambda a, b: where(condition, a, b))(then, otherwise)


OPERATORS: dict[Callable[..., Any], Callable[..., Any]] = {
    add: _by_part(add),
    subtract: _by_part(subtract),
    negative: _by_part(negative),
    arithmetic.positive: as_complex,
    multiply: product,
    divide: quotient,
    powers.power: power,
    arithmetic.absolute: magnitude,
    comparisons.equal: _equal,
    comparisons.not_equal: lambda a, b: arithmetic.logical_not(_equal(a, b)),
    where: _chosen,
}
"""What each operator on real numbers is for complex ones."""

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "angle": angle,
    "conj": conjugate,
    "exp": exp,
    "log": log,
    "sqrt": sqrt,
    "sin": sin,
    "cos": cos,
    "square": lambda z: product(z, z),
    "reciprocal": lambda z: quotient(1.0, z),
    "isnan": _any(lambda x: _real(prelude.isnan, x)),
    "isinf": _any(lambda x: _real(prelude.isinf, x)),
    "isfinite": lambda z: arithmetic.bitwise_and(*(_real(prelude.isfinite, part) for part in z)),
}
"""By their names in NumPy and in `cmath`."""
