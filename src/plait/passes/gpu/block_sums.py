"""Ordered reductions over the active blocks of a sparse field, as a few parallel loops.

Blocks are cut into pieces whose sides are powers of two, and these are sorted by their numbers. The even-odd tree is
then the binary trie of the numbers. A piece first differs from the one before it in some bit of some axis, its
level. There it starts a right subtree, and adds its totals to the piece that starts the left one, its parent.

From the last axis to the first, each piece folds its own cells along the axis, and then the axis's levels take turns.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

from plait import ops
from plait.ir import Buffer, Type, Value, types_of
from plait.ir.operations import Parallel
from plait.ops import INT64, DType, Vector
from plait.passes.core.buffers import address_of, check_allocated, load, store, view
from plait.passes.core.folder import Folder
from plait.passes.gpu.chunks import over
from plait.passes.gpu.threads import bits_for
from plait.passes.schedule.tasks import identities

_LEVELS = 64
"""For each axis."""

Key = Sequence[Value]
"""The numbers of a piece along each axis."""


class BlockSums:
    def __init__(self, b: Folder, workspace: Buffer, loop: Parallel, blocks: Buffer, count: Value) -> None:
        assert loop.sparse
        self.b, self.workspace, self.loop, self.blocks, self.type = b, workspace, loop, blocks, loop.sparse.type
        self.sides = [side & -side for side in self.type.block_shape]
        self.cuts = [side // (side & -side) for side in self.type.block_shape]
        self.count, self.rank = count * prod(self.cuts), loop.rank
        self.held: list[Value] = []

    def run(self, visit: Callable[[Key], Sequence[Value]]) -> Sequence[Value]:
        """`visit(position)` gives what a cell contributes."""
        nothing = partial(identities, self.loop.reducers, types_of(self.loop.results))
        return self.b.when(self.count > 0, partial(self.reduce, visit), nothing)

    def reduce(self, visit: Callable[[Key], Sequence[Value]]) -> list[Value]:
        b, keys = self.b, self.sorted_keys()
        links = self.links(keys)

        def cell(piece: Value, *place: Value) -> Sequence[Value]:
            return visit(
                [number * side + at for number, side, at in zip(self.key(keys, piece), self.sides, place, strict=True)]
            )

        term: Callable[..., Sequence[Value]] = cell
        for axis in reversed(range(self.rank)):
            totals = self.fold(axis, term)
            pieces = -(-(self.type.extents[axis] or 1) // self.sides[axis])
            b.count(0, (pieces - 1).bit_length(), (), partial(self.merge, links, totals, axis))
            term = partial(self.read, totals)
        results = list(term(b.value(0)))
        for block in self.held:
            b.emit("release", [block])
        return results

    def array(self, dtype: DType, shape: Sequence[int]) -> Buffer:
        """With so many elements for each piece."""
        size = self.count * (prod(shape) * dtype.itemsize)
        (block,) = self.b.emit("acquire", [size], [Type(INT64)])
        check_allocated(self.b, block, size)
        self.held.append(block)
        return self.array_at(block, dtype, shape)

    def array_at(self, address: Value, dtype: DType, shape: Sequence[int]) -> Buffer:
        return view(self.b, self.workspace, dtype, [prod(shape[axis:]) for axis in range(len(shape) + 1)], address)

    def read(self, arrays: Sequence[Buffer], *index: Value) -> list[Value]:
        return [load(self.b, array, index) for array in arrays]

    # The trie

    def key(self, keys: Buffer, piece: Value) -> list[Value]:
        return [load(self.b, keys, [piece, axis]) for axis in range(self.rank)]

    def put_key(self, keys: Buffer, piece: Value, key: Key) -> None:
        for axis, number in enumerate(key):
            store(self.b, keys, [piece, axis], number)

    def lower_bound(self, keys: Buffer, start: Vector, stop: Value, key: Key) -> Value:
        """The first of some sorted pieces that is not before a key."""

        def halve(low: Value, high: Value) -> list[Vector]:
            middle, is_before = (low + high) >> 1, self.b.value(False)
            for own, wanted in zip(self.key(keys, middle)[::-1], key[::-1], strict=True):
                is_before = (own < wanted) | (ops.eq(own, wanted) & is_before)
            low, high = ops.select(is_before, middle + 1, low), ops.select(is_before, high, middle)
            return [low < high, low, high]

        return self.b.repeat(start < stop, [start, stop], halve)[0]

    def sorted_keys(self) -> Buffer:
        """A merge sort, in which each piece finds its own place by a search of the other run."""
        b, count, keys_at = self.b, self.count, partial(self.array_at, dtype=INT64, shape=[self.rank])
        first, second = (self.array(INT64, [self.rank]) for _ in range(2))

        def cut(piece: Value) -> None:
            numbers = self.key(self.blocks, piece // prod(self.cuts))
            parts = (piece // prod(self.cuts[:axis]) % cuts for axis, cuts in enumerate(self.cuts))
            self.put_key(
                first, piece, [n * cuts + part for n, cuts, part in zip(numbers, self.cuts, parts, strict=True)]
            )

        def merge(bit: Value, source: Value, target: Value) -> list[Value]:
            def place(piece: Value) -> None:
                key, run = self.key(keys_at(source), piece), piece >> bit
                start = ops.minimum((run ^ 1) << bit, count)
                before = (
                    self.lower_bound(keys_at(source), start, ops.minimum(((run ^ 1) + 1) << bit, count), key) - start
                )
                self.put_key(keys_at(target), piece - ((run & 1) << bit) + before, key)

            over(b, [count], place)
            return [target, source]

        over(b, [count], cut)
        return keys_at(b.count(0, bits_for(b, count), [address_of(b, first), address_of(b, second)], merge)[0])

    def links(self, keys: Buffer) -> Buffer:
        """Each piece's level and parent. The first piece has no level."""
        b, links = self.b, self.array(INT64, [2])

        def link(piece: Value) -> None:
            key, previous = self.key(keys, piece), self.key(keys, ops.maximum(piece - 1, 0))
            level, lowest = b.value(-1), list[Value]()
            for axis, (own, other) in enumerate(zip(key, previous, strict=True)):
                bits = bits_for(b, (own ^ other) + 1)
                lowest.append(ops.select(level < 0, own >> bits << bits, 0))
                level = ops.select((level < 0) & (bits > 0), axis * _LEVELS + bits - 1, level)
            store(b, links, [piece, 0], level)
            store(b, links, [piece, 1], self.lower_bound(keys, 0, piece, lowest))

        over(b, [self.count], link)
        return links

    # The totals

    def fold(self, axis: int, term: Callable[..., Sequence[Value]]) -> list[Buffer]:
        """For each result, an array over the pieces and their cells on the axes before this one."""
        b, shape = self.b, self.sides[:axis]
        totals = [self.array(result.dtype, shape) for result in self.loop.results]

        def row(*index: Value) -> None:
            sums = over(b, [b.value(self.sides[axis])], partial(term, *index), reducers=self.loop.reducers)
            for array, total in zip(totals, sums, strict=True):
                store(b, array, index, total)

        over(b, b.values([self.count, *shape]), row)
        return totals

    def merge(self, links: Buffer, totals: Sequence[Buffer], axis: int, bit: Value) -> None:
        b = self.b

        def add(piece: Value, *place: Value) -> None:
            left = [load(b, links, [piece, 1]), *place]
            for array, reducer in zip(totals, self.loop.reducers, strict=True):
                store(b, array, left, ops.PRIMITIVES[reducer](load(b, array, left), load(b, array, [piece, *place])))

        def visit(piece: Value, *place: Value) -> None:
            b.when(ops.eq(load(b, links, [piece, 0]), axis * _LEVELS + bit), partial(add, piece, *place))

        over(b, b.values([self.count, *self.sides[:axis]]), visit)
