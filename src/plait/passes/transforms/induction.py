"""Find the counters of `while` loops, bound them, and make them independent of the loop's exits.

After `if found: break`, the step `k += 1` depends on `found`. It would differ between lanes, and `x[k]` be a gather,
although all the lanes that go round again have taken it. So such a loop gets a second counter that always steps, and
the first is kept only as a result.

Assumes unrolled IR.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from plait.analysis.affine import split_constant
from plait.analysis.conditions import Known, implied, source_of
from plait.analysis.ranges import Facts, Interval, LazyFacts, limits
from plait.ir import Function, Op, Region, Type, Value
from plait.ir.operations import While
from plait.ops import INT64, Vector
from plait.passes.core.rewrite import Rewriter


class _Counter(NamedTuple):
    slot: int
    step: int
    is_held_back: bool
    """Whether the iteration that leaves may skip the step."""
    interval: Interval


def simplify_induction(function: Function) -> Function:
    loops = [op for op in function.body.walk() if isinstance(op, While)]
    if not loops:
        return function
    facts = LazyFacts()
    found: dict[Op, list[_Counter]] = {loop: counters for loop in loops if (counters := list(_counters(facts, loop)))}
    return _Induction(found).run(function) if found else function


def _counters(facts: Facts, loop: While) -> Iterator[_Counter]:
    """Those of which there is something to gain."""
    (body,) = loop.regions
    known = implied(body.results[0])
    for slot, (arg, start, following) in enumerate(zip(loop.carried, loop.state, loop.following, strict=True)):
        if arg.type == Type(INT64) and (step := _distance(following, arg, known)):
            is_held_back = _distance(following, arg, {}) is None
            interval = _bounds(facts, arg, facts.interval(start), step, known)
            if is_held_back or interval != limits(INT64):
                yield _Counter(slot, step, is_held_back, interval)


def _distance(value: Value, arg: Value, known: Known) -> int | None:
    """`value - arg`, if that is a small constant."""
    start, distance = split_constant(value, 2**31 - 1, source=partial(source_of, known=known))
    return distance if start is arg else None


def _bounds(facts: Facts, arg: Value, start: Interval, step: int, known: Known) -> Interval:
    """An interval that holds a counter's start and, if it holds the counter, its next value too."""
    for test, holds in known.items():
        if not (test.op and test.op.name in ("lt", "le") and test.op.operands[0].type == arg.type):
            continue
        lesser, greater = test.op.operands[:: 1 if holds else -1]
        gap = int((test.op.name == "lt") == holds)
        if (distance := _distance(lesser if step > 0 else greater, arg, known)) is None:
            continue
        if step > 0:
            low, high = start.low, max(start.high, facts.interval(greater).high - gap - distance + step)
        else:
            low, high = min(start.low, facts.interval(lesser).low + gap - distance + step), start.high
        if Interval(low + min(step, distance, 0), high + max(step, distance, 0)).within(limits(INT64)):
            return Interval(low, high)
    return limits(INT64)


class _Induction(Rewriter):
    def __init__(self, counters: dict[Op, list[_Counter]]) -> None:
        super().__init__()
        self.counters = counters

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if op not in self.counters:
            return self.copy(op, operands)
        (body,), (runs, *state) = op.regions, operands
        held = [counter for counter in self.counters[op] if counter.is_held_back]

        def iteration(*values: Value) -> list[Value]:
            args = list(values[: len(state)])
            for counter, free in zip(held, values[len(state) :], strict=True):
                args[counter.slot] = free
            for counter in self.counters[op]:
                args[counter.slot] = self.b.assume(args[counter.slot], *counter.interval)
            _, *results = self.inline(body, *args)
            stepped = {body.results[1 + counter.slot]: args[counter.slot] + counter.step for counter in held}
            return [self.test(body, stepped), *results, *(args[counter.slot] + counter.step for counter in held)]

        return self.b.repeat(runs, [*state, *(state[counter.slot] for counter in held)], iteration)[: len(state)]

    def test(self, body: Region, stepped: dict[Value, Value]) -> Value:
        """Whether to go round again, from the free counters. Where they differ from the others, an exit says no."""
        changed = dict(stepped)
        for op in body.ops:
            if op.is_pure and op.results[0] not in changed and any(value in changed for value in op.operands):
                operands = [changed.get(value, self.new[value]) for value in op.operands]
                changed.update(zip(op.results, self.copy(op, operands), strict=True))
        return changed.get(body.results[0], self.new[body.results[0]])
