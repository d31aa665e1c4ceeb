"""A field as a kernel names it: its shape as numbers, and the operations that reach its memory."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, Self

import numpy as np

from plait._lightclass import lightclass
from plait.frontend import limits
from plait.frontend.diagnostics import Refusal, Restart, counted
from plait.frontend.emitter import emitter
from plait.frontend.promotion import INDEX
from plait.frontend.values import NOTHING, Num
from plait.ir import FieldParam, Type
from plait.ops import INT64, Shape, TracedField, Vector, broadcast
from plait.storage import Field


class Bound(NamedTuple):
    """A pin: the extent or the origin of one axis of a field is compiled in."""

    position: int
    word: Literal["extent", "origin"]
    axis: int


@lightclass(frozen=False, eq=False)
class FieldRef(TracedField):
    param: FieldParam
    name: str
    example: Field
    """The field of the call that is being compiled. Only what is pinned or in its type may shape the code."""
    is_array: bool
    """Whether it was given as an array, with NumPy's iteration and indices, rather than as a field."""

    def __post_init__(self) -> None:
        type = self.param.type
        self.dtype, self.ndim, self.cell, self.tracer = type.dtype, type.ndim, type.cell, emitter()

    @property
    def rank(self) -> int:
        """The number of axes, the cell's included."""
        return self.param.type.rank

    @property
    def is_small(self) -> bool:
        """Whether all of it would fit in a vector."""
        return math.prod(self.example.shape + self.cell) <= limits.VECTOR_ELEMENTS

    def named(self, name: str) -> Self:
        return self if name == self.name else replace(self, name=name)

    def extent(self, axis: int) -> Num:
        """For a chunk, this and `origin` are those of the whole array."""
        return self._bound("extent", axis, self.example._cut_from.get(axis, self.param.type.extents[axis]))

    def origin(self, axis: int) -> Num:
        return self._bound("origin", axis, 0 if axis in self.example._cut_from else self.param.type.origin[axis])

    def held(self, axis: int) -> tuple[Num, Num]:
        """The origin and the extent of the cells that are in memory."""
        type = self.param.type
        return self._bound("origin", axis, type.origin[axis]), self._bound("extent", axis, type.extents[axis])

    def require_whole(self, use: str, axes: Sequence[int] | None = None) -> None:
        """Refuse a use whose result would depend on where an array was cut into chunks, along these axes or any."""
        if any(axes is None or axis in axes for axis in self.example._cut_from):
            raise Refusal(
                f"`{self.name}` is one chunk of a Dask array, so {use} would miss the other chunks",
                "Compute that beforehand, as with pt.sum, and pass it in args; or rechunk to whole axes with no halo.",
            )

    def _bound(self, word: Literal["extent", "origin"], axis: int, static: int | None) -> Num:
        # That a layout happens to fix a bound must not change what the program means, so it still depends on a pin.
        bound = Bound(self.param.position, word, axis)
        depends = NOTHING if axis >= self.ndim or bound in emitter().pins else frozenset([bound])
        if static is not None:
            return Num.of(np.int64(static), INDEX, depends)
        return Num.of(emitter().emit(word, [self.param], [Type(INT64)], axis=axis)[0], INDEX, depends)

    def fixed_extents(self, axes: Sequence[int]) -> Shape:
        """The extents of axes that are to be one vector, which are therefore compiled in."""
        self.require_whole("using a whole axis of it", axes)
        shape = tuple((*self.example.shape, *self.cell)[axis] for axis in axes)
        if math.prod(shape) > limits.VECTOR_ELEMENTS:
            given = self.rank - len(axes)
            raise Refusal(
                f"`{self.name}` has {counted(self.rank, 'axis', 'axes')}, and with {counted(given, 'index', 'indices')}"
                f" it is a vector of shape {shape}: the limit is {limits.VECTOR_ELEMENTS} elements",
                f"Give an index for each axis, as in `for p in {self.name}: {self.name}[p]`.",
            )
        if open_axes := [axis for axis in axes if self.param.type.extents[axis] is None]:
            raise Restart(Bound(self.param.position, "extent", axis) for axis in open_axes)
        return shape

    def load(self, index: Sequence[Vector], mask: Vector, fill: Vector, *, clip: bool, tile: bool) -> Vector:
        if clip:
            self.require_whole("a load that fills in what lies outside it")
        types = [Type(self.dtype, mask.shape)]
        operands = (self.param, mask, fill, *index)
        return emitter().emit("load", operands, types, label=self.name, clip=clip, tile=tile)[0]

    def store(self, index: Sequence[Vector], mask: Vector, value: Vector, *, clip: bool, tile: bool) -> None:
        if clip:
            self.require_whole("a store that drops what lies outside it")
        emitter().emit("store", (self.param, mask, value, *index), label=self.name, clip=clip, tile=tile)

    def assign(self, index: Sequence[Vector], value: Vector, *, augmented: bool) -> None:
        """The store of an assignment statement."""
        operands = self.param, np.ones(value.shape, bool), value, *(broadcast(axis, value.shape) for axis in index)
        emitter().emit("store", operands, label=self.name, augmented=augmented)
