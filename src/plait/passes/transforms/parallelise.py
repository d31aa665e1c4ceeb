"""Give SIMD lanes to a serial `range` loop where nobody could tell.

That is so if each iteration stores to cells of its own along the axis that is contiguous, and the loop carries only
totals that are free of order: integer sums, minima and the like. Code ported from Numba is full of these, and the lanes
of a loop around one would be a gather.

Assumes unrolled IR. The serial loop stays, for short ranges and for fields that turn out to overlap.
"""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from plait import ops
from plait.analysis.accumulators import PYTHON_EXTREMES, reducers_of
from plait.ir import Function, Op, Region, Value, types_of
from plait.ir.operations import Access, Check, For, If, Load, Loop, Parallel, Store
from plait.ops import PRIMITIVES, Vector
from plait.passes.core.options import Report
from plait.passes.core.rewrite import Rewriter
from plait.passes.memory.overlap import are_apart, fields_in
from plait.passes.schedule.plan import LOOP_LIMIT
from plait.passes.schedule.tasks import identities

_SHORTEST, _SHORTEST_WITH_TOTALS = 16, 128


def parallelise(function: Function, report: Report) -> Function:
    promoted = set(_choose(function.body))
    return _Paralleliser(promoted, report).run(function) if promoted else function


def _choose(region: Region, *, is_in_lanes: bool = False) -> list[Op]:
    """The loops to promote. A parallel loop gives up its lanes only if every loop inside it can use them."""
    chosen: list[Op] = []
    for op in region.ops:
        # Totals take long to fold, so on short rows the lanes of a loop around are quicker although they gather.
        if isinstance(op, For) and not (op.results and is_in_lanes) and _is_independent(op):
            chosen.append(op)
            continue
        gives_lanes = isinstance(op, Parallel) and op.vectorised
        inner = [loop for body in op.regions for loop in _choose(body, is_in_lanes=is_in_lanes or gives_lanes)]
        if not gives_lanes or _is_covered(op.body, inner):
            chosen += inner
    return chosen


def _is_covered(region: Region, promoted: Sequence[Op]) -> bool:
    """Whether every innermost loop of a region is promoted, or lies in one that is."""
    for op in region.ops:
        if op not in promoted and op.regions:
            if not isinstance(op, If) and not any(inner in promoted for inner in op.body.walk()):
                return False
            if not all(_is_covered(body, promoted) for body in op.regions):
                return False
    return True


def _is_silent(op: Op) -> bool:
    """Whether its order in different iterations does not show."""
    return op.is_pure or isinstance(op, (Load, Store, If, Loop)) or (isinstance(op, Check) and op.unordered)


def _is_independent(loop: Op) -> bool:
    body = loop.body
    inner = list(body.walk())
    if not all(map(_is_silent, inner)) or any(value.shape for op in inner for value in op.operands):
        return False
    if loop.results and (any(total.shape for total in loop.results) or reducers_of(loop) is None):
        return False
    own = {value for op in inner for value in (*op.results, *(arg for r in op.regions for arg in r.args))}
    written = fields_in(body, Store)
    for field in written:
        type = field.type
        if type.sparse or type.boundary in ("clamp", "wrap") or not type.block.digits:
            return False
        fastest = type.block.digits[0]
        index = {op.index[fastest.axis] for op in inner if isinstance(op, Access) and op.buffer is field}
        if fastest.stride != 1 or len(index) > 1 or not _is_shift_of(index.pop(), body.args[0], own):
            return False
    loads = (op for op in inner if isinstance(op, Load))
    return bool(written) or (bool(loop.results) and any(_goes_along(load, body.args[0], own) for load in loads))


def _goes_along(load: Load, counter: Value, own: set[Value]) -> bool:
    digits = load.buffer.type.block.digits
    return bool(digits) and _is_shift_of(load.index[digits[0].axis], counter, own)


def _is_shift_of(value: Value, counter: Value, own: set[Value]) -> bool:
    if value is counter or value.op is None or value.op.name not in ("add", "sub"):
        return value is counter
    return any(
        other not in own and other is not counter and _is_shift_of(this, counter, own)
        for this, other in (value.op.operands, value.op.operands[::-1])
    )


class _Paralleliser(Rewriter):
    def __init__(self, promoted: set[Op], report: Report) -> None:
        super().__init__()
        self.promoted, self.report = promoted, report

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if isinstance(op, Parallel) and not self.promoted.isdisjoint(op.body.walk()):
            return self.copy(op, operands, vectorised=False)
        if op not in self.promoted:
            return self.copy(op, operands)
        b, body, (start, stop, *state), names = self.b, op.body, operands, reducers_of(op) or []
        reducers, types = [PYTHON_EXTREMES.get(name, name) for name in names], types_of(state)
        shortest = _SHORTEST_WITH_TOTALS if state else _SHORTEST
        self.report.add(op.site, f"its iterations are independent, so from {shortest} on it runs as a parallel loop")

        def trees() -> Sequence[Value]:
            def iteration(index: Value) -> list[Value]:
                return self.inline(body, index, *identities(reducers, types))

            return b.parallel([start], [stop], iteration, reducers=tuple(reducers), vectorised=True)

        def in_lanes() -> list[Vector]:
            return list(map(_combined, names, state, trees()))

        written, serially = fields_in(body, Store), partial(self.copy, op, operands)
        is_long = (start >= -LOOP_LIMIT) & (stop <= LOOP_LIMIT) & (start < stop) & (stop - start >= shortest)
        may = is_long & are_apart(b, written, fields_in(body, Access))
        zeros = [(slot, name) for slot, name in enumerate(names) if name in PYTHON_EXTREMES]
        if not zeros:
            return b.when(may, in_lanes, serially, likely=True)

        # Where a zero wins whose sign may depend on the order, the loop runs again. Not all can.
        if any(field in written for field in fields_in(body, Load)):
            may = reduce(ops.and_, (~_beats(name, 0, state[slot]) for slot, name in zeros), may)

        def attempt() -> list[Vector]:
            totals = trees()
            doubts = (_may_hide_a_zero(name, totals[slot]) & _beats(name, 0, state[slot]) for slot, name in zeros)
            return [~reduce(ops.or_, doubts), *map(_combined, names, state, totals)]

        is_done, *results = b.when(may, attempt, lambda: [False, *state], likely=True)
        return b.when(is_done, lambda: results, serially, likely=True)


def _beats(name: str, term: Vector, total: Value) -> Vector:
    return ops.lt(term, total) if name == "least" else ops.lt(total, term)


def _combined(name: str, total: Value, tree: Value) -> Vector:
    return (
        ops.select(_beats(name, tree, total), tree, total) if name in PYTHON_EXTREMES else PRIMITIVES[name](total, tree)
    )


def _may_hide_a_zero(name: str, tree: Value) -> Vector:
    """Whether this is the zero that a tree prefers to the other one, which may have come first."""
    bits = np.dtype(f"u{tree.dtype.itemsize}")
    return ops.eq(ops.bitcast(tree, to=bits), 1 << 8 * bits.itemsize - 1 if name == "least" else 0)
