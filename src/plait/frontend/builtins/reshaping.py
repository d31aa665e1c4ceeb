"""The functions that only move elements. NumPy runs them on the elements' positions, which gives one shuffle."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from plait import ops
from plait.frontend.conversion import as_num, common, constant, constant_shape, derived
from plait.frontend.diagnostics import Refusal, traced
from plait.frontend.unpacking import values_of
from plait.frontend.values import Num


def _options(move: Callable[..., Any], options: tuple[Any, ...], keywords: dict[str, Any]) -> Callable[[Any], Any]:
    what = f"an option of {move.__name__}()"
    fixed, named = constant(options, what), {name: constant(value, what) for name, value in keywords.items()}
    if move in (np.ravel, np.reshape) and any(str(order).upper() in ("K", "A") for order in (*fixed, *named.values())):
        raise Refusal("a vector has no order in memory", 'Give the order "C" or "F".')
    return lambda operand: np.asarray(traced(move, operand, *fixed, **named))


def moving(move: Callable[..., Any]) -> Callable[..., Num]:
    """`move` may also bring in zeros, as `np.diag` does."""

    def translate(a: Any, /, *options: Any, **keywords: Any) -> Num:
        value = as_num(a)
        picks = _options(move, options, keywords)(ops.positions(value.shape, 1))
        if picks.all():
            return derived(ops.shuffle([value.data], picks - 1), value.weak, value)
        return derived(ops.shuffle([value.dtype.type(0), value.data], picks), value.weak, value)

    return translate


def _joining(join: Callable[..., Any]) -> Callable[..., Num]:
    def translate(arrays: Any, /, axis: Any = ...) -> Num:
        parts = [as_num(part) for part in values_of(arrays)]
        starts = np.cumsum([0, *(math.prod(part.shape) for part in parts)])
        numbered = [ops.positions(part.shape, start) for part, start in zip(parts, starts, strict=False)]
        picks = _options(join, (), {} if axis is ... else {"axis": axis})(numbered)
        element, data = common(*parts)
        return derived(ops.shuffle(data, picks), element.weak, *parts)

    return translate


def _broadcast_to(array: Any, shape: Any) -> Num:
    value = as_num(array)
    return derived(traced(ops.broadcast, value.data, constant_shape(shape)), value.weak, value)


_MOVES = (
    "reshape transpose matrix_transpose swapaxes moveaxis ravel squeeze expand_dims flip fliplr "
    "flipud roll rot90 tile repeat diag diagonal tril triu"
)

TABLE: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): moving(getattr(np, name)) for name in _MOVES.split()},
    **{join: _joining(join) for join in (np.stack, np.concatenate, np.hstack, np.vstack, np.column_stack)},
    np.append: lambda arr, values, axis=None: _joining(np.concatenate)((arr, values), axis),
    np.broadcast_to: _broadcast_to,
}
