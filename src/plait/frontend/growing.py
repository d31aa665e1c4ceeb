"""A list that a run-time loop appends numbers to, or tuples of like numbers: an array with room, and a length."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NoReturn, cast

import numpy as np

from plait import ops
from plait._lightclass import lightclass
from plait.algorithms import lists
from plait.frontend import arrays, conversion, lanes, shapes
from plait.frontend.conversion import as_index, as_scalar_index, describe, to_element
from plait.frontend.diagnostics import DeadEnd, Refusal, Restart
from plait.frontend.emitter import emitter
from plait.frontend.fieldref import FieldRef
from plait.frontend.promotion import INDEX, WEAK_FLOAT, Element, merged
from plait.frontend.values import ZERO, Growing, Grown, Num, origins_of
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
    return _filled(items, element, kinds.pop().row if kinds else (), key)


def of_type(element: Element, key: Hashable) -> Growing:
    return Growing(_filled([], element, (), key).array, as_index(0), element, key, is_typed=True)


def like(model: Growing, items: list[Any]) -> Growing:
    """Of items that the model can hold."""
    return _filled(items, model.element, row_of(model), model.key)


def _filled(items: list[Any], element: Element | None, row: Shape, key: Hashable) -> Growing:
    room = shapes.as_extents([max(2 * len(items), _FIRST_ROOM), *row])
    array = FieldRef.new(room, (element or WEAK_FLOAT).dtype)
    result = Growing(array, as_index(len(items)), element, key, origins_of(items) | {Grown()})
    for position, item in enumerate(items):
        put(result, as_index(position), item)
    return result


def row_of(items: Growing) -> Shape:
    """The length of its tuples, if it has such."""
    return cast(Shape, items.array.buffer.type.extents[1:])


def example(items: Growing) -> Any:
    """An item of its type."""
    number = Num.of(items.element.dtype.type(0), items.element) if items.element else ZERO
    return (number,) * row_of(items)[0] if row_of(items) else number


def in_common(grown: Sequence[Growing], items: list[Any]) -> Growing | None:
    """A list of the type that these have, and that holds these items too. Starts again if they need a wider one."""
    examples = [*(example(each) for each in grown if each.element), *items]
    common = from_list(examples, grown[0].key if grown else emitter().site)
    if common and common.element:
        for each in grown:
            admit(each, example(common))
    return common and replace(common, is_typed=any(each.is_typed for each in grown))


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


def put(items: Growing, position: Num, item: Any) -> None:
    members = admit(items, item)
    for place, number in zip(np.ndindex(row_of(items)), members, strict=True):
        items.array.write([position.data, *map(np.int64, place)], [number.data])


def admit(items: Growing, item: Any) -> list[Num]:
    """The numbers of an item, as the list holds them. Starts again if it needs another type for that."""
    if not (found := _numbers(item)):
        _start_again(items, item, {Listed(items.key)})
    (members, row), element = found, items.element
    if items.is_typed and element and not row:
        return [conversion.cast(members[0], element.dtype)]
    if not element or row != row_of(items) or merged(element, *(x.element for x in members)) != element:
        _start_again(items, item, {Holds(items.key, each.element, row) for each in members})
    return [to_element(number, element) for number in members]


def _start_again(items: Growing, item: Any, pins: set[Hashable]) -> NoReturn:
    if pins <= emitter().pins:  # a comprehension's list cannot change its kind of item
        raise Refusal(f"this list of {items.element} cannot take {describe(item)}", "Give all its items one type.")
    raise Restart(pins)


def resized(items: Growing, change: Num | int) -> Growing:
    """With that many more items, which have no value yet, or with fewer."""
    length = as_index(Num(items.length.data + as_index(change).data))
    if isinstance(change, int) and change < 0:
        return replace(items, length=length)
    return replace(items, array=emitter().inline(lists.with_room, items.array, items.length, length), length=length)


def as_view(value: Any) -> Any:
    """A list as the array of its items. Anything else stays as it is."""
    if not isinstance(value, Growing):
        return value
    whole = View.of(value.array)
    return whole.with_axes([Axis(0, ONE, replace(value.length, depends=None)), *whole.axes[1:]])


def position_of(items: Growing, key: Any) -> Num:
    if not items.element:
        raise DeadEnd(lambda: IndexError("the list is empty"), emitter().site)
    return lanes.position(as_scalar_index(key, "the index of a list"), items.length, of="list")


def item(items: Growing, key: Any) -> Any:
    return item_at(items, position_of(items, key))


def item_at(items: Growing, position: Num) -> Any:
    """The position is known to be inside."""
    if not items.element:
        return ZERO
    row = row_of(items)
    loads = (arrays.element(as_view(items), [position.data, *map(np.int64, place)]) for place in np.ndindex(row))
    members = tuple(Num.of(number.data, items.element) for number in loads)
    return members if row else members[0]


def copy_of(items: Growing, part: View) -> Growing:
    """A new list of some of the items."""
    return Growing(arrays.copied(part), part.extent(0), items.element, items.key, is_typed=items.is_typed)


def replaced(items: Growing, key: Any, value: Any) -> None:
    put(items, position_of(items, key), value)
