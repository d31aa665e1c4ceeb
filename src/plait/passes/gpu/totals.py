"""Make a reduction of a scatter whose cell is the same in every iteration, as in `energy[()] += ...`.

Atomics on one address run one after another. The cell is updated once instead, after the loop.

Assumes unrolled IR.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from plait import ops
from plait.ir import Function, Op, Region, Value, types_of
from plait.ops import Vector
from plait.passes.core.rewrite import Rewriter


def total_scatters(function: Function) -> Function:
    return _Totaller().run(function) if any(map(_fixed_scatters, function.body.walk())) else function


def _fixed_scatters(loop: Op) -> list[Op]:
    if loop.name != "parallel":
        return []
    outer = set(loop.regions[0].free_values())
    return [
        op
        for op in _scatters(loop.regions[0])
        if all(coordinate in outer or coordinate.constant is not None for coordinate in op.operands[2:])
    ]


def _scatters(region: Region) -> Iterator[Op]:
    """Those that run at most once when a region does."""
    for op in region.ops:
        if op.name == "scatter":
            yield op
        for branch in op.regions if op.name == "if" else ():
            yield from _scatters(branch)


class _Totaller(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.updates: dict[Op, Sequence[Vector]] = {}
        """For each such scatter of the loops around, what the iteration adds and whether it does."""

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if op in self.updates:
            self.updates[op] = ops.select(operands[0], operands[1], self.updates[op][0]), operands[0]
            return []
        if scatters := _fixed_scatters(op):
            return self.loop(op, operands, scatters)
        scatters = [own for branch in op.regions for own in _scatters(branch) if own in self.updates]
        if op.name != "if" or not scatters:
            return self.copy(op, operands)
        results = self.b.when(operands[0], *(partial(self.with_updates, scatters, branch) for branch in op.regions))
        return self.take_updates(scatters, results)

    def loop(self, op: Op, bounds: list[Value], scatters: Sequence[Op]) -> Sequence[Value]:
        b, body = self.b, op.regions[0]
        region = b.nest("loop", types_of(body.args), partial(self.with_updates, scatters, body))
        reducers = (*op.attrs["reducers"], *(name for own in scatters for name in (own.attrs["reducer"], "or")))
        results = b.emit("parallel", bounds, types_of(region.results), [region], **{**op.attrs, "reducers": reducers})
        results = self.take_updates(scatters, results)
        for scatter in scatters:
            b.site, (total, has_run) = scatter.site, self.updates.pop(scatter)
            self.copy(scatter, b.values([has_run, total, *(self.new[at] for at in scatter.operands[2:])]))
        return results

    def with_updates(self, scatters: Sequence[Op], region: Region, *args: Value) -> list[Vector]:
        """A region's results, and then those for some scatters."""
        for op in scatters:
            self.updates[op] = ops.identity(op.attrs["reducer"], op.operands[1].dtype), np.False_
        return [*self.inline(region, *args), *(value for op in scatters for value in self.updates[op])]

    def take_updates(self, scatters: Sequence[Op], results: Sequence[Value]) -> tuple[Value, ...]:
        own = len(results) - 2 * len(scatters)
        self.updates.update((op, results[own + 2 * place :][:2]) for place, op in enumerate(scatters))
        return tuple(results[:own])
