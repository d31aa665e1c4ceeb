"""Make an ordinary parallel loop of each whole-array statement, whose loads must all come before its stores.

Most statements read no cell that another iteration writes, and stay as they are. Otherwise, what would be overwritten
too early is first kept in a temporary. Where only run-time values can tell, or where an axis may turn out to be
broadcast, the statement gets both versions.

Assumes fused IR. Guarantees that no `stretch` and no statement is left.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from plait import ops
from plait.analysis.aliasing import Aliases
from plait.analysis.dependence import ALWAYS, carried_dependences, evaluate
from plait.analysis.divergence import varying_values
from plait.analysis.nests import Nest
from plait.analysis.slices import backward_slice
from plait.ir import Buffer, Function, Op, Region, Value
from plait.ir.arrays import allocate
from plait.ir.operations import Load, Parallel, Store, Stretch
from plait.ops import Vector
from plait.passes.core.buffers import load, store
from plait.passes.core.options import Report
from plait.passes.core.rewrite import Rewriter
from plait.passes.memory.overlap import are_apart


def scalarise(function: Function, report: Report) -> Function:
    is_needed = any(loop.is_statement for loop in function.body.find(Parallel))
    return _Scalariser(Aliases(function), report).run(function) if is_needed else function


class _Scalariser(Rewriter):
    def __init__(self, aliases: Aliases, report: Report) -> None:
        super().__init__()
        self.aliases, self.report = aliases, report
        self.is_open = False
        self.stretches = False
        """Whether the open statement is the version in which axes may be broadcast."""
        self.kept: dict[Op, Callable[[], Value]] = {}
        """For its loads that were made beforehand, what reads their copy."""

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if isinstance(op, Stretch):
            return [ops.select(operands[1], 0, operands[0]) if self.stretches or not self.is_open else operands[0]]
        if op in self.kept:
            return [self.kept[op]()]
        if not (isinstance(op, Parallel) and op.is_statement):
            return self.copy(op, operands)
        if self.is_open:
            return self.copy(op, operands, is_statement=False)
        self.is_open = True
        results = self.statement(op, operands)
        self.is_open = False
        return results

    def statement(self, loop: Parallel, bounds: Sequence[Value]) -> Sequence[Value]:
        b, stores = self.b, [op for op in loop.body.ops if isinstance(op, Store) and not op.fills]
        exposed = [
            op for op in loop.body.find(Load) if stores and self.aliases.may_overlap(stores[0].buffer, op.buffer)
        ]
        in_one_loop = partial(self.copy, loop, bounds, is_statement=False)
        safely = partial(self.in_two_loops, loop, bounds, stores, exposed) if exposed else in_one_loop
        is_direct = self.is_direct(loop, stores[0].buffer, exposed) if exposed else b.value(True)
        if is_hopeless := b.facts.number(is_direct) == 0:
            self.report.add(loop.site, f"a temporary array, since it reads cells of `{stores[0].label}` that it writes")
        doubts = (self.new[op.is_broadcast] for op in loop.body.find(Stretch))
        is_usual = ~reduce(ops.or_, doubts, b.value(False))

        def rarely() -> Sequence[Value]:
            self.stretches = True
            results = safely()
            self.stretches = False
            return results

        usually = safely if is_hopeless else in_one_loop
        return b.when(is_usual if is_hopeless else is_usual & is_direct, usually, rarely, likely=True)

    def is_direct(self, loop: Parallel, target: Buffer, exposed: Sequence[Load]) -> Value:
        """Whether no iteration reads a cell that another writes."""
        b, others = self.b, dict.fromkeys(op.buffer for op in exposed if op.buffer is not target)
        tests = [are_apart(b, self.buffers([target]), self.buffers([other])) for other in others]
        if any(op.buffer is target for op in exposed):
            dependent, _ = carried_dependences(nest := Nest(loop))
            tests.append(
                b.value(dependent is not ALWAYS and ~evaluate(b, nest, dependent, self.new.__getitem__, otherwise=True))
            )
        return b.value(reduce(ops.and_, tests))

    def in_two_loops(
        self, loop: Parallel, bounds: Sequence[Value], stores: Sequence[Store], exposed: Sequence[Load]
    ) -> Sequence[Value]:
        """Keep the results until all is read or, if they are smaller, the rows and columns that are at risk."""
        body, shape = loop.body, bounds[loop.rank :]
        nest, moving = Nest(loop), [varying_values(body, [counter]) for counter in body.args]
        own = {nest.reference(op).coordinates for op in stores}
        at_risk = [
            op for op in exposed if op.buffer is not stores[0].buffer or nest.reference(op).coordinates not in own
        ]
        axes = {op: [k for k, values in enumerate(moving) if op.results[0] in values] for op in at_risk}
        if not self.stretches and all(len(axes[op]) < loop.rank and op in body.ops and op.is_proved for op in at_risk):
            copies = {
                op: self.copied(Region(body.args, body.ops[: body.ops.index(op) + 1], op.results), shape, axes[op])[0]
                for op in at_risk
            }
            self.kept = {op: partial(self.read_copy, copies[op], [body.args[k] for k in axes[op]]) for op in at_risk}
            self.copy(loop, bounds, is_statement=False)
            self.kept = {}
            return ()
        computing = [op for op in body.ops if op not in stores]
        results = Region(
            body.args,
            computing,
            tuple(value for op in stores for value in (op.value, op.mask) if value.constant is None),
        )
        kept = dict(zip(results.results, self.copied(results, shape, range(loop.rank)), strict=True))

        def write(*index: Value) -> None:
            needed = backward_slice(computing, [value for op in stores for value in op.operands if value not in kept])
            self.inline(Region(body.args, needed), *index)
            for op in stores:
                self.copy(op, [load(self.b, kept[x], index) if x in kept else self.new[x] for x in op.operands])

        return self.b.parallel(bounds[: loop.rank], shape, write)

    def copied(self, region: Region, shape: Sequence[Value], axes: Sequence[int]) -> list[Buffer]:
        """New arrays of the results of an old body, which move only along some axes of its loop."""
        b = self.b
        extents = [shape[axis] for axis in axes]
        arrays = [allocate(b, result.dtype, extents, "a temporary") for result in region.results]
        needed = region
        if len(axes) < len(shape):
            needed = Region(region.args, backward_slice(region.ops, region.results), region.results)

        def fill(*index: Value) -> None:
            for array, value in zip(arrays, self.inline(needed, *index), strict=True):
                store(b, array, [index[axis] for axis in axes], value)

        stops = [extent if axis in axes else ops.minimum(extent, 1) for axis, extent in enumerate(shape)]
        b.parallel([0] * len(shape), stops, fill)
        return arrays

    def read_copy(self, copy: Buffer, counters: Sequence[Value]) -> Value:
        return load(self.b, copy, [self.new[counter] for counter in counters])
