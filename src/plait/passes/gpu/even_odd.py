"""The even-odd tree on a GPU: over a thread's registers, the lanes of a warp, steps in time, and a block's warps.

Each of these takes an aligned power of two of the level above, so each computes a subtree.
"""

from collections.abc import Callable, Sequence
from functools import partial

from plait import ops
from plait.ir import Type, Value
from plait.ops import Vector
from plait.passes.core.folder import Folder
from plait.passes.gpu.threads import BLOCK, WARP, Room, Team, barrier, bits_for, swap
from plait.passes.schedule.tasks import identities

Totals = Sequence[Value]
"""A value for each reduction of a loop."""


class Trees:
    def __init__(self, b: Folder, reducers: Sequence[str], types: Sequence[Type], *, is_ordered: bool) -> None:
        self.b, self.types, self.is_ordered = b, types, is_ordered
        self.primitives = [ops.PRIMITIVES[reducer] for reducer in reducers]
        self.nothing: Totals = b.values(identities(reducers, types))

    def join(self, left: Totals, right: Totals) -> Totals:
        return self.b.values([combine(x, y) for combine, x, y in zip(self.primitives, left, right, strict=True)])

    def choose(self, condition: Vector, yes: Totals, no: Totals) -> Totals:
        return self.b.values([ops.select(condition, x, y) for x, y in zip(yes, no, strict=True)])

    def of_registers(self, leaves: Sequence[Totals]) -> Totals:
        while len(leaves) > 1:
            leaves = [*map(self.join, leaves[::2], leaves[1::2]), *leaves[len(leaves) & ~1 :]]
        return leaves[0]

    def of_steps(self, count: Value, leaf: Callable[[Value], Totals]) -> Totals:
        """Of `leaf(step)` for each step. A subtree waits for its sibling at its level of a stack, as a carry does."""
        b = self.b
        if not self.is_ordered or b.facts.interval(count).high <= 2:
            return b.count(0, count, self.nothing, lambda step, *totals: self.join(totals, leaf(step)))
        stacks = [Room(b, "local", type.dtype, b.facts.interval(count).high.bit_length()) for type in self.types]

        def pop(level: Value, totals: Totals) -> Totals:
            return self.join([stack.get(level) for stack in stacks], totals)

        def push(step: Value) -> None:
            carries = b.assume(ops.PRIMITIVES["popcount"](step ^ (step + 1)) - 1, 0, 62)
            totals = b.count(0, carries, leaf(step), lambda level, *totals: pop(level, totals))
            for stack, total in zip(stacks, totals, strict=True):
                stack.put(carries, total)

        def finish(level: Value, *totals: Value) -> Totals:
            return b.when(ops.ne((count >> level) & 1, 0), partial(pop, level, totals), lambda: totals)

        b.count(0, count, (), push)
        return b.count(0, bits_for(b, count + 1), self.nothing, finish)

    def of_lanes(self, lane: Value, rows: Sequence[Totals]) -> Totals:
        """Of a power of two of rows, each with a leaf in every lane. All lanes get the result.

        While there are several rows, two lanes swap halves of them, so one shuffle serves two rows.
        """
        distances = [1 << power for power in range(WARP.bit_length() - 1)]
        halvings = distances[: (len(rows) - 1).bit_length()]
        for distance in halvings:
            is_odd = ops.ne(lane & distance, 0)
            pairs = zip(rows[::2], rows[1::2], strict=True)
            rows = [
                self.join(self.choose(is_odd, odd, even), self.swapped(self.choose(is_odd, even, odd), distance))
                for even, odd in pairs
            ]
        return self.butterfly(rows[0], distances[len(halvings) :] + halvings)

    def of_warps(self, team: Team, totals: Totals) -> Totals:
        """Of a leaf in each warp. All threads get the result."""
        b, most = self.b, BLOCK // WARP
        rooms = [Room(b, "shared", type.dtype, most) for type in self.types]
        for room, total in zip(rooms, totals, strict=True):
            room.put(team.warp, total, ops.eq(team.lane, 0))
        barrier(b)
        warp = team.lane % most
        leaves = b.when(warp * WARP < team.size, lambda: [room.get(warp) for room in rooms], lambda: self.nothing)
        barrier(b)
        return self.butterfly(leaves, [1 << power for power in range(most.bit_length() - 1)])

    def butterfly(self, totals: Totals, distances: Sequence[int]) -> Totals:
        for distance in distances:
            totals = self.join(totals, self.swapped(totals, distance))
        return totals

    def swapped(self, totals: Totals, distance: int) -> Totals:
        return [swap(self.b, total, distance) for total in totals]
