"""A view as a strided array of its own, for where it must be one value: in a reshape, past a branch, or as a result."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate
from typing import Any, cast

import numpy as np

from plait import ops
from plait.frontend import arrays, shapes
from plait.frontend.diagnostics import Refusal, ValueRefusal
from plait.frontend.emitter import emitter, known
from plait.frontend.fieldref import FieldRef
from plait.frontend.promotion import INDEX
from plait.frontend.shapes import Extents
from plait.frontend.values import Num, together
from plait.frontend.views import ONE, Axis, Stored, View
from plait.ir import Buffer
from plait.ir.arrays import make, number_of, packed_strides, strided_type
from plait.ops import DType, Vector
from plait.storage.fieldtype import Digit, FieldType, Stage


def type_of(array: Stored) -> FieldType | None:
    """None for a view that strides cannot describe, or whose reads follow a boundary."""
    if isinstance(array, FieldRef):
        return array.buffer.type
    own, view = array.field.buffer.type, array.with_parts_axis()
    if not own.is_strided or own.boundary != "error":
        return None
    digits = {digit.axis: (place, digit.stride) for place, digit in enumerate(own.block.digits)}
    extents = [view.known_extent(axis) for axis in range(view.ndim)]
    steps = [known(axis.step.data) if isinstance(axis.step, Num) else None for axis in view.axes]
    strides = [
        0
        if axis.source is None
        else None
        if step is None or (stride := digits[axis.source][1]) is None
        else stride * int(step)
        for axis, step in zip(view.axes, steps, strict=True)
    ]
    order = sorted(range(view.ndim), key=lambda axis: digits.get(view.axes[axis].source or 0, (0,))[0])
    return replace(strided_type(own.dtype, extents, strides, order), unit=own.unit, narrow=own.narrow)


def common_type(a: FieldType, b: FieldType) -> FieldType | None:
    """The one that leaves to run time whatever differs between two."""
    if a == b:
        return None if a.sparse else a
    alike = {(type.dtype, type.ndim, type.cell, type.unit, type.boundary, type.background) for type in (a, b)}
    if len(alike) > 1 or not all(type.is_strided and type.block.size is None for type in (a, b)):
        return None

    def shared(first: Any, second: Any) -> Any:
        return first if first == second else None

    # An axis of one element has any stride.
    strides = [{d.axis: d.stride for d in type.block.digits if type.extents[d.axis] != 1} for type in (a, b)]
    leader = max((a, b), key=lambda type: sum(extent != 1 for extent in type.extents))
    digits = tuple(
        Digit(axis, 1, None, reduce(shared, [own[axis] for own in strides if axis in own] or [0]))
        for axis in (digit.axis for digit in leader.block.digits)
    )
    extents, origin = (tuple(map(shared, *pair)) for pair in ((a.extents, b.extents), (a.origin, b.origin)))
    return replace(a, extents=extents, origin=origin, block=Stage(digits, None), narrow=a.narrow and b.narrow)


def as_buffer(array: Stored, type: FieldType) -> Buffer:
    """`type` is the array's own, or one that leaves more to run time."""
    view = View.of(array).with_parts_axis()
    if isinstance(array, FieldRef) and array.buffer.type == type:
        return array.buffer
    origin = [corner.data for corner in view.corner] if isinstance(array, FieldRef) else [0] * view.ndim
    axes = [extent.data for extent in view.shape], origin, _strides(view)
    return make(emitter(), "restride", [view.field.buffer, _offset(view)], type, axes, view.name, **_marks(view))


def plain(array: Stored) -> FieldRef:
    """An array that is indexed from 0 in a buffer of its own. It is a copy if strides cannot describe it."""
    if isinstance(array, FieldRef) and array.is_array:
        return array
    view = View.of(array)
    if (type := type_of(view)) is None or (emitter().is_differentiating and _may_repeat(view)):
        return arrays.copied(view)  # type: ignore[no-any-return]
    own = view.field
    return FieldRef.over(as_buffer(view, type), view.name, view.shape, is_complex=own.is_complex, is_copy=own.is_copy)


def detached(array: FieldRef) -> FieldRef:
    """The same cells as a buffer that has no derivative in common with the array."""
    axes, buffer = range(array.buffer.type.rank), array.buffer
    rows = [array.extent(k).data for k in axes], [array.origin(k).data for k in axes], [*map(array.stride, axes)]
    alias = make(emitter(), "restride", [buffer, 0], buffer.type, rows, array.name, is_detached=True)
    shape = [*map(array.extent, range(array.rank))]
    return replace(array, buffer=alias, example=None, extents=tuple(shape), home=emitter().here)


def _may_repeat(view: View) -> bool:
    """Whether it may be broadcast, or have windows that overlap."""
    sources = [axis.source for axis in view.axes]
    steps = [0 if a.source is None or sources.count(a.source) > 1 else known(a.step.data) for a in view.axes]
    return view.field.is_copy is not None and any(
        not step and view.known_extent(k) != 1 for k, step in enumerate(steps)
    )


def _marks(view: View) -> dict[str, bool]:
    return {"repeats": True} if _may_repeat(view) else {}


def reinterpreted(view: View, dtype: DType) -> FieldRef:
    """The same bits as another dtype."""
    type = type_of(view)
    if not type or view.dtype.itemsize != dtype.itemsize or not {"b", "c"}.isdisjoint((view.dtype.kind, dtype.kind)):
        hint = "It takes a strided array of integers or floats, and such a dtype of the same size."
        raise Refusal(f"cannot view `{view.name}` of {view.dtype} as {dtype}", hint)
    return FieldRef.over(as_buffer(view, replace(type, dtype=dtype)), view.name, view.shape, is_copy=view.field.is_copy)


def diagonal(view: View, first: int, second: int, length: Num) -> FieldRef:
    """Two axes of a strided view become one, which comes last."""
    own, others = _strides(view.with_parts_axis()), [axis for axis in range(view.ndim) if axis not in (first, second)]
    steps = [*(own[axis] for axis in others), ops.add(own[first], own[second]), *own[view.ndim :]]
    return _over(view, [*map(view.extent, others), length], steps, np.True_)


def _strides(view: View) -> list[Vector]:
    """In the units of its buffer."""
    return [np.int64(0) if a.source is None else ops.mul(view.field.stride(a.source), a.step.data) for a in view.axes]


def _offset(view: View) -> Vector:
    field = view.field
    terms = (
        ops.mul(ops.sub(at.data, field.origin(axis).data), field.stride(axis)) for axis, at in enumerate(view.corner)
    )
    return reduce(ops.add, terms, np.int64(0))


def is_contiguous(array: Stored) -> Vector:
    """Whether its elements follow each other in row-major order."""
    view = View.of(array).with_parts_axis()
    type, numbering = view.field.buffer.type, emitter().numbering
    if not type.is_strided or type.unit != type.dtype.itemsize:
        return np.False_
    extents = [extent.data for extent in view.shape]
    packed, holds = packed_strides(extents, range(view.ndim)[::-1]), np.True_
    for extent, own, wanted in zip(extents, emitter().values(_strides(view)), emitter().values(packed), strict=True):
        if numbering.of(own) is not numbering.of(wanted):
            holds = ops.and_(holds, ops.or_(ops.eq(own, wanted), ops.le(extent, 1)))
    return holds


def reshaped(array: Stored, wanted: Extents, *, only_if_contiguous: bool = False) -> Stored:
    """A view where NumPy's is one, and otherwise a copy that cannot be written. `ravel` is `only_if_contiguous`."""
    view = View.of(array)
    if emitter().is_differentiating and _may_repeat(view):
        view = View.of(replace(plain(view), is_copy=np.True_))
    shape = _completed(wanted, shapes.shape_of(view))
    if type_of(view) is None:
        hint = "Loop over its cells, or pass an array."
        raise Refusal(f"`{view.name}` has tiles, a swizzle or a boundary, so it cannot be reshaped", hint)
    if not only_if_contiguous and (relabelled := _with_unit_axes(view, shape)):
        return relabelled
    fits = is_contiguous(view)
    if known(fits):
        return _over(view, shape, _packed(view, shape), view.field.is_copy)
    strides = _packed(view, shape)
    if not only_if_contiguous:
        fits, strides = _viewed(view, shape)
    regions, sides = (emitter().region(), emitter().region()), list[FieldRef]()
    with emitter().inside(regions[0]):
        sides.append(_over(view, shape, strides, None))
    with emitter().inside(regions[1]):
        copy = View.of(arrays.copied(view))
        sides.append(_over(copy, shape, _packed(copy, shape), None))
    type = common_type(*(side.buffer.type for side in sides))
    if type is None:
        raise Refusal(f"`{view.name}` is not aligned, so it cannot be reshaped", "Reshape a .copy() of it.")
    results = []
    for region, side in zip(regions, sides, strict=True):
        with emitter().inside(region):
            results.append([as_buffer(side, type)])
    (buffer,) = emitter().choose(fits, regions, results, likely=True)
    is_copy = ops.not_(fits) if view.field.is_copy is None else ops.or_(ops.not_(fits), view.field.is_copy)
    return FieldRef.over(cast(Buffer, buffer), view.name, shape, is_complex=view.field.is_complex, is_copy=is_copy)


def as_line(view: View, size: Num) -> FieldRef:
    """Its elements, provided that it `is_contiguous`."""
    return _over(view, [size], _packed(view, [size]), view.field.is_copy)


def in_bytes(view: View) -> list[Vector]:
    """NumPy's `strides`."""
    return [ops.mul(stride, view.field.buffer.type.unit) for stride in _strides(view)]


def restrided(view: View, shape: Extents, byte_strides: Sequence[Vector]) -> FieldRef:
    """`as_strided`, read-only and checked: it may reach no further than the view does."""
    unit, size = view.field.buffer.type.unit, shapes.size(shape).data
    (low, high), (least, most) = _reach(shape, byte_strides), _reach(view.shape, in_bytes(view))
    is_inside = ops.le(least, low) & ops.le(high, most) & ops.lt(0, shapes.size(view.shape).data)
    is_whole = reduce(ops.and_, (ops.eq(ops.mod(each, view.dtype.itemsize), 0) for each in byte_strides), np.True_)
    tests = [is_inside | ops.eq(size, 0), is_whole]
    shapes.check(
        tests, "with these strides, the shape {} leaves the elements of an array of shape {}", [shape, view.shape]
    )
    own = [ops.floordiv(each, unit) for each in byte_strides]
    return _over(view, shape, own + _strides(view.with_parts_axis())[view.ndim :], np.True_)


def _reach(shape: Extents, byte_strides: Sequence[Vector]) -> tuple[Vector, Vector]:
    """The lowest and the highest offset, as floats so that they cannot wrap."""
    spans = [
        ops.cast(extent.data - 1, to=ops.FLOAT64) * ops.cast(stride, to=ops.FLOAT64)
        for extent, stride in zip(shape, byte_strides, strict=True)
    ]
    low, high = (
        reduce(ops.add, (side(span, 0.0) for span in spans), np.float64(0)) for side in (ops.minimum, ops.maximum)
    )
    return low, high


def _completed(wanted: Extents, own: Extents) -> Extents:
    """With the extent that is given as -1."""
    unknown = [axis for axis, extent in enumerate(wanted) if extent.is_constant and extent.data < 0]
    if len(unknown) > 1:
        raise ValueRefusal("can only specify one unknown dimension")
    size, given = shapes.size(own), [extent for axis, extent in enumerate(wanted) if axis not in unknown]
    if not given and unknown:
        return [size]
    rest, shape = shapes.size(given), list(wanted)
    estimate = reduce(ops.mul, (ops.cast(extent.data, to=ops.FLOAT64) for extent in given), np.float64(1))
    tests = [ops.lt(estimate, 2.0**62), *(ops.le(0, extent.data) for extent in given)]
    for axis in unknown:
        shape[axis] = Num.of(ops.floordiv(size.data, rest.data), INDEX, together(size.depends, rest.depends))
        tests.append(ops.ne(rest.data, 0))
    tests.append(ops.eq(shapes.size(shape).data, size.data))
    shapes.check(tests, "cannot reshape an array of shape {} into shape {}", [own, wanted])
    return shape


def _with_unit_axes(view: View, shape: Extents) -> View | None:
    """The view in a shape that differs only by axes of one element, if that is what this is."""
    long = [axis for number, axis in enumerate(view.with_extents().axes) if view.known_extent(number) != 1]
    wanted = [extent for extent in shape if shapes.number(extent) != 1]
    if len(long) != len(wanted) or not shape:
        return None
    if len(long) > 1 and not all(
        axis.extent and shapes.are_same(axis.extent, n) for axis, n in zip(long, wanted, strict=True)
    ):
        return None
    rest = iter(long)
    return view.with_axes([Axis(None, ONE, ONE) if shapes.number(extent) == 1 else next(rest) for extent in shape])


def _packed(view: View, shape: Extents) -> list[Vector]:
    extents = [extent.data for extent in shape] + [2] * view.field.is_complex
    return packed_strides(extents, range(len(extents))[::-1])


def _viewed(view: View, shape: Extents) -> tuple[Vector, list[Vector]]:
    """Whether strides can describe a view in another shape, and those strides.

    They can unless two neighbouring axes have a gap between them, and no new axis begins there.
    """
    parts, is_complex = view.with_parts_axis(), view.field.is_complex
    extents, own = [extent.data for extent in view.shape], _strides(parts)
    spans = [*accumulate((extent.data for extent in shape[:0:-1]), ops.mul, initial=np.int64(1))][::-1]
    fits, below, following, strides = np.True_, np.int64(1), np.int64(0), [np.int64(0)] * len(shape)
    for extent, stride in zip(extents[::-1], own[: view.ndim][::-1], strict=True):
        is_long = ops.lt(1, extent)
        has_gap = is_long & ops.lt(1, below) & ops.ne(stride, following)
        fits = fits & (ops.not_(has_gap) | reduce(ops.or_, (ops.eq(span, below) for span in spans), np.False_))
        steps = (ops.mul(ops.mod(ops.floordiv(span, below), extent), stride) for span in spans)
        strides = list(map(ops.add, strides, steps))
        below, following = ops.mul(below, extent), ops.select(is_long, ops.mul(stride, extent), following)
    if view.ndim and shape and not shapes.may_be_one(view.extent(view.ndim - 1)):
        strides[-1] = own[view.ndim - 1]  # so that rows which are contiguous are still known to be
    return fits | ops.eq(below, 0), strides + own[-1:] * is_complex


def _over(view: View, shape: Extents, strides: Sequence[Vector], is_copy: Vector) -> FieldRef:
    """An array that starts where a view does."""
    own, is_complex = view.field.buffer.type, view.field.is_complex
    extents = [extent.data for extent in shape] + [2] * is_complex
    type = strided_type(own.dtype, [*map(number_of, extents)], [*map(number_of, strides)], range(len(extents))[::-1])
    type = replace(type, unit=own.unit)
    leading = view.field.buffer, _offset(view.with_parts_axis())
    buffer = make(
        emitter(), "restride", leading, type, [extents, [0] * len(extents), strides], view.name, **_marks(view)
    )
    return FieldRef.over(buffer, view.name, shape, is_complex=is_complex, is_copy=is_copy)
