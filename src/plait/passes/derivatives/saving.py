"""Save what the iterations of a parallel loop read, if it is overwritten before they are reversed.

What an iteration reads once goes into a *cache*, with a cell for each iteration; of several such values, the fewest
that the reverse needs. For what it reads in an inner loop, or shares with others, the array gets a *snapshot*.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from plait import ops
from plait.analysis.cuts import smallest_cut
from plait.analysis.divergence import varying_values
from plait.ir import Buffer, Op, Region, Type, Value, types_of
from plait.ir.arrays import make, number_of, packed_strides, strided_type
from plait.ir.operations import Access, Atomic, Load, Parallel
from plait.ops import Vector
from plait.passes.core.prune import prune
from plait.passes.derivatives import mirrors
from plait.passes.derivatives.context import Context, refuse
from plait.passes.derivatives.editing import (
    Copier,
    aliases_in,
    drop_checks,
    homes_in,
    in_inner_loops,
    inserting,
    needed_in,
    outer_values,
    substitute,
    used_values,
)
from plait.passes.derivatives.mirrors import Cells
from plait.passes.derivatives.shadows import passed_on
from plait.passes.derivatives.sweep import Sweep
from plait.passes.derivatives.tapes import Columns
from plait.passes.memory.overlap import span_of
from plait.storage.fieldtype import CACHE_LINE


class Cache:
    """New arrays with room for some values for each iteration of a loop. One that `is_open` reads as 0 beyond."""

    def __init__(self, context: Context, loop: Parallel, types: Sequence[Type], *, is_open: bool = False) -> None:
        b, self.context, self.loop, self.columns = context.b, context, loop, Columns(types)
        if loop.sparse:
            self.extents, order = [context.numbering(loop.sparse)[1]], [0]
        else:
            self.extents = [ops.maximum(stop - start, 0) for start, stop in zip(loop.starts, loop.stops, strict=True)]
            order = _storage_order(loop)
        self.is_open, self.arrays, order = is_open, {}, [*(axis + 1 for axis in order), 0]
        for dtype, width in self.columns.widths.items():
            extents: list[Vector] = [width, *self.extents]
            if width > 1 and not is_open:  # so that the planes lie in different sets of the processor's cache
                extents[order[-2]] += CACHE_LINE // dtype.itemsize if len(order) == 2 else 1
            strides = packed_strides(extents, order)
            type = strided_type(dtype, [*map(number_of, extents)], [*map(number_of, strides)], order)
            type = replace(type, boundary="constant" if is_open else "error")
            self.arrays[dtype] = make(b, "allocate", (), type, [extents, [0] * len(extents), strides], "saved values")

    def position(self, at: Sequence[Vector]) -> list[Vector]:
        if self.loop.sparse:
            return [Cells.inside(self.context.numbering(self.loop.sparse)[0], at).load(self.context.b)]
        return [index - start for index, start in zip(at, self.loop.starts, strict=True)]

    def number(self, at: Sequence[Vector]) -> Vector:
        """Of an iteration, in row-major order."""
        first, *others = self.position(at)
        return reduce(lambda total, axis: total * axis[1] + axis[0], zip(others, self.extents[1:], strict=True), first)

    def cells(self, slot: int, position: Sequence[Vector], *, is_inside: bool = True) -> Cells:
        dtype, columns = self.columns.places[slot]
        cells = Cells.inside(self.arrays[dtype], [columns, *position])
        return cells if is_inside else cells._replace(proved=frozenset({0}))


def _storage_order(loop: Parallel) -> list[int]:
    """The loop's axes, the fastest first, as the first array that has as many would have them."""
    arrays = [loop.field] if loop.field else [op.buffer for op in loop.body.find(Access)]
    digits = next((x.type.block.digits for x in arrays if x.type.ndim == loop.rank and x.type.is_strided), ())
    return [digit.axis for digit in digits if digit.axis < loop.rank] or [*range(loop.rank)][::-1]


class Saver:
    def __init__(self, sweep: Sweep, loop: Parallel, body: Region, copier: Copier) -> None:
        """`body` is the copy of the loop's that the reverse iteration starts with."""
        self.sweep, self.context, self.b, self.loop = sweep, sweep.context, sweep.b, loop
        self.originals = {new: old for old, new in copier.values.items()}
        aliases, repeated = aliases_in(body), in_inner_loops(body)
        changing = set(overwritten(sweep, loop, body))
        moving = [varying_values(body, [counter]) for counter in body.args]

        def is_own(op: Access) -> bool:
            return isinstance(op, Atomic) or all(not values.isdisjoint(op.index) for values in moving)

        reads = [op for op in body.find(Load, Atomic) if not changing.isdisjoint(aliases.origins(op.buffer))]
        self.cached: set[Op] = {op for op in reads if op not in repeated and is_own(op)}
        self.racing = {op.buffer for op in body.find(Atomic)} & changing

    def finish(self, reverse: Region) -> None:
        """Cut the reverse iteration down to what it needs, and have the forward sweep save that."""
        context, read = self.context, [op.results[0] for op in reverse.walk() if op in self.cached]
        _detach(reverse, read)

        def is_wanted(op: Op) -> bool:
            return op in context.checks or (isinstance(op, Access) and context.is_shadow(op.buffer))

        prune(reverse, needed_in(reverse, is_wanted))
        drop_checks(op for op in reverse.find(Access) if not context.is_shadow(op.buffer))
        for op in reverse.find(Access):
            if op.buffer in self.racing:
                hint = "Store what it gives in an array, and use that in a loop of its own."
                refuse(
                    f"cannot differentiate an inner loop that uses `{op.label}` while atomics change it", op.site, hint
                )
        if values := self._fewest(reverse, read):
            self._cache(reverse, values)
        take_snapshots(self.sweep, self.loop, reverse)

    def _fewest(self, reverse: Region, read: Sequence[Value]) -> list[Value]:
        """The values to cache: those that were read, or what is computed from them if that is less."""
        derived, computing = set(read), set[Op]()
        for op in reverse.ops:
            if op.is_pure and op.results[0] in self.originals and not derived.isdisjoint(op.operands):
                derived.update(op.results)
                computing.add(op)
        used = used_values(Region((), [op for op in reverse.ops if op not in computing], reverse.results))
        values = smallest_cut(
            filter(derived.__contains__, used), lambda x: x not in derived, computing.__contains__
        ).values
        return values

    def _cache(self, reverse: Region, values: Sequence[Value]) -> None:
        b, loop = self.b, self.loop
        with self.sweep.beside(loop):
            cache = Cache(self.context, loop, types_of(values))
        homes = homes_in(loop.body)
        with inserting(b, loop.body, 0):
            position = cache.position(loop.body.args)
        for slot, original in enumerate(map(self.originals.__getitem__, values)):
            assert original.op
            with b.inside(homes[original.op][0]):
                cache.cells(slot, position).store(b, original, is_saving=True)
        with inserting(b, reverse, 0):
            position = cache.position(reverse.args)
            loaded = {value: cache.cells(slot, position).load(b) for slot, value in enumerate(values)}
        substitute(reverse, loaded)
        prune(reverse)


def _detach(region: Region, values: Sequence[Value]) -> None:
    """Remove the operations that give these, which so become placeholders."""
    gone = {value.op for value in values}
    for each in region.all_regions():
        each.ops = [op for op in each.ops if op not in gone]
    for value in values:
        value.op = None


def overwritten(sweep: Sweep, op: Op, region: Region) -> list[Buffer]:
    """The arrays that a region takes from outside, and that may change once an operation has begun."""
    return [x for x in outer_values(region) if isinstance(x, Buffer) and sweep.hazards.is_overwritten(x, op)]


def take_snapshots(sweep: Sweep, op: Op, reverse: Region) -> None:
    """Let what is to run in reverse find the arrays as they were before a forward operation."""
    context, own, whole = sweep.context, reverse.own_values(), passed_on(reverse)
    for array in overwritten(sweep, op, reverse):
        accesses = [each for each in reverse.find(Access) if each.buffer is array]
        if not (accesses or array in whole):
            continue
        with sweep.beside(op):
            _check_apart(sweep, op, array)
            if array in whole:
                copy = mirrors.congruent(context, array, "a snapshot")
            else:
                copy = mirrors.mirror(context, array, "a snapshot", mirrors.window_for(sweep.b, accesses, own))
            mirrors.copy_into(context, copy, array)
        if array in whole:
            substitute(reverse, {array: copy})
        for each in () if array in whole else accesses:
            _redirect(context, reverse, each, copy)


def _check_apart(sweep: Sweep, op: Op, array: Buffer) -> None:
    """What an iteration writes under one name, it would not find in the snapshot of another."""
    own, family = op.body.own_values(), sweep.context.family
    written = dict.fromkeys(each.buffer for each in op.body.find(Access) if each.writes and each.buffer not in own)
    for other in (x for x in written if x is not array and family(x) == family(array)):
        (low, high), (start, stop) = (span_of(sweep.b, each) for each in (array, other))
        sweep.b.check((high <= start) | (stop <= low), _overlap)


def _overlap() -> Exception:
    return ValueError("cannot differentiate this loop, since it writes an array that it also reads under another name")


def _redirect(context: Context, reverse: Region, op: Access, copy: Buffer) -> None:
    """The cells of a sparse field that are not active never change."""
    if not op.buffer.type.sparse:
        op.operands = (copy, *op.operands[1:])
        return
    b, (region, _) = context.b, homes_in(reverse)[op]
    with inserting(b, region, region.ops.index(op), replaced=1):
        cells = mirrors.locate(context, op.buffer, copy, Cells(op.buffer, op.mask, op.index, op.proved), clip=op.clip)
        if isinstance(op, Load):
            fill = b.emit("load", op.operands, types_of(op.results), **op.attrs)[0]
            op.operands = cells.operands(b, fill)
        else:
            op.operands = cells.operands(b, op.value)
        op.set_attributes({**op.attrs, "clip": False, "proved": cells.proved})
        b.append(op)
