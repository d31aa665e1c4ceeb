"""The three ways through a parallel loop on the device: spread over a team, reduced by a block, or one by one."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product

from plait import ops
from plait.analysis import cost
from plait.analysis.cost import saturated_product
from plait.ir import Value, types_of
from plait.ir.operations import Parallel
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Gpu
from plait.passes.gpu.cells import Cells
from plait.passes.gpu.even_odd import Totals, Trees
from plait.passes.gpu.groups import ThreadPlan
from plait.passes.gpu.jam import Jam, Point
from plait.passes.gpu.threads import WARP, Team, bits_for, ceiling, power_of_two


class Walk:
    """One loop over a box that is not empty. `announce` is told the number of each iteration that may fail."""

    def __init__(
        self,
        rewriter: Rewriter,
        loop: Parallel,
        bounds: Sequence[Value],
        announce: Callable[[Value], None],
        *,
        is_ordered: bool,
        is_jammed: bool,
    ) -> None:
        self.rewriter, self.b, self.body = rewriter, rewriter.b, loop.body
        self.starts, self.stops = bounds[: len(bounds) // 2], bounds[len(bounds) // 2 :]
        self.trees = Trees(self.b, loop.reducers, types_of(loop.results), is_ordered=is_ordered)
        self.announce, self.is_jammed = announce, is_jammed

    def visit(self, points: Sequence[Point]) -> list[Totals]:
        """What each iteration contributes."""
        nothing = self.trees.nothing
        if self.is_jammed:
            results = Jam(self.rewriter, self.body, points).run()
            return [
                self.trees.choose(point.is_wanted, own, nothing) for point, own in zip(points, results, strict=True)
            ]
        run = partial(self.rewriter.inline, self.body)
        return [self.b.when(point.is_wanted, partial(run, *point.at), lambda: nothing) for point in points]

    def spread(self, team: Team, cells: Cells, repeats: int) -> Totals:
        """A loop without results, in storage order."""
        steps = ceiling(self.b, cells.total, team.size * repeats)
        return self.b.count(0, steps, (), partial(self.spread_once, team, cells, repeats))

    def spread_once(self, team: Team, cells: Cells, repeats: int, step: Value) -> None:
        """One step, in which the numbers that a warp takes lie together."""
        own = team.member if repeats == 1 else team.warp * (WARP * repeats) + team.lane
        first = step * (team.size * repeats) + own
        self.announce(first)
        self.visit([point for repeat in range(repeats) for point in cells.points(first + WARP * repeat)])

    def reduce(self, team: Team, plan: ThreadPlan) -> Totals:
        """The groups are numbered by the bits of their coordinates side by side, which makes one tree of all axes."""
        b, trees, sides = self.b, self.trees, plan.grouping.sides
        axes = [axis for axis, _ in plan.grouping.digits]
        counts = [ceiling(b, self.stops[axis] - self.starts[axis], sides[axis]) for axis in axes]
        bits = [bits_for(b, count) for count in counts[:-1]]
        keys = saturated_product(b, [counts[-1], *(1 << count for count in bits)], 2**60)
        steps = ceiling(b, keys, WARP * plan.repeats)
        run = power_of_two(b, ceiling(b, steps, team.size // WARP))
        first = team.warp * run

        def group(key: Value) -> list[Point]:
            corner = list(self.starts)
            for axis, count in zip(axes, bits, strict=False):
                corner[axis] += (key & ((1 << count) - 1)) * sides[axis]
                key >>= count
            corner[axes[-1]] += key * sides[axes[-1]]
            shifts = product(*(range(sides[axis]) for axis in reversed(axes)))
            indices = ([at + shift[~axes.index(axis)] for axis, at in enumerate(corner)] for shift in shifts)
            return [Point(index, b.value(reduce(ops.and_, map(ops.lt, index, self.stops)))) for index in indices]

        def step(step: Value) -> Totals:
            own = [((first + step) * plan.repeats + repeat) * WARP + team.lane for repeat in range(plan.repeats)]
            self.announce(own[0])
            rows = self.visit([point for key in own for point in group(key)])
            for side in (sides[axis] for axis in axes):
                rows = [trees.of_registers(rows[start : start + side]) for start in range(0, len(rows), side)]
            return trees.of_lanes(team.lane, rows) if trees.is_ordered else trees.of_registers(rows)

        totals = trees.of_steps(b.value(ops.minimum(ops.maximum(steps - first, 0), run)), step)
        return trees.of_warps(team, totals if trees.is_ordered else trees.of_lanes(team.lane, [totals]))

    def one_by_one(self, *index: Value) -> Totals:
        """The axes that follow some leading indices."""
        b, axis = self.b, len(index)
        if axis == len(self.starts):
            return self.rewriter.inline(self.body, *index)
        start, stop = self.starts[axis], self.stops[axis]
        if axis + 1 < len(self.starts) or not self.is_jammed:
            return self.trees.of_steps(b.assume(stop - start, 1, 2**62), lambda k: self.one_by_one(*index, start + k))
        count = min(Gpu.in_flight, 1 << (Gpu.jammed_size // cost.size(self.body)).bit_length() - 1)

        def step(step: Value) -> Totals:
            lasts = (start + step * count + shift for shift in range(count))
            return self.trees.of_registers(self.visit([Point([*index, last], last < stop) for last in lasts]))

        return self.trees.of_steps(ceiling(b, stop - start, count), step)
