"""From what a user writes in `x[...]` to positions inside the field: NumPy's rules, on coordinates."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.layout import Tensor4DCoord, Tensor5DCoord
from plait.storage.addressing import Box, Positions, mesh
from plait.storage.dtypes import Array
from plait.storage.fieldtype import Boundary
from plait.storage.options import Shape, as_integer


class Bounds(NamedTuple):
    """What an index of a field is checked against."""

    axes: list[range]
    """The coordinates along each axis of the field, and then of its cell."""
    ndim: int
    boundary: Boundary

    def describe(self, name: str) -> str:
        return f"{name} spans [{', '.join(f'{axis.start}:{axis.stop}' for axis in self.axes)}]"

    def error(self, name: str, index: tuple[int, ...]) -> IndexError:
        """For `name[index]`, which lies outside. The index may go on into the cell's axes."""
        message = f"{name}[{', '.join(map(str, index))}] is out of bounds: {self.describe(name)}"
        strays = [(i, axis) for i, axis in zip(index, self.axes, strict=False) if i not in axis]
        if strays and all(axis.start == 0 and -len(axis) <= i < 0 for i, axis in strays):
            message += ". A negative index does not count from the end"
        return IndexError(message)


class BoxSelection(NamedTuple):
    """What integers and slices select, and the shape that the user sees it in."""

    box: Box
    shape: Shape


class PointSelection(NamedTuple):
    """What index arrays select. Where `outside` holds, the position is a stand-in for a cell of background."""

    at: Positions
    outside: Array
    shape: Shape


class _Index(NamedTuple):
    """A key, sorted by axis."""

    ranges: dict[int, range]
    """The positions along each sliced axis."""
    points: dict[int, Any]
    """An integer or an integer array of coordinates for each of the others."""
    kept: list[int | None]
    """The sliced axes in order, with None where the key adds an axis."""
    place: int
    """Where among those the axes of the index arrays go."""


def list_is_full(name: str, limit: int) -> IndexError:
    return IndexError(f"cannot append to `{name}`: the list already holds its limit of {limit}; give it a larger one")


def select(bounds: Bounds, key: Any, *, writing: bool) -> BoxSelection | PointSelection:
    """The elements that `field[key]` stands for."""
    axes = bounds.axes
    index = _parse(key, bounds)
    lengths = tuple(1 if n is None else len(index.ranges[n]) for n in index.kept)
    if all(isinstance(i, int) and i in axes[n] for n, i in index.points.items()):
        ranges = index.ranges | {n: range(i - axes[n].start, i - axes[n].start + 1) for n, i in index.points.items()}
        return BoxSelection(tuple(ranges[n] for n in range(len(axes))), lengths)

    common = _broadcast_shape(list(index.points.values()))
    shape = lengths[: index.place] + common + lengths[index.place :]
    firsts = [axis.start + index.ranges.get(n, range(1)).start for n, axis in enumerate(axes)]
    positions, outside = _resolve(bounds, index.points, writing, firsts)

    def placed(array: Array, stop: int) -> Array:
        """The array with as many axes as the result, its own ending at `stop`."""
        return array.reshape((1,) * (stop - array.ndim) + array.shape + (1,) * (len(shape) - stop))

    at = {n: placed(array, index.place + len(common)) for n, array in positions.items()}
    for k, n in enumerate(index.kept):
        if n is not None:
            at[n] = placed(mesh((index.ranges[n],))[0], k + 1 + (len(common) if k >= index.place else 0))
    return PointSelection([at[n] for n in range(len(axes))], placed(outside, index.place + len(common)), shape)


def locate(bounds: Bounds, p: Any, *, writing: bool) -> PointSelection:
    """The cells at `p`: a coordinate, or an index array for each of the field's axes."""
    items = [_as_index(item) for item in (p if np.iterable(p) else [p])]
    if len(items) != bounds.ndim:
        raise IndexError(f"the field has {bounds.ndim} axes, but the coordinate has {len(items)}")
    if not all(isinstance(item, int) or (isinstance(item, np.ndarray) and item.dtype != bool) for item in items):
        raise IndexError(f"a coordinate is made of integers or integer arrays, not {p!r}")
    shape = _broadcast_shape(items)
    positions, outside = _resolve(bounds, dict(enumerate(items)), writing, [axis.start for axis in bounds.axes])
    return PointSelection(list(positions.values()), outside, shape)


def _parse(key: Any, bounds: Bounds) -> _Index:
    axes = bounds.axes
    items: list[Any] = []
    for item in key if isinstance(key, tuple) else (key,):
        items.extend(item if isinstance(item, Tensor4DCoord | Tensor5DCoord) else [_as_index(item)])
    given = sum(item.ndim if _is_mask(item) else item is not None and item is not ... for item in items)
    if given > len(axes):
        raise IndexError(f"too many indices: {given} for a field that has {len(axes)} axes, its cell's included")
    ellipses = sum(item is ... for item in items)
    if ellipses > 1:
        raise IndexError("an index can have only one '...'")

    ranges: dict[int, range] = {}
    points: dict[int, Any] = {}
    kept: list[int | None] = []
    place, latest = 0, None
    for k, item in enumerate(items if ellipses else [*items, ...]):
        n = len(ranges) + len(points)
        if item is None:
            kept.append(None)
        elif item is ... or isinstance(item, slice):
            for axis in range(n, n + (len(axes) - given if item is ... else 1)):
                ranges[axis] = range(len(axes[axis])) if item is ... else _as_range(item, axes[axis], bounds)
                kept.append(axis)
        else:
            points.update(enumerate(_masked(item, axes[n : n + item.ndim]) if _is_mask(item) else [item], n))
            # As in NumPy, the axes that index arrays make stand in their place if they are adjacent, and else first.
            place = len(kept) if latest is None else place if latest == k - 1 else 0
            latest = k
    return _Index(ranges, points, kept, place)


def _as_index(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    array = np.asarray(item)
    if array.dtype.kind in "iu":
        return array if array.ndim else int(array)
    if array.dtype == bool and array.ndim:
        return array
    if array.size == 0 and not isinstance(item, np.ndarray):
        return array.astype(np.int64)
    if array.dtype == object and array.ndim == 0 and hasattr(item, "__index__"):
        return operator.index(item)
    what = f"an array of {item.dtype}" if isinstance(item, np.ndarray) else repr(item)
    raise IndexError(f"cannot index a field with {what}; use integers, slices, '...' or arrays of integers")


def _is_mask(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype == bool


def _masked(mask: Array, axes: Sequence[range]) -> list[Array]:
    shape = tuple(map(len, axes))
    if mask.shape != shape:
        raise IndexError(f"a mask of shape {mask.shape} cannot index axes of shape {shape}")
    return [where + axis.start for where, axis in zip(np.nonzero(mask), axes, strict=True)]


def _as_range(cut: slice, axis: range, bounds: Bounds) -> range:
    """The positions that a slice of coordinates selects."""
    step = 1 if cut.step is None else as_integer(cut.step, "a slice's step")
    if step == 0:
        raise ValueError("a slice's step cannot be zero")
    ends = (axis.start, axis.stop) if step > 0 else (axis.stop - 1, axis.start - 1)
    start, stop = (
        end if bound is None else as_integer(bound, "a slice's bound")
        for bound, end in zip((cut.start, cut.stop), ends, strict=True)
    )
    for bound in (start, stop):
        if not min(ends) <= bound <= max(ends):
            hint = ". A negative bound does not count from the end" if axis.start == 0 > bound else ""
            raise IndexError(f"the slice bound {bound} is out of bounds: {bounds.describe('field')}{hint}")
    positions = range(start - axis.start, stop - axis.start, step)
    return positions if len(positions) > 1 else range(positions.start, positions.start + len(positions))


def _broadcast_shape(indices: Sequence[Any]) -> Shape:
    shapes = [np.shape(index) for index in indices]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise IndexError(f"index arrays of the shapes {', '.join(map(str, shapes))} do not broadcast") from None


def _resolve(
    bounds: Bounds, points: dict[int, Any], writing: bool, others: Sequence[int]
) -> tuple[dict[int, Array], Array]:
    """Apply the boundary to the coordinates on some axes: their positions, and which read as the background.

    An error shows `others` on the remaining axes.
    """
    axes, boundary = bounds.axes, bounds.boundary
    if writing and boundary != "wrap":
        boundary = "error"
    positions, outside = {}, np.zeros((), bool)
    for n, coordinates in points.items():
        axis, index = axes[n], _exact(coordinates)
        if index.size and not (int(index.min()) in axis and int(index.max()) in axis):
            stray = np.asarray((index < axis.start) | (index >= axis.stop))
            if boundary == "error" or n >= bounds.ndim or not (axis or boundary == "constant"):
                _raise_first(bounds, points, stray, others)
            if boundary == "constant":
                outside = np.asarray(outside | stray)
            if boundary == "wrap":
                index = (index % len(axis) - axis.start) % len(axis) + axis.start
            else:
                index = np.where(stray, np.where(index < axis.start, axis.start, axis.stop - 1), index)
        index = np.asarray(index, np.int64)
        positions[n] = np.asarray(index - axis.start) if axis.start else index
    return positions, outside


def _exact(coordinates: Any) -> Array:
    """The coordinates as int64 or, if one does not fit, as Python's integers."""
    index = np.asarray(coordinates)
    if index.dtype == object or (index.dtype == np.uint64 and index.size and index.max() >= 2**63):
        return index.astype(object)
    return index.astype(np.int64, copy=False)


def _raise_first(bounds: Bounds, points: dict[int, Any], stray: Array, others: Sequence[int]) -> None:
    """Raise the error for the first coordinate that `stray` marks, unless the index arrays select nothing."""
    stray, *indices = np.broadcast_arrays(stray, *map(_exact, points.values()))
    if stray.size:
        found = {axis: int(index.flat[stray.argmax()]) for axis, index in zip(points, indices, strict=True)}
        shown = max(bounds.ndim, max(points) + 1)
        raise bounds.error("field", tuple(found.get(axis, others[axis]) for axis in range(shown)))
