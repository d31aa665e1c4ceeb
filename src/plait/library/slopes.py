"""The leaves of an argument that is differentiated: the arrays that a kernel fills for them, and their gradients."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from plait.library.copies import plain_copy
from plait.ops import kind
from plait.storage import Field, RecordField, asfield
from plait.storage.geometry import strides_overlap
from plait.storage.interop import is_on_gpu, is_tensor, like_tensors
from plait.storage.made import zeros_like
from plait.storage.numbering import with_cells
from plait.storage.records import assembled, leaves

Assemble = Callable[[Iterator[Any]], Any]
"""Gives a gradient from the filled outputs, of which it takes its own."""


class Slopes:
    def __init__(self) -> None:
        self.makers: list[Callable[[], Any]] = []
        """For each leaf that holds floats, what makes its output."""

    def outputs(self) -> tuple[Any, ...]:
        return tuple(make() for make in self.makers)

    def add(self, value: Any) -> tuple[Any, Assemble]:
        """Also gives what to pass in its place. An array becomes a new view, which no other name can stand for."""
        if isinstance(value, tuple | list | dict):
            pairs = [self.add(item) for item in (value.values() if isinstance(value, dict) else value)]
            like = partial(_container_like, type(value), [*value] if isinstance(value, dict) else None)
            return like([given for given, _ in pairs]), lambda filled: like([own(filled) for _, own in pairs])
        if (
            isinstance(value, float | np.generic)
            and kind(np.asarray(value).dtype) == "f"
            and not np.asarray(value).dtype.names
        ):
            self.makers.append(partial(np.zeros, (), np.asarray(value).dtype))
            return value, lambda filled: type(value)(next(filled)[()]) if type(value) is float else next(filled)[()]
        if isinstance(value, RecordField) or (isinstance(value, np.ndarray) and value.dtype.names):
            return self._records(value)
        if isinstance(value, np.ndarray | Field) or is_tensor(value) or is_on_gpu(value):
            return self._array(value)
        if value is None or isinstance(value, int | str | complex | np.number | np.bool_) or callable(value):
            return value, lambda _: None
        if hasattr(value, "__dlpack__") or hasattr(value, "__array_interface__"):
            return self._array(np.asarray(asfield(value)))
        raise TypeError(
            f"cannot differentiate by an object of the class {type(value).__name__}; "
            "pass numbers, arrays and fields, or tuples, lists and dicts of them"
        )

    def _array(self, array: Any) -> tuple[Any, Assemble]:
        if isinstance(array, np.ndarray) and (array.dtype.kind not in "fV"):
            return array, lambda _: None
        tensor = array.detach() if is_tensor(array) else None
        field = asfield(array if tensor is None else tensor)
        if kind(field.dtype) != "f":
            return array, lambda _: None
        if field._type.sparse:
            cells = field.active()
            self.makers.append(partial(np.zeros, (len(cells[0]) + 1, *field.cell), field.dtype))
            return _view_of(field), lambda filled: with_cells(field, cells, next(filled)[:-1])
        if field._store.gpu:
            return self._on_gpu(array, field)
        if _repeats(field):
            copy = np.array(field, order="K")
            copy.flags.writeable = False
            options: dict[str, Any] = {
                "cell": len(field.cell),
                "origin": field.origin,
                "boundary": field._type.boundary,
                "background": field._background,
            }
            field = asfield(copy, **options)
            array, tensor = field if isinstance(array, Field) else copy, None if tensor is None else copy
        if isinstance(array, Field):
            self.makers.append(partial(zeros_like, field))
            return _view_of(field), next
        self.makers.append(partial(np.zeros_like, np.asarray(field), subok=False))
        return (array.view(), next) if tensor is None else (tensor, lambda filled: as_tensor(next(filled)))

    def _on_gpu(self, array: Any, field: Field) -> tuple[Any, Assemble]:
        if not isinstance(array, Field) and not field._store.is_writable:  # it may repeat cells, as a broadcast does
            field = plain_copy(field)
        self.makers.append(partial(zeros_like, field))
        if isinstance(array, Field):
            return _view_of(field), next
        return like_tensors(_view_of(field), [array]), lambda filled: like_tensors(next(filled), [array])

    def _records(self, records: Any) -> tuple[Any, Assemble]:
        """The gradient has zeros in the members that are no floats."""
        if isinstance(records, RecordField):
            parts = [(leaf, self._array(leaf)) for leaf in leaves(records)]
            given = assembled(records.dtype, (own for _, (own, _) in parts))
            return given, lambda filled: assembled(
                records.dtype, (own(filled) or _blank(leaf) for leaf, (_, own) in parts)
            )
        names = [name for name in records.dtype.names if records.dtype[name].base.kind in "fV"]
        members = {name: self.add(records[name])[1] for name in names}

        def assemble(filled: Iterator[Any]) -> Any:
            result = np.zeros_like(records)
            for name, own in members.items():
                result[name] = own(filled)
            return result

        return records.view(), assemble


def as_tensor(array: Any) -> Any:
    """By way of a field, since NumPy's own export knows no bfloat16."""
    return sys.modules["torch"].from_dlpack(asfield(array))


def _view_of(field: Field) -> Field:
    return Field(field._store, field._options)


def _repeats(field: Field) -> bool:
    """Whether several of its cells are one in memory, as in a broadcast."""
    view = field._store.view()
    return view is not None and not view.flags.forc and strides_overlap(view.shape, view.strides, view.itemsize)


def _blank(field: Field) -> Field:
    if not field._type.sparse:
        return zeros_like(field)
    cells = field.active()
    return with_cells(field, cells, np.zeros((len(cells[0]), *field.cell), field.dtype))


def _container_like(kind: Any, keys: list[Any] | None, items: list[Any]) -> Any:
    if keys is not None:
        return dict(zip(keys, items, strict=True))
    return kind(*items) if hasattr(kind, "_fields") else (list if issubclass(kind, list) else tuple)(items)
