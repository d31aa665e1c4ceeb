"""Turn each parallel loop into tasks, serial loops over its boxes, and `lanes` operations.

Assumes planned loops, split by `bounds`, whose reducers are free of order. Guarantees that no `parallel` is left, that
every outermost one became a `launch` that knows the trees `growing` in it, and that each cell is visited.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from itertools import accumulate
from math import prod

from plait import ops
from plait.ir import Function, Op, Value, types_of
from plait.ir.machine import ACCESSES
from plait.ops import Shape, Vector
from plait.passes.core.options import Machine
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.scratch import with_scratch
from plait.passes.loops.bands import band_rows, is_banded
from plait.passes.loops.boxes import Boxes, State
from plait.passes.loops.streams import Streams
from plait.passes.loops.tiles import tiles_ahead
from plait.passes.memory.addressing import block_shape
from plait.passes.memory.trees import Tree
from plait.passes.schedule.plan import sparse_field
from plait.passes.schedule.tasks import Parts, Range, identities, launch, work_of
from plait.storage.fieldtype import CACHE_LINE


def expand_loops(function: Function, machine: Machine) -> Function:
    return _Walker(machine, dict(tiles_ahead(function.body))).run(function)


class _Walker(Rewriter):
    def __init__(self, machine: Machine, ahead: Mapping[Op, Shape]) -> None:
        super().__init__()
        self.ahead = ahead
        self.streams = Streams(self.b, self.new, machine.stream_from)
        self.growing: frozenset[int] | None = None
        """The trees in which the outermost loop around activates blocks; None outside any."""
        self.portion: tuple[Sequence[Value], Sequence[int]] | None = None
        """Which of how many parts the next loop visits, and the axes that may be cut."""
        self.rooms: dict[Op, Value] = {}
        """The addresses of the scratch that the open task has allocated for good."""
        self.outermost: Sequence[Op] = ()
        """The operations of the outermost loop around."""

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if op in self.rooms:
            return self.inline(op.regions[0], self.rooms[op])
        if op.name == "portion":
            self.portion = operands, op.attrs["axes"]
            return []
        if op.name != "parallel":
            hints = {"ahead": self.ahead[op]} if op in self.ahead else {}
            return self.copy(op, [*operands, *self.streams.operands(op, operands)], **hints)
        loop = _Loop(self, op, operands)
        if self.growing is not None:
            return loop.if_not_empty(loop.nested)
        inner = list(op.regions[0].walk())
        self.outermost = inner
        self.streams.choose_tiles([op, *inner])
        self.growing = frozenset(_activated(access) for access in inner if _activated(access) is not None)
        results = loop.if_not_empty(partial(loop.outermost, inner, self.growing))
        self.growing = None
        return results


def _activated(op: Op) -> Vector:
    """The tree in which an operation may activate a block, or None."""
    if op.name in ACCESSES and op.name != "load" and not op.attrs.get("active"):
        return op.attrs["field"].tree if op.attrs["field"].type.sparse else None
    return None


class _Loop(Boxes):
    """One parallel loop as a whole: the tasks that it is cut into, or its place inside another."""

    walker: _Walker

    def __init__(self, walker: _Walker, op: Op, operands: Sequence[Value]) -> None:
        super().__init__(walker, walker.streams, op, operands)
        self.portion, walker.portion = walker.portion, None

    def if_not_empty(self, run: Callable[[], State]) -> State:
        is_filled = reduce(ops.and_, map(ops.lt, self.starts, self.stops))
        return self.b.when(is_filled, run, partial(identities, self.reducers, types_of(self.op.results)))

    def outermost(self, inner: Sequence[Op], growing: frozenset[int]) -> State:
        b = self.b
        trees = {field.tree: field for op in (self.op, *inner) if (field := sparse_field(op))}
        for field in trees.values():
            Tree(b, field).refresh_list()
        work = work_of(b, self.op.regions[0], self.walker.new) * (prod(self.walk.box) // self.walk.width)
        is_uneven = any(op.name in ("while", "for", "parallel") for op in inner)
        tasks = 64 if is_uneven else 8
        self.is_banded = is_banded(self.op)
        types = types_of(self.op.results)

        def run(blocks: Value | None = None, count: Value | None = None) -> State:
            self.choose_streams(count)
            body = partial(self.task, inner, blocks)
            ranges = self.ranges(count)
            band = band_rows(b, self.op, ranges[0]) if self.is_banded else None
            start = partial(launch, b, ranges, work, self.reducers, types, body, tasks, growing, band)
            return b.when(count is None or count > 0, start, partial(identities, self.reducers, types))

        return Tree(b, self.sparse).with_list(run, private=False) if self.sparse else run()

    def task(self, inner: Sequence[Op], blocks: Value | None, ranges: Sequence[Range]) -> State:
        """Scratch of a constant size is allocated once, around all that a task does."""
        fixed = [op for op in inner if op.name == "scratch" and op.operands[0].constant is not None]
        lines = (-(-int(op.operands[0].constant) // CACHE_LINE) for op in fixed)
        *offsets, size = accumulate((count * CACHE_LINE for count in lines), initial=0)

        def run(address: Value) -> State:
            self.walker.rooms = {op: address + offset for op, offset in zip(fixed, offsets, strict=True)}
            return self.run(blocks, ranges)

        return with_scratch(self.b, size, run) if fixed else self.run(blocks, ranges)

    def choose_streams(self, blocks: Value | None) -> None:
        if self.lows:
            sides = [stop - start for start, stop in zip(self.starts, self.stops, strict=True)]
            axis = self.walk.order[0]
            is_plain = (self.lows[axis] <= self.starts[axis]) & (self.highs[axis] >= self.stops[axis])
            cells = [*block_shape(self.sparse.type), blocks] if self.sparse else sides
            self.streams.choose(self.op, cells, sides[axis], is_plain)

    def nested(self) -> State:
        if self.sparse is None:
            self.streams.choose_nested(self.op, (self.starts[0], self.stops[0]), self.walker.outermost)
            return self.run_portion(None, None)
        if self.portion is not None:
            return self.run_portion(*self.portion[0][2:])
        # A tree that grows may have done so since its own list was made, and that list may be in use.
        private = self.sparse.tree in (self.walker.growing or ())
        return Tree(self.b, self.sparse).with_list(self.run_portion, private=private)

    def run_portion(self, blocks: Value | None, count: Value | None) -> State:
        ranges = self.ranges(count)
        if self.portion is None:
            return self.run(blocks, ranges)
        (number, wanted, *_), axes = self.portion
        nothing = partial(identities, self.reducers, types_of(self.op.results))

        def run() -> State:
            whole = [place for place, axis in enumerate(self.walk.order) if axis not in axes]
            parts = Parts(self.b, ranges, wanted, whole)
            return self.b.when(number < parts.count, lambda: self.run(blocks, parts.ranges(number)), nothing)

        return self.b.when(count is None or count > 0, run, nothing)
