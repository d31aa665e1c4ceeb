"""Fields of records: a structured dtype, of which each member is a field of its own."""

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from plait.storage.dtypes import Array, DType
from plait.storage.fields import Field, copies_on
from plait.storage.gpu.driver import as_device

SHARED = frozenset("activate active blocks deactivate device dilate is_active layout length ndim origin shape".split())  # noqa: SIM905
"""What is the same for all members, and is answered by any."""


class RecordField:
    """A field with a structured dtype. `x["mass"]` is the field of one member, and `x[p]` the record in one cell."""

    def __init__(self, members: "dict[str, Field | RecordField]", dtype: DType | None = None) -> None:
        self._members = members
        self.dtype: DType = dtype or np.dtype([(name, each.dtype, each.cell) for name, each in members.items()])
        self.cell: tuple[int, ...] = ()
        self.attrs: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        if name in SHARED:
            return getattr(next(iter(self._members.values())), name)
        raise AttributeError(f"a field of records has no attribute {name!r}; its members are x['name']")

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self._members.values())

    def to(self, device: str) -> "RecordField":
        """As `Field.to`."""
        if as_device(device) is next(leaves(self))._store.gpu:
            return self
        moved: RecordField = assembled(self.dtype, iter(copies_on(device, [*leaves(self)])))
        moved.attrs = dict(self.attrs)
        return moved

    def to_numpy(self) -> Array:
        """A new structured array."""
        return self._joined(self.shape, (each.to_numpy() for each in self._members.values()))

    def fill(self, value: Any) -> None:
        """Set every active cell to a record, a tuple, or one number for all members."""
        record = self._converted(value)
        for name, each in self._members.items():
            each.fill(record[name])

    def clear(self) -> None:
        """As `Field.clear`."""
        for each in self._members.values():
            each.clear()

    def append(self, prefix: Any, value: Any) -> int:
        """As `Field.append`."""
        record, (name, first) = self._converted(value), next(iter(self._members.items()))
        index = first.append(prefix, record[name])
        leaf = next(leaves(self))
        axis = leaf._type.list_gate().axis
        self[leaf._in_list(prefix, index - leaf.origin[axis])] = record
        return index

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self._member(key)
        parts = [each[_padded(key, each)] for each in self._members.values()]
        first, part = next(zip(self._members.values(), parts, strict=True))
        if not (shape := np.shape(part)[: np.ndim(part) - len(first.cell)]):
            return Record(self, key)
        records = self._joined(shape, iter(parts)).view(np.recarray)
        records.flags.writeable = False
        return records

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, str):
            self._member(key)[...] = value
            return
        records = self._converted(value)
        for name, each in self._members.items():
            each[_padded(key, each)] = records[name]

    def __iter__(self) -> NoReturn:
        raise TypeError("only a kernel can loop over a field; in Python, use zip(*x.active()) or x.to_numpy()")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("the members of this field lie apart, so an array must be a copy; use x['name']")
        records = np.asarray(self.to_numpy(), dtype)
        records.flags.writeable = bool(copy)
        return records

    def __copy__(self) -> "RecordField":
        return self.__class__({name: each.__copy__() for name, each in self._members.items()}, self.dtype)

    def __repr__(self) -> str:
        return f"Field(shape={self.shape}, dtype={self.dtype})"

    def _member(self, name: str) -> "Field | RecordField":
        if name not in self._members:
            raise ValueError(f"this field has no member {name!r}; it has {', '.join(self._members)}")
        return self._members[name]

    def _joined(self, shape: tuple[int, ...], parts: Iterator[Any]) -> Array:
        records = np.zeros(shape, self.dtype)
        for name, part in zip(self._members, parts, strict=True):
            records[name] = part
        return records

    def _converted(self, value: Any) -> Array:
        """A copy, whose members go by position, as in NumPy."""
        return np.array(np.asarray(value) if isinstance(value, Record | RecordField) else value, self.dtype)


class Record:
    """The record in one cell. As in NumPy it is a view, so its members are read and written in the field."""

    __slots__ = ("_field", "_key")
    _field: RecordField
    _key: Any

    def __init__(self, field: RecordField, key: Any) -> None:
        object.__setattr__(self, "_field", field)
        object.__setattr__(self, "_key", key)

    def __getitem__(self, name: str | int) -> Any:
        member = self._member(name)
        return member[_padded(self._key, member)]

    def __setitem__(self, name: str | int, value: ArrayLike) -> None:
        member = self._member(name)
        member[_padded(self._key, member)] = value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._field._members:
            raise AttributeError(f"this record has no member {name!r}")
        return self[name]

    def __setattr__(self, name: str, value: ArrayLike) -> None:
        self[name] = value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._field._joined((), map(self.__getitem__, self._field._members)), dtype)

    def __eq__(self, other: object) -> bool:
        return bool(np.asarray(self) == self._field._converted(other))

    def __repr__(self) -> str:
        return str(np.asarray(self))

    def _member(self, name: str | int) -> Field | RecordField:
        return self._field._member(name if isinstance(name, str) else list(self._field._members)[name])


def _padded(key: Any, member: Field | RecordField) -> Any:
    """An index over the field's axes that leaves the cell's whole, even after `...`."""
    return (*(key if isinstance(key, tuple) else (key,)), *[slice(None)] * len(member.cell)) if member.cell else key


def leaves(field: Field | RecordField) -> Iterator[Field]:
    if isinstance(field, Field):
        yield field
    for member in field._members.values() if isinstance(field, RecordField) else ():
        yield from leaves(member)


def flattened(dtype: DType, background: Any) -> Iterator[tuple[DType, Any]]:
    """The dtype and the background of each field that a dtype takes."""
    if dtype.base.names and dtype.shape:
        raise TypeError(f"a cell cannot be an array of records, as {dtype} is; give the shape to each member")
    if not dtype.names:
        yield dtype, background
        return
    record = np.array(0 if background is None else background, dtype)
    for name in dtype.names:
        yield from flattened(dtype[name], record[name])


def assembled(dtype: DType, fields: Iterator[Field]) -> Any:
    """The inverse, which takes as many fields as it needs."""
    if not dtype.names:
        return next(fields)
    return RecordField({name: assembled(dtype[name], fields) for name in dtype.names}, dtype)
