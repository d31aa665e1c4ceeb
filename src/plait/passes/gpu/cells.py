"""Number the cells of a loop in the storage order of one field, so that the threads of a warp touch whole sectors.

A number stands for a group of cells, which one thread takes. It is cut into digits as an offset is, so a tiled
field's divisions fold, and no thread is idle however odd the extents are.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import product
from math import gcd, prod

from plait import ops
from plait.analysis.accesses import Order
from plait.analysis.cost import saturated_product
from plait.ir import Value
from plait.passes.core.folder import Folder
from plait.passes.gpu.jam import Point
from plait.passes.gpu.threads import ceiling, clamp
from plait.storage.fieldtype import SHORT


class Grouping:
    """Moves digits of a storage order into the group, the lowest of an axis first."""

    def __init__(self, order: Order, counts: Sequence[int | None]) -> None:
        self.digits, self.anchors = list(order.digits), list(order.anchors)
        """The digits that are left to the numbers, and for each axis a coordinate at which a group starts."""
        self.sides = [1] * len(counts)
        self.counts = counts

    @property
    def fastest(self) -> int:
        """The axis along which numbers follow each other."""
        moving = (axis for axis, size in self.digits if size != 1 and self.counts[axis] != self.sides[axis])
        return next(moving, self.digits[0][0])

    def take(self, axis: int, most: int) -> None:
        """Grow the group along an axis by as much of `most` as its tiles allow."""
        place, size = next((place, size) for place, (own, size) in enumerate(self.digits) if own == axis and size != 1)
        count = most if size is None else gcd(size, most)
        self.digits[place] = axis, size and size // count
        self.sides[axis] *= count

    def take_short_axes(self, most: int) -> None:
        """Take whole those of the fastest axes that are as short as an image's channels, up to so many cells."""
        for axis, size in self.digits[:-1]:
            count = self.counts[axis] or 0
            if size or self.anchors[axis] is not None or not 0 < count <= min(SHORT, most // prod(self.sides)):
                return
            self.take(axis, count)


class Cells:
    def __init__(
        self,
        b: Folder,
        starts: Sequence[Value],
        stops: Sequence[Value],
        grouping: Grouping,
        multiples: Mapping[Value, int] = {},
    ) -> None:
        """The box is not empty. `multiples` says what some values, perhaps its stops, are multiples of."""
        self.b, self.starts, self.stops, self.grouping, self.multiples = b, starts, stops, grouping, multiples
        self.boxes = list(grouping.sides)
        """For each axis, the cells that its highest digit counts in."""
        self.weights = []
        for axis, size in grouping.digits:
            self.weights.append(self.boxes[axis])
            self.boxes[axis] *= size or 1
        self.bases, self.firsts, self.counts = list[Value](), list[Value](), list[Value]()
        for start, stop, anchor, box in zip(starts, stops, grouping.anchors, self.boxes, strict=True):
            self.bases.append(base := start if anchor is None else b.value(anchor))
            self.firsts.append(first := b.value((start - base) // box))
            self.counts.append(clamp(b, ceiling(b, stop - base - first * box, box), 1, 2**62))
        self.sizes = [self.counts[axis] if size is None else b.value(size) for axis, size in grouping.digits]
        self.total = saturated_product(b, self.sizes, 2**60)

    def corner(self, number: Value) -> list[Value]:
        """The first cell of a group. A number beyond the total gives one of the box all the same."""
        b, corner = self.b, list(self.bases)
        last = max((place for place, size in enumerate(self.sizes) if b.facts.number(size) != 1), default=0)
        for place, ((axis, size), count) in enumerate(zip(self.grouping.digits, self.sizes, strict=True)):
            digit, number = (
                (ops.minimum(number, count - 1), b.value(0)) if place == last else (number % count, number // count)
            )
            if size is None:
                corner[axis] += self.top(axis, self.firsts[axis] + digit) * self.boxes[axis]
            else:
                corner[axis] += digit * self.weights[place]
        return corner

    def top(self, axis: int, box: Value) -> Value:
        """The number of a box that meets the loop."""
        interval, size = self.b.facts.interval, self.boxes[axis]
        low, high = (interval(bound - self.bases[axis]) for bound in (self.starts[axis], self.stops[axis]))
        return self.b.assume(box, low.low // size, (high.high - 1) // size)

    def surely_within(self, axis: int) -> int:
        """How many of each group's first cells along an axis lie between the loop's bounds."""
        number, box, side = self.b.facts.number, self.boxes[axis], self.grouping.sides[axis]
        if box != side or (box > 1 and number(ops.eq(self.bases[axis], self.starts[axis])) != 1):
            return 0
        return gcd(side, self.multiples.get(self.stops[axis], 1)) if number(self.starts[axis]) == 0 else 1

    def holds(self, index: Sequence[Value]) -> Value:
        """Whether a cell of a group is one of the loop's."""
        tests = (
            (index[axis] >= self.starts[axis]) & (index[axis] < self.stops[axis])
            for axis, box in enumerate(self.boxes)
            if box > 1
        )
        return self.b.value(reduce(ops.and_, tests, self.b.value(True)))

    def points(self, number: Value) -> list[Point]:
        """The cells of a group, in storage order."""
        corner, is_there = self.corner(number), number < self.total
        axes = list(dict.fromkeys(axis for axis, _ in self.grouping.digits))[::-1]
        points = []
        for shifts in product(*(range(self.grouping.sides[axis]) for axis in axes)):
            index = [at + shifts[axes.index(axis)] for axis, at in enumerate(corner)]
            within = (axis for axis, shift in zip(axes, shifts, strict=True) if shift < self.surely_within(axis))
            ranges = {index[axis]: (self.starts[axis], self.stops[axis]) for axis in within}
            points.append(Point(index, is_there & self.holds(index), ranges))
        return points
