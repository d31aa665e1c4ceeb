"""Objects that a kernel makes, such as dataclasses. They are mutable, and stay in registers.

As with a local array, each name holds its own copy, and a write through one is copied to the others. An object's
`token` is a tiny array that stands for its identity, so `aliasing` finds those names, through calls and loops.
"""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from plait.frontend import aliasing, homes
from plait.frontend.diagnostics import Refusal
from plait.frontend.frame import Frame
from plait.frontend.values import NOTHING, Instance, Memory, Num, Partial, Suspended, Unusable, rebuilt

_HOOKS = ("__new__", "__del__", "__getattr__", "__getattribute__", "__setattr__")
_IN_DOUBT = Unusable(
    "`{}` may be the same object as one that has been changed since, but that is known only at run time",
    "Make a new object where the two are to be apart, and otherwise use one name for both.",
)


def is_frozen(cls: type) -> bool:
    return bool(getattr(getattr(cls, "__dataclass_params__", None), "frozen", False))


def new(cls: type) -> Instance:
    """Before `__init__`."""
    hooks = [name for own in cls.__mro__[:-1] for name in _HOOKS if name in vars(own)]
    if is_frozen(cls):
        hooks = [name for name in hooks if name != "__setattr__"]
    if hooks or type(cls).__call__ is not type.__call__ or inspect.isabstract(cls):
        hint = "Make it outside and pass it in, or use a dataclass or a NamedTuple."
        raise Refusal(f"a kernel cannot make objects of the class {cls.__name__}", hint)
    return Instance(cls, {}, Num(np.zeros(1, bool), False, NOTHING, memory=Memory.fresh((1,))))


def among(value: Any) -> Iterator[Instance]:
    """The objects in a value, at any depth."""
    if isinstance(value, Instance):
        yield value
    if isinstance(value, Partial):
        yield from among(value.value)
    parts = value.members.values() if isinstance(value, Instance | Suspended) else value
    for part in parts if isinstance(value, Instance | Suspended | tuple | list) else ():
        yield from among(part)


def holders(names: Mapping[str, Any]) -> list[str]:
    return [name for name, value in names.items() if any(among(value))]


def assign(frame: Frame, owner: Instance, name: str, value: Any) -> None:
    """`owner.name = value`, under all the owner's names."""
    member = inspect.getattr_static(owner.cls, name, None)
    if is_frozen(owner.cls) or (hasattr(member, "__set__") and not inspect.ismemberdescriptor(member)):
        what = "is frozen" if is_frozen(owner.cls) else "makes it a property"
        raise Refusal(f"cannot assign to `{name}`: {owner.cls.__name__} {what}", "Make a new object, or call a method.")
    if any(each.token.place.may_meet(owner.token.place) for each in among(value)):
        raise Refusal("an object cannot hold itself, or one that it may be", "Keep linked structures in arrays.")
    value = homes.named(value, name)
    _change(frame, owner, lambda members: {**members, name: value})


def hand_back(caller: Frame, old: Instance, new: Any) -> None:
    """Show the caller what a function has done to one of its objects."""
    if not isinstance(new, Instance):
        message = f"this call changes a {old.cls.__name__} in a way that is known only at run time"
        raise Refusal(message, "Give it the same attributes on every path, and use one name for it.")
    _change(caller, old, lambda _: new.members)


def _change(frame: Frame, owner: Instance, change: Any) -> None:
    outer, identity = frame.outer, owner.token.place
    while isinstance(outer, Frame):
        if aliasing.is_held(
            owner.token, {name: value for name, value in outer.names.items() if name not in frame.shares}
        ):
            message = "a nested function or a generator expression cannot change an object of the function around it"
            raise Refusal(message, "Define the function outside the kernel, or write a `for` statement.")
        outer = outer.outer

    def changed(value: Any) -> Any:
        match value:
            case Instance() if value.token.place.root is identity.root:
                return replace(value, members=change(value.members))
            case Instance() | Suspended():
                return replace(value, members={name: changed(each) for name, each in value.members.items()})
            case Partial():
                return replace(value, value=changed(value.value))
            case tuple() | list() if any(among(value)):
                return rebuilt(value, [changed(item) for item in value])
        return value

    for name, value in frame.names.items():
        if roots := {each.token.place.root for each in among(value) if each.token.place.may_meet(identity)}:
            frame.names[name] = changed(value) if roots == {identity.root} else _IN_DOUBT


def are_same(a: Instance, b: Instance) -> bool:
    first, second = a.token.place, b.token.place
    if first.root is not second.root and first.may_meet(second):
        raise Refusal("cannot tell by `is` which object has been chosen at run time", "Keep a flag beside it.")
    return first.root is second.root
