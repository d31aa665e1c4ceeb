"""Build IR in program order. A builder is the tracer of its values, so `a + b` and `ops.select` emit into it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.ir.nodes import OPERATIONS, Buffer, Op, Region, Site, Type, Value
from plait.ops import INT64, CompositeFunction, DType, Primitive, Shape, Vector
from plait.storage import FieldType


class Builder:
    def __init__(self) -> None:
        self.site: Site | None = None
        """Given to each new operation."""
        self._open: list[Region] = []

    def region(self, *args: Type | FieldType) -> Region:
        return Region(tuple(Value(self, type) if isinstance(type, Type) else Buffer(type) for type in args))

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        """Append to a region. It may be entered again, and is simply dropped if it is not wanted."""
        self._open.append(region)
        try:
            yield region
        finally:
            self._open.pop()

    def fill(self, region: Region, body: Callable[..., Sequence[Vector] | None]) -> Region:
        """Call `body` on the region's arguments to make its operations and results."""
        with self.inside(region):
            region.results = self.values(body(*region.args) or ())
        return region

    def emit(
        self,
        name: str,
        /,
        operands: Sequence[Vector] = (),
        types: Sequence[Type | FieldType] = (),
        regions: Sequence[Region] = (),
        **attrs: Any,
    ) -> tuple[Value, ...]:
        """Append an operation with results of these types."""
        op = self._make(name, self.values(operands), types, regions, attrs)
        self._open[-1].ops.append(op)
        return op.results

    def append(self, op: Op) -> tuple[Value, ...]:
        """One that was made elsewhere."""
        self._open[-1].ops.append(op)
        return op.results

    @property
    def last(self) -> Op:
        """The operation that was just emitted."""
        return self._open[-1].ops[-1]

    def _make(
        self,
        name: str,
        operands: tuple[Value, ...],
        types: Sequence[Type | FieldType],
        regions: Sequence[Region],
        attrs: dict[str, Any],
    ) -> Op:
        op = OPERATIONS[name](name, operands, attrs, tuple(regions), self.site)
        op.results = op.define(self, types)
        return op

    def value(self, vector: Vector) -> Value:
        """A value as it is, and anything else as a constant. A Python integer is an int64."""
        if isinstance(vector, Value):
            return vector
        array = np.array(vector)
        return self.emit("const", (), [Type(array.dtype, array.shape)], value=array)[0]

    def values(self, vectors: Sequence[Vector]) -> tuple[Value, ...]:
        for vector in vectors:
            if not isinstance(vector, Value):
                return tuple(map(self.value, vectors))
        return tuple(vectors)

    def apply(self, primitive: Primitive, operands: Sequence[Vector], dtype: DType) -> Value:
        return self.emit(primitive.name, operands, [Type(dtype, operands[0].shape)])[0]

    def compose(
        self, function: CompositeFunction, sizes: tuple[Shape, ...], operands: Sequence[Vector]
    ) -> tuple[Value, ...]:
        values = self.values(operands)
        return self.emit("composite", values, [values[0].type] * function.count(sizes), function=function, sizes=sizes)

    def shuffle(self, sources: Sequence[Vector], picks: NDArray[np.intp]) -> Value:
        return self.emit("shuffle", sources, [Type(sources[0].dtype, picks.shape)], picks=picks)[0]

    def check(self, condition: Vector, error: Callable[..., Exception], *values: Vector) -> None:
        self.emit("check", (condition, *values), error=error)

    def when(
        self,
        condition: Vector,
        then: Callable[[], Sequence[Vector] | None],
        otherwise: Callable[[], Sequence[Vector] | None] = tuple,
        *,
        likely: bool | None = None,
    ) -> tuple[Value, ...]:
        regions = self.fill(self.region(), then), self.fill(self.region(), otherwise)
        return self.emit("if", [condition], types_of(regions[0].results), regions, likely=likely)

    def count(
        self, start: Vector, stop: Vector, state: Sequence[Vector], body: Callable[..., Sequence[Vector] | None]
    ) -> tuple[Value, ...]:
        """`for i in range(start, stop): state = body(i, *state)`"""
        operands = self.values((start, stop, *state))
        types = types_of(operands[2:])
        return self.emit("for", operands, types, [self.fill(self.region(Type(INT64), *types), body)])

    def repeat(
        self, condition: Vector, state: Sequence[Vector], body: Callable[..., Sequence[Vector]]
    ) -> tuple[Value, ...]:
        """`while condition: condition, *state = body(*state)`"""
        operands = self.values((condition, *state))
        types = types_of(operands[1:])
        return self.emit("while", operands, types, [self.fill(self.region(*types), body)])


def types_of(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]
