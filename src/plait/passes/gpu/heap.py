"""Carry out the operations on the heap. The host asks Python, and a thread has a heap of its own grid's.

No array that a thread makes outlives its iteration, so that heap is emptied before each launch. It starts with the
bytes taken so far and, for each thread, the first of the blocks that the thread has freed. Only taking new bytes and
counting references need atomics.

Assumes grids. Guarantees that no `acquire`, `retain` or `release` is left.
"""

from collections.abc import Sequence
from enum import IntEnum
from functools import cache

from plait import ops
from plait._lightclass import lightclass
from plait.ir import Function, Op, Type, Value
from plait.ir.machine import ALLOCATING_BLOCKS, HEAP_START, Heap
from plait.ops import INT64, Vector
from plait.passes.core.buffers import fetch, put
from plait.passes.core.folder import Folder
from plait.passes.core.options import ANY_MACHINE
from plait.passes.gpu.grids import GridRewriter
from plait.passes.gpu.threads import BLOCK, bits_for
from plait.passes.gpu.workspace import Place, find
from plait.passes.routines.building import build, call

_INDEX = Type(INT64)
_ALIGNMENT = 32


@lightclass
class HeapRequest:
    """What a request renders: the name of an operation on the heap. Its result arrives in the mailbox."""

    name: str


class _Head(IntEnum):
    """The words before a thread's array."""

    REFERENCES = -1
    BYTES = -2
    NEXT = -3


def lower_heap(function: Function) -> Function:
    return _Lowering(function).run(function) if function.body.find(Heap) else function


class _Lowering(GridRewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if not isinstance(op, Heap):
            return self.copy(op, operands)
        b = self.b
        if self.grid is None:
            b.when(ops.ne(operands[0], 0) | bool(op.results), lambda: self.request(op, operands))
            return [fetch(b, find(b, self.function, Place.MAILBOX), 0, _INDEX) for _ in op.results]
        block, thread = (self.new[number] for number in self.grid.body.args)
        heap, size = (find(b, self.function, place) for place in (Place.HEAP, Place.HEAP_BYTES))
        freed = heap + (1 + block % ALLOCATING_BLOCKS * BLOCK + thread) * INT64.itemsize
        return call(b, _routine(op.name), heap, size, freed, operands[0])

    def request(self, op: Heap, operands: Sequence[Value]) -> None:
        self.b.emit("request", operands, render=HeapRequest(op.name))


@cache
def _routine(name: str) -> Function:
    """`routine(heap, its size, the address of the thread's list, operand)`."""
    return build(name, 4, {"acquire": _acquire, "retain": _retain, "release": _release}[name], ANY_MACHINE)


def _add(b: Folder, base: Value, offset: int, amount: Vector) -> Value:
    return b.emit("exchange", [base, offset, amount, amount], [_INDEX], unit=INT64.itemsize, reducer="add")[0]


def _acquire(b: Folder, heap: Value, size: Value, freed: Value, wanted: Value) -> Sequence[Value]:
    """Sizes are rounded up to three significant bits, so that an array that grows finds its earlier blocks again."""
    step = ops.maximum(b.value(1) << bits_for(b, wanted) >> 3, _ALIGNMENT)
    rounded = (ops.minimum(ops.maximum(wanted, 1), size) + step - 1) & -step

    def is_other(block: Value) -> Value:
        return b.when(
            ops.ne(block, 0), lambda: [ops.ne(fetch(b, block, _Head.BYTES, _INDEX), rounded)], lambda: [False]
        )[0]

    def follow(_: Value, block: Value) -> list[Value]:
        link = block + _Head.NEXT * INT64.itemsize
        return [is_other(following := fetch(b, link, 0, _INDEX)), link, following]

    first = fetch(b, freed, 0, _INDEX)
    link, found = b.repeat(is_other(first), [freed, first], follow)

    def reuse() -> list[Value]:
        put(b, link, 0, fetch(b, found, _Head.NEXT, _INDEX))
        return [found]

    def take() -> list[Value]:
        start = HEAP_START + _ALIGNMENT + _add(b, heap, 0, rounded + _ALIGNMENT)
        return [ops.select(start + rounded <= size, heap + start, 0)]

    def start() -> None:
        put(b, block, _Head.BYTES, rounded)
        put(b, block, _Head.REFERENCES, 1)

    (block,) = b.when(ops.ne(found, 0), reuse, take)
    b.when(ops.ne(block, 0), start)
    return [block]


def _is_own(heap: Value, size: Value, block: Value) -> Vector:
    """The host's arrays outlive the grid, so their references need no counting."""
    return (block > heap) & (block < heap + size)


def _retain(b: Folder, heap: Value, size: Value, _: Value, block: Value) -> None:
    def count() -> None:
        _add(b, block, _Head.REFERENCES, 1)

    b.when(_is_own(heap, size, block), count)


def _release(b: Folder, heap: Value, size: Value, freed: Value, block: Value) -> None:
    def free() -> None:
        put(b, block, _Head.NEXT, fetch(b, freed, 0, _INDEX))
        put(b, freed, 0, block)

    b.when(_is_own(heap, size, block), lambda: b.when(ops.eq(_add(b, block, _Head.REFERENCES, -1), 1), free))
