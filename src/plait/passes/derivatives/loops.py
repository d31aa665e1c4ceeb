"""Reverse a serial loop. Its iterations run from the last to the first, each with what the forward one has saved.

A loop that only sums saves nothing, and keeps its direction.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from plait import ops
from plait.ir import Buffer, Builder, Type, Value, types_of
from plait.ir.operations import For, Loop
from plait.ops import BOOL, INT64, Vector
from plait.passes.derivatives.checkpoints import Checkpoints
from plait.passes.derivatives.editing import add_state, inserting, placeholder, substitute, zeros
from plait.passes.derivatives.sweep import Scope, Sweep
from plait.passes.derivatives.tapes import Record, new_stack


class Reader(NamedTuple):
    """How the reverse loop comes by the saved values."""

    starts: Sequence[Vector]
    """Of a state of its own."""
    read: Callable[..., tuple[Sequence[Value], Sequence[Value]]]
    """From an iteration's number and the state, its values and the next state."""


def reverse_loop(sweep: Sweep, loop: Loop) -> None:
    b, active = sweep.b, sweep.context.active
    slots = zip(loop.state, loop.carried, loop.following, loop.results, strict=True)
    state, carried, following, results = _columns(
        [slot for slot in slots if not isinstance(slot[0], Buffer) and not active.isdisjoint(slot[1::2])]
    )
    starts = sweep.take_or_zeros(results)
    saved: dict[Value, Value] = {}
    reverse, counter = b.region(*types_of(results)), placeholder(b, Type(INT64))
    scope = Scope(loop.body, reverse, lambda value: saved.setdefault(value, placeholder(b, value.type)), loop)
    scope.is_recording = placeholder(b, Type(BOOL))
    scope.primals = {loop.counter: counter} if isinstance(loop, For) else {}
    adjoints = sweep.reverse(scope, [*zip(following, reverse.args, strict=True)])
    with b.inside(reverse):
        nexts = b.values([adjoints.pop(value, zeros(value.type)) for value in carried])
        totals = [placeholder(b, _wide(value.type)) for value in adjoints]
        sums = [
            total + ops.cast(adjoint, to=total.dtype) for total, adjoint in zip(totals, adjoints.values(), strict=True)
        ]
    finals = dict(zip(reverse.args, b.values(starts), strict=True))
    changing = {arg: value for arg, value in zip(reverse.args, nexts, strict=True) if value is not arg}
    reverse.results = (*changing.values(), *sums)
    substitute(reverse, {arg: start for arg, start in finals.items() if arg not in changing})
    reverse.args = (*changing, *totals)

    is_ordered = bool(saved or changing) or sweep.writes_actively(loop)
    firsts = [*(finals[arg] for arg in changing), *(zeros(total.type) for total in totals)]
    lasts = _emit(sweep, scope, saved, counter, firsts, is_ordered=is_ordered)
    finals.update(zip(changing, lasts, strict=False))
    for value, adjoint in zip(state, finals.values(), strict=True):
        sweep.add(value, adjoint)
    found = zip(adjoints, lasts[len(changing) :], strict=True)
    sweep.add_totals({value: b.value(ops.cast(total, to=value.dtype)) for value, total in found})


def _wide(type: Type) -> Type:
    """A running sum of 16-bit floats would soon stop growing."""
    return type._replace(dtype=ops.FLOAT32) if type.dtype.itemsize < 4 else type


def _columns(rows: Sequence[Sequence[Value]]) -> list[list[Value]]:
    return [[row[column] for row in rows] for column in range(4)]


def _emit(
    sweep: Sweep, scope: Scope, saved: dict[Value, Value], counter: Value, state: Sequence[Vector], *, is_ordered: bool
) -> Sequence[Value]:
    """The reverse loop, whose body so far has only the adjoints as its arguments. Gives their last values."""
    b, loop, reverse = sweep.b, scope.loop, scope.reverse
    assert isinstance(loop, Loop)
    if isinstance(loop, For) and not is_ordered:
        reverse.args = (counter, *reverse.args)
        bounds = [*map(sweep.primal, loop.operands[:2])]
        return b.emit("for", [*bounds, *state], types_of(reverse.results), [reverse])
    is_outermost = all(each.is_recording is None for each in sweep.scopes)
    may_checkpoint = saved and not sweep.outer and not sweep.context.depth
    checkpoints = Checkpoints(sweep, scope, saved) if may_checkpoint else None
    with sweep.beside(loop):
        number, trips = count_iterations(b, loop)
    sweep.claim(loop.results)
    if checkpoints:
        reader = Reader(*checkpoints.record(number, trips))
    elif not saved:
        reader = Reader((), lambda _: ((), ()))
    elif sweep.lanes and is_outermost and not any(isinstance(value, Buffer) for value in saved):
        reader = _in_lanes(sweep, loop, [*saved], number)
    else:
        reader = _on_stack(sweep, loop, [*saved], trips)
    trips, step = sweep.primal(trips), placeholder(b, Type(INT64))
    own = [sweep.context.note_alias(placeholder(b, start.type), start) for start in b.values(reader.starts)]
    with inserting(b, reverse, 0):
        values, following = reader.read(number := trips - 1 - step, *own)
        index = sweep.primal(loop.start) + number if isinstance(loop, For) else number
    substitute(reverse, {counter: index, **dict(zip(saved.values(), values, strict=True))})
    reverse.args, reverse.results = (step, *reverse.args, *own), (*reverse.results, *following)
    return b.emit("for", [0, trips, *state, *reader.starts], types_of(reverse.results), [reverse])[: len(state)]


def count_iterations(b: Builder, loop: Loop) -> tuple[Value, Value]:
    """The number of the iteration under way, and how many there have been in the end. Emits what goes before it."""
    if isinstance(loop, For):
        with inserting(b, loop.body, 0):
            number = loop.counter - loop.start
        return number, ops.maximum(loop.stop - loop.start, 0)
    number, trips = add_state(b, loop, b.value(0))
    with b.inside(loop.body):
        loop.body.results += (number + 1,)
    return number, trips


def _in_lanes(sweep: Sweep, loop: Loop, values: Sequence[Value], number: Value) -> Reader:
    assert sweep.lanes
    b, row = sweep.b, sweep.lanes.tape(loop, types_of(values))
    with b.inside(loop.body):
        for cells, value in zip(row(number), values, strict=True):
            cells.store(b, value)
    return Reader((), lambda number: ([cells.load(b) for cells in row(number)], ()))


def _on_stack(sweep: Sweep, loop: Loop, values: Sequence[Value], trips: Value) -> Reader:
    b, context, is_counted = sweep.b, sweep.context, isinstance(loop, For)
    record = Record(context, values)
    with sweep.beside(loop):
        empty, bottom = new_stack(context, record.width * (trips if is_counted else 16)), b.value(0)
    (stack, full), (top, height) = add_state(b, loop, empty), add_state(b, loop, bottom)
    with b.inside(loop.body):
        loop.body.results += tuple(record.push(context.note_alias(stack, empty), top, values, fits=is_counted))
    sweep.claim([context.note_alias(full, empty), height])
    tape = sweep.primal(full)

    def read(_: Value, top: Value) -> tuple[Sequence[Value], Sequence[Value]]:
        popped, lower = record.pop(tape, top)
        return popped, [lower]

    return Reader([sweep.primal(height)], read)
