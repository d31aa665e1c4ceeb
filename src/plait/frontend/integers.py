"""Arithmetic on Python's integers, which is exact or raises.

Constants are folded by Python itself. At run time an integer is held in an int64, or in a uint64 if it comes from one
or from a constant that needs one. Its operations are marked, and `overflow` later checks those that it has to.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from plait import ops
from plait.analysis.demanded_bits import ARITHMETIC
from plait.analysis.magnitudes import WRAPPING
from plait.frontend import limits
from plait.frontend.conversion import as_num, constant, converted, every, is_large, to_element, typed
from plait.frontend.emitter import emitter, known
from plait.frontend.promotion import WEAK_INT, Element, Origin
from plait.frontend.values import NOTHING, Num, constant_of, is_huge, literal, together
from plait.ir import Type, Value
from plait.ops import INT64, UINT64, DType, Primitive, Vector

_PRIMITIVES: dict[Callable[..., Any], Primitive] = {
    operator.add: ops.add,
    operator.sub: ops.sub,
    operator.mul: ops.mul,
    operator.floordiv: ops.floordiv,
    operator.mod: ops.mod,
    operator.and_: ops.and_,
    operator.or_: ops.or_,
    operator.xor: ops.xor,
    operator.lshift: ops.shl,
    operator.rshift: ops.shr,
    operator.neg: ops.neg,
    operator.abs: ops.absolute,
    operator.invert: ops.not_,
}
_EITHER = Element(INT64, False, Origin.EITHER)
_LOW_WORD = 2**64 - 1


def are_exact(*values: Any) -> bool:
    """Whether all are Python's integers or bools, on some path at least."""
    return all(
        (not value.shape and (value.element.is_exact or value.element == _EITHER))
        if isinstance(value, Num)
        else isinstance(value, int)
        for value in values
    )


def fixed(value: Any) -> int | None:
    """A Python integer's value, if it is a constant."""
    if isinstance(value, Num):
        return int(value.data) if value.is_constant else None
    return int(value)


def apply(function: Callable[..., Any], *operands: Any) -> Any:
    """One of the operators above, or `pow` with an exponent that is no negative constant."""
    if (folded := _folded(function, operands)) is not None:
        return folded
    if function is operator.sub and _is_unsigned(operands[0]) and 2**63 <= (fixed(operands[1]) or 0) <= 2**64:
        return replace(apply(operator.add, _centred(operands[0]), 2**63 - (fixed(operands[1]) or 0)), signed=True)
    if any(map(is_huge, operands)):
        return _with_huge(function, *operands)
    numbers = [as_num(operand) for operand in operands]
    if function is operator.pow:
        return _power(*numbers)
    primitive, depends = _PRIMITIVES[function], together(*(number.depends for number in numbers))
    element = _element(_holder(primitive, *numbers), *numbers)
    if primitive in (ops.and_, ops.mod, ops.floordiv, ops.shr):
        for cut, by in (numbers, numbers[::-1]):
            if by.depends and known(by.data) is not None and known(cut.data) is None:
                emitter().cuts.append((cut.data, by.depends))
    if primitive is ops.and_:
        result = _masked(numbers[0], numbers[1], element)
    elif primitive in (ops.shl, ops.shr):
        result = _exactly(function, [converted(numbers[0], element), _shift_count(numbers[1], element.dtype)], depends)
    else:
        data = [converted(number, element) for number in numbers]
        if primitive in (ops.floordiv, ops.mod):
            check_divisor(data[1])
        if primitive is ops.mod and known(data[1]) is None:  # it may be a power of two
            result = emitter().emit("mod", data, [Type(element.dtype)], mask=data[1])[0]
        else:
            result = _exactly(function, data, depends)
    if element.dtype == UINT64 and _fits_signed(primitive, *numbers):
        result, element = emitter().exactly(ops.cast, [result], INT64, depends), element._replace(dtype=INT64)
    return typed(result, element, *numbers)


def _element(dtype: DType, *operands: Num) -> Element:
    origin = Origin.PYTHON if all(operand.element.is_python for operand in operands) else Origin.EITHER
    return Element(dtype, all(operand.weak for operand in operands), origin)


def _is_unsigned(value: Any) -> bool:
    return isinstance(value, Num) and value.dtype == UINT64


def _centred(number: Num) -> Num:
    """`number - 2**63`, which an int64 always holds. It is the first step of reading 64 bits as signed."""
    emitter().needed.append(emitter().value(number.data))
    return typed(ops.cast(ops.xor(number.data, 2**63), to=INT64), number.element._replace(dtype=INT64), number)


def _exactly(function: Callable[..., Any], data: list[Vector], depends: Any) -> Vector:
    """The result is folded if the operands are, unless it does not fit."""
    primitive, dtype = _PRIMITIVES[function], data[0].dtype
    if primitive.name not in WRAPPING:
        return primitive(*data)
    numbers = [int(folded) for operand in data if (folded := known(operand)) is not None]
    if len(numbers) == len(data) and _is_foldable(function, numbers) and (primitive is not ops.shl or numbers[1] < 64):
        bounds = np.iinfo(dtype)
        if bounds.min <= (result := function(*numbers)) <= bounds.max:
            return dtype.type(result)
    return emitter().exactly(primitive, data, dtype, depends)


def _masked(a: Num, b: Num, element: Element) -> Vector:
    """`a & b`. Unless the mask is negative, the other operand may overflow."""
    mask, masked = sorted((b, a), key=_likelihood_of_overflow)
    data, bits = ops.cast(masked.data, to=element.dtype), ops.cast(mask.data, to=element.dtype)
    if (folded := known(mask.data)) is not None and (folded >= 0 or known(data) is not None):
        return ops.and_(data, bits)
    return emitter().emit("and", (data, bits), [Type(element.dtype)], mask=emitter().value(mask.data))[0]


def _likelihood_of_overflow(number: Num) -> tuple[bool, bool, int]:
    """A product is likelier than a sum or a shift, and then what changes more often."""
    if known(number.data) is not None:
        return False, False, 0
    steps = [number.data.op] if number.data.op else []
    for step in steps:
        steps += [x.op for x in step.operands if x.op and x.op.name in ARITHMETIC] if len(steps) < 16 else []
    return True, any(step.name == "mul" and "exact" in step.attrs for step in steps), emitter().depth_of(number.data)


def _folded(function: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    numbers = [number for operand in operands if (number := fixed(operand)) is not None]
    if len(numbers) < len(operands) or not _is_foldable(function, numbers):
        return None
    first, last = numbers[0], numbers[-1]
    if function is operator.pow and abs(first) > 1:
        limits.check_bits(min(last, 2**32) * math.log2(abs(first)))
    elif function is operator.lshift and first:
        limits.check_bits(first.bit_length() + last)
    result = function(first, min(last, limits.CONSTANT_BITS)) if function is operator.lshift else function(*numbers)
    limits.check_bits(result.bit_length())
    if is_huge(result):
        return result
    data = literal(result).data
    return Num.of(data, _element(data.dtype, *(each for each in operands if isinstance(each, Num))), NOTHING)


def _is_foldable(function: Callable[..., Any], numbers: list[int]) -> bool:
    """Python raises for these only if the statement is reached, so they are left to a check at run time."""
    if function in (operator.floordiv, operator.mod):
        return numbers[1] != 0
    return function not in (operator.lshift, operator.rshift, operator.pow) or numbers[1] >= 0


def _with_huge(function: Callable[..., Any], a: Any, b: Any) -> Any:
    if function is operator.mod and b == 2**64:
        return apply(operator.and_, a, _LOW_WORD)
    if function is operator.add and b == 2**64 and isinstance(a, Num) and a.dtype == INT64:  # 64 bits as unsigned
        raised = apply(operator.sub, a, -(2**63))
        return apply(operator.add, to_element(raised, raised.element._replace(dtype=UINT64)), 2**63)
    if all(is_huge(side) or as_num(side).depends is not None for side in (a, b)):
        constant([side for side in (a, b) if isinstance(side, Num)], "this integer")
    return as_num(a if is_huge(a) else b)  # refuses it


def _holder(primitive: Primitive, a: Num, b: Num | None = None) -> DType:
    """The dtype to compute in. An operand that does not fit it raises, so it is unsigned only if they surely do."""
    if b is None:
        return a.dtype if primitive is ops.absolute and a.dtype == UINT64 else INT64
    if primitive in (ops.shl, ops.shr):
        return UINT64 if a.dtype == UINT64 else INT64
    if UINT64 not in (a.dtype, b.dtype):
        return INT64
    if primitive is ops.sub:
        return UINT64 if a.dtype == UINT64 and is_large(a) and not b.is_signed else INT64
    if primitive in (ops.add, ops.mul):
        is_given = any(side.dtype == UINT64 and is_large(side) for side in (a, b)) and not (a.is_signed or b.is_signed)
        return UINT64 if is_given or (_is_natural(a) and _is_natural(b)) else INT64
    if primitive in (ops.floordiv, ops.mod) and a.dtype != UINT64 and (fixed(b) or 0) < 2**63:
        return INT64
    return UINT64 if primitive is ops.and_ or all((fixed(side) or 0) >= 0 for side in (a, b)) else INT64


def _is_natural(number: Num) -> bool:
    data = number.data
    if number.is_constant or data.dtype.kind != "i":
        return bool(data.dtype.kind != "i" or data >= 0)
    is_cast = isinstance(data, Value) and data.op and data.op.name == "cast" and data.op.operands[0].dtype.kind in "bu"
    return bool(is_cast) or (isinstance(data, Value) and data in emitter().nonnegative)


def _fits_signed(primitive: Primitive, a: Num, b: Num | None = None) -> bool:
    """Whether a result that is computed without a sign is small again, as `h % 10` is."""
    if b is None:
        return False
    if primitive is ops.and_:
        return any(side.dtype != UINT64 and _is_natural(side) for side in (a, b))
    return (primitive is ops.mod and b.dtype != UINT64) or (primitive is ops.shr and (fixed(b) or 0) > 0)


def check_divisor(divisor: Vector) -> None:
    emitter().check(every(ops.ne(divisor, 0)), lambda: ZeroDivisionError("integer division or modulo by zero"))


def _shift_count(count: Num, dtype: DType) -> Vector:
    data = ops.cast(count.data, to=INT64) if count.element.is_bool else count.data
    if data.dtype == UINT64:
        return ops.cast(ops.minimum(data, 64), to=dtype)
    emitter().check_value(ops.le(0, data), lambda: ValueError("negative shift count"))
    return ops.cast(data, to=dtype)


def check_exponent(exponent: Vector) -> None:
    message = "an integer cannot be raised to a negative integer power; make the base a float"
    emitter().check(every(ops.le(0, exponent)), lambda: ValueError(message))


def by_squaring(one: Vector, base: Vector, exponent: int, times: Callable[[Vector, Vector], Vector]) -> Vector:
    """A power with a known exponent. A negative one counts as 0, and is left to `check_exponent`."""
    result = one
    for bit in format(max(exponent, 0), "b"):
        result = times(result, result)
        result = times(result, base) if bit == "1" else result
    return result


def _power(base: Num, exponent: Num) -> Num:
    """By squaring. No square is computed that the result does not need, since it might overflow."""
    element = _element(UINT64 if base.dtype == UINT64 else INT64, base, exponent)
    root, depends = converted(base, element), together(base.depends, exponent.depends)
    count = ops.cast(exponent.data, to=INT64) if exponent.element.is_bool else exponent.data
    check_exponent(count)

    def times(a: Vector, b: Vector) -> Vector:
        return _exactly(operator.mul, [a, b], depends)

    def step(result: Vector, square: Vector, left: Vector) -> list[Vector]:
        result, left = times(result, ops.select(ops.ne(left & 1, 0), square, 1)), left >> 1
        return [left > 0, result, times(square, ops.select(left > 0, square, 1)), left]

    result = element.dtype.type(1)
    if (folded := known(count)) is not None:
        result = by_squaring(result, root, int(folded), times)
    elif known(root) == 2:
        result = _exactly(operator.lshift, [result, _shift_count(exponent, element.dtype)], depends)
    elif known(root) == -1:
        result = ops.sub(1, ops.shl(ops.cast(ops.and_(count, 1), to=INT64), 1))
    else:
        result = emitter().repeat(np.True_, [result, root, count], step)[0]
    return typed(result, element, base, exponent)


def truncated(value: Num) -> Any:
    """`int(value)`"""
    element = value.element
    if not element.is_float:
        holder = UINT64 if value.dtype == UINT64 else INT64
        is_weak = element.weak or not element.is_python
        whole = emitter().converted(ops.cast(value.data, to=holder), value.data)
        return typed(whole, Element(holder, is_weak, Origin.PYTHON), value)
    data = ops.cast(value.data, to=ops.FLOAT32) if value.dtype.itemsize == 2 else value.data
    if (folded := known(data)) is not None and np.isfinite(folded):
        if value.is_constant:
            return constant_of(int(folded))
        if abs(folded) < 2**63:
            return Num.of(np.int64(folded), WEAK_INT, value.depends)
    return typed(emitter().exactly(ops.cast, [data], INT64, value.depends), WEAK_INT, value)
