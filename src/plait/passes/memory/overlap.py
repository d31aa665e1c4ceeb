"""Run-time tests on where dense fields lie, for passes that reorder accesses."""

from collections.abc import Iterable
from functools import reduce
from itertools import takewhile
from math import prod

from plait import ops
from plait.ir import Buffer, Builder, Region, Value
from plait.ir.operations import Access
from plait.passes.core.buffers import word
from plait.passes.core.folder import Folder
from plait.passes.memory.addressing import bounds_of, stride_of
from plait.passes.routines.spans import Span, are_all_apart, is_apart
from plait.storage.fieldtype import SHORT, Word

_FEW_PAIRS = 32
"""More are compared by a loop, so that the code does not grow with the square of the fields."""


def fields_in(body: Region, *kinds: type[Access]) -> list[Buffer]:
    """The program's fields and arrays that operations of these kinds access."""
    return list(dict.fromkeys(op.buffer for op in body.find(*kinds) if op.buffer.is_array))


def chooses_arrays(body: Region) -> bool:
    """Whether a loop's body comes by an array of its own, of which no test before the loop can tell where it lies."""
    return any(result.is_array for op in body.walk() for result in op.results if isinstance(result, Buffer))


def are_apart(b: Folder, written: Iterable[Buffer], others: Iterable[Buffer], *, may_interleave: bool = False) -> Value:
    """Whether no written field, which must be dense, shares memory with a different one of the others.

    Columns of one array count as sharing it, unless they `may_interleave`, which takes a longer test.
    """
    mine, dense = dict.fromkeys(written), dict.fromkeys(field for field in others if not field.type.sparse)
    pairs = [(field, other) for field in mine for other in dense if other is not field]
    if not pairs:
        return b.value(True)
    # Those that are only written come first, and then those in both lists.
    fields = [*sorted(mine, key=dense.__contains__), *(field for field in dense if field not in mine)]
    combs = {field: _comb_of(b, field) if may_interleave else None for field in fields}
    spans = {field: Span(*span_of(b, field), *b.values(comb or (0, 0))) for field, comb in combs.items()}
    if len(pairs) > _FEW_PAIRS:
        return b.value(are_all_apart(b, [*spans.values()], len(mine), len(fields) - len(dense)))
    return b.value(reduce(ops.and_, (is_apart(b, spans[field], spans[other]) for field, other in pairs)))


def _comb_of(b: Folder, field: Buffer) -> tuple[Value, Value] | None:
    """The width and the period of its `Span`. None unless it may have gaps between its cells or its short rows."""
    type, digits = field.type, field.type.block.digits
    short = [*takewhile(lambda digit: (type.extents[digit.axis] or SHORT + 1) <= SHORT, digits)]
    counts, long = [type.extents[digit.axis] or 1 for digit in short], digits[len(short) :]
    if not field.type.is_strided or not long or (long[0].stride or 0) * type.unit == prod(counts) * type.dtype.itemsize:
        return None
    steps = [ops.absolute(stride_of(b, field, digit)) * type.unit for digit in digits]
    width = sum((step * (count - 1) for step, count in zip(steps, counts, strict=False)), b.value(type.dtype.itemsize))
    period, *slower = steps[len(short) :]
    is_regular = reduce(ops.and_, (ops.eq(step % period, 0) for step in slower), period > 0)
    return width, ops.select(is_regular, period, 0)


def span_of(b: Builder, field: Buffer) -> tuple[Value, Value]:
    """The addresses between which a dense field lies."""
    type, bounds, data = field.type, bounds_of(b, field), word(b, field, Word.DATA)
    if type.block.size is not None:
        return data, data + type.block.size * type.unit
    low = high = data + type.offset * type.unit
    for digit in type.block.digits:
        reach = (bounds[digit.axis][1] - 1) * stride_of(b, field, digit) * type.unit
        low, high = low + ops.minimum(reach, 0), high + ops.maximum(reach, 0)
    return low, high + type.dtype.itemsize
