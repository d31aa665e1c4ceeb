"""Read `owner.name`, for every kind of owner."""

import enum
import inspect
import sys
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

from plait import _habits as habits
from plait._language import Inlined
from plait.frontend import builtins, calls, lists, overloads, printing, properties, records
from plait.frontend.conversion import describe, lifted
from plait.frontend.diagnostics import Refusal, Restart
from plait.frontend.emitter import emitter
from plait.frontend.fieldref import FieldRef
from plait.frontend.frame import Frame
from plait.frontend.guards import Path
from plait.frontend.values import (
    Builtin,
    Closed,
    Complex,
    Growing,
    Host,
    Instance,
    Method,
    Num,
    Range,
    Records,
    Super,
    Text,
    rebuilt,
)
from plait.frontend.views import View


class Snapshot(NamedTuple):
    """A pin: the getter of this property does not compile, so Python reads it before the call."""

    path: Path


def attribute(frame: Frame, owner: Any, name: str) -> Any:
    match owner:
        case Host():
            return _of_host(frame, owner, name)
        case enum.Enum():
            return _of_host(frame, Host(owner, frame.context.inputs.members[id(owner)]), name)
        case Num() | Complex() | FieldRef() | View():
            return builtins.member(owner, name)
        case Records():
            return records.attribute(frame.context.inputs, owner, name)
        case Instance():
            return _of_instance(frame, owner, frame.definition.mangled(name))
        case tuple() if name == "_replace" and hasattr(owner, "_fields"):
            return Method(Builtin(name, _replaced), (owner,))
        case Range() | slice() if name in ("start", "stop", "step"):
            return getattr(owner, name)
        case str() | Text() if name == "format":
            return Method(Builtin("str.format", _format), (owner,))
        case list() | Growing():
            return lists.method_of(owner, name)
        case tuple() if name in getattr(owner, "_fields", ()):
            return getattr(owner, name)
        case tuple() if hasattr(owner, "_fields") and (name[0] != "_" or overloads.defines(owner, name[2:-2])):
            return _of_class(frame, type(owner).__mro__[:-2], owner, name)
        case Super():
            return _of_class(frame, owner.classes[:-1], owner.instance, name)
        case tuple() | dict() | slice() | Closed():
            hint = "Make it a vector with np.array(...)."
            raise Refusal(f"{describe(owner)} has no attribute `{name}` in a kernel", hint)
    try:
        return lifted(getattr(owner, name))
    except AttributeError:
        advice = habits.for_function(name) if owner is sys.modules["plait"] else None
        raise Refusal(f"{describe(owner)} has no attribute `{name}`", advice or "") from None


def _of_host(frame: Frame, owner: Host, name: str) -> Any:
    name = frame.definition.mangled(name)
    if getattr(owner.object, "__name__", None) == "taichi" and isinstance(owner.object, types.ModuleType):
        raise Refusal(
            f"`ti.{name}` is Taichi's", habits.for_function(name) or "Write NumPy; the manual has a page on porting."
        )
    try:
        member = inspect.getattr_static(type(owner.object), name, None)
        if isinstance(member, property) and isinstance(member.fget, types.FunctionType):
            return _property(frame, owner, name, member.fget)
        return frame.context.inputs.attribute(owner, name, name)
    except AttributeError as error:
        raise Refusal(str(error), "Set the attribute before the kernel is called.") from None


def _of_instance(frame: Frame, owner: Instance, name: str) -> Any:
    if name in owner.members:
        return owner.members[name]
    if inspect.ismemberdescriptor(inspect.getattr_static(owner.cls, name, None)):
        raise Refusal(f"`{name}` is read before it is assigned")
    return _of_class(frame, owner.cls.__mro__[:-1], owner, name)


def _replaced(self: Any, /, **changes: Any) -> Any:
    if unknown := changes.keys() - set(self._fields):
        raise Refusal(f"{type(self).__name__} has no member `{min(unknown)}`")
    return rebuilt(self, [changes.get(name, old) for name, old in zip(self._fields, self, strict=True)])


def _property(frame: Frame, owner: Host, name: str, getter: types.FunctionType) -> Any:
    """A number or a copy that comes from an array is computed where the kernel asks for it, if the getter compiles."""
    inputs, arrays = frame.context.inputs, properties.arrays_behind(getter, owner.object)
    if arrays and properties.is_computed(getattr(owner.object, name), arrays):
        if (pin := Snapshot(owner.path.attribute(name))) not in emitter().pins:
            try:
                return _of_class(frame, type(owner.object).__mro__, owner, name)
            except Refusal:
                raise Restart([pin]) from None
        # In a loop, a later write counts too, so the set must go on growing.
        written = emitter().written if emitter().is_in_loop else set(emitter().written)
        inputs.snapshots.append((name, frame.here, arrays, written))
    return inputs.attribute(owner, name, name)


def _of_class(frame: Frame, classes: Sequence[type], instance: Any, name: str) -> Any:
    """A method or a property that the first of these classes has. They are fixed by a guard on the instance."""
    cls = next((cls for cls in classes if name in vars(cls)), None)
    if cls is None:
        raise Refusal(f"{describe(instance)} has no attribute `{name}` in a kernel")
    inputs = frame.context.inputs
    member = inputs.attribute(Host(cls, Path.fixed(cls)), name, name)
    if isinstance(vars(cls)[name], property):
        return calls.call(frame, inputs.attribute(member, "fget", name), [instance], {})
    return Method(member, (instance,)) if isinstance(vars(cls)[name], types.FunctionType | Inlined) else member


def _format(template: Any, /, *values: Any, **named: Any) -> Any:
    def compose(template: str, values: tuple[Any, ...], items: tuple[Any, ...]) -> str:
        return template.format(*values, **dict(zip(keys, items, strict=True)))

    keys = tuple(named)
    return printing.text(compose, template, values, tuple(named.values()))
