"""Scratch memory seen as a field, so that accesses to it are planned and lowered like any other."""

from collections.abc import Sequence
from itertools import count

from plait.ir import FieldParam, Value
from plait.ops import DType, Vector
from plait.passes.folder import Folder
from plait.storage import FieldType
from plait.storage.fieldtype import Digit, Stage


class Views:
    """Makes the views of one function. Their positions are negative."""

    def __init__(self, b: Folder) -> None:
        self.b = b
        self._positions = count(-1, -1)

    def bind(self, name: str, dtype: DType, address: Value, strides: Sequence[Vector]) -> FieldParam:
        """A view that is valid for the rest of the open region. It has no bounds: accesses must be marked proved."""
        rank = len(strides)
        block = Stage(tuple(Digit(axis, 1, None, None) for axis in reversed(range(rank))), None)
        type = FieldType(dtype, rank, (2**31 - 1,) * rank, (0,) * rank, block, dtype.itemsize)
        view = FieldParam(next(self._positions), name, type)
        self.b.emit("bind", [address, *strides], field=view)
        return view

    def store(self, view: FieldParam, index: Sequence[Vector], value: Value) -> None:
        proved = frozenset(range(len(index)))
        self.b.emit("store", [True, value, *index], field=view, name=view.name, clip=False, tile=False, proved=proved)


def is_view(field: FieldParam) -> bool:
    return field.position < 0
