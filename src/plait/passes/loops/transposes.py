"""Give a loop that transposes arrays, such as `y[i, j] = x[j, i]`, a version for each size of its extents.

Its plan moves tiles of lanes. An axis shorter than a tile would mask every one, so there are versions with smaller
tiles. Arrays too large for the caches are staged: a block is transposed into scratch memory, whose rows are then
streamed out in whole cache lines. The extents choose at run time, and a version is compiled only when it is taken.

Assumes planned loops, and guarantees the same.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from plait import ops
from plait.analysis import cost
from plait.analysis.cost import saturated_product
from plait.ir import Buffer, Function, Op, Region, Type, Value
from plait.ir.machine import Planned
from plait.ir.operations import Access, Parallel, Store, outermost_loops
from plait.ir.plan import Plan, Step
from plait.ops import Vector
from plait.passes.core.buffers import address_of, allocate, fetch, store, view
from plait.passes.core.options import Machine
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Cpu
from plait.passes.loops.caches import bytes_a_cell, element_number
from plait.passes.loops.rows import may_repeat, writes_apart
from plait.passes.memory.addressing import bounds_of
from plait.storage.fieldtype import CACHE_LINE, SHORT, Digit

_ONE_LANE = np.int64(0)


def version_transposes(function: Function, machine: Machine) -> Function:
    loops: set[Op] = {loop for loop in outermost_loops(function.body) if _transposes(loop)}
    return _Versioner(loops, machine).run(function) if loops else function


def _transposes(loop: Parallel) -> bool:
    """Whether a loop is light, and its lanes are a tile of two axes in blocks of strided fields."""
    if not isinstance(loop, Planned) or loop.sparse or not len(loop.plan.lanes) == len(loop.plan.rolled) == 2:
        return False
    return all(anchor is None for anchor in loop.plan.anchors) and cost.size(loop.body) <= Cpu.light_body


def _halved(plan: Plan) -> Plan:
    """The same boxes, in tiles whose longer side is half as long."""
    most = max(step.size for step in plan.lanes) // 2
    sides = {axis: min(size, most) for axis, size, _ in plan.lanes}
    rolled = (Step(axis, plan.box[axis] // sides[axis], sides[axis]) for axis, _, _ in plan.rolled)
    return replace(plan, lanes=tuple(Step(axis, side, 1) for axis, side in sides.items()), rolled=tuple(rolled))


def _stageable(loop: Planned) -> Store | None:
    """The loop's one store, if every iteration makes it to its own cell of a field with packed rows."""
    stores = loop.body.find(Store)
    if (
        len(stores) != 1
        or not may_repeat(loop)
        or (write := stores[0]) not in loop.body.ops
        or not write.is_unconditional
    ):
        return None
    type, along = write.buffer.type, loop.body.args[loop.plan.lanes[0].axis]
    is_own = len(write.index) == loop.rank and set(write.index) == set(loop.body.args)
    is_packed = is_own and type.block.digits[0] == Digit(write.index.index(along), 1, None, 1)
    return write if is_packed and type.unit == type.dtype.itemsize and write.buffer.is_array else None


class _Versioner(Rewriter):
    def __init__(self, loops: set[Op], machine: Machine) -> None:
        super().__init__()
        self.loops, self.stream_from = loops, machine.stream_from

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if not isinstance(op, Planned) or op not in self.loops:
            return self.copy(op, operands)
        op = self.adopted(op, operands)
        in_tiles = partial(self.in_tiles, op, operands, op.plan)
        along, across = op.plan.lanes
        fastest = {x.index[digit.axis] for x in op.body.find(Access) for digit in x.buffer.type.block.digits[:1]}
        if op.body.args[across.axis] not in fastest:  # all fields have the same rows, so long ones need no tiles
            by_rows = partial(self.copy, op, operands, plan=replace(op.plan, lanes=(along,), rolled=()))
            length = operands[op.rank + along.axis] - operands[along.axis]
            return self.b.when(length >= op.plan.box[along.axis], by_rows, in_tiles)
        if self.stream_from is None or (write := _stageable(op)) is None:
            return in_tiles()
        staged = _Staged(self, op, operands, write)
        return self.b.when(staged.is_worthwhile(self.stream_from), staged.run, in_tiles)

    def in_tiles(self, loop: Planned, bounds: Sequence[Value], plan: Plan) -> Sequence[Value]:
        """By the largest tiles that fit. Extents of up to `SHORT` are constants, and never come to this."""
        fits = reduce(ops.and_, (bounds[loop.rank + axis] - bounds[axis] >= size for axis, size, _ in plan.lanes))
        is_smallest = max(step.size for step in plan.lanes) <= SHORT
        run = partial(self.copy, loop, bounds, plan=plan)
        return run() if is_smallest else self.b.when(fits, run, lambda: self.in_tiles(loop, bounds, _halved(plan)))


class _Staged:
    """The rows of a block lie `along` one axis of the loop, and follow each other `across` another."""

    def __init__(self, rewriter: Rewriter, loop: Planned, bounds: Sequence[Value], write: Store) -> None:
        self.rewriter, self.b, self.loop, self.write = rewriter, rewriter.b, loop, write
        self.starts, self.stops = bounds[: loop.rank], bounds[loop.rank :]
        self.along, self.across = (step.axis for step in loop.plan.lanes)
        self.axes = [loop.body.args.index(coordinate) for coordinate in write.index]
        self.dtype = write.value.dtype
        self.line = CACHE_LINE // self.dtype.itemsize
        self.sides = [1] * loop.rank
        self.sides[self.along], self.sides[self.across] = Cpu.stage_row_bytes // self.dtype.itemsize, Cpu.stage_rows
        self.pitch = self.sides[self.along] + self.line
        """A row has one more line, so that it can be written from one line's start to another's."""

    def is_worthwhile(self, least_bytes: int) -> Value:
        """Whether the arrays are large and the blocks mostly full. The stores must also be in bounds."""
        b, counts = self.b, [stop - start for start, stop in zip(self.starts, self.stops, strict=True)]
        tests = [2 * counts[axis] >= self.sides[axis] for axis in (self.along, self.across)]
        for axis, (origin, extent) in zip(self.axes, bounds_of(b, self.write.buffer), strict=True):
            tests += self.starts[axis] >= origin, self.stops[axis] <= origin + extent
        is_large = saturated_product(b, counts) * bytes_a_cell(self.loop.body) >= least_bytes
        result: Value = reduce(ops.and_, tests, is_large & writes_apart(self.rewriter, self.loop))
        return result

    def run(self) -> Sequence[Value]:
        b, rank = self.b, self.loop.rank
        counts = [(self.stops[axis] - self.starts[axis] - 1) // side + 1 for axis, side in enumerate(self.sides)]

        def block(*numbers: Value) -> Sequence[Value]:
            return allocate(b, Cpu.stage_rows * self.pitch * self.dtype.itemsize, partial(self.block, numbers))

        return b.parallel([0] * rank, counts, block, plan=Plan(self.loop.plan.order, (None,) * rank))

    def block(self, numbers: Sequence[Value], memory: Buffer) -> Sequence[Value]:
        b, along, across = self.b, self.along, self.across
        lows = [start + number * side for start, number, side in zip(self.starts, numbers, self.sides, strict=True)]
        reaches = [self.pitch if axis == along else side for axis, side in enumerate(self.sides)]
        highs = [ops.minimum(low + reach, stop) for low, reach, stop in zip(lows, reaches, self.stops, strict=True)]
        stage = view(b, memory, self.dtype, [self.pitch, 1])
        computing = Region(self.loop.body.args, [op for op in self.loop.body.ops if op is not self.write])

        def fill(*index: Value) -> None:
            self.rewriter.inline(computing, *index)
            place = [index[axis] - lows[axis] for axis in (across, along)]
            store(b, stage, place, self.rewriter.new[self.write.value])

        def flush(row: Value) -> None:
            first = address_of(b, memory) + (row - lows[across]) * (self.pitch * self.dtype.itemsize)
            self.flush([row if axis == across else low for axis, low in enumerate(lows)], first)

        b.parallel(lows, highs, fill, plan=self.loop.plan, vectorised=True, trips=Cpu.stage_rows * self.pitch)
        return b.count(lows[across], highs[across], (), flush)

    def flush(self, corner: Sequence[Value], source: Value) -> None:
        """Write one row of the stage. Only at the two ends of the loop's own row does it cover part of a line."""
        b, field, low, stop = self.b, self.write.buffer, corner[self.along], self.stops[self.along]

        def move(at: Value, lanes: Vector = _ONE_LANE) -> None:
            index = [at + lanes if axis == self.along else corner[axis] for axis in self.axes]
            store(b, field, index, fetch(b, source, at - low, Type(self.dtype, lanes.shape)), streams=lanes.ndim > 0)

        b.site = None  # the report has nothing to say of these copies
        phase = -element_number(b, field, [corner[axis] for axis in self.axes]) % self.line
        begin, end = (ops.minimum(low + phase + offset, stop) for offset in (0, self.sides[self.along]))
        lines = (end - begin) // self.line
        b.count(ops.select(ops.eq(low, self.starts[self.along]), low, begin), begin, (), move)
        b.count(0, lines, (), lambda number: move(begin + number * self.line, np.arange(self.line)))
        b.count(begin + lines * self.line, end, (), move)
