"""Give memory to a GPU's arrays and scratch: a thread's own to a small array of one iteration, else the heap's.

`place_arrays` assumes and guarantees what `plait.passes.arrays.lifetimes` does. `place_scratch` guarantees that no
`alloc` and no `share` is left.
"""

from collections.abc import Callable, Sequence
from math import prod

from plait import ops
from plait.analysis.aliasing import base_of
from plait.ir import Buffer, Function, Op, Region, Type, Value
from plait.ir.machine import BYTES, Alloc
from plait.ir.operations import Allocate, Atomic, Scatter, Share
from plait.ops import INT64, Vector
from plait.passes.arrays.lifetimes import Manager, has_arrays
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Gpu
from plait.passes.gpu.threads import Room, clamp


def place_arrays(function: Function) -> Function:
    return _Manager(function.body).run(function) if has_arrays(function) else function


def place_scratch(function: Function) -> Function:
    return _Placer(function).run(function) if function.body.find(Alloc, Share) else function


def _length(op: Allocate) -> int | None:
    type = op.array.type
    return type.block.size or (None if None in type.extents else prod(extent or 1 for extent in type.extents))


class _Manager(Manager):
    def __init__(self, body: Region) -> None:
        self.updated = {base_of(op.buffer) for op in body.find(Scatter, Atomic)}
        super().__init__(body)

    def suits_scratch(self, op: Allocate) -> bool:
        """Local memory has no atomics."""
        length = _length(op)
        return length is not None and length * op.array.type.unit <= Gpu.local_bytes and op.array not in self.updated

    def with_scratch(self, op: Allocate, body: Callable[[Buffer], Sequence[Value]]) -> Sequence[Value]:
        return body(Room(self.b, "local", op.array.type.dtype, _length(op) or 1).memory)


class _Placer(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.workspace = function.fields[-1]

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        b = self.b
        if isinstance(op, Share):
            return [clamp(b, ops.floordiv(operands[0], Gpu.task_work), 1, Gpu.most_tasks)]
        if not isinstance(op, Alloc):
            return self.copy(op, operands)
        (block,) = b.emit("acquire", operands, [Type(INT64)])
        results = self.inline(op.body, b.derive("view", [self.workspace, block], BYTES))
        b.emit("release", [block])
        return results
