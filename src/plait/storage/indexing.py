"""From what a user writes in `x[...]` to positions inside the field: NumPy's rules, on coordinates."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from plait.layout import Tensor4DCoord, Tensor5DCoord
from plait.storage.addressing import Box, Positions
from plait.storage.dtypes import Array
from plait.storage.options import Shape, as_integer

if TYPE_CHECKING:
    from plait.storage.fields import Field


@dataclass(frozen=True)
class BoxSelection:
    """What integers and slices select, and the shape that the user sees it in."""

    box: Box
    shape: Shape


@dataclass(frozen=True)
class PointSelection:
    """What index arrays select. Where `outside` holds, the position is a stand-in for a cell of background."""

    at: Positions
    outside: Array
    shape: Shape


def out_of_bounds(name: str, index: tuple[int, ...], field: "Field") -> IndexError:
    """The error for `name[index]`, which lies outside the field. The index may go on into the cell's axes."""
    axes = _axes(field)
    message = f"{name}[{', '.join(map(str, index))}] is out of bounds: {_bounds(name, axes)}"
    strays = [(i, axis) for i, axis in zip(index, axes, strict=False) if i not in axis]
    if strays and all(axis.start == 0 and -len(axis) <= i < 0 for i, axis in strays):
        message += ". A negative index does not count from the end"
    return IndexError(message)


def select(field: "Field", key: Any, *, writing: bool) -> BoxSelection | PointSelection:
    """The elements that `field[key]` stands for."""
    axes = _axes(field)
    items, gaps = _parse(key, axes)
    indices = [item for item in items if item is not None]
    parts = [
        _as_range(item, axis, axes) if isinstance(item, slice) else item
        for item, axis in zip(indices, axes, strict=True)
    ]
    if all(
        isinstance(part, range) or (isinstance(part, int) and part in axis)
        for part, axis in zip(parts, axes, strict=True)
    ):
        box = tuple(
            part if isinstance(part, range) else range(part - axis.start, part - axis.start + 1)
            for part, axis in zip(parts, axes, strict=True)
        )
        return BoxSelection(box, tuple(_kept_lengths(items, parts)))

    # As in NumPy, the axes that index arrays make stand in their place if they are adjacent, and else come first.
    points = {axis: part for axis, part in enumerate(parts) if not isinstance(part, range)}
    common = _broadcast_shape(list(points.values()))
    lengths = _kept_lengths(items, parts)
    place = 0 if gaps else next(n for n, item in enumerate(items) if item is not None and not isinstance(item, slice))
    shape = (*lengths[:place], *common, *lengths[place:])
    positions, outside = _resolve(
        field,
        points,
        writing,
        [part.start + axis.start if isinstance(part, range) else 0 for part, axis in zip(parts, axes, strict=True)],
    )
    after = (1,) * (len(lengths) - place)
    at = {axis: position.reshape(position.shape + after) for axis, position in positions.items()}
    kept = [item for item in items if item is None or isinstance(item, slice)]
    sliced = [n for n, item in enumerate(kept) if item is not None]
    for n, axis in zip(sliced, sorted(set(range(len(axes))) - set(points)), strict=True):
        trailing = len(lengths) - n - 1 + (len(common) if n < place else 0)
        part = parts[axis]
        at[axis] = np.arange(part.start, part.stop, part.step, dtype=np.int64).reshape((len(part),) + (1,) * trailing)
    return PointSelection([at[axis] for axis in range(len(axes))], outside.reshape(outside.shape + after), shape)


def locate(field: "Field", p: Any, *, writing: bool) -> PointSelection:
    """The cells at `p`: a coordinate, or an index array for each of the field's axes."""
    items = [_as_index(item) for item in (p if np.iterable(p) else [p])]
    if len(items) != field.ndim:
        raise IndexError(f"the field has {field.ndim} axes, but the coordinate has {len(items)}")
    if not all(isinstance(item, int) or (isinstance(item, np.ndarray) and item.dtype != bool) for item in items):
        raise IndexError(f"a coordinate is made of integers or integer arrays, not {p!r}")
    shape = _broadcast_shape(items)
    positions, outside = _resolve(field, dict(enumerate(items)), writing, field.origin)
    return PointSelection(list(positions.values()), outside, shape)


def _axes(field: "Field") -> list[range]:
    """The coordinates along each axis of the field and then of its cell."""
    return [*(range(low, low + n) for low, n in zip(field.origin, field.shape, strict=True)), *map(range, field.cell)]


def _bounds(name: str, axes: Sequence[range]) -> str:
    return f"{name} spans [{', '.join(f'{axis.start}:{axis.stop}' for axis in axes)}]"


def _parse(key: Any, axes: Sequence[range]) -> tuple[list[Any], bool]:
    """An integer, slice or integer array for each axis, with None for each new axis.

    Also whether anything stands between two items that are not slices.
    """
    items: list[Any] = []
    for item in key if isinstance(key, tuple) else (key,):
        items += item if isinstance(item, Tensor4DCoord | Tensor5DCoord) else [_as_index(item)]
    places = [n for n, item in enumerate(items) if isinstance(item, int | np.ndarray)]
    gaps = bool(places) and places[-1] - places[0] >= len(places)

    given = sum(item.ndim if _is_mask(item) else item is not None and item is not ... for item in items)
    if given > len(axes):
        raise IndexError(f"too many indices: {given} for a field that has {len(axes)} axes, its cell's included")
    ellipses = sum(item is ... for item in items)
    if ellipses > 1:
        raise IndexError("an index can have only one '...'")
    parsed: list[Any] = []
    for item in items if ellipses else [*items, ...]:
        if item is ...:
            parsed += [slice(None)] * (len(axes) - given)
        elif _is_mask(item):
            start = sum(earlier is not None for earlier in parsed)
            parsed += _masked(item, axes[start : start + item.ndim])
        else:
            parsed.append(item)
    return parsed, gaps


def _as_index(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    if not isinstance(item, bool | np.bool_):
        if not np.iterable(item) and hasattr(item, "__index__") and getattr(item, "dtype", np.dtype(int)).kind in "iu":
            return operator.index(item)
        array = np.asarray(item)
        if array.dtype.kind in "iu" or (array.dtype == bool and array.ndim):
            return array
        if array.size == 0 and not isinstance(item, np.ndarray):
            return array.astype(np.int64)
    what = f"an array of {item.dtype}" if isinstance(item, np.ndarray) else repr(item)
    raise IndexError(f"cannot index a field with {what}; use integers, slices, '...' or arrays of integers")


def _is_mask(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype == bool


def _masked(mask: Array, axes: Sequence[range]) -> list[Array]:
    shape = tuple(map(len, axes))
    if mask.shape != shape:
        raise IndexError(f"a mask of shape {mask.shape} cannot index axes of shape {shape}")
    return [where + axis.start for where, axis in zip(np.nonzero(mask), axes, strict=True)]


def _as_range(cut: slice, axis: range, axes: Sequence[range]) -> range:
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
            raise IndexError(f"the slice bound {bound} is out of bounds: {_bounds('field', axes)}{hint}")
    positions = range(start - axis.start, stop - axis.start, step)
    return positions if len(positions) > 1 else range(positions.start, positions.start + len(positions))


def _kept_lengths(items: Sequence[Any], parts: Sequence[Any]) -> list[int]:
    """The extents of the result's axes that come from slices and None."""
    lengths = (len(part) for part in parts if isinstance(part, range))
    return [1 if item is None else next(lengths) for item in items if item is None or isinstance(item, slice)]


def _broadcast_shape(indices: Sequence[Any]) -> Shape:
    shapes = [np.shape(index) for index in indices]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise IndexError(f"index arrays of the shapes {', '.join(map(str, shapes))} do not broadcast") from None


def _resolve(
    field: "Field", points: dict[int, Any], writing: bool, others: Sequence[int]
) -> tuple[dict[int, Array], Array]:
    """Apply the boundary to the coordinates on some axes: their positions, and which read as the background.

    An error shows `others` on the remaining axes.
    """
    axes, boundary = _axes(field), field._type.boundary
    if writing and boundary != "wrap":
        boundary = "error"
    positions, outside = {}, np.zeros((), bool)
    for n, coordinates in points.items():
        axis, index = axes[n], _exact(coordinates)
        if index.size and not (int(index.min()) in axis and int(index.max()) in axis):
            stray = np.asarray((index < axis.start) | (index >= axis.stop))
            if boundary == "error" or n >= field.ndim or not (axis or boundary == "constant"):
                _raise_first(field, points, stray, others)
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


def _raise_first(field: "Field", points: dict[int, Any], stray: Array, others: Sequence[int]) -> None:
    """Raise the error for the first coordinate that `stray` marks, unless the index arrays select nothing."""
    stray, *indices = np.broadcast_arrays(stray, *map(_exact, points.values()))
    if stray.size:
        found = {axis: int(index.flat[stray.argmax()]) for axis, index in zip(points, indices, strict=True)}
        shown = max(field.ndim, max(points) + 1)
        raise out_of_bounds("field", tuple(found.get(axis, others[axis]) for axis in range(shown)), field)
