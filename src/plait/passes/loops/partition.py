"""Split each innermost parallel loop into an interior that needs no checks and an edge that does.

Assumes planned loops whose accesses are in logical coordinates. Gives such a loop a second region, the interior, and
operands `*lows, *highs` for the half-open box in which that may run. There, an access lists the axes on which it is
`proved` in bounds. A failed proof only shrinks the box: it never raises, because of `if i > 0: x[i - 1]`.

A small loop over rows gets a third region, the rim, for the two ends of a row that crosses the interior.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from plait.analysis import cost
from plait.analysis.divergence import diverges, varying_values
from plait.analysis.spans import FAR
from plait.ir import Function, Op, Region, Value, types_of
from plait.ir.machine import Lanes, Planned
from plait.ir.operations import Access, Check, For, If, Load, Loop, Parallel, While
from plait.ops import Vector
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Cpu
from plait.passes.loops.borders import Borders
from plait.passes.loops.interior import Interior
from plait.passes.loops.scalar_replacement import hoist_loads, hold_cells
from plait.passes.memory.addressing import bounds_of


class _Version(NamedTuple):
    """The region that is being made."""

    interior: Interior
    borders: Borders
    loads: Mapping[Op, Value]
    """Those that were made before the loop."""


def _has_border(body: Region) -> bool:
    """Whether an index may lie outside its field without failing."""
    accesses = [op for op in body.find(Access) if not op.is_proved]
    if any(not op.is_unconditional or op.buffer.type.sparse or op.rule(0) != "error" for op in accesses):
        return True
    guarded = (inner for op in body.find(If, While) for region in op.regions for inner in region.walk())
    return any(op in accesses or isinstance(op, Check) for op in guarded)


def _under_masks(loop: Planned) -> set[Op]:
    """The accesses that some lanes may skip. What an earlier pass has proved of one says nothing of those lanes."""
    varying = varying_values(loop.body, loop.body.args) if loop.plan.lanes else set()
    divergent = (op for op in loop.body.find(If, Loop) if diverges(op, varying))
    return {access for op in divergent for region in op.regions for access in region.find(Access)}


def partition(function: Function) -> Function:
    return _Partitioner().run(function) if function.body.find(Planned) else function


class _Partitioner(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.version: _Version | None = None
        self.at_edge = False
        self.masked: set[Op] = set()

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if isinstance(op, Planned) and not any(isinstance(inner, (Parallel, Lanes)) for inner in op.body.walk()):
            return self.split(op, operands)
        if self.version is None:
            if self.at_edge and isinstance(op, Access):
                is_doubtful = op in self.masked and not op.is_proved
                return self.copy(op, operands, at_edge=True, proved=frozenset() if is_doubtful else op.proved)
            return self.copy(op, operands)
        interior, borders, loads = self.version
        if op in loads:
            return [loads[op]]
        if isinstance(op, Access):
            return self.access(interior, op, operands)
        if isinstance(op, Check) and op.is_bound:
            index, extent = op.on(operands).values
            if interior.is_fixed(extent) and interior.require_unless_idle(index, self.b.value(0), extent):
                return []
        if isinstance(op, For):
            return self.serial(interior, op, operands)
        simpler = borders.within(interior, op, operands)
        borders.are_used |= simpler is not None
        return self.copy(op, operands) if simpler is None else [simpler]

    def split(self, op: Planned, operands: list[Value]) -> Sequence[Value]:
        b, plan, old, bounds = self.b, op.plan, op.body, operands[: 2 * op.rank]
        borders, (loads, is_hoisted) = Borders(b, old, bounds), hoist_loads(self, old)
        self.at_edge, self.masked = True, _under_masks(op)
        edge = self.loop_body(bounds, old)
        self.at_edge = False

        def proved(interior: Interior) -> Region:
            def body(*args: Value) -> list[Value]:
                interior.args = args
                return self.inline(old, *args)

            self.version = _Version(interior, borders, loads)
            region = b.nest("loop", types_of(old.args), body, [b.facts.interval(arg) for arg in edge.args])
            self.version = None
            return region

        interior = Interior(b, len(old.args), plan.order[-1], None)
        held, is_held = hold_cells(b, proved(interior))
        regions, inner = [edge, held], list(cost.expanded(old))
        has_rim = len(old.args) > 1 and plan.lanes and op.is_by_rows
        if has_rim and len(inner) <= Cpu.small_body and any(isinstance(access, Load) for access in inner):
            rim = Interior(b, len(old.args), plan.order[-1], plan.order[0])
            regions.append(proved(rim))
            interior.intersect(rim)  # the rim has branches that the interior lacks
        interior.insist(is_hoisted & is_held)
        operands = [*bounds, *interior.lows, *interior.highs, *operands[len(bounds) :]]
        return b.emit(
            "partitioned",
            operands,
            types_of(op.results),
            regions,
            **op.attrs,
            has_border=_has_border(old) or borders.are_used,
        )

    def access(self, interior: Interior, op: Access, operands: list[Value]) -> Sequence[Value]:
        field, at_edge = self.buffer(op), interior.rim is not None
        if op.is_proved:
            return self.copy(op, operands, at_edge=at_edge or (op in self.masked and field.is_array))
        ranges, is_sparse = enumerate(bounds_of(self.b, field)), bool(field.type.sparse)
        fixed = ((axis, bounds) for axis, bounds in ranges if all(map(interior.is_fixed, bounds)))
        proved = [axis for axis, bounds in fixed if interior.contains(operands[3 + axis], *bounds, is_sparse)]
        return self.copy(op, operands, proved=frozenset(proved), at_edge=at_edge)

    def serial(self, interior: Interior, op: Op, operands: list[Value]) -> Sequence[Value]:
        """A window that moves with the loop, as `range(i - r, i + r + 1)`, is counted from 0, alike in all lanes."""
        b, (start, stop, *state) = self.b, operands
        shift, length = b.value(0), b.facts.scalar_form(stop).plus(b.facts.scalar_form(start), -1)
        is_window = not interior.is_fixed(start) and all(interior.is_fixed(atom) for atom, _ in length.terms)
        if is_window and interior.require(start, -FAR, FAR) and interior.require(stop, -FAR, FAR):
            shift, start, stop = start, b.value(0), b.compute(length)

        def body(counter: Value, *carried: Value) -> list[Value]:
            are_fixed = interior.is_fixed(start) and interior.is_fixed(stop)
            if counter.op is None and are_fixed and not interior.is_fixed(counter):
                interior.counters[counter] = start, stop
            return self.inline(op.body, counter + shift, *carried)

        return b.count(start, stop, state, body)
