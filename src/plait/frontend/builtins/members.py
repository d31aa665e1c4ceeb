"""The attributes of a field, and those of a vector. An array has the latter too, and is then used whole."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from plait import _habits as habits
from plait import vector
from plait.algorithms import sorting
from plait.frontend import arithmetic, arrays, growing, homes, integers, lanes, lists, places, shapes, strides, walks
from plait.frontend.builtins import creation, elementwise, library, topology, totals, viewing, whole
from plait.frontend.conversion import as_index, as_num, constant_dtype, describe, lifted
from plait.frontend.diagnostics import Refusal
from plait.frontend.emitter import emitter
from plait.frontend.fieldref import FieldRef
from plait.frontend.frame import Frame
from plait.frontend.promotion import INDEX, WEAK_BOOL
from plait.frontend.unpacking import values_of
from plait.frontend.values import FALSE, Builtin, Complex, Method, Num
from plait.frontend.views import BY_REFERENCE, Stored, View
from plait.storage import Field

_NUMPY = {**elementwise.TABLE, **whole.TABLE}


_MEASURES: dict[str, Callable[[Stored], Any]] = {
    "shape": lambda field: tuple(field.extent(axis) for axis in range(field.ndim)),
    "ndim": lambda field: lifted(field.ndim),
    "dtype": lambda field: field.dtype,
    "size": lambda field: reduce(arithmetic.multiply, map(field.extent, range(field.ndim)), as_index(1)),
}
_FIELD_PROPERTIES: dict[str, Callable[[FieldRef], Any]] = {
    "origin": lambda field: tuple(field.origin(axis) for axis in range(field.ndim)),
    "cell": lambda field: lifted(field.cell),
}


def _gathering(translate: Callable[..., Num]) -> Callable[..., Num]:
    """The method takes a tuple of integers, or the integers themselves."""
    return lambda self, *items, **options: translate(self, *(items if len(items) < 2 else [items]), **options)


def _item(self: Any) -> Any:
    if isinstance(self, Complex):
        return Complex(*map(elementwise.as_python, self))
    value = elementwise.scalar(_NUMPY[np.squeeze](self), "item")
    return integers.truncated(value) if value.element.is_integer else elementwise.as_python(value)


def _to_list(self: Any, *, frame: Frame) -> Any:
    if len(shape := shapes.shape_of(self)) != 1:
        return [_to_list(row, frame=frame) for row in values_of(self)] if shape else _item(self)
    if not isinstance(self, Stored):
        return [*map(_item, values_of(self))]
    walk = walks.walk(self)
    return lists.listed(walks.Walk(walk.length, lambda position: _item(walk.item(position))), frame=frame)


def _reinterpreted(self: Num | Stored, dtype: Any) -> Any:
    """NumPy's is a view. For a vector, this is a copy, which cannot be read once the other has been written."""
    if isinstance(self, Stored) and (shapes.is_large(self) or BY_REFERENCE in emitter().pins):
        return strides.reinterpreted(View.of(self), constant_dtype(dtype))
    bits: Num = library.TABLE[vector.bitcast](self, dtype)
    if isinstance(self, Num):
        return replace(bits, chosen=self.chosen, memory=self.place.perhaps(bits.shape)) if self.is_array else bits
    return replace(bits, chosen=True, memory=View.of(self).memory_of_copy(bits.shape))


def _part(which: int) -> Callable[[Any], Any]:
    """`.real` or `.imag`"""

    def translate(val: Any) -> Any:
        if isinstance(val, Complex):
            return [*val][which]
        array = arrays.in_memory(val) if shapes.is_large(val) else val
        if isinstance(array, Stored) and array.dtype.kind == "c":
            return places.place(View.of(array).with_parts_axis(), (..., as_index(which))).value()
        return creation.TABLE[np.zeros_like](array) if which else array

    return translate


def _flattened(self: Any, order: Any = "C") -> Any:
    if shapes.is_large(self):
        return _NUMPY[np.ravel](arrays.copied(self), order)
    return replace(_NUMPY[np.ravel](as_num(self), order), chosen=False, memory=None)


def _fill(self: Any, value: Any) -> None:
    arrays.assign(View.of(homes.in_memory(self)), value)


class Flags(NamedTuple):
    c_contiguous: Num
    f_contiguous: Num
    contiguous: Num


def _flags(self: Any) -> Flags:
    if strides.type_of(view := View.of(homes.in_memory(self))) is None:  # a field that has no strides
        return Flags(FALSE, FALSE, FALSE)
    rows, columns = (Num.of(strides.is_contiguous(x), WEAK_BOOL) for x in (view, view.with_axes(view.axes[::-1])))
    return Flags(rows, columns, rows)


def _fixed_shape(value: Num | Complex) -> tuple[int, ...]:
    return value.shape if isinstance(value, Num) else ()


_PROPERTIES: dict[str, Callable[[Any], Any]] = {
    "shape": lambda value: lifted(_fixed_shape(value)),
    "ndim": lambda value: lifted(len(_fixed_shape(value))),
    "size": lambda value: lifted(math.prod(_fixed_shape(value))),
    "itemsize": lambda value: lifted(value.dtype.itemsize),
    "real": _part(0),
    "imag": _part(1),
    "dtype": lambda value: value.dtype,
    "flat": lambda value: walks.flat(homes.in_memory(value)),
    "flags": _flags,
    "strides": lambda value: tuple(Num.of(each, INDEX) for each in strides.in_bytes(viewing.strided(value))),
    "T": _NUMPY[np.transpose],
    "mT": _NUMPY[np.matrix_transpose],
}
_NAMESAKES = (
    "all any argmax argmin argsort clip cumprod cumsum diagonal dot max mean min nonzero prod ravel "
    "repeat round searchsorted squeeze std sum swapaxes take trace var"
)
_METHODS: dict[str, Callable[..., Any]] = {
    **{name: _NUMPY[getattr(np, name)] for name in _NAMESAKES.split()},
    "astype": creation.astype,
    **dict.fromkeys(("conj", "conjugate"), lambda self: _NUMPY[np.conj](self) if self.dtype.kind == "c" else self),
    "copy": creation.copy,
    "fill": _fill,
    "flatten": _flattened,
    "sort": whole.in_place(sorting.sort_in_place),
    "item": _item,
    "tolist": _to_list,
    "reshape": _gathering(_NUMPY[np.reshape]),
    "transpose": _gathering(_NUMPY[np.transpose]),
    "view": _reinterpreted,
}
_COORD_METHODS: dict[str, Callable[..., Any]] = {
    "product": totals.product,
    "dot": lambda self, other: totals.total(arithmetic.multiply(self, other)),
    "clamp": lambda self, high, low=0: arithmetic.maximum(arithmetic.minimum(self, high), low),
}


def _measure(name: str) -> Callable[[Any], Any]:
    def translate(a: Any) -> Any:
        array = arrays.in_memory(a) if shapes.is_large(a) else growing.as_view(a)
        return member(array if isinstance(array, Stored | Complex) else as_num(array), name)

    return translate


TABLE: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): _measure(name) for name in ("shape", "ndim", "size")},
    np.iscomplexobj: lambda x: lifted(arrays.result_dtype(x).kind == "c"),
    np.isscalar: lambda element: lifted(isinstance(element, Complex | str) or getattr(element, "shape", None) == ()),
    np.real: _part(0),
    np.imag: _part(1),
}


def member(owner: Num | Complex | Stored, name: str) -> Any:
    if isinstance(owner, Stored) and name in _MEASURES:
        return _MEASURES[name](owner)
    if isinstance(owner, FieldRef) and name in _FIELD_PROPERTIES:
        return _FIELD_PROPERTIES[name](owner)
    methods = _METHODS | topology.METHODS if isinstance(owner, FieldRef) else _METHODS
    if isinstance(owner, FieldRef) and not (owner.is_array or owner.is_complex):
        methods |= topology.OF_FIELDS
    if isinstance(owner, Num) and owner.coord:
        members: tuple[str, ...] = owner.coord._fields  # type: ignore[attr-defined]
        if name in members:
            return as_index(lanes.elements(owner)[members.index(name)])
        methods = _METHODS | _COORD_METHODS
    if name in _PROPERTIES:
        return _PROPERTIES[name](owner)
    if name in methods:
        return Method(Builtin(name, methods[name]), (owner,))
    if isinstance(owner, FieldRef) and hasattr(Field, name):
        hint = "Use it outside the kernel, or loop over the field."
    elif name in habits.ATTRIBUTES:
        hint = habits.ATTRIBUTES[name]
    else:
        hint = "Write NumPy, such as v.sum(), v.T, v.astype(...) or v / np.linalg.norm(v)."
    raise Refusal(f"{describe(owner)} has no attribute `{name}` in a kernel", hint)
