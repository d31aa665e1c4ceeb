"""Run loops that scatter on many threads, without atomics and with the same bits on any number of them.

Such a loop becomes a loop over chunks, each of which runs a `portion` of the original in order. Either the chunks
differ in an index that all updates of a field have to themselves, as `i` in `y[i] += a[i, j]`, or each has private
copies of the targets. Where the targets are too large to copy, or overlap what else the loop uses, there is one chunk.

Assumes planned loops. Guarantees that no two iterations of an outermost loop scatter into one cell, and leaves the
loops that merge copies without a plan.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from plait import ops
from plait.ir import FieldParam, Function, Op, Type, Value, types_of
from plait.ir.machine import ACCESSES
from plait.ops import INT64, Vector
from plait.passes.core.options import Report
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.scratch import with_scratch
from plait.passes.core.views import Views, is_view
from plait.passes.memory.addressing import block_shape
from plait.passes.memory.overlap import are_apart, span_of
from plait.passes.memory.trees import Tree
from plait.passes.planning.plan import Walk, sparse_field
from plait.passes.planning.tasks import saturated_product, work_of
from plait.passes.reductions.copies import Copies, copies_of, is_copyable
from plait.storage.fieldtype import SHORT

SCRATCH_BYTES = 15 * 10**6
"""The most that the copies of one loop take together, unless a twelfth of its other fields is more."""

_CHUNK_WORK = 2**15
_MOST_CHUNKS = 128
_MUCH = 2**45
_LANE_UPDATE = 3
"""The operations that it takes to update one cell."""
_BYTES_AN_OPERATION = 4
"""What it costs to clear and merge a copy."""


def divide_scatters(function: Function, report: Report) -> Function:
    return _Divider(function, report).run(function) if any(map(_is_shared, function.body.walk())) else function


def _is_shared(op: Op) -> bool:
    """Whether this is a scatter that may meet one from another iteration of the outermost loop."""
    return op.name == "scatter" and not op.attrs["within"]


class _Divider(Rewriter):
    def __init__(self, function: Function, report: Report) -> None:
        super().__init__()
        self.report, self.views = report, Views(self.b, function)
        self.is_inside = False
        self.stand_ins: Mapping[int, Sequence[FieldParam]] = {}
        """For a field's position, its copy in the open chunk and then, if it is sparse, the marks."""

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if _is_shared(op) and op.attrs["field"].position in self.stand_ins:
            copy, *marks = self.stand_ins[op.attrs["field"].position]
            self.copy(op, operands, field=copy)
            for field in marks:
                true = self.b.value(ops.broadcast(self.b.value(True), operands[0].shape))
                self.copy(op, [operands[0], true, *operands[2:]], field=field, reducer="or")
            return []
        if op.name != "parallel" or self.is_inside or not any(map(_is_shared, op.regions[0].walk())):
            return self.copy(op, operands)
        self.is_inside = True
        results = _Loop(self, op, operands).run()
        self.is_inside = False
        return results


class _Loop:
    def __init__(self, divider: _Divider, op: Op, bounds: list[Value]) -> None:
        self.divider, self.b, self.op, self.bounds = divider, divider.b, op, bounds
        self.walk: Walk = op.attrs["walk"]
        self.rank = len(self.walk.order)
        self.accesses = [inner for inner in op.regions[0].walk() if inner.name in ACCESSES]
        self.scatters = list(filter(_is_shared, self.accesses))
        self.targets = _fields(self.scatters)
        self.dense = [target for target in self.targets if not target.type.sparse]
        self.others = _fields([access for access in self.accesses if not _is_shared(access)])

    def run(self) -> Sequence[Value]:
        if axes := self.owned_axes():
            self.remark(f"each thread has its own cells, along axis {' and '.join(map(str, axes))} of the loop")
            is_apart = are_apart(self.b, self.dense, self.targets + self.others)
            return self.chunked(ops.select(is_apart, self.share(8), 1), axes)
        if not all(is_copyable(target, SCRATCH_BYTES // 2) for target in self.targets) or self.grows_own_tree():
            self.remark("on one thread, as the target is not one that can be copied for each")
            return self.serially()
        self.remark("into a private copy for each chunk of iterations, unless the target is too large for that")
        reducers = {scatter.attrs["field"].position: scatter.attrs["reducer"] for scatter in self.scatters}
        copies = [copies_of(self.b, self.divider.views, target, reducers[target.position]) for target in self.targets]
        chunks = self.count_chunks(copies)
        if len(self.dense) < len(self.targets):
            return self.b.when(chunks > 1, partial(self.privately, copies, chunks), self.serially)
        return self.privately(copies, chunks)

    def remark(self, how: str) -> None:
        self.divider.report.add(self.scatters[0].site, f"scatter: {how}")

    # What the loop allows

    def owned_axes(self) -> tuple[int, ...]:
        """The long axes of the loop, its fastest apart, along which no two iterations update the same cell."""
        if sparse_field(self.op) or len(self.dense) < len(self.targets):
            return ()
        trips = [self.b.trips(self.bounds[axis], self.bounds[self.rank + axis]) for axis in range(self.rank)]
        long = [axis for axis in self.walk.order if (trips[axis] or SHORT + 1) > SHORT]
        return tuple(axis for axis in long[1:] if all(self.is_owned(axis, target) for target in self.targets))

    def is_owned(self, axis: int, target: FieldParam) -> bool:
        indices = [scatter.operands[2:] for scatter in self.scatters if scatter.attrs["field"] == target]
        own = self.op.regions[0].args[axis]
        is_same = (all(index[k] is indices[0][k] for index in indices) for k in range(target.type.rank))
        return target.type.boundary != "wrap" and any(
            same and self.is_shift_of(coordinate, own) for same, coordinate in zip(is_same, indices[0], strict=True)
        )

    def is_shift_of(self, coordinate: Value, index: Value) -> bool:
        """Whether an old value is a loop's index plus something that the loop does not change."""
        if coordinate is index or coordinate.op is None or coordinate.op.name not in ("add", "sub"):
            return coordinate is index
        pairs = coordinate.op.operands, coordinate.op.operands[::-1]
        return any(self.is_shift_of(moving, index) and fixed in self.divider.new for moving, fixed in pairs)

    def grows_own_tree(self) -> bool:
        """Whether one chunk could change the list of blocks before another has read it."""
        field = sparse_field(self.op)
        writes = (op for op in self.accesses if op.name != "load" and not _is_shared(op) and not op.attrs.get("active"))
        return field is not None and any(op.attrs["field"].tree == field.tree for op in writes)

    # How many chunks

    def work(self) -> Value:
        b, field = self.b, sparse_field(self.op)
        cells: list[Vector] = [self.bounds[self.rank + axis] - self.bounds[axis] for axis in range(self.rank)]
        if field:
            tree = Tree(b, field)
            tree.refresh_list()
            cells = [*block_shape(field.type), *tree.with_list(lambda _, count: [count], private=False)]
        group = work_of(b, self.op.regions[0], self.divider.new) + len(self.scatters) * self.walk.width * _LANE_UPDATE
        return saturated_product(b, [group, saturated_product(b, cells, _MUCH) // self.walk.width], _MUCH)

    def share(self, most: int) -> Value:
        return self.b.emit("share", [self.work()], [Type(INT64)], most=most)[0]

    def budget(self) -> Value:
        spans = (span_of(self.b, field) for field in self.others if not field.type.sparse)
        result: Value = ops.maximum(sum(((high - low) // 12 for low, high in spans), self.b.value(0)), SCRATCH_BYTES)
        return result

    def count_chunks(self, copies: Sequence[Copies]) -> Value:
        """With the square root of work over cost, a chunk takes about as long as all the copies do.

        Floats are added in an order that shows, so their count may not depend on the threads.
        """
        work, size = self.work(), ops.maximum(sum(copy.size for copy in copies), 1)
        ratio = ops.maximum(work // (size // _BYTES_AN_OPERATION + 1), 1)
        most = ops.minimum(ops.minimum(1 << (63 - ops.clz(ratio)) // 2, work // _CHUNK_WORK), _MOST_CHUNKS)
        if all(ops.kind(target.type.dtype) != "f" for target in self.targets):
            most = ops.minimum(most, self.share(4))
        is_direct = all(copy.is_direct for copy in copies)
        most = ops.maximum(ops.minimum(most, self.budget() // size + is_direct), 1)
        chunks = ops.select(are_apart(self.b, self.dense, self.others), 1 << (63 - ops.clz(most)), 1)
        return self.b.assume(chunks, 1, _MOST_CHUNKS)

    # The replacements

    def serially(self) -> Sequence[Value]:
        return self.over_chunks(self.b.value(1), lambda _: self.divider.copy(self.op, self.bounds))

    def chunked(
        self, chunks: Value, axes: Sequence[int], prepare: Callable[[Value], object] = lambda _: None
    ) -> Sequence[Value]:
        def chunk(number: Value) -> Sequence[Value]:
            prepare(number)
            self.b.emit("portion", [number, chunks], axes=tuple(axes))
            return self.divider.copy(self.op, self.bounds)

        return self.over_chunks(chunks, chunk)

    def over_chunks(self, chunks: Value, body: Callable[[Value], Sequence[Value]]) -> Sequence[Value]:
        b = self.b
        region = b.nest("loop", [Type(INT64)], body, [b.counter(b.value(0), chunks)])
        attrs = {"field": None, "reducers": self.op.attrs["reducers"], "vectorised": False}
        return b.emit("parallel", [0, chunks], types_of(self.op.results), [region], walk=Walk((0,), (None,)), **attrs)

    def privately(self, copies: Sequence[Copies], chunks: Value) -> Sequence[Value]:
        starts = [self.b.value(0)]
        for copy in copies:
            starts.append(starts[-1] + copy.size * (chunks - copy.is_direct))

        def run(scratch: Value) -> Sequence[Value]:
            placed = [(copy, scratch + start) for copy, start in zip(copies, starts, strict=False)]

            def prepare(number: Value) -> None:
                self.divider.stand_ins = {copy.field.position: copy.open(room, number) for copy, room in placed}

            results = self.chunked(chunks, range(self.rank), prepare)
            self.divider.stand_ins = {}
            for copy, room in placed:
                self.b.when(chunks > 1, partial(copy.merge, room, chunks))
            return results

        return with_scratch(self.b, starts[-1], run)


def _fields(accesses: Sequence[Op]) -> list[FieldParam]:
    fields = (access.attrs["field"] for access in accesses)
    return list({field.position: field for field in fields if not is_view(field)}.values())
