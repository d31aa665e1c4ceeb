"""What the getter of a property can read, as far as the names in its code tell.

Python reads a property before the kernel starts. That is too early for one that looks into an array which the kernel
writes, so such a getter is inlined instead.
"""

import inspect
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from plait.frontend.diagnostics import Refusal
from plait.frontend.inputs import Inputs, is_array, is_library
from plait.storage import asfield, may_overlap

_MOST_OBJECTS = 10_000


def arrays_behind(getter: types.FunctionType, owner: Any) -> list[Any]:
    """The arrays and fields that it can reach from its owner, its globals and its closure, also through other code."""
    names: set[str] = set()
    found = {id(getter): getter, id(owner): owner}
    while len(found) < _MOST_OBJECTS:
        before = len(found), len(names)
        for object in list(found.values()):
            if isinstance(object, types.FunctionType):
                names.update(_names(object.__code__))
            found.update({id(part): part for part in _parts(object, names) if not is_library(part)})
        if (len(found), len(names)) == before:
            break
    return [object for object in found.values() if is_array(object)]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType | str):  # a string may be meant for `getattr`
            yield from [constant] if isinstance(constant, str) else _names(constant)


def _parts(object: Any, names: set[str]) -> Iterator[Any]:
    """What code with these names can get from an object. Nothing of the user's is run to find out."""
    match object:
        case types.FunctionType():
            yield from (object.__globals__[name] for name in _names(object.__code__) if name in object.__globals__)
            yield from inspect.getclosurevars(object).nonlocals.values()
        case property():
            yield object.fget
        case tuple() | list():
            yield from object
        case dict():
            yield from object.values()
        case _ if not (is_array(object) or isinstance(object, str | int | float | np.generic)):
            for name in names:
                part = inspect.getattr_static(object, name, None)
                is_slot = isinstance(part, types.MemberDescriptorType)
                yield getattr(object, name, None) if is_slot else part


def is_computed(value: Any, arrays: Sequence[Any]) -> bool:
    """Whether a getter's result is a value of its own, and not just a view of these arrays or another object."""
    if isinstance(value, tuple | list):
        return any(is_computed(item, arrays) for item in value)
    if is_array(value):
        return not any(_share_memory(value, array) for array in arrays)
    return value is None or isinstance(value, int | float | str | np.generic)


def check_snapshots(inputs: Inputs) -> None:
    for name, site, arrays, written in inputs.snapshots:
        for field in inputs.fields.values():
            if field.buffer in written and any(_share_memory(field.example, array) for array in arrays):
                raise Refusal(
                    f"the property `{name}` may read `{field.name}`, which this kernel writes, and cannot be compiled",
                    "Read it before the call and pass its value in, or write its getter in the language of kernels.",
                    site,
                )


def _share_memory(a: Any, b: Any) -> bool:
    try:
        return a is b or may_overlap(asfield(a), asfield(b))
    except (TypeError, ValueError, BufferError):  # no kernel can write what is no field
        return False
