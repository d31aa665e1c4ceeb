"""Private copies of a field that a loop scatters into: their size, their first state, and their merging.

A copy is a packed array whatever the field's layout, so the updates of a cell are summed in the same order in each. One
of a sparse field covers its whole box, and has marks that say which cells to activate.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from plait import ops
from plait.analysis.cost import saturated_product
from plait.ir import Buffer, Value
from plait.ops import BOOL, DType, Vector
from plait.passes.core.buffers import address_of, load, put, store
from plait.passes.core.folder import Folder
from plait.passes.memory.addressing import bounds_of
from plait.storage.fieldtype import CACHE_LINE, Digit, FieldType, Stage

LARGEST_COPY = 2**26
"""In bytes."""


def logical_bytes(b: Folder, field: Buffer) -> Value:
    """What a field would take as a packed array."""
    return saturated_product(b, [field.type.dtype.itemsize, *(extent for _, extent in bounds_of(b, field))], 2**45)


class Copies:
    """One copy for each chunk of a loop, side by side in some `room`."""

    def __init__(self, b: Folder, field: Buffer, reducer: str) -> None:
        self.b, self.field, self.bounds, type = b, field, bounds_of(b, field), field.type
        self.combine, self.identity = ops.PRIMITIVES[reducer], ops.identity(reducer, type.dtype)
        self.value_bytes = _whole_lines(logical_bytes(b, field))
        self.mark_bytes = _whole_lines(saturated_product(b, [extent for _, extent in self.bounds[: type.ndim]]))
        self.size = self.value_bytes + self.mark_bytes
        """The bytes of one. Those of a dense field leave their marks untouched."""

    def at(self, room: Buffer, chunk: Value) -> list[Buffer]:
        """What stands in for the field in a chunk: its values and then, if it is sparse, the marks."""
        start, type = address_of(self.b, room) + chunk * self.size, self.field.type
        values = self.packed(room, start, type.dtype, type.rank)
        return [values, self.packed(room, start + self.value_bytes, BOOL, type.ndim)] if type.sparse else [values]

    def packed(self, room: Buffer, address: Value, dtype: DType, rank: int) -> Buffer:
        """An array in which only the first so many axes count. They lie in the order of a strided field's."""
        b, own = self.b, self.field.type
        order = [digit.axis for digit in own.block.digits] if self.field.type.is_strided else []
        strides, step = dict.fromkeys([*order, *reversed(range(own.rank))], b.value(0)), b.value(1)
        for axis in filter(lambda axis: axis < rank, strides):
            strides[axis], step = step, step * self.bounds[axis][1]
        block = Stage(tuple(Digit(axis, 1, None, b.facts.number(stride)) for axis, stride in strides.items()), None)
        type = replace(
            FieldType(dtype, own.ndim, own.extents, own.origin, block, dtype.itemsize), boundary=own.boundary
        )
        return b.derive("replica", [room, address, self.field, *map(strides.get, range(own.rank))], type)

    def open(self, room: Buffer, chunk: Value) -> list[Buffer]:
        """Clear a chunk's copy."""
        copies = self.at(room, chunk)
        for copy, size, value in zip(
            copies, (self.value_bytes, self.mark_bytes), (self.identity, np.uint8(0)), strict=False
        ):
            line = np.full(CACHE_LINE // value.dtype.itemsize, value)
            self.b.count(0, size // CACHE_LINE, (), partial(self.fill, address_of(self.b, copy), line))
        return copies

    def fill(self, address: Value, line: Vector, number: Value) -> None:
        put(self.b, address, number * len(line), line)

    def merge(self, room: Buffer, chunks: Value) -> None:
        """Combine the copies into the field, in the order of the chunks."""
        b, bounds = self.b, self.bounds or [(self.b.value(0), self.b.value(1))]

        def add(index: Sequence[Value], chunk: Value, total: Value, is_marked: Value) -> list[Value]:
            value, *marks = (load(b, copy, index) for copy in self.at(room, chunk))
            return [self.combine(total, value), is_marked | marks[0] if marks else is_marked]

        def element(*index: Value) -> None:
            index = index[: self.field.type.rank]
            total, is_marked = b.count(0, chunks, [load(b, self.field, index), False], partial(add, index))
            b.when(is_marked | (not self.field.type.sparse), partial(store, b, self.field, index, total))

        b.parallel([low for low, _ in bounds], [low + extent for low, extent in bounds], element, vectorised=True)


def _whole_lines(size: Value) -> Value:
    lines: Value = (size + (CACHE_LINE - 1)) // CACHE_LINE * CACHE_LINE
    return lines
