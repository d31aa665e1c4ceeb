"""The counters of `while` loops: state that takes a constant step in every iteration that is not the last."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from plait.analysis.affine import split_constant
from plait.analysis.conditions import Known, implied, source_of
from plait.ir import Type, Value
from plait.ir.machine import Assume
from plait.ir.operations import While
from plait.ops import INT64


class Counter(NamedTuple):
    slot: int
    start: Value
    step: int
    is_held_back: bool
    """Whether the iteration that leaves may skip the step."""
    ends: Sequence[tuple[Value, int]]
    """After the first iteration it goes no further than any of these values plus its constant, unless a sum wraps."""


def counters_of(loop: While) -> Iterator[Counter]:
    known = implied(loop.body.results[0])
    for slot, (arg, start, following) in enumerate(zip(loop.carried, loop.state, loop.following, strict=True)):
        if arg.type == Type(INT64) and (step := _distance(following, arg, known)):
            yield Counter(slot, start, step, _distance(following, arg, {}) is None, list(_ends(arg, step, known)))


def _ends(arg: Value, step: int, known: Known) -> Iterator[tuple[Value, int]]:
    for test, holds in known.items():
        if test.op and test.op.name in ("lt", "le") and test.op.operands[0].type == arg.type:
            own, limit = test.op.operands[:: 1 if holds == (step > 0) else -1]
            gap = int((test.op.name == "lt") == holds)
            if (distance := _distance(own, arg, known)) is not None:
                yield limit, step - distance + (-gap if step > 0 else gap)


def _distance(value: Value, arg: Value, known: Known) -> int | None:
    """`value - arg`, if that is a small constant."""
    start, distance = split_constant(value, 2**31 - 1, source=partial(_source, known=known))
    return distance if start is arg else None


def _source(value: Value, known: Known) -> Value:
    while isinstance((value := source_of(value, known)).op, Assume):
        value = value.op.operands[0]
    return value
