"""Let the names of one local array, and of its views, see each other's writes while the array stays in registers.

Each holds its own vector, with a `Memory` that says which elements of which array those are. A write through one name
is copied to the others. Where it is not known at compile time what two of them share, the other cannot be read again.
"""

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from plait import ops
from plait._lightclass import lightclass
from plait.frontend import homes, merging
from plait.frontend.conversion import common, typed
from plait.frontend.diagnostics import Refusal, Restart
from plait.frontend.emitter import emitter
from plait.frontend.merging import Slot
from plait.frontend.values import Instance, Memory, Num, Partial, Source, Suspended, Unusable
from plait.frontend.views import Stored, View
from plait.ir import Buffer

COPY_IT = "Write .copy() where it is taken to keep its old values, or take it again for the new ones."

_NESTED = (Partial, Instance, Suspended, tuple, list)
_IN_DOUBT = Unusable(
    "`{}` may share elements with an array that has been written since, but which is known only at run time",
    "Write .copy() where the two are to be apart, and otherwise use one name for both.",
)


@lightclass
class Carried:
    """A pin: this loop changes the variable by way of another name."""

    loop: Hashable
    name: str


def _memories(value: Any) -> list[Memory]:
    return [leaf.place for leaf in merging.leaves(value) if isinstance(leaf, Num) and leaf.is_array]


def has_arrays(value: Any) -> bool:
    if isinstance(value, Partial):
        return has_arrays(value.value)
    if isinstance(value, Instance | Suspended):
        return isinstance(value, Instance) or has_arrays([*value.members.values()])
    return any(map(has_arrays, value)) if isinstance(value, tuple | list) else isinstance(value, Num) and value.is_array


def is_held(vector: Num, names: Mapping[str, Any]) -> bool:
    """Whether one of the variables may share elements with it."""
    return any(vector.place.may_meet(memory) for value in names.values() for memory in _memories(value))


def publish(names: dict[str, Any], old: Num, new: Num, *, apart_from: str = "") -> Num:
    """Show the variables that the elements of `old` have been overwritten. Gives `new`, as the same array."""
    memory = old.place
    new = replace(new, memory=memory)
    for name, value in names.items():
        if name == apart_from or not isinstance(value, (Num, *_NESTED)):
            continue
        if sharing := [other for other in _memories(value) if memory.may_meet(other)]:
            if all(map(memory.is_comparable, sharing)):
                names[name] = merging.transform(value, partial(_refreshed, new))
            else:
                for lane in memory.lanes:
                    emitter().insist_on_constant(lane)
                names[name] = replace(_IN_DOUBT, depends=homes.pins_for(memory, *sharing))
    return new


def _refreshed(new: Num, leaf: Any) -> Any:
    if not (isinstance(leaf, Num) and leaf.is_array and leaf.place.root is new.place.root):
        return leaf
    mine, written = leaf.place.positions, new.place.positions
    assert mine is not None and written is not None
    if np.array_equal(mine, written):
        return replace(new, memory=leaf.place)
    sources = dict(zip(written.flat, itertools.count(mine.size)))
    if sources.keys().isdisjoint(mine.flat):
        return leaf
    picks = np.reshape([sources.get(position, k) for k, position in enumerate(mine.flat)], mine.shape)
    element, data = common(leaf, new)
    return replace(typed(ops.shuffle(data, picks), element, leaf, new), memory=leaf.place)


def spelled(value: Any, spelling: Hashable) -> Any:
    """A view or an alias, which remembers the expression that it was taken from."""
    if isinstance(value, View):
        return replace(value, spelling=spelling)
    if isinstance(value, Num) and value.is_array:
        return replace(value, memory=replace(value.place, spelling=spelling, is_part=False))
    return value


def spelling_of(value: Any) -> Hashable:
    if isinstance(value, Num):
        return value.memory and value.memory.spelling
    return value.spelling if isinstance(value, View) else None


def retire(names: dict[str, Any], is_stale: Callable[[Any], bool], message: str, *, is_for_good: bool = False) -> None:
    """Unless it `is_for_good`, reading one of them starts again with its arrays in memory."""
    for name, value in names.items():
        if any(map(is_stale, merging.leaves(value))) if isinstance(value, _NESTED) else is_stale(value):
            names[name] = Unusable(message, COPY_IT, None if is_for_good else homes.pins_for(*_memories(value)))


def retire_copies(names: dict[str, Any], field: Buffer, stored: Any = None, target: Hashable = ()) -> None:
    """After a write to a field, which a vector that stands in for a view of it would not show.

    One that has itself been stored to the subscript that it was taken from is still right.
    """

    def is_stale(leaf: Any) -> bool:
        others = leaf.memory.others if isinstance(leaf, Num) and leaf.memory else ()
        sources = (other for other in others if isinstance(other, Source) and other.field is field)
        return any(leaf is not stored or source.spelling != target for source in sources)

    if field in emitter().copied:
        retire(names, is_stale, f"`{{}}` may be a view of `{field.name}`, which has been written since")


def detached(result: Any, operands: Iterable[Any]) -> Any:
    """The result of arithmetic or of a function is a new array, even if it has been folded to one of the operands."""
    if isinstance(result, Num) and result.shape:
        for operand in operands:
            if result is operand or (result.memory and result.memory is getattr(operand, "memory", None)):
                return replace(result, memory=None)
    return result


def loosened(form: Any) -> Any:
    """The form of a variable that a loop assigns, and that is therefore only perhaps the array that it was."""

    def loosen(leaf: Any) -> Any:
        return replace(leaf, memory=leaf.memory.perhaps(leaf.shape)) if isinstance(leaf, Slot) and leaf.memory else leaf

    return merging.transform(form, loosen)


def as_held(form: Slot, start: Any) -> Slot:
    """A form that was found for another translation of a loop, with the memory of this one's start."""
    if isinstance(start, Stored):
        return replace(form, memory=View.of(start).memory_of_copy(form.shape))
    return replace(form, memory=start.memory if isinstance(start, Slot) else None)


def pairs(names: Mapping[str, Any]) -> set[tuple[Hashable, Hashable]]:
    """The arrays among these variables that may share elements."""
    arrays = [((name, k), memory) for name, value in names.items() for k, memory in enumerate(_memories(value))]
    return {(a, b) for (a, first), (b, second) in itertools.combinations(arrays, 2) if first.may_meet(second)}


def check_carried(loop: Hashable, before: Mapping[str, Any], after: Mapping[str, Any], names: Iterable[str]) -> None:
    """Start again if a loop's body has changed one of these variables, which the loop does not carry."""
    if pins := [Carried(loop, name) for name in names if after[name] is not before[name]]:
        raise Restart(pins)


def check_read_again(what: str, value: Any, readable: Mapping[str, Any]) -> None:
    if isinstance(value, Num) and value.memory and value.memory.is_cell and not is_held(value, readable):
        raise Refusal(
            f"{what} is a copy of a field's cell and is never read again, so this change would be lost",
            "Assign the field itself, as in x[p][k] = ..., or store the copy back.",
        )
