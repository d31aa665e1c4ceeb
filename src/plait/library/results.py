"""Give the result of a product: in a new array, or in `out`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from plait.library.copies import copy_on_gpu, copy_to_dense, plain_copy
from plait.library.operands import Operand, destination, extents_of, gpu_of, is_sparse
from plait.ops import DType, Shape
from plait.storage import Field, empty, may_overlap, restrided
from plait.storage.geometry import Strides
from plait.storage.gpu.store import OnGpu

Product = Callable[[Operand, Operand, Operand], None]
"""Multiplies two operands into a third, which has no cell, is not empty and overlaps neither."""


def produce(compute: Product, a: Operand, b: Operand, shape: Shape, dtype: DType, out: Any) -> Any:
    """What a library function returns for the product of `a` and `b`, which has this shape and dtype."""
    if out is None:
        result = np.empty(shape, dtype)
        if result.size:
            compute(a, b, result)
        return result if shape else result[()]
    goal = destination(out, "out", shape, dtype)
    if isinstance(goal, Field) and goal._store.gpu:
        raise ValueError(f"`out` is on {goal.device!r} and the operands on 'cpu', but they must be on one device")
    if not all(shape):
        return out
    if not ((isinstance(goal, Field) and goal.cell) or may_overlap(a, goal) or may_overlap(b, goal)):
        compute(a, b, goal)
    else:
        assign(produce(compute, a, b, shape, dtype, None), goal)
    return out


def assign(values: Any, goal: Operand) -> None:
    """Write every cell. Unlike `copy`, this activates those that equal a sparse field's background too."""
    if is_sparse(goal):
        goal[...] = values
    else:
        copy_to_dense(np.asarray(values), goal)


def produce_on_gpu(
    compute: Product,
    operands: Mapping[str, Any],
    shape: Shape,
    dtype: DType,
    out: Any,
    axes: Sequence[Shape],
) -> Any:
    """As `produce`. `compute` gets three strided fields, with new axes of length 1 at the places in `axes`."""
    goal: Any = None if out is None else destination(out, "out", shape, dtype)
    gpu = gpu_of(**operands) if out is None else gpu_of(**operands, out=goal)
    a, b = operands.values()
    assert gpu
    is_direct = goal is not None and _strides_of(goal) is not None and not any(may_overlap(x, goal) for x in (a, b))
    result = goal if is_direct else empty(gpu, shape, dtype)
    if all(shape):
        compute(*map(_with_axes, (a, b, result), axes))
    if goal is not None and not is_direct:
        copy_on_gpu(result, goal)
    return result if out is None else out


def _with_axes(x: Field, places: Shape) -> Field:
    x = plain_copy(x) if _strides_of(x) is None else x
    shape, strides = list(extents_of(x)), list(_strides_of(x) or ())
    for place in places:
        shape.insert(place, 1)
        strides.insert(place, 0)
    return restrided(x, 0, tuple(shape), tuple(strides))


def _strides_of(x: Field) -> Shape | None:
    """In elements, with the cell's last. None for tiles, swizzles and trees."""
    geometry = x._store.geometry if isinstance(x._store, OnGpu) else None
    return tuple([stride // x.dtype.itemsize for stride in geometry.strides]) if isinstance(geometry, Strides) else None
