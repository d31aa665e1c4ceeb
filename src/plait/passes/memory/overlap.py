"""Run-time tests on where dense fields lie, for passes that reorder accesses."""

from collections.abc import Iterable
from functools import reduce

from plait import ops
from plait.ir import FieldParam, Region, Value
from plait.passes.core.folder import Folder
from plait.passes.core.views import is_placed_late
from plait.passes.memory.addressing import bounds_of, stride_of, word
from plait.storage.fieldtype import Word


def fields_in(body: Region, *names: str) -> list[FieldParam]:
    """The user's fields that operations of these names access."""
    found = (op.attrs["field"] for op in body.walk() if op.name in names)
    return list({field.position: field for field in found if not is_placed_late(field)}.values())


def is_strided(field: FieldParam) -> bool:
    type = field.type
    return not type.sparse and not type.swizzle and all(digit.size is None for digit in type.block.digits)


def are_apart(b: Folder, written: Iterable[FieldParam], others: Iterable[FieldParam]) -> Value:
    """Whether no written field, which must be dense, shares memory with a different one of the others."""
    dense = [field for field in others if not field.type.sparse]
    pairs = [(span_of(b, mine), span_of(b, other)) for mine in written for other in dense if other is not mine]
    result: Value = reduce(ops.and_, ((a[1] <= c[0]) | (c[1] <= a[0]) for a, c in pairs), b.value(True))
    return result


def span_of(b: Folder, field: FieldParam) -> tuple[Value, Value]:
    """The addresses between which a dense field lies."""
    type, bounds, data = field.type, bounds_of(b, field), word(b, field, Word.DATA)
    if type.block.size is not None:
        return data, data + type.block.size * type.unit
    low = high = data + type.offset * type.unit
    for digit in type.block.digits:
        reach = (bounds[digit.axis][1] - 1) * stride_of(b, field, digit) * type.unit
        low, high = low + ops.minimum(reach, 0), high + ops.maximum(reach, 0)
    return low, high + type.dtype.itemsize
