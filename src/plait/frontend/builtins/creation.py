"""Make vectors and change their type. Without a dtype, Python's integers give int64, and its floats stay weak."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from plait import ops
from plait.frontend import limits
from plait.frontend.conversion import (
    as_index,
    as_num,
    as_numpy,
    as_real,
    cast,
    constant,
    constant_dtype,
    constant_int,
    constant_number,
    constant_shape,
    derived,
    stacked,
    to_element,
)
from plait.frontend.diagnostics import Refusal, traced
from plait.frontend.promotion import Element
from plait.frontend.unpacking import values_of
from plait.frontend.values import Num
from plait.frontend.views import Stored
from plait.layout import Tensor4DCoord, Tensor5DCoord
from plait.ops import DType


def _asarray(a: Any, dtype: Any = None, *, copy: Any = None) -> Any:
    """The array itself, unless it must be converted or `copy` is true."""
    is_array = isinstance(a, Stored) or (isinstance(a, Num) and a.is_array)
    if is_array and not constant(copy, "`copy`") and (dtype is None or constant_dtype(dtype) == a.dtype):
        return replace(a, weak=a.weak and dtype is None, memory=replace(a.place)) if isinstance(a, Num) else a
    return array(a, dtype)


def array(object: Any, dtype: Any = None) -> Num:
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
    return cast(as_num(x), constant_dtype(dtype))


def constructor(dtype: DType) -> Callable[..., Num]:
    """`np.float32` and the like, as functions."""
    return lambda value=0: array(value, dtype)


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Num:
    value = array(fill_value, dtype)
    return derived(traced(ops.broadcast, value.data, constant_shape(shape)), value.weak, value)


def _full_like(a: Any, fill_value: Any, dtype: Any = None) -> Num:
    model = as_numpy(a)
    if dtype is None and model.weak:
        return full(model.shape, to_element(as_num(fill_value), model.element))
    return full(model.shape, fill_value, model.dtype if dtype is None else dtype)


def _table(values: Any, dtype: Any) -> Num:
    return array(derived(values, True), dtype)


def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Num:
    rows, columns = constant_shape((N, N if M is None else M))
    return _table(np.eye(rows, columns, constant_int(k, "the diagonal of np.eye")), dtype)


def _arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Num:
    bounds = (0, start, step) if stop is None else (start, stop, step)
    first, last, stride = (constant_number(bound, "the bound of np.arange") for bound in bounds)
    if not stride:
        raise Refusal("the step of np.arange must not be zero")
    limits.check_size((traced(int, max((last - first) / stride, 0)),))
    return _table(traced(np.arange, first, last, stride), dtype)


def _linspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, *, dtype: Any = None) -> Num:
    first, last, closed = (constant_number(value, "an argument of np.linspace") for value in (start, stop, endpoint))
    count = math.prod(constant_shape(num))
    return _table(np.linspace(first, last, count, closed, dtype=np.float64), dtype)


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
    np.copy: lambda a: array(a),
    np.astype: astype,
    np.zeros: lambda shape, dtype=None: full(shape, 0.0, dtype),
    np.empty: lambda shape, dtype=None: full(shape, 0.0, dtype),
    np.ones: lambda shape, dtype=None: full(shape, 1.0, dtype),
    np.full: full,
    np.zeros_like: lambda a, dtype=None: _full_like(a, 0, dtype),
    np.empty_like: lambda a, dtype=None: _full_like(a, 0, dtype),
    np.ones_like: lambda a, dtype=None: _full_like(a, 1, dtype),
    np.full_like: _full_like,
    np.eye: _eye,
    np.identity: lambda n, dtype=None: _eye(n, dtype=dtype),
    np.arange: _arange,
    np.linspace: _linspace,
    Tensor4DCoord: _coord(Tensor4DCoord),
    Tensor5DCoord: _coord(Tensor5DCoord),
}
