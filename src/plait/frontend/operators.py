"""What each of Python's operators means, on sequences, strings and other objects as well as on numbers."""

import ast
from functools import reduce
from typing import Any

from plait import ops
from plait.algorithms import statistics
from plait.frontend import (
    arithmetic,
    comparisons,
    growing,
    limits,
    lists,
    objects,
    overloads,
    powers,
    products,
    shapes,
    ufuncs,
)
from plait.frontend.arithmetic import Operator
from plait.frontend.conversion import (
    constant_int,
    describe,
    every,
    is_numeric,
    to_element,
    truth,
    typed,
)
from plait.frontend.diagnostics import Refusal
from plait.frontend.emitter import emitter
from plait.frontend.fieldref import FieldRef
from plait.frontend.guards import Step
from plait.frontend.inputs import Inputs
from plait.frontend.ownership import may_be_one
from plait.frontend.printing import text
from plait.frontend.promotion import WEAK_BOOL
from plait.frontend.unpacking import values_of
from plait.frontend.values import (
    FALSE,
    TRUE,
    Complex,
    Growing,
    Host,
    Instance,
    Num,
    OrNone,
    Range,
    Records,
    Text,
    literal,
)
from plait.frontend.views import Stored, View
from plait.ir.operations import Allocate

BINARY: dict[type[ast.operator], Operator] = {
    ast.Add: arithmetic.add,
    ast.Sub: arithmetic.subtract,
    ast.Mult: arithmetic.multiply,
    ast.Div: arithmetic.divide,
    ast.FloorDiv: arithmetic.floor_divide,
    ast.Mod: arithmetic.remainder,
    ast.Pow: powers.power,
    ast.MatMult: arithmetic.matmul,
    ast.BitAnd: arithmetic.bitwise_and,
    ast.BitOr: arithmetic.bitwise_or,
    ast.BitXor: arithmetic.bitwise_xor,
    ast.LShift: arithmetic.left_shift,
    ast.RShift: arithmetic.right_shift,
}
NAMES = {operator: overloads.NAMES[kind] for kind, operator in BINARY.items()}
_ORDERINGS: dict[type[ast.cmpop], Operator] = {
    ast.Lt: comparisons.less,
    ast.LtE: comparisons.less_equal,
    ast.Gt: comparisons.greater,
    ast.GtE: comparisons.greater_equal,
}


def binary(operator: Operator, a: Any, b: Any) -> Any:
    """Between two tuples or lists, or with a count, `+` and `*` are Python's. Beside a vector they are vectors."""
    if found := operator in NAMES and overloads.find(NAMES[operator], [a, b]):
        overloads.refuse(found)
    if isinstance(a, str | Text) and operator is arithmetic.remainder:
        return text(lambda template, values: template % values, a, b)
    if isinstance(a, str | Text) and isinstance(b, str | Text) and operator is arithmetic.add:
        limits.check_length(sum(len(part) for part in (a, b) if isinstance(part, str)))
        return text(lambda *parts: "".join(parts), a, b)
    if operator is arithmetic.add and isinstance(a, list | Growing) and isinstance(b, list | Growing):
        limits.check_length(sum(len(part) for part in (a, b) if isinstance(part, list)))
        return lists.joined(a, b)
    if operator is arithmetic.multiply:
        a, b = (values_of(side) if isinstance(side, Growing) else side for side in (a, b))
    for sequence, other in ((a, b), (b, a)):
        if not isinstance(sequence, tuple | list | str):
            continue
        if operator is arithmetic.add and isinstance(other, tuple | list) and not isinstance(sequence, str):
            limits.check_length(len(a) + len(b))
            return [*a, *b] if isinstance(a, list) else (*a, *b)
        if operator is arithmetic.multiply and isinstance(other, Num) and other.element.is_integer and not other.shape:
            times = constant_int(other, "the count by which a sequence is repeated")
            limits.check_unrolling(times * len(sequence))
            return sequence * times
    if operator is arithmetic.matmul:
        return products.matmul(a, b)
    return ufuncs.apply(operator, a, b)


def unary(op: ast.unaryop, value: Any) -> Any:
    match op:
        case ast.USub():
            return ufuncs.apply(arithmetic.negative, value)
        case ast.Invert():
            return ufuncs.apply(arithmetic.invert, value)
    return ufuncs.apply(arithmetic.positive, value)


def negated(flag: Num) -> Num:
    """`not`, which gives a Python bool."""
    return typed(ops.not_(flag.data), WEAK_BOOL, flag)


def compare(inputs: Inputs, op: ast.cmpop, a: Any, b: Any) -> Any:
    if isinstance(a, Host) and isinstance(b, Host):
        inputs.guard(a.path, Step.IS if a.object is b.object else Step.IS_NOT, b.path)
    return _compare(op, a, b)


def _compare(op: ast.cmpop, a: Any, b: Any) -> Any:
    match op:
        case ast.Is() | ast.IsNot() if all(
            isinstance(x, Num) and x.element == WEAK_BOOL and not x.shape for x in (a, b)
        ):
            return _compare(ast.Eq() if isinstance(op, ast.Is) else ast.NotEq(), a, b)
        case ast.Is() | ast.IsNot():
            return literal(_identical(a, b) == isinstance(op, ast.Is))
        case ast.In():
            return _contains(b, a)
        case ast.NotIn():
            return negated(_contains(b, a))
        case ast.Eq():
            return _equal(a, b)
        case ast.NotEq() if is_numeric(a) and is_numeric(b) and (shapes.is_large(a, b) and not _are_sequences(a, b)):
            return ufuncs.apply(comparisons.not_equal, a, b)
        case ast.NotEq():  # a tuple's own `!=` does not ask its class's `==`
            return arithmetic.logical_not(
                _equal(*(tuple(side) if isinstance(side, tuple) else side for side in (a, b)))
            )
    a, b = (values_of(side) if isinstance(side, Growing) else side for side in (a, b))
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return _lexicographic(op, a, b)
    return ufuncs.apply(_ORDERINGS[type(op)], a, b)


def _are_sequences(a: Any, b: Any) -> bool:
    return isinstance(a, tuple | list) and isinstance(b, tuple | list)


def _identical(a: Any, b: Any) -> bool:
    match a, b:
        case FieldRef(), FieldRef():
            if a.buffer is not b.buffer and not all(
                side.example or isinstance(side.buffer.op, Allocate) for side in (a, b)
            ):
                raise Refusal("cannot tell by `is` which array has been chosen at run time", "Keep a flag beside it.")
            return a.buffer is b.buffer
        case Num(), Num():
            raise Refusal("cannot compare numbers with `is`", "Write ==.")
        case Host(), Host():
            return a.object is b.object
        case Instance(), Instance():
            return objects.are_same(a, b)
        case list() | Growing(), list() | Growing() if a is not b and may_be_one(a, b):
            raise Refusal("cannot tell by `is` which list has been chosen at run time", "Keep a flag beside it.")
        case Records(), Records():
            raise Refusal("cannot compare records with `is`", "Compare their indices.")
    return a is b


def _equal(a: Any, b: Any) -> Num:
    overloads.forbid(a, "eq")
    overloads.forbid(b, "eq")
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        if len(a) != len(b) or isinstance(a, list) != isinstance(b, list):
            return FALSE
        return reduce(arithmetic.bitwise_and, (_holds(_equal(*pair)) for pair in zip(a, b, strict=True)), TRUE)
    for sequence, other in ((a, b), (b, a)):
        if (
            isinstance(sequence, tuple | list)
            and isinstance(other, Num)
            and other.element.is_python
            and not other.shape
        ):
            return FALSE
    if is_numeric(a) and is_numeric(b):
        flags: Num = ufuncs.apply(comparisons.equal, a, b)
        is_coord = any(isinstance(side, Num) and side.coord for side in (a, b))
        return typed(every(flags.data), WEAK_BOOL, flags) if is_coord else flags
    if isinstance(a, Host) and isinstance(b, Host) and not _defines_equality(a):
        return literal(a.object is b.object)
    if isinstance(a, Instance) and isinstance(b, Instance):
        return literal(objects.are_same(a, b))
    for side in (a, b):
        if isinstance(side, Text | Records | OrNone) or (isinstance(side, Host) and _defines_equality(side)):
            raise Refusal(f"cannot compare {describe(side)}", "Compare numbers, vectors, constant strings or dtypes.")
    if isinstance(a, Growing) or isinstance(b, Growing):
        return lists.are_equal(a, b)
    if any(isinstance(side, Num | Complex | Stored | Host | tuple | list) for side in (a, b)):
        return FALSE
    return literal(bool(a == b))


def _holds(value: Any) -> Num:
    """`bool(value)`"""
    return to_element(truth(value), WEAK_BOOL)


def _defines_equality(host: Host) -> bool:
    return any("__eq__" in vars(cls) for cls in type(host.object).__mro__[:-1])


def _contains(container: Any, item: Any) -> Num:
    overloads.forbid(container, "contains")
    match container:
        case Range() if isinstance(item, Num) and not item.shape:
            phases = (arithmetic.remainder(side, container.step) for side in (item, container.start))
            aligned = comparisons.equal(*phases)
            up = arithmetic.bitwise_and(
                comparisons.less_equal(container.start, item), comparisons.less(item, container.stop)
            )
            down = arithmetic.bitwise_and(
                comparisons.less(container.stop, item), comparisons.less_equal(item, container.start)
            )
            return _holds(
                arithmetic.bitwise_and(aligned, arithmetic.where(comparisons.less(0, container.step), up, down))
            )
        case _ if isinstance(item, Host):
            raise Refusal(f"cannot look for {describe(item)} in a sequence", "Compare it with `is`, or use a string.")
        case str():
            return literal(isinstance(item, str) and item in container)
        case Growing() | View() | FieldRef(is_array=True) if isinstance(item, Num) and shapes.is_large(
            items := growing.as_view(container)
        ):
            return _holds(emitter().inline(statistics.contains, items, item))
        case FieldRef():
            raise Refusal("`in` on a field is ambiguous", "Compare the coordinate with its shape, or loop over it.")
    return reduce(arithmetic.bitwise_or, (_holds(_equal(item, other)) for other in values_of(container)), FALSE)


def _lexicographic(op: ast.cmpop, a: Any, b: Any) -> Any:
    overloads.forbid(a, overloads.NAMES[type(op)])
    result = _ORDERINGS[type(op)](len(a), len(b))
    for left, right in reversed(list(zip(a, b, strict=False))):
        result = arithmetic.where(truth(_equal(left, right)), result, _compare(op, left, right))
    return result
