"""Run a serial `range` loop as a parallel one where nobody could tell.

That is so if no iteration depends on another through memory, and the loop carries only totals that are free of order:
integer sums, minima and the like. Code ported from Numba is full of these. Nested loops over a box become one, also
with a parallel loop around them. If all depend only on one iteration, the loop is split there.

Assumes unrolled IR. The serial loop stays, for short ranges and for calls in which fields or iterations do meet.
"""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import islice
from typing import NamedTuple

import numpy as np

from plait import ops
from plait.analysis.accesses import cell_of
from plait.analysis.accumulators import PYTHON_EXTREMES, reducers_of
from plait.analysis.affine import Form
from plait.analysis.cost import saturated_product
from plait.analysis.dependence import ALWAYS, Condition, Dependence, carried_dependences
from plait.analysis.nests import Nest
from plait.analysis.ranges import LazyFacts
from plait.ir import Function, Op, Region, Value, types_of
from plait.ir.machine import Alloc, Described, Heap, Lanes, Planned
from plait.ir.operations import Access, Check, For, If, Load, Loop, Parallel, Store, While
from plait.ops import INT64, PRIMITIVES, Vector, kind
from plait.passes.core.options import Report
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Cpu
from plait.passes.memory.overlap import fields_in
from plait.passes.schedule.plan import LOOP_LIMIT
from plait.passes.schedule.tasks import identities
from plait.passes.transforms.independence import are_independent, is_usual
from plait.passes.values.sizes import is_worth_unrolling

_LONG = 2**16
"""The step that a stride from run time counts as."""


class _Promotion(NamedTuple):
    loops: Sequence[For | Parallel]
    """Each is all that the one before it does."""
    nest: Nest | None
    """That of the last, if it is serial."""
    dependent: Condition
    """Where its iterations may depend on each other after all."""
    pivot: Form | None = None
    """One iteration that writes what the others read, and so runs by itself between those before and after it."""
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
    promotions = _Chooser(report, function.fastmath).choose(function.body, _Around())
    return _Paralleliser(promotions, report, function.fastmath).run(function) if promotions else function


class _Chooser:
    def __init__(self, report: Report, fastmath: bool) -> None:
        self.report, self.fastmath = report, fastmath

    def choose(self, region: Region, around: _Around) -> dict[Op, _Promotion]:
        """A parallel loop gives up its lanes only if every loop inside it can use them."""
        chosen: dict[Op, _Promotion] = {}
        for op in region.ops:
            if isinstance(op, For) and (own := self.promotion(op, around)):
                # A loop that gets threads leaves the lanes to those inside it, unless it suits them well itself.
                last, inside = own.loops[-1], around.plus(*own.loops, is_promoted=True)
                inner = {} if own.nest is None or _suits_lanes(own.nest) else self.choose(last.body, inside)
                chosen |= {op: own._replace(has_lanes=not inner and _is_scalar(last)), **inner}
            elif isinstance(op, Parallel) and (own := self.box(op, around)):
                chosen[op] = own
            elif op.regions and not isinstance(op, Lanes):
                if isinstance(op, While) and not around.has_threads:
                    self.report.add(op.site, "stays serial: whether an iteration runs depends on the one before it")
                inside = around if isinstance(op, If) else around.plus(op)
                inner = {loop: each for body in op.regions for loop, each in self.choose(body, inside).items()}
                if not (isinstance(op, Parallel) and op.vectorised) or _is_covered(op.body, inner):
                    chosen |= inner
        return chosen

    def box(self, loop: For | Parallel, around: _Around) -> _Promotion | None:
        """The loop together with those inside it, so that the tests before a loop are not made for every row."""
        if (inner := _only_loop(loop)) is None or not loop.body.own_values().isdisjoint(_bounds(inner)):
            return None
        if isinstance(loop, Parallel):
            if not _may_join(loop):
                return None
        elif loop.most < Cpu.shortest_range or carried_dependences(_nest(loop, around))[0]:
            return None
        if isinstance(inner, For):
            box = self.promotion(inner, around.plus(loop), is_in_box=True)
        elif not (box := self.box(inner, around.plus(loop))) and inner.vectorised and not inner.body.find(Loop):
            box = _Promotion((inner,), None, []) if _may_join(inner) and isinstance(loop, Parallel) else None
        if (
            not box
            or box.pivot
            or not loop.body.own_values().isdisjoint(x for each in box.loops for x in _bounds(each))
        ):
            return None
        return box._replace(loops=(loop, *box.loops))

    def promotion(self, loop: For, around: _Around, *, is_in_box: bool = False) -> _Promotion | None:
        if box := self.box(loop, around):
            return box
        if (obstacle := next(_obstacles(loop, around, self.fastmath), None)) and not self.report.is_read:
            return None
        nest, pivot = _nest(loop, around), None
        if not obstacle and not loop.results and (found := _pivot(loop)) and is_usual(carried_dependences(nest)[0]):
            pivot, readers = found
            nest.accesses = {root: [op for op in own if op not in readers] for root, own in nest.accesses.items()}
        dependent, inherent = carried_dependences(nest)
        if inherent and self.report.is_read:
            self.report.add(loop.site, f"stays serial: {_described(inherent)}")
        if dependent is ALWAYS:
            return None
        is_heavy = not around.has_threads and (is_in_box or not around.loops or loop.body.find(Loop))
        if not obstacle and (is_heavy or _suits_lanes(nest)):
            return _Promotion((loop,), nest, dependent, pivot)
        reason = obstacle or "its iterations are independent, but lie far apart in memory"
        self.report.add(loop.site, f"stays serial: {reason}")
        return None


def _nest(loop: For, around: _Around) -> Nest:
    return Nest(loop, around=[op for op in around.loops if isinstance(op, For | Parallel)])


def _bounds(loop: For | Parallel) -> Sequence[Value]:
    return (loop.start, loop.stop) if isinstance(loop, For) else loop.bounds


def _may_join(loop: Parallel) -> bool:
    """Whether a parallel loop would mean the same with more axes."""
    is_plain = all(op.is_pure or isinstance(op, Load | Store | Check | If | Loop | Parallel) for op in loop.body.walk())
    return (
        is_plain and _is_scalar(loop) and not (loop.sparse or loop.results or loop.outputs or isinstance(loop, Planned))
    )


def _only_loop(loop: For | Parallel) -> For | Parallel | None:
    """The loop that is all that another does, and that takes over its totals."""
    own = (*loop.carried, *loop.following) if isinstance(loop, For) else ()
    match [op for op in loop.body.ops if not op.is_pure or isinstance(op, Described)]:
        case [For() as inner] if _are_same((*inner.state, *inner.results), own):
            totals = {*inner.state, *inner.results}
            return None if any(op is not inner and totals & {*op.operands} for op in loop.body.walk()) else inner
        case [Parallel() as inner] if isinstance(loop, Parallel):
            return inner
    return None


def _are_same(first: Sequence[Value], second: Sequence[Value]) -> bool:
    return len(first) == len(second) and all(a is b for a, b in zip(first, second, strict=True))


def _pivot(loop: For) -> tuple[Form, list[Load]] | None:
    """The only iteration that may write the cells of some loads, as `j == k` for `d[i, j] = f(d[i, k])`."""
    facts, own, stores = LazyFacts(), loop.body.own_values(), loop.body.find(Store)
    if len(stores) != 1 or not (written := cell_of(facts, store := stores[0])) or store.rule(0) != "error":
        return None
    readers: dict[Form, list[Load]] = {}
    for op in loop.body.find(Load):
        if op.buffer is store.buffer and op.rule(0) == "error" and (read := cell_of(facts, op)):
            for there, here in zip(read.forms, written.forms, strict=True):
                pivot = there.plus(here, -1).plus(Form.of(loop.counter))
                if (loop.counter, 1) in here.terms and not pivot.steps and own.isdisjoint(dict(pivot.terms)):
                    readers.setdefault(pivot, []).append(op)
    return next(iter(readers.items()), None)


def _obstacles(loop: For, around: _Around, fastmath: bool) -> Iterator[str]:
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
    if loop.results and (any(total.shape for total in loop.results) or reducers_of(loop, fastmath=fastmath) is None):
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
    def __init__(self, promotions: dict[Op, _Promotion], report: Report, fastmath: bool) -> None:
        super().__init__()
        self.promotions, self.report, self.fastmath = promotions, report, fastmath
        self.is_in_lanes = False

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if promotion := self.promotions.get(op):
            return self.promote(promotion, operands) if promotion.pivot is None else self.split(promotion, *operands)
        if isinstance(op, Parallel) and not self.promotions.keys().isdisjoint(op.body.walk()):
            return self.copy(op, operands, vectorised=False)
        if self.is_in_lanes and isinstance(op, For):
            start, *state = operands[0], *operands[2:]
            if (trips := self.b.trips(*operands[:2])) is not None and is_worth_unrolling(trips, op):
                return reduce(lambda state, trip: self.inline(op.body, start + trip, *state), range(trips), state)
        return self.copy(op, operands)

    def split(self, promotion: _Promotion, start: Value, stop: Value) -> Sequence[Value]:
        """Index-set splitting. A loop over the two parts keeps this to one copy of the parallel loop."""
        assert promotion.pivot
        b, (loop,) = self.b, promotion.loops
        pivot = b.compute(b.facts.substituted(promotion.pivot, self.new))
        is_inside = (start <= pivot) & (pivot < stop)
        middle = ops.select(is_inside, pivot, stop)
        self.report.add(loop.site, "split at the one iteration that writes what the others read")

        def part(number: Value) -> None:
            b.when(number > 0, partial(self.inline, loop.body, pivot))
            bounds = [ops.select(number > 0, *choices) for choices in ((middle + 1, start), (stop, middle))]
            self.promote(promotion, bounds)

        return b.count(0, 1 + ops.cast(is_inside, to=INT64), (), part)

    def promote(self, promotion: _Promotion, operands: list[Value]) -> Sequence[Vector]:
        b, loops, first, last = self.b, promotion.loops, promotion.loops[0], promotion.loops[-1]
        state, body = operands[len(_bounds(first)) :], last.body
        names = (reducers_of(last, fastmath=self.fastmath) or []) if state else []
        reducers, types = [PYTHON_EXTREMES.get(name, name) for name in names], types_of(state)
        starts, stops = list[Value](), list[Value]()
        is_slow = any(name in ("add", "mul") and kind(x.dtype) == "f" for name, x in zip(names, state, strict=True))
        shortest = Cpu.shortest_total if state and not is_slow else Cpu.shortest_range
        for loop in loops:
            bounds = operands[: len(_bounds(loop))] if loop is first else [self.new[x] for x in _bounds(loop)]
            starts, stops = starts + bounds[: len(bounds) // 2], stops + bounds[len(bounds) // 2 :]
            if isinstance(loop, For):
                remark = f"its iterations are independent, so from {shortest} on it runs as a parallel loop"
                self.report.add(loop.site, remark)

        def iteration(*index: Value) -> list[Value]:
            totals, rest = b.values(identities(reducers, types)), iter(index)
            for loop in loops[:-1]:
                self.new.update(zip(loop.body.args, (*islice(rest, len(_bounds(loop)) // 2), *totals), strict=True))
                self.rewrite_all([op for op in loop.body.ops if op.is_pure])
            b.site = first.site
            return self.inline(body, *rest, *totals)

        def trees() -> Sequence[Value]:
            self.is_in_lanes = promotion.has_lanes
            results = b.parallel(starts, stops, iteration, reducers=tuple(reducers), vectorised=promotion.has_lanes)
            self.is_in_lanes = False
            return results

        def in_lanes() -> list[Vector]:
            return list(map(_combined, names, state, trees()))

        if promotion.nest is None:
            return in_lanes()
        written = fields_in(body, Store)
        serially = partial(self.copy, first, operands, **({"vectorised": False} if isinstance(first, Parallel) else {}))
        may = are_independent(self, promotion.nest, promotion.dependent)
        for start, stop in zip(starts, stops, strict=True):
            may &= (start >= -LOOP_LIMIT) & (stop <= LOOP_LIMIT) & (start < stop)
        lengths = [stop - start for start, stop in zip(starts, stops, strict=True)]
        may &= (saturated_product(b, lengths) if lengths[1:] else lengths[0]) >= shortest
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
