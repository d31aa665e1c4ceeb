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
from plait.ir import Buffer, Value
from plait.ops import BOOL, DType, Vector
from plait.passes.core.buffers import address_of, load, put, replica, store
from plait.passes.core.folder import Folder
from plait.passes.memory.addressing import bounds_of
from plait.passes.memory.overlap import span_of
from plait.storage import FieldType
from plait.storage.fieldtype import Digit, Stage

_LINE = 64


def is_copyable(field: Buffer, most_bytes: int) -> bool:
    """False if the type alone rules copies out."""
    type = field.type
    if type.sparse:
        return prod(extent or 0 for extent in type.extents) * (type.dtype.itemsize + 1) <= most_bytes
    return type.unit == type.dtype.itemsize


def copies_of(b: Folder, field: Buffer, reducer: str) -> "Copies":
    return (_SparseCopies if field.type.sparse else _DenseCopies)(b, field, reducer)


class Copies:
    """One copy for each chunk of a loop, side by side in some `room`."""

    size: Value
    """The bytes of one."""
    is_direct: bool
    """Whether chunk 0 does without."""

    def __init__(self, b: Folder, field: Buffer, reducer: str) -> None:
        self.b, self.field = b, field
        self.combine, self.identity = ops.PRIMITIVES[reducer], ops.identity(reducer, field.type.dtype)

    def open(self, room: Buffer, chunk: Value) -> Sequence[Buffer]:
        """Clear a chunk's copy, and give what stands in for the field in the rest of the open region."""
        raise NotImplementedError

    def merge_element(self, room: Buffer, chunks: Value, index: Sequence[Value]) -> None:
        raise NotImplementedError

    def merge(self, room: Buffer, chunks: Value) -> None:
        """Combine the copies into the field, in the order of the chunks."""
        b, rank = self.b, self.field.type.rank
        bounds = bounds_of(b, self.field) or [(b.value(0), b.value(1))]
        starts, stops = [origin for origin, _ in bounds], [origin + extent for origin, extent in bounds]

        def body(*index: Value) -> None:
            self.merge_element(room, chunks, index[:rank])

        b.parallel(starts, stops, body, vectorised=True)

    def fill(self, address: Vector, size: Vector, value: Vector) -> None:
        line = np.full(_LINE // value.dtype.itemsize, value)
        self.b.count(0, size // _LINE, (), lambda number: put(self.b, address, number * len(line), line))


class _DenseCopies(Copies):
    is_direct = True

    def __init__(self, b: Folder, field: Buffer, reducer: str) -> None:
        super().__init__(b, field, reducer)
        self.low, high = span_of(b, field)
        self.size = ops.minimum(_lines(ops.maximum(high - self.low, 1)), 2**56)

    def at(self, room: Buffer, start: Value) -> Buffer:
        return replica(self.b, room, start + (address_of(self.b, self.field) - self.low), self.field)

    def open(self, room: Buffer, chunk: Value) -> Sequence[Buffer]:
        start = address_of(self.b, room) + (chunk - 1) * self.size
        self.fill(start, ops.select(chunk > 0, self.size, 0), self.identity)
        return [self.at(room, ops.select(chunk > 0, start, self.low))]

    def merge_element(self, room: Buffer, chunks: Value, index: Sequence[Value]) -> None:
        def add(number: Value, total: Value) -> list[Value]:
            return [
                self.combine(total, load(self.b, self.at(room, address_of(self.b, room) + number * self.size), index))
            ]

        (total,) = self.b.count(0, chunks - 1, [load(self.b, self.field, index)], add)
        store(self.b, self.field, index, total)


class _SparseCopies(Copies):
    is_direct = False

    def __init__(self, b: Folder, field: Buffer, reducer: str) -> None:
        super().__init__(b, field, reducer)
        type = field.type
        self.types = _row_major(type, type.dtype, type.rank), _row_major(type, BOOL, type.ndim)
        cells = prod(extent or 0 for extent in type.extents[: type.ndim])
        self.value_bytes, self.mark_bytes = _lines(cells * prod(type.cell) * type.dtype.itemsize), _lines(cells)
        self.size = b.value(self.value_bytes + self.mark_bytes)

    def at(self, room: Buffer, start: Value) -> list[Buffer]:
        places = zip((start, start + self.value_bytes), self.types, strict=True)
        return [replica(self.b, room, address, self.field, type) for address, type in places]

    def open(self, room: Buffer, chunk: Value) -> Sequence[Buffer]:
        start = address_of(self.b, room) + chunk * self.size
        self.fill(start, self.value_bytes, self.identity)
        self.fill(start + self.value_bytes, self.mark_bytes, np.uint8(0))
        return self.at(room, start)

    def merge_element(self, room: Buffer, chunks: Value, index: Sequence[Value]) -> None:
        def add(number: Value, total: Value, is_marked: Value) -> list[Value]:
            values, marks = self.at(room, address_of(self.b, room) + number * self.size)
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
