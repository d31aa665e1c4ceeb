"""Find the counters of `while` loops, bound them, and make them independent of the loop's exits.

After `if found: break`, the step `k += 1` depends on `found`. It would differ between lanes, and `x[k]` be a gather,
although all the lanes that go round again have taken it. So such a loop gets a second counter that always steps, and
the first is kept only as a result.

Assumes unrolled IR.
"""

from collections.abc import Iterator, Sequence

from plait.analysis.induction import Counter, counters_of
from plait.analysis.ranges import Facts, Interval, LazyFacts, limits
from plait.ir import Function, Op, Region, Value
from plait.ir.operations import While
from plait.ops import INT64, Vector
from plait.passes.core.rewrite import Rewriter

_Bounded = tuple[Counter, Interval]


def simplify_induction(function: Function) -> Function:
    if not (loops := function.body.find(While)):
        return function
    facts = LazyFacts()
    found: dict[Op, list[_Bounded]] = {loop: counters for loop in loops if (counters := list(_gainful(facts, loop)))}
    return _Induction(found).run(function) if found else function


def _gainful(facts: Facts, loop: While) -> Iterator[_Bounded]:
    for counter in counters_of(loop):
        if (interval := _bounds(facts, counter)) != limits(INT64) or counter.is_held_back:
            yield counter, interval


def _bounds(facts: Facts, counter: Counter) -> Interval:
    """An interval that holds a counter's start and, if it holds the counter, its next value too."""
    start, step = facts.interval(counter.start), counter.step
    for limit, shift in counter.ends:
        if step > 0:
            low, high = start.low, max(start.high, facts.interval(limit).high + shift)
        else:
            low, high = min(start.low, facts.interval(limit).low + shift), start.high
        # Neither the step nor the sum in the test may wrap.
        tested = (step - shift - 1, step - shift) if step > 0 else (step - shift, step - shift + 1)
        if Interval(low + min(step, *tested, 0), high + max(step, *tested, 0)).within(limits(INT64)):
            return Interval(low, high)
    return limits(INT64)


class _Induction(Rewriter):
    def __init__(self, counters: dict[Op, list[_Bounded]]) -> None:
        super().__init__()
        self.counters = counters

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if op not in self.counters:
            return self.copy(op, operands)
        (body,), (runs, *state) = op.regions, operands
        held = [counter for counter, _ in self.counters[op] if counter.is_held_back]

        def iteration(*values: Value) -> list[Value]:
            args = list(values[: len(state)])
            for counter, free in zip(held, values[len(state) :], strict=True):
                args[counter.slot] = free
            for counter, interval in self.counters[op]:
                args[counter.slot] = self.b.assume(args[counter.slot], *interval)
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
