"""The cache policy: which stores go around the caches, what to prefetch, and which rows a task takes together.

    streaming     a store that fills whole lines of a large field need not read them first
    bands         a stencil takes a few rows of each plane, so that it finds the last planes in the cache
    prefetching   where a loop jumps in memory or leaves it idle, which hardware does not foresee

All of these are hints. A wrong one costs time, and never changes a result.
"""

from collections import ChainMap, Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import lcm, prod
from operator import itemgetter
from typing import cast

from plait import ops
from plait.analysis import cost
from plait.analysis.accesses import Cell, cell_of, drift
from plait.analysis.cost import saturated_product
from plait.analysis.ranges import LazyFacts
from plait.ir import Buffer, Op, Region, Value
from plait.ir.machine import Partitioned, Planned
from plait.ir.operations import Access, For, Load, Loop, Parallel, Store, While
from plait.ops import Shape, Vector
from plait.passes.core.buffers import address_of
from plait.passes.core.folder import Folder
from plait.passes.core.options import Machine
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Cpu
from plait.passes.memory.addressing import bounds_of, scattered, stride_of
from plait.passes.memory.overlap import span_of
from plait.passes.schedule.tasks import Range
from plait.storage.fieldtype import CACHE_LINE, SHORT


class CachePolicy:
    """The choices for the old loops that a rewriter is expanding."""

    def __init__(self, rewriter: Rewriter, machine: Machine) -> None:
        self.b, self.new, self.least, self.facts = rewriter.b, rewriter.new, machine.stream_from, LazyFacts()
        self.read: set[Buffer] = set()
        """What the outermost loop around reads or updates, and so must find in the caches."""
        self.streams: dict[Op, Value] = {}
        """For some stores, whether they stream."""
        self.rows: dict[Op, tuple[dict[Access, Cell], Value]] = {}
        """For some loops over rows, the stores that may stream in a row's whole lines, and whether they do."""
        self.ahead: dict[Op, Shape] = {}
        """For the accesses of tiles, the shift of the index at which to prefetch."""
        self.banded: Planned | None = None

    def survey(self, region: Region, counters: Sequence[tuple[Value, int]] = (), *, is_nested: bool = False) -> None:
        """Find the innermost loops that move tiles, each of which prefetches the one that the loop around comes to.

        `counters` are those of the loops around, the fastest last, each with what one iteration adds to it.
        """
        for op in (op for op in region.ops if op.regions):
            for body in [op.interior] if isinstance(op, Partitioned) else op.regions:
                own = [*counters, *_counters(op, body)]
                if not isinstance(op, (Loop, Parallel)) or body.find(Loop, Parallel):
                    self.survey(body, own, is_nested=is_nested or isinstance(op, Parallel))
                elif not isinstance(op, While) and not op.results and len(own) > 1:
                    for access in _tile_accesses(op, body):
                        # What an inner loop writes is likely to be a buffer, which is in the cache.
                        if isinstance(access, Load) or not is_nested:
                            self.ahead[access] = self._shift_ahead(access, *own[-2])

    def _shift_ahead(self, access: Access, counter: Value, step: int) -> Shape:
        """How far an index moves in enough iterations to hide the wait for memory, if it moves along one axis."""
        type, moves = access.buffer.type, [drift(self.facts, at, counter) * step for at in access.index]
        match [(axis, abs(move)) for axis, move in enumerate(moves) if move]:
            case [(axis, distance)] if distance <= Cpu.tile_bytes_ahead:
                is_along = axis == type.block.digits[0].axis
                least = Cpu.tile_bytes_ahead // type.dtype.itemsize if is_along else Cpu.tile_rows_ahead
                return tuple(move * -(-least // distance) for move in moves)
        return ()

    def hinted(self, op: Op, operands: Sequence[Value]) -> Op:
        """An operation with its new operands, and what has been chosen for it."""
        if op in self.streams:
            operands = [*operands, self.streams[op]]
        return op.on(operands, ahead=self.ahead[op]) if self.ahead.get(op) else op.on(operands)

    # Summaries

    def _cells(self, accesses: Sequence[Op], body: Region) -> dict[Access, Cell]:
        """The accesses to fields whose cells follow from the indices of a loop, and from what is known before it."""
        inner = body.own_values().difference(body.args)
        own = (op for op in accesses if isinstance(op, (Load, Store)) and op.buffer.is_array)
        return {
            op: cell for op in own if (cell := cell_of(self.facts, op)) and inner.isdisjoint([op.buffer, *cell.atoms])
        }

    def _overwrites(self, body: Region) -> dict[Access, Cell]:
        """The stores that every iteration makes to a cell of its own, in a field that the loop does not read."""
        stores = [op for op in body.ops if self._is_blind(op)]
        cells = self._cells(stores, body).items()
        return {op: cell for op, cell in cells if all(cell.shift(arg) is not None for arg in body.args)}

    def _is_blind(self, op: Op) -> bool:
        return isinstance(op, Store) and op.mask.constant is not None and op.buffer not in self.read

    def _element(self, cell: Cell, body: Region, corner: Sequence[Value]) -> Value:
        """The `element_number` of a cell in one iteration."""
        b, values = self.b, ChainMap(dict(zip(body.args, corner, strict=True)), self.new)
        return element_number(
            b, self._buffer(cell), [b.compute(b.facts.substituted(f.lane(0), values)) for f in cell.forms]
        )

    def _buffer(self, cell: Cell) -> Buffer:
        return cast(Buffer, self.new[cell.buffer])

    # Streaming

    def enter(self, loop: Planned) -> None:
        """Start on an outermost loop."""
        self.read = {op.buffer for op in loop.body.find(Access) if not isinstance(op, Store)}
        self.streams, self.banded = {}, loop if _is_banded(loop) else None

    def choose_streams(self, loop: Partitioned, cells: Sequence[Vector], row: Value, is_plain: Value) -> None:
        """An outermost loop streams if it touches too much to find any of it in the caches again.

        `cells` multiply to its iterations, `row` is the length of its rows, and `is_plain` that these have no edge.
        """
        b, lanes = self.b, loop.plan.lanes
        if self.least is None or not lanes or (loop.is_by_rows and (len(lanes) > 1 or not _waits_on_memory(loop))):
            return
        stores = self._overwrites(loop.interior)
        is_large = saturated_product(b, cells) * bytes_a_cell(loop.interior) >= self.least
        if not loop.is_by_rows:
            self.streams = dict.fromkeys(stores | self._overwrites(loop.body), is_large)
        elif stores:  # a row's two ends are stored as usual, which is slow unless they are prefetched
            shortest = ops.select(is_plain & (loop is self.banded), b.value(Cpu.streamed_row // 128), Cpu.streamed_row)
            self.rows[loop] = stores, is_large & (row >= shortest)

    def streams_rows(self, loop: Op) -> Vector:
        return loop in self.rows and self.rows[loop][1]

    def lines(self, loop: Planned, corner: Sequence[Value]) -> tuple[Value, int] | None:
        """How far into a cache line a row starts in the first field that it fills, and the cells of a line."""
        body, lanes = loop.regions[1], loop.plan.lanes
        stores = self.rows[loop][0] if loop in self.rows else self._cells(body.find(Store), body)
        cell = next(iter(stores.values()), None)
        if cell is None or len(lanes) != 1 or not (loop in self.rows or _goes_along(cell, body.args[lanes[0].axis])):
            return None
        cells = CACHE_LINE // cell.buffer.type.dtype.itemsize
        cells = lcm(cells, loop.plan.width) if loop in self.rows else cells
        return self._element(cell, body, corner) % cells, cells

    @contextmanager
    def streaming(self, loop: Op) -> Iterator[None]:
        """Among the whole lines of a row, its stores stream with no test."""
        self.streams = dict.fromkeys(self.rows[loop][0], self.b.value(True))
        yield
        self.streams = {}

    # Bands

    def band(self, loop: Planned, row: Range) -> Value | None:
        """The most rows of a plane that a task should take. `row` counts the groups along one."""
        if loop is not self.banded:
            return None
        groups = self.b.assume(row[1] - row[0], 1, 2**62)
        return self.b.value(ops.maximum(Cpu.band_cells // loop.plan.width // groups, 16))

    def prefetch_band(self, loop: Planned, corner: Sequence[Value]) -> None:
        """Two rows on, in the one plane of each field that is not yet in the cache."""
        if loop is not self.banded:
            return
        body, (_, across, through, *_), streamed = loop.body, loop.plan.order, {op.operands[0] for op in self.streams}
        farthest: dict[Buffer, tuple[int, Cell]] = {}
        for cell in self._cells(body.find(Access), body).values():
            shifts = [shift for arg in body.args if (shift := cell.shift(arg)) is not None]
            if len(shifts) == loop.rank and cell.buffer.type.is_strided and cell.buffer not in streamed:
                plane = shifts[through]
                for arg, shift in zip(body.args, shifts, strict=True):
                    cell = cell.moved(arg, -shift)
                farthest[cell.buffer] = max(farthest.get(cell.buffer, (0, cell)), (plane, cell), key=itemgetter(0))
        for field, (plane, cell) in farthest.items():
            element = self._element(cell.moved(body.args[through], plane).moved(body.args[across], 2), body, corner)
            self.b.emit("prefetch", [0, element], unit=field.type.unit)

    # Reductions

    def prefetch_subtrees(self, loop: Planned, corner: Sequence[Value], length: Value) -> None:
        """Memory would be idle while a tile is folded, whose rows have this length. This is for contiguous lanes."""
        body = loop.body
        for cell in dict.fromkeys(self._cells(body.ops, body).values()):
            type, slopes = cell.buffer.type, cell.slopes(body.args[loop.plan.lanes[0].axis])
            if slopes and cell.buffer.type.is_strided and slopes[(fastest := type.block.digits[0]).axis] == 1:
                first = self._element(cell, body, corner)
                is_packed = (fastest.stride, type.unit) == (1, type.dtype.itemsize)
                for distance in self._distances(cell, loop, first, length) if is_packed else ():
                    self.b.emit("prefetch", [distance, first], unit=type.unit)

    def _distances(self, cell: Cell, loop: Planned, first: Value, length: Value) -> list[Vector]:
        """In bytes: the same columns in the rows that follow, or a later stretch if rows are very short or long."""
        b, field, plan = self.b, self._buffer(cell), loop.plan
        digits, size, (visits,) = field.type.block.digits, field.type.unit, plan.unrolled
        if plan.lanes[0].axis != visits.axis:
            slopes = cell.slopes(loop.body.args[-1])
            rows = [stride_of(b, field, digit) * size for digit in digits if slopes[digit.axis] == 1]
            return [(visits.size + k) * row for row in rows[:1] for k in range(visits.size)]
        row = stride_of(b, field, digits[1]) * size if len(digits) > 1 else b.value(0)
        (low, high), lines = span_of(b, field), visits.size * plan.width * size // CACHE_LINE or 1
        nearest, window, parts = Cpu.nearest_prefetch, Cpu.prefetch_window, Cpu.prefetch_streams
        is_large = high - low > Cpu.prefetch_from
        is_one_run = is_large & (8 * row <= 9 * size * length)  # the rows leave next to no gaps
        by_rows = (row > nearest) & (row <= window) & ~is_one_run
        # Memory delivers several streams faster than one. So a long run asks for the next window in that many parts.
        in_parts, within = ~by_rows & is_large & (lines % parts == 0), first * size % window
        ahead = ops.select(in_parts, window - within + within // parts, ops.select(by_rows, row, nearest))
        apart = ops.select(in_parts, b.value(window // parts), CACHE_LINE * -(-lines // parts))
        return [ahead + line % parts * apart + line // parts * CACHE_LINE for line in range(lines)]


def element_number(b: Folder, field: Buffer, index: Sequence[Value]) -> Value:
    """The address of a cell, in elements. It is garbage for a cell outside the field."""
    positions = [at - origin for at, (origin, _) in zip(index, bounds_of(b, field), strict=True)]
    type, start = field.type, address_of(b, field) // field.type.unit
    if not type.is_strided:
        return b.value(start + scattered(b, field, positions)[-1])
    total = sum(
        (positions[digit.axis] * stride_of(b, field, digit) for digit in type.block.digits), start + type.offset
    )
    return b.compute(b.facts.scalar_form(total))  # in the order in which most of it leaves the inner loops


def _goes_along(cell: Cell, counter: Value) -> bool:
    """Whether the cells of one iteration after another are adjacent in memory."""
    type = cell.buffer.type
    if not (type.is_strided and type.block.digits and type.unit == type.dtype.itemsize):
        return False
    fastest = type.block.digits[0]
    return fastest.stride == 1 and cell.slopes(counter) == tuple(int(axis == fastest.axis) for axis in range(type.rank))


def _is_banded(loop: Planned) -> bool:
    """Whether a loop goes over the rows of planes, and reads some field more than once."""
    loads = [op.buffer for op in loop.body.find(Load)]
    return loop.rank >= 3 and loop.is_by_rows and len(loads) > len(set(loads))


def waits_on_split_lines(loop: Planned) -> bool:
    """Whether most of the time of an outermost loop goes to the loads of light stencils on arrays."""
    bodies = [op.interior for op in loop.walk() if isinstance(op, Partitioned) and op.plan.lanes]
    counts = [Counter(op.buffer for op in body.find(Load) if op.buffer.type.is_strided) for body in bodies]
    is_stencil = any(
        count >= Cpu.crossing_loads for each in counts for buffer, count in each.items() if buffer.is_array
    )
    return is_stencil and all(cost.size(body) <= Cpu.light_body and not body.find(Loop) for body in bodies)


def _waits_on_memory(loop: Planned) -> bool:
    """Whether a loop over rows is light enough to wait on memory, and its rows are prefetched or may be very long."""
    is_light = cost.size(loop.body) <= Cpu.light_body and not loop.body.find(Loop)
    is_collapsed = any(store.is_proved for store in loop.body.find(Store))
    return is_light and (_is_banded(loop) or loop.rank == 1 or is_collapsed)


def bytes_a_cell(body: Region) -> int:
    return sum(field.type.dtype.itemsize for field in {op.buffer for op in body.find(Access)})


def _only_moves_tiles(body: Region) -> bool:
    """Whether a loop's body is straight and stores many vectors, with no products to hide a wait behind."""
    stores = [op for op in body.ops if isinstance(op, Store) and op.value.shape]
    return len(stores) >= SHORT and not body.results and not any(op.regions or op.name == "fma" for op in body.ops)


def _counters(op: Op, body: Region) -> list[tuple[Value, int]]:
    if not isinstance(op, Planned):
        return [(op.counter, 1)] if isinstance(op, For) else []
    axes = [*(step.axis for step in op.plan.rolled), *op.plan.order]
    return [(body.args[axis], op.plan.group[axis]) for axis in reversed(axes)]


def _tile_accesses(loop: Op, body: Region) -> list[Access]:
    """Those to strided fields of which an iteration touches a few bytes in each of many rows."""
    accesses: list[Access] = [
        op for op in body.ops if isinstance(op, (Load, Store)) and op.buffer.is_array and op.buffer.type.is_strided
    ]
    if isinstance(loop, Planned) and (lanes := loop.plan.lanes):
        return accesses if len(lanes) > 1 and min(step.size for step in lanes) > SHORT and not loop.sparse else []
    rows = Counter((op.name, op.buffer) for op in accesses if prod(op.mask.shape) > 1)
    return [op for op in accesses if rows[op.name, op.buffer] >= SHORT] if _only_moves_tiles(body) else []
