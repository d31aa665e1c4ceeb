"""What a kernel returns: which of the function's results each part comes from, and the object that it becomes."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from plait._lightclass import lightclass
from plait.frontend import arrays, growing, homes, strides
from plait.frontend.conversion import as_num, describe, is_numeric
from plait.frontend.diagnostics import Refusal
from plait.frontend.fieldref import FieldRef
from plait.frontend.values import Complex, Growing, Instance, Num, OrNone, rebuilt
from plait.frontend.views import Stored, View
from plait.ir import FieldParam
from plait.ops import Vector
from plait.storage import Field, asfield
from plait.storage.complexes import from_pairs, is_complex, pairs_of
from plait.storage.interop import like_tensors
from plait.storage.made import laid_out_as

Sources: TypeAlias = Callable[[], Sequence[Any]]
"""Gives the objects that the call's fields were made of."""


@lightclass
class Numbers:
    """A number or a vector."""

    slot: int

    def of(self, results: Sequence[Vector], _: Sources) -> Any:
        return np.array(results[self.slot])[()]


@lightclass
class Parts:
    """A complex number, in two slots."""

    slot: int

    def of(self, results: Sequence[Vector], _: Sources) -> Any:
        return from_pairs(np.array(results[self.slot : self.slot + 2]))[()]


@lightclass
class Given:
    """One of the call's own arrays or fields."""

    position: int

    def of(self, _: Sequence[Vector], sources: Sources) -> Any:
        return sources()[self.position]


@lightclass
class InMemory:
    slot: int
    is_array: bool
    is_complex: bool
    may_be_given: bool
    is_list: bool = False

    def of(self, results: Sequence[Vector], sources: Sources) -> Any:
        made = results[self.slot]
        if self.may_be_given or not self.is_array:
            field, given = asfield(made), [(asfield(pairs_of(x) if is_complex(x) else x), x) for x in sources()]
            for other, source in given:
                if (other._words, other.dtype, is_complex(source)) == (field._words, field.dtype, self.is_complex):
                    return source
            if not self.is_array:
                return laid_out_as(field, [other for other, _ in given])
        gpu = isinstance(made, Field) and made._store.gpu
        if gpu and not (self.is_list or self.is_complex):
            return like_tensors(made, sources())
        array = made.to_numpy() if gpu else np.asarray(made)
        if self.is_list:
            return array.tolist() if array.ndim == 1 else [*map(tuple, array.tolist())]
        return from_pairs(array) if self.is_complex else array


@lightclass
class Optional:
    """None unless the slot holds True."""

    slot: int
    value: Any

    def of(self, results: Sequence[Vector], sources: Sources) -> Any:
        return packaged(self.value, results, sources) if results[self.slot] else None


@lightclass
class Made:
    """An object that the kernel has made."""

    cls: type
    members: tuple[tuple[str, Any], ...]

    def of(self, results: Sequence[Vector], sources: Sources) -> Any:
        made: Any = object.__new__(self.cls)
        for name, member in self.members:
            object.__setattr__(made, name, packaged(member, results, sources))
        return made


def described(value: Any, results: list[Vector]) -> Any:
    """The value with one of the classes above for each part of it. What those need is added to the results."""
    slot = len(results)
    match value:
        case None:
            return None
        case tuple() | list():
            return rebuilt(value, [described(item, results) for item in value])
        case Instance():
            return Made(value.cls, tuple((name, described(member, results)) for name, member in value.members.items()))
        case OrNone():
            results.append(value.exists.data)
            return Optional(slot, described(value.value, results))
        case Complex():
            results += (part.data for part in value)
            return Parts(slot)
        case FieldRef(buffer=FieldParam(position=position)):
            return Given(position)
        case Growing():
            items = growing.as_view(value)
            results.append(strides.as_buffer(items, cast(Any, strides.type_of(items))))
            return InMemory(slot, True, False, False, is_list=True)
        case FieldRef() | View() if View.of(value).ndim:
            return _array(value, results)
        case Num(chosen=True):
            homes.move(value.place)
    if not is_numeric(value):
        raise Refusal(f"a kernel cannot return {describe(value)}", "Return numbers, arrays or a tuple of them.")
    results.append(as_num(value).data)
    return Numbers(slot)


def packaged(returned: Any, results: Sequence[Vector], sources: Callable[[], Sequence[Any]]) -> Any:
    """What one call gives back, for a value that has been `described`."""
    if isinstance(returned, tuple | list):
        items = [packaged(item, results, sources) for item in returned]
        return items if isinstance(returned, list) else rebuilt(returned, items)
    return returned and returned.of(results, sources)


def _array(array: Stored, results: list[Vector]) -> InMemory:
    """As in Python, the slice of a field is a copy."""
    if isinstance(array, View) and not array.field.is_array:
        array = arrays.copied(array)
    type, field = strides.type_of(array), View.of(array).field
    assert type, "an array has strides"
    results.append(strides.as_buffer(array, type))
    return InMemory(
        len(results) - 1,
        field.is_array,
        field.is_complex,
        isinstance(array, FieldRef) and field.buffer.op is not None and field.buffer.op.name != "allocate",
    )
