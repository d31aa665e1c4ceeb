"""Reverse a parallel loop as a parallel loop. Each iteration computes its own values again, and then their adjoints."""

from collections.abc import Callable

import numpy as np

from plait import ops
from plait.ir import Op, Region, Value, types_of
from plait.ir.operations import For, If, Load, Loop, Parallel, Rule
from plait.ops import FLOAT64, INT64, Vector
from plait.passes.core.identities import splat_of
from plait.passes.derivatives import mirrors
from plait.passes.derivatives.editing import (
    Copier,
    add_reduction,
    export,
    homes_in,
    inserting,
    outer_values,
    substitute,
)
from plait.passes.derivatives.hazards import Hazards, families_in
from plait.passes.derivatives.loops import count_iterations
from plait.passes.derivatives.saving import Cache, Saver
from plait.passes.derivatives.sweep import Scope, Sweep
from plait.passes.derivatives.tapes import Lanes
from plait.passes.derivatives.updates import settle


def reverse_parallel(sweep: Sweep, loop: Parallel) -> None:
    b, context = sweep.b, sweep.context
    totals = sweep.take(loop.results)
    body = (copier := Copier(b)).region(loop.body)
    context.note_copies(copier)
    _prove_own_cells(loop, body)
    saver, inner = (
        Saver(sweep, loop, body, copier),
        Sweep(context, Hazards(body, families_in(body)), sweep.reversals, sweep),
    )
    inner.cached = saver.cached
    if not (sweep.outer or loop.sparse or body.find(Parallel, Rule)):
        originals = {new: old for old, new in copier.ops.items()}
        inner.lanes = Lanes(b, lambda copy: sweep.primal(_most_iterations(sweep, loop, originals[copy])))

    scope = Scope(body, b.region(), loop=loop)
    with b.inside(scope.reverse):
        seeds = [
            (term, _SHARES[loop.reducers[slot]](sweep, loop, slot, body, g))
            for slot, (term, g) in enumerate(zip(body.results, totals, strict=True))
            if g is not None
        ]
    adjoints = inner.reverse(scope, seeds)
    reverse = Region(body.args, body.ops + scope.reverse.ops, tuple(adjoints.values()))
    saver.finish(reverse)
    if not (reverse.ops or reverse.results):
        return
    substitute(reverse, {value: sweep.primal(value) for value in outer_values(reverse)})
    bounds, reducers = [*map(sweep.primal, loop.bounds)], ("add",) * len(adjoints)
    b.site = loop.site
    with b.inside(Region(())):
        b.emit("parallel", bounds, types_of(reverse.results), [reverse], field=loop.field, reducers=reducers)
        reversed_loop = b.last
    assert isinstance(reversed_loop, Parallel)
    sums = b.append(reversed_loop) if sweep.outer else settle(context, reversed_loop, context.depth, inner.lanes)
    sweep.add_totals(dict(zip(adjoints, sums, strict=True)))


def _prove_own_cells(loop: Parallel, body: Region) -> None:
    """A read of the cell that the loop visits is inside its field, whatever the boundary."""
    for op in body.find(Load):
        if op.buffer is loop.field and all(splat_of(at) is own for at, own in zip(op.index, body.args, strict=False)):
            op.set_attributes({**op.attrs, "proved": op.proved.union(range(loop.rank))})


def _most_iterations(sweep: Sweep, outer: Parallel, loop: Op) -> Value:
    """Have the forward sweep measure a loop in its body, which only branches may lie around."""
    assert isinstance(loop, Loop)
    b, homes = sweep.b, homes_in(outer.body)
    if isinstance(loop, For) and outer.body.own_values().isdisjoint(loop.operands[:2]):
        with sweep.beside(outer):
            return b.value(loop.stop - loop.start)
    region, branch = homes[loop]
    with inserting(b, region, region.ops.index(loop)):
        _, trips = count_iterations(b, loop)
    while isinstance(branch, If):
        trips = export(b, branch, region, trips)
        region, branch = homes[branch]
    sweep.claim([most := add_reduction(b, outer, "maximum", trips)])
    return most


def _of_sum(sweep: Sweep, loop: Parallel, slot: int, body: Region, g: Value) -> Vector:
    return g


def _of_product(sweep: Sweep, loop: Parallel, slot: int, body: Region, g: Value) -> Vector:
    """The product of the other terms, from that of all but the zeros."""
    b = sweep.b
    with b.inside(loop.body):
        is_zero = ops.eq(term := ops.cast(loop.body.results[slot], to=FLOAT64), 0)
        count = add_reduction(b, loop, "add", ops.cast(is_zero, to=INT64))
        product = add_reduction(b, loop, "mul", ops.select(is_zero, 1, term))
    sweep.claim([count, product])
    is_zero = ops.eq(term := ops.cast(body.results[slot], to=FLOAT64), 0)
    others = ops.select(ops.eq(count, ops.cast(is_zero, to=INT64)), product / ops.select(is_zero, 1, term), 0)
    return ops.scaled(g, ops.cast(others, to=g.dtype))


def _of_extreme(sweep: Sweep, loop: Parallel, slot: int, body: Region, g: Value) -> Vector:
    """All goes to the first iteration that has the extreme."""
    b, total = sweep.b, loop.results[slot]
    with sweep.beside(loop):
        cache = Cache(sweep.context, loop, [total.type])
    with b.inside(loop.body):
        cache.cells(0, cache.position(loop.body.args)).store(b, loop.body.results[slot], is_saving=True)

    def number_if_extreme(*at: Value) -> list[Vector]:
        term = cache.cells(0, cache.position(at)).load(b)
        return [ops.select(ops.eq(term, total) | ops.ne(term, term), cache.number(at), np.iinfo(INT64).max)]

    with sweep.beside(loop, after=True):
        (first,) = mirrors.parallel(
            b, loop.starts, loop.stops, number_if_extreme, field=loop.field, reducers=("minimum",)
        )
    return ops.select(ops.eq(first, cache.number(body.args)), g, 0)


_SHARES: dict[str, Callable[[Sweep, Parallel, int, Region, Value], Vector]] = {
    "add": _of_sum,
    "mul": _of_product,
    "minimum": _of_extreme,
    "maximum": _of_extreme,
}
"""For each reducer, an iteration's share of the total's adjoint."""
