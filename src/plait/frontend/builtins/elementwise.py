"""NumPy's ufuncs, and their namesakes in `math` and `operator`."""

import cmath
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import reduce, wraps
from typing import Any

import numpy as np

from plait import ops, vector
from plait.frontend import arithmetic, comparisons, complexes, growing, integers, merging, powers, products, ufuncs
from plait.frontend.arithmetic import elementwise
from plait.frontend.builtins import creation
from plait.frontend.builtins.library import bridged
from plait.frontend.conversion import (
    as_num,
    as_numpy,
    as_operand,
    as_real,
    constant_int,
    derived,
    describe,
    nonzero,
    to_element,
)
from plait.frontend.diagnostics import Refusal
from plait.frontend.promotion import WEAK_FLOAT, WEAK_INT, Element, Origin, accumulating, counting, floating, promote
from plait.frontend.signatures import Translate, mismatch
from plait.frontend.values import Num, is_huge
from plait.ops import Vector
from plait.prelude import arithmetic as prelude
from plait.prelude import gamma
from plait.vector._erf import erfc


def real(function: Callable[..., Vector], *operands: Any) -> Num:
    """A function of real numbers: an integer is taken as a weak float."""
    numbers = [as_operand(as_real(operand)) for operand in operands]
    return elementwise(function, floating(promote(*(number.element for number in numbers))), *numbers)


def _closed(function: Callable[..., Vector], *operands: Any) -> Num:
    """A function that takes integers as well as floats."""
    numbers = [as_operand(operand) for operand in operands]
    return elementwise(function, counting(promote(*(number.element for number in numbers))), *numbers)


def _rounded(primitive: ops.Primitive, x: Any) -> Num:
    value = as_num(x)
    return elementwise(primitive, value.element, value) if value.element.is_float else value


def scalar(x: Any, name: str) -> Num:
    value = as_num(x)
    if value.shape:
        hint = "Write .astype(...) to convert a vector, or use the NumPy function of the same name."
        raise Refusal(f"{name}() takes one number, not {describe(value)}", hint)
    return value


def integer(x: Any, name: str, rounding: ops.Primitive | None = None) -> Any:
    """As `int` converts, perhaps after rounding."""
    if is_huge(x):
        return x
    value = scalar(x, name)
    return integers.truncated(_rounded(rounding, value) if rounding else value)


def round_to(a: Any, decimals: Any = 0) -> Any:
    value, places = as_num(a), constant_int(decimals, "the number of decimals")
    if places == 0 or (places > 0 and not value.element.is_float):
        return _rounded(ops.rint, value)
    if integers.are_exact(value):
        return _nearest_multiple(value, powers.power(10, -places))
    there, back = (arithmetic.multiply, arithmetic.divide)[:: 1 if places > 0 else -1]
    scale = 10.0 ** min(abs(places), 308)
    scaled = there(value, scale)
    if value.element.is_python and places > 0:
        scaled = elementwise(_off_false_ties, scaled.element, scaled, value, as_num(scale))
    return to_element(back(_rounded(ops.rint, scaled), scale), value.element)


def _nearest_multiple(value: Num, unit: Any) -> Any:
    """A tie goes to the even multiple."""
    low, rest = arithmetic.floor_divide(value, unit), arithmetic.remainder(value, unit)
    goes_up = comparisons.greater(arithmetic.add(arithmetic.multiply(rest, 2), arithmetic.bitwise_and(low, 1)), unit)
    return arithmetic.multiply(arithmetic.add(low, goes_up), unit)


def _off_false_ties(scaled: Vector, value: Vector, scale: Vector) -> Vector:
    """Python rounds the exact product: 2.675 is a little less than it looks, although `2.675 * 100` is 267.5."""
    error, is_tie = ops.fma(value, scale, ops.neg(scaled)), ops.eq(ops.sub(scaled, ops.floor(scaled)), 0.5)
    nearer = ops.select(ops.lt(error, 0), ops.floor(scaled), ops.ceil(scaled))
    return ops.select(ops.and_(is_tie, ops.ne(error, 0)), nearer, scaled)


def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Num:
    value = as_numpy(a)
    for extreme, bounds in ((arithmetic.maximum, (a_min, min)), (arithmetic.minimum, (a_max, max))):
        for bound in bounds:
            value = value if bound is None else extreme(value, _within_reach(as_num(bound), value))
    return value


def _within_reach(bound: Num, value: Num) -> Any:
    """As in NumPy, a Python integer beyond the range of an integer type is no bound at all."""
    if bound.element != WEAK_INT or value.weak or not value.element.is_integer:
        return bound
    limits = np.iinfo(value.dtype)
    return arithmetic.minimum(arithmetic.maximum(bound, limits.min), min(limits.max, 2**63 - 1))


def _logical(combine: arithmetic.Operator) -> arithmetic.Operator:
    return lambda x1, x2: combine(nonzero(as_num(x1)), nonzero(as_num(x2)))


def _log(x: Any, base: Any = None) -> Any:
    return real(vector.log, x) if base is None else arithmetic.divide(real(vector.log, x), real(vector.log, base))


def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    tolerance = arithmetic.add(atol, arithmetic.multiply(rtol, arithmetic.absolute(b)))
    near = comparisons.less_equal(arithmetic.absolute(real(ops.sub, a, b)), tolerance)
    return arithmetic.bitwise_or(arithmetic.bitwise_and(near, real(prelude.isfinite, b)), comparisons.equal(a, b))


def _are_close(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    """`math.isclose`"""
    a, b = (to_element(as_real(x), WEAK_FLOAT) for x in (a, b))
    gap = arithmetic.absolute(arithmetic.subtract(a, b))
    size = arithmetic.maximum(arithmetic.absolute(a), arithmetic.absolute(b))
    near = comparisons.less_equal(gap, arithmetic.maximum(arithmetic.multiply(rel_tol, size), abs_tol))
    return arithmetic.bitwise_or(arithmetic.bitwise_and(near, real(prelude.isfinite, gap)), comparisons.equal(a, b))


def _step(x1: Any, x2: Any, /) -> Any:
    return real(lambda x, at_zero: ops.select(ops.eq(x, 0), at_zero, ops.maximum(prelude.sign(x), 0)), x1, x2)


def _sinc(x: Any) -> Any:
    angle = real(lambda x: ops.select(ops.eq(x, 0), np.finfo(x.dtype).eps, ops.mul(x, math.pi)), x)
    return arithmetic.divide(real(vector.sin, angle), angle)


def _nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if not (value := as_numpy(x)).element.is_float:
        return value
    most = float(np.finfo(value.dtype).max)
    ends = most if posinf is None else posinf, -most if neginf is None else neginf
    finite = arithmetic.where(real(prelude.isinf, value), arithmetic.where(comparisons.less(0, value), *ends), value)
    return arithmetic.where(real(prelude.isnan, value), nan, finite)


def _bit_count(x: Any) -> Num:
    value = bridged(vector.popcount)(arithmetic.absolute(x))
    return derived(ops.cast(value.data, to=np.uint8), False, value)


def _one(rule: Callable[..., Num], function: Any) -> Callable[[Any], Num]:
    return lambda x, /: rule(function, x)


def _two(rule: Callable[..., Num], function: Any) -> Callable[[Any, Any], Num]:
    return lambda x1, x2, /: rule(function, x1, x2)


def _to_integer(primitive: ops.Primitive) -> Callable[[Any], Num]:
    return lambda x, /: integer(x, f"math.{primitive.name}", primitive)


def _reciprocal(x: Any, /) -> Any:
    if not as_num(x).element.is_float:
        raise Refusal("np.reciprocal of an integer is an integer, and so nearly always 0", "Write 1 / x.")
    return arithmetic.divide(1, x)


def _as_numpys(translate: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy takes Python's numbers for its own, unless one of its own is among them, and gives its own."""

    @wraps(translate)
    def function(*arguments: Any, **keywords: Any) -> Any:
        if all(isinstance(argument, Num) and argument.element.is_python for argument in arguments):
            arguments = tuple(
                to_element(x, Element(ops.INT64)) if x.element.is_integer else as_numpy(x) for x in arguments
            )
        return merging.transform(translate(*arguments, **keywords), as_numpy)

    return function


def _as_pythons(translate: Callable[..., Any]) -> Callable[..., Any]:
    """`math` gives Python's numbers. A narrower float gives a float32, but its comparisons are Python's bools."""

    @wraps(translate)
    def function(*arguments: Any, **keywords: Any) -> Any:
        result = translate(
            *(to_element(x, accumulating(x.element)) if _is_half(x) else x for x in arguments), **keywords
        )
        return as_python(result) if isinstance(result, Num) and not result.shape else result

    return function


def _is_half(value: Any) -> bool:
    return isinstance(value, Num) and value.element.is_float and value.dtype.itemsize == 2


def as_python(value: Num) -> Num:
    return replace(value, weak=value.weak or value.element.is_bool, origin=Origin.PYTHON)


# The names that a translation has in numpy, math and operator.
_ROWS: list[tuple[Callable[..., Any], str, str, str]] = [
    (arithmetic.add, "add", "", "add"),
    (arithmetic.subtract, "subtract", "", "sub"),
    (arithmetic.multiply, "multiply", "", "mul"),
    (arithmetic.divide, "divide", "", "truediv"),
    (arithmetic.floor_divide, "floor_divide", "", "floordiv"),
    (arithmetic.remainder, "remainder", "", "mod"),
    (powers.power, "power", "", "pow"),
    (arithmetic.negative, "negative", "", "neg"),
    (arithmetic.positive, "positive", "", "pos"),
    (arithmetic.absolute, "absolute", "", "abs"),
    (arithmetic.bitwise_and, "bitwise_and", "", "and_"),
    (arithmetic.bitwise_or, "bitwise_or", "", "or_"),
    (arithmetic.bitwise_xor, "bitwise_xor", "", "xor"),
    (arithmetic.invert, "invert", "", "invert"),
    (arithmetic.left_shift, "left_shift", "", "lshift"),
    (arithmetic.right_shift, "right_shift", "", "rshift"),
    (comparisons.equal, "equal", "", "eq"),
    (comparisons.not_equal, "not_equal", "", "ne"),
    (comparisons.less, "less", "", "lt"),
    (comparisons.less_equal, "less_equal", "", "le"),
    (comparisons.greater, "greater", "", "gt"),
    (comparisons.greater_equal, "greater_equal", "", "ge"),
    (arithmetic.logical_not, "logical_not", "", ""),
    (_logical(arithmetic.bitwise_and), "logical_and", "", ""),
    (_logical(arithmetic.bitwise_or), "logical_or", "", ""),
    (_logical(arithmetic.bitwise_xor), "logical_xor", "", ""),
    (arithmetic.minimum, "minimum", "", ""),
    (arithmetic.maximum, "maximum", "", ""),
    (_two(_closed, vector.min), "fmin", "", ""),
    (_two(_closed, vector.max), "fmax", "", ""),
    (arithmetic.where, "where", "", ""),
    (clip, "clip", "", ""),
    (_isclose, "isclose", "", ""),
    (_bit_count, "bitwise_count", "", ""),
    (lambda x: arithmetic.multiply(x, x), "square", "", ""),
    (_reciprocal, "reciprocal", "", ""),
    (lambda z: real(vector.atan2, 0.0, z), "angle", "", ""),
    (_two(real, prelude.logaddexp), "logaddexp", "", ""),
    (_nan_to_num, "nan_to_num", "", ""),
    (lambda x: arithmetic.multiply(x, math.pi / 180), "radians deg2rad", "radians", ""),
    (lambda x: arithmetic.multiply(x, 180 / math.pi), "degrees rad2deg", "degrees", ""),
    (round_to, "round around", "", ""),
    (_one(real, ops.rint), "rint", "", ""),
    *((_one(_rounded, primitive), primitive.name, "", "") for primitive in (ops.floor, ops.ceil, ops.trunc)),
    (_one(_rounded, ops.trunc), "fix", "", ""),
    (lambda x: comparisons.equal(x, math.inf), "isposinf", "", ""),
    (lambda x: comparisons.equal(x, -math.inf), "isneginf", "", ""),
    (lambda x1, x2: powers.power(creation.array(x1, np.float64), x2), "float_power", "", ""),
    (_step, "heaviside", "", ""),
    (_sinc, "sinc", "", ""),
    (_are_close, "", "isclose", ""),
    *((_to_integer(primitive), "", primitive.name, "") for primitive in (ops.floor, ops.ceil, ops.trunc)),
    (_one(_closed, prelude.sign), "sign", "", ""),
    (_two(_closed, vector.fmod), "fmod", "", ""),
    (_two(real, vector.fmod), "", "fmod", ""),
    (lambda x, y: powers.power(real(lambda x: x, x), y), "", "pow", ""),
    (_one(real, ops.absolute), "fabs", "fabs", ""),
    (_one(real, ops.sqrt), "sqrt", "sqrt", ""),
    (_one(real, vector.log), "log", "", ""),
    (_log, "", "log", ""),
    (_one(real, vector.erf), "", "erf", ""),
    (_one(real, erfc), "", "erfc", ""),
    (_one(real, gamma.gamma), "", "gamma", ""),
    (_one(real, gamma.lgamma), "", "lgamma", ""),
    (_two(real, vector.copysign), "copysign", "copysign", ""),
    (_two(real, vector.atan2), "arctan2", "atan2", ""),
    (_two(real, prelude.hypot), "hypot", "", ""),
    (
        lambda *sides: reduce(_two(real, prelude.hypot), sides[1:], real(ops.absolute, *sides[:1] or [0])),
        "",
        "hypot",
        "",
    ),
    (bridged(vector.ldexp), "ldexp", "ldexp", ""),
    (bridged(vector.fma), "", "fma" if hasattr(math, "fma") else "", ""),
    (_one(real, prelude.signbit), "signbit", "", ""),
    *((_one(real, getattr(prelude, name)), name, name, "") for name in ("isnan", "isinf", "isfinite", "cbrt")),
    *((_one(real, getattr(prelude, f"arc{name}")), f"arc{name}", f"a{name}", "") for name in ("sinh", "cosh", "tanh")),
    *((_one(real, getattr(vector, f"a{name}")), f"arc{name}", f"a{name}", "") for name in ("sin", "cos", "tan")),
    *(
        (_one(real, getattr(vector, name)), name, name, "")
        for name in ("exp", "exp2", "expm1", "log2", "log10", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh")
    ),
]


def _universal(name: str, translate: Translate, on_complex: Translate | None, inputs: int | None = None) -> Translate:
    """For arrays of any size. After its `inputs`, a ufunc takes `out`."""

    def function(*arguments: Any, **keywords: Any) -> Any:
        if inputs is not None and len(arguments) == inputs + 1:
            return ufuncs.deliver(function(*arguments[:-1], **keywords), arguments[-1])
        dtype = keywords.pop("dtype", None) if inputs else None
        if refusal := mismatch(name, translate, arguments, keywords):
            raise refusal
        if dtype is not None:
            arguments = tuple(creation.array(argument, dtype) for argument in arguments)

        def by_position(*operands: Any) -> Any:
            return translate(
                *operands[: len(arguments)], **dict(zip(keywords, operands[len(arguments) :], strict=True))
            )

        operands = map(growing.as_view, (*arguments, *keywords.values()))
        return ufuncs.apply(by_position, *operands, on_complex=on_complex)

    return function


def _of_numpy(name: str, translate: Translate) -> Translate:
    on_complex = complexes.OPERATORS.get(translate) or complexes.FUNCTIONS.get(name)
    return _universal(name, _as_numpys(translate), on_complex, getattr(getattr(np, name), "nin", None))


def _conjugate(x: Any, /) -> Any:
    return ufuncs.apply(as_numpy, x, on_complex=complexes.conjugate)


def _of_helper(function: Callable[..., Vector]) -> Translate:
    """For Plait's own algorithms."""
    return lambda *operands: ufuncs.apply(_as_numpys(lambda *numbers: real(function, *numbers)), *operands)


def _of_math(name: str, translate: Translate) -> Translate:
    return _as_pythons(translate)


def _of_operator(name: str, translate: Translate) -> Translate:
    return _universal(name, translate, complexes.OPERATORS.get(translate))


TABLE: dict[Any, Translate] = {
    getattr(module, name): adapt(name, translate)
    for translate, *spellings in _ROWS
    for module, adapt, names in zip((np, math, operator), (_of_numpy, _of_math, _of_operator), spellings, strict=True)
    for name in names.split()
}
TABLE |= {
    np.conj: _conjugate,
    **{each: _of_helper(each) for each in (prelude.length, prelude.lerp, prelude.closed_lerp)},
    abs: TABLE[operator.abs],
    divmod: lambda x, y, /: (TABLE[operator.floordiv](x, y), TABLE[operator.mod](x, y)),
    np.divmod: lambda x1, x2, /: (TABLE[np.floor_divide](x1, x2), TABLE[np.remainder](x1, x2)),
    operator.matmul: products.matmul,
    cmath.phase: complexes.angle,
    cmath.polar: lambda z, /: (complexes.magnitude(complexes.as_complex(z)), complexes.angle(z)),
    cmath.rect: lambda r, phi, /: complexes.make(
        *(arithmetic.multiply(r, real(f, phi)) for f in (vector.cos, vector.sin))
    ),
    **{
        getattr(cmath, name): lambda z, /, rule=rule: rule(complexes.as_complex(z))
        for name, rule in complexes.FUNCTIONS.items()
        if hasattr(cmath, name)
    },
}
