"""Ordered reductions over a box of coordinates.

The box is cut into tiles whose sides are powers of two. An aligned run of the last axis is a subtree, and so is an
aligned run of any axis once all later ones are whole. So a tile folds what it can, and leaves the rest in a small
array of partial results, which is folded at the end.
"""

from collections.abc import Sequence
from functools import partial

from plait import ops
from plait.analysis import cost
from plait.analysis.cost import saturated_product
from plait.ir import Type, Value
from plait.ir.operations import Scatter
from plait.ir.plan import Plan
from plait.ops import INT64, Vector
from plait.passes.core.buffers import fetch, put
from plait.passes.core.tuning import Cpu
from plait.passes.reductions.reduction import Reduction, product, strides_of
from plait.passes.reductions.subtrees import RADIX, walk_by_subtrees

_ROW_BITS = 7
"""A tile leaves at most one partial result for 2 to this power of its cells, if the reduced axes have so many."""


def reduce_tiles(loop: Reduction) -> Sequence[Vector]:
    return _Tiling(loop).run()


class _Tiling:
    def __init__(self, loop: Reduction) -> None:
        self.loop, self.b = loop, loop.b
        b, last = loop.b, loop.rank - 1
        self.counts = [b.assume(stop - start, 1, 2**62) for start, stop in zip(loop.starts, loop.stops, strict=True)]
        trees = [tree for tree, depth in zip(loop.groups, loop.depths, strict=True) for _ in range(depth)]
        self.subtrees = walk_by_subtrees(loop.op, trees)
        self.plan = self.subtrees or loop.plan
        self.radix = RADIX if self.subtrees else 1
        self.order = _scratch_order(loop.plan)
        self.is_across = self.order[-1] != last and self.plan.anchors[self.order[-1]] is None
        is_stream = self.subtrees and loop.rank == 1
        size = (
            Cpu.wide_fold_bytes if self.is_across else Cpu.stream_fold_bytes if is_stream else Cpu.fold_bytes
        ) * self.radix
        self.cell_bits = max((size // sum(tree.dtype.itemsize for tree in trees)).bit_length() - 1, 8)
        self.bits = self.choose_bits()
        self.tiles = [((count - 1) >> bits) + 1 for count, bits in zip(self.counts, self.bits, strict=True)]
        self.is_folded = [b.value(True)]
        for axis in reversed(range(last)):
            self.is_folded.insert(0, self.is_folded[0] & ops.eq(self.tiles[axis + 1], 1) & (axis >= loop.kept))
        self.partials = list(map(ops.select, self.is_folded, self.tiles, self.counts))
        """The shape of the partial results."""

    def choose_bits(self) -> list[Value]:
        """The logarithms of a tile's sides: what the storage order needs, and the rest from the last axis on."""
        rank, last = self.loop.rank, self.loop.rank - 1
        box = [(side - 1).bit_length() for side in self.plan.box]
        least, left = [0] * rank, max(self.cell_bits - _ROW_BITS, 3)
        for axis in reversed(self.order):
            if axis != last:
                least[axis] = left if self.is_across and axis == self.order[-1] else min(box[axis], left)
                left -= least[axis]
        least[last] = min(box[last], self.cell_bits - sum(least))
        needed = [_bits_for(count) for count in self.counts]
        if self.subtrees:  # whole groups go to scratch
            needed = list(map(ops.maximum, needed, box))
        bits = list(map(ops.minimum, needed, least))
        room = ops.maximum(self.affordable_bits() - sum(bits), 0)
        for axis in reversed(range(rank)):
            more = self.b.assume(ops.minimum(needed[axis] - bits[axis], room), 0, self.cell_bits)
            bits[axis], room = self.b.assume(bits[axis] + more, 0, self.cell_bits), room - more
        return bits

    def affordable_bits(self) -> Vector:
        """Costly iterations get smaller tiles, so that all threads have some; not so a scatter, whose order shows."""
        b, loop, body = self.b, self.loop, self.loop.op.body
        if loop.is_nested or any(isinstance(op, Scatter) for op in body.walk()):
            return self.cell_bits
        cells = saturated_product(b, self.counts)
        work = saturated_product(b, [cost.work(b, body, loop.rewriter.new), cells // loop.plan.width + 1])
        (tasks,) = b.emit("share", [work], [Type(INT64)], most=16)
        return ops.minimum(_bits_for(cells) - _bits_for(b.assume(tasks, 1, 2**30)), self.cell_bits)

    def run(self) -> Sequence[Vector]:
        b, loop = self.b, self.loop

        def with_partials(buffers: list[Value]) -> Sequence[Vector]:
            free = loop.over(self.tiles, self.plan.order, partial(self.tile, buffers[::2]))
            wanted = [b.value(axis >= loop.kept) for axis in range(loop.rank)]
            arrays, shape = self.fold(buffers, self.partials, wanted)
            if loop.kept:
                return loop.deliver_arrays(arrays, self.strides(shape)[: 1 + loop.kept])
            return loop.results(free, arrays)

        return loop.with_scratch(loop.buffers(saturated_product(b, self.partials, 2**40)), with_partials)

    def tile(self, partials: Sequence[Value], *numbers: Value) -> Sequence[Value]:
        b, loop, cells = self.b, self.loop, 1 << self.cell_bits
        # Saying that a tile starts at a multiple of its least size keeps the lanes' places in the storage known.
        offsets = [self.offset(axis, number) for axis, number in enumerate(numbers)]
        starts = [start + offset for start, offset in zip(loop.starts, offsets, strict=True)]
        extents = [
            b.assume(ops.minimum(1 << bits, count - offset), 1, cells)
            for bits, count, offset in zip(self.bits, self.counts, offsets, strict=True)
        ]
        stops = [start + extent for start, extent in zip(starts, extents, strict=True)]
        contribute, stored = partial(loop.contribute, is_block=False), extents
        if self.subtrees:
            contribute = partial(loop.contribute_subtrees, plan=self.subtrees)
            stored = [(extent + (side - 1)) // side * side for extent, side in zip(extents, self.plan.box, strict=True)]
            stored[-1] //= RADIX

        def run(buffers: list[Value]) -> Sequence[Value]:
            free = contribute(starts, stops, buffers[::2], self.strides(stored), cells=cells)
            arrays, shape = self.fold(buffers, stored, self.is_folded)
            left = [ops.select(is_folded, 1, extent) for is_folded, extent in zip(self.is_folded, extents, strict=True)]
            corner = map(ops.select, self.is_folded, numbers, offsets)
            source, target = self.strides(shape), self.strides(self.partials)
            start = sum(coordinate * stride for coordinate, stride in zip(corner, target[1:], strict=True))
            steps = [(left[axis], source[1 + axis], target[1 + axis]) for axis in self.order]
            for tree, depth, array, to in zip(loop.groups, loop.depths, arrays, partials, strict=True):
                self.copy(Type(tree.dtype), array, to, [(depth, source[0], target[0]), *steps], 0, start)
            return free

        return loop.with_scratch(loop.buffers(cells // self.radix), run)

    def offset(self, axis: int, number: Value) -> Value:
        b, bits = self.b, self.bits[axis]
        known = b.facts.interval(bits).low
        count = b.facts.interval(self.counts[axis]).high
        offset: Value = b.assume(number << (bits - known), 0, (count - 1) >> known) * (1 << known)
        return offset

    def strides(self, extents: Sequence[Value]) -> list[Vector]:
        """Of a tile in scratch: the leading axis's, and then the loop's."""
        strides = strides_of([extents[axis] for axis in self.order])
        return [product(extents), *(strides[self.order.index(axis)] for axis in range(len(extents)))]

    def fold(
        self, buffers: Sequence[Value], extents: Sequence[Value], wanted: Sequence[Value]
    ) -> tuple[list[Value], list[Value]]:
        """Fold the wanted axes of each group's array, the last first. Gives where the results are, and their shape."""
        arrays, shape = list(buffers[::2]), list(extents)
        for axis in reversed(range(len(shape))):
            if self.b.facts.number(wanted[axis]) == 0:
                continue
            at, length = self.order.index(axis), ops.select(wanted[axis], shape[axis], 1)
            outer, inner = (product([shape[k] for k in axes]) for axes in (self.order[:at], self.order[at + 1 :]))
            for k, (tree, depth) in enumerate(zip(self.loop.groups, self.loop.depths, strict=True)):
                spare = buffers[2 * k] + buffers[2 * k + 1] - arrays[k]
                arrays[k] = tree.fold(self.b, arrays[k], spare, depth * outer, length, inner)
            shape[axis] = ops.select(wanted[axis], 1, shape[axis])
        return arrays, shape

    def copy(
        self, type: Type, source: Value, target: Value, steps: Sequence[Sequence[Vector]], here: Vector, there: Vector
    ) -> None:
        """Each step is an axis: its length, and its strides in the source and in the target."""
        if not steps:
            put(self.b, target, there, fetch(self.b, source, here, type))
            return
        (length, mine, theirs), *rest = steps
        self.b.count(
            0, length, (), lambda k: self.copy(type, source, target, rest, here + k * mine, there + k * theirs)
        )


def _scratch_order(plan: Plan) -> list[int]:
    """The axes of a tile in scratch, the slowest first.

    Lanes that have some of the last axis are cheaply sorted along it, where they are the quickest to fold.
    """
    last = len(plan.order) - 1
    first = [last] if plan.extents(plan.lanes)[last] > 1 else []
    steps = plan.lanes + plan.unrolled + plan.rolled
    return list(dict.fromkeys([*first, *(step.axis for step in steps), *plan.order]))[::-1]


def _bits_for(count: Value) -> Value:
    """The logarithm of a positive number, rounded up."""
    bits: Value = 64 - ops.clz(count - 1)
    return bits
