"""Choose how many iterations of a loop a thread takes at once, and which."""

from math import gcd, prod
from typing import NamedTuple

from plait.analysis import cost
from plait.analysis.accesses import Order
from plait.ir import Buffer
from plait.ir.operations import Parallel
from plait.passes.core.tuning import Gpu
from plait.passes.gpu.cells import Grouping
from plait.passes.gpu.nests import Survey
from plait.passes.gpu.threads import VECTOR_BYTES

_REPEATS = {(False, False): 4, (False, True): 1, (True, False): 16, (True, True): 4}
"""By whether the loop reduces, and whether it has vectors."""


class ThreadPlan(NamedTuple):
    grouping: Grouping
    repeats: int = 1
    """The groups that a thread takes at once, a warp apart."""
    widths: tuple[tuple[Buffer, int], ...] = ()
    """The fields that a group takes whole vectors of, with their lengths."""


def one_each(survey: Survey, loop: Parallel) -> ThreadPlan:
    """For a reduction, the digits are its axes in the order in which they are reduced."""
    rank = len(loop.body.args)
    axes = Order(tuple((axis, None) for axis in survey.reduction_axes(loop)), (None,) * rank)
    return ThreadPlan(Grouping(axes if loop.results else survey.lead(loop)[1], survey.counts(loop)))


def several(survey: Survey, loop: Parallel, *, is_wide: bool) -> ThreadPlan:
    """Enough that memory is kept busy. If `is_wide`, they are neighbours that fill vectors."""
    grouping, widths = one_each(survey, loop).grouping, list[tuple[Buffer, int]]()

    def affordable(count: int) -> int:
        room = Gpu.jammed_size // cost.size(loop.body) // prod(grouping.sides)
        return min(count, 1 << max(room, 1).bit_length() - 1)

    grouping.take_short_axes(affordable(VECTOR_BYTES))
    axis = grouping.fastest
    if is_wide:
        grouping.take(axis, affordable(survey.width(loop, axis)))
        if grouping.anchors[axis] is None and not loop.results and grouping.sides[axis] > 1:
            grouping.anchors[axis] = 0
        for field, step in survey.steps(loop, axis):
            widths.append((field, gcd(VECTOR_BYTES, grouping.sides[axis] * step) // field.type.unit))
    shared = set() if loop.results or is_wide else survey.stencil_axes(loop) - {axis}
    slowest = next((own for own, _ in reversed(grouping.digits) if own in shared and grouping.sides[own] == 1), None)
    if slowest is not None:
        grouping.take(slowest, affordable(Gpu.planes))
    repeats = 1 if slowest is not None else affordable(_REPEATS[bool(loop.results), is_wide])
    return ThreadPlan(grouping, repeats, tuple(pair for pair in widths if pair[1] > 1))
