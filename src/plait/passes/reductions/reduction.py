"""A parallel loop with ordered reductions, and the parts from which its replacement is built."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate
from math import prod

import numpy as np

from plait import ops
from plait.ir import Buffer, Value, types_of
from plait.ir.machine import Planned
from plait.ir.plan import Plan
from plait.ops import Vector
from plait.passes.core.buffers import address_of, allocate, fetch, load, store, view
from plait.passes.core.rewrite import Rewriter
from plait.passes.routines.folds import SLACK, EvenOdd
from plait.passes.schedule.tasks import identities


class Reduction:
    """Results with one operation and dtype are a group, and lie in scratch as one array with a leading axis.

    The other results are `free`: they stay results of the loops that replace this one.
    """

    def __init__(
        self,
        rewriter: Rewriter,
        op: Planned,
        groups: Mapping[EvenOdd, Sequence[int]],
        *,
        is_nested: bool,
    ) -> None:
        """The loop has its new operands."""
        self.rewriter, self.b, self.op = rewriter, rewriter.b, op
        self.allocations: list[Buffer] = []
        """Those that are open, the innermost last."""
        self.groups, self.is_nested = groups, is_nested
        self.plan: Plan = op.plan
        self.rank, self.starts, self.stops = op.rank, op.starts, op.stops
        self.depths = [sum(prod(op.results[slot].shape) for slot in slots) for slots in groups.values()]
        """The length of each group's leading axis."""
        self.free = [slot for slot in range(len(op.results)) if not any(slot in slots for slots in groups.values())]
        self.kept: int = op.kept
        """The leading axes that are not reduced; see `plait.passes.transforms.fission`."""
        self.reducers = tuple(op.reducers[slot] for slot in self.free)

    def neutral(self) -> list[Vector]:
        return identities(self.reducers, [self.op.results[slot].type for slot in self.free])

    def nothing(self) -> list[Vector]:
        """The results of a loop without iterations."""
        neutral = identities(self.op.reducers, types_of(self.op.results))
        if self.kept:
            self.deliver(lambda _: self.b.values(neutral))
        return neutral

    def deliver(self, results: Callable[[list[Value]], Sequence[Value]]) -> None:
        """Store `results(place)` for each place along the kept axes, in a loop that is planned later."""
        b, counts = self.b, [stop - start for start, stop in zip(self.starts, self.stops, strict=True)][: self.kept]

        def body(*place: Value) -> None:
            for output, result in zip(self.op.outputs, results(list(place)), strict=True):
                store(b, output, place, result)

        b.parallel([0] * self.kept, counts, body, vectorised=True)

    def view(self, tree: EvenOdd, array: Value, strides: Sequence[Vector]) -> Buffer:
        """Of an array in the innermost allocation."""
        return view(self.b, self.allocations[-1], tree.dtype, strides, array)

    def deliver_arrays(self, arrays: Sequence[Value], strides: Sequence[Vector]) -> list[Vector]:
        """The same from an array for each group."""
        planes = {}
        for (tree, slots), array in zip(self.groups.items(), arrays, strict=True):
            planes.update({slot: (self.view(tree, array, strides), plane) for plane, slot in enumerate(slots)})
        ordered = [planes[slot] for slot in sorted(planes)]
        self.deliver(lambda place: [load(self.b, array, [plane, *place]) for array, plane in ordered])
        return identities(self.op.reducers, types_of(self.op.results))

    def buffers(self, cells: Vector) -> list[Vector]:
        """The bytes of two buffers for each group, with room for so many cells."""
        groups = zip(self.groups, self.depths, strict=True)
        return [cells * (depth * tree.dtype.itemsize) + SLACK for tree, depth in groups for _ in range(2)]

    def with_scratch(self, sizes: Sequence[Vector], body: Callable[[list[Value]], Sequence[Vector]]) -> Sequence[Value]:
        """The results of `body(addresses)`, with one aligned address for each size."""
        *offsets, total = accumulate(((size + 63) // 64 * 64 for size in sizes), initial=0)

        def run(memory: Buffer) -> Sequence[Vector]:
            self.allocations.append(memory)
            results = body([address_of(self.b, memory) + offset for offset in offsets])
            self.allocations.pop()
            return results

        return allocate(self.b, total, run)

    def over(
        self, counts: Sequence[Value], order: Sequence[int], body: Callable[..., Sequence[Vector]]
    ) -> Sequence[Value]:
        """A parallel loop without lanes, whose body gives the free results."""
        rank = len(counts)
        plan = Plan(tuple(order), (None,) * rank)
        return self.b.parallel([0] * rank, counts, body, reducers=self.reducers, plan=plan)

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
        b, old = self.b, self.op.body
        views = [self.view(tree, a, strides) for tree, a in zip(self.groups, arrays, strict=True)]

        def body(*index: Value) -> list[Value]:
            is_inside = reduce(ops.and_, map(ops.lt, index, self.stops)) if is_block else True
            neutral = partial(identities, self.op.reducers, types_of(self.op.results))
            results = b.when(is_inside, partial(self.rewriter.inline, old, *index), neutral)
            place = [coordinate - start for coordinate, start in zip(index, starts, strict=True)]
            for array, slots in zip(views, self.groups.values(), strict=True):
                elements = (results[slot][at] for slot in slots for at in np.ndindex(results[slot].shape))
                for number, element in enumerate(elements):
                    store(b, array, [number, *place], element)
            return [results[slot] for slot in self.free]

        plan = replace(self.plan, anchors=(None,) * self.rank) if is_block else self.plan
        return b.parallel(
            starts, stops, body, reducers=self.reducers, plan=plan, vectorised=self.op.vectorised, trips=cells
        )

    def contribute_subtrees(
        self,
        starts: Sequence[Value],
        stops: Sequence[Value],
        arrays: Sequence[Value],
        strides: Sequence[Vector],
        *,
        plan: Plan,
        cells: int,
    ) -> Sequence[Value]:
        """As `contribute`, by a walk from `walk_by_subtrees`."""
        outputs, planes, slots = list[Buffer](), list[int](), list(self.free)
        for (tree, own), array in zip(self.groups.items(), arrays, strict=True):
            outputs += [self.view(tree, array, strides)] * len(own)
            planes += range(len(own))
            slots += own

        def body(*index: Value) -> list[Value]:
            results = self.rewriter.inline(self.op.body, *index)
            return [results[slot] for slot in slots]

        attrs = {"reducers": tuple(self.op.reducers[slot] for slot in slots), "planes": tuple(planes), "trips": cells}
        results = self.b.parallel(starts, stops, body, *outputs, plan=plan, vectorised=True, **attrs)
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
