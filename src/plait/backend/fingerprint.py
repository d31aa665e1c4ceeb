"""Split a function of the front end into what decides its code, as bytes, and what only its messages need.

Line numbers and the Python functions that word errors are of the second kind. They appear in the bytes as mere
numbers, so a kernel that has only moved keeps its fingerprint, and what was compiled in one process can be joined to
the messages of another.
"""

import io
import pickle
from typing import Any

import numpy as np

from plait.ir import Buffer, Builder, FieldParam, Function, Region, Site, Value
from plait.ops import CompositeFunction


class Fingerprint:
    def __init__(self, function: Function) -> None:
        self._values: dict[Value, int] = {field: field.position for field in function.fields}
        self._borrowed: dict[Any, int] = {}
        stream = io.BytesIO()
        # A pickle never confuses two values. Without its memo, it does not tell equal ones apart either.
        pickler = pickle.Pickler(stream)
        pickler.fast = True
        fields = [(field.name, field.type, field.tree) for field in function.fields]
        pickler.dump((fields, function.fastmath, function.is_disjoint, self._region(function.body)))
        self.bytes = stream.getvalue()

    def dumps(self, value: Any) -> bytes:
        """Pickle something that may refer to the function's sites and Python functions."""
        stream = io.BytesIO()
        _Lender(stream, self._borrowed).dump(value)
        return stream.getvalue()

    def loads(self, data: bytes) -> Any:
        """Unpickle what `dumps` gave for a function with the same bytes, to refer to this function instead."""
        return _Borrower(io.BytesIO(data), list(self._borrowed)).load()

    def _region(self, region: Region) -> list[Any]:
        listed: list[Any] = [self._define(region.args)]
        for op in region.ops:
            operands = [self._values[operand] for operand in op.operands]
            attrs = [(name, self._plain(name, value)) for name, value in op.attrs.items()]
            regions = [self._region(inner) for inner in op.regions]
            listed.append((op.name, operands, attrs, regions, self._borrow(op.site), self._define(op.results)))
        return [*listed, [self._values[result] for result in region.results]]

    def _define(self, values: tuple[Value, ...]) -> list[Any]:
        for value in values:
            self._values.setdefault(value, len(self._values))
        return [
            (self._values[value], value.type if isinstance(value, Buffer) else (value.dtype.char, value.shape))
            for value in values
        ]

    def _plain(self, name: str, value: Any) -> Any:
        if name in ("error", "render"):
            return self._borrow(value)
        if isinstance(value, CompositeFunction):
            return value.definition.__module__, value.name
        if isinstance(value, frozenset):  # a fast pickler fails after some dozens of these
            return sorted(value)
        return value.position if isinstance(value, FieldParam) else value

    def _borrow(self, value: Any) -> int:
        return self._borrowed.setdefault(value, len(self._borrowed))


class _Lender(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, numbers: dict[Any, int]) -> None:
        super().__init__(stream)
        self._numbers = numbers

    def persistent_id(self, value: Any) -> int | None:
        return self._numbers.get(value) if isinstance(value, Site) or callable(value) else None

    def reducer_override(self, value: Any) -> Any:
        """IR leaves its builder behind, and its dtypes come back as NumPy's own objects."""
        if isinstance(value, Builder):
            return Builder, ()
        return (np.dtype, (value.type,)) if isinstance(value, np.dtype) else NotImplemented


class _Borrower(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, objects: list[Any]) -> None:
        super().__init__(stream)
        self._objects = objects

    def persistent_load(self, number: int) -> Any:
        return self._objects[number]
