"""Run a serial `range` loop as a parallel one where nobody could tell.

That is so if no iteration depends on another through memory, and the loop carries only totals that are free of order:
integer sums, minima and the like. Code ported from Numba is full of these. Nested loops over a box become one.

Assumes unrolled IR. The serial loop stays, for short ranges and for calls in which fields or iterations do meet.
"""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from plait import ops
from plait.analysis.accumulators import PYTHON_EXTREMES, reducers_of
from plait.analysis.cost import saturated_product
from plait.analysis.dependence import ALWAYS, Condition, Dependence, carried_dependences, evaluate
from plait.analysis.nests import Nest
from plait.ir import Function, Op, Region, Value, types_of
from plait.ir.machine import Alloc, Described, Heap
from plait.ir.operations import Access, Check, For, If, Load, Loop, Parallel, Store, While
from plait.ops import PRIMITIVES, Vector
from plait.passes.core.options import Report
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Cpu
from plait.passes.memory.overlap import are_apart, fields_in
from plait.passes.schedule.plan import LOOP_LIMIT
from plait.passes.schedule.tasks import identities
from plait.passes.values.sizes import is_worth_unrolling

_LONG = 2**16
"""The step that a stride from run time counts as."""


class _Promotion(NamedTuple):
    loops: Sequence[For]
    """Each is all that the one before it does."""
    nest: Nest
    """That of the last."""
    dependent: Condition
    """Where its iterations may depend on each other after all."""
    has_lanes: bool = True


class _Around(NamedTuple):
    """What a region lies in."""

    loops: tuple[Op, ...] = ()
    has_threads: bool = False
    has_lanes: bool = False

    def plus(self, *loops: Op, is_promoted: bool = False) -> "_Around":
        parallel = [op for op in loops if isinstance(op, Parallel)]
        has_lanes = self.has_lanes or any(op.vectorised for op in parallel)
        return _Around((*self.loops, *loops), self.has_threads or is_promoted or bool(parallel), has_lanes)


def parallelise(function: Function, report: Report) -> Function:
    promotions = _choose(function.body, _Around(), report)
    return _Paralleliser(promotions, report).run(function) if promotions else function


def _choose(region: Region, around: _Around, report: Report) -> dict[Op, _Promotion]:
    """A parallel loop gives up its lanes only if every loop inside it can use them."""
    chosen: dict[Op, _Promotion] = {}
    for op in region.ops:
        if isinstance(op, For) and (own := _promotion(op, around, report)):
            # A loop that gets threads leaves the lanes to those inside it, unless it suits them well itself.
            last, inside = own.loops[-1], around.plus(*own.loops, is_promoted=True)
            inner = {} if _suits_lanes(own.nest) else _choose(last.body, inside, report)
            chosen |= {op: own._replace(has_lanes=not inner and _is_scalar(last)), **inner}
        elif op.regions:
            if isinstance(op, While) and not around.has_threads:
                report.add(op.site, "stays serial: whether an iteration runs depends on the one before it")
            inside = around if isinstance(op, If) else around.plus(op)
            inner = {loop: each for body in op.regions for loop, each in _choose(body, inside, report).items()}
            if not (isinstance(op, Parallel) and op.vectorised) or _is_covered(op.body, inner):
                chosen |= inner
    return chosen


def _promotion(loop: For, around: _Around, report: Report, *, is_in_box: bool = False) -> _Promotion | None:
    inner = None if around.has_threads or loop.most < Cpu.shortest_range else _only_loop(loop)
    if inner and not _dependent(_nest(loop, around), report):
        box, own = _promotion(inner, around.plus(loop), report, is_in_box=True), loop.body.own_values()
        if box and own.isdisjoint(bound for each in box.loops for bound in (each.start, each.stop)):
            return box._replace(loops=(loop, *box.loops))
    obstacle = next(_obstacles(loop, around), None)
    if (obstacle and not report.is_read) or (dependent := _dependent(nest := _nest(loop, around), report)) is ALWAYS:
        return None
    is_heavy = not around.has_threads and (is_in_box or not around.loops or loop.body.find(Loop))
    if not obstacle and (is_heavy or _suits_lanes(nest)):
        return _Promotion((loop,), nest, dependent)
    report.add(loop.site, f"stays serial: {obstacle or 'its iterations are independent, but lie far apart in memory'}")
    return None


def _nest(loop: For, around: _Around) -> Nest:
    return Nest(loop, around=[op for op in around.loops if isinstance(op, For | Parallel)])


def _dependent(nest: Nest, report: Report) -> Condition:
    """Where some iterations may depend on each other through memory."""
    condition, inherent = carried_dependences(nest)
    if inherent and report.is_read:
        report.add(nest.loop.site, f"stays serial: {_described(inherent)}")
    return condition


def _only_loop(loop: For) -> For | None:
    """The loop that is all that another does, and that takes over its totals."""
    match [op for op in loop.body.ops if not op.is_pure or isinstance(op, Described)]:
        case [For() as inner] if _are_same((*inner.state, *inner.results), (*loop.carried, *loop.following)):
            totals = {*loop.carried, *inner.results}
            return None if any(op is not inner and totals & {*op.operands} for op in loop.body.walk()) else inner
    return None


def _are_same(first: Sequence[Value], second: Sequence[Value]) -> bool:
    return len(first) == len(second) and all(a is b for a, b in zip(first, second, strict=True))


def _obstacles(loop: For, around: _Around) -> Iterator[str]:
    """What keeps a loop serial, apart from its cells."""
    own = loop.body.own_values()
    for op in loop.body.walk():
        line = f" on line {op.site.line}" if op.site else ""
        if isinstance(op, Store) and op.buffer.type.sparse:
            yield f"it writes the sparse field `{op.label}`"
        elif isinstance(op, Parallel):
            yield f"the parallel loop{line} has the threads"
        elif isinstance(op, Described | Alloc | Heap):
            yield f"it makes or chooses an array{line}"
        elif isinstance(op, Check) and (op.unordered or own.isdisjoint(op.operands)):
            continue
        elif not (op.is_pure or isinstance(op, Load | Store | If | Loop)):
            yield f"the {op.name}{line} must keep its order"
    if loop.results and (any(total.shape for total in loop.results) or reducers_of(loop) is None):
        yield "each iteration depends on the one before it through a variable, such as a running sum of floats"
    if loop.most < Cpu.shortest_range or not (loop.results or loop.body.find(Store)):
        yield "it has too little to do"
    if loop.results and around.has_lanes:  # totals take long to fold, so those lanes are quicker although they gather
        yield "the loop around it has the lanes"


def _described(found: Dependence) -> str:
    write, other = (
        f"`{op.site.text[op.site.start : op.site.end].strip()}` on line {op.site.line}" if op.site else f"`{op.label}`"
        for op in (found.first.op, found.second.op)
    )
    verb, (distance,) = "read" if found.second.op.reads else "write", found.distance
    where = f"at a distance of {abs(distance)}" if distance else "in another iteration"
    return f"a dependence through `{found.first.op.label}`, as {other} may {verb} what {write} writes {where}"


def _is_scalar(loop: Op) -> bool:
    return not any(value.shape for op in loop.body.walk() for value in op.operands)


def _suits_lanes(nest: Nest) -> bool:
    """Whether the loop's counter takes small steps through memory in all its stores, or else in one of its loads."""

    def is_near(op: Access) -> bool:
        coordinates, step = nest.reference(op).coordinates, 0
        for digit in op.buffer.type.block.digits:
            at = coordinates[digit.axis]
            if digit.divisor == 1 and at and (factor := dict(at.form.terms).get(nest.axes[0])):
                step += abs(factor * (digit.stride or _LONG))
        return 0 < step <= Cpu.widest_step

    stores = nest.loop.body.find(Store)
    goes_along = all(map(is_near, stores)) if stores else any(map(is_near, nest.loop.body.find(Load)))
    return goes_along and _is_scalar(nest.loop)


def _is_covered(region: Region, promoted: dict[Op, _Promotion]) -> bool:
    """Whether every innermost loop of a region is promoted, or lies in one that is."""
    for op in region.ops:
        if op not in promoted and op.regions:
            if not isinstance(op, If) and not any(inner in promoted for inner in op.body.walk()):
                return False
            if not all(_is_covered(body, promoted) for body in op.regions):
                return False
    return True


class _Paralleliser(Rewriter):
    def __init__(self, promotions: dict[Op, _Promotion], report: Report) -> None:
        super().__init__()
        self.promotions, self.report = promotions, report
        self.is_in_lanes = False

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if isinstance(op, Parallel) and not self.promotions.keys().isdisjoint(op.body.walk()):
            return self.copy(op, operands, vectorised=False)
        if op in self.promotions:
            return self.promote(self.promotions[op], operands)
        if self.is_in_lanes and isinstance(op, For):
            start, *state = operands[0], *operands[2:]
            if (trips := self.b.trips(*operands[:2])) is not None and is_worth_unrolling(trips, op):
                return reduce(lambda state, trip: self.inline(op.body, start + trip, *state), range(trips), state)
        return self.copy(op, operands)

    def promote(self, promotion: _Promotion, operands: list[Value]) -> Sequence[Vector]:
        b, loops, state = self.b, promotion.loops, operands[2:]
        body, names = loops[-1].body, reducers_of(loops[-1]) or []
        reducers, types = [PYTHON_EXTREMES.get(name, name) for name in names], types_of(state)
        starts, stops = [self.new[loop.start] for loop in loops], [self.new[loop.stop] for loop in loops]
        shortest = Cpu.shortest_total if state else Cpu.shortest_range
        for loop in loops:
            self.report.add(
                loop.site, f"its iterations are independent, so from {shortest} on it runs as a parallel loop"
            )

        def iteration(*index: Value) -> list[Value]:
            totals = b.values(identities(reducers, types))
            for loop, at in zip(loops[:-1], index, strict=False):
                self.new.update(zip(loop.body.args, (at, *totals), strict=True))
                self.rewrite_all([op for op in loop.body.ops if op.is_pure])
            b.site = loops[0].site
            return self.inline(body, index[-1], *totals)

        def trees() -> Sequence[Value]:
            self.is_in_lanes = promotion.has_lanes
            results = b.parallel(starts, stops, iteration, reducers=tuple(reducers), vectorised=promotion.has_lanes)
            self.is_in_lanes = False
            return results

        def in_lanes() -> list[Vector]:
            return list(map(_combined, names, state, trees()))

        written, serially = fields_in(body, Store), partial(self.copy, loops[0], operands)
        may = are_apart(b, self.buffers(written), self.buffers(fields_in(body, Access)), may_interleave=True)
        for start, stop in zip(starts, stops, strict=True):
            may &= (start >= -LOOP_LIMIT) & (stop <= LOOP_LIMIT) & (start < stop)
        lengths = [stop - start for start, stop in zip(starts, stops, strict=True)]
        may &= (saturated_product(b, lengths) if loops[1:] else lengths[0]) >= shortest
        may &= ~evaluate(b, promotion.nest, promotion.dependent, self.new.__getitem__, otherwise=True)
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
