"""Dataclasses that are quick to define, for the private types that every start of Plait imports.

`dataclass` compiles up to six methods for a class, which takes a millisecond. Here it compiles only `__init__`.
That a class is frozen is left to the type checker, so what users hold, such as a layout, is a plain dataclass.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform, overload

_Class = TypeVar("_Class", bound=type)


@overload
def lightclass(cls: _Class, /) -> _Class: ...
@overload
def lightclass(
    *, frozen: bool = True, eq: bool = True, slots: bool = False, kw_only: bool = False
) -> Callable[[_Class], _Class]: ...


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def lightclass(
    cls: type | None = None, /, *, frozen: bool = True, eq: bool = True, slots: bool = False, kw_only: bool = False
) -> Any:
    """As `dataclass`, but frozen by default."""

    def define(cls: Any) -> Any:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` would work out a signature to put there
        cls = dataclass(cls, repr=False, eq=False, slots=slots, kw_only=kw_only)
        methods = {"__repr__": _describe, **(_by_value(cls, frozen) if eq else {})}
        for name in methods.keys() - vars(cls).keys():
            setattr(cls, name, methods[name])
        return cls

    return define if cls is None else define(cls)


def _describe(self: Any) -> str:
    shown = ", ".join(f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({shown})"


def _by_value(cls: Any, frozen: bool) -> dict[str, Any]:
    key = attrgetter("__class__", *(each.name for each in fields(cls) if each.compare))  # so always a tuple
    return {
        "__eq__": lambda self, other: key(self) == key(other) if type(other) is type(self) else NotImplemented,
        "__hash__": (lambda self: hash(key(self))) if frozen else None,
    }
