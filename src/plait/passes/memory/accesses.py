"""Turn accesses in logical coordinates into accesses to memory, with their checks and boundaries.

Assumes vectorised IR. Guarantees that every access is proved in bounds or guarded, and that only accesses to
addresses are left.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import prod

import numpy as np

from plait import ops
from plait.analysis.ranges import limits
from plait.ir import Buffer, FieldParam, Function, Op, Value
from plait.ir.machine import Bundle, Hint, Launch, Scatters, Version
from plait.ir.operations import Access, Atomic, Load, Scatter, Store
from plait.ops import INT32, UINT64, Vector
from plait.passes.core.buffers import stands_for_field
from plait.passes.core.folder import Folder
from plait.passes.core.identities import splat_of
from plait.passes.core.options import Machine, Report
from plait.passes.core.rewrite import Rewriter
from plait.passes.memory.addressing import bounds_of
from plait.passes.memory.arms import Arm, arms_of
from plait.passes.memory.bits import ANY, BitTransfer
from plait.passes.memory.neighbours import Neighbours
from plait.passes.memory.transfer import Transfer
from plait.passes.memory.updates import update
from plait.storage import Field
from plait.storage.indexing import Bounds

_LONGEST_ROW = 16
"""Accesses to the elements of rows up to this long share their loads and stores."""


def lower_accesses(function: Function, machine: Machine, report: Report) -> Function:
    return Lowering(machine, report, function.growing if isinstance(function, Version) else None).run(function)


class Lowering(Rewriter):
    def __init__(self, machine: Machine, report: Report, growing: frozenset[int] | None = None) -> None:
        super().__init__()
        self.machine, self.report = machine, report
        self.growing = growing
        """The trees in which the launch around activates blocks; None outside a launch."""
        self.arms: dict[Op, Arm] = {}

    def rewrite_all(self, ops: Sequence[Op]) -> None:
        """Hold back proved accesses to one row, such as `pos[i, 0]` to `pos[i, 2]`, and make them one wide access."""
        row: list[Access] = []
        self.arms.update(arms_of(ops) if self.machine.has_permutes else ())
        for op in ops:
            is_needed = row and any(operand.op in row for operand in op.operands)
            if row and (is_needed or not (op.is_pure or self.joins(row[0], op))):
                self.access_row(row)
                row = []
            if isinstance(op, (Load, Store)) and op.is_proved and op.mask.shape:
                row.append(op)
            else:
                super().rewrite_all([op])
        if row:
            self.access_row(row)

    def joins(self, first: Access, op: Op) -> bool:
        if not (isinstance(op, Access) and op.name == first.name and op.buffer is first.buffer and op.is_proved):
            return False
        if len(op.operands) != len(first.operands) or op.mask is not first.mask or op.active != first.active:
            return False
        facts, extents = self.b.facts, op.buffer.type.extents
        pairs = zip(first.index, op.index, extents, strict=False)
        forms = [(facts.form(self.new[a]), facts.form(self.new[b]), extent) for a, b, extent in pairs]
        return all(
            a and b and (a == b or (a.is_number and b.is_number and (extent or np.inf) <= _LONGEST_ROW))
            for a, b, extent in forms
        )

    def access_row(self, row: Sequence[Access]) -> None:
        if len(row) == 1:
            super().rewrite_all(row)
            return
        self.b.site = row[0].site
        columns = zip(*([self.new[operand] for operand in op.operands[1:]] for op in row), strict=True)
        operands = [ops.rearrange(lambda *parts: np.concatenate(parts), *column) for column in columns]
        results, lanes = self.access(row[0].on([self.new[row[0].buffer], *operands])), row[0].mask.shape[0]
        for number, op in enumerate(row):
            self.new.update(zip(op.results, (r[number * lanes : (number + 1) * lanes] for r in results), strict=True))

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if isinstance(op, Load) and op in self.arms:
            return [self.from_ends(op.on(operands), *self.arms[op])]
        if isinstance(op, Access):
            return self.access(op.on(operands))
        if isinstance(op, Bundle):
            return self.bundle(op.on(operands))
        if op.name == "any":
            return [self.b.remember((ANY, operands[0]), lambda: self.copy(op, operands)[0])]
        if isinstance(op, Launch):
            self.growing = op.growing
            self.copy(op, operands)
            self.growing = None
            return []
        return self.copy(op, operands)

    def from_ends(self, op: Load, axis: int, before: int, after: int) -> Value:
        ends, lanes = list[Value](), np.arange(op.mask.shape[0])
        for shift in (-before, after):
            index = [at + shift if own == axis else at for own, at in enumerate(op.index)]
            ends += self.access(op.on([*op.operands[:3], *index]))
        return self.b.shuffle(ends, np.where(lanes + before < len(lanes), lanes + before, lanes - after + len(lanes)))

    def access(self, op: Access) -> Sequence[Value]:
        """From here on, operations have their new operands."""
        b, index, mask, bounds = self.b, op.index, op.mask, bounds_of(self.b, op.buffer)
        positions = [at - low if b.facts.number(low) != 0 else at for at, (low, _) in zip(index, bounds, strict=True)]
        doubtful = [axis for axis in range(len(index)) if axis not in op.proved]
        tests = [self.is_all_inside(positions[axis], bounds[axis][1]) for axis in doubtful]
        sure = reduce(ops.and_, tests, b.value(True))
        is_strict = all(op.rule(axis) == "error" for axis in doubtful)
        if is_strict and b.facts.number(mask) == 1:
            self.check(op, sure, mask, index)
            sure = b.value(True)
        # At an edge, what is proved of a loop's iterations says nothing of the lanes that stick out of it.
        quick = partial(self.move, op, positions, mask, safe=not (op.at_edge and op.proved))
        careful = partial(self.guarded, op, positions, doubtful)
        if b.facts.number(sure) is None and not self.is_worth_a_branch(op, positions, doubtful):
            return careful()
        return b.when(sure, quick, careful, likely=True)

    def check(self, op: Access, is_fine: Value, suspects: Value, index: Sequence[Value]) -> None:
        check_bounds(self.b, op.buffer, op.label, [0], is_fine, [suspects, *index])

    def bundle(self, op: Bundle) -> Sequence[Value]:
        b, field, mask = self.b, op.buffer, op.mask
        # The lanes outside the mask go to the field's first corner, around which there is room for a bundle.
        positions = [ops.select(mask, at - low, 0) for at, (low, _) in zip(op.index, bounds_of(b, field), strict=True)]
        fixed = self.growing is not None and field.tree not in self.growing
        may_mask = not isinstance(op, Scatters) and field.type.dtype.itemsize >= self.machine.masked_itemsize
        transfer = Transfer(b, field, positions, mask, self.machine.register_bits, fixed=fixed)
        bundle = Neighbours(transfer, op.shifts, may_mask=may_mask)
        together = f", {count} neighbours at a time" if (count := len(op.shifts)) > 1 else ""
        if isinstance(op, Scatters):
            self.remark(op, lambda: "updated one lane after another" + together)
            bundle.scatter(op.reducer, op.operands[-count:], active=op.active)
            return []
        self.remark(op, lambda: bundle.transfer.describe() + together)
        return bundle.load()

    def is_worth_a_branch(self, op: Access, positions: Sequence[Value], doubtful: Sequence[int]) -> bool:
        """Whether an access is much quicker when it is known that all its lanes are inside."""
        type, forms = op.buffer.type, [self.b.facts.form(position) for position in positions]
        if None in forms:
            return False
        if any(positions[axis].shape and op.rule(axis) in ("clamp", "wrap") for axis in doubtful):
            return True
        # An edge is nearly always partial, but an index that merely could not be proved is nearly always inside.
        return not op.at_edge or (not type.sparse and type.dtype.itemsize < self.machine.masked_itemsize)

    def is_all_inside(self, position: Value, extent: Value) -> Value:
        b = self.b
        if (form := b.facts.form(position)) is None:
            return b.all(_is_inside(b, position, extent))
        return _is_inside(b, b.compute(form.lowest), ops.maximum(extent - form.span, 0))

    def guarded(self, op: Access, positions: list[Value], doubtful: list[int]) -> Sequence[Value]:
        """An access of which some lanes may be outside the field."""
        b, field = self.b, op.buffer
        index, mask, bounds, positions = op.index, op.mask, bounds_of(b, field), list(positions)
        inside = {axis: _is_inside(b, positions[axis], bounds[axis][1]) for axis in doubtful}
        valid, present, row, lanes = b.value(True), b.value(True), b.value(True), mask
        for axis in doubtful:
            (origin, extent), rule = bounds[axis], op.rule(axis)
            if rule == "error":
                valid &= inside[axis]
            elif rule in ("constant", "clip"):
                present &= inside[axis]
                form = b.facts.form(positions[axis]) if mask.shape and not field.type.sparse else None
                if form and not form.steps:
                    row &= _is_inside(b, b.compute(form), extent)
                else:
                    lanes &= inside[axis]
            else:
                valid &= extent > 0
                if rule == "clamp":
                    positions[axis] = ops.minimum(ops.maximum(index[axis], origin), origin + extent - 1) - origin
                else:
                    positions[axis] = self.wrapped(index[axis], origin, extent, inside[axis])
        bad = mask & ~valid
        self.check(op, ~b.any(bad), bad, index)
        # A row that lies outside is skipped: a masked access to unmapped memory takes hundreds of cycles.
        move = partial(self.move, op, positions, lanes, safe=False)
        results = b.when(row, move, lambda: [op.value] * len(op.results))
        if not isinstance(op, Load):
            return results
        outside = op.value if op.clip else _background(field, index[field.type.ndim :])
        return [ops.select(present, results[0], outside)]

    def wrapped(self, coordinate: Value, origin: Value, extent: Value, inside: Value) -> Value:
        def slowly() -> list[Value]:
            position = coordinate % extent - origin % extent
            return [ops.select(position < 0, position + extent, position)]

        form = self.b.facts.form(coordinate)
        if form and not form.steps:
            return slowly()[0]
        return self.b.when(self.b.all(inside), lambda: [coordinate - origin], slowly)[0]

    def move(self, op: Access, positions: list[Value], mask: Value, *, safe: bool) -> list[Value]:
        field, active = op.buffer, op.active
        fixed = self.growing is not None and field.tree not in self.growing
        if field.type.is_bits:
            return BitTransfer(self.b, field, positions, mask, self.machine.register_bits, fixed=fixed).move(op, safe)
        transfer = Transfer(self.b, field, positions, mask, self.machine.register_bits, fixed=fixed)
        if isinstance(op, Hint):
            if transfer.covers and field.type.is_strided:
                transfer.look_ahead([0] * field.type.rank)
            else:
                transfer.prefetch(transfer.offsets(self.b.value(True), activate=False))
            return []
        if isinstance(op, (Scatter, Atomic)):
            self.remark(op, lambda: "updated one lane after another")
            return update(transfer, op)
        self.remark(op, transfer.describe)
        if op.ahead:
            transfer.look_ahead(op.ahead)
        if not isinstance(op, Store):
            return [transfer.read(safe=safe)]
        if op.exclusive and safe and mask.shape and transfer.covers and self.b.facts.number(mask) != 1:
            # Without the fence, LLVM makes this a masked store again, which is many times slower on some CPUs.
            (old,) = self.b.emit("fence", [transfer.read(safe=True)], [op.value.type])
            everything = self.b.value(np.ones(mask.shape, bool))
            blended = op.on([field, everything, ops.select(mask, op.value, old), *op.operands[3:]])
            return self.move(blended, positions, everything, safe=True)
        transfer.write(op.value, active=active, stream=False if op.streams is None else splat_of(op.streams))
        return []

    def remark(self, op: Access | Bundle, describe: Callable[[], str]) -> None:
        site = op.site
        is_hot = self.growing is not None and not self.b.is_cold
        if site and self.report.is_read and is_hot and stands_for_field(op.buffer):
            self.report.add(site, f"{subject_of(op)}: {describe()}")


def subject_of(op: Access | Bundle) -> str:
    """How the report names an access."""
    marked = op.site.text[op.site.start : op.site.end] if op.site else ""
    what = marked if marked.endswith("]") and marked.startswith(op.label) else op.label
    return f"{'read' if op.name.startswith('load') else 'write'} {what}"


def _is_inside(b: Folder, position: Value, extent: Value) -> Value:
    """`0 <= position < extent`, in the fewest and narrowest comparisons. The extent is not negative."""
    form, reach, inside = b.facts.form(position), b.facts.interval(position), None
    if form and position.shape and not form.steps:
        inside = ops.broadcast(_is_inside(b, b.compute(form), extent), position.shape)
    elif form and 0 < form.span < 2**30 and not reach.within(limits(INT32)):
        low, steps = b.compute(form.lowest), np.array(form.steps) - min(form.steps)
        first, stop = (ops.minimum(ops.maximum(end, 0), form.span + 1) for end in (-low, extent - low))
        inside = (first <= steps) & (stop > steps)
    elif not position.shape and reach.low < 0 <= reach.high and b.facts.number(position < extent) is None:
        inside = ops.cast(position, to=UINT64) < ops.cast(extent, to=UINT64)
    return b.value((position >= 0) & (position < extent) if inside is None else inside)


def _background(field: Buffer, within_cell: Sequence[Value]) -> Vector:
    type = field.type
    cell = np.frombuffer(type.background or bytes(prod(type.cell) * type.dtype.itemsize), type.dtype)
    result = cell[0] if cell.size else type.dtype.type(0)
    for at, value in zip(np.ndindex(type.cell), cell, strict=True):
        if value.tobytes() != cell[0].tobytes():
            result = ops.select(reduce(ops.and_, map(ops.eq, within_cell, at)), value, result)
    return result


def check_bounds(
    b: Folder, field: Buffer, label: str, shifts: Sequence[Vector], is_fine: Value, lanes: Sequence[Value]
) -> None:
    """`lanes` are a mask of the suspects, and their index."""
    name, type = label or field.name, field.type
    if isinstance(field.owner, FieldParam):
        b.emit("check", [is_fine, *lanes], field=field.owner, error=partial(_outside_field, name, shifts))
    else:
        bounds = [value for pair in bounds_of(b, field) for value in pair]
        b.check(is_fine, partial(_outside_array, name, shifts, type.ndim, type.rank), *bounds, *lanes)


def _outside_field(name: str, shifts: Sequence[Vector], field: Field, *lanes: Vector) -> Exception:
    return _bad_index(name, shifts, field._bounds, *lanes)


def _outside_array(name: str, shifts: Sequence[Vector], ndim: int, rank: int, *values: Vector) -> Exception:
    axes = [range(low, low + extent) for low, extent in np.reshape(values[: 2 * rank], (rank, 2)).tolist()]
    return _bad_index(name, shifts, Bounds(axes, ndim, "error"), *values[2 * rank :])


def _bad_index(name: str, shifts: Sequence[Vector], bounds: Bounds, suspects: Vector, *index: Vector) -> Exception:
    """The error for the first of the suspect lanes that is outside the bounds, at the first shift that has one."""
    lanes = np.stack([np.ravel(axis) for axis in np.broadcast_arrays(suspects, *index)], axis=1).astype(np.int64)
    candidates = [tuple(at) for shift in shifts for at in (lanes[lanes[:, 0] != 0, 1:] + shift).tolist()]
    outside = (at for at in candidates if any(i not in axis for i, axis in zip(at, bounds.axes, strict=False)))
    return bounds.error(name, next(outside, candidates[0]))
