"""The positions that a slice names along one axis of a view, and the indices that count from its end.

A slice of constant length is never cut short, so that it can be a vector. Any other is clipped as in NumPy.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from plait import ops
from plait.frontend.conversion import as_index, as_scalar_index, constant_int, constant_slice
from plait.frontend.diagnostics import Refusal
from plait.frontend.emitter import emitter, known
from plait.frontend.promotion import INDEX
from plait.frontend.values import NOTHING, Depends, Num, together
from plait.frontend.views import ONE, View, index_of
from plait.ops import Vector


class Run(NamedTuple):
    first: Vector
    step: Vector
    length: Num
    pins: Depends = NOTHING
    """What to compile in for the length to be constant."""
    unchecked: tuple[Vector, ...] = ()
    """Positions that must be inside the axis, which only an access to them has yet to check."""


def is_from_end(index: Vector) -> bool:
    """Whether an index is written as a negative one: `-1`, `-k` and `-1 - i` are, but `i - 1` is not."""
    if (folded := known(index)) is not None:
        return bool(folded < 0)
    if (op := index.op) is None:
        return False
    match op.name:
        case "neg" | "not":
            return True
        case "sub":
            return op.operands[0].constant == 0 or is_from_end(op.operands[0])
        case "add":
            return all(map(is_from_end, op.operands))
        case "mul":
            return is_from_end(op.operands[0]) != is_from_end(op.operands[1])
    return op.name == "cast" and op.operands[0].dtype.kind == "i" and is_from_end(op.operands[0])


def from_start(index: Vector, extent: Vector) -> Vector:
    """Count such an index from the start. Unless it is surely negative that takes a test, since `-k` may be 0."""
    if known(index) is not None or (index.op.name == "sub" and _is_below_zero(*index.op.operands)):
        return ops.add(extent, index)
    return ops.select(ops.lt(index, 0), ops.add(extent, index), index)


def _is_below_zero(minuend: Vector, subtrahend: Vector) -> bool:
    return (folded := known(minuend)) is not None and bool(folded < 0) and emitter().is_nonnegative(subtrahend)


def of_coordinates(view: View, number: int, entry: slice) -> Run:
    """Of a whole field, whose boundary decides what lies outside."""
    (start, stop, step), origin, extent = _parts(entry), view.corner[number], view.extent(number)
    first, last = _whole(origin.data, ops.add(origin.data, extent.data), step)
    first, last = start.data if start else first, stop.data if stop else last
    if (distance := _distance(first, last, step)) is None:
        whole = () if start and stop else (view.field.origin(number), extent)
        pins = together(*(part.depends for part in (start, stop, step, *whole) if part))
        return Run(first, step.data, Num.of(_count(first, last, step), INDEX, pins), pins)
    if distance * step.data < 0:
        hint = f"A field's indices never count from its end: write {view.name}.shape[{number}] - 1."
        raise Refusal(f"this slice of `{view.name}` ends before it starts", hint)
    return Run(first, step.data, as_index(len(range(0, distance, int(step.data)))))


def of_positions(view: View, number: int, entry: slice) -> Run:
    """Of an array, a view or a cell."""
    (start, stop, step), extent = _parts(entry), view.extent(number)
    given = [part for part in (start, stop, step) if part]
    if view.is_element and extent.is_constant and all(part.depends is not None for part in given):
        run = range(int(extent.data))[constant_slice(entry)]  # a cell is sliced like any vector
        return Run(np.int64(run.start), step.data, as_index(len(run)))
    first, last = _whole(np.int64(0), extent.data, step)
    first, last = _bound(start, first, extent), _bound(stop, last, extent)
    lower, upper = (start, stop) if _is_forward(step) else (stop, start)
    is_relative = [bool(lower and is_from_end(lower.data)), not upper or is_from_end(upper.data)]
    distance = _distance(first, last, step) if is_relative[0] == is_relative[1] else None
    if count := distance and len(range(0, distance, int(step.data))):
        ends = first, ops.add(first, (count - 1) * step.data)
        if view.is_checked_by_access(number):
            return Run(first, step.data, as_index(count), NOTHING, ends)
        for end in ends:
            view.check(end, extent.data)
        return Run(first, step.data, as_index(count))
    for bound in (start, stop):
        if bound and not is_from_end(bound.data) and not emitter().is_nonnegative(bound.data):
            emitter().check_value(ops.le(0, bound.data), partial(_negative_bound, view.name), bound.data)
    # A bound is left alone where the slice would be empty anyway, so that the view's corner stays affine.
    shift = 0 if _is_forward(step) else -1
    low, high = (first, last) if _is_forward(step) else (last, first)
    low = ops.maximum(low, shift) if is_relative[0] else low
    if upper and not (is_relative[1] and known(upper.data) is not None):
        high = ops.minimum(high, ops.add(extent.data, shift))
    first, last = (low, high) if _is_forward(step) else (high, low)
    pins = together(*(part.depends for part in given))
    length = Num.of(_count(first, last, step), INDEX, together(pins, extent.depends))
    return Run(first, step.data, length, pins)


def _negative_bound(name: str, bound: int) -> Exception:
    return IndexError(f"a slice of `{name}` has the bound {bound}; write -k to count from the end")


def _parts(entry: slice) -> tuple[Num | None, Num | None, Num]:
    """The step is a constant, or else comes from data and is positive."""
    start, stop = (end and as_scalar_index(end, "the bound of a slice") for end in (entry.start, entry.stop))
    step = ONE if entry.step is None else as_scalar_index(entry.step, "the step of a slice")
    if step.depends is None:
        emitter().check_value(ops.lt(0, step.data), lambda: ValueError("a computed step of a slice must be positive"))
    elif not constant_int(step, "the step of a slice"):
        raise Refusal("the step of a slice must not be zero")
    return start, stop, step


def _is_forward(step: Num) -> bool:
    return not step.is_constant or bool(step.data > 0)


def _whole(low: Vector, high: Vector, step: Num) -> tuple[Vector, Vector]:
    return (low, high) if _is_forward(step) else (ops.sub(high, 1), ops.sub(low, 1))


def _bound(given: Num | None, default: Vector, extent: Num) -> Vector:
    if given is None:
        return default
    return from_start(given.data, extent.data) if is_from_end(given.data) else given.data


def _distance(first: Vector, last: Vector, step: Num) -> int | None:
    """From the one bound to the other, if that and the step are constant."""
    numbering, (first, last) = emitter().numbering, emitter().values([first, last])
    form = numbering.form(numbering.of(last) - numbering.of(first))
    return form.constant if form.is_number and step.is_constant else None


def _count(first: Vector, last: Vector, step: Num) -> Vector:
    low, high, stride = (first, last, step.data) if _is_forward(step) else (last, first, -step.data)
    span = ops.sub(ops.maximum(high, low), low)
    return index_of(span if known(stride) == 1 else ops.add(ops.floordiv(ops.sub(span, 1), stride), 1)).data
