"""Visit the boxes of one parallel loop, the groups in a box, and the lanes of a group."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import gcd
from typing import TYPE_CHECKING

import numpy as np

from plait import ops
from plait.analysis import cost
from plait.analysis.ranges import Interval
from plait.ir import Region, Type, Value, types_of
from plait.ir.machine import Planned
from plait.ir.operations import Access, If, Load, Store
from plait.ir.plan import Plan, Step
from plait.passes.core.options import Machine
from plait.passes.core.parts import any_marked
from plait.passes.core.rewrite import Rewriter
from plait.passes.loops.caches import CachePolicy
from plait.passes.loops.rows import Row, RowWalk, State, may_repeat, writes_apart
from plait.passes.routines.trees import Tree
from plait.passes.schedule.lanes import is_division
from plait.passes.schedule.ranges import anchors_of, box_ranges
from plait.passes.schedule.tasks import Range, identities

if TYPE_CHECKING:
    from plait.passes.reductions.subtrees import Leaf


_NARROW = 2**31 - 2**16
"""The interior's lanes stay below this, so that an index and its neighbours fit 32 bits."""
_UNBOUNDED = 2**62
_MANY_ACCESSES = 16


class Boxes:
    """Its ranges count boxes along `plan.order` and then, if the loop is sparse, listed blocks."""

    def __init__(
        self, rewriter: Rewriter, caches: CachePolicy, machine: Machine, op: Planned, operands: Sequence[Value]
    ) -> None:
        self.rewriter, self.b, self.caches, self.op = rewriter, rewriter.b, caches, op
        self.plan: Plan = op.plan
        self.sparse = op.sparse
        self.reducers: Sequence[str] = op.reducers
        rank = len(self.plan.order)
        outputs = op.on(operands).outputs
        bounds = operands[: len(operands) - len(outputs)]
        self.starts, self.stops, self.lows, self.highs = (list(bounds[k * rank : (k + 1) * rank]) for k in range(4))
        self.anchors = anchors_of(self.b, self.plan, self.starts)
        self.is_narrowed = [False] * rank
        self.leaves: Sequence[Leaf] = ()
        if outputs:
            from plait.passes.reductions.subtrees import leaves_of

            self.leaves = leaves_of(op.on(operands), machine)
        self.streams_rows = False
        if self.lows:
            self.shrink_interior()

    def shrink_interior(self) -> None:
        """The interior must also lie inside the loop, wherever a box could stick out of it."""
        fields = [op.buffer for op in self.op.body.walk() if isinstance(op, Access)]
        for axis, lanes in enumerate(self.plan.extents(self.plan.lanes)):
            low, high = ops.maximum(self.lows[axis], -_UNBOUNDED), ops.minimum(self.highs[axis], _UNBOUNDED)
            if self.may_stick_out(axis):
                low, high = ops.maximum(low, self.starts[axis]), ops.minimum(high, self.stops[axis])
            if lanes > 1 and all(field.type.narrow for field in fields):
                low, high = ops.maximum(low, -_NARROW), ops.minimum(high, _NARROW)
                self.is_narrowed[axis] = True
            self.lows[axis], self.highs[axis] = ops.minimum(low, _UNBOUNDED), ops.maximum(high, -_UNBOUNDED)

    def may_stick_out(self, axis: int) -> bool:
        return self.plan.box[axis] > 1 or self.sparse is not None

    def ranges(self, blocks: Value | None) -> list[Range]:
        return box_ranges(self.b, self.op, self.starts, self.stops, blocks)

    def run(self, blocks: Value | None, ranges: Sequence[Range]) -> State:
        """Visit the boxes in some ranges, and give the results of the reductions over them."""
        b, lanes = self.b, (self.plan.width,) if self.plan.lanes else ()
        state: State = b.values(identities(self.reducers, [Type(r.dtype, lanes or r.shape) for r in self.op.results]))

        def dense(streams_rows: bool) -> State:
            self.streams_rows = streams_rows
            return self.boxes(ranges, self.anchors, state)

        if blocks is None:
            state = b.when(self.caches.streams_rows(self.op), partial(dense, True), partial(dense, False), likely=False)
        else:
            state = b.count(*ranges[-1], state, partial(self.block, blocks, ranges[:-1]))
        return [_fold_lanes(r, total) for r, total in zip(self.reducers, state, strict=True)] if lanes else state

    def block(self, blocks: Value, ranges: Sequence[Range], number: Value, *state: Value) -> State:
        assert self.sparse
        tree, sizes = Tree(self.b, self.sparse), enumerate(self.sparse.type.block_shape)
        corner = [self.starts[axis] + tree.block_number(blocks, number, axis) * size for axis, size in sizes]
        return self.boxes(ranges, corner, state)

    def boxes(self, ranges: Sequence[Range], corner: Sequence[Value], state: State) -> State:
        plan = self.plan
        if not ranges:
            return self.steps(plan.rolled, corner, state, self.subtrees if self.leaves else self.group)
        axis = plan.order[len(ranges) - 1]
        if len(ranges) == 1 and self.lows and self.op.is_by_rows:
            return self.row(axis, ranges[0], corner, state)

        def box(number: Value, *state: Value) -> State:
            return self.boxes(ranges[:-1], _moved(corner, axis, number * plan.box[axis]), state)

        return self.b.count(*ranges[-1], state, box)

    def steps(self, steps: Sequence[Step], corner: Sequence[Value], state: State, visit: Callable[..., State]) -> State:
        if not steps:
            return visit(corner, state)
        axis, size, stride = steps[-1]
        count = self.b.value(size)
        if steps[-1] in self.plan.rolled and self.plan.anchors[axis] is None and not self.sparse:
            count = ops.minimum(count, (self.stops[axis] - corner[axis] + (stride - 1)) // stride)  # blocks are large
        return self.b.count(
            0, count, state, lambda k, *state: self.steps(steps[:-1], _moved(corner, axis, k * stride), state, visit)
        )

    def slid(self, corner: Sequence[Value]) -> list[Value]:
        """Move a group that sticks out of the loop back over the one before, as masks would cost many times more."""
        may_slide, slid = writes_apart(self.rewriter, self.op), list(corner)
        for axis, side in enumerate(self.plan.group):
            if side > 1:
                back = ops.maximum(ops.minimum(corner[axis], self.stops[axis] - side), self.starts[axis])
                slid[axis] = ops.select(may_slide, back, corner[axis])
        return slid

    def group(self, corner: Sequence[Value], state: State) -> State:
        if self.plan.rolled and not self.sparse and may_repeat(self.op):
            corner = self.slid(corner)
        edge = partial(self.steps, self.plan.unrolled, corner, state, self.near_edge)
        if not self.lows:
            return edge()
        is_inside = self.is_interior(corner, self.plan.order)
        return self.b.when(is_inside, partial(self.unless_empty, corner, state), edge, likely=True)

    def near_edge(self, corner: Sequence[Value], state: State) -> State:
        """One visit of a group that is not all interior. In a dense tile at the field's edge, most still are."""
        edge = partial(self.edge, corner, state)
        if not (self.lows and self.plan.unrolled) or self.sparse:
            return edge()
        is_inside = self.is_interior(corner, self.plan.order, self.plan.extents(self.plan.lanes))
        return self.b.when(is_inside, partial(self.interior, corner, state, is_single=True), edge)

    def unless_empty(self, corner: Sequence[Value], state: State) -> State:
        """The interior of a group, which one test passes over if the loop's masks have none of its cells."""
        interior = partial(self.interior, corner, state)
        if not (self.op.masked and self.plan.lanes and not self.leaves and (loads := self.op.body.find(Load))):
            return interior()
        masks = self.rewriter.buffer(loads[0])
        offsets = np.array(self.plan.offsets(self.plan.lanes + self.plan.unrolled)).T
        index = [at + steps for at, steps in zip(corner, offsets, strict=True)]
        return self.b.when(any_marked(self.b, masks, index), interior, lambda: state)

    def subtrees(self, corner: Sequence[Value], state: State) -> State:
        """A group whose state is followed by a queue of what its visits gave for the leaves."""
        count = len(self.leaves)
        queue = identities(self.reducers[-count:], types_of(state[-count:])) * self.plan.unrolled[0].size
        self.caches.prefetch_subtrees(self.op, corner, self.stops[-1] - self.starts[-1])
        results = self.group(corner, [*state, *self.b.values(queue)])
        place = [at - start for at, start in zip(corner, self.starts, strict=True)]
        for number, leaf in enumerate(self.leaves):
            leaf.store(self.b, self.plan, place, results[len(state) + number :: count])
        return results[: len(state)]

    def row(self, axis: int, boxes: Range, corner: Sequence[Value], state: State) -> State:
        def at(visit: Callable[..., State], coordinate: Value, state: State) -> State:
            return visit([*corner[:axis], coordinate, *corner[axis + 1 :]], state)

        def run(is_inside: Value, end: Region) -> State:
            bounds = self.stops[axis], self.lows[axis], self.highs[axis]
            row = Row(corner[axis], self.plan.box[axis], boxes, *bounds, is_inside, self.caches.lines(self.op, corner))
            walk = RowWalk(
                self.rewriter, self.op, row, partial(at, self.interior), partial(at, partial(self.edge, body=end))
            )
            if self.streams_rows:
                return walk.with_border(state, partial(at, self.streaming))
            return walk.with_border(state, None) if has_border else walk.without_border(state)

        def outside(box: Value, *state: Value) -> State:
            return at(self.edge, corner[axis] + box * self.plan.box[axis], state)

        edge, _, *rim = self.op.regions
        has_border = self.op.attrs["has_border"] or self.plan.anchors[axis] is not None
        is_inside = self.is_interior(corner, self.plan.order[1:])
        if not rim:
            return run(is_inside, edge)
        edges = partial(self.b.count, *boxes, state, outside)
        return self.b.when(is_inside, partial(run, self.b.value(True), *rim), edges, likely=True)

    def is_interior(self, corner: Sequence[Value], axes: Sequence[int], extents: Sequence[int] = ()) -> Value:
        """Whether a group is, or a box of other extents."""
        result, extents = self.b.value(True), extents or self.plan.group
        for axis in reversed(axes):
            result &= (corner[axis] >= self.lows[axis]) & (corner[axis] <= self.highs[axis] - extents[axis])
        return result

    def interior(self, corner: Sequence[Value], state: State, *, is_single: bool = False) -> State:
        b = self.b
        corner = [
            self.narrowed(at) if is_narrowed else at for at, is_narrowed in zip(corner, self.is_narrowed, strict=True)
        ]
        self.caches.prefetch_band(self.op, corner)
        for offset in self.plan.offsets(() if is_single else self.plan.unrolled):
            index = self.index([coordinate + shift for coordinate, shift in zip(corner, offset, strict=True)])
            state = self.visit(self.op.regions[1], b.value(True), index, state)
        return state

    def streaming(self, corner: Sequence[Value], state: State) -> State:
        """The interior of a row that streams. It is a loop of its own, so that the ordinary one has no test."""
        with self.caches.streaming(self.op):
            return self.interior(corner, state)

    def narrowed(self, coordinate: Value) -> Value:
        """A coordinate of the interior, known to be narrow, and still known modulo what it was."""
        b = self.b
        form = b.facts.scalar_form(coordinate)
        if b.facts.interval(coordinate).within(Interval(-_NARROW, _NARROW)):
            return coordinate
        common = gcd(*(factor for _, factor in form.terms)) or 1
        whole, rest = b.divide(form, common)
        known = b.assume(b.compute(whole), -_NARROW // common - 1, _NARROW // common)
        return b.compute(rest.plus(b.facts.scalar_form(known), common))

    def edge(self, corner: Sequence[Value], state: State, body: Region | None = None) -> State:
        body = body or self.op.body
        if self.has_scalar_edge(body):
            return self.steps(self.plan.lanes, corner, state, partial(self.masked, body))
        return self.masked(body, self.index(corner), state)

    def has_scalar_edge(self, body: Region) -> bool:
        """Masking each of many accesses takes long to compile, and gains little if a loop has only its two ends."""
        inner = list(cost.expanded(body))
        if any(map(is_division, inner)):
            return False  # one for each element would cost more than the interior of a row
        is_plain = not self.reducers and all(op.is_pure or isinstance(op, (Load, Store, If)) for op in inner)
        return is_plain and len(body.args) == 1 and sum(isinstance(op, Access) for op in inner) > _MANY_ACCESSES

    def masked(self, body: Region, index: Sequence[Value], state: State) -> State:
        uniform, lanes = self.b.value(True), self.b.value(True)
        for axis, coordinate in enumerate(index):
            if self.may_stick_out(axis):
                is_inside = (coordinate >= self.starts[axis]) & (coordinate < self.stops[axis])
                uniform, lanes = (uniform, lanes & is_inside) if coordinate.shape else (uniform & is_inside, lanes)
            if self.leaves and coordinate.shape:
                uniform &= coordinate[0] < self.stops[axis]
        visit = partial(self.visit, body, lanes, index, state)
        return self.b.when(uniform, visit, partial(self.skip, state))

    def skip(self, state: State) -> State:
        neutral = self.b.values(identities(self.reducers, types_of(state[: len(self.reducers)])))
        return self.absorb(state, neutral) if self.leaves else state

    def index(self, corner: Sequence[Value]) -> list[Value]:
        offsets = np.array(self.plan.offsets(self.plan.lanes)).T
        return [at + steps if steps.any() else at for at, steps in zip(corner, offsets, strict=True)]

    def visit(self, body: Region, mask: Value, index: Sequence[Value], state: State) -> State:
        b = self.b
        if any(coordinate.shape for coordinate in index):
            intervals = [b.facts.interval(coordinate) for coordinate in index]
            region = b.nest("loop", types_of(body.args), partial(self.rewriter.inline, body), intervals)
            mask = ops.broadcast(mask, (self.plan.width,))
            types = types_of(state[: len(self.reducers)])
            results = b.emit("lanes", [mask, *index], types, [region])
            neutral = identities(self.reducers, types)
            parts = [ops.select(mask, result, none) for result, none in zip(results, neutral, strict=True)]
        else:
            parts = self.rewriter.inline(body, *index)
        return self.absorb(state, parts)

    def absorb(self, state: State, parts: Sequence[Value]) -> State:
        """The state after a visit that gave these results."""
        count, queue = len(self.leaves), state[len(parts) :]
        totals = [ops.PRIMITIVES[r](total, part) for r, total, part in zip(self.reducers, state, parts, strict=False)]
        return [*totals, *queue[count:], *parts[len(parts) - count :]]


def _moved(corner: Sequence[Value], axis: int, distance: Value) -> list[Value]:
    return [*corner[:axis], corner[axis] + distance, *corner[axis + 1 :]]


def _fold_lanes(reducer: str, lanes: Value) -> Value:
    combine = ops.PRIMITIVES[reducer]
    while lanes.shape[0] % 2 == 0:
        lanes = combine(lanes[: lanes.shape[0] // 2], lanes[lanes.shape[0] // 2 :])
    result: Value = reduce(combine, (lanes[lane] for lane in range(lanes.shape[0])))
    return result
