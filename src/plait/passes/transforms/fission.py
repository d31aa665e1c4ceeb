"""Cut a nest of parallel loops into pieces, so that an inner loop is planned together with the one around it.

The body is cut before and after each inner loop, and each piece becomes a loop of its own over a chunk of the outer
one; an inner loop becomes a joint one over the axes of both, which reduces only its own. Values pass from piece to
piece through scratch memory. That pays for:

    a column sum      the inner loop would go across the rows of memory, so the outer axis should get the lanes
    a few long rows   one task for each would leave threads idle. That shows at run time, so this is a `Version`

Assumes unrolled IR. Guarantees that a joint loop with results has `kept` axes, and an output for each result.
"""

from collections.abc import Container, Mapping, Sequence
from functools import partial, reduce
from itertools import accumulate
from typing import Any

from plait import ops
from plait.analysis import cost
from plait.analysis.accesses import contiguous_outer_axis
from plait.analysis.cost import saturated_product
from plait.analysis.ranges import LazyFacts
from plait.ir import Buffer, Function, Op, Region, Type, Value
from plait.ir.machine import Described, Heap
from plait.ir.operations import Parallel, outermost_loops
from plait.ops import INT64, Vector
from plait.passes.core.buffers import allocate, cut_out, load, store, view
from plait.passes.core.folder import Body
from plait.passes.core.options import Report
from plait.passes.core.outline import outline
from plait.passes.core.prune import prune
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Cpu
from plait.passes.schedule.plan import limited

_LANES = 8
"""A guess, as the loops have no plan yet."""
_WHOLE = ("scatter", "deactivate", "append")
"""Operations whose meaning depends on which loop they are in."""


def fission(function: Function, report: Report) -> Function:
    nests = {loop for loop in function.body.find(Parallel) if _may_be_cut(loop)}
    axes = {loop: axis for loop in nests if (axis := contiguous_outer_axis(LazyFacts(), loop)) is not None}
    rows = {loop for loop in nests.intersection(outermost_loops(function.body)) if _is_one_reduction(loop)}
    if not (axes or rows):
        return function
    rewriter = _Fission(axes, rows, report)
    function = rewriter.run(function)
    for branch in rewriter.versions:
        outline(function, branch, rewriter.b.facts, is_planned=False)
    prune(function.body)
    return function


def _is_one_reduction(loop: Parallel) -> bool:
    """With several inner loops, as in a softmax, the later ones would no longer find their row in the cache."""
    return loop.rank > 0 and [bool(inner.results) for inner in loop.body.find(Parallel)] == [True]


def _may_be_cut(loop: Parallel) -> bool:
    if loop.vectorised or loop.results or loop.sparse:
        return False
    body = loop.body
    inner, every = [op for op in body.ops if isinstance(op, Parallel)], list(body.walk())
    if body.find(Described, Heap):
        return False
    if len(inner) != sum(isinstance(op, Parallel) for op in every) or any(op.name in _WHOLE for op in every):
        return False
    own = {*body.args, *(result for op in body.ops for result in op.results)}
    if not all(op.vectorised and not op.sparse and own.isdisjoint(op.operands) for op in inner):
        return False
    return not any(value.shape for value in _passed(body))


def _pieces(body: Region) -> list[list[Op]]:
    """Each inner loop alone, and the operations between them."""
    pieces: list[list[Op]] = [[]]
    for op in body.ops:
        if isinstance(op, Parallel):
            pieces += [[op], []]
        else:
            pieces[-1].append(op)
    return [piece for piece in pieces if piece]


def _is_index(op: Op) -> bool:
    """Index arithmetic is done again in every piece, where the later passes can see what it is."""
    return op.is_pure and all(
        value.dtype == INT64 or isinstance(value, Buffer) for value in (*op.operands, *op.results)
    )


def _uses(piece: Sequence[Op]) -> set[Value]:
    every = [op for top in piece for op in top.walk()]
    return {value for op in every for value in (*op.operands, *(v for region in op.regions for v in region.results))}


def _passed(body: Region) -> list[Value]:
    """The results of the inner loops, and the other values that a later piece uses and cannot compute again."""
    passed: list[Value] = []
    needed: set[Value] = set()
    for piece in reversed(_pieces(body)):
        for op in reversed(piece):
            if _is_index(op):
                needed.update(op.operands if op.results[0] in needed else ())
            else:
                passed += (value for value in op.results if value in needed or isinstance(op, Parallel))
        needed |= _uses(piece)
    return passed


class _Fission(Rewriter):
    def __init__(self, axes: Mapping[Parallel, int], rows: Container[Op], report: Report) -> None:
        """`axes` has the outer axis that should get the lanes, and `rows` the loops around one reduction."""
        super().__init__()
        self.axes, self.rows, self.report = axes, rows, report
        self.versions: list[Region] = []

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if not isinstance(op, Parallel) or not (op in self.axes or op in self.rows):
            return self.copy(op, operands)
        loop = op.on([limited(self.b, bound) for bound in operands])
        if op not in self.axes:
            return self.by_number_of_rows(loop)
        self.report.add(op.site, "cut at the loops inside, which go across the rows of memory, so that it gets lanes")
        is_filled = reduce(ops.and_, map(ops.lt, loop.starts, loop.stops))
        return self.b.when(is_filled, _Chunks(self, loop, self.axes[op]).run)

    def by_number_of_rows(self, loop: Parallel) -> Sequence[Value]:
        """The joint loop if there are fewer rows than the work has tasks, and else the nest as it is."""
        b, rows, (inner,) = self.b, self.cells(loop), loop.body.find(Parallel)
        length = self.cells(inner.on([self.new[bound] for bound in inner.operands]))
        work = saturated_product(b, [rows, length, cost.size(inner.body)]) // _LANES
        (tasks,) = b.emit("share", [work], [Type(INT64)], most=Cpu.rows_a_thread)
        self.versions.append(joint := b.nest("branch", (), _Chunks(self, loop, 0).run))
        nested = b.nest("branch", (), partial(self.copy, loop, loop.operands))
        return b.emit("if", [(rows > 0) & (rows < tasks)], (), [joint, nested], likely=False)

    def cells(self, loop: Parallel) -> Value:
        return saturated_product(self.b, list(map(ops.sub, loop.stops, loop.starts)))


class _Chunks:
    def __init__(self, rewriter: _Fission, loop: Parallel, axis: int) -> None:
        self.rewriter, self.b, self.body = rewriter, rewriter.b, loop.body
        self.starts, self.stops = loop.starts, loop.stops
        self.order = [axis, *(other for other in reversed(range(loop.rank)) if other != axis)]
        self.passed = _passed(self.body)
        self.views: dict[Value, Buffer] = {}

    def run(self) -> None:
        b, rank = self.b, len(self.starts)
        most = max(Cpu.fission_bytes // max(sum(value.dtype.itemsize for value in self.passed), 8), 64)
        sides, strides, cells = [b.value(1)] * rank, [b.value(1)] * rank, b.value(1)
        for axis in self.order:
            count = b.assume(self.stops[axis] - self.starts[axis], 1, 2**62)
            sides[axis], strides[axis] = b.assume(ops.minimum(count, most // cells), 1, most), cells
            cells = b.assume(cells * sides[axis], 1, most)
        *offsets, size = accumulate(((cells * v.dtype.itemsize + 63) // 64 * 64 for v in self.passed), initial=0)

        def chunks(room: Buffer, corner: list[Value]) -> Sequence[Value]:
            if (axis := len(corner)) < rank:
                start, side = self.starts[axis], sides[axis]
                count = (self.stops[axis] - start - 1) // side + 1
                return b.count(0, count, (), lambda number: chunks(room, [*corner, start + number * side]))
            for value, offset in zip(self.passed, offsets, strict=True):
                self.views[value] = view(b, cut_out(b, room, offset), value.dtype, strides)
            stops = [ops.minimum(at + side, stop) for at, side, stop in zip(corner, sides, self.stops, strict=True)]
            for piece in _pieces(self.body):
                self.piece(piece, corner, stops)
            return ()

        allocate(b, size, partial(chunks, corner=[]))

    def piece(self, piece: Sequence[Op], starts: Sequence[Value], stops: Sequence[Value]) -> None:
        b, new, first = self.b, self.rewriter.new, piece[0]
        attrs: dict[str, Any] = {"vectorised": not any(value.shape for value in _uses(piece))}
        corner = starts
        run: Body = partial(self.between, piece, corner)
        if isinstance(first, Parallel):
            bounds, rank = [new[bound] for bound in first.operands], len(first.body.args)
            starts, stops = [*starts, *bounds[:rank]], [*stops, *bounds[rank:]]
            run, attrs = partial(self.inside, first, corner), {**first.attrs, "field": None}
            attrs["kept"] = len(corner) if first.results else 0
        b.site = first.site
        outputs = (self.views[result] for result in first.results if isinstance(first, Parallel))
        b.parallel(starts, stops, run, *outputs, **attrs)

    def between(self, piece: Sequence[Op], corner: Sequence[Value], *index: Value) -> None:
        place = self.restore(piece, corner, index)
        self.rewriter.rewrite_all(piece)
        for value in self.passed:
            if value.op in piece:
                store(self.b, self.views[value], place, self.rewriter.new[value])

    def inside(self, loop: Op, corner: Sequence[Value], *index: Value) -> list[Value]:
        self.restore([loop], corner, index[: len(corner)])
        return self.rewriter.inline(loop.body, *index[len(corner) :])

    def restore(self, piece: Sequence[Op], corner: Sequence[Value], index: Sequence[Value]) -> list[Value]:
        """Make again what a piece uses of the earlier ones, and give the iteration's place in the chunk."""
        place = [at - start for at, start in zip(index, corner, strict=True)]
        self.rewriter.new.update(zip(self.body.args, index, strict=True))
        earlier = self.body.ops[: self.body.ops.index(piece[0])]
        needed = _uses(piece)
        for op in reversed(earlier):
            needed.update(op.operands if _is_index(op) and op.results[0] in needed else ())
        for op in earlier:
            if not _is_index(op):
                used = (value for value in op.results if value in needed)
                self.rewriter.new.update((value, load(self.b, self.views[value], place)) for value in used)
            elif op.results[0] in needed:
                self.rewriter.rewrite_all([op])
        return place
