"""`pt.sample`, and the draws of `pt.Generator`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from plait import _language
from plait.algorithms import fields
from plait.frontend import arrays, strides, ufuncs
from plait.frontend.builtins import library
from plait.frontend.conversion import as_num, describe, lifted, to_element
from plait.frontend.diagnostics import Refusal, counted, traced
from plait.frontend.fieldref import FieldRef
from plait.frontend.guards import Path
from plait.frontend.promotion import Element
from plait.frontend.unpacking import values_of
from plait.frontend.values import Host, Num
from plait.frontend.views import Stored, View
from plait.ops import FLOAT32, FLOAT64
from plait.prelude import draws


def _sample(x: Any, position: Any, *, apply: Callable[..., Any]) -> Any:
    if isinstance(x, View | Num) and x.shape:
        x = strides.plain(x) if isinstance(x, View) and x.field.is_array else arrays.copied(x)
    if not isinstance(x, FieldRef) or x.is_complex:
        raise Refusal(f"pt.sample takes a field or an array of real numbers, not {describe(x)}")
    is_sequence = isinstance(position, tuple | list | Stored) or as_num(position).shape
    coordinates = [as_num(each) for each in (values_of(position) if is_sequence else [position])]
    if len(coordinates) != x.ndim or any(each.shape for each in coordinates):
        message = f"`{x.name}` has {counted(x.ndim, 'axis', 'axes')}, so a position is {counted(x.ndim, 'number')}"
        raise Refusal(message, "Sample at one position, in a loop over them.")
    type, axes = x.buffer.type, range(x.ndim)
    is_single = all(each.dtype == FLOAT32 for each in coordinates)
    coordinates = [to_element(each, Element(FLOAT32 if is_single else FLOAT64)) for each in coordinates]
    real = FLOAT32 if x.dtype.itemsize < 4 or x.dtype == FLOAT32 else FLOAT64
    # A cast saturates, which moves no position back into a small field that does not wrap.
    reaches = [
        None if type.origin[axis] is None else abs(type.origin[axis] or 0) + (type.extents[axis] or 0) for axis in axes
    ]
    is_small = all(reach is not None and reach < 2**30 for reach in reaches) and (type.narrow or type.sparse)
    integer = np.int32 if is_small and type.boundary != "wrap" else np.int64
    steps = tuple(int(type.extents[axis] != 1 or type.boundary != "error") for axis in axes)
    options = real.type, integer, lifted(steps), lifted(type.boundary == "error")
    return apply(Host(fields.sample, Path.fixed(fields.sample)), x, tuple(coordinates), *options)


def _by_element(function: Callable[..., Any]) -> Callable[..., Any]:
    def translate(*operands: Any) -> Num:
        return Num(traced(function, *(as_num(operand).data for operand in operands)))

    return lambda *operands: ufuncs.apply(translate, *operands)


TABLE: dict[Any, Callable[..., Any]] = {
    _language.sample: _sample,
    draws.stream: library.bridged(draws.stream),
    **{function: _by_element(function) for function in (draws.single, draws.double, draws.normal, draws.between)},
}
