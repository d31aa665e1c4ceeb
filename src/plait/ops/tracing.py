"""How one piece of Python serves both as the reference and as the lowering.

A primitive called on NumPy values computes. Called on a `Traced` value it asks that value's `Tracer` to record it.
So code over the primitives may use all of Python for shapes and constants, but must leave decisions on values to
`select`, `when` and `repeat`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Vector: TypeAlias = Any
"""A NumPy array or scalar, or a `Traced` value. Beside one of these, also a Python number."""

OPERATORS: dict[str, Callable[..., Vector]] = {}
"""What the operators of `Traced` call. Each `Primitive` enters itself under its name."""


class Tracer(Protocol):
    """Records operations. Operands may be NumPy values, which it makes constants; a second one, an int for int64."""

    def apply(self, primitive: Any, operands: Sequence[Vector], dtype: DType) -> Vector:
        """Record a call of a `Primitive`."""

    def compose(self, function: Any, sizes: tuple[Shape, ...], operands: Sequence[Vector]) -> Sequence[Vector]:
        """Record a call of a `CompositeFunction`."""

    def shuffle(self, sources: Sequence[Vector], picks: NDArray[np.intp]) -> Vector: ...

    def check(self, condition: Vector, error: Callable[..., Exception], *values: Vector) -> None: ...

    def when(
        self,
        condition: Vector,
        then: Callable[[], Sequence[Vector]],
        otherwise: Callable[[], Sequence[Vector]],
        *,
        likely: bool | None = None,
    ) -> tuple[Vector, ...]: ...

    def repeat(
        self, condition: Vector, state: Sequence[Vector], body: Callable[..., Sequence[Vector]]
    ) -> tuple[Vector, ...]: ...


def _operator(name: str, *, swap: bool = False) -> Callable[[Any, Vector], Vector]:
    if swap:
        return lambda a, b: OPERATORS[name](b, a)
    return lambda a, b: OPERATORS[name](a, b)


class Traced:
    """A vector whose elements are known only at run time.

    Operators are the primitives, so nothing is promoted. `==` is identity: compare elements with `eq` and `ne`.
    """

    __slots__ = ("dtype", "shape", "tracer")
    __array_ufunc__ = None  # NumPy then leaves `array + traced` to us

    dtype: DType
    shape: Shape
    tracer: Tracer

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", swap=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", swap=True)
    __and__, __rand__ = _operator("and"), _operator("and", swap=True)
    __or__, __ror__ = _operator("or"), _operator("or", swap=True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", swap=True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", swap=True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", swap=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swap=True)
    __le__, __ge__ = _operator("le"), _operator("le", swap=True)

    def __neg__(self) -> Vector:
        return OPERATORS["neg"](self)

    def __invert__(self) -> Vector:
        return OPERATORS["not"](self)

    def __bool__(self) -> NoReturn:
        raise TypeError("this value is known only at run time")

    def __getitem__(self, key: Any) -> Vector:
        """Index with anything constant, as NumPy does."""
        return self.tracer.shuffle([self], np.asarray(positions(self.shape)[key]))

    @property
    def ndim(self) -> int:
        return len(self.shape)


class TracedField(ABC):
    """A field as a kernel names it. `load` and `store` are those of `plait.ops.memory`, with operands made regular."""

    dtype: DType
    ndim: int
    cell: Shape
    tracer: Tracer

    @abstractmethod
    def load(self, index: Sequence[Vector], mask: Vector, fill: Vector, *, clip: bool, tile: bool) -> Vector: ...

    @abstractmethod
    def store(self, index: Sequence[Vector], mask: Vector, value: Vector, *, clip: bool, tile: bool) -> None: ...


def tracer_of(*vectors: Vector) -> Tracer | None:
    for vector in vectors:
        if isinstance(vector, Traced):
            return vector.tracer
    return None


def positions(shape: Shape, start: int = 0) -> NDArray[np.intp]:
    """Number the elements of a shape in row-major order. Rearranged by NumPy, these are the picks of a shuffle."""
    return np.arange(start, start + math.prod(shape)).reshape(shape)
