"""Python's operators on numbers and vectors: convert by the type rules, check, and apply a primitive."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from plait import ops, vector
from plait.frontend.conversion import as_num, broadcast_shape, converted, derived, every, nonzero, to_element
from plait.frontend.diagnostics import Refusal
from plait.frontend.emitter import emitter, known
from plait.frontend.natives import traced
from plait.frontend.promotion import WEAK_BOOL, Element, accumulating, counting, floating, promote
from plait.frontend.values import Num
from plait.ops import Vector
from plait.prelude import arithmetic as prelude
from plait.prelude import linalg

Operator: TypeAlias = Callable[[Any, Any], Num]


def elementwise(function: Callable[..., Vector], element: Element, *operands: Num) -> Num:
    """Apply a function to the operands in one element type and one shape."""
    shape = broadcast_shape(*(operand.shape for operand in operands))
    data = traced(function, *(ops.broadcast(converted(operand, element), shape) for operand in operands))
    if data.dtype != element.dtype or (data.dtype == ops.BOOL and shape):
        return derived(data, element.weak and not shape, *operands)
    coord = next((operand.coord for operand in operands if operand.coord and operand.shape == shape), None)
    result = derived(data, element.weak, *operands)
    return replace(result, coord=coord) if coord and element.is_integer else result


def _operands(a: Any, b: Any) -> tuple[Element, Num, Num]:
    a, b = as_num(a), as_num(b)
    return promote(a.element, b.element), a, b


def _ring(primitive: ops.Primitive, on_bools: ops.Primitive) -> Operator:
    def operator(left: Any, right: Any) -> Num:
        element, a, b = _operands(left, right)
        if element == Element(ops.BOOL):
            return elementwise(on_bools, element, a, b)
        return elementwise(primitive, counting(element), a, b)

    return operator


add = _ring(ops.add, ops.or_)
multiply = _ring(ops.mul, ops.and_)


def subtract(left: Any, right: Any) -> Num:
    element, a, b = _operands(left, right)
    if element == Element(ops.BOOL):
        raise Refusal("cannot subtract one bool from another", "Write ^ for `differs`, or int(...) - int(...).")
    return elementwise(ops.sub, counting(element), a, b)


def divide(left: Any, right: Any) -> Num:
    element, a, b = _operands(left, right)
    if (a.coord or b.coord) and element.is_integer:
        return elementwise(_truncated_quotient, element, a, b)
    return elementwise(ops.div, floating(element), a, b)


def floor_divide(left: Any, right: Any) -> Num:
    element, a, b = _operands(left, right)
    return elementwise(prelude.floor_divide if element.is_float else _quotient, counting(element), a, b)


def remainder(left: Any, right: Any) -> Num:
    element, a, b = _operands(left, right)
    return elementwise(prelude.remainder if element.is_float else _modulus, counting(element), a, b)


def _check_divisor(divisor: Vector) -> None:
    emitter().check(every(ops.ne(divisor, 0)), lambda: ZeroDivisionError("integer division or modulo by zero"))


def _quotient(a: Vector, b: Vector) -> Vector:
    _check_divisor(b)
    return ops.floordiv(a, b)


def _modulus(a: Vector, b: Vector) -> Vector:
    _check_divisor(b)
    return ops.mod(a, b)


def _truncated_quotient(a: Vector, b: Vector) -> Vector:
    floored = _quotient(a, b)
    return ops.add(floored, ops.cast(ops.and_(ops.lt(floored, 0), ops.ne(ops.mod(a, b), 0)), to=a.dtype))


_EXACT_POWERS: dict[float, Callable[[Vector], Vector]] = {
    2: lambda x: ops.mul(x, x),
    3: lambda x: ops.mul(ops.mul(x, x), x),
    1: lambda x: x,
    -1: lambda x: ops.div(1, x),
    0.5: ops.sqrt,
}
_MOST_FACTORS = 16
"""With `fastmath`, a power up to this is a product."""


def power(left: Any, right: Any) -> Num:
    element, a, b = _operands(left, right)
    if not element.is_float and element.weak and b.is_constant and np.any(b.data < 0):
        element = floating(element)  # as in Python, 2 ** -1 is 0.5
    if not element.is_float:
        return elementwise(_integer_power, counting(element), a, b)
    if b.shape:
        return elementwise(vector.pow, element, a, b)
    return derived(_float_power(converted(a, element), converted(b, element)), element.weak, a, b)


def _float_power(base: Vector, exponent: Vector) -> Vector:
    """One exponent for all elements. The common ones are plain arithmetic, whenever they come to be known."""
    if (folded := known(exponent)) is not None and float(folded) in _EXACT_POWERS:
        return _EXACT_POWERS[float(folded)](base)
    if emitter().fastmath and folded is not None and 0 < abs(folded) <= _MOST_FACTORS and folded % 0.5 == 0:
        return _multiplied(base, float(folded))
    result = vector.pow(base, ops.broadcast(exponent, base.shape))
    if folded is None:
        for special, compute in _EXACT_POWERS.items():
            result = ops.select(ops.eq(exponent, special), compute(base), result)
    return result


def _multiplied(base: Vector, exponent: float) -> Vector:
    """A power by a multiple of a half, which rounds several times."""
    if exponent < 0:
        return ops.div(1, _multiplied(base, -exponent))
    if exponent % 1:
        return ops.mul(_multiplied(base, exponent - 0.5), ops.sqrt(base)) if exponent > 1 else ops.sqrt(base)
    half = base if exponent == 1 else _multiplied(ops.mul(base, base), exponent // 2)
    return ops.mul(half, base) if exponent > 1 and exponent % 2 else half


def _integer_power(base: Vector, exponent: Vector) -> Vector:
    message = "an integer cannot be raised to a negative integer power; make the base a float"
    emitter().check(every(ops.le(0, exponent)), lambda: ValueError(message))
    folded, root = known(exponent), known(base)
    if folded is None and root is not None and np.all(root == 2):
        return ops.shl(np.ones_like(root), exponent)
    if folded is None and root is not None and np.all(root == -1):
        return ops.sub(1, ops.shl(ops.and_(exponent, 1), 1))
    if folded is None or len(np.unique(folded)) != 1:
        return prelude.power(base, ops.maximum(exponent, 0))
    result = np.ones(base.shape, base.dtype)[()]
    for bit in format(max(int(folded.flat[0]), 0), "b"):
        result = ops.mul(result, result)
        result = ops.mul(result, base) if bit == "1" else result
    return result


def matmul(left: Any, right: Any) -> Num:
    element, a, b = _operands(left, right)
    return derived(traced(linalg.matmul, converted(a, element), converted(b, element)), element.weak, a, b)


def _bitwise(symbol: str, primitive: ops.Primitive) -> Operator:
    def operator(left: Any, right: Any) -> Num:
        element, a, b = _operands(left, right)
        if element.is_float:
            hint = "Cast both to one integer type. Between comparisons, write parentheses: (a < b) & (c < d)."
            raise Refusal(f"`{symbol}` does not take {a.element} and {b.element}", hint)
        return elementwise(primitive, element if "b" in primitive.kinds else counting(element), a, b)

    return operator


bitwise_and, bitwise_or, bitwise_xor = _bitwise("&", ops.and_), _bitwise("|", ops.or_), _bitwise("^", ops.xor)
left_shift, right_shift = _bitwise("<<", ops.shl), _bitwise(">>", ops.shr)


def _extreme(primitive: ops.Primitive, on_bools: ops.Primitive) -> Operator:
    def operator(left: Any, right: Any) -> Num:
        element, a, b = _operands(left, right)
        return elementwise(on_bools if element.is_bool else primitive, element, a, b)

    return operator


minimum, maximum = _extreme(ops.minimum, ops.and_), _extreme(ops.maximum, ops.or_)


def _comparison(primitive: ops.Primitive, *, swap: bool = False) -> Operator:
    def operator(left: Any, right: Any) -> Num:
        element, a, b = _operands(right, left) if swap else _operands(left, right)
        if a.element.is_integer and b.element.is_integer and a.dtype != b.dtype:
            broadcast_shape(a.shape, b.shape)
            data = _compare_integers(primitive, a, b)
            return derived(data, a.weak and b.weak and not data.shape, a, b)
        return elementwise(primitive, element if "b" in primitive.kinds else counting(element), a, b)

    return operator


def _compare_integers(primitive: ops.Primitive, a: Num, b: Num) -> Vector:
    """Exactly, as NumPy does, even where one side would not fit the other's type."""
    for number, other in ((a, b), (b, a)):
        folded, limits = known(number.data), np.iinfo(other.dtype)
        if folded is not None and all(limits.min <= item <= limits.max for item in folded.ravel().tolist()):
            return primitive(ops.cast(a.data, to=other.dtype), ops.cast(b.data, to=other.dtype))
    dtype = np.promote_types(a.dtype, b.dtype)
    if dtype.kind != "f":
        return primitive(ops.cast(a.data, to=dtype), ops.cast(b.data, to=dtype))
    signed, order = (a, (0, 1)) if a.dtype.kind == "i" else (b, (1, 0))
    unsigned = primitive(ops.cast(a.data, to=ops.UINT64), ops.cast(b.data, to=ops.UINT64))
    return ops.select(ops.lt(signed.data, 0), primitive(*np.array(order)), unsigned)


equal, not_equal = _comparison(ops.eq), _comparison(ops.ne)
less, less_equal = _comparison(ops.lt), _comparison(ops.le)
greater, greater_equal = _comparison(ops.lt, swap=True), _comparison(ops.le, swap=True)


def negative(operand: Any) -> Num:
    value = as_num(operand)
    if value.element == Element(ops.BOOL):
        raise Refusal("cannot negate a bool", "Write ~ or `not` to invert it, or -int(...).")
    element = counting(value.element)
    return elementwise(ops.neg, Element(ops.INT64, True) if element == Element(ops.UINT64, True) else element, value)


def positive(operand: Any) -> Num:
    value = as_num(operand)
    return to_element(value, counting(value.element)) if value.element == WEAK_BOOL else value


def absolute(operand: Any) -> Num:
    value = positive(operand)
    return value if value.element.is_bool else elementwise(ops.absolute, value.element, value)


def invert(operand: Any) -> Num:
    value = as_num(operand)
    if value.element.is_float:
        raise Refusal(f"`~` does not take {value.element}", "Write ~(a < b), with parentheses, to invert a comparison.")
    return elementwise(ops.not_, value.element, value)


def logical_not(operand: Any) -> Num:
    return invert(nonzero(as_num(operand)))


def where(condition: Any, then: Any, otherwise: Any) -> Num:
    flags = nonzero(as_num(condition))
    element, a, b = _operands(then, otherwise)
    if element.weak and element.is_integer and flags.depends is None:
        element = Element(element.dtype)
    broadcast_shape(flags.shape, a.shape, b.shape)
    return derived(ops.select(flags.data, converted(a, element), converted(b, element)), element.weak, flags, a, b)


ACCUMULATING = (add, subtract, multiply)


def updated(operator: Operator, old: Num, operand: Any, name: str) -> Num:
    """The new value of a variable after `old op= operand`."""
    value = as_num(operand)
    if old.weak and operator in ACCUMULATING:
        value = to_element(value, accumulating(value.element))
    new = operator(old, value)
    if old.shape and not old.coord and new.shape != old.shape:
        raise Refusal(f"cannot update `{name}`, of shape {old.shape}, with shape {value.shape}", "Assign a new vector.")
    if old.weak or not old.shape or old.coord:
        return new
    if new.element.is_float and not old.element.is_float:
        hint = f"Assign a new vector, as in `{name} = {name} + ...`."
        raise Refusal(f"cannot update `{name}`, which holds {old.element}, with {new.element}", hint)
    return to_element(new, old.element)
