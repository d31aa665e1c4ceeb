"""Ordered reductions over a box of coordinates.

The box is cut into tiles whose sides are powers of two. An aligned run of the last axis is a subtree, and so is an
aligned run of any axis once all later ones are whole. So a tile folds what it can, and leaves the rest in a small
array of partial results, which is folded at the end.
"""

from collections.abc import Sequence
from functools import partial

from plait import ops
from plait.ir import Type, Value
from plait.ops import INT64, Vector
from plait.passes.reduction import Reduction, product, strides_of
from plait.passes.scratch import fetch, put
from plait.passes.tasks import saturated_product, work_of

_TILE_BYTES = 16384
"""Half of the smallest first-level cache."""
_ROW_BITS = 6
"""A tile leaves at most one partial result for 2 to this power of its cells."""


def reduce_tiles(loop: Reduction) -> list[Value]:
    return _Tiling(loop).run()


class _Tiling:
    def __init__(self, loop: Reduction) -> None:
        self.loop, self.b = loop, loop.b
        b, walk = loop.b, loop.walk
        self.counts = [b.assume(stop - start, 1, 2**62) for start, stop in zip(loop.starts, loop.stops, strict=True)]
        cell = sum(tree.dtype.itemsize * depth for tree, depth in zip(loop.groups, loop.depths, strict=True))
        self.cell_bits = max((_TILE_BYTES // cell).bit_length() - 1, 8)
        steps = walk.lanes + walk.unrolled + walk.rolled
        self.order = list(dict.fromkeys([*(step.axis for step in steps), *walk.order]))[::-1]
        """The axes of a tile in scratch, the slowest first."""
        self.bits = self.choose_bits()
        self.tiles = [((count - 1) >> bits) + 1 for count, bits in zip(self.counts, self.bits, strict=True)]
        self.is_folded = [b.value(True)]
        for tiles in self.tiles[:0:-1]:
            self.is_folded.insert(0, self.is_folded[0] & ops.eq(tiles, 1))
        self.partials = list(map(ops.select, self.is_folded, self.tiles, self.counts))
        """The shape of the partial results."""

    def choose_bits(self) -> list[Value]:
        """The logarithms of a tile's sides: what the storage order needs, and the rest from the last axis on."""
        loop, last = self.loop, self.loop.rank - 1
        least, left = [0] * loop.rank, max(self.cell_bits - _ROW_BITS, 3)
        for axis in reversed(self.order):
            is_long = axis == self.order[-1] != last and loop.walk.anchors[axis] is None
            least[axis] = _ROW_BITS if is_long else (loop.walk.box[axis] - 1).bit_length()
            if axis != last:
                least[axis] = min(least[axis], left)
                left -= least[axis]
        least[last] = min(least[last], self.cell_bits - sum(least[:last]))
        needed = [_bits_for(count) for count in self.counts]
        bits = list(map(ops.minimum, needed, least))
        room = ops.maximum(self.affordable_bits() - sum(bits), 0)
        for axis in reversed(range(loop.rank)):
            more = self.b.assume(ops.minimum(needed[axis] - bits[axis], room), 0, self.cell_bits)
            bits[axis], room = self.b.assume(bits[axis] + more, 0, self.cell_bits), room - more
        return bits

    def affordable_bits(self) -> Vector:
        """Costly iterations get smaller tiles, so that all threads have some; not so a scatter, whose order shows."""
        b, loop, body = self.b, self.loop, self.loop.op.regions[0]
        if loop.is_nested or any(op.name == "scatter" for op in body.walk()):
            return self.cell_bits
        cells = saturated_product(b, self.counts)
        work = saturated_product(b, [work_of(b, body, loop.rewriter.new), cells // loop.walk.width + 1])
        (tasks,) = b.emit("share", [work], [Type(INT64)], most=16)
        return ops.minimum(_bits_for(cells) - _bits_for(b.assume(tasks, 1, 2**30)), self.cell_bits)

    def run(self) -> list[Value]:
        loop = self.loop

        def with_partials(buffers: list[Value]) -> list[Value]:
            free = loop.over(self.tiles, partial(self.tile, buffers[::2]))
            every = [self.b.value(True)] * loop.rank
            return loop.results(free, self.fold(buffers, self.partials, range(loop.rank), every))

        return list(loop.with_scratch(loop.buffers(saturated_product(self.b, self.partials, 2**40)), with_partials))

    def tile(self, partials: Sequence[Value], *numbers: Value) -> Sequence[Value]:
        b, loop = self.b, self.loop
        # Saying that a tile starts at a multiple of its least size keeps the lanes' places in the storage known.
        offsets = [self.offset(axis, number) for axis, number in enumerate(numbers)]
        starts = [start + offset for start, offset in zip(loop.starts, offsets, strict=True)]
        extents = [
            b.assume(ops.minimum(1 << bits, count - offset), 1, 1 << self.cell_bits)
            for bits, count, offset in zip(self.bits, self.counts, offsets, strict=True)
        ]
        stops = [start + extent for start, extent in zip(starts, extents, strict=True)]

        def run(buffers: list[Value]) -> Sequence[Value]:
            cells = 1 << self.cell_bits
            free = loop.contribute(starts, stops, buffers[::2], self.strides(extents), is_block=False, cells=cells)
            arrays = self.fold(buffers, extents, self.order, self.is_folded)
            left = [ops.select(is_folded, 1, extent) for is_folded, extent in zip(self.is_folded, extents, strict=True)]
            corner = list(map(ops.select, self.is_folded, numbers, offsets))
            for tree, depth, array, target in zip(loop.groups, loop.depths, arrays, partials, strict=True):
                strides = strides_of([depth, *self.partials])
                start = sum(coordinate * stride for coordinate, stride in zip(corner, strides[1:], strict=True))
                self.copy(Type(tree.dtype), array, target, [depth, *left], self.strides(left), strides, 0, start)
            return free

        return loop.with_scratch(loop.buffers(1 << self.cell_bits), run)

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
        self, buffers: Sequence[Value], extents: Sequence[Value], order: Sequence[int], wanted: Sequence[Value]
    ) -> list[Value]:
        """Fold the wanted axes of each group's array, the last first, and give where the results are."""
        arrays = []
        for tree, depth, data, spare in zip(
            self.loop.groups, self.loop.depths, buffers[::2], buffers[1::2], strict=True
        ):
            shape, both = [extents[axis] for axis in order], data + spare
            for axis in reversed(range(len(shape))):
                at = order.index(axis)
                length = ops.select(wanted[axis], shape[at], 1)
                data = tree.fold(
                    self.b, data, both - data, depth * product(shape[:at]), length, product(shape[at + 1 :])
                )
                shape[at] = ops.select(wanted[axis], 1, shape[at])
            arrays.append(data)
        return arrays

    def copy(
        self,
        type: Type,
        source: Value,
        target: Value,
        extents: Sequence[Vector],
        from_strides: Sequence[Vector],
        to_strides: Sequence[Vector],
        here: Vector,
        there: Vector,
    ) -> None:
        if not extents:
            put(self.b, target, there, fetch(self.b, source, here, type))
            return

        def step(k: Value) -> None:
            rest = extents[1:], from_strides[1:], to_strides[1:]
            self.copy(type, source, target, *rest, here + k * from_strides[0], there + k * to_strides[0])

        self.b.count(0, extents[0], (), step)


def _bits_for(count: Value) -> Value:
    """The logarithm of a positive number, rounded up."""
    bits: Value = 64 - ops.clz(count - 1)
    return bits
