"""Private copies of a field that a loop scatters into: their size, their first state, and their merging.

The copies of a dense field have its layout, so that chunk 0 can run the same code on the field itself. Those of a
sparse field are row-major, and each has marks that say which cells it must activate.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from plait import ops
from plait.ir import FieldParam, Type, Value
from plait.ops import BOOL, INT64, DType, Vector
from plait.passes.core.folder import Folder
from plait.passes.core.scratch import put
from plait.passes.core.views import Copy, Views, load, store
from plait.passes.memory.addressing import bounds_of, word
from plait.passes.memory.overlap import span_of
from plait.storage import FieldType
from plait.storage.fieldtype import Digit, Stage, Word

_LINE = 64


def is_copyable(field: FieldParam, most_bytes: int) -> bool:
    """False if the type alone rules copies out."""
    type = field.type
    if type.sparse:
        return prod(extent or 0 for extent in type.extents) * (type.dtype.itemsize + 1) <= most_bytes
    return type.unit == type.dtype.itemsize


def copies_of(b: Folder, views: Views, field: FieldParam, reducer: str) -> "Copies":
    return (_SparseCopies if field.type.sparse else _DenseCopies)(b, views, field, reducer)


class Copies:
    """One copy for each chunk of a loop, side by side from the address `room`."""

    size: Value
    """The bytes of one."""
    is_direct: bool
    """Whether chunk 0 does without."""

    def __init__(self, b: Folder, views: Views, field: FieldParam, reducer: str) -> None:
        self.b, self.views, self.field = b, views, field
        self.combine, self.identity = ops.PRIMITIVES[reducer], ops.identity(reducer, field.type.dtype)

    def open(self, room: Value, chunk: Value) -> Sequence[FieldParam]:
        """Clear a chunk's copy, and give what stands in for the field in the rest of the open region."""
        raise NotImplementedError

    def merge_element(self, room: Value, chunks: Value, index: Sequence[Value]) -> None:
        raise NotImplementedError

    def merge(self, room: Value, chunks: Value) -> None:
        """Combine the copies into the field, in the order of the chunks."""
        b, rank = self.b, self.field.type.rank
        bounds = bounds_of(b, self.field) or [(b.value(0), b.value(1))]
        starts, stops = [origin for origin, _ in bounds], [origin + extent for origin, extent in bounds]

        def body(*index: Value) -> None:
            self.merge_element(room, chunks, index[:rank])

        region = b.nest("loop", [Type(INT64)] * len(bounds), body, list(map(b.counter, starts, stops)))
        b.emit("parallel", [*starts, *stops], (), [region], field=None, reducers=(), vectorised=True)

    def stand_in(self, address: Value, type: FieldType) -> Copy:
        view = self.views.bind("copy", type.dtype, address, ())
        return Copy(self.field.position, self.field.name, type, view=view)

    def fill(self, address: Vector, size: Vector, value: Vector) -> None:
        line = np.full(_LINE // value.dtype.itemsize, value)
        self.b.count(0, size // _LINE, (), lambda number: put(self.b, address, number * len(line), line))


class _DenseCopies(Copies):
    is_direct = True

    def __init__(self, b: Folder, views: Views, field: FieldParam, reducer: str) -> None:
        super().__init__(b, views, field, reducer)
        self.low, high = span_of(b, field)
        self.size = ops.minimum(_lines(ops.maximum(high - self.low, 1)), 2**56)

    def at(self, start: Value) -> Copy:
        return self.stand_in(start + (word(self.b, self.field, Word.DATA) - self.low), self.field.type)

    def open(self, room: Value, chunk: Value) -> Sequence[FieldParam]:
        start = room + (chunk - 1) * self.size
        self.fill(start, ops.select(chunk > 0, self.size, 0), self.identity)
        return [self.at(ops.select(chunk > 0, start, self.low))]

    def merge_element(self, room: Value, chunks: Value, index: Sequence[Value]) -> None:
        def add(number: Value, total: Value) -> list[Value]:
            return [self.combine(total, load(self.b, self.at(room + number * self.size), index))]

        (total,) = self.b.count(0, chunks - 1, [load(self.b, self.field, index)], add)
        store(self.b, self.field, index, total)


class _SparseCopies(Copies):
    is_direct = False

    def __init__(self, b: Folder, views: Views, field: FieldParam, reducer: str) -> None:
        super().__init__(b, views, field, reducer)
        type = field.type
        self.types = _row_major(type, type.dtype, type.rank), _row_major(type, BOOL, type.ndim)
        cells = prod(extent or 0 for extent in type.extents[: type.ndim])
        self.value_bytes, self.mark_bytes = _lines(cells * prod(type.cell) * type.dtype.itemsize), _lines(cells)
        self.size = b.value(self.value_bytes + self.mark_bytes)

    def at(self, start: Value) -> list[Copy]:
        return [self.stand_in(start, self.types[0]), self.stand_in(start + self.value_bytes, self.types[1])]

    def open(self, room: Value, chunk: Value) -> Sequence[FieldParam]:
        start = room + chunk * self.size
        self.fill(start, self.value_bytes, self.identity)
        self.fill(start + self.value_bytes, self.mark_bytes, np.uint8(0))
        return self.at(start)

    def merge_element(self, room: Value, chunks: Value, index: Sequence[Value]) -> None:
        def add(number: Value, total: Value, is_marked: Value) -> list[Value]:
            values, marks = self.at(room + number * self.size)
            return [self.combine(total, load(self.b, values, index)), is_marked | load(self.b, marks, index)]

        total, is_marked = self.b.count(0, chunks, [load(self.b, self.field, index), False], add)
        self.b.when(is_marked, partial(store, self.b, self.field, index, total))


def _lines(size: Vector) -> Vector:
    return (size + (_LINE - 1)) // _LINE * _LINE


def _row_major(type: FieldType, dtype: DType, axes: int) -> FieldType:
    """A dense type with the bounds of another, in which only the first so many axes count."""
    extents = [extent or 0 for extent in type.extents[:axes]]
    strides = [prod(extents[axis + 1 :]) if axis < axes else 0 for axis in range(type.rank)]
    block = Stage(tuple(Digit(axis, 1, None, strides[axis]) for axis in reversed(range(type.rank))), None)
    dense = FieldType(dtype, type.ndim, type.extents, type.origin, block, dtype.itemsize)
    return replace(dense, boundary=type.boundary)
