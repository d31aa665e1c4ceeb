"""The algebraic identities that `Folder` applies. Each keeps every bit, a NaN's sign and payload apart."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from plait import ops
from plait.analysis.affine import Form
from plait.analysis.ranges import Facts, limits
from plait.ir import Buffer, Op, Type, Value
from plait.ir.machine import Described, Part, Replica, View
from plait.ir.nodes import OPERATIONS, Values
from plait.ir.operations import Bound, Shuffle
from plait.ops import INT64, PRIMITIVES, Vector
from plait.storage.fieldtype import Word


class Folding(Protocol):
    """What the identities need of the builder that applies them."""

    facts: Facts

    def emit(self, name: str, /, operands: Sequence[Vector], types: Sequence[Type], **attrs: Any) -> Values: ...

    def pure(self, name: str, operands: Values, type: Type, /, **attrs: Any) -> Value: ...

    def compute(self, form: Form) -> Value: ...

    def divide(self, form: Form, divisor: int) -> tuple[Form, Form]: ...


def simplify(b: Folding, name: str, operands: tuple[Value, ...], type: Type, attrs: Mapping[str, Any]) -> Vector:
    """Something simpler that equals a pure operation, or None."""
    if name == "shuffle":
        return _shuffle(b, operands, attrs["picks"])
    if name in ("any", "all"):
        return _vote(b, name, operands[0])
    if name == "word":
        return _word(b, operands[0].op, attrs["position"])
    if isinstance(operands[0].op, Described) and OPERATIONS[name] is Bound:
        return _word(b, operands[0].op, Word[name.upper()].of(attrs["axis"]))
    if name not in PRIMITIVES:
        return None
    primitive = PRIMITIVES[name]
    for unknown in operands:
        if unknown.constant is None:
            break
    else:
        return primitive.evaluate([operand.constant for operand in operands], type.dtype)
    if type.shape and splat_of(unknown) is not None:
        scalars = [splat_of(operand) for operand in operands]
        if all(scalar is not None for scalar in scalars):
            return ops.broadcast(b.emit(name, scalars, [Type(type.dtype)], **attrs)[0], type.shape)
    if name == "mul_no_nan" and (factor := operands[1].constant) is not None and factor.all() == factor.any():
        return ops.mul(*operands) if factor.all() else operands[1]
    if primitive.rule in ("select", "convert"):
        return _select(b, *operands) if name == "select" else _convert(b, name, operands[0], type)
    match ops.kind(operands[0].dtype):
        case "b":
            return _logic(b, name, operands)
        case "f":
            return _floats(name, operands)
    simpler = _integers(b, name, operands, type)
    is_division = name in ("floordiv", "mod", "shr", "and") and type.dtype == INT64 and len(type.shape) <= 1
    return _division(b, name, operands, type) if simpler is None and is_division else simpler


def by_facts(b: Folding, value: Value) -> Vector:
    """An integer as a constant if it can be only one, or without the terms that cancel in it."""
    if (number := b.facts.number(value)) is not None:
        return np.full(value.shape, number, value.dtype)
    if value.op and value.op.name in ("add", "sub", "neg", "mul", "shl") and (form := b.facts.form(value)):
        is_atom = not form.constant and not form.steps and [factor for _, factor in form.terms] == [1]
        if is_atom or not form.terms:
            return ops.broadcast(b.compute(form), value.shape)
    return value


def splat_of(value: Value) -> Vector:
    """The 0-D value that every element is a copy of, or None."""
    op = value.op
    if not value.shape:
        return value
    if isinstance(op, Shuffle) and len(op.operands) == 1 and not op.operands[0].shape:
        return op.operands[0]
    known = value.constant
    if known is not None and known.size and known.tobytes() == known.flat[0].tobytes() * known.size:
        return known.flat[0]
    return None


def _made_by(value: Value, name: str) -> Op | None:
    return value.op if value.op and value.op.name == name else None


def _word(b: Folding, derivation: Op | None, position: int) -> Vector:
    """The descriptor of a derived buffer is made of its operands, and of the words of its original."""

    def word_of(buffer: Value, position: int) -> Value:
        return b.emit("word", [buffer], [Type(INT64)], position=int(position))[0]

    match derivation:
        case Described(memory=memory) if position == Word.DATA:
            return word_of(memory, position) if isinstance(memory, Buffer) else memory
        case Described(results=[Buffer(type=type)]):
            words = dict(zip(type.open_words, derivation.words, strict=True))
            return words.get(position, type.fixed_word(position))
        case View() | Replica() if position == Word.DATA:
            return derivation.address
        case View() | Replica() if derivation.strides:
            return derivation.strides[[*map(Word.STRIDE.of, range(len(derivation.strides)))].index(position)]
        case Replica():
            return word_of(derivation.original, position)
        case Part() if position == Word.DATA:
            header = word_of(derivation.original, Word.HEADER)
            return b.emit("lookup", [header, derivation.word], [Type(INT64)], unit=INT64.itemsize)[0]
        case Part():
            return word_of(derivation.original, position)
    return None


def _vote(b: Folding, name: str, mask: Value) -> Vector:
    if mask.constant is not None:
        return getattr(mask.constant, name)()
    if isinstance(copy := mask.op, Shuffle) and mask.shape and len(copy.operands) == 1:
        source = copy.operands[0]
        if len(set(copy.picks.flat)) == prod(source.shape):
            return b.emit(name, [source], [Type(ops.BOOL)])[0]
    return None if mask.shape else mask


def _shuffle(b: Folding, sources: tuple[Value, ...], picks: NDArray[np.intp]) -> Vector:
    """Pick from the sources' own sources where that is free, and name only those that are used."""
    if not picks.size:
        return np.empty(picks.shape, sources[0].dtype)
    first, order = sources[0], picks.ravel().tolist()
    if first.shape == picks.shape and order == list(range(picks.size)):
        return first
    if len(sources) == 1 and (scalar := splat_of(first)) is not None:
        known = scalar.constant if isinstance(scalar, Value) else scalar
        if known is not None:
            return np.full(picks.shape, known)
        return b.pure("shuffle", (scalar,), Type(first.dtype, picks.shape), picks=picks * 0) if picks.shape else scalar
    lanes = [(source, lane) for source in sources for lane in range(prod(source.shape))]
    elements = [_origin(*lanes[pick], picks.shape) for pick in order]
    places: dict[Value, int] = {}
    total = 0
    for source, _ in elements:
        if source not in places:
            places[source] = total
            total += prod(source.shape)
    used = tuple(places)
    picks = np.array([places[source] + lane for source, lane in elements], np.intp).reshape(picks.shape)
    if all(source.constant is not None for source in used):
        return ops.shuffle([source.constant for source in used], picks)
    if used[0].shape == picks.shape and np.array_equal(picks, ops.positions(picks.shape)):
        return used[0]
    if not picks.shape and (form := b.facts.form(used[0])) is not None:
        return b.compute(form.lane(int(picks)))
    return b.pure("shuffle", used, Type(used[0].dtype, picks.shape), picks=picks)


def _origin(source: Value, lane: int, shape: ops.Shape) -> tuple[Value, int]:
    """Where an element was copied from. Shuffles of two sources at one width are stages, and are kept."""
    while isinstance(op := source.op, Shuffle) and source.shape:
        if source.shape == shape and len(op.operands) <= 2 and splat_of(source) is None:
            break
        lane = int(op.picks.flat[lane])
        for source in op.operands:
            if lane < prod(source.shape):
                break
            lane -= prod(source.shape)
    return source, lane


def _select(b: Folding, condition: Value, yes: Value, no: Value) -> Vector:
    if (known := b.facts.number(condition)) is not None:
        return yes if known else no
    if yes is no:
        return yes
    if yes.dtype == ops.BOOL:
        match b.facts.number(yes), b.facts.number(no):
            case 1, _:
                return condition | no
            case 0, _:
                return ~condition & no
            case _, 0:
                return condition & yes
            case _, 1:
                return ~condition | yes
    if negation := _made_by(condition, "not"):
        return ops.select(negation.operands[0], no, yes)
    return None


def _convert(b: Folding, name: str, value: Value, type: Type) -> Vector:
    if value.dtype == type.dtype:
        return value
    if earlier := _made_by(value, name):
        source = earlier.operands[0]
        if name == "bitcast":
            return ops.bitcast(source, to=type.dtype)
        are_integers = source.dtype.kind in "iub" and value.dtype.kind in "iu"
        if are_integers and b.facts.interval(source).within(limits(value.dtype)):
            return ops.cast(source, to=type.dtype)
    return None


def _logic(b: Folding, name: str, operands: tuple[Value, ...]) -> Vector:
    if name == "not":
        negation = _made_by(operands[0], "not")
        return negation.operands[0] if negation else None
    if name in ("and", "or"):
        for this, other in (operands, operands[::-1]):
            if (known := b.facts.number(this)) is not None:
                return other if known == (name == "and") else this
            if (negation := _made_by(this, "not")) and negation.operands[0] is other:
                return np.full(this.shape, name == "or")
        if operands[0] is operands[1]:
            return operands[0]
    return None


def _floats(name: str, operands: tuple[Value, ...]) -> Vector:
    if name in ("add", "mul"):
        for this, other in (operands, operands[::-1]):
            if (known := this.constant) is None:
                continue
            if known.tobytes() == ops.identity(name, known.dtype).tobytes() * known.size:
                return other
    if name == "sub" and (zero := operands[0].constant) is not None and np.all((zero == 0) & np.signbit(zero)):
        return -operands[1]
    if name == "div" and operands[1].constant is not None and operands[1].dtype.itemsize >= 4:
        divisor = operands[1].constant
        with np.errstate(all="ignore"):
            inverse = 1 / divisor
        if all(np.all(np.abs(np.frexp(number)[0]) == 0.5) for number in (divisor, inverse)):
            return operands[0] * inverse  # exact, for a power of two
    return None


def _integers(b: Folding, name: str, operands: tuple[Value, ...], type: Type) -> Vector:
    if len(operands) != 2:
        return None
    x, y = operands
    match name, b.facts.number(x), b.facts.number(y):
        case ("add" | "sub" | "or" | "xor" | "shl" | "shr", _, 0) | ("mul" | "floordiv", _, 1) | ("mul" | "and", 0, _):
            return x
        case ("add" | "or" | "xor", 0, _) | ("mul", 1, _) | ("mul" | "and", _, 0):
            return y
    if name not in ("lt", "le", "eq", "ne", "minimum", "maximum"):
        return None
    low, high = _difference(b, x, y)
    match name:
        case "minimum" | "maximum" if high <= 0 or low >= 0:
            return x if (high <= 0) == (name == "minimum") else y
        case "lt" if high < 0 or low >= 0:
            return np.full(type.shape, high < 0)
        case "le" if high <= 0 or low > 0:
            return np.full(type.shape, high <= 0)
        case "eq" | "ne" if high < 0 or low > 0 or low == high:
            return np.full(type.shape, (low == high == 0) == (name == "eq"))
    return None


def _difference(b: Folding, x: Value, y: Value) -> tuple[int, int]:
    """The interval of `x - y` over the integers."""
    facts = b.facts
    first, second = facts.interval(x), facts.interval(y)
    low, high = first.low - second.high, first.high - second.low
    forms = facts.form(x), facts.form(y)
    if forms[0] and forms[1] and facts.is_exact(forms[0]) and facts.is_exact(forms[1]):
        # Both lie in an int64 and are equal modulo 2^64, so they are equal.
        difference = forms[0].plus(forms[1], -1)
        if facts.is_exact(difference) and low >= -(2**63) and high < 2**63:
            return facts.tighten(difference)
    return (0, 0) if x is y else (low, high)


def _division(b: Folding, name: str, operands: tuple[Value, ...], type: Type) -> Vector:
    """Fold a division of indices whose lanes fall at a known place in their blocks."""
    dividend, number = b.facts.form(operands[0]), b.facts.number(operands[-1])
    if dividend is None or number is None:
        return None
    match name:
        case "floordiv" | "mod" if number > 0:
            divisor, part = number, name == "mod"
        case "shr" if 0 <= number < 63:
            divisor, part = 1 << number, False
        case "and" if 0 <= number < 2**62 and number & (number + 1) == 0:
            divisor, part = number + 1, True
        case _:
            return None
    lanes = [b.divide(dividend.lane(lane), divisor)[part] for lane in range(len(dividend.steps) or 1)]
    if len({lane.terms for lane in lanes}) > 1:
        return None
    return ops.broadcast(b.compute(Form.by_lane(lanes[0].terms, [lane.constant for lane in lanes])), type.shape)
