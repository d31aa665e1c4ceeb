"""The functions that only move elements. NumPy runs them on the elements' positions, which gives one shuffle."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from plait import ops
from plait.frontend.conversion import as_num, common, constant, constant_shape, derived
from plait.frontend.diagnostics import Refusal, traced
from plait.frontend.emitter import known
from plait.frontend.places import place
from plait.frontend.strides import is_contiguous
from plait.frontend.unpacking import values_of
from plait.frontend.values import Num
from plait.frontend.views import ONE, Axis, Stored, View

PERMUTING = (
    np.transpose,
    np.matrix_transpose,
    np.swapaxes,
    np.moveaxis,
    np.expand_dims,
    np.flip,
    np.fliplr,
    np.flipud,
    np.rot90,
)
_SHARING = (*PERMUTING, np.reshape, np.ravel, np.squeeze, np.diag, np.diagonal)
"""NumPy's results share memory with their operands."""


def _options(move: Callable[..., Any], options: tuple[Any, ...], keywords: dict[str, Any]) -> Callable[[Any], Any]:
    what = f"an option of {move.__name__}()"
    fixed, named = constant(options, what), {name: constant(value, what) for name, value in keywords.items()}
    if move in (np.ravel, np.reshape) and any(str(order).upper() in ("K", "A") for order in (*fixed, *named.values())):
        raise Refusal("a vector has no order in memory", 'Give the order "C" or "F".')
    return lambda operand: np.asarray(traced(move, operand, *fixed, **named))


def _as_view(move: Callable[..., Any], view: View, apply: Callable[[Any], Any]) -> View | None:
    """For a function that only permutes, reverses or adds axes. What it does is read off the strides of a probe."""
    if not view.ndim or not (move in PERMUTING or (move is np.ravel and view.ndim == 1 and known(is_contiguous(view)))):
        return None
    probe = np.empty((2,) * view.ndim, np.int8)
    moved = apply(probe)
    numbers = [
        probe.strides.index(abs(stride)) if extent > 1 else None
        for extent, stride in zip(moved.shape, moved.strides, strict=True)
    ]
    permuted = view.with_axes([Axis(None, ONE, ONE) if number is None else view.axes[number] for number in numbers])
    key = tuple(slice(None, None, -1 if stride < 0 else None) for stride in moved.strides)
    result = place(permuted, key).value()
    return result if isinstance(result, View) else None


def moving(move: Callable[..., Any]) -> Callable[..., Any]:
    """`move` may also bring in zeros, as `np.diag` does."""

    def translate(a: Any, /, *options: Any, **keywords: Any) -> Num | View:
        if isinstance(a, Stored) and (view := _as_view(move, View.of(a), _options(move, options, keywords))):
            return view
        result = shuffled(value := as_num(a), options, keywords)
        if move not in _SHARING or not result.shape or (move is np.diag and len(value.shape) == 1):
            return result
        if isinstance(a, Stored):
            return replace(result, chosen=True, memory=replace(View.of(a), spelling=None).memory_of_copy(result.shape))
        if not (isinstance(a, Num) and a.is_array):
            return result
        # A reshape is a view only if the strides allow it, which those of the positions do not always show.
        apply, old = _options(move, options, keywords), a.place.positions
        is_in_order = old is not None and (np.diff(old.ravel()) == 1).all() and (np.diff(apply(old).ravel()) == 1).all()
        is_view = is_in_order or move not in (np.reshape, np.ravel)
        return replace(
            result, chosen=a.chosen, memory=a.place.moved(apply) if is_view else a.place.perhaps(result.shape)
        )

    def shuffled(value: Num, options: tuple[Any, ...], keywords: dict[str, Any]) -> Num:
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
