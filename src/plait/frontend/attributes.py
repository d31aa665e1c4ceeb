"""Read `owner.name`, for every kind of owner."""

import types
from typing import Any

from plait.frontend import printing, spellings
from plait.frontend.conversion import describe, lifted
from plait.frontend.diagnostics import Refusal
from plait.frontend.fieldref import FieldRef
from plait.frontend.frame import Frame
from plait.frontend.guards import Path
from plait.frontend.values import Builtin, Closed, Host, Method, Num, Range, Text, literal

_FIELD_ATTRIBUTES = {
    "shape": lambda field: tuple(field.extent(axis) for axis in range(field.ndim)),
    "origin": lambda field: tuple(field.origin(axis) for axis in range(field.ndim)),
    "ndim": lambda field: literal(field.ndim),
    "cell": lambda field: lifted(field.cell),
    "dtype": lambda field: field.dtype,
    "size": lambda field: spellings.size(field),
}


def attribute(frame: Frame, owner: Any, name: str) -> Any:
    match owner:
        case Host():
            return _of_host(frame, owner, name)
        case FieldRef() if name in _FIELD_ATTRIBUTES:
            return _FIELD_ATTRIBUTES[name](owner)
        case Num() | FieldRef():
            return spellings.vector_attribute(owner, name)
        case Range() if name in ("start", "stop", "step"):
            return getattr(owner, name)
        case str() | Text() if name == "format":
            return Method(Builtin("str.format", _format), (owner,))
        case list() if name == "copy":
            return Builtin("list.copy", lambda: list(owner))
        case tuple() if name in getattr(owner, "_fields", ()):
            return getattr(owner, name)
        case tuple() if isinstance(method := getattr(type(owner), name, None), types.FunctionType | property):
            return _of_named_tuple(frame, owner, name, method)
        case tuple() | list() | dict() | slice() | Closed():
            hint = "Make it a vector with np.array(...). A list can grow by the statements `append` and `extend`."
            raise Refusal(f"{describe(owner)} has no attribute `{name}` in a kernel", hint)
    try:
        return lifted(getattr(owner, name))
    except AttributeError:
        raise Refusal(f"{describe(owner)} has no attribute `{name}`") from None


def _of_host(frame: Frame, owner: Host, name: str) -> Any:
    name = frame.definition.mangled(name)
    try:
        return frame.context.inputs.attribute(owner, name, name)
    except AttributeError as error:
        raise Refusal(str(error), "Set the attribute before the kernel is called.") from None


def _of_named_tuple(frame: Frame, owner: tuple[Any, ...], name: str, member: Any) -> Any:
    """A method of a named tuple. Its class is fixed by a guard, so it can be the root of a path."""
    if isinstance(member, property) or name.startswith("_"):
        raise Refusal(f"`{name}` of a named tuple is not supported in a kernel", "Use its members, or a plain method.")
    cls = Host(type(owner), Path(None, "object", type(owner)))
    return Method(frame.context.inputs.attribute(cls, name, name), (owner,))


def _format(template: Any, /, *values: Any, **named: Any) -> Any:
    def compose(template: str, values: tuple[Any, ...], items: tuple[Any, ...]) -> str:
        return template.format(*values, **dict(zip(keys, items, strict=True)))

    keys = tuple(named)
    return printing.text(compose, template, values, tuple(named.values()))
