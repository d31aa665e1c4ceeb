"""Fuse each temporary into the statements that read it: compute its elements there, and never store them.

The front end gives every operation on whole arrays a new array and a statement that fills it. Such an array goes if
nothing else writes it, what it is computed from stays the same until its last reader, and little is computed twice.
Readers are decided before what they read, so it is known where each element would end up being computed.

Assumes the front end's IR. Guarantees the same results, and the same kinds of error.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from plait.analysis import cost
from plait.analysis.affine import Form
from plait.analysis.aliasing import Aliases
from plait.analysis.ranges import LazyFacts
from plait.ir import Buffer, Function, Op, Region, Value
from plait.ir.operations import Access, Allocate, Check, For, If, Load, Loop, Parallel, Store, Stretch, Topology
from plait.ops import Vector
from plait.passes.core.options import Report
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Fusion


class _Producer(NamedTuple):
    """The statement that fills a temporary."""

    loop: Parallel
    stores: Sequence[Store]
    """One, or one for each part of a complex number."""


class _Reading(NamedTuple):
    """A place at which the elements of a temporary are wanted, once its readers have been fused."""

    load: Op
    """The load that is left in the function, by way of which they are wanted."""
    at: tuple[Form, ...] | None
    """In the counters around that load. None if it comes from data."""
    sweeps: bool
    """Whether all elements are surely wanted."""
    depth: int
    """The number of temporaries in between."""


def fuse(function: Function, report: Report) -> Function:
    if not any(isinstance(op, Store) and op.fills for op in function.body.walk()):
        return function
    return _Fuser(_Chooser(function, report).run()).run(function)


class _Chooser:
    def __init__(self, function: Function, report: Report) -> None:
        self.report, self.aliases, self.facts = report, Aliases(function), LazyFacts()
        self.around: dict[Op, tuple[Op, ...]] = {}
        """The operations that hold each, the outermost first."""
        self.starts: dict[Op, int] = {}
        self.ends: dict[Op, int] = {}
        self.users = defaultdict[Buffer, list[Op | None]](list)
        """None stands for a region that gives the buffer."""
        self.writes: list[Access | Topology] = []
        self.readings: dict[Op, list[_Reading]] = {}
        """For each statement that is fused."""
        self.survey(function.body, ())

    def survey(self, region: Region, around: tuple[Op, ...]) -> None:
        for op in region.ops:
            self.around[op], self.starts[op] = around, len(self.starts)
            for operand in op.operands:
                if isinstance(operand, Buffer):
                    self.users[operand].append(op)
            if isinstance(op, Access | Topology) and op.writes and not (isinstance(op, Store) and op.fills):
                self.writes.append(op)
            for inner in op.regions:
                self.survey(inner, (*around, op))
            self.ends[op] = len(self.starts)
        for result in region.results:
            if isinstance(result, Buffer):
                self.users[result].append(None)

    def run(self) -> dict[Buffer, _Producer]:
        fused = {}
        for array in reversed([op.array for op in self.starts if isinstance(op, Allocate)]):
            stores = [op for op in self.users[array] if isinstance(op, Store) and op.fills]
            loads = [op for op in self.users[array] if isinstance(op, Load) and op.is_proved and op.is_unconditional]
            if not stores or len(stores) + len(loads) < len(self.users[array]):
                continue
            loop = self.around[stores[0]][-1]
            assert isinstance(loop, Parallel)
            if loop.body.find(Parallel):
                continue
            readings = [reading for load in loads for reading in self.readings_by(load, loop.rank)]
            if obstacle := next(self.obstacles(loop, readings), None):
                self.report.add(loop.site, f"a temporary array, since {obstacle}")
            else:
                fused[array], self.readings[loop] = _Producer(loop, stores), readings
        return fused

    def readings_by(self, load: Load, rank: int) -> Iterator[_Reading]:
        reader = self.around[load][-1] if self.around[load] else load
        index = tuple(map(self.form, load.index[:rank]))
        if reader not in self.readings:
            yield _Reading(load, index, load.sweeps, 0)
            return
        own = reader.body.own_values().difference(reader.body.args)
        is_affine = own.isdisjoint(atom for form in index for atom, _ in form.terms if atom.op and not atom.op.is_pure)
        distinct = {(each.at, self.around[each.load]): each for each in self.readings[reader]}
        for outer in distinct.values():
            counters = dict(zip(reader.body.args, outer.at or (), strict=False))
            composed = tuple(_substituted(form, counters) for form in index) if is_affine and outer.at else None
            yield _Reading(outer.load, composed, outer.sweeps and load.sweeps, outer.depth + 1)

    def form(self, coordinate: Value) -> Form:
        """An axis is seldom broadcast at run time, so that is left out of account."""
        total = Form(constant=(form := self.facts.scalar_form(coordinate)).constant)
        for atom, factor in form.terms:
            total = total.plus(self.form(atom.op.index) if isinstance(atom.op, Stretch) else Form.of(atom), factor)
        return total

    def obstacles(self, loop: Parallel, readings: Sequence[_Reading]) -> Iterator[str]:
        home, loads = self.around[loop], loop.body.find(Load)
        size = cost.size(loop.body) - len(loop.body.find(Load, Store))
        may_fail = loop.body.find(Check) or any(load.has_effect for load in loads)
        if may_fail and not self.is_swept(home, readings):
            yield "it may fail for an element that is never read"
        if any(each.depth >= Fusion.longest_chain for each in readings):
            yield "the expression is very long"
        if (loads or size > Fusion.trivial_size) and any(self.is_repeated(each, home) for each in readings):
            yield "each of its elements is read many times"
        places = {(each.at, self.around[each.load]) for each in readings}
        if len(places) > 1 and (len(places) - 1) * self.whole_size(loop) > Fusion.recomputed_size:
            yield f"it would be computed {len(places)} times"
        last = max((self.end_of(each.load, home) for each in readings), default=0)
        first = bisect_right(self.writes, self.ends[loop] - 1, key=self.starts.__getitem__)
        for write in self.writes[first : bisect_right(self.writes, last - 1, key=self.starts.__getitem__)]:
            if any(self.aliases.may_overlap(write.buffer, load.buffer) for load in loads):
                yield f"`{write.label}` is written before it is read for the last time"

    def whole_size(self, loop: Op, depth: int = 0) -> float:
        """Of an element, together with the temporaries that only it reads, and that would be fused into it."""
        loads = loop.body.find(Load)
        total: float = cost.size(loop.body) - len(loop.body.find(Load, Store))
        for load in loads:
            match self.users[load.buffer]:
                case [Store(fills=True) as store, Load()] if depth < Fusion.recomputed_size:
                    total += self.whole_size(self.around[store][-1], depth + 1)
                case _:
                    total += 1 / 4
        return total

    def is_swept(self, home: tuple[Op, ...], readings: Sequence[_Reading]) -> bool:
        """Whether a loop beside the temporary reads all of it, or one on each side of a branch does."""
        paths = [self.around[each.load] for each in readings if each.sweeps]
        if any(path[:-1] == home for path in paths):
            return True
        branches = {path[-2] for path in paths if path[:-2] == home and len(path) > 1 and isinstance(path[-2], If)}
        return any(all(any(path[-1] in side.ops for path in paths) for side in op.regions) for op in branches)

    def is_repeated(self, reading: _Reading, home: tuple[Op, ...]) -> bool:
        """Whether some loop between the temporary and a reading leaves the index as it is, or may do so."""
        moving = {atom for form in reading.at or () for atom, _ in form.terms}
        for op in self.around[reading.load][len(home) :]:
            if isinstance(op, Parallel):
                counters = [at for at, stop in zip(op.body.args, op.stops, strict=True) if stop.constant != 1]
                if not moving.issuperset(counters):
                    return True
            elif isinstance(op, Loop) and not (isinstance(op, For) and op.counter in moving):
                return True
        return False

    def end_of(self, load: Op, home: tuple[Op, ...]) -> int:
        """The position before which all writes may come before a load. A statement's own stores never do."""
        loop = next((op for op in self.around[load][len(home) :] if isinstance(op, Loop | Parallel)), load)
        return self.starts[loop] if isinstance(loop, Parallel) and loop.is_statement else self.ends[loop]


def _substituted(form: Form, forms: dict[Value, Form]) -> Form:
    total = Form(constant=form.constant)
    for atom, factor in form.terms:
        total = total.plus(forms[atom] if atom in forms else Form.of(atom), factor)
    return total


class _Fuser(Rewriter):
    def __init__(self, fused: dict[Buffer, _Producer]) -> None:
        super().__init__()
        self.fused, self.gone = fused, {op for array, (loop, _) in fused.items() for op in (array.op, loop)}
        self.new.update(zip(fused, fused, strict=True))

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if op in self.gone:
            return op.results
        if not (isinstance(op, Load) and op.buffer in self.fused):
            return self.copy(op, operands)
        (loop, stores), b = self.fused[op.buffer], self.b
        index = [b.compute(b.facts.scalar_form(at)) for at in op.on(operands).index]
        at, part = index[: loop.rank], b.facts.number(index[-1]) if len(stores) > 1 else 0
        body = Region(loop.body.args, [op for op in loop.body.ops if op not in stores], tuple(s.value for s in stores))
        return [b.remember((loop, *at), lambda: self.inline(body, *at))[part or 0]]
