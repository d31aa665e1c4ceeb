"""Ordered reductions over the active blocks of a sparse field.

Blocks are taken in row-major order. Along the last axis, each is folded as far as its size allows and pushed onto a
stack that merges by coordinate. When a row of blocks ends, its result is folded and pushed along the axis before in
the same way. A task takes a slab: the blocks with one number on the first axis.
"""

from collections.abc import Sequence
from functools import partial, reduce
from math import prod

from plait import ops
from plait.ir import FieldParam, Type, Value
from plait.ops import INT64, Vector
from plait.passes.core.buffers import fetch, put, with_scratch
from plait.passes.core.folder import Folder
from plait.passes.reductions.reduction import Reduction, strides_of
from plait.passes.reductions.stacks import Stacks
from plait.passes.routines.folds import SLACK
from plait.passes.routines.trees import Tree
from plait.passes.schedule.tasks import combined, identities
from plait.storage import FieldType


def reduce_blocks(loop: Reduction, field: FieldParam) -> Sequence[Value]:
    b, tree = loop.b, Tree(loop.b, field)

    def run(blocks: Value, count: Value) -> Sequence[Value]:
        neutral = partial(identities, loop.op.reducers, [result.type for result in loop.op.results])
        return b.when(count > 0, _Slabs(loop, tree, blocks, count).run, neutral)

    def in_order(blocks: Value, count: Value) -> Sequence[Value]:
        if _is_row_major(field.type):
            return run(blocks, count)
        size = count * (loop.rank * INT64.itemsize)
        return with_scratch(
            b, 2 * size, lambda room: run(_sorted(b, blocks, count, loop.rank, room, room + size), count)
        )

    if not loop.is_nested:
        tree.refresh_list()
    return tree.with_list(in_order, private=loop.is_nested)


class _Slabs:
    def __init__(self, loop: Reduction, tree: Tree, blocks: Value, count: Value) -> None:
        self.loop, self.b, self.tree, self.blocks, self.count = loop, loop.b, tree, blocks, count
        self.shape = tree.field.type.block_shape
        self.runs = [size // (size & -size) for size in self.shape]
        """The subtrees that a block has along each axis."""
        self.groups = list(zip(loop.groups, loop.depths, strict=True))

    def number(self, block: Vector, axis: int) -> Value:
        return self.tree.block_number(self.blocks, block, axis)

    def differ(self, first: Vector, second: Vector, axes: int) -> Value:
        """Whether two blocks differ on the leading axes. Those outside the list differ from all."""
        is_outside = (first < 0) | (second >= self.count)
        first, second = ops.maximum(first, 0), ops.minimum(second, self.count - 1)
        unequal = (ops.ne(self.number(first, axis), self.number(second, axis)) for axis in range(axes))
        result: Value = reduce(ops.or_, unequal, is_outside)
        return result

    def stack_sizes(self, axis: int) -> list[int]:
        return Stacks.sizes(self.loop, prod(self.shape[:axis]), self.tree.field.type.extents[axis] or 1)

    def run(self) -> Sequence[Value]:
        b, loop = self.b, self.loop
        pitches = [depth * self.runs[0] * tree.dtype.itemsize for tree, depth in self.groups]

        def with_room(room: list[Value]) -> list[Value]:
            slabs, stacks = room[: len(pitches)], Stacks(loop, room[len(pitches) :], 1)

            def results_of(block: Value) -> list[Value]:
                return [slab + block * pitch for slab, pitch in zip(slabs, pitches, strict=True)]

            def start(block: Value) -> Sequence[Value]:
                return b.when(
                    self.differ(block - 1, block, 1), lambda: self.slab(block, results_of(block)), loop.neutral
                )

            def merge(block: Value) -> None:
                b.when(self.differ(block - 1, block, 1), lambda: self.push(0, stacks, block, results_of(block)))

            free = loop.over([self.count], [0], start)
            stacks.empty()
            b.count(0, self.count, (), merge)
            return loop.results(free, stacks.drain())

        return loop.with_scratch([self.count * pitch + SLACK for pitch in pitches] + self.stack_sizes(0), with_room)

    def slab(self, first: Value, results: Sequence[Value]) -> Sequence[Value]:
        b, loop, groups = self.b, self.loop, len(self.groups)

        def with_room(room: list[Value]) -> Sequence[Value]:
            buffers = room[: 2 * groups]
            stacks = {
                axis: Stacks(loop, room[(axis + 1) * groups : (axis + 2) * groups], prod(self.shape[:axis]))
                for axis in range(1, loop.rank)
            }

            def rise(axis: int, block: Value, arrays: Sequence[Value]) -> None:
                """Take arrays over the axes up to this one, and pass them on as far as they are complete."""
                arrays = self.fold(axis, arrays, buffers[1::2])
                if axis == 0:
                    self.keep(arrays, results)
                    return
                self.push(axis, stacks[axis], block, arrays)
                b.when(self.differ(block, block + 1, axis), lambda: rise(axis - 1, block, stacks[axis].drain()))

            def visit(block: Value, *totals: Value) -> list[Value]:
                starts = [loop.starts[axis] + self.number(block, axis) * size for axis, size in enumerate(self.shape)]
                stops = [start + size for start, size in zip(starts, self.shape, strict=True)]
                strides = strides_of([1, *self.shape])
                free = loop.contribute(starts, stops, buffers[::2], strides, is_block=True, cells=prod(self.shape))
                rise(loop.rank - 1, block, buffers[::2])
                return [~self.differ(block, block + 1, 1), block + 1, *combined(loop.reducers, totals, free)]

            for level in stacks.values():
                level.empty()
            return b.repeat(True, [first, *loop.neutral()], visit)[1:]

        stacks = [size for axis in range(1, loop.rank) for size in self.stack_sizes(axis)]
        return loop.with_scratch(loop.buffers(prod(self.shape)) + stacks, with_room)

    def fold(self, axis: int, arrays: Sequence[Value], spares: Sequence[Value]) -> list[Value]:
        """Reduce the last axis of arrays over the axes up to `axis`, to the block's subtrees along it."""
        outer, length = prod(self.shape[:axis]) * self.runs[axis], self.shape[axis] // self.runs[axis]
        triples = zip(self.groups, arrays, spares, strict=True)
        return [tree.fold(self.b, array, spare, depth * outer, length, 1) for (tree, depth), array, spare in triples]

    def keep(self, arrays: Sequence[Value], results: Sequence[Value]) -> None:
        def copy(type: Type, array: Value, result: Value, k: Value) -> None:
            put(self.b, result, k, fetch(self.b, array, k, type))

        for (tree, depth), array, result in zip(self.groups, arrays, results, strict=True):
            self.b.count(0, depth * self.runs[0], (), partial(copy, Type(tree.dtype), array, result))

    def push(self, axis: int, stacks: Stacks, block: Value, arrays: Sequence[Value]) -> None:
        stacks.push(self.number(block, axis) * self.runs[axis], arrays, self.runs[axis])


def _is_row_major(type: FieldType) -> bool:
    """Whether the order of the tables is that of the blocks' numbers."""
    axes = [digit.axis for hop in type.hops for digit in reversed(hop.digits)]
    return axes == sorted(axes)


def _sorted(b: Folder, blocks: Value, count: Value, rank: int, first: Value, second: Value) -> Value:
    """Merge-sort a list of blocks into one of two buffers, and give which."""

    def entry(source: Value, block: Value) -> list[Value]:
        return [fetch(b, source, block * rank + axis, Type(INT64)) for axis in range(rank)]

    def merge_runs(source: Value, target: Value, other: Value, width: Value) -> list[Value]:
        def merge(low: Value) -> list[Value]:
            middle, high = ops.minimum(low + width, count), ops.minimum(low + 2 * width, count)

            def take(place: Value, left: Value, right: Value) -> list[Value]:
                x, y = entry(source, ops.minimum(left, middle - 1)), entry(source, ops.minimum(right, high - 1))
                is_less: Vector = False
                for mine, theirs in zip(x[::-1], y[::-1], strict=True):
                    is_less = (mine < theirs) | (ops.eq(mine, theirs) & is_less)
                from_left = (left < middle) & ((right >= high) | is_less)
                for axis in range(rank):
                    put(b, target, place * rank + axis, ops.select(from_left, x[axis], y[axis]))
                return [ops.select(from_left, left + 1, left), ops.select(from_left, right, right + 1)]

            b.count(low, high, [low, middle], take)
            return [high < count, high]

        b.repeat(True, [0], merge)
        return [2 * width < count, target, other, target, 2 * width]

    return b.repeat(count > 1, [blocks, first, second, 1], merge_runs)[0]
