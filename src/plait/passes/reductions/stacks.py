"""Merge subtrees of the even-odd tree as they come along one axis, in memory for the logarithm of their number."""

from collections.abc import Sequence

from plait.ir import Value
from plait.ops import Vector
from plait.passes.core.buffers import put
from plait.passes.reductions.reduction import Reduction
from plait.passes.routines.folds import LAST_KEY, EvenOdd


class Stacks:
    """One for each group of a reduction. An entry has `width` cells for each plane of the group."""

    def __init__(self, loop: Reduction, addresses: Sequence[Value], width: Vector) -> None:
        self.b, self.addresses = loop.b, addresses
        self.stacks = list(zip(loop.groups, addresses, [depth * width for depth in loop.depths], strict=True))

    @staticmethod
    def sizes(loop: Reduction, width: int, largest_key: int) -> list[int]:
        """Their bytes."""
        return [
            tree.stack_bytes(depth * width, largest_key) for tree, depth in zip(loop.groups, loop.depths, strict=True)
        ]

    def empty(self) -> None:
        for address in self.addresses:
            put(self.b, address, 0, 0)

    def push(self, key: Vector, arrays: Sequence[Vector], runs: int = 1) -> None:
        """As `EvenOdd.push`, from an array for each group."""
        for (tree, address, width), array in zip(self.stacks, arrays, strict=True):
            tree.push(self.b, address, key, runs, array, width)

    def drain(self) -> list[Value]:
        """Merge and empty them, and give where their results lie."""
        results = list(map(EvenOdd.stack_result, self.addresses))
        self.push(LAST_KEY, results)
        self.empty()
        return results
