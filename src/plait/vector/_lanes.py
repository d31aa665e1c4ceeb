"""Read and replace parts of a vector, at positions known at compile time or at run time."""

import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import ops
from plait.ops import INT64, Shape, Traced, Vector, kind
from plait.vector._operands import Integers, as_vector, constants, convert, fresh, is_weak, stretch, unify


def coordinates(what: str, position: Any) -> list[Vector]:
    """One 0-D integer for each axis. Sequences and integer vectors are spliced, as in a kernel's index."""
    if isinstance(position, tuple | list):
        return [coordinate for part in position for coordinate in coordinates(what, part)]
    vector = as_vector(position)
    if kind(vector.dtype) not in "iu":
        raise TypeError(f"{what} must be integers, not {vector.dtype}")
    if vector.ndim > 1:
        raise ValueError(f"{what} must be integers or a 1-D vector of them, not of shape {vector.shape}")
    return [vector[k] for k in range(vector.shape[0])] if vector.ndim else [vector]


def storable(what: str, value: Vector, dtype: ops.DType) -> Vector:
    """Convert as a store does: a float goes among integers only by an explicit cast."""
    source = np.asarray(value).dtype if is_weak(value) else as_vector(value).dtype
    if kind(source) == "f" and kind(dtype) in "iu":
        raise TypeError(f"{what} is {source}, but the destination holds {dtype}; convert it with astype first")
    return convert(value, dtype)


def _no_such_lane(axis: int, extent: int, lane: Vector) -> Exception:
    return IndexError(f"index {int(lane)} is out of bounds for axis {axis} of a vector, which has size {extent}")


def _checked(lane: Vector, axis: int, extent: int) -> Vector:
    """A Python integer, or a run-time int64, that lies in range."""
    if not isinstance(lane, Traced):
        if not 0 <= lane < extent:
            raise _no_such_lane(axis, extent, lane)
        return operator.index(lane)
    if extent == 0:
        raise IndexError(f"axis {axis} of the vector is empty")
    wide = convert(lane, INT64)
    ops.check((wide >= 0) & (wide < extent), partial(_no_such_lane, axis, extent), lane)
    return wide


def _position(position: Any, shape: Shape) -> list[Vector]:
    lanes = coordinates("a position", position)
    if len(lanes) > len(shape):
        raise IndexError(f"a position with {len(lanes)} indices is too long for a vector of shape {shape}")
    return [_checked(lane, axis, shape[axis]) for axis, lane in enumerate(lanes)]


def extract(v: Vector, position: Any = ()) -> Vector:
    """The element or sub-vector at a position in the leading axes. An index never counts from the end."""
    v = as_vector(v)
    for lane in _position(position, v.shape):
        if isinstance(lane, Traced):
            chosen = v[0]
            for k in range(1, v.shape[0]):
                chosen = ops.select(ops.eq(lane, k), v[k], chosen)
            v = chosen
        else:
            v = v[lane]
    return fresh(v)


def insert(value: Vector, dest: Vector, position: Any = ()) -> Vector:
    """`dest` with `value` at a position in its leading axes."""
    value, dest = _into("insert", value, dest)
    lanes = _position(position, dest.shape)
    value = stretch("the inserted value", value, dest.shape[len(lanes) :])
    if not ops.tracer_of(*lanes):
        return _replace(value, dest, tuple(lanes))
    here: Vector = np.True_
    for lane, steps in zip(lanes, np.indices(dest.shape, INT64, sparse=True), strict=False):
        here = here & ops.eq(lane, steps)
    return ops.select(here, value, dest)


def _into(name: str, value: Vector, dest: Vector) -> list[Vector]:
    if is_weak(dest):
        return unify(name, "biuf", value, dest)
    dest = as_vector(dest)
    return [storable("the inserted value", value, dest.dtype), dest]


def _replace(value: Vector, dest: Vector, key: tuple[int | slice, ...]) -> Vector:
    def move(part: NDArray[Any], whole: NDArray[Any]) -> NDArray[Any]:
        result = np.array(whole)
        result[key] = part
        return result[()]

    return ops.rearrange(move, value, dest)


def extract_strided_slice(v: Vector, offsets: Integers, sizes: Integers, strides: Integers | None = None) -> Vector:
    """`sizes` elements from `offsets` on, along the leading axes."""
    v = as_vector(v)
    offsets, sizes = constants("offsets", offsets), constants("sizes", sizes)
    if len(offsets) != len(sizes) or len(sizes) > v.ndim:
        raise ValueError(f"offsets {offsets} and sizes {sizes} must be equally long, and no longer than {v.shape}")
    return fresh(v[_window(v.shape, offsets, sizes, _strides(strides, len(sizes)))])


def insert_strided_slice(value: Vector, dest: Vector, offsets: Integers, strides: Integers | None = None) -> Vector:
    """`dest` with `value` along its last axes, from `offsets` on."""
    value, dest = _into("insert_strided_slice", value, dest)
    offsets, leading = constants("offsets", offsets), dest.ndim - value.ndim
    if leading < 0:
        raise ValueError(f"cannot insert a vector of shape {value.shape} into one of shape {dest.shape}")
    if len(offsets) != dest.ndim:
        raise ValueError(f"offsets {offsets} must have one entry for each axis of {dest.shape}")
    ones = (1,) * leading
    return _replace(value, dest, _window(dest.shape, offsets, ones + value.shape, ones + _strides(strides, value.ndim)))


def _strides(strides: Integers | None, count: int) -> Shape:
    steps = (1,) * count if strides is None else constants("strides", strides)
    if len(steps) != count or any(step < 1 for step in steps):
        raise ValueError(f"strides must be {count} positive integers, not {steps}")
    return steps


def _window(shape: Shape, offsets: Shape, sizes: Shape, strides: Shape) -> tuple[slice, ...]:
    window = []
    for axis, (offset, size, stride) in enumerate(zip(offsets, sizes, strides, strict=True)):
        if size < 0:
            raise ValueError(f"sizes cannot be negative: {sizes}")
        stop = offset + (size - 1) * stride + 1 if size else offset
        if offset < 0 or stop > shape[axis]:
            raise IndexError(f"the slice {offset}:{stop} leaves axis {axis} of a vector of shape {shape}")
        window.append(slice(offset, stop, stride))
    return tuple(window)


def shuffle(a: Vector, b: Vector, mask: Any) -> Vector:
    """Pick from `a` followed by `b` along the first axis; a 0-D vector counts as one element.

    The index -1, which leaves a lane unspecified in Clang and MLIR, picks the first.
    """
    a, b = (v if v.ndim else v[None] for v in unify("shuffle", "biuf", a, b))
    if a.shape[1:] != b.shape[1:]:
        raise ValueError(f"cannot shuffle shapes {a.shape} and {b.shape}: they differ after the first axis")
    both = ops.rearrange(lambda *parts: np.concatenate(parts), a, b)
    lanes = [
        ops.select(ops.eq(lane, -1), 0, lane) if kind(lane.dtype) == "i" else lane
        for lane in coordinates("the lanes of a shuffle", mask)
    ]
    if ops.tracer_of(*lanes):
        return ops.stack([extract(both, lane) for lane in lanes])
    return both[np.array([_checked(lane, 0, both.shape[0]) for lane in lanes], np.intp)]


def shufflevector(a: Vector, b: Vector, *lanes: Any, indices: Any = None) -> Vector:
    """Clang's spelling of `shuffle`. The lanes follow the vectors, or are given as `indices`."""
    if bool(lanes) == (indices is not None):
        raise TypeError("shufflevector takes its lanes either after the two vectors or as indices=")
    return shuffle(a, b, lanes or indices)
