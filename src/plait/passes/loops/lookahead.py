"""Prefetch along strided fields, where a walk leaves memory idle or jumps in it."""

from collections.abc import Container, Mapping, Sequence

from plait import ops
from plait.ir import FieldParam, Op, Value
from plait.ops import Vector
from plait.passes.core.folder import Folder
from plait.passes.core.views import is_placed_late
from plait.passes.loops.streams import CACHE_LINE, element_number
from plait.passes.memory.addressing import stride_of
from plait.passes.memory.overlap import is_strided
from plait.passes.planning.plan import Walk

_NEAREST, _FARTHEST = 2**9, 2**16
"""The bytes by which a prefetch along a row may be ahead."""


def look_ahead(b: Folder, loop: Op, corner: Sequence[Value], outside: Mapping[Value, Value]) -> None:
    """For a group of `subtrees`, in the fields that every iteration touches and that are contiguous in the lanes."""
    walk: Walk = loop.attrs["walk"]
    body = loop.regions[0]
    own = dict(zip(body.args, corner, strict=True))
    accesses = dict.fromkeys((op.attrs["field"], op.operands[2:]) for op in body.ops if op.name in ("load", "store"))
    for field, old in accesses:
        if (
            not old
            or is_placed_late(field)
            or not is_strided(field)
            or not all(at in own or at in outside for at in old)
        ):
            continue
        fastest, size = field.type.block.digits[0], field.type.dtype.itemsize
        if old[fastest.axis] is body.args[walk.lanes[0].axis] and (fastest.stride, field.type.unit) == (1, size):
            first = element_number(b, field, [own[at] if at in own else outside[at] for at in old])
            for distance in _distances(b, field, walk, [at is body.args[-1] for at in old]):
                b.emit("prefetch", [distance, first], unit=size)


def look_rows_ahead(b: Folder, loop: Op, corner: Sequence[Value], streamed: Container[FieldParam]) -> None:
    """For a stencil in a band: two rows on, in the one plane of each field that is not yet in the cache."""
    body, (_, across, through) = loop.regions[0], loop.attrs["walk"].order
    planes: dict[FieldParam, int] = {}
    for op in body.walk():
        field = op.attrs["field"] if op.name in ("load", "store") else None
        if (
            field
            and is_strided(field)
            and not is_placed_late(field)
            and field.type.rank == len(corner)
            and field not in streamed
        ):
            shift = _shift(op.operands[2 + through], body.args[through])
            planes[field] = max(planes.get(field, 0), shift)
    for field, shift in planes.items():
        index = list(corner)
        index[through] += shift
        index[across] += 2
        b.emit("prefetch", [0, element_number(b, field, index)], unit=field.type.unit)


def _shift(index: Value, arg: Value) -> int:
    """The constant that an index adds to a loop's, or 0."""
    terms = index.op.operands if index.op and index.op.name == "add" and arg in index.op.operands else ()
    return sum(int(term.constant) for term in terms if term.constant is not None)


def _distances(b: Folder, field: FieldParam, walk: Walk, is_last: Sequence[bool]) -> list[Vector]:
    """In bytes: the same columns in the rows that follow, or a stretch further on if rows are very short or long."""
    digits, size, (visits,) = field.type.block.digits, field.type.dtype.itemsize, walk.unrolled
    if walk.lanes[0].axis != visits.axis:
        rows = [stride_of(b, field, digit) * size for digit in digits if is_last[digit.axis]]
        return [(visits.size + k) * row for row in rows[:1] for k in range(visits.size)]
    row = stride_of(b, field, digits[1]) * size if len(digits) > 1 else b.value(0)
    ahead = ops.select((row > _NEAREST) & (row <= _FARTHEST), row, _NEAREST)
    return [ahead + line for line in range(0, visits.size * walk.width * size, CACHE_LINE)]
