"""Share a search for the best item among threads and lanes: `if x[i] < best: best, where = x[i], i`.

Only the last improvement shows in the result. So each chunk of the loop finds its best alone, which is a reduction, and
the loop as it was written then runs over just the first chunk that has the best of all.

Assumes unrolled IR.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from plait import ops
from plait.analysis.conditions import source_of
from plait.analysis.divergence import varying_values
from plait.ir import Buffer, Function, Op, Region, Value
from plait.ir.operations import For, Load, Parallel
from plait.ops import Vector
from plait.passes.core.buffers import allocate, load, store, view
from plait.passes.core.options import Report
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Cpu
from plait.passes.schedule.plan import LOOP_LIMIT
from plait.passes.transforms.independence import may_move


class _Search(NamedTuple):
    slot: int
    """That of the best so far."""
    test: Op
    """Whether an item is better."""
    place: int
    """Of the item among the test's operands: 0 in a search for the least."""


def share_searches(function: Function, report: Report) -> Function:
    found = dict(_searches(function.body))
    return _Sharer(found, report).run(function) if found else function


def _searches(region: Region) -> Iterator[tuple[Op, _Search]]:
    for op in region.ops:
        if isinstance(op, For) and len(op.results) > 1 and op.most >= Cpu.shortest_search and (found := _search(op)):
            yield op, found
        for inner in () if isinstance(op, Parallel) else op.regions:
            yield from _searches(inner)


def _search(loop: For) -> _Search | None:
    body, every = loop.body, list(loop.body.walk())
    if any(
        op.writes or isinstance(op, Parallel) or not may_move(op) or any(x.shape for x in op.operands) for op in every
    ):
        return None
    from_state = varying_values(body, loop.carried)
    test = next((op for op in body.ops if not from_state.isdisjoint(op.results)), None)
    if test is None or test.name != "lt":
        return None
    later = Region((), body.ops[body.ops.index(test) :])
    kept, taken = (
        [source_of(value, {test.results[0]: outcome}) for value in loop.following] for outcome in (False, True)
    )
    if any(op.has_effect or isinstance(op, Load) for op in later.walk()) or not from_state.isdisjoint(taken):
        return None
    if not all(old is arg for old, arg in zip(kept, loop.carried, strict=True)):
        return None
    choices = (_Search(slot, test, place) for slot in range(len(taken)) for place in (0, 1))
    pair = test.operands
    return next(
        (c for c in choices if pair[c.place] is taken[c.slot] and pair[1 - c.place] is loop.carried[c.slot]), None
    )


class _Sharer(Rewriter):
    def __init__(self, searches: dict[Op, _Search], report: Report) -> None:
        super().__init__()
        self.searches, self.report = searches, report

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if op not in self.searches:
            return self.copy(op, operands)
        self.report.add(op.site, f"a search: from {Cpu.shortest_search} items on, chunks of it run in parallel")
        b, (start, stop, *state) = self.b, operands
        is_long = (start >= -LOOP_LIMIT) & (stop <= LOOP_LIMIT) & (start < stop) & (stop - start >= Cpu.shortest_search)
        narrowed = partial(self.best_chunk, op, start, stop, state[self.searches[op].slot])
        return self.copy(op, [*b.when(is_long, narrowed, lambda: [start, stop], likely=False), *state])

    def best_chunk(self, loop: Op, start: Value, stop: Value, initial: Value) -> Sequence[Value]:
        b, (_, test, place) = self.b, self.searches[loop]
        size = ops.maximum(-((start - stop) // Cpu.search_chunks), Cpu.shortest_search // 4)
        count = -((start - stop) // size)
        earlier = Region(loop.body.args[:1], loop.body.ops[: loop.body.ops.index(test)], (test.operands[place],))

        def chunk(number: Value) -> list[Value]:
            return [start + number * size, ops.minimum(start + (number + 1) * size, stop)]

        def improved(item: Value, best: Value, *choices: tuple[Value, Value]) -> list[Vector]:
            is_better = ops.lt(best, item) if place else ops.lt(item, best)
            return [ops.select(is_better, *pair) for pair in ((item, best), *choices)]

        def run(memory: Buffer) -> Sequence[Value]:
            bests = view(b, memory, initial.dtype, [1])

            def search(number: Value) -> None:
                first, last = chunk(number)
                (best,) = b.count(first, last, [initial], lambda at, best: improved(self.inline(earlier, at)[0], best))
                store(b, bests, [number], best)

            b.parallel([0], [count], search, vectorised=False)
            state = [initial, b.value(0)]
            return chunk(b.count(0, count, state, lambda k, best, at: improved(load(b, bests, [k]), best, (k, at)))[1])

        return allocate(b, Cpu.search_chunks * initial.dtype.itemsize, run)
