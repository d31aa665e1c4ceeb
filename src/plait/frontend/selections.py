"""The elements of an array that index arrays or a mask pick, at any size: read into a new array, or assigned."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from plait import ops
from plait._lightclass import lightclass
from plait.algorithms import masks
from plait.frontend import arrays, shapes, ufuncs
from plait.frontend.conversion import as_index
from plait.frontend.emitter import emitter
from plait.frontend.fieldref import FieldRef
from plait.frontend.shapes import Extents
from plait.frontend.views import Stored, View, index_of
from plait.ops import Vector

Operator = Callable[[Any, Any], Any]


@lightclass(eq=False)
class Gathered:
    view: View
    picks: dict[int, Any]
    """For some of its axes, an array or a vector of positions. They broadcast together."""
    before: int
    """How many of the other axes come before theirs in the result."""

    @property
    def field(self) -> FieldRef:
        return self.view.field

    def read(self) -> Any:
        view, (picked, positions) = self.view, self._positions(self.picks)
        kept = [view.extent(axis) for axis in range(view.ndim) if axis not in self.picks]
        first, last = self.before, self.before + len(picked)

        def one(index: Sequence[Vector]) -> Any:
            chosen, rest = positions(index[first:last]), iter((*index[:first], *index[last:]))
            return arrays.element(view, [chosen[k] if k in chosen else next(rest) for k in range(view.ndim)])

        return arrays.tabulate([*kept[:first], *picked, *kept[first:]], one)

    def assign(self, value: Any, operator: Operator | None) -> None:
        """As in NumPy, all is read before anything is written, and of two values for one element the later stays."""
        view, value = self.view, ufuncs.apply(operator, self.read(), value) if operator else value
        copies = {axis: arrays.copied(each) if isinstance(each, Stored) else each for axis, each in self.picks.items()}
        picked, positions = self._positions(copies)
        axes = [axis for number, axis in enumerate(view.with_extents().axes) if number not in copies]
        kept, first = [axis.extent for axis in axes if axis.extent], self.before
        shape = [*kept[:first], *picked, *kept[first:]]
        shapes.check_fits(shapes.shape_of(value), shape, drops_axes=True)
        read = arrays.reader(arrays.copied(value) if isinstance(value, Stored) else value, shape)
        view.field.check_writable()

        def one(index: Sequence[Vector]) -> None:
            chosen = positions(index)
            corner = view.coordinates([chosen.get(axis, np.int64(0)) for axis in range(view.ndim)])
            row = view.with_axes(axes, [*map(index_of, corner)])
            arrays.update(row, lambda at: read([*at[:first], *index, *at[first:]]))

        arrays.serially(picked, one)

    def _positions(self, picks: dict[int, Any]) -> tuple[Extents, Callable[[Sequence[Vector]], dict[int, Vector]]]:
        """The shape of the picks, and what gives their checked positions at an index of it."""
        shape = shapes.broadcast([shapes.shape_of(each) for each in picks.values()])
        readers = {axis: arrays.reader(each, shape) for axis, each in picks.items()}

        def position(axis: int, index: Sequence[Vector]) -> Vector:
            given, extent = as_index(readers[axis](index)).data, self.view.extent(axis).data
            counted = ops.select(ops.lt(given, 0), ops.add(given, extent), given)
            is_inside = ops.lt(ops.bitcast(counted, to=ops.UINT64), ops.bitcast(extent, to=ops.UINT64))
            emitter().check_value(is_inside, partial(_out_of_bounds, self.view.name), given, extent)
            return counted

        return shape, lambda index: {axis: position(axis, index) for axis in picks}


@lightclass(eq=False)
class Masked:
    view: View
    mask: Any
    """It has the view's shape."""

    @property
    def field(self) -> FieldRef:
        return self.view.field

    def read(self) -> Any:
        return emitter().inline(masks.compress, self.view, arrays.in_memory(self.mask))

    def assign(self, value: Any, operator: Operator | None) -> None:
        if not shapes.shape_of(value):
            arrays.assign(self.view, value, operator and partial(ufuncs.apply, operator), self.mask)
            return
        values = ufuncs.apply(operator, self.read(), value) if operator else value
        is_new = isinstance(values, FieldRef) and values.is_apart_from(self.field)
        mask = arrays.copied(self.mask) if self.view.dtype == ops.BOOL else arrays.in_memory(self.mask)
        emitter().inline(masks.expand, self.view, mask, values if is_new else arrays.copied(values))


def check_mask(view: View, first: int, mask: Any) -> None:
    """That it has the shape of the view's axes from the first on."""
    own = shapes.shape_of(mask)
    message = "a boolean index of shape {} does not match the axes {} of the array"
    shapes.check_equal(own, view.shape[first : first + len(own)], message, kind=IndexError)


def _out_of_bounds(name: str, position: int, extent: int) -> Exception:
    return IndexError(f"index {position} is out of bounds for an axis of length {extent} of `{name}`")
