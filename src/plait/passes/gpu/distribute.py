"""Turn each outermost loop, and each stretch of serial device code, into a grid of threads.

A loop gets a thread for each iteration, or a block for each if the loops inside it have more use for threads. A
light loop that the host can prove safe has further versions, without checks: one in which a thread takes several
iterations, and one in which these fill aligned vectors.

Assumes offloaded IR. Guarantees that no `parallel` or `device` is left.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

from plait import ops
from plait.analysis.cost import saturated_product
from plait.ir import Function, Op, Type, Value
from plait.ir.machine import ALLOCATING_BLOCKS, Device, Heap
from plait.ir.operations import Loop, Parallel, outermost_loops
from plait.ops import INT64, Vector
from plait.passes.core.buffers import fetch
from plait.passes.core.options import Report
from plait.passes.core.tuning import Gpu
from plait.passes.gpu import remarks
from plait.passes.gpu.alignment import alignment_of, is_aligned
from plait.passes.gpu.cells import Cells
from plait.passes.gpu.device import DeviceCode, Version
from plait.passes.gpu.groups import one_each, several
from plait.passes.gpu.jam import is_light
from plait.passes.gpu.nests import inner_loops
from plait.passes.gpu.sections import everything
from plait.passes.gpu.staging import find_staging
from plait.passes.gpu.threads import BLOCK, MOST_BLOCKS, WARP, Team, ceiling, clamp, power_of_two
from plait.passes.gpu.workspace import Place, find
from plait.passes.memory.proofs import Proof
from plait.passes.routines.trees import growing_trees

_LONG_LOOP = 2**16
"""The host waits for a grid with a serial loop that may be longer, so that Ctrl-C can stop it."""


def distribute(function: Function, report: Report) -> Function:
    return _Distributor(function, report).run(function)


class _Distributor(DeviceCode):
    def __init__(self, function: Function, report: Report) -> None:
        super().__init__(function, report)
        self.is_host = True

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if self.is_host and isinstance(op, Device):
            return self.serial(op)
        if self.is_host and isinstance(op, Parallel):
            rank, bounds = len(operands) // 2, self.bounds(operands)
            return self.b.when(reduce(ops.and_, map(ops.lt, bounds[:rank], bounds[rank:])), _Nest(self, op, bounds).run)
        return super().rewrite(op, operands)

    def grid(self, blocks: Vector, threads: Vector, waits: Vector, body: Callable[[Value, Value], Any]) -> None:
        b, sizes = self.b, self.b.values([blocks, threads])

        def run(*numbers: Value) -> None:
            lasts = (b.facts.interval(size).high - 1 for size in sizes)
            body(*(b.assume(number, 0, last) for number, last in zip(numbers, lasts, strict=True)))

        self.is_host, self.outer, self.stage = False, 0, 0
        region = b.nest("loop", [Type(INT64)] * 2, run)
        self.is_host, self.team = True, None
        b.emit("grid", [*sizes, waits], (), [region], aligned=self.version.aligned)

    def serial(self, op: Op) -> Sequence[Value]:
        b, mailbox = self.b, find(self.b, self.function, Place.MAILBOX)
        threads = BLOCK if inner_loops(op) else 1

        def body(_: Value, thread: Value) -> None:
            self.team = Team(thread, b.value(threads)) if threads > 1 else None
            for slot, result in enumerate(self.inline(op.body)):
                b.emit("write", [mailbox, slot, result, ops.eq(thread, 0)], unit=8)

        is_safe = None if _takes_memory(op) else Proof(b, self.survey.facts, self.new, op).cannot_fail()
        self.grid(1, threads, is_safe is None or bool(op.results) or _may_be_long(op) or ~is_safe, body)
        return [fetch(b, mailbox + 8 * slot, 0, result.type) for slot, result in enumerate(op.results)]


def _takes_memory(op: Op) -> bool:
    """Then no proof says that it cannot fail."""
    return bool(op.body.find(Heap) or growing_trees(op.body))


def _may_be_long(op: Op) -> bool:
    loops = (inner for inner in everything([op]) if isinstance(inner, Loop))
    return any(loop.most > _LONG_LOOP for loop in loops)


class _Nest:
    """One outermost loop, over a box that is not empty."""

    def __init__(self, code: _Distributor, loop: Parallel, bounds: Sequence[Value]) -> None:
        self.code, self.b, self.survey, self.loop, self.bounds = code, code.b, code.survey, loop, bounds
        self.proof = Proof(self.b, self.survey.facts, code.new, loop)
        self.takes_threads = self.survey.takes_threads(loop)
        self.most_blocks = ALLOCATING_BLOCKS if loop.body.find(Heap) else MOST_BLOCKS

    def run(self) -> None:
        b, is_safe = self.b, None if _takes_memory(self.loop) else self.proof.cannot_fail()
        waits = is_safe is None or _may_be_long(self.loop) or ~is_safe
        checked = partial(self.launch, Version(), waits)
        run: Callable[[], Any] = checked
        is_worth_versions = any(is_light(loop.body) for loop in inner_loops(self.loop) or [self.loop]) and not b.is_cold
        if is_safe is not None and is_worth_versions:
            is_safe &= self.cells(self.bounds).total <= (self.proof.reach if self.takes_threads else MOST_BLOCKS)
            run = partial(b.when, is_safe, self.unchecked, checked)
        cells = self.inner_cells()
        if self.takes_threads or cells is None or self.loop.chunks:
            run()
        else:
            b.when(cells > Gpu.cells_a_thread, run, partial(self.by_threads, waits))
            remark = f"a thread for each, where the loops inside have at most {Gpu.cells_a_thread} cells"
            self.code.report.add(self.loop.site, remark)

    def unchecked(self) -> None:
        """The versions with and without vectors."""
        light = (loop for loop in self.threaded(self.loop) if is_light(loop.body))
        widths = [pair for loop in light for pair in several(self.survey, loop, is_wide=True).widths]
        widths.sort(key=lambda pair: pair[1])  # a field gets its widest
        aligned = {field: found for field, width in widths if (found := alignment_of(field.type, width))}
        tests = [is_aligned(self.b, field, alignment) for field, alignment in aligned.items()]
        is_wide = bool(tests) and not find_staging(self.survey, self.loop) and reduce(ops.and_, tests)
        versions = Version(self.proof.reach, aligned), Version(self.proof.reach)
        self.b.when(is_wide, *(partial(self.launch, version, _may_be_long(self.loop)) for version in versions))

    def threaded(self, loop: Parallel) -> Iterator[Parallel]:
        """The loops of a nest that take threads."""
        if self.survey.takes_threads(loop):
            yield loop
        else:
            for inner in outermost_loops(loop.body):
                yield from self.threaded(inner)

    def inner_cells(self) -> Value | None:
        """The most that a loop which takes a block's threads can have, if the host can tell."""
        lengths = [self.proof.lengths(loop) for loop in self.threaded(self.loop)]
        counts = [saturated_product(self.b, sides) for sides in lengths if sides is not None]
        return self.b.value(reduce(ops.maximum, counts)) if len(counts) == len(lengths) else None

    def cells(self, bounds: Sequence[Value]) -> Cells:
        rank = len(bounds) // 2
        return Cells(self.b, bounds[:rank], bounds[rank:], one_each(self.survey, self.loop).grouping)

    def launch(self, version: Version, waits: Vector) -> None:
        self.code.version = version
        (self.by_threads if self.takes_threads else self.by_blocks)(waits)
        self.code.version = Version()

    def by_threads(self, waits: Vector) -> None:
        b, code, reach = self.b, self.code, self.code.version.reach
        walk, plan = code.walk(self.loop, code.bounds(self.bounds), code.announce_outer), code.plan(self.loop)
        if walk.is_jammed and (staging := find_staging(self.survey, self.loop)):
            remarks.staged(code.report, self.loop, staging)
            tiles = Cells(b, walk.starts, walk.stops, staging.grouping)
            code.grid(b.assume(tiles.total, 1, MOST_BLOCKS), BLOCK, waits, partial(staging.run, code, tiles))
            return
        if self.takes_threads:
            remarks.threaded(code.report, self.survey, self.loop, plan, code.version.aligned, "threads")
        cells = code.cells(walk, plan)
        cells.total = cells.total if reach is None else clamp(b, cells.total, 1, reach)
        blocks = clamp(b, ceiling(b, cells.total, BLOCK * plan.repeats), 1, self.most_blocks)

        def body(turn: Value, block: Value, thread: Value) -> None:
            walk.spread_once(Team(block * BLOCK + thread, blocks * BLOCK), cells, plan.repeats, turn)

        self.in_turns(ceiling(b, cells.total, BLOCK * plan.repeats), blocks, BLOCK, waits, body)

    def by_blocks(self, waits: Vector) -> None:
        b, code = self.b, self.code
        walk = code.walk(self.loop, code.bounds(self.bounds), code.announce_outer)
        if not self.loop.chunks:
            code.report.add(self.loop.site, "parallel loop: a block of threads for each iteration")
        cells, inner = self.cells([*walk.starts, *walk.stops]), self.inner_cells()
        blocks = clamp(b, cells.total, 1, self.most_blocks)
        share = ops.select(blocks >= Gpu.many_blocks, b.value(Gpu.cells_a_thread), 1)
        threads = clamp(b, power_of_two(b, ceiling(b, BLOCK if inner is None else inner, share)), WARP, BLOCK)

        def body(turn: Value, block: Value, thread: Value) -> None:
            code.team = Team(thread, threads)
            walk.spread_once(Team(block, blocks), cells, 1, turn)

        self.in_turns(cells.total, blocks, threads, waits, body)

    def in_turns(self, wanted: Value, blocks: Value, threads: Vector, waits: Vector, body: Callable[..., None]) -> None:
        """As many grids as it takes, if more blocks are wanted than one can have."""
        turns = ceiling(self.b, wanted, self.most_blocks) if self.code.version.reach is None else self.b.value(1)
        grid = partial(self.code.grid, blocks, threads, (turns > 1) | waits)
        self.b.count(0, turns, (), lambda turn: grid(partial(body, turn)))
