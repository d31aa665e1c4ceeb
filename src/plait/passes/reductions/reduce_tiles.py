"""Ordered reductions over a box of coordinates, as `Tiling` cuts it.

A task folds each tile of its span, and merges them on a stack for each axis. It leaves one partial result for each
place along the axes that it cannot fold, and those are folded at the end. So memory grows with the threads and the
results, and not with the box.
"""

from collections.abc import Sequence
from functools import partial

from plait import ops
from plait.analysis.cost import saturated_product
from plait.ir import Type, Value
from plait.ops import Vector
from plait.passes.core.buffers import fetch, put
from plait.passes.core.folder import Folder
from plait.passes.reductions.reduction import Reduction, product
from plait.passes.reductions.stacks import Stacks
from plait.passes.reductions.tiling import SPAN_BITS, Tiling
from plait.passes.schedule.tasks import combined


def reduce_tiles(loop: Reduction) -> Sequence[Vector]:
    b, tiling = loop.b, Tiling(loop)
    extents = list(map(ops.select, tiling.is_folded, tiling.spans, tiling.counts))

    def with_partials(buffers: list[Value]) -> Sequence[Vector]:
        arrays, shape, strides = buffers[::2], list(extents), tiling.strides(extents)
        free = loop.over(tiling.spans, tiling.plan.order, lambda *span: _Span(tiling, span).run(arrays, strides))
        for axis in reversed(range(loop.kept, loop.rank)):
            arrays, shape[axis] = _fold(tiling, arrays, buffers, shape, axis, shape[axis]), b.value(1)
        if loop.kept:
            return loop.deliver_arrays(arrays, tiling.strides(shape)[: 1 + loop.kept])
        return loop.results(free, arrays)

    return loop.with_scratch(loop.buffers(saturated_product(b, extents, 2**40)), with_partials)


class _Span:
    """What one task does."""

    def __init__(self, tiling: Tiling, numbers: Sequence[Value]) -> None:
        self.tiling, self.loop, self.b, self.numbers = tiling, tiling.loop, tiling.b, numbers
        self.firsts, self.lengths = zip(*map(tiling.tiles_of, range(len(numbers)), numbers), strict=True)
        self.groups = len(self.loop.groups)
        self.buffers: list[Value] = []
        self.stacks: dict[int, list[Value]] = {}
        """For the axes along which it may have several tiles."""

    def run(self, partials: Sequence[Value], strides: Sequence[Vector]) -> Sequence[Value]:
        """Leave its part of the partial results, and give the free ones."""
        loop, tiling, groups = self.loop, self.tiling, self.groups
        axes = [axis for axis, length in enumerate(self.lengths) if self.b.facts.number(length) != 1]

        def with_room(room: list[Value]) -> Sequence[Value]:
            self.buffers = room[: 2 * groups]
            self.stacks = {axis: room[k * groups : (k + 1) * groups] for k, axis in enumerate(axes, 2)}
            results = self.subtree([])
            self.leave(results[:groups], partials, strides)
            return results[groups:]

        stacks = [size for axis in axes for size in Stacks.sizes(loop, tiling.widest_entry(axis), 1 << SPAN_BITS)]
        return loop.with_scratch(loop.buffers((1 << tiling.cell_bits) // tiling.radix) + stacks, with_room)

    def subtree(self, tiles: Sequence[Value]) -> Sequence[Value]:
        """Take the part of the span that has these tiles on the leading axes, and fold it along the others.

        Gives where each group's array lies, and then the free results.
        """
        b, loop, axis, groups = self.b, self.loop, len(tiles), self.groups
        if axis == loop.rank:
            return [*self.buffers[::2], *self.contribute(tiles)]

        def folded(step: Vector) -> list[Value]:
            inner = [*tiles, self.firsts[axis] + step]
            results, shape = self.subtree(inner), self.shape(inner)
            length = ops.select(self.tiling.is_folded[axis], shape[axis], 1)
            return [*_fold(self.tiling, results[:groups], self.buffers, shape, axis, length), *results[groups:]]

        if axis not in self.stacks:
            return folded(0)
        stacks, has_several = Stacks(loop, self.stacks[axis], product(self.shape(tiles))), self.lengths[axis] > 1

        def merge(step: Value, *state: Value) -> list[Value]:
            results = folded(step)
            b.when(has_several, partial(stacks.push, step, results[:groups]))
            return [*results[:groups], *combined(loop.reducers, state[groups:], results[groups:])]

        stacks.empty()
        results = b.count(0, self.lengths[axis], [*self.buffers[::2], *loop.neutral()], merge)
        return [*b.when(has_several, stacks.drain, lambda: results[:groups]), *results[groups:]]

    def shape(self, tiles: Sequence[Value]) -> list[Value]:
        """Of the arrays that `subtree` gives."""
        tiling, later = self.tiling, range(len(tiles), self.loop.rank)
        return [
            *map(tiling.stored, range(len(tiles)), tiles),
            *(ops.select(tiling.is_folded[axis], 1, tiling.stored(axis, self.firsts[axis])) for axis in later),
        ]

    def contribute(self, tile: Sequence[Value]) -> Sequence[Value]:
        loop, tiling = self.loop, self.tiling
        starts = [start + tiling.offset(axis, tile[axis]) for axis, start in enumerate(loop.starts)]
        stops = [start + tiling.extent(axis, tile[axis]) for axis, start in enumerate(starts)]
        walk = partial(loop.contribute, is_block=False)
        if tiling.subtrees:
            walk = partial(loop.contribute_subtrees, plan=tiling.subtrees)
        return walk(starts, stops, self.buffers[::2], tiling.strides(self.shape(tile)), cells=1 << tiling.cell_bits)

    def leave(self, arrays: Sequence[Value], partials: Sequence[Value], target: Sequence[Vector]) -> None:
        loop, tiling, source = self.loop, self.tiling, self.tiling.strides(self.shape([]))
        start, steps = self.b.value(0), []
        for axis in tiling.order:
            is_folded, tile = tiling.is_folded[axis], self.firsts[axis]
            start += ops.select(is_folded, self.numbers[axis], tiling.offset(axis, tile)) * target[1 + axis]
            steps.append((ops.select(is_folded, 1, tiling.extent(axis, tile)), source[1 + axis], target[1 + axis]))
        for tree, depth, array, to in zip(loop.groups, loop.depths, arrays, partials, strict=True):
            _copy(self.b, Type(tree.dtype), array, to, [(depth, source[0], target[0]), *steps], 0, start)


def _fold(
    tiling: Tiling, arrays: Sequence[Value], buffers: Sequence[Value], shape: Sequence[Value], axis: int, length: Value
) -> list[Value]:
    """Fold each group's array along an axis, or not if `length` is 1. Each group has two buffers to do so in."""
    loop, order, at = tiling.loop, tiling.order, tiling.order.index(axis)
    outer, inner = (product([shape[k] for k in axes]) for axes in (order[:at], order[at + 1 :]))
    groups = zip(loop.groups, loop.depths, arrays, buffers[::2], buffers[1::2], strict=True)
    return [
        tree.fold(loop.b, array, ops.select(ops.eq(array, second), first, second), depth * outer, length, inner)
        for tree, depth, array, first, second in groups
    ]


def _copy(
    b: Folder, type: Type, source: Value, target: Value, steps: Sequence[Sequence[Vector]], here: Vector, there: Vector
) -> None:
    """Each step is an axis: its length, and its strides in the source and in the target."""
    if not steps:
        put(b, target, there, fetch(b, source, here, type))
        return
    (length, mine, theirs), *rest = steps
    b.count(0, length, (), lambda k: _copy(b, type, source, target, rest, here + k * mine, there + k * theirs))
