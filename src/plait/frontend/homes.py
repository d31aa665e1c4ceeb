"""Move a local array from registers to memory, once a use shows that registers will not do.

A vector is filed under the assignment that first gives it a name. If it is later sliced at run time or pushed onto like
a stack, translation starts again with that assignment pinned, and all its names and views are then those of an array.
"""

from collections.abc import Hashable
from typing import Any

from plait._lightclass import lightclass
from plait.frontend import arrays
from plait.frontend.diagnostics import Restart
from plait.frontend.emitter import emitter
from plait.frontend.values import Memory, Num, Source, rebuilt
from plait.frontend.views import BY_REFERENCE, Stored
from plait.ir import Site


@lightclass
class InMemory:
    """A pin: the array that gets its first name here is in memory."""

    site: Site | None
    number: Hashable


def named(value: Any, number: Hashable = ()) -> Any:
    """A value that is being assigned or passed, as its new name is to hold it."""
    if isinstance(value, tuple | list):
        items = [named(item, (number, position)) for position, item in enumerate(value)]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else rebuilt(value, items)
    if not (isinstance(value, Num) and value.is_array) or value.place.others or value.place.root in emitter().homes:
        return value
    if (pin := InMemory(emitter().site, number)) in emitter().pins:
        return arrays.in_memory(value)
    emitter().homes[value.place.root] = pin
    return value


def pins_for(*memories: Memory | None) -> frozenset[Hashable]:
    """What would put these vectors in memory, and make true views of those that stand in for one."""
    roots = [root for memory in memories if memory for root in (memory.root, *memory.others)]
    pins = {BY_REFERENCE if isinstance(root, Source) else emitter().homes.get(root) for root in roots}
    return frozenset(pins - {None} - emitter().pins)


def move(*memories: Memory | None) -> None:
    """Start again with these in memory, unless they have no name."""
    if pins := pins_for(*memories):
        raise Restart(pins)


def in_memory(value: Any) -> Stored:
    """For a use that may take a view of it, or write to it."""
    if isinstance(value, Num) and value.is_array:
        move(value.place)
    return arrays.in_memory(value)
