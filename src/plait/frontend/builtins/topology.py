"""The methods of a field that ask and change which of its cells are active."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

import numpy as np

from plait import ops
from plait.algorithms import fields
from plait.frontend.conversion import as_scalar_index, constant_int, stored
from plait.frontend.diagnostics import Refusal, counted
from plait.frontend.emitter import emitter
from plait.frontend.fieldref import FieldRef
from plait.frontend.guards import Path
from plait.frontend.places import place, spliced
from plait.frontend.promotion import INDEX, WEAK_BOOL
from plait.frontend.values import Host, Num
from plait.ir import Type, Value


@contextmanager
def _refusing(field: FieldRef, method: str) -> Iterator[None]:
    """What a field's type rules out is a compile error here."""
    try:
        yield
    except (TypeError, ValueError) as error:
        reason, _, advice = str(error).partition("; ")
        raise Refusal(f"cannot call {field.name}.{method}(): {reason}", f"{advice[:1].upper()}{advice[1:]}.") from None


def _coordinate(field: FieldRef, p: Any, count: int, what: str) -> list[Num]:
    entries = spliced(tuple(p) if isinstance(p, list) else p)
    if len(entries) != count or not all(isinstance(entry, Num) for entry in entries):
        hint = "Pass it as one argument: an integer, a tuple or an integer vector."
        raise Refusal(f"{what} of `{field.name}` is {counted(count, 'integer', 'integers')}", hint)
    return entries


def _emit(name: str, field: FieldRef, index: Sequence[Num], *types: Type, **attrs: Any) -> tuple[Value, ...]:
    return emitter().emit(name, [field.buffer, *(at.data for at in index)], types, (), label=field.name, **attrs)


def _at_level(name: str, field: FieldRef, p: Any, level: Any, *types: Type) -> tuple[Value, ...]:
    if level is not None and (chosen := as_scalar_index(level, "a level")).depends is None and field.buffer.type.gates:
        return _at_any_level(name, field, p, emitter().value(chosen.data), *types)
    type, number = field.buffer.type, None if level is None else constant_int(level, "a level")
    if number is not None and number < 0:
        raise Refusal(f"there is no level {number}", "Levels count from 0, just below the root.")
    with _refusing(field, name):
        (type.closable_gate if name == "deactivate" else type.gate)(number)
    index = _coordinate(field, p, field.ndim, "a coordinate")
    return _emit(name, field, index, *types, level=number) if index else emitter().values([True] * len(types))


def _at_any_level(name: str, field: FieldRef, p: Any, level: Value, *types: Type) -> tuple[Value, ...]:
    """A level that is computed at run time: one branch for each that the tree has."""
    levels = tuple(n for n, gate in enumerate(field.buffer.type.gates) if gate.is_own or name != "deactivate")
    index, is_chosen = _coordinate(field, p, field.ndim, "a coordinate"), [ops.eq(level, number) for number in levels]
    emitter().check(reduce(ops.or_, is_chosen), partial(_no_such_level, field.name, name, levels), level)

    def among(place: int) -> tuple[Value, ...]:
        emit = partial(_emit, name, field, index, *types, level=levels[place])
        return emit() if place == len(levels) - 1 else emitter().when(is_chosen[place], emit, partial(among, place + 1))

    return among(0)


def _no_such_level(field: str, method: str, levels: Sequence[int], level: int) -> Exception:
    return ValueError(f"{field}.{method}() cannot take level {level}; give one of: {', '.join(map(str, levels))}")


def _first_cell(field: FieldRef, method: str, prefix: Any) -> tuple[list[Num], int]:
    """The coordinate at which a list starts, and its axis."""
    with _refusing(field, method):
        axis = field.buffer.type.list_gate().axis
    index = _coordinate(field, prefix, field.ndim - 1, "the prefix of a list")
    return [*index[:axis], field.origin(axis), *index[axis:]], axis


def _is_active(self: FieldRef, p: Any, level: Any = None) -> Num:
    return Num.of(_at_level("is_active", self, p, level, Type(ops.BOOL))[0], WEAK_BOOL)


def _activate(self: FieldRef, p: Any, level: Any = None) -> None:
    _at_level("activate", self, p, level)


def _deactivate(self: FieldRef, p: Any, level: Any = None) -> None:
    _at_level("deactivate", self, p, level)


def _length(self: FieldRef, prefix: Any = ()) -> Num:
    return Num.of(_emit("length", self, _first_cell(self, "length", prefix)[0], Type(ops.INT64))[0], INDEX)


def _append(self: FieldRef, prefix: Any, value: Any) -> Num:
    index, axis = _first_cell(self, "append", prefix)
    cell = stored(value, self.dtype, self.cell, self.name)
    index[axis] = Num.of(_emit("append", self, index, Type(ops.INT64))[0], INDEX)
    ops.store(self, place(self, tuple(index)).elements()[0], True, cell)
    return index[axis]


def _in_serial_code(field: FieldRef, method: str) -> None:
    if emitter().parallel_loops:
        raise Refusal(f"cannot call {field.name}.{method}() in a parallel loop", "Call it before or after the loop.")


def _fill(self: FieldRef, value: Any, *, apply: Callable[..., Any]) -> None:
    cell = Num(stored(value, self.dtype, self.cell, self.name))
    apply(Host(fields.fill, Path.fixed(fields.fill)), self, cell)


def _clear(self: FieldRef, *, apply: Callable[..., Any]) -> None:
    _in_serial_code(self, "clear")
    type = self.buffer.type
    if type.sparse:
        _emit("clear", self, [])
    else:
        background = np.frombuffer(type.background or bytes(math.prod(type.cell) * type.dtype.itemsize), type.dtype)
        _fill(self, Num(background.reshape(type.cell)[()]), apply=apply)


def _dilate(self: FieldRef, cells: Any = 1) -> None:
    _in_serial_code(self, "dilate")
    count = as_scalar_index(cells, "the number of cells")
    emitter().check(
        ops.le(0, count.data), lambda n: ValueError(f"cannot dilate by {n} cells; give 0 or more"), count.data
    )
    if self.buffer.type.sparse:
        _emit("dilate", self, [count])


OF_FIELDS: dict[str, Callable[..., Any]] = {"fill": _fill, "clear": _clear, "dilate": _dilate}
"""Those that an array lacks, or has with another meaning."""

METHODS: dict[str, Callable[..., Any]] = {
    "is_active": _is_active,
    "activate": _activate,
    "deactivate": _deactivate,
    "length": _length,
    "append": _append,
}
