"""Run each pipeline in strips, with a rolling buffer of a few rows for each temporary (Halide's sliding window).

A task takes a strip of the last loop. For each row of it, every stage computes the one new row that it needs, over
the oldest in its buffer. Only the borders between strips are computed twice, and no temporary leaves the caches.

Assumes fused IR. The statements stay as they are for small calls, and for those that broadcast or whose arrays overlap.
"""

from collections.abc import Sequence
from functools import partial, reduce
from math import prod

import numpy as np

from plait import ops
from plait.analysis import cost
from plait.analysis.cost import saturated_product
from plait.analysis.slices import backward_slice
from plait.ir import Buffer, Function, Op, Type, Value
from plait.ir.arrays import allocate
from plait.ir.operations import Access, Allocate, Load, Parallel, Store, Stretch
from plait.ops import INT64, Vector
from plait.passes.arrays.pipelines import Pipeline, Stage, find_pipelines, leading_accesses
from plait.passes.core.options import Report
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Fusion
from plait.passes.memory.overlap import are_apart, fields_in
from plait.storage.fieldtype import CACHE_LINE, SHORT


def run_in_strips(function: Function, report: Report) -> Function:
    pipelines = list(find_pipelines(function, report)) if function.body.find(Allocate) else []
    return _Stripper(pipelines, report).run(function) if pipelines else function


class _Stripper(Rewriter):
    def __init__(self, pipelines: Sequence[Pipeline], report: Report) -> None:
        super().__init__()
        self.report, self.pipelines = report, {stages[-1].loop: stages for stages in pipelines}
        self.deferred = {op for stages in pipelines for stage in stages[:-1] for op in (stage.array, stage.loop)}
        """Until the last stage of their pipeline."""

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if op in self.deferred:
            return op.results
        if not (isinstance(op, Parallel) and op in self.pipelines):
            return self.copy(op, operands)
        stages = self.pipelines[op]
        for stage in stages[:-1]:
            kept = f"{stage.rows} row{'s' * (stage.rows > 1)}" if len(stage.axes) > 1 else "a stretch"
            self.report.add(stage.loop.site, f"if it is large, it is computed in strips, which keep {kept} of it")

        def whole() -> None:
            for each in (op for stage in stages for op in (stage.array, stage.loop) if op):
                self.b.site = each.site
                results = self.copy(each, [self.new[operand] for operand in each.operands])
                self.new.update(zip(each.results, results, strict=True))

        strips = _Strips(self, stages)
        return self.b.when(strips.is_suitable(), strips.write, whole, likely=False)


class _Strips(Rewriter):
    def __init__(self, rewriter: Rewriter, stages: Pipeline) -> None:
        super().__init__()
        self.b, self.new, self.stages, self.last = rewriter.b, rewriter.new, stages, stages[-1]
        self.kept = {stage.array.array: stage for stage in stages if stage.array}
        self.is_rolling = len(self.last.axes) > 1
        flat = (stage for stage in stages if stage.loop.rank == len(stage.axes))
        self.longest = max(flat, key=lambda stage: cost.size(stage.loop.body), default=None)
        self.rings: dict[Buffer, Buffer] = {}
        self.left = self.b.value(0)
        """Where the open strip starts, across."""

    def lengths(self, stage: Stage) -> list[Value]:
        loop = stage.loop
        return [self.new[stop] - self.new[start] for start, stop in zip(loop.starts, loop.stops, strict=True)]

    def column_bytes(self, array: Buffer) -> Value:
        """Of what has one coordinate in each direction."""
        stage = self.kept[array]
        others = [length for axis, length in enumerate(self.lengths(stage)) if axis not in stage.axes]
        parts = [extent or 1 for extent in array.type.extents[stage.loop.rank :]]
        return saturated_product(self.b, [array.type.dtype.itemsize, *others, *parts])

    def is_suitable(self) -> Value:
        b, bodies, lengths = self.b, [stage.loop.body for stage in self.stages], self.lengths(self.last)
        stored = fields_in(self.last.loop.body, Store)
        read = [each for body in bodies for each in fields_in(body, Load) if each not in self.kept]
        doubts = (self.new[op.is_broadcast] for body in bodies for op in body.find(Stretch))
        column = sum(map(self.column_bytes, self.kept), b.value(0))
        size = saturated_product(b, [column, *(lengths[axis] for axis in self.last.axes)])
        row = saturated_product(b, [column, lengths[self.last.axes[-1]]])
        is_large = (size >= Fusion.least_strips) & (row >= Fusion.shortest_row * len(self.kept))
        return b.value(
            reduce(ops.and_, map(ops.not_, doubts), is_large) & are_apart(b, self.buffers(stored), self.buffers(read))
        )

    def write(self) -> None:
        b, last, lengths = self.b, self.last, self.lengths(self.last)
        *down, across = (lengths[axis] for axis in last.axes)
        column = sum(
            (self.column_bytes(array) * (stage.rows if down else 1) for array, stage in self.kept.items()), b.value(0)
        )
        halos = [max(len(stage.needs[k]) for stage in self.stages) for k in range(len(last.axes))]
        widest = ops.maximum(Fusion.strip_bytes // column, Fusion.halo_share * halos[-1])
        counts = [-(-across // widest)]
        if down:
            work = saturated_product(b, [*lengths, sum(cost.size(stage.loop.body) for stage in self.stages)]) // 8
            (tasks,) = b.emit("share", [work], [Type(INT64)], most=Fusion.strips_a_thread)
            counts.insert(0, ops.maximum(ops.minimum(-(-tasks // counts[0]), down[0] // (2 * halos[0])), 1))
        sides = [-(-length // count) for length, count in zip((*down, across), counts, strict=True)]

        def strip(*numbers: Value) -> None:
            bounds = [(self.new[last.loop.starts[axis]], self.new[last.loop.stops[axis]]) for axis in last.axes]
            lows = [start + number * side for (start, _), number, side in zip(bounds, numbers, sides, strict=True)]
            highs = [ops.minimum(low + side, stop) for (_, stop), low, side in zip(bounds, lows, sides, strict=True)]
            self.left, self.rings = lows[-1], {array: self.ring(array, sides[-1]) for array in self.kept}
            if down:
                lead = max(len(stage.needs[0]) for stage in self.stages) - 1
                b.count(lows[0] - lead, highs[0], (), partial(self.row, lows[0], highs[-1]))
            else:
                for stage in self.stages:
                    self.part(stage, highs[-1], None)

        b.parallel([0] * len(counts), counts, strip)

    def ring(self, array: Buffer, width: Value) -> Buffer:
        """Its rows start on cache lines."""
        stage, type = self.kept[array], array.type
        extents: list[Vector] = [*self.lengths(stage), *type.extents[stage.loop.rank :]]
        extents[stage.axes[0]] = stage.rows
        extents[stage.axes[-1]] = width + len(stage.needs[-1]) - 1
        if (fastest := type.block.digits[0].axis) in stage.axes or type.extents[fastest] is None:
            line = max(CACHE_LINE // type.dtype.itemsize, 1)
            extents[fastest] = -(-extents[fastest] // line) * line
        return allocate(self.b, type.dtype, extents, array.name, [digit.axis for digit in type.block.digits])

    def row(self, top: Value, right: Value, y: Value) -> None:
        for stage in self.stages:
            need, loop, axis = stage.needs[0], stage.loop, stage.axes[0]
            at = y + need[-1]
            is_needed = (
                (at >= top + need.start) & (at >= self.new[loop.starts[axis]]) & (at < self.new[loop.stops[axis]])
            )
            self.b.when(is_needed, partial(self.part, stage, right, at))

    def part(self, stage: Stage, right: Value, y: Value | None) -> None:
        """A stage in the open strip, and in one row of it if it has rows."""
        loop, across, need = stage.loop, stage.axes[-1], stage.needs[-1]
        starts, stops = ([self.new[bound] for bound in bounds] for bounds in (loop.starts, loop.stops))
        starts[across] = ops.maximum(starts[across], self.left + need.start)
        stops[across] = ops.minimum(stops[across], right + need[-1])
        axes = [axis for axis in range(loop.rank) if y is None or axis != stage.axes[0]]

        def body(*own: Value) -> list[Value]:
            index = dict(zip(axes, own, strict=True))
            if stage is self.longest and y is not None:
                self.prefetch(y - stage.needs[0][-1] + 1, index[across])
            return self.inline(loop.body, *(index.get(axis, y) for axis in range(loop.rank)))

        self.b.site = loop.site
        self.b.parallel([starts[axis] for axis in axes], [stops[axis] for axis in axes], body)

    def prefetch(self, y: Value, x: Value) -> None:
        """Ask for what the stages will need from memory for another row of the last, or memory would be idle now."""
        for stage in self.stages:
            loop, streams = stage.loop, leading_accesses(stage, self.kept)
            others = [axis for axis in range(loop.rank) if axis not in stage.axes]
            counts = [self.b.facts.number(self.new[loop.stops[axis]]) or SHORT + 1 for axis in others]
            for rest in np.ndindex(*counts) if prod(counts) <= SHORT else ():
                index = dict(zip((*stage.axes, *others), (y + stage.needs[0][-1], x, *rest), strict=True))
                self.new.update((counter, self.b.value(index[axis])) for axis, counter in enumerate(loop.body.args))
                for op in streams:
                    self.rewrite_all(backward_slice(loop.body.ops, op.index))
                    operands = [
                        self.new[op.buffer],
                        True,
                        np.zeros((), op.value.dtype),
                        *(self.new[at] for at in op.index),
                    ]
                    self.b.emit("hint", operands, proved=frozenset(range(len(op.index))))

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if isinstance(op, Stretch):
            return operands[:1]
        if not (isinstance(op, Access) and op.buffer in self.kept):
            return self.copy(op, operands)
        stage, index = self.kept[op.buffer], operands[3:]
        index[stage.axes[-1]] -= self.left + stage.needs[-1].start
        if self.is_rolling:
            index[stage.axes[0]] %= stage.rows
        changes = {"fills": False} if isinstance(op, Store) else {"sweeps": False}
        return self.copy(op, [self.rings[op.buffer], *operands[1:3], *index], **changes)
