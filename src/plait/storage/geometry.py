"""Where the elements of a dense store lie, whichever device's memory holds them: by strides, or in tiles."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from math import prod
from typing import Any

import numpy as np

from plait._lightclass import lightclass
from plait.errors import LayoutError
from plait.layout import Layout
from plait.storage.addressing import Box, DigitSum, Positions, axis_words, common_shape, interned, pieces, whole
from plait.storage.dtypes import Array, DType, as_dtype
from plait.storage.fieldtype import NARROW_LIMIT, SHORT, Digit, FieldType, Stage
from plait.storage.options import Options, Shape


class Geometry(ABC):
    """The offset of each element from an address, which is the field's `Word.DATA`."""

    dtype: DType
    extents: Shape
    ndim: int
    nbytes: int

    @abstractmethod
    def describe(self, options: Options, device: str) -> tuple[FieldType, tuple[int, ...]]:
        """The type, and the words of the axes."""

    @abstractmethod
    def narrowed(self, extents: Shape, ndim: int) -> "Geometry":
        """The same offsets with extents that are no larger, and with the cell's axes starting at `ndim`."""

    @abstractmethod
    def part(self, box: Box) -> "tuple[int, Geometry] | None":
        """The address of a box that is not empty, in bytes from this one's, and its geometry, if it has one."""

    @abstractmethod
    def offsets(self, at: Positions) -> Array:
        """The offsets in elements, in the shape of `at`."""

    @property
    @abstractmethod
    def layout(self) -> Layout: ...

    @property
    @abstractmethod
    def span(self) -> tuple[int, int]:
        """A half-open range of bytes, counted from the address, that holds every element."""

    @property
    @abstractmethod
    def key(self) -> object:
        """Equal for two geometries only if their elements, in row-major order, have the same offsets."""

    @property
    @abstractmethod
    def overlaps(self) -> bool:
        """Whether two elements share memory."""

    def alone(self) -> "Geometry":
        """The geometry of a copy, whose memory is the span and no more."""
        return self

    @property
    def is_packed(self) -> bool:
        """Whether each byte of the span belongs to exactly one element."""
        low, high = self.span
        return high - low == prod(self.extents) * self.dtype.itemsize and not self.overlaps


@lightclass
class Strides(Geometry):
    """A stride in bytes for each axis. The type leaves sizes to run time, so that one compilation serves all."""

    dtype: DType
    extents: Shape
    ndim: int
    nbytes: int
    strides: Shape
    given: Layout | None = None
    """The layout that it was made from, if any."""

    def __hash__(self) -> int:
        return hash((self.extents, self.strides))  # which is quick, and nearly always enough

    def describe(self, options: Options, device: str) -> tuple[FieldType, tuple[int, ...]]:
        return describe_strides(self.dtype, self.extents, self.strides, self.ndim, options, device)

    def narrowed(self, extents: Shape, ndim: int) -> "Strides":
        return replace(self, extents=extents, ndim=ndim, given=self.given if ndim == self.ndim else None)

    def alone(self) -> "Strides":
        return replace(self, nbytes=self.span[1] - self.span[0])

    def part(self, box: Box) -> "tuple[int, Strides]":
        axes = list(zip(box, self.strides, strict=True))
        strides = tuple(axis.step * stride if len(axis) > 1 else 0 for axis, stride in axes)
        return sum(axis.start * stride for axis, stride in axes), strided(self.dtype, tuple(map(len, box)), strides)

    def offsets(self, at: Positions) -> Array:
        return np.broadcast_to(_sum_of(self.strides).of_many(at) // self.dtype.itemsize, common_shape(at))

    @property
    def layout(self) -> Layout:
        if self.given is not None:
            return self.given
        shape, cell = self.extents[: self.ndim], self.extents[self.ndim :]
        strides = self.strides[: self.ndim]
        for unit in (self.dtype.itemsize * prod(cell), self.dtype.itemsize):
            if all(stride % unit == 0 or extent <= 1 for extent, stride in zip(shape, strides, strict=True)):
                return Layout(shape, tuple(stride // unit for stride in strides))
        raise LayoutError(f"no layout has the strides {strides}, in bytes, for {self.dtype}; copy the array first")

    @cached_property
    def span(self) -> tuple[int, int]:
        if not all(self.extents):
            return 0, 0
        reaches = [(extent - 1) * stride for extent, stride in zip(self.extents, self.strides, strict=True)]
        return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + self.dtype.itemsize

    @property
    def key(self) -> object:
        return [axis for axis in zip(self.extents, self.strides, strict=True) if axis[0] != 1]

    @cached_property
    def overlaps(self) -> bool:
        return strides_overlap(self.extents, self.strides, self.dtype.itemsize)

    @property
    def is_row_major(self) -> bool:
        axes = zip(self.extents, self.strides, row_major_strides(self.extents, self.dtype.itemsize), strict=True)
        return not all(self.extents) or all(extent == 1 or stride == packed for extent, stride, packed in axes)


class Tiles(Geometry):
    """A nested or swizzled layout, all of which is compiled in. `form` gives the offsets; its options do not count."""

    def __init__(self, form: FieldType, layout: Layout) -> None:
        self.dtype = form.dtype
        self.extents = tuple(extent or 0 for extent in form.extents)
        self.ndim = form.ndim
        self.size = form.block.size or 0
        self.nbytes = self.size * form.dtype.itemsize
        self.form = form
        self.given = layout
        self._of_cell = DigitSum(digit for digit in form.block.digits if digit.axis < form.ndim)
        self._in_cell = DigitSum(digit for digit in form.block.digits if digit.axis >= form.ndim)

    def describe(self, options: Options, device: str) -> tuple[FieldType, tuple[int, ...]]:
        field_type = replace(
            self.form,
            origin=options.origin + (0,) * len(self.form.cell),
            boundary=options.boundary,
            background=options.background,
            narrow=max((self.size, self.form.offset, *self.extents)) < NARROW_LIMIT,
            device=device,
        )
        return interned(field_type), axis_words(self.extents, options.origin)

    def narrowed(self, extents: Shape, ndim: int) -> "Tiles":
        if ndim != self.ndim and (self.form.swizzle or ndim > self.given.rank):
            raise LayoutError(f"the cell of a field with the layout {self.given} cannot change; copy the field first")
        return Tiles(replace(self.form, extents=extents, ndim=ndim), self.given)

    def part(self, box: Box) -> "tuple[int, Tiles] | None":
        return (0, self) if box == whole(self.extents) else None

    def offset(self, position: tuple[int, ...]) -> Any:
        """The offset of one element."""
        return self._combined(self._of_cell.of_one(position), self._in_cell.of_one(position))

    def offsets(self, at: Positions) -> Array:
        return np.broadcast_to(self._combined(self._of_cell.of_many(at), self._in_cell.of_many(at)), common_shape(at))

    @property
    def layout(self) -> Layout:
        return self.given if self.given.rank == self.ndim else self.given[: self.ndim]

    @property
    def span(self) -> tuple[int, int]:
        return 0, self.nbytes

    @property
    def key(self) -> object:
        return self.form

    @cached_property
    def overlaps(self) -> bool:
        # A swizzle is a permutation of whole cells, so it can be left out along with the cell's axes.
        rank = self.ndim if self.form.swizzle else len(self.extents)
        digits = [digit for digit in self.form.block.digits if digit.axis < rank]
        counts = [-(-self.extents[digit.axis] // digit.divisor) for digit in digits]
        steps = [(min(digit.size or n, n), digit.stride or 0) for digit, n in zip(digits, counts, strict=True)]
        return _overlaps(steps, 1, DigitSum(digits).of_many, whole(self.extents[:rank]))

    def _combined(self, of_cell: Any, in_cell: Any) -> Any:
        form = self.form
        if form.swizzle is None:
            return of_cell + (in_cell + form.offset)
        return form.swizzle._apply(of_cell + form.offset) * form.pitch + in_cell


@lru_cache(maxsize=4096)
def strided(dtype: DType, shape: Shape, strides: Shape | None = None) -> Strides:
    """The geometry of a plain array, by default a row-major one."""
    strides = row_major_strides(shape, dtype.itemsize) if strides is None else strides
    return Strides(dtype, shape, len(shape), prod(shape) * dtype.itemsize, strides)


def row_major_strides(shape: Shape, width: int) -> Shape:
    return tuple(width * prod(extent or 1 for extent in shape[axis + 1 :]) for axis in range(len(shape)))


@lru_cache(maxsize=256)
def strides_overlap(extents: Shape, strides: Shape, itemsize: int) -> bool:
    return _overlaps(zip(extents, strides, strict=True), itemsize, _sum_of(strides).of_many, whole(extents))


def _overlaps(steps: Iterable[tuple[int, int]], width: int, offsets: Callable[[Positions], Array], box: Box) -> bool:
    """Whether two elements of a box, each `width` offsets wide, share an offset.

    `steps` are the (size, stride) pairs that make up the offsets. Nearly always they nest, which settles it.
    """
    if not all(box):
        return False
    reach, nested = width, True
    for stride, size in sorted((abs(stride), size) for size, stride in steps if size > 1):
        if stride == 0:
            return True
        nested &= stride >= reach
        reach += (size - 1) * stride
    if nested:
        return False
    if prod(map(len, box)) * width > reach:
        return True
    found: Sequence[Array] = [np.broadcast_to(offsets(at), common_shape(at)).ravel() for _, at in pieces(box)]
    return bool((np.diff(np.sort(np.concatenate(found))) < width).any())


def _sum_of(strides: Shape) -> DigitSum:
    return DigitSum(Digit(axis, 1, None, stride) for axis, stride in enumerate(strides))


@lru_cache(maxsize=4096)
def describe_strides(
    dtype: DType, extents: Shape, byte_strides: Shape, ndim: int, options: Options, device: str
) -> tuple[FieldType, tuple[int, ...]]:
    """The type, and the words of the axes."""
    dtype = as_dtype(dtype)
    moving = [stride if n > 1 and all(extents) else 0 for n, stride in zip(extents, byte_strides, strict=True)]
    unit = 1 if any(stride % dtype.itemsize for stride in moving) else dtype.itemsize
    strides = [stride // unit for stride in moving]
    if unit != dtype.itemsize and device != "cpu":
        raise ValueError(
            f"a GPU cannot step through {dtype} by the strides {byte_strides}, in bytes, which are no multiples of "
            f"{dtype.itemsize}; copy the array first"
        )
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
        device=device,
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
