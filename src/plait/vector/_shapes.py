"""Make vectors, and change their shape or dtype."""

import math
from functools import reduce

import numpy as np
from numpy.typing import DTypeLike

from plait import ops
from plait.ops import BOOL, INT64, DType, Vector
from plait.vector._floats import unsigned
from plait.vector._lanes import coordinates
from plait.vector._operands import (
    Integers,
    as_vector,
    constant_shape,
    constants,
    convert,
    element_type,
    fresh,
    stretch,
    unify,
)


def broadcast(v: Vector, shape: Integers) -> Vector:
    """Repeat along new leading axes, and along those of size 1."""
    return fresh(stretch("the operand of broadcast", as_vector(v), constant_shape(shape)))


def shape_cast(v: Vector, shape: Integers) -> Vector:
    """The same elements in row-major order, in another shape."""
    v, extents = as_vector(v), constant_shape(shape)
    if math.prod(extents) != math.prod(v.shape):
        raise ValueError(f"cannot cast shape {v.shape} to {extents}: their numbers of elements differ")
    return fresh(reshape(v, extents))


def reshape(v: Vector, shape: ops.Shape) -> Vector:
    return v if v.shape == shape else ops.rearrange(lambda array: np.reshape(array, shape), v)


def transpose(v: Vector, permutation: Integers | None = None) -> Vector:
    """Axis k of the result is axis `permutation[k]`. By default the axes are reversed."""
    v = as_vector(v)
    order = tuple(reversed(range(v.ndim))) if permutation is None else constants("a permutation", permutation)
    if sorted(order) != list(range(v.ndim)):
        raise ValueError(f"{order} is no permutation of the axes of a vector of shape {v.shape}")
    return fresh(ops.rearrange(lambda array: np.transpose(array, order), v))


def interleave(a: Vector, b: Vector) -> Vector:
    """`a[0], b[0], a[1], b[1], ...` along the last axis."""
    a, b = unify("interleave", "biuf", a, b)
    if a.shape != b.shape:
        raise ValueError(f"interleave needs vectors of one shape, not {a.shape} and {b.shape}")
    return _merge_last(ops.stack([a, b], -1))


def _merge_last(v: Vector) -> Vector:
    return reshape(v, (*v.shape[:-2], math.prod(v.shape[-2:])))


def deinterleave(v: Vector) -> tuple[Vector, Vector]:
    """The even and the odd elements along the last axis."""
    v = as_vector(v)
    if v.ndim == 0 or v.shape[-1] % 2:
        raise ValueError(f"deinterleave needs a last axis of even size, but the vector has shape {v.shape}")
    return fresh(v[..., 0::2]), fresh(v[..., 1::2])


def convertvector(v: Vector, dtype: DTypeLike) -> Vector:
    """Convert each element, rounding once. A float to an integer truncates and saturates, and NaN gives the minimum."""
    return fresh(convert(as_vector(v), element_type(dtype)))


def bitcast(v: Vector, dtype: DTypeLike) -> Vector:
    """The same bits as another dtype. The last axis grows or shrinks, low bits first; a bool is one bit."""
    v, target = as_vector(v), element_type(dtype)
    old, new = _width(v.dtype), _width(target)
    if old == new:
        return fresh(v if v.dtype == target else ops.bitcast(v, to=target))
    if v.ndim == 0 or v.shape[-1] * old % new:
        raise ValueError(
            f"cannot read {v.dtype} of shape {v.shape} as {target}: the last axis must hold whole elements"
        )
    bits, holder = v if v.dtype == BOOL else unsigned(v), np.dtype(f"u{target.itemsize}")
    if old > new:
        pieces = _merge_last(ops.shr(bits[..., None], np.arange(0, old, new, dtype=bits.dtype)))
        return ops.ne(pieces & 1, 0) if target == BOOL else ops.bitcast(convert(pieces, holder), to=target)
    count = new // old
    pieces = [ops.shl(convert(bits[..., k::count], holder), k * old) for k in range(count)]
    return ops.bitcast(reduce(ops.or_, pieces), to=target)


def _width(dtype: DType) -> int:
    return 1 if dtype == BOOL else 8 * dtype.itemsize


def step(shape: Integers, dtype: DTypeLike = INT64) -> Vector:
    """0, 1, 2, ... in row-major order."""
    return fresh(convert(ops.positions(constant_shape(shape)), element_type(dtype)))


def create_mask(*sizes: Vector, shape: Integers) -> Vector:
    """True in the box from the origin with these sizes. A 0-D mask takes one size, and is true if that is positive."""
    extents, bounds = constant_shape(shape), coordinates("the sizes of a mask", sizes)
    if len(bounds) != max(len(extents), 1):
        raise ValueError(f"a mask of shape {extents} takes {max(len(extents), 1)} sizes, not {len(bounds)}")
    inside = []
    for steps, bound in zip(np.indices(extents or (1,), INT64, sparse=True), bounds, strict=True):
        dtype = bound.dtype if bound.dtype.itemsize == 8 else INT64
        inside.append(ops.lt(steps.astype(dtype), convert(bound, dtype)))
    return fresh(reshape(reduce(ops.and_, inside), extents))
