"""The plan of a parallel loop on a CPU: the boxes that it is cut into, and the order of the cells in a box."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from plait._lightclass import lightclass


class Step(NamedTuple):
    """One digit of the order inside a box: `size` values of a loop axis, `stride` apart."""

    axis: int
    size: int
    stride: int


@lightclass
class Plan:
    """All steps are listed with the fastest first. The lanes, and the `unrolled` steps of them, are a group."""

    order: tuple[int, ...]
    """The axes along which boxes follow each other."""
    anchors: tuple[int | None, ...]
    """For each axis a coordinate at which a box starts, or None for the loop's own start."""
    lanes: tuple[Step, ...] = ()
    unrolled: tuple[Step, ...] = ()
    rolled: tuple[Step, ...] = ()

    @property
    def width(self) -> int:
        return prod(step.size for step in self.lanes)

    @property
    def box(self) -> tuple[int, ...]:
        return self.extents(self.lanes + self.unrolled + self.rolled)

    @property
    def group(self) -> tuple[int, ...]:
        return self.extents(self.lanes + self.unrolled)

    def extents(self, steps: Sequence[Step]) -> tuple[int, ...]:
        return tuple(prod(step.size for step in steps if step.axis == axis) for axis in range(len(self.order)))

    def offsets(self, steps: Sequence[Step]) -> list[list[int]]:
        """The coordinates that some steps go through, in order."""
        points = [[0] * len(self.order)]
        for axis, size, stride in steps:
            points = [[*p[:axis], p[axis] + k * stride, *p[axis + 1 :]] for k in range(size) for p in points]
        return points
