"""CUTLASS's tensor coordinates: tuples with named members and arithmetic by element."""

import operator
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, ClassVar, Self, SupportsIndex, TypeAlias

from plait.errors import LayoutError
from plait.layout._errors import ArgumentError
from plait.layout._tuples import as_integer, described, is_sequence

_Operand: TypeAlias = SupportsIndex | Sequence[SupportsIndex]


def _truncated(a: int, b: int) -> int:
    """C's integer division."""
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def _member(position: int, meaning: str) -> int:
    return property(operator.itemgetter(position), doc=meaning)  # type: ignore[return-value]


def _by_element(operation: Callable[[int, int], int], *, reflected: bool = False) -> Callable[[Any, _Operand], Any]:
    def method(self: "_Coord", other: _Operand) -> Any:
        if not isinstance(other, tuple | SupportsIndex) or getattr(other, "ndim", False):
            return NotImplemented
        a, b = self, self._operand(other)
        return self._build([*map(operation, b, a)] if reflected else [*map(operation, a, b)])

    return method


class _Coord(tuple[int, ...]):
    """What the coordinates of every rank share. Being a tuple lets one serve as a shape or an index anywhere."""

    __slots__ = ()
    _fields: ClassVar[tuple[str, ...]]

    @classmethod
    def _build(cls, members: Sequence[Any]) -> Self:
        first, *rest = members
        if is_sequence(first):
            if any(member != 0 for member in rest):
                raise ArgumentError(f"{cls.__name__} takes either one sequence or separate members")
            members = first
        if len(members) != len(cls._fields):
            raise LayoutError(
                f"{cls.__name__} has the members ({', '.join(cls._fields)}), but got {len(members)} values"
            )
        return tuple.__new__(cls, map(as_integer, members, cls._fields))

    def _operand(self, other: Any) -> Self:
        if is_sequence(other):
            return self._build([other])
        if not isinstance(other, SupportsIndex):
            raise ArgumentError(f"expected an integer or {len(self)} of them, not {described(other)}")
        return self._build([other] * len(self))

    __add__ = __radd__ = _by_element(operator.add)  # type: ignore[assignment]
    __mul__ = __rmul__ = _by_element(operator.mul)
    __sub__ = _by_element(operator.sub)
    __rsub__ = _by_element(operator.sub, reflected=True)
    __truediv__ = _by_element(_truncated)
    __rtruediv__ = _by_element(_truncated, reflected=True)
    __floordiv__ = _by_element(operator.floordiv)
    __rfloordiv__ = _by_element(operator.floordiv, reflected=True)
    __mod__ = _by_element(operator.mod)
    __rmod__ = _by_element(operator.mod, reflected=True)

    def __neg__(self) -> Self:
        return self._build([-member for member in self])

    def sum(self) -> int:
        """The members added up."""
        return sum(self)

    def product(self) -> int:
        """The members multiplied: the size of an extent."""
        return prod(self)

    def dot(self, other: _Operand) -> int:
        """The inner product with another coordinate."""
        return sum(map(operator.mul, self, self._operand(other)))

    def clamp(self, high: _Operand, low: _Operand = 0) -> Self:
        """Each member held between those of `low` and `high`, both included. The order is CUTLASS's."""
        return self._build([*map(max, map(min, self, self._operand(high)), self._operand(low))])

    def __getnewargs__(self) -> tuple[int, ...]:
        return tuple(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map('{}={}'.format, self._fields, self))})"


class Tensor4DCoord(_Coord):
    """A coordinate or extent (n, h, w, c). `+ - * /` act by element; `/` truncates toward zero and `//` floors."""

    __slots__ = ()
    __match_args__ = _fields = ("n", "h", "w", "c")

    n = _member(0, "The batch.")
    h = _member(1, "The row.")
    w = _member(2, "The column.")
    c = _member(3, "The channel.")

    def __new__(cls, n: _Operand = 0, h: SupportsIndex = 0, w: SupportsIndex = 0, c: SupportsIndex = 0) -> Self:
        return cls._build([n, h, w, c])


class Tensor5DCoord(_Coord):
    """A coordinate or extent (n, d, h, w, c). `+ - * /` act by element; `/` truncates toward zero and `//` floors."""

    __slots__ = ()
    __match_args__ = _fields = ("n", "d", "h", "w", "c")

    n = _member(0, "The batch.")
    d = _member(1, "The depth.")
    h = _member(2, "The row.")
    w = _member(3, "The column.")
    c = _member(4, "The channel.")

    def __new__(
        cls, n: _Operand = 0, d: SupportsIndex = 0, h: SupportsIndex = 0, w: SupportsIndex = 0, c: SupportsIndex = 0
    ) -> Self:
        return cls._build([n, d, h, w, c])
