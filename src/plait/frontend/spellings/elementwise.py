"""NumPy's ufuncs, and their namesakes in `math` and `operator`."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from plait import ops, vector
from plait.frontend import arithmetic
from plait.frontend.arithmetic import elementwise
from plait.frontend.conversion import as_num, constant_int, derived, describe, nonzero, to_element
from plait.frontend.diagnostics import Refusal
from plait.frontend.promotion import INDEX, WEAK_INT, counting, floating, promote
from plait.frontend.spellings.library import bridged
from plait.frontend.values import Num
from plait.ops import Vector
from plait.prelude import arithmetic as prelude
from plait.vector._erf import erfc


def real(function: Callable[..., Vector], *operands: Any) -> Num:
    """A function of real numbers: an integer is taken as a weak float."""
    numbers = [as_num(operand) for operand in operands]
    return elementwise(function, floating(promote(*(number.element for number in numbers))), *numbers)


def _closed(function: Callable[..., Vector], *operands: Any) -> Num:
    """A function that takes integers as well as floats."""
    numbers = [as_num(operand) for operand in operands]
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


def integer(value: Num) -> Num:
    """As `int` converts. The result is an int64, unless it is built from Python numbers and constants alone."""
    if value.weak and value.element.is_integer:
        return value
    return to_element(value, WEAK_INT if value.weak and value.depends is not None else INDEX)


def round_to(a: Any, decimals: Any = 0) -> Num:
    value, places = as_num(a), constant_int(decimals, "the number of decimals")
    if places == 0 or (places > 0 and not value.element.is_float):
        return _rounded(ops.rint, value)
    there, back = (arithmetic.multiply, arithmetic.divide)[:: 1 if places > 0 else -1]
    scale = 10.0 ** min(abs(places), 308)
    return to_element(back(_rounded(ops.rint, there(value, scale)), scale), value.element)


def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Num:
    value = as_num(a)
    for extreme, bounds in ((arithmetic.maximum, (a_min, min)), (arithmetic.minimum, (a_max, max))):
        for bound in bounds:
            value = value if bound is None else extreme(value, _within_reach(as_num(bound), value))
    return value


def _within_reach(bound: Num, value: Num) -> Num:
    """As in NumPy, a Python integer beyond the range of an integer type is no bound at all."""
    if bound.element != WEAK_INT or value.weak or not value.element.is_integer:
        return bound
    limits = np.iinfo(value.dtype)
    return arithmetic.minimum(arithmetic.maximum(bound, limits.min), min(limits.max, 2**63 - 1))


def _logical(combine: arithmetic.Operator) -> arithmetic.Operator:
    return lambda x1, x2: combine(nonzero(as_num(x1)), nonzero(as_num(x2)))


def _log(x: Any, base: Any = None) -> Num:
    return real(vector.log, x) if base is None else arithmetic.divide(real(vector.log, x), real(vector.log, base))


def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Num:
    tolerance = arithmetic.add(atol, arithmetic.multiply(rtol, arithmetic.absolute(b)))
    near = arithmetic.less_equal(arithmetic.absolute(real(ops.sub, a, b)), tolerance)
    return arithmetic.bitwise_or(arithmetic.bitwise_and(near, real(prelude.isfinite, b)), arithmetic.equal(a, b))


def _bit_count(x: Any) -> Num:
    value = bridged(vector.popcount)(arithmetic.absolute(x))
    return derived(ops.cast(value.data, to=np.uint8), False, value)


def _one(rule: Callable[..., Num], function: Any) -> Callable[[Any], Num]:
    return lambda x, /: rule(function, x)


def _two(rule: Callable[..., Num], function: Any) -> Callable[[Any, Any], Num]:
    return lambda x1, x2, /: rule(function, x1, x2)


def _to_integer(primitive: ops.Primitive) -> Callable[[Any], Num]:
    return lambda x, /: integer(_rounded(primitive, scalar(x, f"math.{primitive.name}")))


# The names that a translation has in numpy, math and operator.
_ROWS: list[tuple[Callable[..., Any], str, str, str]] = [
    (arithmetic.add, "add", "", "add"),
    (arithmetic.subtract, "subtract", "", "sub"),
    (arithmetic.multiply, "multiply", "", "mul"),
    (arithmetic.divide, "divide", "", "truediv"),
    (arithmetic.floor_divide, "floor_divide", "", "floordiv"),
    (arithmetic.remainder, "remainder", "", "mod"),
    (arithmetic.power, "power", "", "pow"),
    (arithmetic.matmul, "matmul", "", "matmul"),
    (arithmetic.negative, "negative", "", "neg"),
    (arithmetic.positive, "positive", "", "pos"),
    (arithmetic.absolute, "absolute", "", "abs"),
    (arithmetic.bitwise_and, "bitwise_and", "", "and_"),
    (arithmetic.bitwise_or, "bitwise_or", "", "or_"),
    (arithmetic.bitwise_xor, "bitwise_xor", "", "xor"),
    (arithmetic.invert, "invert", "", "invert"),
    (arithmetic.left_shift, "left_shift", "", "lshift"),
    (arithmetic.right_shift, "right_shift", "", "rshift"),
    (arithmetic.equal, "equal", "", "eq"),
    (arithmetic.not_equal, "not_equal", "", "ne"),
    (arithmetic.less, "less", "", "lt"),
    (arithmetic.less_equal, "less_equal", "", "le"),
    (arithmetic.greater, "greater", "", "gt"),
    (arithmetic.greater_equal, "greater_equal", "", "ge"),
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
    (lambda x: arithmetic.divide(1, x), "reciprocal", "", ""),
    (lambda a, b: (arithmetic.floor_divide(a, b), arithmetic.remainder(a, b)), "divmod", "", ""),
    (lambda x: arithmetic.multiply(x, math.pi / 180), "radians deg2rad", "radians", ""),
    (lambda x: arithmetic.multiply(x, 180 / math.pi), "degrees rad2deg", "degrees", ""),
    (round_to, "round around", "", ""),
    (_one(real, ops.rint), "rint", "", ""),
    *((_one(_rounded, primitive), primitive.name, "", "") for primitive in (ops.floor, ops.ceil, ops.trunc)),
    *((_to_integer(primitive), "", primitive.name, "") for primitive in (ops.floor, ops.ceil, ops.trunc)),
    (_one(_closed, prelude.sign), "sign", "", ""),
    (_two(_closed, vector.fmod), "fmod", "", ""),
    (_two(real, vector.fmod), "", "fmod", ""),
    (lambda x, y: arithmetic.power(real(lambda x: x, x), y), "", "pow", ""),
    (_one(real, ops.absolute), "fabs", "fabs", ""),
    (_one(real, ops.sqrt), "sqrt", "sqrt", ""),
    (_one(real, vector.log), "log", "", ""),
    (_log, "", "log", ""),
    (_one(real, vector.erf), "", "erf", ""),
    (_one(real, erfc), "", "erfc", ""),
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

TABLE = {
    getattr(module, name): translate
    for translate, *spellings in _ROWS
    for module, names in zip((np, math, operator), spellings, strict=True)
    for name in names.split()
}
