"""How a box of coordinates is cut for an ordered reduction.

A *tile* is what goes to scratch memory at once, and a *span* is the box of tiles that one task takes. The sides of both
are powers of two. An aligned run of the last axis is a subtree of the even-odd tree, and so is an aligned run of any
axis once all later ones are whole. So both grow from the last axis on, and a span is folded along those axes.
"""

from collections.abc import Sequence

from plait import ops
from plait.analysis import cost
from plait.analysis.cost import saturated_product
from plait.ir import Type, Value
from plait.ir.operations import Scatter
from plait.ir.plan import Plan
from plait.ops import INT64, Vector
from plait.passes.core.tuning import Cpu
from plait.passes.reductions.reduction import Reduction, product, strides_of
from plait.passes.reductions.subtrees import RADIX, walk_by_subtrees

SPAN_BITS = 12
"""A span has at most 2 to this power of tiles, which bounds the depth of its stacks."""
_ROW_BITS = 7
"""A tile keeps so many bits for the last axis, whatever the storage order would like."""


class Tiling:
    """The lists have an entry for each axis. Sides are given as their logarithms."""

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
        self.least_bits = self.bits_for_storage()
        task_bits = self.task_bits()
        self.bits = self.tile_bits(ops.minimum(task_bits, self.cell_bits))
        self.tiles = list(map(_pieces, self.counts, self.bits))
        wanted = [_bits_for(tiles) if axis >= loop.kept else 0 for axis, tiles in enumerate(self.tiles)]
        room = task_bits - sum(self.bits) if self.is_free_to_cut else 0
        self.span_bits = self.handed_out(room, wanted, SPAN_BITS)
        self.spans = list(map(_pieces, self.tiles, self.span_bits))
        self.is_folded = [b.value(True)]
        """Whether a span is folded along the axis. If not, it has one tile there."""
        for axis in reversed(range(last)):
            self.is_folded.insert(0, self.is_folded[0] & ops.eq(self.spans[axis + 1], 1) & (axis >= loop.kept))

    @property
    def is_free_to_cut(self) -> bool:
        """Whether the cuts may depend on the threads. They would show in the order of a scatter."""
        return not self.loop.op.body.find(Scatter)

    def bits_for_storage(self) -> list[int]:
        """The sides that a tile needs in order to be walked as its cells are stored."""
        last, box = self.loop.rank - 1, [(side - 1).bit_length() for side in self.plan.box]
        least, left = [0] * self.loop.rank, max(self.cell_bits - _ROW_BITS, 3)
        for axis in reversed(self.order):
            if axis != last:
                least[axis] = left if self.is_across and axis == self.order[-1] else min(box[axis], left)
                left -= least[axis]
        least[last] = min(box[last], self.cell_bits - sum(least))
        return least

    def task_bits(self) -> Vector:
        """Of the cells that a task should take. Costly iterations get fewer, so that all threads have some."""
        b, loop = self.b, self.loop
        if loop.is_nested or not self.is_free_to_cut:
            return self.cell_bits + SPAN_BITS
        cells = saturated_product(b, self.counts)
        work = saturated_product(b, [cost.work(b, loop.op.body, loop.rewriter.new), cells // loop.plan.width + 1])
        (tasks,) = b.emit("share", [work], [Type(INT64)], most=Cpu.spans_a_thread)
        return _bits_for(cells) - _bits_for(b.assume(tasks, 1, 2**30))

    def tile_bits(self, total: Vector) -> list[Value]:
        needed = [_bits_for(count) for count in self.counts]
        if self.subtrees:  # whole groups go to scratch
            needed = [
                ops.maximum(bits, (side - 1).bit_length()) for bits, side in zip(needed, self.plan.box, strict=True)
            ]
        least = list(map(ops.minimum, needed, self.least_bits))
        more = self.handed_out(total - sum(least), list(map(ops.sub, needed, least)), self.cell_bits)
        return [self.b.assume(bits, 0, self.cell_bits) for bits in map(ops.add, least, more)]

    def handed_out(self, room: Vector, wanted: list[Vector], most: int) -> list[Value]:
        """What each axis gets of so many bits. The last is served first."""
        room, given = ops.minimum(ops.maximum(self.b.value(room), 0), most), list[Value]()
        for bits in reversed(wanted):
            given.insert(0, self.b.assume(ops.minimum(bits, room), 0, most))
            room = self.b.assume(room - given[0], 0, most)
        return given

    def tiles_of(self, axis: int, span: Value) -> tuple[Value, Value]:
        """The number of a span's first tile, and how many it has."""
        b, bits, tiles = self.b, self.span_bits[axis], self.tiles[axis]
        first = b.assume(span << bits, 0, b.facts.interval(tiles).high - 1)
        return first, b.assume(ops.minimum(1 << bits, tiles - first), 1, 1 << b.facts.interval(bits).high)

    def offset(self, axis: int, tile: Value) -> Value:
        """Saying that a tile starts at a multiple of its least size keeps the lanes' places in the storage known."""
        b, bits = self.b, self.bits[axis]
        known = b.facts.interval(bits).low
        count = b.facts.interval(self.counts[axis]).high
        offset: Value = b.assume(tile << (bits - known), 0, (count - 1) >> known) * (1 << known)
        return offset

    def extent(self, axis: int, tile: Value) -> Value:
        left = self.counts[axis] - self.offset(axis, tile)
        return self.b.assume(ops.minimum(1 << self.bits[axis], left), 1, 1 << self.cell_bits)

    def stored(self, axis: int, tile: Value) -> Value:
        """A tile's extent in scratch."""
        extent, side = self.extent(axis, tile), self.plan.box[axis]
        if self.subtrees:
            extent = (extent + (side - 1)) // side * side // (RADIX if axis == self.loop.rank - 1 else 1)
        return extent

    def widest_entry(self, axis: int) -> int:
        """The cells of a tile that is folded from this axis on. With several tiles, it left the others no more bits."""
        return 1 << sum(self.least_bits[:axis])

    def strides(self, extents: Sequence[Value]) -> list[Vector]:
        """Of an array in scratch: the leading axis's, and then the loop's."""
        strides = strides_of([extents[axis] for axis in self.order])
        return [product(extents), *(strides[self.order.index(axis)] for axis in range(len(extents)))]


def _scratch_order(plan: Plan) -> list[int]:
    """The axes of a tile in scratch, the slowest first.

    Lanes that have some of the last axis are cheaply sorted along it, where they are the quickest to fold.
    """
    last = len(plan.order) - 1
    first = [last] if plan.extents(plan.lanes)[last] > 1 else []
    steps = plan.lanes + plan.unrolled + plan.rolled
    return list(dict.fromkeys([*first, *(step.axis for step in steps), *plan.order]))[::-1]


def _pieces(count: Value, bits: Value) -> Value:
    pieces: Value = ((count - 1) >> bits) + 1
    return pieces


def _bits_for(count: Value) -> Value:
    """The logarithm of a positive number, rounded up."""
    bits: Value = 64 - ops.clz(count - 1)
    return bits
