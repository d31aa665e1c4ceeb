"""Rewrite the code inside one grid, for the threads that run it.

The threads of a block are a team until they reach the loop that takes them. Up to there all run the same serial code
and hold the same values, and only the first of them writes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from functools import partial, reduce

from plait import ops
from plait._lightclass import lightclass
from plait.ir import Buffer, Function, Op, Value
from plait.ir.machine import Aligned
from plait.ir.operations import Access, Check, Parallel, Print
from plait.ops import Vector
from plait.passes.core.options import Report
from plait.passes.core.rewrite import Rewriter
from plait.passes.gpu import remarks
from plait.passes.gpu.alignment import multiple_of
from plait.passes.gpu.cells import Cells
from plait.passes.gpu.groups import ThreadPlan, one_each, several
from plait.passes.gpu.jam import is_light
from plait.passes.gpu.nests import Survey
from plait.passes.gpu.sections import Uses, everything, sections
from plait.passes.gpu.threads import Room, Team, barrier, clamp
from plait.passes.gpu.walks import Walk
from plait.passes.schedule.plan import limited

_OUTER_BITS, _STAGE_BITS, _INNER_BITS = 32, 6, 25
"""A rank is made of the outermost loop's iteration, how far its body has got, and an inner loop's iteration."""


@lightclass
class Version:
    """What the host has found to hold before it launches a grid."""

    reach: int | None = None
    """If no check can fail, how far from zero the bounds of parallel loops lie at most."""
    aligned: Mapping[Buffer, Aligned] = field(default_factory=dict)


def _has_effect(op: Op) -> bool:
    return op.writes or isinstance(op, Print)


class DeviceCode(Rewriter):
    def __init__(self, function: Function, report: Report) -> None:
        super().__init__()
        self.function, self.report = function, report
        self.survey, self.uses = Survey(function), Uses(function.body)
        self.version = Version()
        self.team: Team | None = None
        """The block, while no loop has taken its threads."""
        self.outer: Vector = 0
        self.stage = 0

    def rewrite_all(self, ops: Sequence[Op]) -> None:
        if self.team is None:
            super().rewrite_all(ops)
            return
        for is_section, run in sections(ops, _has_effect, lambda op: isinstance(op, Parallel)):
            if is_section:
                self.alone(self.team, run)
            else:
                super().rewrite_all(run)

    def alone(self, team: Team, run: Sequence[Op]) -> None:
        """The first thread runs some operations, and hands their results to the others."""
        rooms = {value: Room(self.b, "shared", value.dtype, 1) for value in self.uses.beyond(run)}

        def lead() -> None:
            self.rewrite_all(run)
            for value, room in rooms.items():
                room.put(0, self.new[value])

        self.team = None
        barrier(self.b)
        self.b.when(ops.eq(team.member, 0), lead)
        barrier(self.b)
        self.team = team
        self.new.update((value, room.get(0)) for value, room in rooms.items())

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if isinstance(op, Parallel):
            bounds = self.bounds(operands)
            walk = self.walk(op, bounds, self.announce_inner)
            is_filled = reduce(ops.and_, map(ops.lt, walk.starts, walk.stops))
            results = self.b.when(is_filled, partial(self.inner, op, walk), lambda: walk.trees.nothing)
            self.announce_inner(self.b.value(0))
            return results
        is_safe = self.version.reach is not None
        if is_safe and isinstance(op, Access) and not op.is_proved:
            strict = (axis for axis in range(op.buffer.type.rank) if op.rule(axis) == "error")
            return self.copy(op, operands, proved=frozenset((*strict, *op.proved)), safe=True)
        return [] if is_safe and isinstance(op, Check) else self.copy(op, operands)

    def bounds(self, operands: Sequence[Value]) -> list[Value]:
        b, reach = self.b, self.version.reach
        if reach is None:
            return [limited(b, bound) for bound in operands]
        rank, bounds = len(operands) // 2, list(operands)
        for axis, (start, stop) in enumerate(zip(operands[:rank], operands[rank:], strict=True)):
            if b.trips(start, stop) is None:  # narrower intervals, where they hide no linear form that matters
                is_aligned = any(factor % 2 == 0 for _, factor in b.facts.scalar_form(start).terms)
                bounds[axis] = start if is_aligned else clamp(b, start, -reach, reach)
                bounds[rank + axis] = clamp(b, stop, -reach, reach)
        return bounds

    def walk(self, loop: Parallel, bounds: Sequence[Value], announce: Callable[[Value], None]) -> Walk:
        is_ordered = self.survey.is_ordered(loop)
        return Walk(self, loop, bounds, announce, is_ordered=is_ordered, is_jammed=self.is_jammed(loop))

    def is_jammed(self, loop: Parallel) -> bool:
        return (self.version.reach is not None or loop.small) and is_light(loop.body)

    def plan(self, loop: Parallel) -> ThreadPlan:
        """For a loop that takes threads."""
        if self.is_jammed(loop):
            return several(self.survey, loop, is_wide=bool(self.version.aligned))
        return one_each(self.survey, loop)

    def cells(self, walk: Walk, plan: ThreadPlan) -> Cells:
        multiples = {stop: multiple_of(stop, self.version.aligned) for stop in walk.stops}
        return Cells(self.b, walk.starts, walk.stops, plan.grouping, multiples)

    def inner(self, loop: Parallel, walk: Walk) -> Sequence[Value]:
        team = self.team
        if team is None or not self.survey.takes_threads(loop):
            return walk.one_by_one()
        plan, writes = self.plan(loop), any(map(_has_effect, everything([loop])))
        remarks.threaded(self.report, self.survey, loop, plan, self.version.aligned, "the threads of a block")
        self.team, self.stage = None, self.stage + 1
        if writes:
            barrier(self.b)
        results = walk.reduce(team, plan) if loop.results else walk.spread(team, self.cells(walk, plan), plan.repeats)
        if writes:
            barrier(self.b)
        self.team, self.stage = team, self.stage + 1
        return results

    def announce_outer(self, number: Value) -> None:
        self.outer, self.stage = number, 0
        self.announce_inner(self.b.value(0))

    def announce_inner(self, number: Value) -> None:
        if self.version.reach is None:
            outer = ops.minimum(self.b.value(self.outer), 2**_OUTER_BITS - 1) << _STAGE_BITS
            stage = outer + min(self.stage, 2**_STAGE_BITS - 1) << _INNER_BITS
            self.b.emit("rank", [stage + ops.minimum(number, 2**_INNER_BITS - 1)])
