"""Run loops that scatter on many threads, without atomics and with the same bits on any number of them.

Such a loop becomes a loop over chunks, each of which runs a `portion` of the original in order. This is the choice
among the ways to keep the chunks from meeting in a cell:

    owners    they differ in an index that all updates have to themselves, as `i` in `y[i] += a[i, j]`
    colours   only neighbours can meet, as in `y[i // 2] += x[i]`; so even and odd chunks, or blocks, take turns
    copies    each has private copies of the targets, if these are small
    waves     each logs its updates, and the owners of the cells replay them

Where none applies, or the targets overlap what else the loop uses, there is one chunk.

Assumes planned loops. Guarantees that no two iterations of an outermost loop scatter into one cell, and leaves the
loops that merge copies without a plan.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate

from plait import ops
from plait.ir import Buffer, Function, Op, Value
from plait.ir.machine import Planned
from plait.ir.operations import Access, Load
from plait.ops import Vector
from plait.passes.core.buffers import allocate, cut_out
from plait.passes.core.options import Machine, Report
from plait.passes.core.tuning import Cpu
from plait.passes.memory.overlap import are_apart
from plait.passes.reductions.copies import LARGEST_COPY, Copies
from plait.passes.reductions.owners import Owners
from plait.passes.reductions.scattering import Scattering, Substituter, is_shared
from plait.passes.reductions.waves import waves_of
from plait.passes.routines.trees import Tree
from plait.storage.fieldtype import SHORT


def divide_scatters(function: Function, machine: Machine, report: Report) -> Function:
    is_needed = any(map(is_shared, function.body.walk()))
    return _Divider(machine, report).run(function) if is_needed else function


class _Divider(Substituter):
    def __init__(self, machine: Machine, report: Report) -> None:
        super().__init__()
        self.machine, self.report = machine, report
        self.is_inside = False

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if not isinstance(op, Planned) or self.is_inside or not any(map(is_shared, op.body.walk())):
            return super().rewrite(op, operands)
        self.is_inside = True
        results = self.divide(self.adopted(op, operands), operands)
        self.is_inside = False
        return results

    def divide(self, op: Planned, bounds: list[Value]) -> Sequence[Value]:
        def run(*listed: Value) -> Sequence[Value]:
            return _Choice(Scattering(self, op, bounds, *listed), self.machine.for_loop(op), self.report).run()

        if (field := op.sparse) is None:
            return run()
        # The tree's own list would take in the blocks that an earlier launch of this loop has activated.
        writes = (inner for inner in op.body.walk() if isinstance(inner, Access) and not isinstance(inner, Load))
        grows = any(write.buffer.tree == field.tree and not write.active for write in writes)
        if not grows:
            Tree(self.b, field).refresh_list()
        return Tree(self.b, field).with_list(run, private=grows)


class _Choice:
    def __init__(self, loop: Scattering, machine: Machine, report: Report) -> None:
        self.loop, self.b, self.machine, self.report = loop, loop.b, machine, report
        trips = map(loop.b.trips, loop.starts, loop.stops)
        is_long = [(count or SHORT + 1) > SHORT and not loop.op.sparse for count in trips]
        self.owners = Owners(loop)
        self.reaches = {axis: self.owners.reach(axis) for axis in loop.plan.order if is_long[axis]}
        """For the long axes of a dense loop, the fastest first."""

    def run(self) -> Sequence[Value]:
        loop, axes = self.loop, list(self.reaches)
        if owned := [axis for axis in axes[1:] if self.reaches[axis] == 0]:
            self.remark(f"each thread has its own cells, along axis {' and '.join(map(str, owned))} of the loop")
            return self.by_owners(owned, loop.share(8))
        if (meeting := self.owners.meeting_axes()) is not None:
            self.remark("only adjacent blocks meet, so these take turns" if meeting else "each block has its own cells")
            return self.by_blocks(meeting) if meeting else self.by_owners((), loop.share(8))
        if axes and (distance := self.reaches[axes[-1]]) is not None:
            self.remark(
                f"only neighbours along axis {axes[-1]} of the loop meet, so its even and odd chunks take turns"
            )
            return self.by_colours(axes[-1], distance)
        return self.by_size()

    def remark(self, how: str) -> None:
        self.report.add(self.loop.scatters[0].site, f"scatter: {how}")

    def by_owners(self, axes: Sequence[int], wanted: Value) -> Sequence[Value]:
        chunks = ops.select(self.loop.are_targets_apart(), wanted, 1)
        return self.loop.over(chunks, lambda number: self.loop.portion(number, chunks, axes))

    def by_colours(self, axis: int, distance: int) -> Sequence[Value]:
        loop = self.loop
        boxes = (loop.stops[axis] - loop.starts[axis]) // loop.plan.box[axis]
        most = ops.minimum(boxes // (distance // loop.plan.box[axis] + 1), loop.work // Cpu.chunk_work)
        chunks = ops.select(loop.are_targets_apart(), ops.minimum(ops.maximum(most, 1), 2 * Cpu.most_chunks), 1)

        def colour(first: Value, *totals: Value) -> Sequence[Value]:
            results = loop.over((chunks + 1 - first) // 2, lambda k: loop.portion(2 * k + first, chunks, [axis]))
            return loop.combined(totals, results)

        return self.b.count(0, 2, loop.nothing(), colour)

    def by_blocks(self, axes: Sequence[int]) -> Sequence[Value]:
        """A block's colour says along which of these axes its number is odd."""
        b, loop, field = self.b, self.loop, self.loop.op.field
        assert field
        (blocks, count), tasks = loop.listed, ops.select(loop.are_targets_apart(), loop.share(8), 1)

        def block(colour: Value, number: Value, *totals: Value) -> Sequence[Value]:
            own = sum(Tree(b, field).block_number(blocks, number, axis) % 2 << bit for bit, axis in enumerate(axes))
            return b.when(
                ops.eq(own, colour), lambda: loop.combined(totals, loop.portion(number, count, ())), lambda: totals
            )

        def task(colour: Value, number: Value) -> Sequence[Value]:
            return b.count(
                count * number // tasks, count * (number + 1) // tasks, loop.nothing(), partial(block, colour)
            )

        def turn(colour: Value, *totals: Value) -> Sequence[Value]:
            return loop.combined(totals, loop.over(tasks, partial(task, colour)))

        return b.count(0, 2 ** len(axes), loop.nothing(), turn)

    def by_size(self) -> Sequence[Value]:
        """Copies for small targets, and for large ones whatever else the loop allows."""
        b, loop = self.b, self.loop
        copies = self.copies()
        chunks, otherwise = (self.count_chunks(copies), "otherwise ") if copies else (b.value(1), "")
        privately = partial(self.by_copies, copies, chunks)
        plainly = partial(b.when, chunks > 1, privately, loop.serially)
        if fastest := [axis for axis in list(self.reaches)[:1] if self.reaches[axis] == 0]:
            self.remark(f"{otherwise}each thread has its own cells, along axis {fastest[0]} of the loop")
            columns = (loop.stops[fastest[0]] - loop.starts[fastest[0]]) // Cpu.least_columns
            wanted = ops.minimum(loop.share(1), ops.maximum(columns, 1))
            return b.when(chunks > 1, privately, partial(self.by_owners, fastest, wanted))
        if waves := waves_of(loop, self.machine.register_bits // 32):
            self.remark(f"{otherwise}through logs, with {waves.describe()}")
            return waves.run(chunks, plainly)
        self.remark(f"{otherwise}on one thread")
        return plainly()

    def copies(self) -> list[Copies]:
        """Those of each target, unless the types rule them out."""
        loop = self.loop
        reducers = {scatter.buffer: scatter.reducer for scatter in loop.scatters}
        copies = [Copies(self.b, target, reducers[target]) for target in loop.targets]
        if any(self.b.facts.interval(copy.size).low > LARGEST_COPY for copy in copies):
            return []
        self.remark("into a private copy for each chunk of iterations, if the target is small")
        return copies

    def count_chunks(self, copies: Sequence[Copies]) -> Value:
        """With the square root of work over cost, a chunk takes about as long as all the copies do."""
        b, loop = self.b, self.loop
        work, size = loop.work, ops.maximum(sum(copy.size for copy in copies), 1)
        ratio = ops.maximum(work // (size // Cpu.bytes_an_operation + 1), 1)
        most = ops.minimum(ops.minimum(1 << (63 - ops.clz(ratio)) // 2, work // Cpu.chunk_work), Cpu.most_chunks)
        most = ops.maximum(ops.minimum(most, ops.select(size <= LARGEST_COPY, loop.budget() // size, 1)), 1)
        most = most if loop.op.shows_order else ops.minimum(most, b.assume(loop.share(4), 1, 2**30))
        chunks = ops.select(are_apart(self.b, loop.dense, loop.others), 1 << (63 - ops.clz(most)), 1)
        return self.b.assume(chunks, 1, Cpu.most_chunks)

    def by_copies(self, copies: Sequence[Copies], chunks: Value) -> Sequence[Value]:
        b, loop = self.b, self.loop
        *starts, size = accumulate((copy.size * chunks for copy in copies), initial=b.value(0))

        def run(scratch: Buffer) -> Sequence[Value]:
            placed = [(copy, cut_out(b, scratch, start)) for copy, start in zip(copies, starts, strict=True)]

            def chunk(number: Value) -> Sequence[Value]:
                stand_ins = {copy.field: copy.open(room, number) for copy, room in placed}
                return loop.portion(number, chunks, substitute=partial(self.redirect, stand_ins))

            results = loop.over(chunks, chunk)
            for copy, room in placed:
                copy.merge(room, chunks)
            return results

        return allocate(b, size, run)

    def redirect(
        self, stand_ins: Mapping[Buffer, Sequence[Buffer]], op: Op, operands: list[Value]
    ) -> list[Value] | None:
        """For a target, `stand_ins` has its copy in the open chunk and then, if it is sparse, the marks."""
        if not is_shared(op):
            return None
        rewriter, (copy, *marks) = self.loop.rewriter, stand_ins[op.buffer]
        rewriter.copy(op, [copy, *operands[1:]])
        for field in marks:
            true = self.b.value(ops.broadcast(self.b.value(True), operands[1].shape))
            rewriter.copy(op, [field, operands[1], true, *operands[3:]], reducer="or")
        return []
