"""Give each block its own copy, in shared memory, of a small field that a light loop scatters into.

All the atomics of a histogram would otherwise queue for a few cache lines. The loop stays as it was for fields that
turn out too large, or loops too short, to be worth copying.

Assumes unrolled IR.
"""

from collections.abc import Callable, Sequence
from functools import partial

from plait import ops
from plait.analysis.cost import saturated_product
from plait.ir import Buffer, Function, Op, Value
from plait.ir.operations import Atomic, Parallel, Scatter, outermost_loops
from plait.ops import Vector
from plait.passes.core.buffers import load, replica, store, view, word
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Gpu
from plait.passes.gpu.chunks import Chunks, over
from plait.passes.gpu.jam import is_light
from plait.passes.gpu.nests import Survey, accesses
from plait.passes.gpu.threads import Room, clamp
from plait.passes.memory.overlap import span_of
from plait.storage.fieldtype import Word


def copy_bins(function: Function) -> Function:
    targets: dict[Op, Scatter | Atomic] = {
        loop: scatter for loop in outermost_loops(function.body) if (scatter := _only_target(loop))
    }
    return _Copier(function, targets).run(function) if targets else function


def _only_target(loop: Op) -> Scatter | Atomic | None:
    """One of a loop's scatters, if all are into one field, in a way that shared memory has atomics for."""
    updates = [op for op in accesses(loop.body) if isinstance(op, (Scatter, Atomic))]
    if loop.results or not is_light(loop.body) or len({op.buffer for op in updates}) != 1:
        return None
    if updates[0].buffer.type.sparse or updates[0].buffer in loop.body.own_values():
        return None
    dtype, reducer = updates[0].buffer.type.dtype, updates[0].reducer
    return updates[0] if dtype.itemsize >= 4 and (reducer == "add" if dtype.kind == "f" else reducer != "mul") else None


class _Copier(Rewriter):
    def __init__(self, function: Function, targets: dict[Op, Scatter | Atomic]) -> None:
        super().__init__()
        self.targets, self.survey = targets, Survey(function)
        self.stand_in: Buffer | None = None

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if isinstance(op, Scatter) and self.stand_in:
            return self.copy(op, [self.stand_in, *operands[1:]])
        if not isinstance(op, Parallel) or op not in self.targets:
            return self.copy(op, operands)
        b, field, rank = self.b, self.buffer(self.targets[op]), len(operands) // 2
        (low, high), unit = span_of(b, field), field.type.unit
        length = clamp(b, (high - low) // unit, 1, Gpu.bin_bytes // unit)
        cells = saturated_product(b, [stop - start for start, stop in zip(operands, operands[rank:], strict=False)])
        fits = (
            ops.eq(low, word(b, field, Word.DATA))
            & (high - low <= Gpu.bin_bytes)
            & (cells >= Gpu.updates_a_bin * length)
        )

        def with_copies() -> None:
            chunks = Chunks(self, self.survey, op, operands, Gpu.updates_a_bin * length)
            whole = view(b, field, field.type.dtype, [1], low)
            chunks.each(lambda _, run: self.chunk(self.targets[op], whole, length, run))

        return b.when(fits, with_copies, partial(self.copy, op, operands))

    def chunk(
        self, scatter: Scatter | Atomic, whole: Buffer, length: Value, run: Callable[[], Sequence[Value]]
    ) -> None:
        """`whole` is the field's memory, gaps included. What no update has changed is not merged into it."""
        b, field, dtype = self.b, self.buffer(scatter), whole.type.dtype
        room, nothing = (
            Room(b, "shared", dtype, Gpu.bin_bytes // dtype.itemsize),
            ops.identity(scatter.reducer, dtype),
        )
        own, bits = view(b, room.memory, dtype, [1]), partial(ops.bitcast, to=f"u{dtype.itemsize}")

        def merge(at: Value) -> None:
            total = load(b, own, [at])
            self.copy(scatter, [whole, ops.ne(bits(total), bits(nothing)), total, at], proved=frozenset({0}))

        over(b, [length], lambda at: store(b, own, [at], b.value(nothing)))
        self.stand_in = replica(b, room.memory, room.address, field)
        run()
        self.stand_in = None
        over(b, [length], merge)
