"""Take the loads that go against a loop's order through a tile of shared memory, as in a transpose.

A block reads the tile in the order of those fields, and then runs the body in the loop's own order. The tile is
swizzled so that neither has bank conflicts.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import takewhile

from plait import ops
from plait._lightclass import lightclass
from plait.analysis import cost
from plait.analysis.accesses import order_of
from plait.ir import Op, Value
from plait.ir.operations import Load, Parallel
from plait.layout import Layout, Swizzle, find_swizzle
from plait.ops import INT32
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Gpu
from plait.passes.gpu.cells import Cells, Grouping
from plait.passes.gpu.jam import Jam, Point
from plait.passes.gpu.nests import Survey
from plait.passes.gpu.sections import everything
from plait.passes.gpu.threads import BLOCK, WARP, Room, Team, barrier

_SIDES = (64, 32)
"""The larger wastes more threads at a ragged edge, so it is only for elements too small to fill lines otherwise."""


@lightclass
class Staging:
    loop: Parallel
    loads: Sequence[Load]
    along: int
    against: int
    """The loop's fastest axis, and that of the loads."""
    side: int
    grouping: Grouping
    """Whose groups are the tiles."""

    def run(self, rewriter: Rewriter, tiles: Cells, block: Value, thread: Value) -> None:
        b, body, team = rewriter.b, self.loop.body, Team(thread, rewriter.b.value(BLOCK))
        corner = tiles.corner(block)
        rooms = [Room(b, "shared", load.results[0].dtype, self.side**2) for load in self.loads]
        rows, columns = range(0, self.side, BLOCK // WARP), range(0, self.side, WARP)
        places = [(team.warp + row, team.lane + column) for row in rows for column in columns]

        def jam(slow: int, fast: int) -> Jam:
            shifts = ({slow: row, fast: column} for row, column in places)
            indices = ([at + shift.get(axis, 0) for axis, at in enumerate(corner)] for shift in shifts)
            return Jam(rewriter, body, [Point(index, tiles.holds(index)) for index in indices])

        def offsets(room: Room, turn: Callable[[Value, Value], tuple[Value, Value]]) -> list[Value]:
            pairs = ([ops.cast(at, to=INT32) for at in turn(*place)] for place in places)
            return [swizzle_for(self.side, room.dtype.itemsize)._apply(row * self.side + at) for row, at in pairs]

        reading = jam(self.along, self.against)
        reading.run(_needed_by(self.loads, body.ops))
        for load, room in zip(self.loads, rooms, strict=True):
            for offset, new in zip(offsets(room, lambda row, column: (row, column)), reading.news, strict=True):
                room.put(offset, new[load.results[0]])
        barrier(b)
        staged = ([room.get(offset) for offset in offsets(room, lambda row, column: (column, row))] for room in rooms)
        given = {load.results[0]: own for load, own in zip(self.loads, staged, strict=True)}
        jam(self.against, self.along).run(given=given)


@cache
def swizzle_for(side: int, itemsize: int) -> Swizzle:
    """Under which a warp can take both a row and a column of a tile."""
    return find_swizzle(Layout(WARP, 1), Layout(WARP, side), itemsize=itemsize)


def find_staging(survey: Survey, loop: Parallel) -> Staging | None:
    """For an outermost loop whose body is light."""
    body, counts, (_, lead) = loop.body, survey.counts(loop), survey.lead(loop)
    along, found = lead.digits[0][0], dict[int, list[Load]]()
    for op in takewhile(lambda op: not any(inner.writes for inner in everything([op])), body.ops):
        if isinstance(op, Load):
            axes = [axis for axis, _ in order_of(survey.facts, op, body.args).digits]
            is_plain = all(inner.is_pure for inner in _needed_by([op], body.ops)[:-1])
            if is_plain and along in axes[1:] and axes[0] != along:
                found.setdefault(axes[0], []).append(op)
    if not found:
        return None
    against, loads = max(found.items(), key=lambda pair: len(pair[1]))
    size = sum(load.results[0].dtype.itemsize for load in loads)
    for side in _SIDES[size >= 4 :]:
        grouping = Grouping(lead, counts)
        grouping.take(along, side)
        grouping.take(against, side)
        fits = side**2 * size <= Gpu.staged_bytes and side**2 // BLOCK * cost.size(body) <= Gpu.jammed_size
        is_full = all(grouping.sides[axis] == side <= 4 * (counts[axis] or side) for axis in (along, against))
        if fits and is_full:
            return Staging(loop, loads, along, against, side, grouping)
    return None


def _needed_by(wanted: Sequence[Op], run: Sequence[Op]) -> list[Op]:
    """Some operations of a run, with those whose results they use."""
    needed = set(wanted)
    for op in reversed(run):
        if op in needed:
            needed.update(operand.op for operand in op.operands if operand.op)
    return [op for op in run if op in needed]
