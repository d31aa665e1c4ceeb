"""Block each contraction for the registers and the caches, if it is large.

A loop with several inner loops is distributed over them. `contractions` finds the nests, and `panels` writes them.

Assumes unrolled IR. The nest stays as it is for small calls, and for those in which a check may fail or cells may meet.
"""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

from plait import ops
from plait.analysis.dependence import Condition, carried_dependences
from plait.analysis.nests import Nest
from plait.analysis.ranges import Facts, LazyFacts
from plait.analysis.slices import backward_slice
from plait.analysis.spans import Unbounded
from plait.ir import Function, Op, Region, Value
from plait.ir.operations import For, If, Loop, Parallel, Store
from plait.ops import Vector
from plait.passes.core.options import Machine, Report
from plait.passes.core.rewrite import Rewriter
from plait.passes.transforms.contractions import Contraction, find_contraction, is_steady
from plait.passes.transforms.independence import are_independent, is_usual, may_move
from plait.passes.transforms.panels import Panels


class _Blocking(NamedTuple):
    """Of a loop, which is distributed over the pieces of its body."""

    pieces: Sequence[Contraction | Region]
    dependences: Sequence[tuple[Nest, Condition]]


def block_contractions(function: Function, machine: Machine, report: Report) -> Function:
    facts = LazyFacts(function.body)
    chosen = dict(_choose(facts, function.body, (), report))
    return _Blocker(chosen, facts, machine, report).run(function) if chosen else function


def _choose(facts: Facts, region: Region, around: tuple[For, ...], report: Report) -> Iterator[tuple[Op, _Blocking]]:
    for op in region.ops:
        if isinstance(op, For | Parallel) and (found := _blocking(facts, op, around, report)):
            yield op, found
        elif not isinstance(op, Parallel):
            for inner in op.regions:
                if not (isinstance(op, If) and inner is op.cold):
                    yield from _choose(facts, inner, (*around, op) if isinstance(op, For) else around, report)


def _blocking(facts: Facts, loop: For | Parallel, around: Sequence[For], report: Report) -> _Blocking | None:
    every = list(loop.walk())
    if loop.results or not loop.body.find(For) or not all(map(may_move, every)):
        return None
    if any(value.shape for op in every for value in op.operands):
        return None
    pieces = [find_contraction(facts, loop, body.ops) or body for body in _distributed(loop.body)]
    nests = [Nest(piece.box, around=around) for piece in pieces if isinstance(piece, Contraction)]
    if nests and len(pieces) > 1 and isinstance(loop, For):
        nests.append(Nest(loop, around=around))
    dependences = [(nest, carried_dependences(nest)[0]) for nest in nests]
    if any(is_usual(condition) for _, condition in dependences):
        report.add(loop.site, "not tiled for the registers, since one total may depend on another")
        return None
    return _Blocking(pieces, dependences) if nests else None


def _distributed(body: Region) -> list[Region]:
    """A body for each loop in one, and for each run between those, unless a value would have to pass between them."""
    written, runs = {op.buffer for op in body.find(Store)}, list[list[Op]]()
    shared = [op for op in body.ops if is_steady(op, written)]
    for op in (op for op in body.ops if op not in shared):
        if not runs or isinstance(op, Loop | Parallel) or isinstance(runs[-1][0], Loop | Parallel):
            runs.append([])
        runs[-1].append(op)
    bodies, own = list[Region](), body.own_values()
    for run in runs:
        needed = {*run, *backward_slice(shared, Region((), run).free_values())}
        bodies.append(Region(body.args, [op for op in body.ops if op in needed]))
    is_whole = all(op.is_pure or any(op in each.ops for each in bodies) for op in body.ops)
    return bodies if is_whole and all(own.isdisjoint(each.free_values()) for each in bodies) else [body]


class _Blocker(Rewriter):
    def __init__(self, chosen: dict[Op, _Blocking], facts: Facts, machine: Machine, report: Report) -> None:
        super().__init__()
        self.chosen, self.facts, self.machine, self.report = chosen, facts, machine, report

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if op not in self.chosen:
            return self.copy(op, operands)
        b, (pieces, dependences) = self.b, self.chosen[op]
        try:
            parts = [
                Panels(self, self.facts, self.machine, piece) if isinstance(piece, Contraction) else piece
                for piece in pieces
            ]
        except Unbounded:
            self.report.add(op.site, "not tiled for the registers, since an index cannot be checked beforehand")
            return self.copy(op, operands)
        tiles, rank = [part for part in parts if isinstance(part, Panels)], len(op.body.args)
        for tile in tiles:
            self.report.add(op.site, f"if it is large, tiles of {tile.rows} x {tile.width} totals stay in registers")

        def blocked() -> None:
            for part in parts:
                if isinstance(part, Panels):
                    part.run()
                else:
                    is_lanes = not part.find(Parallel)
                    b.parallel(operands[:rank], operands[rank:], partial(self.inline, part), vectorised=is_lanes)

        tests = [*(tile.is_suitable for tile in tiles), *(are_independent(self, *each) for each in dependences)]
        return b.when(reduce(ops.and_, tests), blocked, partial(self.copy, op, operands), likely=False)
