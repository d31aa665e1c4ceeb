"""A parallel loop with ordered reductions, and the parts from which its replacement is built."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from plait import ops
from plait.ir import Op, Type, Value, types_of
from plait.ops import INT64, Vector
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.scratch import fetch, with_scratch
from plait.passes.core.views import Views, load, store
from plait.passes.reductions.even_odd import SLACK, EvenOdd
from plait.passes.reductions.subtrees import Leaf
from plait.passes.schedule.plan import Walk
from plait.passes.schedule.tasks import identities

_SMALL_BYTES = 16384


class Reduction:
    """Results with one operation and dtype are a group, and lie in scratch as one array with a leading axis.

    The other results are `free`: they stay results of the loops that replace this one.
    """

    def __init__(
        self,
        rewriter: Rewriter,
        views: Views,
        op: Op,
        bounds: Sequence[Value],
        groups: Mapping[EvenOdd, Sequence[int]],
        *,
        is_nested: bool,
    ) -> None:
        self.rewriter, self.b, self.views, self.op = rewriter, rewriter.b, views, op
        self.groups, self.is_nested = groups, is_nested
        self.walk: Walk = op.attrs["walk"]
        self.rank = len(bounds) // 2
        self.starts, self.stops = bounds[: self.rank], bounds[self.rank :]
        self.depths = [sum(prod(op.results[slot].shape) for slot in slots) for slots in groups.values()]
        """The length of each group's leading axis."""
        self.free = [slot for slot in range(len(op.results)) if not any(slot in slots for slots in groups.values())]
        self.kept: int = op.attrs.get("kept", 0)
        """The leading axes that are not reduced; see `plait.passes.transforms.fission`."""
        self.reducers = tuple(op.attrs["reducers"][slot] for slot in self.free)

    def neutral(self) -> list[Vector]:
        return identities(self.reducers, [self.op.results[slot].type for slot in self.free])

    def nothing(self) -> list[Vector]:
        """The results of a loop without iterations."""
        neutral = identities(self.op.attrs["reducers"], types_of(self.op.results))
        if self.kept:
            self.deliver(lambda _: self.b.values(neutral))
        return neutral

    def deliver(self, results: Callable[[list[Value]], Sequence[Value]]) -> None:
        """Store `results(place)` for each place along the kept axes, in a loop that is planned later."""
        b, counts = self.b, [stop - start for start, stop in zip(self.starts, self.stops, strict=True)][: self.kept]

        def body(*place: Value) -> None:
            for view, result in zip(self.op.attrs["into"], results(list(place)), strict=True):
                store(b, view, place, result)

        region = b.nest("loop", [Type(INT64)] * self.kept, body, [b.counter(b.value(0), count) for count in counts])
        b.emit("parallel", [*[0] * self.kept, *counts], (), [region], field=None, reducers=(), vectorised=True)

    def deliver_arrays(self, arrays: Sequence[Value], strides: Sequence[Vector]) -> list[Vector]:
        """The same from an array for each group."""
        planes = {}
        for (tree, slots), array in zip(self.groups.items(), arrays, strict=True):
            view = self.views.bind("scratch", tree.dtype, array, strides)
            planes.update({slot: (view, plane) for plane, slot in enumerate(slots)})
        ordered = [planes[slot] for slot in sorted(planes)]
        self.deliver(lambda place: [load(self.b, view, [plane, *place]) for view, plane in ordered])
        return identities(self.op.attrs["reducers"], types_of(self.op.results))

    def buffers(self, cells: Vector) -> list[Vector]:
        """The bytes of two buffers for each group, with room for so many cells."""
        groups = zip(self.groups, self.depths, strict=True)
        return [cells * (depth * tree.dtype.itemsize) + SLACK for tree, depth in groups for _ in range(2)]

    def with_scratch(self, sizes: Sequence[Vector], body: Callable[[list[Value]], Sequence[Vector]]) -> Sequence[Value]:
        """The results of `body(addresses)`, with one aligned address for each size."""
        *offsets, total = accumulate(((size + 63) // 64 * 64 for size in sizes), initial=0)
        b, total = self.b, self.b.value(total)

        def run(address: Value) -> Sequence[Vector]:
            return body([address + offset for offset in offsets])

        def with_both(small: Value) -> Sequence[Value]:
            is_small = total <= _SMALL_BYTES
            return with_scratch(
                b, ops.select(is_small, 0, total), lambda large: run(ops.select(is_small, small, large))
            )

        # An inner loop starts often, and scratch of a constant size is allocated only once for each task.
        is_direct = not self.is_nested or total.constant is not None
        return with_scratch(b, total, run) if is_direct else with_scratch(b, _SMALL_BYTES, with_both)

    def over(
        self, counts: Sequence[Value], order: Sequence[int], body: Callable[..., Sequence[Vector]]
    ) -> Sequence[Value]:
        """A parallel loop without lanes, whose body gives the free results."""
        rank = len(counts)
        walk = Walk(tuple(order), (None,) * rank)
        return self.loop([self.b.value(0)] * rank, counts, body, self.reducers, walk=walk, vectorised=False)

    def loop(
        self,
        starts: Sequence[Value],
        stops: Sequence[Value],
        body: Callable[..., Sequence[Vector]],
        reducers: Sequence[str],
        **attrs: Any,
    ) -> Sequence[Value]:
        b = self.b
        region = b.nest("loop", [Type(INT64)] * len(starts), body, list(map(b.counter, starts, stops)))
        types = types_of(region.results)
        return b.emit("parallel", [*starts, *stops], types, [region], field=None, reducers=tuple(reducers), **attrs)

    def contribute(
        self,
        starts: Sequence[Value],
        stops: Sequence[Value],
        arrays: Sequence[Value],
        strides: Sequence[Vector],
        *,
        is_block: bool,
        cells: int,
    ) -> Sequence[Value]:
        """Run the body over a tile of about so many cells, into an array for each group. Gives the free results.

        `strides` has the leading axis first. A sparse block starts a box, and may stick out of a trimmed field.
        """
        b, old = self.b, self.op.regions[0]
        views = [
            self.views.bind("scratch", tree.dtype, a, strides) for tree, a in zip(self.groups, arrays, strict=True)
        ]

        def body(*index: Value) -> list[Value]:
            is_inside = reduce(ops.and_, map(ops.lt, index, self.stops)) if is_block else True
            neutral = partial(identities, self.op.attrs["reducers"], types_of(self.op.results))
            results = b.when(is_inside, partial(self.rewriter.inline, old, *index), neutral)
            place = [coordinate - start for coordinate, start in zip(index, starts, strict=True)]
            for view, slots in zip(views, self.groups.values(), strict=True):
                elements = (results[slot][at] for slot in slots for at in np.ndindex(results[slot].shape))
                for number, element in enumerate(elements):
                    store(b, view, [number, *place], element)
            return [results[slot] for slot in self.free]

        walk = replace(self.walk, anchors=(None,) * self.rank) if is_block else self.walk
        return self.loop(
            starts, stops, body, self.reducers, walk=walk, vectorised=self.op.attrs["vectorised"], trips=cells
        )

    def contribute_subtrees(
        self,
        starts: Sequence[Value],
        stops: Sequence[Value],
        arrays: Sequence[Value],
        strides: Sequence[Vector],
        *,
        walk: Walk,
        cells: int,
    ) -> Sequence[Value]:
        """As `contribute`, by a walk from `walk_by_subtrees`."""
        leaves, slots = list[Leaf](), list(self.free)
        for (tree, own), array in zip(self.groups.items(), arrays, strict=True):
            view = self.views.bind("scratch", tree.dtype, array, strides)
            leaves += (Leaf(tree, view, plane) for plane in range(len(own)))
            slots += own

        def body(*index: Value) -> list[Value]:
            results = self.rewriter.inline(self.op.regions[0], *index)
            return [results[slot] for slot in slots]

        reducers = [self.op.attrs["reducers"][slot] for slot in slots]
        results = self.loop(starts, stops, body, reducers, walk=walk, vectorised=True, trips=cells, into=tuple(leaves))
        return results[: len(self.free)]

    def results(self, free: Sequence[Value], arrays: Sequence[Value]) -> list[Value]:
        """All results in their order, given where each group's lie."""
        found = dict(zip(self.free, free, strict=True))
        for slots, array in zip(self.groups.values(), arrays, strict=True):
            offset = 0
            for slot in slots:
                found[slot] = fetch(self.b, array, offset, self.op.results[slot].type)
                offset += prod(self.op.results[slot].shape)
        return [found[slot] for slot in sorted(found)]


def product(factors: Sequence[Vector]) -> Vector:
    return reduce(ops.mul, factors, np.int64(1))


def strides_of(extents: Sequence[Vector]) -> list[Vector]:
    """Of a packed array in row-major order."""
    return [product(extents[axis + 1 :]) for axis in range(len(extents))]
