"""Which stores may go around the caches, which spares reading the lines that they overwrite."""

from collections.abc import Container, Mapping, Sequence

from plait import ops
from plait.ir import FieldParam, Op, Region, Value
from plait.ir.machine import ACCESSES, is_proved
from plait.passes.core.folder import Folder
from plait.passes.core.views import is_placed_late
from plait.passes.memory.addressing import bounds_of, scattered, word
from plait.passes.planning.tasks import Range, saturated_product
from plait.storage.fieldtype import Digit, Word

CACHE_LINE = 64
_LIGHT = 48


def streamable(body: Region, outside: Container[Value]) -> list[Op]:
    """The stores that every iteration makes to a cell of its own, in a field that the loop does not read."""
    accesses = [op for op in body.walk() if op.name in ACCESSES]
    read = {op.attrs["field"].position for op in accesses if op.name != "store"}

    def is_own(index: Sequence[Value]) -> bool:
        return set(body.args) <= set(index) and all(value in body.args or value in outside for value in index)

    return [
        op
        for op in body.ops
        if op.name == "store" and is_own(op.operands[2:]) and op.operands[0].constant is not None
        if op.attrs["field"].position not in read and not is_placed_late(op.attrs["field"])
    ]


def is_worth_streaming(loop: Op, is_banded: bool) -> bool:
    """Whether a loop over rows is light enough to wait on memory, and its rows are prefetched or may be very long."""
    body = loop.regions[0]
    inner = list(body.walk())
    is_light = len(inner) <= _LIGHT and not any(op.name in ("for", "while") for op in inner)
    return is_light and (is_banded or len(body.args) == 1 or any(op.name == "store" and is_proved(op) for op in inner))


def streamed_rows(
    b: Folder, body: Region, ends: Range, new: Mapping[Value, Value], around: Sequence[Op], least: int
) -> dict[Op, Value]:
    """For the stores of an inner loop that fill a packed row: whether that is whole lines of a large field.

    `new` has the values from outside the loop, and `around` the operations of the outermost one.
    """
    read = {op.attrs["field"].position for op in around if op.name in ACCESSES and op.name != "store"}
    result = {}
    for store in body.ops:
        if store.name != "store" or not is_proved(store) or store.operands[0].constant is None:
            continue
        field, index = store.attrs["field"], store.operands[2:]
        if field.position in read or not _has_packed_rows(field) or not all(value in new for value in index[:-1]):
            continue
        terms = index[-1].op.operands if index[-1].op and index[-1].op.name == "add" else index[-1:]
        if terms.count(body.args[0]) == 1 and all(term in new or term in body.args for term in terms):
            first = sum((new[term] for term in terms if term not in body.args), ends[0])
            start = element_number(b, field, [*(new[value] for value in index[:-1]), first])
            size = saturated_product(b, [extent for _, extent in bounds_of(b, field)]) * bytes_a_cell(body)
            result[store] = ops.eq((start | ends[1] - ends[0]) % (CACHE_LINE // field.type.unit), 0) & (size >= least)
    return result


def _has_packed_rows(field: FieldParam) -> bool:
    type = field.type
    is_packed = type.block.digits[:1] == (Digit(type.rank - 1, 1, None, 1),) and type.unit == type.dtype.itemsize
    return is_packed and not (type.sparse or type.swizzle or is_placed_late(field))


def bytes_a_cell(body: Region) -> int:
    fields = {op.attrs["field"].position: op.attrs["field"] for op in body.walk() if op.name in ACCESSES}
    return sum(field.type.dtype.itemsize for field in fields.values())


def element_number(b: Folder, field: FieldParam, index: Sequence[Value]) -> Value:
    """The address of an element in its block, in elements. It is garbage for one outside the field."""
    positions = [coordinate - origin for coordinate, (origin, _) in zip(index, bounds_of(b, field), strict=True)]
    number: Value = word(b, field, Word.DATA) // field.type.unit + scattered(b, field, positions)[-1]
    return number
