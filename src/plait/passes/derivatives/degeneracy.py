"""Keep the gradient right where singular values or eigenvalues are equal; `prelude.pullbacks` has the reason.

If a program uses both the values and the vectors, its reverse must see values that have been moved apart, all the way
to where they meet the vectors again. Mostly that is within the parallel iteration, which is computed again anyway.
"""

from collections.abc import Container, Sequence
from functools import reduce
from itertools import pairwise

import numpy as np

from plait import ops
from plait.ir import Builder, Op, Region, Value
from plait.ir.operations import Access, Composite, Parallel
from plait.passes.derivatives.activity import Activity
from plait.passes.derivatives.editing import homes_in, inserting
from plait.prelude.factorisations import APART
from plait.prelude.pullbacks import least_gap


def spread(region: Region, active: Container[Value]) -> None:
    """In a copy that only the reverse sweep sees."""
    for op in _sensitive(region, active):
        op.set_attributes({**op.attrs, "function": APART[op.function]})


def uncontained(run: Region, activity: Activity) -> list[Composite]:
    """The factorisations outside parallel loops, and those whose iteration gives away one of their factors."""
    found = _sensitive(run, activity.active)
    homes = homes_in(run) if found else {}

    def is_contained(op: Composite) -> bool:
        loop: Op | None = op
        while loop and not isinstance(loop, Parallel):
            loop = homes[loop][1]
        if not loop:
            return False
        own, (values, factors) = loop.body.own_values(), _parts(op)
        given = {*loop.body.results, *(x.value for x in loop.body.find(Access) if x.writes and x.buffer not in own)}
        arbitrary = reduce(set.symmetric_difference, (activity.downstream(factor, own) for factor in factors))
        return given.isdisjoint((arbitrary - activity.downstream(values, own)) & activity.active)

    return [op for op in found if not is_contained(op)]


def require_gaps(b: Builder, run: Region, factorisations: Sequence[Composite]) -> None:
    homes = homes_in(run)
    for op in factorisations:
        (region, _), (values, _), b.site = homes[op], _parts(op), op.site
        with inserting(b, region, region.ops.index(op) + 1):
            gap = reduce(ops.minimum, (ops.absolute(x - y) for x, y in pairwise(values)))
            is_narrow = gap < least_gap([*values]) * 0.5
            anywhere = reduce(ops.or_, (is_narrow[k] for k in np.ndindex(gap.shape)))
            b.emit("check", [~anywhere], error=_equal_values, unordered=True)


def _equal_values() -> Exception:
    return ValueError(
        "this matrix has equal singular values or eigenvalues, so its vectors have no derivative; "
        "combine the factors in the parallel iteration that computes them, as in u * f(s) @ vh"
    )


def _sensitive(region: Region, active: Container[Value]) -> list[Composite]:
    def is_used(results: Sequence[Value]) -> bool:
        return any(result in active for result in results)

    found = ((op, *_parts(op)) for op in region.find(Composite) if op.function in APART)
    return [op for op, values, factors in found if is_used(values) and any(map(is_used, factors))]


def _parts(op: Composite) -> tuple[Sequence[Value], list[Sequence[Value]]]:
    """Among its results, the values and each matrix of vectors."""
    size, results = op.sizes[0][0], op.results
    start = len(results) - size * size - size
    return results[start : start + size], [part for part in (results[:start], results[start + size :]) if part]
