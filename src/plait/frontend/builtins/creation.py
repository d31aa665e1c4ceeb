"""Make arrays and change their type. A small fixed shape gives a vector, and any other an array in memory.

Without a dtype, Python's integers give int64, and its floats give a weak vector or an array of float64.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from plait import _language, ops
from plait.frontend import arrays, comparisons, growing, integers, ranges, shapes, strides
from plait.frontend.arithmetic import add, divide, elementwise, greatest, multiply, subtract, where
from plait.frontend.branching import choose
from plait.frontend.conversion import (
    as_index,
    as_num,
    as_numpy,
    as_real,
    as_scalar_index,
    cast,
    constant,
    constant_dtype,
    constant_number,
    constant_shape,
    derived,
    lifted,
    scalar_of,
    stacked,
    to_element,
)
from plait.frontend.diagnostics import Refusal, traced
from plait.frontend.emitter import emitter, known
from plait.frontend.fieldref import FieldRef
from plait.frontend.promotion import INDEX, WEAK_FLOAT, Element, floating, promote
from plait.frontend.unpacking import values_of
from plait.frontend.values import Complex, Num, Range
from plait.frontend.views import Stored, View
from plait.ir import Type
from plait.layout import Tensor4DCoord, Tensor5DCoord
from plait.ops import DType


def _is_complex(value: Any, dtype: Any) -> bool:
    return isinstance(value, Complex) or (dtype is not None and constant_dtype(dtype).kind == "c")


def _order(letter: Any, model: Any) -> Sequence[int]:
    """The axes of a new array, the fastest first, from NumPy's `order`. The model is an array or a shape."""
    if isinstance(model, Stored) and letter == "K":
        return shapes.order_for(model)
    if constant(letter, "an order") not in ("C", "F", "K"):
        raise Refusal(f"the order {letter!r} is not supported in a kernel", 'Give "C", "F" or "K".')
    return range(model.ndim if isinstance(model, Stored) else len(model)) if letter == "F" else ()


def _asarray(a: Any, dtype: Any = None, *, copy: Any = None) -> Any:
    """The array itself, unless it must be converted or `copy` is true."""
    is_array = isinstance(a, Stored) or (isinstance(a, Num) and a.is_array)
    if is_array and not constant(copy, "`copy`") and (dtype is None or constant_dtype(dtype) == a.dtype):
        return replace(a, weak=a.weak and dtype is None, memory=replace(a.place)) if isinstance(a, Num) else a
    return array(a, dtype)


def _ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    if not isinstance(given := _asarray(a, dtype), Stored):
        return given
    if (fits := known(is_contiguous := strides.is_contiguous(given))) is not None:
        return given if fits else copy(View.of(given))
    return choose(Num(is_contiguous), lambda: strides.plain(given), lambda: arrays.copied(given))


def copy(a: Any, order: Any = "C") -> Any:
    if isinstance(a, FieldRef) and not a.is_array:
        arrays.assign(View.of(result := a.alike(a.dtype)), a)
        return result
    if shapes.is_large(a):
        return arrays.copied(a, None, _order(order, a))
    return replace(a, chosen=False, memory=None) if isinstance(a, Num) else array(a)


def array(object: Any, dtype: Any = None) -> Any:
    object = growing.as_view(object)
    if isinstance(object, Range) and not shapes.is_fixed([ranges.length(object)]):
        return _arange(object.start, object.stop, object.step, dtype)
    if shapes.is_large(object) or _is_complex(object, dtype):
        return arrays.copied(object, None if dtype is None else constant_dtype(dtype), shapes.order_for(object))
    if dtype is not None and isinstance(object, tuple | list) and object:
        return stacked([array(item, dtype) for item in object])  # each item is converted once, straight to the dtype
    if dtype is None:
        return replace(as_numpy(object), coord=None, chosen=False, memory=None)
    element = Element(constant_dtype(dtype))
    value = replace(as_real(object) if element.is_float else as_num(object), coord=None, chosen=False, memory=None)
    is_given = value.weak and value.depends is not None  # as in NumPy, a Python integer from outside has to fit
    return to_element(value, element) if is_given else cast(value, element.dtype)


def astype(x: Any, dtype: Any, *, copy: Any = True) -> Any:
    if not constant(copy, "`copy`") and isinstance(x, Num | Stored) and constant_dtype(dtype) == x.dtype:
        return _asarray(x, dtype)
    if shapes.is_large(x) or _is_complex(x, dtype):
        return arrays.copied(x, constant_dtype(dtype), shapes.order_for(x))
    return cast(as_num(x), constant_dtype(dtype))


def constructor(dtype: DType) -> Callable[..., Num]:
    """`np.float32` and the like, as functions."""
    return lambda value=0: array(value, dtype)


def _new_array(shape: Any, dtype: Any, axes: Sequence[int] = ()) -> FieldRef:
    shapes.check_new(extents := shapes.requested(shape))
    return FieldRef.new(extents, constant_dtype(np.float64 if dtype is None else dtype), axes)


def _is_vector(shape: Any, value: Any, dtype: Any) -> bool:
    return shapes.is_fixed(shapes.requested(shape)) and not (shapes.is_large(value) or _is_complex(value, dtype))


def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    return _filled(shape, fill_value, dtype, _order(order, shapes.requested(shape)))


def _filled(shape: Any, fill_value: Any, dtype: Any, axes: Sequence[int]) -> Any:
    """Without a value, the elements are not specified."""
    if fill_value is None:
        return _filled(shape, 0.0, dtype, axes) if _is_vector(shape, 0.0, dtype) else _new_array(shape, dtype, axes)
    value = array(fill_value, dtype)
    if _is_vector(shape, value, dtype):
        return derived(traced(ops.broadcast, value.data, constant_shape(shape)), value.weak, value)
    shapes.check_new(extents := shapes.requested(shape))
    shapes.check_fits(shapes.shape_of(value), extents)
    return arrays.tabulate(extents, arrays.reader(value, extents), value.dtype, axes)


def _empty(shape: Any, dtype: Any = None, order: Any = "C") -> Any:
    return _filled(shape, None, dtype, _order(order, shapes.requested(shape)))


def _like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    """Without a value, the elements are not specified."""
    if isinstance(a, FieldRef) and not a.is_array and shape is None:
        result = a.alike(a.dtype if dtype is None else constant_dtype(dtype))
        if fill_value is not None:
            arrays.assign(View.of(result), array(fill_value, result.dtype))
        return result
    if shape is not None or shapes.is_large(a := growing.as_view(a)) or _is_complex(a, dtype):
        own, axes = (tuple(shapes.shape_of(a)), shapes.order_for(a)) if shape is None else (shape, ())
        return _filled(own, fill_value, arrays.result_dtype(a) if dtype is None else dtype, axes)
    model, value = as_numpy(a), 0 if fill_value is None else fill_value
    if dtype is None and model.weak:
        return full(model.shape, to_element(as_num(value), model.element))
    return full(model.shape, value, model.dtype if dtype is None else dtype)


def _table(shape: Any, element: Callable[..., Any], dtype: Any) -> Any:
    """The array of `element(*index)`, where the indices are numbers or vectors."""
    if _is_vector(shape, None, dtype):
        fixed = constant_shape(shape)
        return full(fixed, element(*map(lifted, np.indices(fixed, np.int64, sparse=True))), dtype)
    shapes.check_new(extents := shapes.requested(shape))
    return arrays.tabulate(extents, lambda index: array(element(*map(Num, index)), dtype))


def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Any:
    def element(i: Num, j: Num) -> Any:
        return where(comparisons.equal(add(i, as_scalar_index(k, "the diagonal of np.eye")), j), 1.0, 0.0)

    return _table((N, N if M is None else M), element, dtype)


def _arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    bounds = [
        scalar_of(bound, "the bound of np.arange")
        for bound in ((0, start, step) if stop is None else (start, stop, step))
    ]
    if bounds[2].is_constant and not bounds[2].data:
        raise Refusal("the step of np.arange must not be zero")
    if not any(bound.element.is_float for bound in bounds):
        span = ranges.make_range(*bounds)
        first, delta, count = span.start, span.step, ranges.length(span)
    else:
        first, last, stride = (to_element(bound, WEAK_FLOAT) for bound in bounds)
        emitter().check_value(ops.ne(stride.data, 0), lambda: ZeroDivisionError("the step of np.arange is zero"))
        quotient = divide(subtract(last, first), stride)
        count = greatest(integers.truncated(elementwise(ops.ceil, quotient.element, quotient)), 0)
        second = add(first, stride)
        if dtype is not None:  # NumPy takes the step from the first two elements
            first, second = array(first, dtype), array(second, dtype)
        delta = subtract(second, first)
    return _table(count, lambda k: add(first, multiply(k, delta)), dtype)


def _linspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, *, dtype: Any = None) -> Any:
    ends = [scalar_of(end, "an end of np.linspace") for end in (start, stop)]
    first, last = (to_element(end, floating(promote(*(end.element for end in ends)))) for end in ends)
    is_closed = constant_number(endpoint, "`endpoint`")
    steps = subtract(as_scalar_index(num, "the number of points"), int(is_closed))
    step = divide(subtract(last, first), greatest(steps, 1))

    def element(k: Num) -> Any:
        point = add(multiply(k, step), first)
        point = where(comparisons.equal(k, greatest(steps, 1)), last, point) if is_closed else point
        is_integer = dtype is not None and constant_dtype(dtype).kind in "iu"
        return elementwise(ops.floor, point.element, point) if is_integer else point

    return _table(num, element, dtype)


def _result_type(*operands: Any) -> DType:
    def stand_in(operand: Any) -> Any:
        number = operand.real if isinstance(operand, Complex) else operand
        if isinstance(number, Num) and number.weak and not number.shape:
            return operand.dtype.type(0).item()
        return operand.dtype if isinstance(number, Num | Stored) else constant_dtype(operand)

    return traced(np.result_type, *map(stand_in, operands))  # type: ignore[no-any-return]


def _task_count(work: Any) -> Num:
    return Num.of(emitter().emit("share", [as_index(work).data], [Type(ops.INT64)], most=1)[0], INDEX)


def _coord(cls: Any) -> Callable[..., Num]:
    def make(*members: Any, **named: Any) -> Num:
        if len(members) == 1 and (isinstance(members[0], tuple | list | Stored) or as_num(members[0]).shape):
            members = tuple(values_of(members[0]))
            traced(cls, [0] * len(members), **dict.fromkeys(named, 1))
        traced(cls, *[0] * len(members), **dict.fromkeys(named, 0))
        value = as_num([*members, *(named.get(name, 0) for name in cls._fields[len(members) :])])
        index = as_index(value, f"a member of {cls.__name__}")
        if index.shape != (len(cls._fields),):
            raise Refusal(f"each member of {cls.__name__} must be one integer")
        return replace(index, weak=value.weak, coord=cls)

    return make


TABLE: dict[Any, Callable[..., Any]] = {
    np.array: lambda object, dtype=None, *, copy=True: _asarray(object, dtype, copy=copy),
    np.asarray: _asarray,
    np.asanyarray: _asarray,
    np.ascontiguousarray: _ascontiguousarray,
    np.copy: lambda a, order="K": copy(a, order),
    np.astype: astype,
    np.zeros: lambda shape, dtype=None, order="C": full(shape, 0.0, dtype, order),
    np.empty: _empty,
    np.ndarray: lambda shape, dtype=None, *, order="C": _empty(shape, dtype, order),
    np.ones: lambda shape, dtype=None, order="C": full(shape, 1.0, dtype, order),
    np.full: full,
    np.zeros_like: lambda a, dtype=None, *, shape=None: _like(a, 0, dtype, shape=shape),
    np.empty_like: lambda a, dtype=None, *, shape=None: _like(a, None, dtype, shape=shape),
    np.ones_like: lambda a, dtype=None, *, shape=None: _like(a, 1, dtype, shape=shape),
    np.full_like: _like,
    np.result_type: _result_type,
    _language.new_array: _new_array,
    _language.task_count: _task_count,
    np.eye: _eye,
    np.identity: lambda n, dtype=None: _eye(n, dtype=dtype),
    np.arange: _arange,
    np.linspace: _linspace,
    Tensor4DCoord: _coord(Tensor4DCoord),
    Tensor5DCoord: _coord(Tensor5DCoord),
}
