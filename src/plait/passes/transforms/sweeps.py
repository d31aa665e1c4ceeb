"""Take a time loop apart into sweeps of stencils, and find how far each must lag behind those before it.

    for t in range(steps):
        v[1:-1] = u[:-2] + u[2:]        each step lags one cell behind the last
        u, v = v, u

The lags hold if different arrays do not overlap, and if those that are swapped or clamped have the same bounds.
"""

from collections.abc import Iterator, Sequence
from itertools import count, product
from typing import NamedTuple

from plait.analysis.divergence import varying_values
from plait.analysis.nests import Nest
from plait.analysis.stencils import Window, joined, window_of
from plait.ir import Buffer, Op, Region, Value
from plait.ir.operations import Access, For, Load, Loop, Parallel, Store, Stretch
from plait.passes.core.tuning import Cpu
from plait.passes.transforms.independence import may_move


class Untiled(Exception):
    """Gives the reason, for the report."""


class Position(NamedTuple):
    """Where on an axis a sweep is at work: at a value plus a constant."""

    value: Value
    shift: int
    is_counter: bool
    """Whether the value is a counter of the sweep's own. If not, the sweep is a face or a point, such as a source."""


class Sweep(NamedTuple):
    ops: Sequence[Op]
    positions: Sequence[Position]
    reaches: dict[Access, list[tuple[int, int]]]
    """For each access to a grid, its least and greatest distance from each position."""

    @property
    def is_free_of_order(self) -> bool:
        """Whether iterations at different positions never meet. A user's parallel loop promises that."""
        cut = [k for k, each in enumerate(self.positions) if each.is_counter]
        match self.ops:
            case [Parallel(is_statement=False) as loop] if {self.positions[k].value for k in cut} <= {*loop.body.args}:
                return True
        pairs = product(self.reaches.items(), repeat=2)
        meeting = [(x, y) for (a, x), (b, y) in pairs if a.writes and a.buffer is b.buffer]
        return not any(_distance(x[k], y[k]) for x, y in meeting for k in cut)


class Skew(NamedTuple):
    """Along one axis. Of two iterations that meet in a cell, the later lags by at least the distance between them."""

    slope: int
    """What each step adds to the lag."""
    lags: Sequence[int]
    """Of the sweeps of the first step."""


class TimeLoop:
    """Raises `Untiled` if the loop is not of this kind. Assumes that it has been through a `Folder`."""

    def __init__(self, loop: For) -> None:
        self.loop, self.nest, body = loop, Nest(loop), loop.body
        pairs = zip(loop.carried, loop.following, strict=True)
        self.turns = {arg: new for arg, new in pairs if isinstance(arg, Buffer) and isinstance(new, Buffer)}
        """For each array that is swapped, the one that takes its name in the next step."""
        self.written = dict.fromkeys([*(op.buffer for op in body.find(Store)), *self.turns])
        if {*self.turns} != {*self.turns.values()} or any(
            isinstance(x, Buffer) for op in body.walk() for x in op.results
        ):
            raise Untiled("its steps make or choose arrays")
        if fixed := next((op for op in body.walk() if not (may_move(op) or isinstance(op, Stretch))), None):
            raise Untiled(f"the {fixed.name}{_line(fixed)} must keep its order")
        self.main = max(body.find(Store), key=lambda op: len(self.swept_axes(op)))
        swept = self.swept_axes(self.main)
        self.axes = swept[: 2 if len(swept) > 2 else 1]
        """Those that are cut, the slowest first. Rows stay whole, unless they are all that there is."""
        if not swept or not all(each.type.is_strided for each in self.written):
            raise Untiled("it does not sweep over plain arrays")
        self.grids = [each for each in self.written if not self.is_record(each)]
        self.steady, runs = self.runs()
        """What follows from the number of the step, and is computed again wherever a part of that step runs."""
        self.sweeps = list(map(self.sweep, runs))
        self.skews = list(map(self.skew, range(len(self.axes))))

    def swept_axes(self, store: Store) -> list[int]:
        axes = [digit.axis for digit in reversed(store.buffer.type.block.digits)]
        return [axis for axis in axes if self.counter_of(window_of(self.nest, store, axis)) is not None]

    def counter_of(self, window: Window | None) -> Value | None:
        """The counter of an inner loop, if that is the centre."""
        nest, node = self.nest, window and window.counter
        return (
            nest.numbering.element[node][0]
            if node in nest.ranges and node not in nest.axes and node is not None
            else None
        )

    def is_record(self, buffer: Buffer) -> bool:
        """Whether each step only stores to cells of its own in it, as a receiver does."""
        nest = self.nest
        if buffer in self.turns or len(nest.accesses[buffer]) > 1:
            return False
        (first,) = nest.accesses[buffer]
        windows = [window_of(nest, first, axis) for axis in range(len(first.index))]
        exact = {window.counter for window in windows if window and window.low == window.high}
        around = [counter for op, _ in nest.enclosing(first) for counter in op.body.args]
        return exact >= {*nest.axes, *map(nest.numbering.of, around)}

    def runs(self) -> tuple[list[Op], list[list[Op]]]:
        """The operations that do not depend on what is written, and the others, cut after each that writes."""
        body, steady, runs = self.loop.body, list[Op](), [list[Op]()]
        loaded = varying_values(body, (op.results[0] for op in body.find(Load) if op.buffer in self.written))
        for op in body.ops:
            writes = any(inner.writes for inner in op.walk())
            (runs[-1] if writes or not loaded.isdisjoint(op.results) else steady).append(op)
            runs += [[]] * writes
        made = {result for run in runs for op in run for result in op.results}
        passed = [*body.results, *(value for run in (steady, *runs) for value in Region((), run).free_values())]
        if runs.pop() or not made.isdisjoint(passed) or Region((), steady).find(Loop, Parallel):
            raise Untiled("a value such as a residual must be complete before the step goes on")
        return steady, runs

    def sweep(self, run: Sequence[Op]) -> Sweep:
        nest, region, last = self.nest, Region((), list(run)), run[-1]
        accesses = sorted((op for op in region.find(Access) if op.buffer in self.grids), key=lambda op: op.reads)
        if any(isinstance(op, Parallel) and op.results for op in run):
            raise Untiled(f"the total{_line(run[0])} must be complete before the step goes on")
        if not accesses or any(len(op.index) != len(self.main.index) for op in accesses):
            raise Untiled(f"the arrays{_line(last)} do not have the axes of `{self.main.label}`")
        own, positions, reaches = (
            region.own_values(),
            list[Position](),
            {op: list[tuple[int, int]]() for op in accesses},
        )
        for axis in self.axes:
            windows = [window_of(nest, op, axis) for op in accesses]
            whole, first, index = joined(windows), windows[0], accesses[0].index[axis]
            counter = self.counter_of(whole)
            if whole is None or first is None or whole.high - whole.low > Cpu.widest_stencil:
                raise Untiled(f"the accesses{_line(last)} lie far apart on axis {axis}")
            if counter is None and index not in own and not index.shape:
                positions.append(Position(index, 0, is_counter=False))
            elif counter is not None and self.may_cut(counter, region):
                positions.append(Position(counter, first.low, is_counter=True))
            else:
                raise Untiled(f"the loop{_line(last)} does not go straight along axis {axis}")
            for op, window in zip(accesses, windows, strict=True):
                reached = whole if window is None or op.rule(axis) == "clamp" else window
                reaches[op].append((reached.low - first.low, reached.high - first.low))
        if not (sweep := Sweep(run, positions, reaches)).is_free_of_order:
            raise Untiled(f"the loop{_line(last)} reads the neighbours that it writes")
        return sweep

    def may_cut(self, counter: Value, sweep: Region) -> bool:
        loop = next(op for op in sweep.find(For, Parallel) if any(arg is counter for arg in op.body.args))
        has_all = len(loop.body.find(Store)) == len(sweep.find(Store))
        return has_all and not loop.results and sweep.own_values().isdisjoint(loop.operands)

    def distances(self, k: int) -> Iterator[tuple[int, int, int, int]]:
        """For two sweeps that may meet: their places, the steps between them, and how far apart they do on an axis."""
        names = {buffer: buffer for buffer in self.grids}
        for steps in count():
            for (p, earlier), (q, later) in product(enumerate(self.sweeps), repeat=2):
                pairs = product(earlier.reaches.items(), later.reaches.items()) if steps or p < q else ()
                meeting = [
                    (x[k], y[k]) for (a, x), (b, y) in pairs if a.buffer is names[b.buffer] and (a.writes or b.writes)
                ]
                yield from [(p, q, steps, max(_distance(*each) for each in meeting))] if meeting else ()
            if steps and all(name is buffer for buffer, name in names.items()):
                return
            names = {buffer: self.turns.get(name, name) for buffer, name in names.items()}

    def reads_own_cells(self, statement: Op) -> bool:
        """Whether it reads an array that it writes only where it does."""
        written = {op.buffer: self.nest.reference(op).coordinates for op in statement.body.find(Store)}
        cells = ((op.buffer, self.nest.reference(op).coordinates) for op in statement.body.find(Load))
        return all(written.get(buffer, at) == at for buffer, at in cells)

    def skew(self, k: int) -> Skew:
        """The least slope for which the longest paths through the sweeps are finite (Bellman-Ford)."""
        distances = list(self.distances(k))
        for slope in count():
            lags = [0] * len(self.sweeps)
            for _ in range(len(lags) + 1):
                before = list(lags)
                for p, q, steps, distance in distances:
                    lags[q] = max(lags[q], lags[p] + distance - steps * slope)
                if lags == before:
                    return Skew(slope, lags)
        raise AssertionError


def revisits_cells(loop: For) -> bool:
    """Whether the steps of a loop write the same cells again, from no more than a few numbers of their own."""
    body, inner = loop.body, loop.body.find(For, Parallel)
    stores = {op for each in inner for op in each.body.find(Store)}
    if loop.most < 2 or not stores:
        return False
    by_step = varying_values(Region((), body.ops), [loop.counter])
    by_cell = varying_values(body, (arg for each in inner for arg in each.body.args))
    written = {op.buffer for op in body.find(Store)}
    fresh = (op for op in body.find(Load) if op.buffer not in written and not by_step.isdisjoint(op.index))
    return any(by_step.isdisjoint(op.index) for op in stores) and all(by_cell.isdisjoint(op.index) for op in fresh)


def _distance(first: tuple[int, int], second: tuple[int, int]) -> int:
    return max(first[1] - second[0], second[1] - first[0])


def _line(op: Op) -> str:
    return f" on line {op.site.line}" if op.site else ""
