"""The store that is a NumPy array, and its type, which leaves sizes to run time so that one compilation serves all."""

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from plait.errors import LayoutError
from plait.layout import Layout
from plait.storage.addressing import Box, DigitSum, Positions, axis_words, interned, whole
from plait.storage.dtypes import Array, DType, as_dtype
from plait.storage.fieldtype import NARROW_LIMIT, SHORT, Digit, FieldType, Stage
from plait.storage.options import Options, Shape
from plait.storage.store import OVERLAPPING, READ_ONLY, Store, overlaps
from plait.storage.system import ALIGNMENT, Buffer, address_of

_NOTHING = Buffer(ALIGNMENT).bytes
"""What an empty field points to, since compiled code may read its first element."""

_WRITEABLE = 0x400
"""The bit behind `flags.writeable`, which itself warns on the results of `np.broadcast_arrays`."""


class Strided(Store):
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
        field_type, words = _describe(self.dtype, self.extents, array.strides, self.ndim, options)
        return field_type, (address_of(array if array.size else _NOTHING), 0, *words)

    def narrowed(self, extents: Shape, ndim: int) -> Store:
        given = self._given if ndim == self.ndim else None
        return Strided(self.array[_slices(whole(extents))], ndim, given, self.nbytes)

    @property
    def layout(self) -> Layout:
        if self._given is not None:
            return self._given
        shape, cell = self.extents[: self.ndim], self.extents[self.ndim :]
        strides = self.array.strides[: self.ndim]
        for unit in (self.dtype.itemsize * prod(cell), self.dtype.itemsize):
            if all(stride % unit == 0 or extent <= 1 for extent, stride in zip(shape, strides, strict=True)):
                return Layout(shape, tuple(stride // unit for stride in strides))
        raise LayoutError(f"no layout has the strides {strides}, in bytes, for {self.dtype}; copy the array first")

    @property
    def nbytes(self) -> int:
        return self.array.nbytes if self._nbytes is None else self._nbytes

    def why_unwritable(self) -> str | None:
        flags = self.array.flags
        if not flags.num & _WRITEABLE:
            return READ_ONLY
        return (
            None if flags.forc or not _overlaps(self.extents, self.array.strides, self.dtype.itemsize) else OVERLAPPING
        )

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
        return np.array(self.array[_slices(box)], order="C")

    def write(self, box: Box, values: Array) -> None:
        self.array[_slices(box)] = values

    def __reduce__(self) -> tuple[Any, ...]:
        # A field made from a layout keeps its strides; a view of someone's array keeps only the order of its axes.
        values = self.array.copy("K")
        strides = (values if self._given is None else self.array).strides
        return _restore, (values, strides, self.ndim, self._given)


def _restore(values: Array, strides: Shape, ndim: int, given: Layout | None) -> Strided:
    spans = [max(extent - 1, 0) * stride for extent, stride in zip(values.shape, strides, strict=True)]
    memory = Buffer(sum(map(abs, spans)) + values.itemsize).bytes
    array = np.ndarray(values.shape, as_dtype(values.dtype), memory, -sum(min(span, 0) for span in spans), strides)
    array[...] = values
    return Strided(array, ndim, given, memory.nbytes if array.size else 0)


def _slices(box: Box) -> tuple[Any, ...]:
    """The index of a view of the box, also for an array of no axes."""
    slices = [slice(axis.start, axis.stop if axis.stop >= 0 else None, axis.step) if axis else slice(0) for axis in box]
    return (*slices, ...)


@lru_cache(maxsize=256)
def _overlaps(extents: Shape, strides: Shape, itemsize: int) -> bool:
    offsets = DigitSum(Digit(axis, 1, None, stride) for axis, stride in enumerate(strides))
    return overlaps(zip(extents, strides, strict=True), itemsize, offsets.of_many, whole(extents))


@lru_cache(maxsize=4096)
def _describe(
    dtype: DType, extents: Shape, byte_strides: Shape, ndim: int, options: Options
) -> tuple[FieldType, tuple[int, ...]]:
    """The type, and the words of the axes."""
    dtype = as_dtype(dtype)
    moving = [stride if n > 1 and all(extents) else 0 for n, stride in zip(extents, byte_strides, strict=True)]
    unit = 1 if any(stride % dtype.itemsize for stride in moving) else dtype.itemsize
    strides = [stride // unit for stride in moving]
    static = tuple(extent if extent <= SHORT or axis >= ndim else None for axis, extent in enumerate(extents))
    span = sum(abs(stride) * (extent - 1) for extent, stride in zip(extents, strides, strict=True))
    field_type = FieldType(
        dtype=dtype,
        ndim=ndim,
        extents=static,
        origin=tuple(None if low else 0 for low in options.origin) + (0,) * (len(extents) - ndim),
        block=Stage(_digits(static, strides, dtype.itemsize // unit), None),
        unit=unit,
        boundary=options.boundary,
        background=options.background,
        narrow=max((span + 1, *extents)) < NARROW_LIMIT,
    )
    return interned(field_type), axis_words(extents, options.origin, strides)


def _digits(extents: tuple[int | None, ...], strides: list[int], width: int) -> tuple[Digit, ...]:
    """A digit for each axis, the fastest first. A stride is compiled in if it is short or follows from the type."""
    digits = []
    packed: int | None = width
    for axis in sorted(range(len(extents)), key=lambda axis: (extents[axis] == 1, abs(strides[axis]), -axis)):
        extent, stride = extents[axis], strides[axis]
        follows = abs(stride) == packed
        digits.append(Digit(axis, 1, None, stride if follows or abs(stride) <= SHORT else None))
        if stride:
            packed = abs(stride) * extent if follows and extent else None
    return tuple(digits)
