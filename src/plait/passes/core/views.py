"""Scratch memory seen as a field, so that accesses to it are planned and lowered like any other."""

from collections.abc import Sequence
from itertools import count
from typing import Any

from plait import ops
from plait._lightclass import lightclass
from plait.ir import FieldParam, Function, Type, Value
from plait.ops import DType, Vector
from plait.passes.core.folder import Folder
from plait.storage import FieldType
from plait.storage.fieldtype import Digit, Stage


@lightclass(kw_only=True)
class Copy(FieldParam):
    """Has the bounds, the strides and the errors of the field at its position, but its data is where a view is."""

    view: FieldParam


class Views:
    """Makes new views in a function. Their positions are negative."""

    def __init__(self, b: Folder, function: Function) -> None:
        self.b = b
        taken = (op.attrs["field"].position for op in function.body.walk() if op.name == "bind")
        self._positions = count(min(taken, default=0) - 1, -1)

    def bind(self, name: str, dtype: DType, address: Value, strides: Sequence[Vector]) -> FieldParam:
        """A view that is valid for the rest of the open region. It has no bounds: accesses must be marked proved."""
        rank = len(strides)
        order = sorted(range(rank), key=lambda axis: (self.b.facts.number(self.b.value(strides[axis])) != 1, -axis))
        block = Stage(tuple(Digit(axis, 1, None, None) for axis in order), None)
        type = FieldType(dtype, rank, (2**31 - 1,) * rank, (0,) * rank, block, dtype.itemsize)
        view = FieldParam(next(self._positions), name, type)
        self.b.emit("bind", [address, *strides], field=view)
        return view


def load(b: Folder, field: FieldParam, index: Sequence[Vector]) -> Value:
    """Read an element that is known to be inside."""
    dtype = field.type.dtype
    return b.emit("load", [True, dtype.type(0), *index], [Type(dtype)], **_proved(field))[0]


def store(b: Folder, field: FieldParam, index: Sequence[Vector], value: Value) -> None:
    operands = [ops.broadcast(operand, value.shape) for operand in b.values([True, value, *index])]
    b.emit("store", operands, **_proved(field))


def _proved(field: FieldParam) -> dict[str, Any]:
    return {
        "field": field,
        "name": field.name,
        "clip": False,
        "tile": False,
        "proved": frozenset(range(field.type.rank)),
    }


def is_view(field: FieldParam) -> bool:
    return field.position < 0


def is_placed_late(field: FieldParam) -> bool:
    """Whether a field's address comes from a `bind`, and so is not known before accesses are lowered."""
    return is_view(field) or isinstance(field, Copy)
