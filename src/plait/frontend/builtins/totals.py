"""NumPy's reductions of a vector, in the even-odd order."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from plait import ops, vector
from plait.frontend import arithmetic, comparisons, shapes
from plait.frontend.conversion import as_numpy, constant, constant_dtype, derived, nonzero, to_element
from plait.frontend.diagnostics import DeadEnd, traced
from plait.frontend.emitter import emitter
from plait.frontend.promotion import WEAK_BOOL, Element, accumulating
from plait.frontend.values import FALSE, Num
from plait.ops import Vector

Reduce = Callable[[Vector, tuple[int, ...]], Vector]


def _reduced(reduce: Reduce, value: Num, axis: Any, keepdims: Any) -> Num:
    axes = shapes.axes_of(axis, len(value.shape))
    data = traced(reduce, value.data, axes)
    if constant(keepdims, "`keepdims`"):
        data = ops.rearrange(lambda array: np.expand_dims(array, axes), data)
    return derived(data, value.weak and data.dtype == value.dtype, value)


def _accumulation(reduce: Reduce) -> Callable[..., Num]:
    def translate(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = FALSE) -> Num:
        value = as_numpy(a)
        if dtype is not None:
            result = Element(constant_dtype(dtype))
        else:
            result = value.element if value.element.is_float else accumulating(value.element)
        wide = to_element(to_element(value, result), accumulating(result))
        return to_element(_reduced(reduce, wide, axis, keepdims), result)

    return translate


total, product = _accumulation(vector.reduce_add), _accumulation(vector.reduce_mul)


def _mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = FALSE) -> Num:
    value = as_numpy(a) if dtype is None else to_element(as_numpy(a), Element(constant_dtype(dtype)))
    count = math.prod(value.shape[k] for k in shapes.axes_of(axis, len(value.shape)))
    wide = to_element(value, accumulating(value.element))
    mean = arithmetic.divide(total(wide, axis, keepdims=keepdims), count)
    return to_element(mean, value.element) if value.element.is_float else mean


def _extreme(reduce: Reduce, on_bools: Reduce) -> Callable[..., Num]:
    def translate(a: Any, axis: Any = None, *, keepdims: Any = FALSE) -> Num:
        value = as_numpy(a)
        _check_not_empty(value, axis)
        return _reduced(on_bools if value.element.is_bool else reduce, value, axis, keepdims)

    return translate


def _check_not_empty(value: Num, axis: Any) -> None:
    if any(value.shape[k] == 0 for k in shapes.axes_of(axis, len(value.shape))):
        raise DeadEnd(lambda: ValueError("an empty array has no least or greatest element"), emitter().site)


def _position_of(beats: Callable[[Vector, Vector], Vector]) -> Callable[..., Num]:
    """As in NumPy, the first of equals wins, and a NaN beats any number."""

    def search(data: Vector, axes: tuple[int, ...]) -> Vector:
        rest = [extent for k, extent in enumerate(data.shape) if k not in axes]
        rows = ops.rearrange(lambda array: np.moveaxis(array, axes, range(len(axes))).reshape(-1, *rest), data)
        rows = ops.cast(rows, to=np.uint8) if rows.dtype == ops.BOOL else rows
        best, position = rows[0], np.zeros(rest, np.int64)[()]
        for k in range(1, rows.shape[0]):
            better = beats(rows[k], best)
            if ops.kind(rows.dtype) == "f":
                better = ops.or_(better, ops.and_(ops.ne(rows[k], rows[k]), ops.eq(best, best)))
            best, position = ops.select(better, rows[k], best), ops.select(better, k, position)
        return position

    def translate(a: Any, axis: Any = None, *, keepdims: Any = FALSE) -> Num:
        value = as_numpy(a)
        _check_not_empty(value, axis)
        return _reduced(search, value, axis, keepdims)

    return translate


def _logical(reduce: Reduce) -> Callable[..., Num]:
    def translate(a: Any, axis: Any = None, *, keepdims: Any = FALSE) -> Num:
        return _reduced(reduce, nonzero(as_numpy(a)), axis, keepdims)

    return translate


def _count_nonzero(a: Any, axis: Any = None) -> Num:
    return total(nonzero(as_numpy(a)), axis)


every = _logical(vector.reduce_and)


def _array_equal(a1: Any, a2: Any) -> Num:
    return (
        to_element(every(comparisons.equal(a1, a2)), WEAK_BOOL) if as_numpy(a1).shape == as_numpy(a2).shape else FALSE
    )


TABLE: dict[Any, Callable[..., Any]] = {
    np.sum: total,
    np.prod: product,
    np.mean: _mean,
    **dict.fromkeys((np.min, np.amin), _extreme(vector.reduce_minimum, vector.reduce_and)),
    **dict.fromkeys((np.max, np.amax), _extreme(vector.reduce_maximum, vector.reduce_or)),
    np.argmin: _position_of(ops.lt),
    np.argmax: _position_of(lambda a, b: ops.lt(b, a)),
    np.any: _logical(vector.reduce_or),
    np.all: every,
    np.count_nonzero: _count_nonzero,
    np.array_equal: _array_equal,
}
