"""NumPy's functions that give a view of an array in memory. `reshaping` has those of vectors."""

from dataclasses import replace
from typing import Any

import numpy as np

from plait import ops
from plait.frontend import arrays, homes, shapes, strides
from plait.frontend.arithmetic import add, subtract
from plait.frontend.builtins import reshaping
from plait.frontend.conversion import as_index, as_scalar_index, constant
from plait.frontend.diagnostics import Refusal, ValueRefusal
from plait.frontend.emitter import emitter
from plait.frontend.signatures import Translate
from plait.frontend.strides import restrided
from plait.frontend.views import ONE, Axis, Stored, View, index_of


def _raveled(a: Any, order: Any = "C") -> Any:
    return _reshaped(a, -1, order, only_if_contiguous=True)


def _reshaped(a: Any, /, shape: Any, order: Any = "C", *, only_if_contiguous: bool = False) -> Any:
    wanted, letter = shapes.requested(shape), constant(order, "an order")
    if letter not in ("C", "F"):
        raise Refusal("the order in memory of a kernel's array is the compiler's choice", 'Give the order "C" or "F".')
    if letter == "C":
        return strides.reshaped(homes.in_memory(a), wanted, only_if_contiguous=only_if_contiguous)
    result = strides.reshaped(_reversed(homes.in_memory(a)), wanted[::-1], only_if_contiguous=only_if_contiguous)
    return _reversed(result)


def _reversed(array: Stored) -> View:
    view = View.of(array)
    return view.with_axes(view.axes[::-1])


def _squeezed(a: Any, axis: Any = None) -> Any:
    view = View.of(homes.in_memory(a))
    ones = (
        [number for number in range(view.ndim) if view.known_extent(number) == 1]
        if axis is None
        else shapes.axes_of(axis, view.ndim)
    )
    tests = [
        (ops.eq if number in ones else ops.ne)(extent.data, 1)
        for number, extent in enumerate(view.shape)
        if number in ones or axis is None
    ]
    shapes.check(tests, "cannot squeeze an array of shape {}: name just the axes that have one element", [view.shape])
    return view.with_axes([each for number, each in enumerate(view.axes) if number not in ones])


def _diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    view, shift = View.of(strides.plain(arrays.in_memory(a))), as_scalar_index(offset, "an offset").data
    first, second = shapes.axes_of((axis1, axis2), view.ndim)
    starts = {first: ops.maximum(ops.neg(shift), 0), second: ops.maximum(shift, 0)}
    length = ops.minimum(*(ops.sub(view.extent(number).data, start) for number, start in starts.items()))
    corner = view.coordinates([starts.get(number, np.int64(0)) for number in range(view.ndim)])
    moved = view.with_axes(view.axes, [*map(index_of, corner)])
    return strides.diagonal(moved, first, second, index_of(ops.maximum(length, 0)))


def _broadcast_to(array: Any, shape: Any) -> Any:
    view, wanted = View.of(homes.in_memory(array)), shapes.requested(shape)
    shapes.check([ops.le(0, extent.data) for extent in wanted], "the shape {} has a negative extent", [wanted])
    shapes.check_fits(view.shape, wanted)
    axes = [*[Axis(None)] * (len(wanted) - view.ndim), *view.axes]
    steps = [ONE] * (len(wanted) - view.ndim)
    steps += (
        index_of(ops.mul(axis.step.data, ops.cast(ops.ne(own.data, 1), to=ops.INT64)))
        if shapes.may_be_one(own)
        else axis.step
        for axis, own in zip(view.axes, view.shape, strict=True)
    )
    field = replace(view.field, is_copy=np.True_)
    return View(
        field, view.corner, tuple(Axis(axis.source, step, n) for axis, step, n in zip(axes, steps, wanted, strict=True))
    )


def _windows(x: Any, window_shape: Any, axis: Any = None) -> Any:
    view, sizes = View.of(strides.plain(homes.in_memory(x))), shapes.requested(window_shape)
    numbers = shapes.axes_of(axis, view.ndim)
    if len(numbers) != len(sizes):
        raise ValueRefusal("a window needs one extent for each of its axes")
    axes = list(view.with_extents().axes)
    for number, size in zip(numbers, sizes, strict=True):
        fits = [ops.le(0, size.data), ops.le(size.data, view.extent(number).data)]
        shapes.check(fits, "a window of shape {} does not fit in an array of shape {}", [sizes, view.shape])
        count = as_index(add(subtract(view.extent(number), size), 1))
        axes.append(axes[number]._replace(extent=size))
        axes[number] = axes[number]._replace(extent=count)
    return View(replace(view.field, is_copy=np.True_), view.corner, tuple(axes))


def strided(array: Any) -> View:
    """For a use that sees where its elements lie."""
    if strides.type_of(view := View.of(homes.in_memory(array))) is None:
        raise Refusal(f"`{view.name}` has tiles, a swizzle or a boundary, so it has no strides", "Use a NumPy array.")
    return view


def _as_strided(x: Any, shape: Any, strides: Any, subok: Any = None, writeable: Any = None) -> Any:
    if emitter().is_differentiating:
        raise Refusal("cannot differentiate through as_strided", "Use sliding_window_view.")
    extents, steps = shapes.requested(shape), shapes.requested(strides)
    if len(extents) != len(steps):
        raise ValueRefusal("as_strided takes one stride for each axis")
    shapes.check_new(extents)
    return restrided(strided(x), extents, [step.data for step in steps])


def _permuted(move: Translate) -> Translate:
    return lambda a, /, *options, **keywords: reshaping.moving(move)(arrays.in_memory(a), *options, **keywords)


TABLE: dict[Any, Translate] = {
    np.reshape: _reshaped,
    np.ravel: _raveled,
    np.squeeze: _squeezed,
    np.diagonal: _diagonal,
    np.lib.stride_tricks.as_strided: _as_strided,
    np.lib.stride_tricks.sliding_window_view: _windows,
    np.broadcast_to: _broadcast_to,
    **{move: _permuted(move) for move in reshaping.PERMUTING},
}
