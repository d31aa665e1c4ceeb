"""Transpose the rows that the lanes of a loop would gather from again and again.

    for i in prange(n):
        for c in range(k):
            for d in range(m):
                ... points[i, d] ...

A task takes a chunk of the loop, and first copies its rows into scratch in which the lanes lie side by side.

Assumes parallelised IR. The loop stays as it is for long rows, and for calls in which a check may fail.
"""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import accumulate

from plait import ops
from plait.analysis.divergence import varying_values
from plait.analysis.ranges import Facts, LazyFacts
from plait.analysis.spans import Unbounded
from plait.ir import Buffer, Function, Op, Region, Value
from plait.ir.operations import Check, For, If, Load, Loop, Parallel, Store, outermost_loops
from plait.ops import Vector
from plait.passes.core.buffers import allocate, cut_out, load, store, view
from plait.passes.core.options import Report
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Cpu
from plait.passes.memory.addressing import bounds_of
from plait.passes.memory.overlap import are_apart, fields_in
from plait.passes.memory.proofs import Proof
from plait.storage.fieldtype import CACHE_LINE


def pack_rows(function: Function, report: Report) -> Function:
    chosen = {loop: loads for loop in outermost_loops(function.body) if (loads := _repeated_gathers(loop))}
    return _Packer(chosen, LazyFacts(function.body), report).run(function) if chosen else function


def _repeated_gathers(loop: Parallel) -> list[Load]:
    body = loop.body
    if loop.rank != 1 or not loop.vectorised or loop.results or loop.sparse or len(body.find(For)) < 2:
        return []
    if not all(op.is_pure or isinstance(op, Load | Store | Check | If | Loop) for op in body.walk()):
        return []
    written, varying = fields_in(body, Store), varying_values(body, body.args)

    def visit(region: Region, counters: Sequence[Value]) -> Iterator[Load]:
        for op in region.ops:
            if isinstance(op, Load) and len(op.index) == 2 and op.index[0] is body.args[0]:
                type, column = op.buffer.type, op.index[1]
                is_by_rows = type.is_plain and type.block.digits[0].axis == 1 and op.buffer.is_array
                is_repeated = any(column is counter for counter in counters[1:]) and column not in varying
                yield from [op] * (is_by_rows and is_repeated and op.is_unconditional and op.buffer not in written)
            for inner in op.regions:
                yield from visit(inner, [*counters, op.counter] if isinstance(op, For) else counters)

    return list(visit(body, ()))


class _Packer(Rewriter):
    def __init__(self, chosen: dict[Parallel, list[Load]], facts: Facts, report: Report) -> None:
        super().__init__()
        self.chosen, self.facts, self.report = chosen, facts, report
        self.copies: dict[Op, tuple[Buffer, Value]] = {}
        """For each load of the open chunk, its scratch and the first row in that."""

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if op in self.copies:
            (copy, first), (row, column) = self.copies[op], operands[3:]
            return [load(self.b, copy, [row - first, column])]
        if not (isinstance(op, Parallel) and op in self.chosen):
            return self.copy(op, operands)
        b, loads, (start, stop) = self.b, self.chosen[op], operands
        proof, arrays = Proof(b, self.facts, self.new, op), list(dict.fromkeys(self.buffer(each) for each in loads))
        try:
            for each in (op, *loads):
                proof.cover(each)
        except Unbounded:
            return self.copy(op, operands)
        self.report.add(op.site, f"the rows of `{loads[0].label}` are transposed into scratch, a chunk at a time")
        tests = [bounds_of(b, array)[1][1] <= Cpu.packed_columns for array in arrays]
        tests.append(are_apart(b, self.buffers(fields_in(op.body, Store)), arrays, may_interleave=True))
        chunks = partial(b.parallel, [0], [-((start - stop) // Cpu.packed_rows)], partial(self.chunk, op, start, stop))
        return b.when(reduce(ops.and_, tests, proof.spans.hold), chunks, partial(self.copy, op, operands), likely=True)

    def chunk(self, loop: Parallel, start: Value, stop: Value, number: Value) -> None:
        b, loads, first = self.b, self.chosen[loop], start + number * Cpu.packed_rows
        last, pitch = ops.minimum(first + Cpu.packed_rows, stop), Cpu.packed_rows + CACHE_LINE
        widths = {array: bounds_of(b, array)[1][1] for array in map(self.buffer, loads)}
        *offsets, size = accumulate((n * pitch * array.type.dtype.itemsize for array, n in widths.items()), initial=0)

        def run(memory: Buffer) -> Sequence[Value]:
            copies = {
                each: view(b, cut_out(b, memory, at), each.type.dtype, [1, pitch])
                for each, at in zip(widths, offsets, strict=True)
            }
            for array, width in widths.items():
                b.parallel([first, 0], [last, width], partial(pack, array, copies[array]), vectorised=True)
            self.copies = {op: (copies[self.buffer(op)], first) for op in loads}
            self.copy(loop, [first, last], field=None)
            self.copies = {}
            return ()

        def pack(array: Buffer, copy: Buffer, row: Value, column: Value) -> None:
            store(b, copy, [row - first, column], load(b, array, [row, column]))

        allocate(b, size, run)
