"""A view: some elements of a field or an array, named by an affine map from its own indices to the buffer's.

Nothing of it reaches the IR but ordinary loads and stores of the buffer, in logical coordinates.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from plait import ops
from plait._lightclass import lightclass
from plait.frontend import limits
from plait.frontend.diagnostics import Refusal, Restart
from plait.frontend.emitter import Moment, emitter, known
from plait.frontend.fieldref import FieldRef
from plait.frontend.promotion import INDEX
from plait.frontend.values import NOTHING, Depends, Lineage, Memory, Num, Source
from plait.ops import DType, Shape, Vector

ONE = Num.of(np.int64(1), INDEX, NOTHING)


BY_REFERENCE = "by reference"
"""A pin: no vector stands in for a view, as a small one otherwise may after a branch or a reshape."""


class Axis(NamedTuple):
    source: int | None
    """The axis of the buffer along which this one moves. One that `None` has added has none."""
    step: Num = ONE
    extent: Num | None = None
    """None if this is the buffer's whole axis."""
    pins: Depends = NOTHING
    """What to compile in for a slice to have a constant length."""


@lightclass(eq=False)
class View:
    field: FieldRef
    corner: tuple[Num, ...]
    """The coordinate of its first element, on each axis of the field and of its cell."""
    axes: tuple[Axis, ...]
    snapshot: tuple[Num, Moment] | None = None
    """The elements of a small view as they were when it was made, which serve until memory may have changed."""
    spelling: Hashable = None
    """The subscript that made it, by which an assignment to the same one is recognised."""

    @classmethod
    def of(cls, array: "Stored") -> "View":
        if isinstance(array, View):
            return array
        axes = range(array.rank)
        return cls(array, tuple(map(array.origin, axes)), tuple(map(Axis, axes)))

    @property
    def name(self) -> str:
        return self.field.name

    @property
    def dtype(self) -> DType:
        return self.field.dtype

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def is_element(self) -> bool:
        """Whether it is one number, or lies within one cell of a field. That is a value, and no view."""
        if self.field.is_array or self.field.is_complex:
            return not self.axes
        return all(axis.source is None or axis.source >= self.field.ndim for axis in self.axes)

    def extent(self, number: int) -> Num:
        axis = self.axes[number]
        return axis.extent or self.field.extent(axis.source or 0)

    @property
    def shape(self) -> list[Num]:
        return [self.extent(number) for number in range(self.ndim)]

    @property
    def likely_shape(self) -> list[int | None]:
        """The extents that are constant, or that could be compiled in."""
        whole = {number: axis.source or 0 for number, axis in enumerate(self.axes) if axis.extent is None}
        return [self.field.likely_extent(whole[k]) if k in whole else self.known_extent(k) for k in range(self.ndim)]

    @property
    def proved_axes(self) -> frozenset[int]:
        """Those of the buffer on which all its elements are known to lie inside. A field's slice may stick out."""
        type = self.field.buffer.type
        whole = {axis.source for axis in self.axes if axis.extent is None}
        is_inside = self.field.is_array and not self.field._cut_from
        return frozenset(axis for axis in range(type.rank) if is_inside or axis in whole or axis >= self.field.rank)

    @property
    def order(self) -> list[int]:
        """Its axes that may have several elements, the fastest in memory first. Tiles have no such order."""
        if not (type := self.field.buffer.type).is_strided:
            return []
        places: dict[int | None, int] = {digit.axis: place for place, digit in enumerate(type.block.digits)}
        long = [
            number for number, axis in enumerate(self.axes) if axis.source in places and self.known_extent(number) != 1
        ]
        return sorted(long, key=lambda number: places[self.axes[number].source])

    def row(self, position: Vector) -> "View":
        """At a position along its first axis, which is not checked."""
        corner = self.coordinates([position, *[np.int64(0)] * (self.ndim - 1)])
        return self.with_axes(self.axes[1:], [index_of(start) for start in corner])

    def with_parts_axis(self) -> "View":
        """A complex view as one of floats, whose last axis has the two parts. Any other stays as it is."""
        if not self.field.is_complex:
            return self
        field = replace(self.field, is_complex=False)
        return View(field, (*self.corner, index_of(np.int64(0))), (*self.axes, Axis(self.field.rank)))

    def with_axes(self, axes: Sequence[Axis], corner: Sequence[Num] = ()) -> "View":
        return View(self.field, tuple(corner or self.corner), tuple(axes))

    @property
    def structure(self) -> tuple[Hashable, ...]:
        """Views that agree in this differ only in their `parts`."""
        return self.field.buffer, self.field.is_complex, tuple((axis.source, axis.extent is None) for axis in self.axes)

    @property
    def parts(self) -> list[Any]:
        return [*self.corner, *(part for axis in self.axes for part in (axis.step, axis.extent) if part)]

    def with_parts(self, parts: Sequence[Any]) -> "View":
        rest = iter(parts[len(self.corner) :])
        axes = [Axis(axis.source, next(rest), axis.extent and next(rest)) for axis in self.axes]
        return self.with_axes(axes, parts[: len(self.corner)])

    def with_extents(self) -> "View":
        """The same with every extent as a part."""
        if all(axis.extent for axis in self.axes):
            return self
        return self.with_axes([axis._replace(extent=self.extent(k)) for k, axis in enumerate(self.axes)])

    def map_parts(self, change: Callable[[Any], Any]) -> "View":
        return self.with_parts([change(part) for part in self.parts])

    def known_extent(self, number: int) -> int | None:
        axis = self.axes[number]
        if axis.extent is None:
            return self.field.buffer.type.extents[axis.source or 0]
        folded = known(axis.extent.data) if isinstance(axis.extent, Num) else None
        return None if folded is None else int(folded)

    def fixed_shape(self, numbers: Sequence[int] | None = None) -> Shape:
        """The extents of all or some axes that are to be one vector, which are therefore compiled in."""
        numbers = range(self.ndim) if numbers is None else numbers
        axes = [self.axes[number] for number in numbers]
        self.field.fixed_extents([axis.source or 0 for axis in axes if axis.extent is None])
        shape = tuple(map(self.known_extent, numbers))
        for axis, extent in zip(axes, shape, strict=True):
            if extent is None and axis.extent:
                if pins := axis.pins or axis.extent.depends:
                    raise Restart(pins)
                raise Refusal(
                    f"this slice of `{self.name}` is used whole, but its length is computed at run time",
                    "Loop over it, or index it. Only a slice of constant length can be computed with as one vector.",
                )
        fixed = tuple(extent or 0 for extent in shape)
        limits.check_size(fixed)
        return fixed

    def is_checked_by_access(self, number: int) -> bool:
        """Whether a position outside this axis is also outside the buffer, where an access fails by itself."""
        axis, type = self.axes[number], self.field.buffer.type
        return axis.extent is None and (type.boundary == "error" or (axis.source or 0) >= type.ndim)

    def check(self, position: Vector, extent: Vector) -> None:
        emitter().check_index(position, extent, partial(_out_of_bounds, self.name))

    def coordinates(self, index: Sequence[Vector]) -> list[Vector]:
        """The map itself. It does not check the index."""
        at = [start.data for start in self.corner]
        for axis, position in zip(self.axes, index, strict=True):
            if axis.source is not None:
                offset = position if axis.step is ONE else ops.mul(position, axis.step.data)
                at[axis.source] = ops.add(at[axis.source], offset)
        return at

    def elements(self) -> tuple[list[Vector], Shape]:
        """The coordinates of all its elements, which broadcast to the shape."""
        shape = self.fixed_shape()
        index = self.coordinates(np.ix_(*(np.arange(extent, dtype=np.int64) for extent in shape)))
        return index, shape

    def remembered(self) -> Num | None:
        """The snapshot, if it is still right."""
        return self.snapshot[0] if self.snapshot and emitter().is_unchanged_since(self.snapshot[1]) else None

    def read(self) -> Num:
        """All of it, as one vector."""
        remembered = self.remembered()
        return replace(remembered) if remembered else loaded(self.field, *self.elements())

    def memory_of_copy(self, shape: Shape) -> Memory:
        """For a vector that stands in for a view, and is out of date once the buffer is written."""
        emitter().copied.setdefault(self.field.buffer, 0)
        return Memory.fresh(shape, Source(self.field.buffer, self.spelling))

    @property
    def fits_registers(self) -> bool:
        shape = [self.known_extent(number) for number in range(self.ndim)]
        return 0 < math.prod(extent or 0 for extent in shape) <= limits.SNAPSHOT_ELEMENTS and not self.field.is_complex

    def with_snapshot(self) -> Self:
        return replace(self, snapshot=(self.read(), emitter().now()))


Stored: TypeAlias = FieldRef | View
"""Whatever names elements in memory."""


def _out_of_bounds(name: str, position: int, extent: int) -> Exception:
    return IndexError(f"index {position} is out of bounds for an axis of length {extent}, in a view of `{name}`")


def index_of(data: Vector) -> Num:
    """A part of a view. What it is folded from does not matter, since the user never sees it as a number."""
    return Num.of(data, INDEX) if (folded := known(data)) is None else Num.of(folded[()], INDEX, NOTHING)


def loaded(field: FieldRef, index: Sequence[Vector], shape: Shape) -> Any:
    if field.is_complex:
        if shape:
            hint = "Use its .real and its .imag, or loop over it."
            raise Refusal(f"`{field.name}` is complex, and this takes only vectors of real numbers", hint)
        return field.read(index)
    data = ops.load(field, index)
    lineage = Lineage.ROW if 0 < len(shape) < field.rank else Lineage.OTHER
    return Num(data if data.shape == shape else ops.broadcast(data, shape), lineage=lineage)
