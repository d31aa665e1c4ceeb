"""Run-time tests on where dense fields lie, for passes that reorder accesses."""

from collections.abc import Iterable
from functools import reduce
from itertools import takewhile
from math import prod
from typing import NamedTuple

from plait import ops
from plait.ir import Buffer, FieldParam, Region, Value
from plait.ir.operations import Access
from plait.passes.core.buffers import word
from plait.passes.core.folder import Folder
from plait.passes.memory.addressing import bounds_of, stride_of
from plait.storage.fieldtype import SHORT, Word


def fields_in(body: Region, *kinds: type[Access]) -> list[Buffer]:
    """The user's fields that operations of these kinds access."""
    return list(dict.fromkeys(op.buffer for op in body.find(*kinds) if isinstance(op.buffer, FieldParam)))


def is_strided(field: Buffer) -> bool:
    type = field.type
    return not type.sparse and not type.swizzle and all(digit.size is None for digit in type.block.digits)


def are_apart(b: Folder, written: Iterable[Buffer], others: Iterable[Buffer], *, may_interleave: bool = False) -> Value:
    """Whether no written field, which must be dense, shares memory with a different one of the others.

    Columns of one array count as sharing it, unless they `may_interleave`, which takes a longer test.
    """
    result, dense = b.value(True), [field for field in others if not field.type.sparse]
    for mine, other in ((mine, other) for mine in written for other in dense if other is not mine):
        (low, high), (other_low, other_high) = span_of(b, mine), span_of(b, other)
        is_apart = (high <= other_low) | (other_high <= low)
        if may_interleave and (first := _comb_of(b, mine)) and (second := _comb_of(b, other)):
            gap = (other_low - low) % first.period
            fits = (first.width <= gap) & (gap + second.width <= first.period)
            is_apart |= first.is_regular & second.is_regular & ops.eq(first.period, second.period) & fits
        result &= is_apart
    return result


class _Comb(NamedTuple):
    """If it `is_regular`, a field lies in the first `width` bytes of each `period`, counted from its lowest."""

    width: Value
    period: Value
    is_regular: Value


def _comb_of(b: Folder, field: Buffer) -> _Comb | None:
    """None unless the field may have gaps between its cells or its short rows."""
    type, digits = field.type, field.type.block.digits
    short = [*takewhile(lambda digit: (type.extents[digit.axis] or SHORT + 1) <= SHORT, digits)]
    counts, long = [type.extents[digit.axis] or 1 for digit in short], digits[len(short) :]
    if not is_strided(field) or not long or (long[0].stride or 0) * type.unit == prod(counts) * type.dtype.itemsize:
        return None
    steps = [ops.absolute(stride_of(b, field, digit)) * type.unit for digit in digits]
    width = sum((step * (count - 1) for step, count in zip(steps, counts, strict=False)), b.value(type.dtype.itemsize))
    period, *slower = steps[len(short) :]
    return _Comb(width, period, reduce(ops.and_, (ops.eq(step % period, 0) for step in slower), period > 0))


def span_of(b: Folder, field: Buffer) -> tuple[Value, Value]:
    """The addresses between which a dense field lies."""
    type, bounds, data = field.type, bounds_of(b, field), word(b, field, Word.DATA)
    if type.block.size is not None:
        return data, data + type.block.size * type.unit
    low = high = data + type.offset * type.unit
    for digit in type.block.digits:
        reach = (bounds[digit.axis][1] - 1) * stride_of(b, field, digit) * type.unit
        low, high = low + ops.minimum(reach, 0), high + ops.maximum(reach, 0)
    return low, high + type.dtype.itemsize
