"""Make a reduction of a scatter whose cell is the same in every iteration, as in `energy[()] += ...`.

Atomics on one address run one after another. The cell is updated once instead, after the loop.

Assumes unrolled IR.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from plait import ops
from plait.ir import Function, Op, Region, Value, types_of
from plait.ir.operations import If, Parallel, Scatter
from plait.ops import Vector
from plait.passes.core.rewrite import Rewriter


def total_scatters(function: Function) -> Function:
    return _Totaller().run(function) if any(map(_fixed_scatters, function.body.walk())) else function


def _fixed_scatters(loop: Op) -> list[Scatter]:
    if not isinstance(loop, Parallel):
        return []
    own = loop.body.own_values()
    return [
        op
        for op in _scatters(loop.body)
        if op.buffer not in own
        and all(coordinate not in own or coordinate.constant is not None for coordinate in op.index)
    ]


def _scatters(region: Region) -> Iterator[Scatter]:
    """Those that run at most once when a region does."""
    for op in region.ops:
        if isinstance(op, Scatter):
            yield op
        for branch in op.regions if isinstance(op, If) else ():
            yield from _scatters(branch)


class _Totaller(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.updates: dict[Op, Sequence[Vector]] = {}
        """For each such scatter of the loops around, what the iteration adds and whether it does."""

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if op in self.updates:
            self.updates[op] = ops.select(operands[1], operands[2], self.updates[op][0]), operands[1]
            return []
        if isinstance(op, Parallel) and (scatters := _fixed_scatters(op)):
            return self.loop(op, operands, scatters)
        scatters = [own for branch in op.regions for own in _scatters(branch) if own in self.updates]
        if not isinstance(op, If) or not scatters:
            return self.copy(op, operands)
        results = self.b.when(operands[0], *(partial(self.with_updates, scatters, branch) for branch in op.regions))
        return self.take_updates(scatters, results)

    def loop(self, op: Parallel, bounds: list[Value], scatters: Sequence[Scatter]) -> Sequence[Value]:
        b, body = self.b, op.body
        region = b.nest("loop", types_of(body.args), partial(self.with_updates, scatters, body))
        reducers = (*op.reducers, *(name for own in scatters for name in (own.reducer, "or")))
        results = b.emit("parallel", bounds, types_of(region.results), [region], **{**op.attrs, "reducers": reducers})
        results = self.take_updates(scatters, results)
        for scatter in scatters:
            b.site, (total, has_run) = scatter.site, self.updates.pop(scatter)
            self.copy(
                scatter, b.values([self.buffer(scatter), has_run, total, *(self.new[at] for at in scatter.index)])
            )
        return results

    def with_updates(self, scatters: Sequence[Scatter], region: Region, *args: Value) -> list[Vector]:
        """A region's results, and then those for some scatters."""
        for op in scatters:
            self.updates[op] = ops.identity(op.reducer, op.value.dtype), np.False_
        return [*self.inline(region, *args), *(value for op in scatters for value in self.updates[op])]

    def take_updates(self, scatters: Sequence[Scatter], results: Sequence[Value]) -> tuple[Value, ...]:
        own = len(results) - 2 * len(scatters)
        self.updates.update((op, results[own + 2 * place :][:2]) for place, op in enumerate(scatters))
        return tuple(results[:own])
