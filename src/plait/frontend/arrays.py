"""Whole-array statements: make an array, fill one, assign to a view, and reduce, all as parallel loops.

Each operation gets a new array and a loop of its own, and `plait.passes.arrays.fuse` later removes most of both. So
all that the front end ever names is in memory or in registers, and nothing is waiting to be computed.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from plait import ops
from plait.frontend import complexes, lanes, limits, shapes
from plait.frontend.conversion import as_num, as_numpy, describe, stored
from plait.frontend.diagnostics import Refusal
from plait.frontend.emitter import emitter
from plait.frontend.fieldref import FieldRef
from plait.frontend.promotion import Element, promote
from plait.frontend.shapes import Extents
from plait.frontend.values import Complex, Num
from plait.frontend.views import Stored, View
from plait.ir import Region, Type, Value, types_of
from plait.ops import DType, Vector

Number: TypeAlias = Num | Complex
Reader: TypeAlias = Callable[[Sequence[Vector]], Any]
"""Gives the element at an index."""

_CHOSEN_ELEMENTS = 16
"""A vector of up to so many stays in registers beside an array in memory, and its elements are chosen by selects."""


def tabulate(shape: Extents, element: Reader, dtype: DType | None = None, order: Sequence[int] = ()) -> Any:
    """A new array of `element(index)`, or that number itself if there are no axes."""
    if not shape:
        return element(())
    body, value = _body(len(shape), element)
    value = value if isinstance(value, Complex) else as_numpy(value)
    array = FieldRef.new(shape, value.dtype if dtype is None else dtype, order)
    with emitter().inside(body):
        _store(View.of(array), body.args, _converted(value, array), fills=True)
    _statement(shape, body)
    return array


def mapped(function: Callable[..., Number], *operands: Any) -> Any:
    """Apply a function of numbers to the elements of arrays, which broadcast. Other operands are passed as they are."""
    shape = shapes.broadcast([shapes.shape_of(operand) for operand in operands])
    readers = [reader(operand, shape) for operand in operands]
    return tabulate(
        shape, lambda index: function(*(read(index) for read in readers)), None, shapes.order_for(*operands)
    )


def copied(array: Any, dtype: DType | None = None, order: Sequence[int] = ()) -> Any:
    """A new array with these elements, which are cast as by `astype`."""
    shape = shapes.shape_of(array)
    read = reader(array, shape)
    return tabulate(shape, read if dtype is None else lambda index: complexes.cast(read(index), dtype), dtype, order)


def assign(target: View, value: Any, operator: Callable[..., Number] | None = None, mask: Any = None) -> None:
    """`target[...] = value` or `target op= value`, perhaps only where a mask of the target's shape holds."""
    shape = shapes.shape_of(target)
    shapes.check_fits(shapes.shape_of(value), shape, drops_axes=operator is None)
    read, is_chosen = reader(value, shape), reader(mask, shape)
    target.field.check_writable()

    def combined(index: Sequence[Vector]) -> Any:
        return operator(element(target, index), read(index)) if operator else read(index)

    update(target, combined, None if mask is None else is_chosen, augmented=bool(operator))


def update(target: View, value: Reader, mask: Reader | None = None, *, augmented: bool = False) -> None:
    """Store `value(index)` in each element of a view."""

    def one(index: Sequence[Vector]) -> None:
        holds = mask(index).data if mask else np.True_
        _store(target, index, _converted(value(index), target.field), holds, augmented=augmented)

    if target.ndim:
        _statement(target.shape, _body(target.ndim, one)[0])
    else:
        one(())


def reduced(shape: Extents, reducer: str, element: Reader) -> Number:
    """The even-odd tree of a primitive over a box."""
    if not shape:
        return element(())  # type: ignore[no-any-return]
    body, value = _body(len(shape), element)
    parts = complexes.parts(value)
    with emitter().inside(body):
        body.results = emitter().values([part.data for part in parts])
    totals = _statement(shape, body, (reducer,) * len(parts))
    return complexes.joined([Num(total) for total in totals])


def from_zero(total: Number) -> Number:
    """NumPy's sums start from +0, so none is -0."""
    if ops.kind(total.dtype) not in "fc":
        return total
    return complexes.joined([Num(ops.add(part.data, 0.0)) for part in complexes.parts(total)])


def result_dtype(*operands: Any) -> DType:
    """That of the product of these arrays."""
    arrays = [
        each if isinstance(each, Stored | Complex) else in_memory(each) if shapes.is_large(each) else as_numpy(each)
        for each in operands
    ]
    reals = [
        Element(
            np.finfo(each.dtype).dtype if each.dtype.kind == "c" else each.dtype, isinstance(each, Num) and each.weak
        )
        for each in arrays
    ]
    real = promote(*reals).dtype
    return np.result_type(real, np.complex64) if any(each.dtype.kind == "c" for each in arrays) else real


def along(shape: Extents, axes: Sequence[int], total: Callable[[Extents, Callable[..., Any]], Number]) -> Any:
    """For each index of the other axes, `total(extents, whole)` over these. `whole(inner)` is an index of all axes."""
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    order = np.argsort([*kept, *sorted(axes)])

    def one(outer: Sequence[Vector]) -> Number:
        return total([shape[axis] for axis in sorted(axes)], lambda inner: [(*outer, *inner)[k] for k in order])

    return tabulate([shape[axis] for axis in kept], one)


def reader(operand: Any, shape: Extents) -> Reader:
    """For an operand that is known to broadcast to a shape. What is no array is the same at every index."""
    if isinstance(operand, tuple | list):
        operand = in_memory(operand) if shapes.is_large(operand) else as_num(operand)
    if not (own := shapes.shape_of(operand)):
        number = element(View.of(operand), ()) if isinstance(operand, Stored) else operand
        return lambda _: number
    index = shapes.indexer(own, shape)
    if isinstance(operand, Num) and math.prod(operand.shape) <= _CHOSEN_ELEMENTS:
        return lambda at: lanes.chosen(operand, index(at))
    read = partial(element, View.of(in_memory(operand)), sweeps=isinstance(operand, FieldRef))
    if isinstance(operand, Num):
        return lambda at: Num(read(index(at)).data, operand.weak and operand.element.is_float)
    return lambda at: read(index(at))


def element(view: View, index: Sequence[Vector], *, sweeps: bool = False) -> Any:
    """At an index that is known to be inside the view."""
    return view.field.read(view.coordinates(index), proved=view.proved_axes, sweeps=sweeps)


def in_memory(value: Any) -> Stored:
    """An array as it is, and a copy of a vector, a number or a nested sequence."""
    if isinstance(value, Stored):
        return value
    if isinstance(value, tuple | list) and shapes.is_large(value):
        return _stacked(
            [item if shapes.is_large(item) or isinstance(item, Complex) else as_num(item) for item in value]
        )
    number = value if isinstance(value, Complex) else as_num(value)
    limits.check_size(shape := () if isinstance(number, Complex) else number.shape)
    array = FieldRef.new(shapes.as_extents(shape), number.dtype)
    array.write(list(np.indices(shape, np.int64)), complexes.data_of(number))
    return array


def _stacked(items: Sequence[Any]) -> FieldRef:
    rows = [in_memory(item) if isinstance(item, tuple | list) else item for item in items]
    shape = shapes.shape_of(rows[0])
    for row in rows[1:]:
        shapes.check_equal(shapes.shape_of(row), shape, "the items of an array have the shapes {} and {}")
    array = FieldRef.new([*shapes.as_extents([len(rows)]), *shape], np.result_type(*(row.dtype for row in rows)))
    for position, row in enumerate(rows):
        assign(View.of(array).row(np.int64(position)), row)
    return array


def serially(shape: Extents, body: Callable[[Sequence[Vector]], None], *outer: Vector) -> None:
    """Run a body for each index of a box, in row-major order."""
    if len(outer) == len(shape):
        body(outer)
        return
    with emitter().looping(region := emitter().region(Type(ops.INT64))):
        serially(shape, body, *outer, *region.args)
    emitter().emit("for", [0, shape[len(outer)].data], (), [region])


def _body(rank: int, element: Reader) -> tuple[Region, Any]:
    with emitter().looping(body := emitter().region(*[Type(ops.INT64)] * rank)):
        emitter().nonnegative.update(body.args)
        return body, element(body.args)


def _statement(shape: Extents, body: Region, reducers: tuple[str, ...] = ()) -> Sequence[Value]:
    bounds = [*[0] * len(shape), *(extent.data for extent in shape)]
    return emitter().emit("parallel", bounds, types_of(body.results), [body], reducers=reducers, is_statement=True)


def _store(view: View, index: Sequence[Vector], data: Sequence[Vector], mask: Vector = np.True_, **attrs: bool) -> None:
    view.field.write(view.coordinates(index), data, mask, proved=view.proved_axes, **attrs)


def _converted(value: Any, array: FieldRef) -> list[Vector]:
    if isinstance(value, Num) and value.element.is_float and array.dtype.kind in "iu":
        hint = f"Write (...).astype(np.{array.dtype}) to truncate, or int(...) for one number."
        raise Refusal(f"cannot store {value.element} in `{array.name}`, which holds {array.dtype}", hint)
    return storable(value, array, ())


def storable(value: Any, array: FieldRef, shape: ops.Shape) -> list[Vector]:
    """A value as it is assigned to elements of an array: one vector, or the two parts of a complex number."""
    if array.is_complex:
        return [stored(part, array.buffer.type.dtype, shape, array.name) for part in complexes.as_complex(value)]
    if isinstance(value, Complex):
        hint = "Write .real, or make the array complex."
        raise Refusal(f"cannot store {describe(value)} in `{array.name}`, which holds {array.dtype}", hint)
    return [stored(value, array.dtype, shape, array.name)]
