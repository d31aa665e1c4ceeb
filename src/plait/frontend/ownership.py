"""Lists and coordinates are values. Refuse a change in place that Python would show through another name.

Each list has its `Origins`. Where paths meet it has those of every path, so a second name is never missed.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

from plait.frontend import homes
from plait.frontend.conversion import describe
from plait.frontend.diagnostics import Refusal
from plait.frontend.frame import Frame
from plait.frontend.values import (
    OUTSIDE,
    Growing,
    Grown,
    Instance,
    Num,
    Origins,
    Partial,
    Relisted,
    Suspended,
    origins_of,
    rebuilt,
)


def check_owned(frame: Frame, name: str, value: Any) -> None:
    """Before a change to what a variable holds."""
    origins = {*_origins([value])}
    if (name in frame.borrowed and frame.caller is None) or OUTSIDE in origins:
        raise Refusal(f"cannot assign into `{name}`, which is {describe(value)}", "Pass an array or a field.")
    if name in frame.borrowed and not (isinstance(value, Num) and value.is_array):
        raise Refusal(
            f"cannot assign into the parameter `{name}`: a list or a coordinate is passed as a copy",
            f"Write `{name} = {name}.copy()` first, and return the result.",
        )
    if isinstance(value, Num) and value.chosen:
        homes.move(value.place)
        raise Refusal(
            f"cannot assign into `{name}`, a copy of an array that was chosen at run time or reshaped",
            f"Store to the array itself, or write `{name} = {name}.copy()` first.",
        )
    others = (other for key, other in frame.names.items() if key != name)
    if origins and not origins.isdisjoint(_origins([*others, *_held_outside(frame)])):
        raise Refusal(f"cannot change the list `{name}`, which has another name too", "Make one of them a list(...).")


def check_items_shared(frame: Frame, name: str, items: Growing) -> None:
    """Before a store to an item. Every name sees that, unless the list was put in memory while it had several."""
    if not all(isinstance(origin, Grown) for origin in items.origins):
        check_owned(frame, name, items)


def lists_in(value: Any) -> Iterator[Any]:
    """At any depth."""
    if isinstance(value, list | Growing):
        yield value
    if isinstance(value, Instance | Suspended):
        value = value.members
    parts = [value.value] if isinstance(value, Partial) else [*value.values()] if isinstance(value, dict) else value
    for part in parts if isinstance(parts, tuple | list) else ():
        yield from lists_in(part)


def may_be_one(a: Any, b: Any) -> bool:
    return not origins_of(a).isdisjoint(origins_of(b))


def pairs(names: Mapping[str, Any]) -> set[Any]:
    """The lists among these variables that may be one."""
    found = [((name, "list", k), each) for name, value in names.items() for k, each in enumerate(lists_in(value))]
    return {(a, b) for (a, first), (b, second) in combinations(found, 2) if may_be_one(first, second)}


def told_apart(frame: Frame, forms: dict[str, Any], paths: Iterable[list[Any]]) -> dict[str, Any]:
    """Merged variables, without the origins that had one name on each path. So two lists that are swapped stay two."""
    if not any(_origins(forms.values())):
        return forms
    counts = (Counter(_origins(values)) for values in paths)
    shared = {origin for count in counts for origin, holders in count.items() if holders > 1}
    kept = frozenset([OUTSIDE, *shared, *_origins(_held_outside(frame))])
    return {name: _restricted(form, kept) for name, form in forms.items()}


def _restricted(form: Any, kept: Origins) -> Any:
    if isinstance(form, Partial):
        return replace(form, value=_restricted(form.value, kept))
    if not (isinstance(form, tuple | list | Growing) and any(_origins([form]))):
        return form
    if isinstance(form, tuple):
        return rebuilt(form, [_restricted(item, kept) for item in form])
    origins = origins_of(form) & kept
    if isinstance(form, Growing):
        return replace(form, origins=origins | {Grown()})
    return Relisted((_restricted(item, kept) for item in form), origins | {object()})


def _origins(values: Iterable[Any]) -> Iterator[object]:
    return (origin for value in values for items in lists_in(value) for origin in origins_of(items))


def _held_outside(frame: Frame) -> Iterator[Any]:
    """What its caller has passed to a function, and the variables of the functions around it."""
    yield from frame.arguments
    if isinstance(frame.outer, Frame):
        yield from (value for name, value in frame.outer.names.items() if name not in frame.shares)
        yield from _held_outside(frame.outer)
