"""The functions of `plait.library` in a kernel. That package is built on this one, so they go by their names."""

import types
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.algorithms import fields, signals
from plait.frontend import arrays, homes, products, shapes, strides
from plait.frontend.builtins import whole
from plait.frontend.conversion import lifted
from plait.frontend.diagnostics import Refusal
from plait.frontend.emitter import emitter
from plait.frontend.fieldref import FieldRef
from plait.frontend.guards import Path
from plait.frontend.values import FALSE, Host, Num
from plait.frontend.views import View


def _reduction(function: Any, of_cells: Any) -> Callable[..., Any]:
    def translate(x: Any, axis: Any = None, *, dtype: Any = None, keepdims: Any = FALSE, apply: Any) -> Any:
        options = {} if dtype is None else {"dtype": dtype}
        if isinstance(x, FieldRef) and x.buffer.type.sparse:
            if axis is not None or keepdims is not FALSE:
                raise Refusal(f"in a kernel, only all of `{x.name}` can be reduced, as it is sparse", "Write the loop.")
            data = x.buffer.type.background
            background = Num(
                np.frombuffer(data, x.dtype).reshape(x.cell)[()] if data else np.zeros(x.cell, x.dtype)[()]
            )
            return apply(Host(of_cells, Path.fixed(of_cells)), x, background, dtype)
        if isinstance(x, FieldRef) and x.cell:
            axis = lifted(shapes.axes_of(axis, x.ndim))
        return whole.TABLE[function](x, axis, keepdims=keepdims, **options)

    return translate


def _copy(src: Any, dst: Any) -> Any:
    target = View.of(dst := homes.in_memory(dst))
    if target.field.buffer.type.sparse:
        raise Refusal(f"in a kernel, `pt.copy` cannot write `{target.name}`, as it is sparse", "Call it from Python.")
    shapes.check_equal(shapes.shape_of(src), shapes.shape_of(target), "cannot copy the shape {} to the shape {}")
    arrays.assign(target, src)
    return dst


def _conv(x: Any, w: Any, **options: Any) -> Any:
    return emitter().inline(signals.conv, *(strides.plain(arrays.in_memory(each)) for each in (x, w)), **options)


def translation_of(function: Any) -> Callable[..., Any] | None:
    is_own = isinstance(function, types.FunctionType) and str(function.__module__).startswith("plait.library.")
    return _BY_NAME.get(function.__qualname__) if is_own else None


_BY_NAME: dict[str, Callable[..., Any]] = {
    "sum": _reduction(np.sum, fields.sum_of_cells),
    "prod": _reduction(np.prod, fields.product_of_cells),
    "min": _reduction(np.min, fields.least_cell),
    "max": _reduction(np.max, fields.greatest_cell),
    "matmul": products.matmul,
    "conv": _conv,
    "copy": _copy,
}
