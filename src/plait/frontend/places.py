"""Subscript a field, an array or a view.

Integers, slices, `None` and `...` give a view. Lists of positions and masks give `Picked`, which NumPy would copy.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from plait import ops
from plait._lightclass import lightclass
from plait.algorithms import arranging, masks
from plait.frontend import arrays, lanes, limits, shapes, slices
from plait.frontend.conversion import (
    as_index,
    as_num,
    broadcast_shape,
    every,
)
from plait.frontend.diagnostics import Refusal, counted
from plait.frontend.emitter import emitter
from plait.frontend.fieldref import FieldRef
from plait.frontend.growing import as_view
from plait.frontend.selections import Gathered, Masked, check_mask
from plait.frontend.values import Growing, Num, Range
from plait.frontend.views import ONE, Axis, Stored, View, index_of, loaded
from plait.ops import Shape, Vector

WHOLE = slice(None)


@lightclass(eq=False)
class Picked:
    field: FieldRef
    index: list[Vector]
    shape: Shape


@lightclass(eq=False)
class Place:
    """What a subscript names, before it is known whether that is read, written, kept or subscripted again."""

    target: View | Picked | Gathered | Masked
    ends: tuple[tuple[Vector, Vector], ...] = ()
    """Positions that must lie below these extents. An access to all the elements checks that by itself."""

    @property
    def field(self) -> FieldRef:
        return self.target.field

    @property
    def is_view(self) -> bool:
        return isinstance(self.target, View) and not self.target.is_element

    def elements(self) -> tuple[list[Vector], Shape]:
        """A coordinate for each axis of the buffer, all of which broadcast to the shape."""
        assert isinstance(self.target, View | Picked)
        return self.target.elements() if isinstance(self.target, View) else (self.target.index, self.target.shape)

    def value(self) -> Any:
        view = self.target
        if isinstance(view, Gathered | Masked):
            return view.read()
        if isinstance(view, Picked) or view.is_element:
            value = loaded(self.field, *self.elements())
            is_cell = isinstance(value, Num) and value.shape and isinstance(view, View)
            return replace(value, memory=replace(value.place, is_cell=True)) if is_cell else value
        return view.with_snapshot() if view.fits_registers else self.checked()

    def checked(self) -> View:
        """The view, of which it is then known that it lies inside its array."""
        view = self.target
        assert isinstance(view, View)
        field, sources = self.field, [axis.source for axis in view.axes]
        field.require_whole("using a whole axis of it", [axis.source or 0 for axis in view.axes if not axis.extent])
        self._check_ends()
        for axis in range(field.ndim if field.is_array else 0):
            if axis not in sources:
                view.check(view.corner[axis].data, field.extent(axis).data)
        return view

    def subscript(self, key: Any) -> "Place":
        assert isinstance(self.target, View)
        self._check_ends()
        return place(self.target, key)

    def _check_ends(self) -> None:
        assert isinstance(self.target, View)
        for position, extent in self.ends:
            self.target.check(position, extent)


def place(array: Stored, key: Any) -> Place:
    view, by_coordinate = View.of(array), isinstance(array, FieldRef) and not array.is_array
    parts = key if isinstance(key, tuple) else (key,)
    if any(map(_is_mask, parts)) and (shapes.is_large(view) or not all(map(_is_constant, filter(_is_mask, parts)))):
        return _masked(array, parts)
    if any(map(_is_mask, parts)):
        index, shape = view.elements()
        index = [lanes.read(Num(ops.broadcast(axis, shape)), key).data for axis in index]
        return Place(Picked(view.field, index, index[0].shape))
    entries = _entries(array, parts, by_coordinate=by_coordinate)
    corner, axes, ends = list(view.corner), list[Axis](), list[tuple[Vector, Vector]]()
    picks: dict[int, tuple[int, Any]] = {}
    numbers = iter(range(view.ndim))
    for entry in _padded(array, entries):
        if entry is None:
            axes.append(Axis(None, ONE, ONE))
            continue
        number = next(numbers)
        axis = view.axes[number]
        if is_pick := isinstance(entry, Stored) or (isinstance(entry, Num) and bool(entry.shape)):
            picks[len(axes)] = number, entry
        if is_pick or _is_whole(entry):
            axes.append(axis)
            continue
        is_coordinate = by_coordinate and (number < view.field.ndim or isinstance(entry, Num))
        if isinstance(entry, slice):
            run = (slices.of_coordinates if is_coordinate else slices.of_positions)(view, number, entry)
            position = run.first
            axes.append(Axis(axis.source, index_of(ops.mul(axis.step.data, run.step)), run.length, run.pins))
            ends += ((end, view.extent(number).data) for end in run.unchecked)
        else:
            position = entry.data if is_coordinate else _position(view, number, entry)
        if axis.source is not None:
            is_absolute = is_coordinate or (view.field.is_array and axis.extent is None)
            start = position if is_absolute else ops.add(corner[axis.source].data, ops.mul(position, axis.step.data))
            corner[axis.source] = index_of(start)
    result = Place(view.with_axes(axes, corner), tuple(ends))
    return _gathered(result, {axis: entry for axis, (_, entry) in picks.items()}, entries) if picks else result


def item(view: View, position: Num) -> Num | View:
    """The element or row at a position that is known to be inside."""
    row = view.row(position.data)
    return row.read() if row.is_element else row.with_snapshot() if row.fits_registers else row


def spliced(key: Any) -> list[Any]:
    """The entries of a coordinate: int64 scalars, slices, None and `...`."""
    entries: list[Any] = []
    for entry in key if isinstance(key, tuple) else (key,):
        if isinstance(entry, tuple):
            entries += spliced(entry)
        elif entry is None or entry is Ellipsis or isinstance(entry, slice):
            entries.append(entry)
        elif len((index := as_index(entry)).shape) > 1:
            raise Refusal(f"cannot index a field with a vector of shape {index.shape}", "Use plait.vector.gather.")
        else:
            entries += lanes.elements(index) if index.shape else [index]
    return entries


def _is_whole(entry: Any) -> bool:
    return isinstance(entry, slice) and entry.start is entry.stop is entry.step is None


def _is_mask(part: Any) -> bool:
    if isinstance(part, Stored):
        return bool(part.dtype == ops.BOOL and part.ndim)
    if isinstance(part, list):
        return bool(part) and all(_is_mask(each) or (isinstance(each, Num) and each.element.is_bool) for each in part)
    return isinstance(part, Num) and part.element.is_bool and bool(part.shape)


def _is_constant(mask: Any) -> bool:
    return (
        all(map(_is_constant, mask)) if isinstance(mask, list) else isinstance(mask, Num) and mask.depends is not None
    )


def _masked(array: Stored, parts: Sequence[Any]) -> Place:
    """A mask that does not stand alone for all axes means the positions at which it holds."""
    view, entries = View.of(array), list[Any]()
    parts = [as_num(part) if isinstance(part, list) and _is_mask(part) else part for part in parts]
    counts = [len(shapes.shape_of(part)) if _is_mask(part) else _taken([part]) for part in parts]
    counts = [view.ndim - sum(counts) if part is Ellipsis else count for part, count in zip(parts, counts, strict=True)]
    for part, first in zip(parts, accumulate(counts, initial=0), strict=False):
        if not _is_mask(part):
            entries.append(part)
            continue
        check_mask(view, first, part)
        if counts == [view.ndim]:
            return Place(Masked(view, part))
        entries += emitter().inline(masks.nonzero, arrays.in_memory(part))
    return place(view, tuple(entries))


def _taken(entries: Sequence[Any]) -> int:
    return sum(entry is not None and entry is not Ellipsis for entry in entries)


def _entries(array: Stored, parts: Sequence[Any], *, by_coordinate: bool) -> list[Any]:
    """Coordinates are spliced. An integer vector that remains picks positions along its axis."""
    rank = array.rank if isinstance(array, FieldRef) else array.ndim
    if by_coordinate:
        entries = spliced(tuple(parts))
        if _taken(entries) <= rank or not any(isinstance(part, list) for part in parts):
            return entries
    entries = []
    for part in parts:
        if isinstance(part, tuple | slice) or part is None or part is Ellipsis:
            entries += spliced(part)
            continue
        if isinstance(part, Range | Growing):
            part = as_view(part) if isinstance(part, Growing) else emitter().inline(arranging.positions_of, part)
        if isinstance(part, Stored) and shapes.is_large(part):
            entries.append(part)
            continue
        if not (index := as_index(part)).shape:
            entries.append(index)
            continue
        is_listed, room = isinstance(part, list | Range | FieldRef), rank - _taken(parts) + 1
        entries += lanes.elements(index) if not is_listed and lanes.is_coordinate(index, room) else [index]
    return entries


def _padded(array: Stored, entries: list[Any]) -> list[Any]:
    """With an entry for each axis."""
    cell = array.cell if isinstance(array, FieldRef) else ()
    spare = array.ndim + len(cell) - _taken(entries)
    if spare < 0:
        what = f"`{array.name}`" if isinstance(array, FieldRef) else f"this part of `{array.name}`"
        raise Refusal(
            f"{what} has {counted(array.ndim, 'axis', 'axes')}{f' and cells of shape {cell}' if cell else ''}, "
            f"but is given {counted(_taken(entries), 'index', 'indices')}",
            "Give one index for each axis. An integer vector counts as all of its elements.",
        )
    gaps = [k for k, entry in enumerate(entries) if entry is Ellipsis] or [len(entries)]
    if len(gaps) > 1:
        raise Refusal("an index can hold only one `...`")
    return [*entries[: gaps[0]], *[WHOLE] * spare, *entries[gaps[0] + 1 :]]


def _position(view: View, number: int, index: Num) -> Vector:
    if view.is_element:  # a cell is a vector
        return lanes.position(index, view.extent(number), checked=not view.is_checked_by_access(number)).data
    position = slices.from_start(index.data, view.extent(number).data) if slices.is_from_end(index.data) else index.data
    if not view.is_checked_by_access(number):
        view.check(position, view.extent(number).data)
    return position


def _picked(view: View, number: int, picks: Vector) -> Vector:
    extent, name = view.extent(number).data, view.name
    positions = ops.select(ops.lt(picks, 0), ops.add(picks, extent), picks)
    if not view.is_checked_by_access(number):
        inside = every(ops.and_(ops.le(0, positions), ops.lt(positions, extent)))
        emitter().check_value(inside, lambda: IndexError(f"a position is out of bounds for this view of `{name}`"))
    return positions


def _gathered(whole: Place, given: dict[int, Any], entries: Sequence[Any]) -> Place:
    """The picks broadcast together. Their axes stand where they did if no slice parts them, and otherwise first."""
    view = whole.target
    assert isinstance(view, View)
    kept = [number for number in range(view.ndim) if number not in given]
    advanced = [k for k, entry in enumerate(entries) if isinstance(entry, Num | Stored)]
    before = min(given) if advanced[-1] - advanced[0] < len(advanced) else 0
    rest, counts = view.with_axes([view.axes[number] for number in kept]), shapes.likely_size(*given.values())
    if (
        shapes.is_large(rest)
        or any(map(shapes.is_large, given.values()))
        or counts * shapes.likely_size(rest) > limits.VECTOR_ELEMENTS
    ):
        return Place(Gathered(whole.checked(), given, before))
    picks = {number: _picked(view, number, entry.data) for number, entry in given.items()}
    extents, picked = view.fixed_shape(kept), broadcast_shape(*(positions.shape for positions in picks.values()))
    shape = (*extents[:before], *picked, *extents[before:])
    limits.check_size(shape)
    grids = np.indices(shape, np.int64, sparse=True)
    index: dict[int, Vector] = dict(zip(kept, grids[:before] + grids[before + len(picked) :], strict=True))
    index |= {number: positions[(..., *[None] * (len(kept) - before))] for number, positions in picks.items()}
    return replace(whole, target=Picked(view.field, view.coordinates([index[k] for k in range(view.ndim)]), shape))
