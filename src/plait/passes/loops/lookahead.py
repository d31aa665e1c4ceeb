"""Prefetch along strided fields, where a walk leaves memory idle or jumps in it."""

from collections.abc import Mapping, Sequence

from plait import ops
from plait.ir import Buffer, FieldParam, Value
from plait.ir.machine import Planned
from plait.ir.operations import Load, Store
from plait.ir.plan import Plan
from plait.ops import Vector
from plait.passes.core.buffers import word
from plait.passes.core.folder import Folder
from plait.passes.memory.addressing import bounds_of, scattered, stride_of
from plait.passes.memory.overlap import is_strided, span_of
from plait.storage.fieldtype import CACHE_LINE, Word

_NEAREST, _FARTHEST = 2**9, 2**16
"""The bytes by which a prefetch along a row may be ahead."""
_STREAMS, _WINDOW, _CACHED = 4, 2**16, 2**24


def look_ahead(b: Folder, loop: Planned, corner: Sequence[Value], outside: Mapping[Value, Value]) -> None:
    """For a group of `subtrees`, in the fields that every iteration touches and that are contiguous in the lanes."""
    plan: Plan = loop.plan
    body = loop.body
    own = dict(zip(body.args, corner, strict=True))
    accesses = dict.fromkeys((op.buffer, op.index) for op in body.ops if isinstance(op, (Load, Store)))
    for field, old in accesses:
        if (
            not old
            or not isinstance(field, FieldParam)
            or not is_strided(field)
            or not all(at in own or at in outside for at in old)
        ):
            continue
        fastest, size = field.type.block.digits[0], field.type.dtype.itemsize
        if old[fastest.axis] is body.args[plan.lanes[0].axis] and (fastest.stride, field.type.unit) == (1, size):
            first = element_number(b, field, [own[at] if at in own else outside[at] for at in old])
            for distance in _distances(b, field, plan, first, [at is body.args[-1] for at in old]):
                b.emit("prefetch", [distance, first], unit=size)


def _distances(b: Folder, field: Buffer, plan: Plan, first: Value, is_last: Sequence[bool]) -> list[Vector]:
    """In bytes: the same columns in the rows that follow, or a stretch further on if rows are very short or long."""
    digits, size, (visits,) = field.type.block.digits, field.type.dtype.itemsize, plan.unrolled
    if plan.lanes[0].axis != visits.axis:
        rows = [stride_of(b, field, digit) * size for digit in digits if is_last[digit.axis]]
        return [(visits.size + k) * row for row in rows[:1] for k in range(visits.size)]
    row = stride_of(b, field, digits[1]) * size if len(digits) > 1 else b.value(0)
    (low, high), lines = span_of(b, field), visits.size * plan.width * size // CACHE_LINE or 1
    by_rows = (row > _NEAREST) & (row <= _FARTHEST)
    # Memory delivers several streams faster than one. So a long run asks for the next window in that many parts.
    in_parts, within = ~by_rows & (high - low > _CACHED) & (lines % _STREAMS == 0), first * size % _WINDOW
    ahead = ops.select(in_parts, _WINDOW - within + within // _STREAMS, ops.select(by_rows, row, _NEAREST))
    apart = ops.select(in_parts, b.value(_WINDOW // _STREAMS), CACHE_LINE * -(-lines // _STREAMS))
    return [ahead + line % _STREAMS * apart + line // _STREAMS * CACHE_LINE for line in range(lines)]


def element_number(b: Folder, field: Buffer, index: Sequence[Value]) -> Value:
    """The address of an element in its block, in elements. It is garbage for one outside the field."""
    positions = [coordinate - origin for coordinate, (origin, _) in zip(index, bounds_of(b, field), strict=True)]
    number: Value = word(b, field, Word.DATA) // field.type.unit + scattered(b, field, positions)[-1]
    return number
