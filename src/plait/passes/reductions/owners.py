"""Which iterations of a loop that scatters can meet in a cell, and whether its lanes go to regular places."""

from collections.abc import Hashable, Iterator
from itertools import combinations_with_replacement

import numpy as np

from plait.analysis.dependence import Dependence
from plait.analysis.divergence import varying_values
from plait.analysis.nests import Nest, Reference, hull
from plait.ir.machine import Planned
from plait.ir.operations import Scatter
from plait.passes.reductions.scattering import Scattering, is_shared

_LARGEST = 2**8
"""Of the constants in an index, and of how far apart iterations that meet may be."""
_MOST_GROUPS = 8
"""Scatters whose indices differ by constants are a group. Each pair of groups takes a test."""

_SUMS = ("add", "sub", "neg", "assume")
_BOUNDS = ("floordiv", "mod", "shr", "and", "minimum", "maximum")
_SCALES = ("mul", "shl")


class Owners:
    """The dependences between a loop's shared scatters."""

    def __init__(self, loop: Scattering) -> None:
        self.loop, nest = loop, Nest(loop.op)
        self.dependences: list[Dependence] = []
        for target in loop.targets:
            references = nest.references([scatter for scatter in loop.scatters if scatter.buffer is target])
            groups: dict[Hashable, list[Reference]] = {}
            for each in references:
                groups.setdefault(tuple(at and at.form.terms for at in each.coordinates), []).append(each)
            hulls = list(map(hull, groups.values() if len(groups) <= _MOST_GROUPS else [references]))
            self.dependences += (Dependence(nest, a, b) for a, b in combinations_with_replacement(hulls, 2))

    def reach(self, axis: int) -> int | None:
        """How far apart along an axis two iterations that update one cell may be. None if that is unknown, or far."""
        reach = 0
        for found in self.dependences:
            low, high = found.distances(axis)
            if low is None or high is None or (reach := max(reach, -low, high)) >= _LARGEST:
                return None
        return reach

    def meeting_axes(self) -> list[int] | None:
        """The axes along which the blocks of a sparse loop may update one cell, if only adjacent ones may."""
        if (field := self.loop.op.sparse) is None:
            return None
        axes, type = [], field.type
        for axis, side in enumerate(type.block_shape):
            crosses = (found.may_cross(axis, type.origin[axis] or 0, side) for found in self.dependences)
            if side < (type.extents[axis] or 0) and any(crosses):
                if (distance := self.reach(axis)) is None or distance > side:
                    return None
                axes.append(axis)
        return axes


def irregular(loop: Planned) -> Iterator[Scatter]:
    """The shared scatters whose lanes, if they have any, go to cells that do not follow from the loop's index."""
    plan, body = loop.plan, loop.body
    varying = varying_values(body, [body.args[step.axis] for step in plan.lanes] or body.args)
    scattered = varying.difference(body.args)
    for op in body.walk():
        moving = [operand for operand in op.operands if operand in varying]
        is_small = any(each.constant is not None and np.all(abs(each.constant) <= _LARGEST) for each in op.operands)
        is_regular = op.name in _SUMS or (op.name in _BOUNDS and len(moving) == 1) or (op.name in _SCALES and is_small)
        if is_regular and scattered.isdisjoint(moving):
            scattered.difference_update(op.results)
    inner = [op for op in body.walk() if isinstance(op, Planned) and op.plan.lanes]
    elsewhere = {each for op in inner for each in op.body.walk()}
    yield from (op for op in body.walk() if is_shared(op) and op not in elsewhere and scattered & {*op.index})
    for op in inner:
        yield from irregular(op)


def is_far_flung(scatter: Scatter) -> bool:
    """False if its index is made of so few bits that the cells stay in a cache, however large the target."""
    sources = (at.op.operands[0] if at.op and at.op.name == "cast" else at for at in scatter.index)
    return sum(source.dtype.itemsize for source in sources if source.constant is None) > 2
