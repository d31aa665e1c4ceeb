"""Turn each parallel loop into tasks, serial loops over its boxes, and `lanes` operations.

Assumes planned loops, partitioned, whose reducers are free of order. Guarantees that no `parallel` is left, that
every outermost one became a `launch` that knows the trees `growing` in it, and that each cell is visited.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate
from math import prod

from plait import ops
from plait.analysis import cost
from plait.ir import Buffer, Function, Op, Value, types_of
from plait.ir.machine import BYTES, Alloc, Partitioned, Planned, Portion
from plait.ir.operations import Access, Loop, Parallel
from plait.ops import Vector
from plait.passes.core.buffers import address_of, allocate, cut_out
from plait.passes.core.options import Machine
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Cpu
from plait.passes.loops.boxes import Boxes, State
from plait.passes.loops.caches import CachePolicy, waits_on_split_lines
from plait.passes.routines.trees import Tree, growing_trees
from plait.passes.schedule.tasks import Parts, Range, identities, launch
from plait.storage.fieldtype import CACHE_LINE


def expand_loops(function: Function, machine: Machine) -> Function:
    expander = _Expander(machine)
    expander.caches.survey(function.body)
    return expander.run(function)


class _Expander(Rewriter):
    def __init__(self, machine: Machine) -> None:
        super().__init__()
        self.machine, self.caches = machine, CachePolicy(self, machine)
        self.growing: frozenset[int] | None = None
        """The trees in which the outermost loop around activates blocks; None outside any."""
        self.depth = 0
        """How many serial loops are around."""
        self.portion: Portion | None = None
        """That of the loop inside, with its new operands."""
        self.rooms: dict[Op, Buffer] = {}
        """For each allocation in a task, the memory that the task has set aside for it."""

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if isinstance(op, Alloc) and op in self.rooms:
            return self.allocation(op, *operands)
        if isinstance(op, Portion):
            self.portion = op.on(operands)
            return self.inline(op.body)
        if isinstance(op, Access):
            hinted = self.caches.hinted(op, operands)
            return self.copy(hinted, hinted.operands)
        if not isinstance(op, Planned):
            self.depth += isinstance(op, Loop)
            copied = self.copy(op, operands)
            self.depth -= isinstance(op, Loop)
            return copied
        loop = _Loop(self, op, operands)
        if self.growing is not None:
            return loop.if_not_empty(loop.nested)
        inner = list(op.body.walk())
        self.caches.enter(op)
        self.growing = growing_trees(op.body)
        results = loop.if_not_empty(partial(loop.outermost, inner, self.growing))
        self.growing = None
        return results

    def allocation(self, op: Alloc, size: Value) -> Sequence[Value]:
        """An inner loop starts often, so it calls the allocator only if the task's room is too small."""
        b, room = self.b, self.rooms[op]
        if op.size.constant is not None:
            return self.inline(op.body, room)
        fits = size <= Cpu.task_room

        def run(large: Buffer) -> Sequence[Value]:
            address = ops.select(fits, address_of(b, room), address_of(b, large))
            return self.inline(op.body, b.derive("view", [large, address], BYTES))

        region = b.nest("branch", [BYTES], run)
        return b.emit("alloc", [ops.select(fits, 0, size)], types_of(op.results), [region])


class _Loop(Boxes):
    """One parallel loop as a whole: the tasks that it is cut into, or its place inside another."""

    rewriter: _Expander

    def __init__(self, rewriter: _Expander, op: Planned, operands: Sequence[Value]) -> None:
        super().__init__(rewriter, rewriter.caches, rewriter.machine, op, operands)
        self.portion, rewriter.portion = rewriter.portion, None

    def if_not_empty(self, run: Callable[[], State]) -> State:
        is_filled = reduce(ops.and_, map(ops.lt, self.starts, self.stops))
        return self.b.when(is_filled, run, partial(identities, self.reducers, types_of(self.op.results)))

    def outermost(self, inner: Sequence[Op], growing: frozenset[int]) -> State:
        b = self.b
        trees = {field.tree: field for op in (self.op, *inner) if isinstance(op, Parallel) and (field := op.sparse)}
        for field in trees.values():
            Tree(b, field).refresh_list()
        work = cost.work(b, self.op.body, self.rewriter.new) * (prod(self.plan.box) // self.plan.width)
        is_uneven = any(isinstance(op, (Loop, Parallel)) for op in inner)
        tasks = 64 if is_uneven else 8
        types = types_of(self.op.results)
        attrs = {"growing": growing, "is_narrow": waits_on_split_lines(self.op)}

        def run(blocks: Value | None = None, count: Value | None = None) -> State:
            self.choose_streams(count)
            body = partial(self.task, blocks)
            ranges = self.ranges(count)
            band = self.caches.band(self.op, ranges[0])
            start = partial(launch, b, ranges, work, self.reducers, types, body, tasks, band, **attrs)
            return b.when(count is None or count > 0, start, partial(identities, self.reducers, types))

        if self.sparse:
            return Tree(b, self.sparse).with_list(run, private=False)
        is_plain = not any(op.regions or (isinstance(op, Access) and op.buffer.type.sparse) for op in inner)
        if self.rewriter.depth < 2 or self.op.rank > 1 or not is_plain or cost.size(self.op.body) > Cpu.light_body:
            return run()
        ((first, stop),) = self.ranges(None)
        return b.when(stop - first <= Cpu.inline_work // ops.maximum(work, 1), self.nested, run, likely=True)

    def task(self, blocks: Value | None, ranges: Sequence[Range]) -> State:
        """Scratch is allocated once, around all that a task does."""
        b, allocations = self.b, [op for op in self.op.walk() if isinstance(op, Alloc)]
        sizes = (Cpu.task_room if op.size.constant is None else int(op.size.constant) for op in allocations)
        *offsets, total = accumulate((-(-size // CACHE_LINE) * CACHE_LINE for size in sizes), initial=0)

        def run(memory: Buffer) -> State:
            rooms = (cut_out(b, memory, offset) for offset in offsets)
            self.rewriter.rooms = dict(zip(allocations, rooms, strict=True))
            return self.run(blocks, ranges)

        return allocate(b, total, run) if allocations else self.run(blocks, ranges)

    def choose_streams(self, blocks: Value | None) -> None:
        if isinstance(self.op, Partitioned):
            sides = [stop - start for start, stop in zip(self.starts, self.stops, strict=True)]
            axis = self.plan.order[0]
            is_plain = (self.lows[axis] <= self.starts[axis]) & (self.highs[axis] >= self.stops[axis])
            cells = [*self.sparse.type.block_shape, blocks] if self.sparse else sides
            self.caches.choose_streams(self.op, cells, sides[axis], is_plain)

    def nested(self) -> State:
        if self.sparse is None:
            return self.run_portion(None, None)
        if self.portion is not None:
            return self.run_portion(*self.portion.blocks)
        # A tree that grows may have done so since its own list was made, and that list may be in use.
        private = self.sparse.tree in (self.rewriter.growing or ())
        return Tree(self.b, self.sparse).with_list(self.run_portion, private=private)

    def run_portion(self, blocks: Value | None, count: Value | None) -> State:
        ranges = self.ranges(count)
        if self.portion is None:
            return self.run(blocks, ranges)
        number, wanted, axes = self.portion.number, self.portion.count, self.portion.axes
        nothing = partial(identities, self.reducers, types_of(self.op.results))

        def run() -> State:
            whole = [place for place, axis in enumerate(self.plan.order) if axis not in axes]
            parts = Parts(self.b, ranges, wanted, whole)
            return self.b.when(number < parts.count, lambda: self.run(blocks, parts.ranges(number)), nothing)

        return self.b.when(count is None or count > 0, run, nothing)
