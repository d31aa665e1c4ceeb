"""A list that a run-time loop appends numbers to, or tuples of like numbers: an array with room, and a length."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import reduce
from typing import Any, NoReturn

import numpy as np

from plait import ops
from plait._lightclass import lightclass
from plait.algorithms import lists
from plait.frontend import arrays, lanes, shapes
from plait.frontend.conversion import as_index, as_scalar_index, describe, to_element
from plait.frontend.diagnostics import Refusal, Restart
from plait.frontend.emitter import emitter
from plait.frontend.fieldref import FieldRef
from plait.frontend.promotion import INDEX, WEAK_FLOAT, Element, merged
from plait.frontend.values import Growing, Num
from plait.frontend.views import ONE, Axis, View
from plait.ir import Type
from plait.ops import INT64, Shape

_FIRST_ROOM = 64


@lightclass
class Holds:
    """A pin: a list is given numbers of this type."""

    key: Hashable
    element: Element
    row: Shape
    """For tuples, their length."""


@lightclass
class Listed:
    """A pin: a list is given something else, so it stays a list, and its loop has to be unrolled."""

    key: Hashable


def _numbers(item: Any) -> tuple[list[Num], Shape] | None:
    members, row = (list(item), (len(item),)) if type(item) is tuple else ([item], ())
    are_numbers = all(isinstance(each, Num) and not each.shape for each in members)
    is_alike = are_numbers and len({(each.element.is_float, each.element.is_bool) for each in members}) == 1
    return (members, row) if is_alike else None


def _pinned(key: Hashable) -> set[Holds]:
    return {pin for pin in emitter().pins if isinstance(pin, Holds) and pin.key == key}


def _holding(kinds: set[Holds]) -> Element:
    return merged(*sorted({kind.element for kind in kinds}, key=repr))


def from_list(items: list[Any], key: Hashable) -> Growing | None:
    """None unless an array can hold its items. `key` names it in every translation."""
    given = [found for item in items if (found := _numbers(item))]
    kinds = _pinned(key) | {Holds(key, each.element, row) for members, row in given for each in members}
    if len(given) < len(items) or len({kind.row for kind in kinds}) > 1 or Listed(key) in emitter().pins:
        return None
    element = _holding(kinds) if kinds else None
    room = shapes.as_extents([max(2 * len(items), _FIRST_ROOM), *(kinds.pop().row if kinds else ())])
    return reduce(
        appended, items, Growing(FieldRef.new(room, (element or WEAK_FLOAT).dtype), as_index(0), element, key)
    )


def collected(most: Num, item: Callable[[Num], tuple[Num, Any]], key: Hashable) -> Growing | None:
    """For each position below `most`, `item` gives whether there is an item, and that. None if no array can hold it."""
    with emitter().looping(body := emitter().region(Type(INT64), Type(INT64))):
        position, count = body.args
        emitter().nonnegative.add(position)
        is_kept, value = item(Num.of(position, INDEX))
    if not (found := _numbers(value)):
        return None
    members, row = found
    element = _holding({*_pinned(key), *(Holds(key, each.element, row) for each in members)})
    array = FieldRef.new([most, *shapes.as_extents(row)], element.dtype)
    is_whole = is_kept.is_constant and is_kept.data
    with emitter().looping(body):
        for place, number in zip(np.ndindex(row), members, strict=True):
            at = [position if is_whole else count, *map(np.int64, place)]
            array.write(at, [to_element(number, element).data], is_kept.data)
        body.results = emitter().values([count if is_whole else count + ops.cast(is_kept.data, to=INT64)])
    (length,) = emitter().emit("for", [0, most.data, 0], [Type(INT64)], [body])
    return Growing(array, most if is_whole else Num.of(length, INDEX), element, key)


def _put(items: Growing, position: Num, item: Any) -> None:
    if not (found := _numbers(item)):
        _start_again(items, item, {Listed(items.key)})
    (members, row), element = found, items.element
    if (
        not element
        or row != items.array.buffer.type.extents[1:]
        or merged(element, *(x.element for x in members)) != element
    ):
        _start_again(items, item, {Holds(items.key, each.element, row) for each in members})
    for place, number in zip(np.ndindex(row), members, strict=True):
        items.array.write([position.data, *map(np.int64, place)], [to_element(number, element).data])


def _start_again(items: Growing, item: Any, pins: set[Hashable]) -> NoReturn:
    if pins <= emitter().pins:  # a comprehension's list cannot change its kind of item
        raise Refusal(f"this list of {items.element} cannot take {describe(item)}", "Give all its items one type.")
    raise Restart(pins)


def appended(items: Growing, item: Any) -> Growing:
    array = emitter().inline(lists.with_room, items.array, items.length)
    _put(longer := replace(items, array=array, length=as_index(Num(items.length.data + 1))), items.length, item)
    return longer


def as_view(value: Any) -> Any:
    """A list as the array of its items. Anything else stays as it is."""
    if not isinstance(value, Growing):
        return value
    whole = View.of(value.array)
    return whole.with_axes([Axis(0, ONE, replace(value.length, depends=None)), *whole.axes[1:]])


def _position(items: Growing, key: Any) -> Num:
    return lanes.position(as_scalar_index(key, "the index of a list"), items.length, of="list")


def item(items: Growing, key: Any) -> Any:
    return item_at(items, _position(items, key))


def item_at(items: Growing, position: Num) -> Any:
    """The position is known to be inside."""
    row = items.array.buffer.type.extents[1:]
    loads = (arrays.element(as_view(items), [position.data, *map(np.int64, place)]) for place in np.ndindex(row))
    members = tuple(Num.of(number.data, items.element or WEAK_FLOAT) for number in loads)
    return members if row else members[0]


def copy_of(items: Growing, part: View) -> Growing:
    """A new list of some of the items."""
    return replace(items, array=arrays.copied(part), length=part.extent(0))


def replaced(items: Growing, key: Any, value: Any) -> None:
    _put(items, _position(items, key), value)


def popped(items: Growing) -> tuple[Growing, Any]:
    last = item(items, -1)
    return replace(items, length=as_index(Num(items.length.data - 1))), last
