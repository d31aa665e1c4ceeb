"""Write a contraction in panels, slabs and tiles of registers.

A task takes a panel of columns as wide as a few registers, and many rows, whose totals it keeps in scratch. It packs a
slab of what the columns read, which is then contiguous in any layout, and goes through that once for every few rows
(unroll-and-jam). Each total still takes its terms one by one, in the order of the source.
"""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import accumulate

import numpy as np

from plait import ops
from plait.analysis import cost
from plait.analysis.accesses import Cell
from plait.analysis.cost import saturated_product
from plait.analysis.ranges import Facts
from plait.analysis.slices import backward_slice
from plait.ir import Buffer, Op, Region, Type, Value
from plait.ir.operations import Access, Check, Load, Store
from plait.ops import INT64, Vector
from plait.passes.core.buffers import allocate, cut_out, load, store, view
from plait.passes.core.folder import Body
from plait.passes.core.options import Machine
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Cpu
from plait.passes.memory.proofs import Proof
from plait.passes.transforms.contractions import Contraction
from plait.storage.fieldtype import CACHE_LINE


class Panels:
    """Raises `Unbounded` if no test beforehand can show that the serial loop's loads are in bounds."""

    def __init__(self, rewriter: Rewriter, facts: Facts, machine: Machine, nest: Contraction) -> None:
        assert nest.axes
        self.rewriter, self.b, self.nest, loop = rewriter, rewriter.b, nest, nest.loop
        self.row_axis, self.lane_axis = nest.axes
        itemsize = max(4, *(total.dtype.itemsize for total in nest.totals))
        self.width = Cpu.tile_registers[machine.register_bits] * machine.register_bits // 8 // itemsize
        self.rows = max(min(Cpu.tile_totals // len(nest.totals), Cpu.unrolled_size // cost.size(loop.body)), 1)
        """Of a tile."""

        proof = Proof(self.b, facts, rewriter.new, nest.box)
        for op in loop.body.walk():
            if isinstance(op, Check) or op in nest.streamed:
                proof.cover(op)
        self.starts, lasts = zip(*map(proof.spans.of, nest.box.body.args), strict=True)
        self.lengths = [last + 1 - start for start, last in zip(self.starts, lasts, strict=True)]
        """Of the least box around the nest's."""
        self.depth = proof.spans.of(loop.counter)[1] + 1 - rewriter.new[loop.start]
        self.work = saturated_product(self.b, [*self.lengths, self.depth])
        self.is_suitable = proof.spans.hold & (self.work >= Cpu.least_tiled) & (self.depth >= Cpu.least_depth)
        self.is_suitable &= self.lengths[self.row_axis] >= 2 * self.rows
        self.is_suitable &= self.lengths[self.lane_axis] >= self.width // 2

    def run(self) -> None:
        b, counts, height = self.b, list(self.lengths), self.lengths[self.row_axis]
        counts[self.lane_axis], counts[self.row_axis] = -(-counts[self.lane_axis] // self.width), 1
        (tasks,) = b.emit("share", [self.work // 4], [Type(INT64)], most=Cpu.panels_a_thread)
        blocks = ops.maximum(-(-tasks // saturated_product(b, counts)), -(-height // Cpu.block_rows))
        rows = b.assume(-(-height // (blocks * self.rows)) * self.rows, 1, Cpu.block_rows + self.rows)
        counts[self.row_axis], sides = -(-height // rows), {self.row_axis: rows, self.lane_axis: self.width}

        def task(*numbers: Value) -> None:
            shifts = [number * sides.get(axis, 1) for axis, number in enumerate(numbers)]
            left = [ops.minimum(self.lengths[axis] - shifts[axis], side) for axis, side in sides.items()]
            _Task(self, list(map(ops.add, self.starts, shifts)), *left).write()

        b.parallel([0] * len(counts), counts, task)


class _Task(Rewriter):
    def __init__(self, panels: Panels, corner: Sequence[Value], height: Value, columns: Value) -> None:
        super().__init__()
        self.b, self.new, self.panels, self.nest = panels.b, panels.rewriter.new, panels, panels.nest
        self.corner, self.height, self.columns = corner, height, columns
        self.tiles = self.b.assume(-(-height // panels.rows), 0, Cpu.block_rows)
        self.slabs: dict[Load, Buffer] = {}
        self.totals: list[Buffer] = []
        self.fixed: dict[Load, Buffer] = {}
        """What the loop needs of the loads that it does not move. Like the totals, these lie by row and lane."""
        self.given: dict[Op | Cell, Value] | None = None
        """In the serial loop: what the open row gets from scratch, and the cells that it holds."""

    def write(self) -> None:
        b, nest, panels, width = self.b, self.nest, self.panels, self.panels.width
        most = Cpu.slab_bytes // width // sum(op.value.dtype.itemsize for op in nest.packed)
        lines = [(most, op.value.dtype) for op in nest.packed]
        lines += ((Cpu.block_rows + panels.rows, x.dtype) for x in (*nest.totals, *(op.value for op in nest.fixed)))
        sizes = (-(-count * width * dtype.itemsize // CACHE_LINE) * CACHE_LINE for count, dtype in lines)
        *offsets, size = accumulate(sizes, initial=0)
        slabs = -(-panels.depth // most)
        depth = -(-panels.depth // slabs)

        def slab(number: Value) -> None:
            first = self.new[nest.loop.start] + number * depth
            count = b.assume(ops.minimum(depth, panels.depth - number * depth), 0, most)
            for op in nest.packed:
                b.parallel([0, 0], [count, width], partial(self.pack, op, first), vectorised=True)
            b.count(0, self.tiles, (), lambda tile: self.tile(tile * panels.rows, first, count))

        def in_scratch(memory: Buffer) -> Sequence[Value]:
            parts = zip(offsets, lines, strict=True)
            views = (view(b, cut_out(b, memory, offset), dtype, [width, 1]) for offset, (_, dtype) in parts)
            self.slabs = {op: next(views) for op in nest.packed}
            self.totals, self.fixed = [next(views) for _ in nest.totals], {op: next(views) for op in nest.fixed}
            b.parallel([0, 0], [self.tiles * panels.rows, width], self.begin, vectorised=True)
            b.count(0, slabs, (), slab)
            return b.parallel([0, 0], [self.height, self.columns], self.finish, vectorised=True)

        allocate(b, size, in_scratch)

    def move_to(self, row: Vector, lane: Vector) -> None:
        shifts = {self.panels.row_axis: row, self.panels.lane_axis: lane}
        point = (at + shifts.get(axis, 0) for axis, at in enumerate(self.corner))
        self.new.update(zip(self.nest.box.body.args, point, strict=True))

    def compute(self, values: Sequence[Value]) -> list[Value]:
        """Some old values at the open point, from what comes before the loop and what it does not change."""
        self.rewrite_all(backward_slice([*self.nest.before, *self.nest.loop.body.ops], values))
        return [self.new[value] for value in values]

    def is_inside(self) -> Value:
        """Whether the open point is in the box, given that it is in the least box around that."""
        box, own, tests = self.nest.box, self.nest.box.body.own_values(), [self.b.value(True)]
        for counter, start, stop in zip(box.body.args, box.starts, box.stops, strict=True):
            tests += [self.compute([start])[0] <= self.new[counter]] if start in own else []
            tests += [self.new[counter] < self.compute([stop])[0]] if stop in own else []
        return self.b.value(reduce(ops.and_, tests))

    def fill(self, buffers: Sequence[Buffer], place: Sequence[Value], is_wanted: Value, values: Body) -> None:
        """What is not wanted gets zeros, since other bits might be slow to compute with."""
        results = self.b.when(is_wanted, values, lambda: [np.zeros((), each.type.dtype) for each in buffers])
        for buffer, result in zip(buffers, results, strict=True):
            store(self.b, buffer, place, result)

    def pack(self, op: Load, first: Value, step: Value, lane: Value) -> None:
        self.move_to(0, lane)
        self.new[self.nest.loop.counter] = first + step
        self.rewrite_all(backward_slice([each for each in self.nest.box.body.walk() if each.is_pure], op.operands))
        read = partial(self.copy, op, [self.new[operand] for operand in op.operands], proved=frozenset())
        self.fill([self.slabs[op]], [step, lane], lane < self.columns, read)

    def begin(self, row: Value, lane: Value) -> None:
        nest = self.nest

        def values() -> list[Value]:
            self.rewrite_all(nest.before)
            state = [self.new[total] for total in nest.loop.state]
            state += (self.access("load", op, np.zeros((), op.value.dtype))[0] for op in nest.cells.values())
            return state + self.compute([op.results[0] for op in nest.fixed])

        self.move_to(row, lane)
        is_wanted = (row < self.height) & (lane < self.columns) & self.is_inside()
        self.fill([*self.totals, *self.fixed.values()], [row, lane], is_wanted, values)

    def finish(self, row: Value, lane: Value) -> None:
        nest, stored = self.nest, {cell for op, cell in self.nest.held.items() if isinstance(op, Store)}

        def run() -> None:
            totals = [load(self.b, buffer, [row, lane]) for buffer in self.totals]
            for (cell, op), total in zip(nest.cells.items(), totals[len(nest.loop.results) :], strict=True):
                if cell in stored:
                    self.access("store", op, total)
            self.new.update(zip(nest.loop.results, totals, strict=False))
            self.rewrite_all([*backward_slice(nest.before, Region((), nest.after).free_values()), *nest.after])

        self.move_to(row, lane)
        self.b.when(self.is_inside(), run)

    def access(self, name: str, op: Access, value: Vector) -> Sequence[Value]:
        """To a held cell, with the check that the loop would have made."""
        operands = [self.buffer(op), True, value, *self.compute(op.index)]
        self.b.site = op.site
        return self.b.emit(name, operands, [op.value.type] * (name == "load"), label=op.label)

    def tile(self, top: Value, first: Value, count: Value) -> None:
        """The rows beyond the last read that one again."""
        b, nest, rows, size = self.b, self.nest, range(self.panels.rows), len(self.totals)

        def step(lane: Value, offset: Value, *totals: Value) -> list[Value]:
            results, carried = list[Value](), len(nest.loop.results)
            for k in rows:
                own, given = totals[k * size : (k + 1) * size], dict[Op | Cell, Value]()
                given.update(zip(nest.cells, own[carried:], strict=True))
                given.update((op, load(b, slab, [offset, lane])) for op, slab in self.slabs.items())
                given.update((op, load(b, buffer, [top + k, lane])) for op, buffer in self.fixed.items())
                self.given = given
                self.move_to(ops.minimum(top + k, self.height - 1), lane)
                self.compute(nest.loop.body.free_values())
                results += self.inline(nest.loop.body, first + offset, *own[:carried])
                results += (given[cell] for cell in nest.cells)
            self.given = None
            return results

        def run(lane: Value) -> None:
            places = [(buffer, [top + k, lane]) for k in rows for buffer in self.totals]
            totals = b.count(0, count, [load(b, *place) for place in places], partial(step, lane))
            for place, total in zip(places, totals, strict=True):
                store(b, *place, total)

        def is_wanted(lane: Value) -> list[Value]:
            tests = list[Value]()
            for k in rows:
                self.move_to(top + k, lane)
                tests.append(self.is_inside())
            return [reduce(ops.or_, tests)]

        def in_lanes(body: Body, *types: Type) -> Sequence[Value]:
            lanes = np.ones(self.panels.width, bool), np.arange(self.panels.width)
            return b.emit("lanes", lanes, types, [b.nest("loop", [Type(INT64)], body)])

        b.when(nest.is_box or b.any(*in_lanes(is_wanted, Type(ops.BOOL, (self.panels.width,)))), partial(in_lanes, run))

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if self.given is None or not isinstance(op, Access | Check):
            return self.copy(op, operands)
        if isinstance(op, Check):
            return []
        if isinstance(op, Store):
            self.given[self.nest.held[op]] = op.on(operands).value
            return []
        if (key := self.nest.held.get(op, op)) in self.given:
            return [self.given[key]]
        return self.copy(op, operands, proved=frozenset(range(len(op.index))))
