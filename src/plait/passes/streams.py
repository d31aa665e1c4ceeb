"""Which stores may go around the caches, which spares reading the lines that they overwrite."""

from collections.abc import Container, Sequence

from plait.ir import FieldParam, Op, Region, Value
from plait.ir.machine import ACCESSES, is_proved
from plait.passes.addressing import bounds_of, scattered, word
from plait.passes.folder import Folder
from plait.passes.views import is_view
from plait.storage.fieldtype import Word


def streamable(body: Region, outside: Container[Value]) -> list[Op]:
    """The stores that every iteration makes to a cell of its own, in a field that the loop does not read."""
    accesses = [op for op in body.walk() if op.name in ACCESSES]
    read = {op.attrs["field"].position for op in accesses if op.name != "store"}

    def is_own(index: Sequence[Value]) -> bool:
        return set(body.args) <= set(index) and all(value in body.args or value in outside for value in index)

    return [
        op
        for op in body.ops
        if op.name == "store" and is_proved(op) and is_own(op.operands[2:]) and op.operands[0].constant is not None
        if op.attrs["field"].position not in read and not is_view(op.attrs["field"])
    ]


def bytes_a_cell(body: Region) -> int:
    fields = {op.attrs["field"].position: op.attrs["field"] for op in body.walk() if op.name in ACCESSES}
    return sum(field.type.dtype.itemsize for field in fields.values())


def element_number(b: Folder, field: FieldParam, index: Sequence[Value]) -> Value:
    """The address of an element in its block, in elements. It is garbage for one outside the field."""
    positions = [coordinate - origin for coordinate, (origin, _) in zip(index, bounds_of(b, field), strict=True)]
    number: Value = word(b, field, Word.DATA) // field.type.unit + scattered(b, field, positions)[-1]
    return number
