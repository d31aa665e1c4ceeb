"""What a loop can run over: ranges, boxes of them, and sequences that are unrolled."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from plait import ops
from plait.frontend import integers, lanes, limits, overloads, walks
from plait.frontend.arithmetic import add, floor_divide, greatest, multiply, negative, subtract
from plait.frontend.conversion import (
    as_index,
    as_num,
    as_scalar_index,
    constant,
    constant_range,
    describe,
    stacked,
    to_element,
    typed,
)
from plait.frontend.diagnostics import Refusal
from plait.frontend.emitter import emitter, known
from plait.frontend.fieldref import FieldRef
from plait.frontend.promotion import INDEX
from plait.frontend.values import Grid, Lineage, Num, OneShot, Range, literal
from plait.frontend.views import View
from plait.ir import Value
from plait.ops import Vector


def make_range(first: Any, second: Any = None, step: Any = 1, /) -> Range:
    start, stop = (0, first) if second is None else (first, second)
    result = Range(*map(_bound, (start, stop, step)))
    if result.step.is_constant and not result.step.data:
        raise Refusal("the step of a range must not be zero")
    emitter().check(ops.ne(result.step.data, 0), lambda: ValueError("the step of a range must not be zero"))
    return result


def _bound(value: Any) -> Num:
    """Unlike an index, one that is too large does not saturate: the range would have other items."""
    if isinstance(value, Num) and value.dtype == ops.UINT64 and not value.shape:
        value = to_element(integers.truncated(value), INDEX)
    return as_scalar_index(value, "the bound of a range")


def make_grid(*axes: Any) -> Grid:
    if len(axes) == 1 and not isinstance(axes[0], Range):
        if isinstance(axes[0], FieldRef):
            name = axes[0].name
            raise Refusal(
                "pt.grid takes extents and ranges, not a field", f"Loop over `{name}` or pt.grid({name}.shape)."
            )
        if isinstance(axes[0], tuple | list) or as_num(axes[0]).shape:
            axes = tuple(items_of(as_num(axes[0]) if isinstance(axes[0], View) else axes[0]))
    return Grid(tuple(axis if isinstance(axis, Range) else make_range(axis) for axis in axes))


def make_prange(first: Any, second: Any = None, step: Any = 1, /) -> Grid:
    return Grid((make_range(first, second, step),))


def box_of(field: FieldRef) -> Grid:
    axes = []
    for axis in range(field.ndim):
        origin, extent = field.held(axis)
        axes.append(Range(origin, typed(ops.add(origin.data, extent.data), INDEX, origin, extent), as_index(1)))
    return Grid(tuple(axes))


def length(axis: Range) -> Num:
    rounded_up = negative(floor_divide(subtract(axis.start, axis.stop), axis.step))
    return as_index(greatest(rounded_up, 0))


def reversed_range(axis: Range) -> Range:
    before = subtract(axis.start, axis.step)
    return Range(*map(as_index, (add(before, multiply(length(axis), axis.step)), before, negative(axis.step))))


def counter_bounds(axis: Range) -> tuple[Vector, Vector]:
    """Where a counter that goes up by one starts and stops."""
    return (axis.start.data, axis.stop.data) if known(axis.step.data) == 1 else (np.int64(0), length(axis).data)


def index_at(axis: Range, counter: Value) -> Num:
    start, step = known(axis.start.data), known(axis.step.data)
    index = counter if step == 1 else ops.add(axis.start.data, ops.mul(axis.step.data, counter))
    if start is not None and step is not None and start >= 0 and step > 0:
        emitter().nonnegative.add(index)
    emitter().spans[index] = emitter().value(axis.start.data), emitter().value(axis.stop.data)
    return Num.of(index, INDEX)


def coordinate(indices: list[Num]) -> Num:
    """What one name holds in a loop over these axes."""
    if len(indices) == 1:
        return indices[0]
    return replace(as_index(stacked(indices)), lineage=Lineage.COORDINATE)


def sequence_of(value: Any) -> Sequence[Any]:
    """As `items_of`, but an array's element is read only when it is asked for."""
    return walks.Unrolling(walks.walk(value)) if walks.is_walked(value) else items_of(value)


def walk_of(value: Any) -> walks.Walk:
    """Of an array, a view, another walk or a range."""
    if not isinstance(value, Range):
        return walks.walk(value)
    return walks.Walk(length(value), lambda position: as_index(add(value.start, multiply(value.step, position))))


def items_of(value: Any) -> list[Any]:
    """The items of something that is iterated when the kernel compiles."""
    match value:
        case _ if walks.is_walked(value):
            return list(sequence_of(value))
        case OneShot(is_used=True):
            raise Refusal("this iterator has already been used up", "Keep its items with list(...) or tuple(...).")
        case OneShot():
            value.is_used = True
            return list(value)
        case tuple() | list():
            overloads.forbid(value, "iter")
            return list(value)
        case Num(chosen=False):
            return lanes.elements(value)
        case Num():
            raise Refusal("cannot loop over an array that is chosen at run time", "Put a loop in each branch.")
        case Range():
            return [literal(item) for item in constant_range(value)]
        case str() | dict():
            return list(value)
        case FieldRef() if not value.buffer.type.sparse:
            value.require_whole("iterating over it")
            return items_of(box_of(value))
        case Grid():
            axes = constant(value.axes, "the range of an unrolled loop")
            limits.check_unrolling(math.prod(map(len, axes)))
            return [coordinate([*map(as_index, point)]) for point in itertools.product(*axes)]
    if isinstance(value, FieldRef):
        hint = "The cells of a sparse field can be visited only by a `for` statement."
        raise Refusal(f"cannot unroll a loop over {describe(value)}", hint)
    hint = "Loop over a field, pt.grid(...), range(...), a tuple or a vector."
    raise Refusal(f"cannot loop over {describe(value)}", hint)
