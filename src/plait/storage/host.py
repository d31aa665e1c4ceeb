"""The dense stores in the CPU's memory: a NumPy array, and a flat one read through a nested or swizzled layout."""

from math import prod
from typing import Any

import numpy as np

from plait.layout import Layout
from plait.storage.addressing import Box, Positions, slices, whole
from plait.storage.dtypes import Array, as_dtype
from plait.storage.fieldtype import FieldType
from plait.storage.geometry import Geometry, Strides, Tiles, describe_strides, strides_overlap
from plait.storage.options import Options, Shape
from plait.storage.store import OVERLAPPING, READ_ONLY, Dense, Store
from plait.storage.system import ALIGNMENT, Buffer, address_of, with_strides

_NOTHING = Buffer(ALIGNMENT).bytes
"""What an empty field points to, since compiled code may read its first element."""

_WRITEABLE = 0x400
"""The bit behind `flags.writeable`, which itself warns on the results of `np.broadcast_arrays`."""


class Strided(Dense):
    """The elements of `array`, which no one else may reshape. `given` is the layout it was made from, if any."""

    def __init__(self, array: Array, ndim: int, given: Layout | None = None, nbytes: int | None = None) -> None:
        self.array = array
        self.dtype = array.dtype
        self.extents = array.shape
        self.ndim = ndim
        self._given = given
        self._nbytes = nbytes

    def describe(self, options: Options) -> tuple[FieldType, tuple[int, ...]]:
        array = self.array
        field_type, words = describe_strides(self.dtype, self.extents, array.strides, self.ndim, options, "cpu")
        return field_type, (address_of(array if array.size else _NOTHING), 0, *words)

    def narrowed(self, extents: Shape, ndim: int) -> Store:
        given = self._given if ndim == self.ndim else None
        return Strided(self.array[slices(whole(extents))], ndim, given, self.nbytes)

    @property
    def geometry(self) -> Strides:
        return Strides(as_dtype(self.dtype), self.extents, self.ndim, self.nbytes, self.array.strides, self._given)

    def image(self) -> Array:
        if not self.array.size:
            return _NOTHING[:0]
        low, high = self.geometry.span
        ends = [n - 1 if stride < 0 else 0 for n, stride in zip(self.extents, self.array.strides, strict=True)]
        lowest = self.array[slices(tuple(range(end, end + 1) for end in ends))]
        return with_strides(with_strides(lowest, (1,), (self.dtype.itemsize,)).view(np.uint8), (high - low,), (1,))

    @property
    def nbytes(self) -> int:
        return self.array.nbytes if self._nbytes is None else self._nbytes

    def why_unwritable(self) -> str | None:
        flags = self.array.flags
        if not flags.num & _WRITEABLE:
            return READ_ONLY
        is_apart = flags.forc or not strides_overlap(self.extents, self.array.strides, self.dtype.itemsize)
        return None if is_apart else OVERLAPPING

    def get_one(self, position: tuple[int, ...]) -> Any:
        return self.array[position]

    def set_one(self, position: tuple[int, ...], value: Array) -> None:
        self.array[position] = value

    def get(self, at: Positions) -> Array:
        values: Array = np.asarray(self.array[tuple(at)])
        return values

    def set(self, at: Positions, values: Array) -> None:
        self.array[tuple(at)] = values

    def view(self) -> Array:
        return self.array.view()

    def read(self, box: Box) -> Array:
        return np.array(self.array[slices(box)], order="C")

    def write(self, box: Box, values: Array) -> None:
        self.array[slices(box)] = values


class Tiled(Dense):
    """The elements of the contiguous array `flat`, at the offsets that `tiles` gives."""

    def __init__(self, flat: Array, tiles: Tiles) -> None:
        self.dtype = tiles.dtype
        self.extents = tiles.extents
        self.ndim = tiles.ndim
        self._flat = flat
        self._tiles = tiles

    def describe(self, options: Options) -> tuple[FieldType, tuple[int, ...]]:
        field_type, words = self._tiles.describe(options, "cpu")
        return field_type, (address_of(self._flat), 0, *words)

    def narrowed(self, extents: Shape, ndim: int) -> Store:
        return Tiled(self._flat, self._tiles.narrowed(extents, ndim))

    @property
    def geometry(self) -> Tiles:
        return self._tiles

    def image(self) -> Array:
        return self._flat.view(np.uint8)

    def why_unwritable(self) -> str | None:
        if not self._flat.flags.writeable:
            return READ_ONLY
        return OVERLAPPING if self._tiles.overlaps else None

    def get_one(self, position: tuple[int, ...]) -> Any:
        return self._flat[self._tiles.offset(position)]

    def set_one(self, position: tuple[int, ...], value: Array) -> None:
        self._flat[self._tiles.offset(position)] = value

    def get(self, at: Positions) -> Array:
        return np.asarray(self._flat.take(self._tiles.offsets(at)))

    def set(self, at: Positions, values: Array) -> None:
        self._flat[self._tiles.offsets(at)] = values

    def write(self, box: Box, values: Array) -> None:
        super().write(box, values.copy() if np.may_share_memory(values, self._flat) else values)

    def fill(self, cell: Array) -> None:
        if cell.ndim == 0 and prod(self.extents) == self._flat.size:
            self._flat[...] = cell
        else:
            super().fill(cell)


def starting_at(first: Array, geometry: Geometry) -> Dense:
    """The store whose address is that of the first element of an array, which has room for the geometry."""
    if isinstance(geometry, Tiles):
        return Tiled(with_strides(first, (geometry.size,), (first.itemsize,)), geometry)
    assert isinstance(geometry, Strides)
    extents = geometry.extents
    array = with_strides(first, extents, geometry.strides) if all(extents) else np.empty(extents, geometry.dtype)
    return Strided(array, geometry.ndim, geometry.given, geometry.nbytes)


def over(image: Array, geometry: Geometry) -> Dense:
    """The store over an image, which is the bytes of a geometry's span."""
    start = -geometry.span[0]
    return starting_at(image[start : start + geometry.dtype.itemsize].view(geometry.dtype), geometry)
