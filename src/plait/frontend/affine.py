"""See an integer scalar of the IR as a constant plus constant multiples of other values."""

from collections.abc import Collection, Container, Hashable
from typing import TypeAlias

from plait.frontend.emitter import element_of, known
from plait.ir import Op, Value
from plait.ir.operations import Bound, Load
from plait.ops import INT64, PRIMITIVES, Vector

Atom: TypeAlias = tuple[Value, int]
"""One element of a value, by its position in row-major order."""
Terms: TypeAlias = dict[Atom | None, int]
"""The factor of each atom, and under None the constant. No factor is 0."""

_REACH = 64
"""Longer chains of additions are cut off here, and their start is taken as an atom."""


def terms(scalar: Vector, atoms: Collection[Vector] = ()) -> Terms:
    """The terms of a 0-D int64. The values in `atoms` are not looked into."""
    stops = {id(atom) for atom in atoms}
    found: dict[Hashable, Terms] = {}

    def expand(vector: Vector, position: int, reach: int) -> Terms:
        vector, position = element_of([vector], position)
        if (constant := known(vector)) is not None:
            return combined({None: int(constant.flat[position])})
        atom, op = (vector, position), vector.op
        if atom in found:
            return found[atom]
        result: Terms = {atom: 1}
        if op and op.name in ("add", "sub", "neg", "mul", "shl") and reach and id(vector) not in stops:
            parts = [expand(operand, position, reach - 1) for operand in op.operands]
            result = _apply(op.name, parts, result) if vector.dtype == INT64 else result
        found[atom] = result
        return result

    return expand(scalar, 0, _REACH)


def _apply(name: str, parts: list[Terms], opaque: Terms) -> Terms:
    first, last = parts[0], parts[-1]
    match name, constant_of(first), constant_of(last):
        case "add", _, _:
            return combined(first, last)
        case "sub", _, _:
            return combined(first, last, -1)
        case "neg", _, _:
            return combined({}, first, -1)
        case "mul", int(factor), _:
            return combined({}, last, factor)
        case "mul", _, int(factor):
            return combined({}, first, factor)
        case "shl", _, int(count) if 0 <= count < 32:
            return combined({}, first, 1 << count)
    return opaque


def combined(a: Terms, b: Terms | None = None, factor: int = 1) -> Terms:
    """`a + factor * b`"""
    total = dict(a)
    for atom, times in (b or {}).items():
        total[atom] = total.get(atom, 0) + factor * times
    return {atom: times for atom, times in total.items() if times}


def constant_of(sum: Terms) -> int | None:
    return sum.get(None, 0) if sum.keys() <= {None} else None


class Numbering:
    """Value numbering. The front end emits `len(x) // 2` anew wherever it is written, but it is one number."""

    def __init__(self, steady_loads: Container[Op]) -> None:
        """`steady_loads` are those that give the same value whenever they have the same index."""
        self._steady_loads = steady_loads
        self._numbers: dict[Atom, Atom] = {}
        self._recipes: dict[Hashable, Atom] = {}

    def unified(self, sum: Terms) -> Terms:
        """The same sum, with one atom standing for all that are computed in the same way."""
        result: Terms = {}
        for atom, factor in sum.items():
            result = combined(result, {atom and self._number(*atom, _REACH): factor})
        return result

    def _number(self, value: Value, position: int, reach: int) -> Atom:
        atom = value, position = element_of([value], position)
        if atom not in self._numbers:
            recipe = self._recipe(value, position, reach) if reach else None
            self._numbers[atom] = atom if recipe is None else self._recipes.setdefault(recipe, atom)
        return self._numbers[atom]

    def _recipe(self, value: Value, position: int, reach: int) -> Hashable | None:
        """What determines an element, if that is known."""
        if value.constant is not None:
            return value.dtype, value.constant.flat[position].tobytes()
        if (op := value.op) is None:
            return None
        if isinstance(op, Bound):
            return op.name, op.buffer, op.axis
        if op.name not in PRIMITIVES and op not in self._steady_loads:
            return None
        source = op.clip if isinstance(op, Load) else value.dtype
        return op.name, source, *(self._number(operand, position, reach - 1) for operand in op.operands)
