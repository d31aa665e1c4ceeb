"""Python's operators on numbers and vectors: convert by the type rules, check, and apply a primitive."""

import enum
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

from plait import ops
from plait.frontend import integers
from plait.frontend.conversion import (
    as_num,
    as_operand,
    as_real,
    broadcast_shape,
    cast,
    converted,
    derived,
    flags,
    holding,
    nonzero,
    to_element,
    typed,
    unrounded,
)
from plait.frontend.diagnostics import Refusal, traced
from plait.frontend.promotion import (
    WEAK_FLOAT,
    Element,
    Origin,
    accumulating,
    counting,
    floating,
    merged,
    numpys,
    promote,
    totalling,
)
from plait.frontend.values import Num, is_huge, literal
from plait.ops import Vector
from plait.prelude import arithmetic as prelude
from plait.prelude import linalg

Operator: TypeAlias = Callable[[Any, Any], Any]

_NUMPY_BOOL = Element(ops.BOOL)
_EITHER_BOOL = Element(ops.BOOL, False, Origin.EITHER)


def elementwise(function: Callable[..., Vector], element: Element, *operands: Num) -> Num:
    """Apply a function to the operands in one element type and one shape."""
    shape = broadcast_shape(*(operand.shape for operand in operands))
    data = traced(function, *(ops.broadcast(converted(operand, element), shape) for operand in operands))
    if data.dtype != element.dtype:
        return flags(data, element, *operands) if data.dtype == ops.BOOL else derived(data, element.weak, *operands)
    coord = next((operand.coord for operand in operands if operand.coord and operand.shape == shape), None)
    result = typed(data, numpys(element) if shape else element, *operands)
    return replace(result, coord=coord) if coord and element.is_integer else result


def meeting(left: Any, right: Any) -> tuple[Element, Num, Num]:
    """Two operands as numbers or NumPy's arrays, and the type in which they meet."""
    if is_huge(left) != is_huge(right) and as_num(right if is_huge(left) else left).element.is_float:
        left, right = as_real(left), as_real(right)
    a, b = as_operand(left), as_operand(right)
    if {a.origin, b.origin} == {Origin.EITHER, Origin.NUMPY}:  # NumPy's side wraps, and Python's has to fit already
        a, b = (replace(side, data=cast(side, side.dtype).data) for side in (a, b))
    return promote(a.element, b.element), a, b


def _exact_or(python: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """On Python's own integers, the decorated operator is the exact one."""
    return lambda general: (
        lambda *operands: integers.apply(python, *operands) if integers.are_exact(*operands) else general(*operands)
    )


@_exact_or(operator.add)
def add(left: Any, right: Any) -> Num:
    element, a, b = meeting(left, right)
    if element == _EITHER_BOOL:
        raise Refusal(
            "these bools are Python's on some paths, which add up, and NumPy's on others, which do not",
            "Write int(a) + int(b) to count them, or a | b.",
        )
    return elementwise(ops.or_, element, a, b) if element.is_bool else elementwise(ops.add, element, a, b)


@_exact_or(operator.mul)
def multiply(left: Any, right: Any) -> Num:
    element, a, b = meeting(left, right)
    return elementwise(ops.and_ if element.is_bool else ops.mul, element, a, b)


@_exact_or(operator.sub)
def subtract(left: Any, right: Any) -> Num:
    element, a, b = meeting(left, right)
    if element == _NUMPY_BOOL:
        raise Refusal("cannot subtract one bool from another", "Write ^ for `differs`, or int(...) - int(...).")
    return elementwise(ops.sub, counting(element), a, b)


def divide(left: Any, right: Any) -> Num:
    if integers.are_exact(left, right):
        if (dividend := integers.fixed(left)) is not None and (divisor := integers.fixed(right)):
            return literal(traced(operator.truediv, dividend, divisor))
        left, right = (to_element(as_real(side), WEAK_FLOAT) for side in (left, right))
    element, a, b = meeting(left, right)
    if (a.coord or b.coord) and element.is_integer:
        return elementwise(_truncated_quotient, element, a, b)
    return elementwise(ops.div, floating(element), a, b)


@_exact_or(operator.floordiv)
def floor_divide(left: Any, right: Any) -> Num:
    element, a, b = meeting(left, right)
    return elementwise(prelude.floor_divide if element.is_float else _quotient, counting(element), a, b)


@_exact_or(operator.mod)
def remainder(left: Any, right: Any) -> Num:
    element, a, b = meeting(left, right)
    return elementwise(prelude.remainder if element.is_float else _modulus, counting(element), a, b)


def _quotient(a: Vector, b: Vector) -> Vector:
    integers.check_divisor(b)
    return ops.floordiv(a, b)


def _modulus(a: Vector, b: Vector) -> Vector:
    integers.check_divisor(b)
    return ops.mod(a, b)


def _truncated_quotient(a: Vector, b: Vector) -> Vector:
    floored = _quotient(a, b)
    return ops.add(floored, ops.cast(ops.and_(ops.lt(floored, 0), ops.ne(ops.mod(a, b), 0)), to=a.dtype))


def matmul(left: Any, right: Any) -> Num:
    element, a, b = meeting(left, right)
    return derived(traced(linalg.matmul, converted(a, element), converted(b, element)), element.weak, a, b)


def _bitwise(symbol: str, primitive: ops.Primitive, python: Callable[..., Any]) -> Operator:
    takes_bools = "b" in primitive.kinds

    def bitwise(left: Any, right: Any) -> Any:
        are_flags = takes_bools and all(isinstance(side, Num) and side.element.is_bool for side in (left, right))
        if integers.are_exact(left, right) and not are_flags:
            return integers.apply(python, left, right)
        element, a, b = meeting(left, right)
        if element.is_float:
            hint = "Cast both to one integer type. Between comparisons, write parentheses: (a < b) & (c < d)."
            raise Refusal(f"`{symbol}` does not take {a.element} and {b.element}", hint)
        return elementwise(primitive, element if takes_bools else counting(element), a, b)

    return bitwise


bitwise_and = _bitwise("&", ops.and_, operator.and_)
bitwise_or = _bitwise("|", ops.or_, operator.or_)
bitwise_xor = _bitwise("^", ops.xor, operator.xor)
left_shift = _bitwise("<<", ops.shl, operator.lshift)
right_shift = _bitwise(">>", ops.shr, operator.rshift)


def _numpy_extreme(primitive: ops.Primitive, on_bools: ops.Primitive) -> Operator:
    def extreme(left: Any, right: Any) -> Num:
        element, a, b = meeting(left, right)
        return elementwise(on_bools if element.is_bool else primitive, element, a, b)

    return extreme


minimum, maximum = _numpy_extreme(ops.minimum, ops.and_), _numpy_extreme(ops.maximum, ops.or_)
"""NumPy's, in which NaN wins."""


def _python_extreme(python: Callable[..., Any], primitive: ops.Primitive, on_bools: ops.Primitive) -> Operator:
    def of_floats(first: Vector, second: Vector) -> Vector:
        return ops.select(ops.lt(second, first) if python is min else ops.lt(first, second), second, first)

    def extreme(left: Any, right: Any) -> Any:
        if integers.are_exact(left, right) and None not in (numbers := [integers.fixed(left), integers.fixed(right)]):
            return left if python(numbers) == numbers[0] else right
        _, a, b = meeting(left, right)
        element = chosen_type(a, b)
        a, b = unrounded(a, element), unrounded(b, element)
        return elementwise(of_floats if element.is_float else on_bools if element.is_bool else primitive, element, a, b)

    return extreme


least, greatest = _python_extreme(min, ops.minimum, ops.and_), _python_extreme(max, ops.maximum, ops.or_)
"""Python's `min` and `max`, which keep the first operand unless the second beats it."""


def chosen_type(a: Num, b: Num) -> Element:
    """The type of a choice between two numbers."""
    element = holding(merged(a.element, b.element), a, b)
    if element.is_exact and (a.is_signed or b.is_signed):
        return element._replace(dtype=ops.INT64)
    if element.is_float and not (a.element.is_float or b.element.is_float):
        raise Refusal(
            f"no integer type holds both {a.element} and {b.element}", "Cast one of them to the other's type."
        )
    return element


@_exact_or(operator.neg)
def negative(operand: Any) -> Num:
    value = as_operand(operand)
    if value.element == _NUMPY_BOOL:
        raise Refusal("cannot negate a bool", "Write ~ or `not` to invert it, or -int(...).")
    return elementwise(ops.neg, counting(value.element), value)


def positive(operand: Any) -> Any:
    if is_huge(operand):
        return operand
    value = as_operand(operand)
    return value if value.element == _NUMPY_BOOL else to_element(value, counting(value.element))


@_exact_or(operator.abs)
def absolute(operand: Any) -> Num:
    value = as_operand(operand)
    return value if value.element.is_bool else elementwise(ops.absolute, value.element, value)


def invert(operand: Any) -> Any:
    if is_huge(operand):
        return integers.apply(operator.invert, operand)
    if isinstance(operand, enum.Flag):
        raise Refusal("a kernel takes a flag for its integer, whose `~` is not the flag's", "Invert it outside.")
    value = as_operand(operand)
    if value.element.is_float:
        raise Refusal(f"`~` does not take {value.element}", "Write ~(a < b), with parentheses, to invert a comparison.")
    if value.element.is_bool and value.element != _NUMPY_BOOL:
        raise Refusal("`~` of a Python bool is -1 or -2, both of which are true", "Write `not`.")
    if integers.are_exact(value):
        return integers.apply(operator.invert, value)
    return elementwise(ops.not_, value.element, value)


def logical_not(operand: Any) -> Num:
    holds = nonzero(as_num(operand))
    return elementwise(ops.not_, holds.element, holds)


def where(condition: Any, then: Any, otherwise: Any) -> Num:
    holds = nonzero(as_num(condition))
    element, a, b = meeting(then, otherwise)
    broadcast_shape(holds.shape, a.shape, b.shape)
    return typed(ops.select(holds.data, converted(a, element), converted(b, element)), element, holds, a, b)


def updated(update: Operator, old: Num, operand: Any, name: str, *, is_hash: bool = False) -> Any:
    """The new value of a variable after `old op= operand`. A hash is no total, and wraps in 32 bits as NumPy's does."""
    if is_huge(operand):
        return update(old, operand)
    value = as_operand(operand)
    is_total = old.weak and not (is_hash and value.element.is_integer and value.dtype.itemsize == 4)
    if is_total and not value.element.is_exact and update in (add, subtract, multiply):
        value = to_element(value, (accumulating if update is multiply else totalling)(value.element))
    new = update(old, value)
    if old.shape and not old.coord and new.shape != old.shape:
        raise Refusal(f"cannot update `{name}`, of shape {old.shape}, with shape {value.shape}", "Assign a new vector.")
    if old.weak or not old.shape or old.coord:
        return new
    if new.element.is_float and not old.element.is_float:
        hint = f"Assign a new vector, as in `{name} = {name} + ...`."
        raise Refusal(f"cannot update `{name}`, which holds {old.element}, with {new.element}", hint)
    return to_element(new, numpys(old.element))
