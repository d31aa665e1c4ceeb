"""Move vectors between fields and registers.

Every index is a 0-D coordinate plus a vector of steps, the form in which the compiler recognises contiguous runs.
The axes of a field's cell come last in each value, and are not part of a tile's shape or of a mask.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait import ops
from plait.ops import INT64, Shape, Traced, TracedField, Vector
from plait.storage import Field, asfield
from plait.vector._lanes import coordinates, storable
from plait.vector._operands import Integers, as_vector, common_shape, constant_shape, convert, stretch, unify
from plait.vector._reductions import scan
from plait.vector._shapes import reshape

Memory = Field | TracedField


def load(x: Any, at: Any, shape: Integers, *, mask: Vector = None, fill: Vector = None) -> Vector:
    """The tile of this shape that starts at the coordinate `at`, over the field's last axes.

    Outside the field it holds `fill`, or without one follows the field's boundary. Where `mask` is false it holds
    `fill`, or zero.
    """
    field, extents = _memory(x), constant_shape(shape)
    index = _index(field, at, _tile_steps(field, extents), extents)
    filler = _cells(field, "fill", False if fill is None else fill, extents)
    return ops.load(field, index, _mask(field, mask, extents), filler, clip=fill is not None, tile=True)


def store(x: Any, at: Any, value: Vector, *, mask: Vector = None) -> None:
    """Write a tile from the coordinate `at` on, over the field's last axes, leaving out what lies outside the field."""
    field = _memory(x)
    value = storable("the stored value", value, field.dtype)
    extents = value.shape[: max(value.ndim - len(field.cell), 0)]
    if mask is not None:
        extents = common_shape("store", np.broadcast_to(False, extents), as_vector(mask))
    index = _index(field, at, _tile_steps(field, extents), extents)
    value = _cells(field, "the stored value", value, extents)
    ops.store(field, index, _mask(field, mask, extents), value, clip=True, tile=True)


def gather(x: Any, at: Any, index: Vector, mask: Vector, fill: Vector) -> Vector:
    """The elements that lie `index` along the last axis from `at`, and `fill` where `mask` is false."""
    field, steps = _memory(x), _steps(index)
    places = _index(field, at, [steps], steps.shape)
    return ops.load(field, places, _mask(field, mask, steps.shape), _cells(field, "fill", fill, steps.shape))


def scatter(x: Any, at: Any, index: Vector, mask: Vector, value: Vector) -> None:
    """Write the elements where `mask` holds, `index` along the last axis from `at`. Of equal indices the last wins."""
    field, steps = _memory(x), _steps(index)
    places = _index(field, at, [steps], steps.shape)
    ops.store(field, places, _mask(field, mask, steps.shape), _cells(field, "the stored value", value, steps.shape))


def expandload(x: Any, at: Any, mask: Vector, fill: Vector) -> Vector:
    """Consecutive elements from `at` on for the lanes where `mask` holds, and `fill` for the others."""
    return gather(x, at, _ranks(mask), mask, fill)


def compressstore(x: Any, at: Any, mask: Vector, value: Vector) -> None:
    """Write the elements where `mask` holds to consecutive places from `at` on."""
    scatter(x, at, _ranks(mask), mask, value)


def _memory(x: Any) -> Memory:
    if isinstance(x, Traced):
        raise TypeError("expected a field or an array from outside the kernel, not a vector; use extract or insert")
    return x if isinstance(x, TracedField | Field) else asfield(x)


def _steps(index: Vector) -> Vector:
    return convert(unify("an index", "iu", index)[0], INT64)


def _ranks(mask: Vector) -> Vector:
    """For each lane, how many before it are set."""
    (mask,) = unify("a mask", "b", mask)
    if 0 in mask.shape:
        return np.zeros(mask.shape, INT64)
    counts = reshape(convert(mask, INT64), (math.prod(mask.shape),))
    return reshape(scan(counts, 0, inclusive=False)[0], mask.shape)


def _tile_steps(field: Memory, shape: Shape) -> Sequence[Vector]:
    if len(shape) > field.ndim:
        raise ValueError(f"a tile of shape {shape} has more axes than the {field.ndim}-D field")
    return list(np.indices(shape, INT64))


def _index(field: Memory, at: Any, steps: Sequence[Vector], shape: Shape) -> list[Vector]:
    """An index for each axis of the field and of its cell, where `steps` move along the field's last axes."""
    start = [convert(coordinate, INT64) for coordinate in coordinates("a coordinate", at)]
    if len(start) != field.ndim:
        raise IndexError(f"a {field.ndim}-D field takes {field.ndim} coordinates, not {len(start)}")
    fixed = field.ndim - len(steps)
    if fixed < 0:
        raise ValueError("a 0-D field has no axis to index along")
    whole = shape + field.cell
    moving = [
        ops.add(ops.broadcast(first, whole), _over_cell(field, step))
        for first, step in zip(start[fixed:], steps, strict=True)
    ]
    return [*start[:fixed], *moving, *np.indices(field.cell, INT64)]


def _over_cell(field: Memory, v: Vector) -> Vector:
    return ops.broadcast(reshape(v, v.shape + (1,) * len(field.cell)), v.shape + field.cell)


def _mask(field: Memory, mask: Vector, shape: Shape) -> Vector:
    (lanes,) = unify("a mask", "b", True if mask is None else mask)
    return _over_cell(field, stretch("the mask", lanes, shape))


def _cells(field: Memory, what: str, value: Vector, shape: Shape) -> Vector:
    return stretch(what, storable(what, value, field.dtype), shape + field.cell)
