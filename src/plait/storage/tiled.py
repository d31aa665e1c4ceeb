"""The store that reads flat memory through a nested or swizzled layout, all of which is compiled in."""

from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from plait.errors import LayoutError
from plait.layout import Layout
from plait.storage.addressing import (
    Box,
    DigitSum,
    Positions,
    axis_words,
    common_shape,
    interned,
    swizzled,
    whole,
)
from plait.storage.dtypes import Array
from plait.storage.fieldtype import NARROW_LIMIT, FieldType
from plait.storage.options import Options, Shape
from plait.storage.store import OVERLAPPING, READ_ONLY, Store, overlaps
from plait.storage.system import Buffer, address_of


class Tiled(Store):
    """The elements of the contiguous array `flat`, at the offsets that `form` gives. Its options do not count."""

    def __init__(self, flat: Array, form: FieldType, layout: Layout) -> None:
        self.dtype = form.dtype
        self.extents = tuple(extent or 0 for extent in form.extents)
        self.ndim = form.ndim
        self._flat = flat
        self._form = form
        self._layout = layout
        self._of_cell = DigitSum(digit for digit in form.block.digits if digit.axis < form.ndim)
        self._in_cell = DigitSum(digit for digit in form.block.digits if digit.axis >= form.ndim)

    def describe(self, options: Options) -> tuple[FieldType, tuple[int, ...]]:
        field_type = replace(
            self._form,
            origin=options.origin + (0,) * len(self._form.cell),
            boundary=options.boundary,
            background=options.background,
            narrow=max((self._flat.size, self._form.offset, *self.extents)) < NARROW_LIMIT,
        )
        return interned(field_type), (address_of(self._flat), 0, *axis_words(self.extents, options.origin))

    def narrowed(self, extents: Shape, ndim: int) -> Store:
        if ndim != self.ndim and (self._form.swizzle or ndim > self._layout.rank):
            raise LayoutError(f"the cell of a field with the layout {self._layout} cannot change; copy the field first")
        form = replace(self._form, extents=extents, ndim=ndim)
        return Tiled(self._flat, form, self._layout)

    @property
    def layout(self) -> Layout:
        return self._layout if self._layout.rank == self.ndim else self._layout[: self.ndim]

    @property
    def nbytes(self) -> int:
        return self._flat.nbytes

    def why_unwritable(self) -> str | None:
        if not self._flat.flags.writeable:
            return READ_ONLY
        return OVERLAPPING if self._overlaps else None

    def get_one(self, position: tuple[int, ...]) -> Any:
        return self._flat[self._combined(self._of_cell.of_one(position), self._in_cell.of_one(position))]

    def set_one(self, position: tuple[int, ...], value: Array) -> None:
        self._flat[self._combined(self._of_cell.of_one(position), self._in_cell.of_one(position))] = value

    def get(self, at: Positions) -> Array:
        return np.asarray(self._flat.take(self._offsets(at)))

    def set(self, at: Positions, values: Array) -> None:
        self._flat[self._offsets(at)] = values

    def write(self, box: Box, values: Array) -> None:
        super().write(box, values.copy() if np.may_share_memory(values, self._flat) else values)

    def fill(self, cell: Array) -> None:
        if cell.ndim == 0 and prod(self.extents) == self._flat.size:
            self._flat[...] = cell
        else:
            super().fill(cell)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._flat, self._form, self._layout)

    def _offsets(self, at: Positions) -> Array:
        return np.broadcast_to(self._combined(self._of_cell.of_many(at), self._in_cell.of_many(at)), common_shape(at))

    def _combined(self, of_cell: Any, in_cell: Any) -> Any:
        form = self._form
        if form.swizzle is None:
            return of_cell + (in_cell + form.offset)
        return swizzled(form.swizzle, of_cell + form.offset) * form.pitch + in_cell

    @cached_property
    def _overlaps(self) -> bool:
        # A swizzle is a permutation of whole cells, so it can be left out along with the cell's axes.
        rank = self.ndim if self._form.swizzle else len(self.extents)
        digits = [digit for digit in self._form.block.digits if digit.axis < rank]
        counts = [-(-self.extents[digit.axis] // digit.divisor) for digit in digits]
        steps = [(min(digit.size or n, n), digit.stride or 0) for digit, n in zip(digits, counts, strict=True)]
        return overlaps(steps, 1, DigitSum(digits).of_many, whole(self.extents[:rank]))


def _restore(flat: Array, form: FieldType, layout: Layout) -> Tiled:
    aligned = Buffer(flat.nbytes).bytes.view(form.dtype)
    aligned[...] = flat
    return Tiled(aligned, form, layout)
