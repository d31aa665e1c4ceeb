"""Keep a total in a variable while its loop runs, if the program keeps it in a cell: `x[i] -= a[i, j] * x[j]`.

`parallelise` then sees a reduction. So this is only for totals that are free of order, in loops that may take lanes.

Assumes unrolled IR. The loop stays as it is for calls in which another access may reach that cell.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from plait.analysis.accesses import cell_of
from plait.analysis.accumulators import reducers_of
from plait.analysis.dependence import Condition, dependences, either
from plait.analysis.nests import Nest
from plait.analysis.ranges import LazyFacts
from plait.ir import Function, Op, Region, Value
from plait.ir.operations import For, Load, Loop, Parallel, Store
from plait.ops import Vector
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Cpu
from plait.passes.transforms.independence import are_independent, is_usual, may_move


class _Total(NamedTuple):
    load: Load
    store: Store
    nest: Nest
    dependent: Condition


def lift_totals(function: Function) -> Function:
    found = dict(_totals(function.body, (), function.fastmath))
    return _Lifter(found).run(function) if found else function


def _totals(region: Region, around: tuple[For | Parallel, ...], fastmath: bool) -> Iterator[tuple[Op, _Total]]:
    for op in region.ops:
        if isinstance(op, For) and (found := _total(op, around, fastmath)):
            yield op, found
        for inner in () if isinstance(op, Parallel) and op.vectorised else op.regions:
            yield from _totals(inner, (*around, op) if isinstance(op, For | Parallel) else around, fastmath)


def _total(loop: For, around: Sequence[For | Parallel], fastmath: bool) -> _Total | None:
    body, facts = loop.body, LazyFacts()
    if loop.results or loop.most < Cpu.shortest_range or body.find(Loop, Parallel) or len(body.find(Store)) != 1:
        return None
    (store,) = body.find(Store)
    is_still = (
        store in body.ops and store.is_unconditional and body.own_values().isdisjoint([store.buffer, *store.index])
    )
    if not (is_still and store.buffer.is_array and all(map(may_move, body.walk()))):
        return None
    loads = [op for op in body.find(Load) if op.buffer is store.buffer]
    own = [op for op in loads if cell_of(facts, op) == cell_of(facts, store)]
    if len(own) != 1 or own[0] not in body.ops[: body.ops.index(store)] or not own[0].is_unconditional:
        return None
    stand_in = loop.on(loop.operands)
    rest = [op for op in body.ops if op is not store and op is not own[0]]
    stand_in.regions = (Region((loop.counter, *own[0].results), rest, (store.value,)),)
    if reducers_of(stand_in, fastmath=fastmath) is None:
        return None
    nest = Nest(loop, around=around)
    found = dependences(nest, nest.references([store]), nest.references([op for op in loads if op is not own[0]]))
    dependent = either([case for each in found for case in each.possible])
    return None if is_usual(dependent) else _Total(own[0], store, nest, dependent)


class _Lifter(Rewriter):
    def __init__(self, totals: dict[Op, _Total]) -> None:
        super().__init__()
        self.totals = totals

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if op not in self.totals:
            return self.copy(op, operands)
        b, (load, store, nest, dependent), (start, stop) = self.b, self.totals[op], operands
        rest = [each for each in op.body.ops if each is not load and each is not store]

        def lifted() -> None:
            place = [self.new[at] for at in store.index]
            b.site = load.site
            first = self.copy(load, [self.buffer(load), self.new[load.mask], self.new[load.value], *place])
            body = Region((*op.body.args, *load.results), rest, (store.value,))
            b.site = op.site
            (last,) = b.count(start, stop, first, partial(self.inline, body))
            b.site = store.site
            self.copy(store, [self.buffer(store), self.new[store.mask], last, *place])

        is_long = (start < stop) & (stop - start >= Cpu.shortest_range)
        return b.when(
            is_long & are_independent(self, nest, dependent), lifted, partial(self.copy, op, operands), likely=True
        )
