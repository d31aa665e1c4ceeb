"""Take several steps of a time loop at once on each part of its arrays, while that part is in the cache.

One axis is cut into trapezoids (split tiling). Those that shrink from step to step depend on nothing beside them and
run first, and those that grow fill the gaps in a second launch. In each, a wavefront moves along the slowest axis, with
every sweep a little behind the one before. All stays in place, so there is no scratch.

    step 2    ###....###....###
    step 1    ####..#####..####
    step 0    #################

Assumes fused IR. The loop stays as it is for arrays that fit the caches, and for those that overlap.
"""

from collections.abc import Iterator, Sequence
from functools import partial, reduce

from plait import ops
from plait.analysis import cost
from plait.analysis.cost import saturated_product
from plait.analysis.slices import backward_slice
from plait.analysis.spans import FAR
from plait.ir import Function, Op, Region, Type, Value
from plait.ir.operations import Access, Bound, For, Parallel, Stretch
from plait.ops import INT64, Vector
from plait.passes.core.options import Report
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Cpu
from plait.passes.memory.addressing import bounds_of
from plait.passes.memory.overlap import are_apart, fields_in
from plait.passes.transforms.sweeps import Skew, Sweep, TimeLoop, Untiled, revisits_cells

Range = tuple[Value, Value]


def tile_in_time(function: Function, report: Report) -> Function:
    if not any(map(revisits_cells, _serial_loops(function.body))):
        return function
    function = Rewriter().run(function)  # which hoists the bounds of inner loops
    chosen = dict(_choose(function.body, report))
    return _Chooser(chosen).run(function) if chosen else function


def _serial_loops(region: Region) -> Iterator[For]:
    for op in region.ops:
        yield from [op] if isinstance(op, For) else ()
        for inner in () if isinstance(op, Parallel) else op.regions:
            yield from _serial_loops(inner)


def _choose(region: Region, report: Report) -> Iterator[tuple[Op, TimeLoop]]:
    taken = set[Op]()
    for loop in filter(revisits_cells, _serial_loops(region)):
        try:
            if loop not in taken:
                yield loop, TimeLoop(loop)
                report.add(loop.site, "if its arrays are larger than the caches, it is tiled in time")
                taken.update(loop.walk())
        except Untiled as reason:
            report.add(loop.site, f"not tiled in time, since {reason}")


class _Chooser(Rewriter):
    def __init__(self, chosen: dict[Op, TimeLoop]) -> None:
        super().__init__()
        self.chosen = chosen

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if op not in self.chosen:
            return self.copy(op, operands)
        tiles = _Tiles(self, self.chosen[op], operands)
        return self.b.when(tiles.is_suitable(), tiles.write, partial(self.copy, op, operands), likely=False)


class _Tiles(Rewriter):
    def __init__(self, rewriter: Rewriter, time: TimeLoop, operands: Sequence[Value]) -> None:
        super().__init__()
        self.b, self.new, self.time, self.loop = rewriter.b, rewriter.new, time, time.loop
        self.start, self.stop, *self.state = operands
        self.new.update(zip(self.loop.body.args, [self.start, *self.state], strict=True))
        self.firsts = dict(zip(time.turns, self.buffers(time.turns), strict=True))
        self.limits: dict[Value, Range] = {}
        """For the counters of the open sweep."""

        b, type = self.b, time.main.buffer.type
        bounds = bounds_of(b, self.buffer(time.main))
        self.front, self.cut = bounds[time.axes[0]], bounds[time.axes[-1]]
        """The origin and the extent of the axis along which the wavefront moves, and of that which is cut."""
        grids = {op.buffer for op in self.loop.body.find(Access) if op.buffer.type.rank == type.rank}
        others = (extent for axis, (_, extent) in enumerate(bounds) if axis not in time.axes)
        cell = sum(each.type.dtype.itemsize for each in grids)
        self.least = Cpu.least_time_tiled * (8 if _heaviest(time) > Cpu.idle_intensity * cell else 1)
        self.row = ops.maximum(saturated_product(b, [cell, *others]), 1)
        """The bytes at one position."""
        self.size = saturated_product(b, [self.row, *(bounds[axis][1] for axis in time.axes)], 2**40)
        (self.threads,) = b.emit("share", [ops.minimum(self.size, 2**30)], [Type(INT64)], most=1)
        self.depth = b.value(0)
        """The steps of a tile, or 0 if too few fit to be worth it."""
        for depth in Cpu.time_depths:
            lag = _lag(time.skews[-1], depth)
            fits = (self.widest(depth) >= Cpu.trapezoid_slant * lag) & (self.cut[1] >= 2 * lag * self.threads)
            self.depth = ops.select(fits, b.value(depth), self.depth)

    def widest(self, depth: Vector) -> Value:
        """The most positions across a tile, such that those behind its wavefront stay in the cache."""
        skews = self.time.skews
        room = Cpu.time_tile_bytes // self.row // (_lag(skews[0], depth) + 2 * skews[0].slope + 1)
        return self.b.value(room - 2 * skews[1].slope if skews[1:] else ops.select(room > 0, self.b.value(FAR), -1))

    def is_suitable(self) -> Value:
        b, time, body = self.b, self.time, self.loop.body
        used = self.buffers(dict.fromkeys([*fields_in(body, Access), *time.turns]))
        if len(set(used)) < len(used):  # one array has two names
            return b.value(False)
        tests = [are_apart(b, self.buffers(time.written), used), self.size >= self.least * self.threads]
        tests += self.depth > 0, self.start >= -FAR, self.stop <= FAR, self.stop - 1 > self.start
        is_clamped = any(op.rule(axis) == "clamp" for each in time.sweeps for op in each.reaches for axis in time.axes)
        alike = [bounds_of(b, each) for each in self.buffers(time.grids if is_clamped else time.turns)]
        if len({len(each) for each in alike}) > 1:
            return b.value(False)
        tests += (
            ops.eq(x, y)
            for each in alike[1:]
            for axes in zip(each, alike[0], strict=True)
            for x, y in zip(*axes, strict=True)
        )
        doubts = [op.is_broadcast for op in body.find(Stretch)]
        shapes = backward_slice(time.steady, doubts)
        changing = {arg for arg in body.args if arg not in time.turns}
        if not changing.isdisjoint(doubts) or not all(op.is_pure and changing.isdisjoint(op.operands) for op in shapes):
            return b.value(False)
        self.rewrite_all(shapes)
        return b.value(reduce(ops.and_, [*tests, *(~self.new[doubt] for doubt in doubts)]))

    def write(self) -> Sequence[Value]:
        b, steps, (_, extent) = self.b, self.stop - self.start, self.cut
        rounds = -(-steps // self.depth)
        depth = -(-steps // rounds)
        least = ops.maximum(2 * _lag(self.time.skews[-1], depth), 1)
        wanted = -(-extent // (ops.maximum(ops.minimum(self.widest(depth), extent), 1) * self.threads)) * self.threads
        tiles = ops.maximum(ops.minimum(wanted, extent // least), 1)

        def take(number: Value, *state: Value) -> Sequence[Value]:
            first = self.start + number * depth
            last = ops.minimum(first + depth, self.stop)

            def launch(phase: Value) -> None:
                b.site = self.loop.site
                b.parallel([phase], [tiles], partial(self.trapezoid, (first, last), state, tiles, phase > 0))

            b.count(0, 2, (), launch)
            return b.count(first, last, state, self.step)

        return b.count(0, rounds, self.state, take)

    def step(self, *args: Value) -> list[Value]:
        """All but the sweeps."""
        return self.inline(Region(self.loop.body.args, self.time.steady, self.loop.body.results), *args)

    def trapezoid(self, steps: Range, state: Sequence[Value], tiles: Value, grows: Value, number: Value) -> None:
        b, time, (origin, extent) = self.b, self.time, self.cut
        width = extent // tiles
        left, is_last = origin + number * width, ops.eq(number, tiles - 1)
        right, deepest = ops.select(grows, left, left + width), _lag(time.skews[0], steps[1] - steps[0])

        def across(lag: Value) -> Range:
            low, high = left + ops.select(grows, -lag, lag), right + ops.select(grows, lag, -lag)
            return ops.select(ops.eq(number, 0), -FAR, low), ops.select(is_last & ~grows, FAR, high)

        if time.skews[1:]:
            first, length, row = *self.front, self.row * width
        else:
            first, length, row = left - ops.select(grows, deepest, 0), ops.select(grows, 2 * deepest, width), self.row
        height = -(-Cpu.front_bytes // row)
        fronts = (length + deepest) // height + 1

        def front(count: Value, step: Value, *state: Value) -> list[Value]:
            following = self.step(step, *state)
            for place, sweep in enumerate(time.sweeps):
                lags = [(step - steps[0]) * skew.slope + skew.lags[place] for skew in time.skews]
                low = first + count * height - lags[0]
                along = ops.select(count > 0, low, -FAR), ops.select(count < fronts - 1, low + height, FAR)
                self.part(sweep, [along, across(lags[1])] if lags[1:] else [_common(along, across(lags[0]))])
            return following

        b.count(0, fronts, (), lambda count: b.count(*steps, state, partial(front, count))[:0])

    def part(self, sweep: Sweep, ranges: Sequence[Range]) -> None:
        """Of a sweep, at the positions in some ranges."""
        is_here, self.limits = self.b.value(True), {}
        for (value, shift, is_counter), (low, high) in zip(sweep.positions, ranges, strict=True):
            if is_counter:
                self.limits[value] = low - shift, high - shift
            else:  # one that is far outside must still fail
                at = ops.minimum(ops.maximum(self.new[value], -FAR), FAR - 1)
                is_here &= (low <= at) & (at < high)
        self.b.when(is_here, partial(self.rewrite_all, sweep.ops))

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if isinstance(op, Stretch):
            return operands[:1]
        if isinstance(op, Bound) and op.name != "stride" and op.buffer in self.firsts:
            return self.copy(op, [self.firsts[op.buffer]])
        if not isinstance(op, For | Parallel):
            return self.copy(op, operands)
        rank = op.rank if isinstance(op, Parallel) else 1
        for axis, counter in enumerate(op.body.args[:rank]):
            if counter in self.limits:
                operands[axis], operands[rank + axis] = _common(
                    (operands[axis], operands[rank + axis]), self.limits[counter]
                )
        if isinstance(op, For):
            return self.copy(op, operands)
        return self.copy(op, operands, field=None, is_statement=op.is_statement and not self.time.reads_own_cells(op))


def _heaviest(time: TimeLoop) -> int:
    """The operations on numbers in a sweep. Those on indices mostly vanish."""
    bodies = [Region((), list(sweep.ops)) for sweep in time.sweeps]
    indices = [{op for op in body.walk() if op.results and op.results[0].dtype == INT64} for body in bodies]
    return max(map(cost.unrolled_size, bodies, indices))


def _lag(skew: Skew, steps: Vector) -> Vector:
    """Of the last sweep of so many steps."""
    return (steps - 1) * skew.slope + max(skew.lags)


def _common(first: Range, second: Range) -> Range:
    return ops.maximum(first[0], second[0]), ops.minimum(first[1], second[1])
