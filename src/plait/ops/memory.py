"""The primitives that read and write fields.

An index is one int64 vector for each axis of the field and then of its cell, in logical coordinates. Index, mask
and value are broadcast together, so a cell, a row, a tile and a gather are the same operation.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.ops.primitive import BOOL, INT64
from plait.ops.structure import broadcast
from plait.ops.tracing import DType, TracedField, Vector
from plait.storage import Field, out_of_bounds


def load(
    field: Field | TracedField,
    index: Sequence[Vector],
    mask: Vector = True,
    fill: Vector = 0,
    *,
    clip: bool = False,
    tile: bool = False,
    name: str = "x",
) -> Vector:
    """Read the elements where `mask` holds, and give `fill` for the others.

    `clip` masks off what lies outside the field, which otherwise follows its boundary. `tile` asks that these
    elements, and not a loop's iterations, fill the SIMD lanes.
    """
    mask, fill, *index = _regular(mask, fill, field.dtype, index)
    if isinstance(field, TracedField):
        return field.load(index, mask, fill, clip=clip, tile=tile)
    at, mask, outside = _resolve(field, index, mask, clip, field._type.boundary, name)
    result = np.array(fill)
    result[mask] = field._get(tuple(axis[mask] for axis in at))
    result[outside] = field._background[tuple(axis[outside] for axis in at[field.ndim :])]
    return result[()]


def store(
    field: Field | TracedField,
    index: Sequence[Vector],
    mask: Vector,
    value: Vector,
    *,
    clip: bool = False,
    tile: bool = False,
    name: str = "x",
) -> None:
    """Write the elements where `mask` holds, in row-major order."""
    mask, value, *index = _regular(mask, value, field.dtype, index)
    if isinstance(field, TracedField):
        field.store(index, mask, value, clip=clip, tile=tile)
        return
    at, mask = locate(field, index, mask, clip=clip, is_write=True, name=name)
    if mask.any():
        field._set(tuple(axis[mask] for axis in at), value[mask])


def locate(
    field: Field, index: Sequence[Vector], mask: Vector, *, clip: bool, is_write: bool, name: str
) -> tuple[list[NDArray[Any]], NDArray[np.bool_]]:
    """An access's positions from the origin, and which of them it reaches in memory."""
    boundary = field._type.boundary
    return _resolve(field, index, mask, clip, "error" if is_write and boundary != "wrap" else boundary, name)[:2]


def _regular(mask: Vector, value: Vector, dtype: DType, index: Sequence[Vector]) -> list[Vector]:
    typed = [(mask, BOOL), (value, dtype), *((axis, INT64) for axis in index)]
    vectors = [vector if hasattr(vector, "dtype") else np.asarray(vector, dtype) for vector, dtype in typed]
    shape = np.broadcast_shapes(*(vector.shape for vector in vectors))
    return [broadcast(vector, shape) for vector in vectors]


def _resolve(
    field: Field, index: Sequence[Vector], mask: Vector, clip: bool, boundary: str, name: str
) -> tuple[list[NDArray[Any]], NDArray[np.bool_], NDArray[np.bool_]]:
    """Positions from the origin, which of them to access, and which read as the background."""
    at, mask, outside = [], np.asarray(mask), np.zeros(mask.shape, bool)
    axes = list(zip(index, field.origin + (0,) * len(field.cell), field.shape + field.cell, strict=True))
    inside = [np.asarray((coordinate >= low) & (coordinate < low + extent)) for coordinate, low, extent in axes]
    if clip:
        mask = np.asarray(mask & np.all(inside, axis=0))
    bad = np.zeros(mask.shape, bool)
    for axis, (coordinate, low, extent) in enumerate(axes):
        rule = boundary if axis < field.ndim and (extent or boundary == "constant") else "error"
        if rule == "wrap":
            at.append(np.asarray((coordinate % extent - low % extent) % extent))
        else:
            at.append(np.asarray(np.minimum(np.maximum(coordinate, low), low + max(extent - 1, 0)) - low))
        if rule == "error":
            bad |= mask & ~inside[axis]
        elif rule == "constant":
            outside |= mask & ~inside[axis]
    if bad.any():
        raise out_of_bounds(name, tuple(int(np.asarray(coordinate)[bad][0]) for coordinate in index), field)
    return at, np.asarray(mask & ~outside), outside
