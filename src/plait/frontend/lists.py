"""The methods of lists. One that changes a list gives its variable a new value, since a list has only one name."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from plait.algorithms import lists
from plait.frontend import growing, limits, ranges, walks
from plait.frontend.arithmetic import greatest
from plait.frontend.conversion import as_index, as_num, as_scalar_index, constant, describe
from plait.frontend.decisions import in_this_call
from plait.frontend.diagnostics import DeadEnd, Refusal
from plait.frontend.emitter import emitter
from plait.frontend.frame import Frame
from plait.frontend.ownership import check_owned
from plait.frontend.promotion import INDEX
from plait.frontend.signatures import mismatch
from plait.frontend.unpacking import values_of
from plait.frontend.values import FALSE, TRUE, Builtin, Growing, Method, Num, Range

Items = list[Any] | Growing
Changed = tuple[Items, Any]
"""A list after a method, and what the method returns."""


def change(frame: Frame, name: str, method: str, /, *arguments: Any, **keywords: Any) -> Any:
    """`name.method(*arguments)`"""
    items, mutate = frame.lookup(name), _MUTATORS[method]
    if refusal := mismatch(method, mutate, [items, *arguments], keywords):
        raise refusal
    check_owned(frame, name, items)
    if method == "extend":
        arguments = (listed(*arguments, frame=frame),)
    frame.names[name], result = mutate(items, *arguments, **keywords)
    return result


def method_of(items: Items, name: str) -> Method:
    if name in _MUTATORS:
        hint = f"Give it a name in this function, and write name.{name}(...)."
        raise Refusal(f"only a list in a variable of its own can be changed by `{name}`", hint)
    if name not in _READERS:
        raise Refusal(f"{describe(items)} has no attribute `{name}`", "Make it an array with np.array(...).")
    return Method(Builtin(f"list.{name}", _READERS[name]), (items,))


def is_long(frame: Frame, length: Num) -> bool:
    """Whether a list of this length is made by a run-time loop."""
    most = limits.UNROLLED_COPIES if length.is_constant else limits.SHORT_LIST
    return (count := in_this_call(frame.context.inputs, length)) is None or bool(count > most)


def listed(iterable: Any = (), /, *, frame: Frame) -> Items:
    """`list(iterable)`"""
    if isinstance(iterable, Growing):
        return _copy(iterable)
    if not (isinstance(iterable, Range) or walks.is_walked(iterable)):
        return values_of(iterable)
    walk = ranges.walk_of(iterable)
    grown = is_long(frame, walk.length) and growing.collected(walk.length, lambda k: (TRUE, walk.item(k)), frame.here)
    return grown or values_of(walk if isinstance(iterable, walks.Walk) else iterable)


def sorted_list(iterable: Any, /, *, reverse: Any = FALSE, frame: Frame) -> Items:
    return _sort(listed(iterable, frame=frame), reverse=reverse)[0]


def joined(first: Items, second: Items) -> Items:
    """`first + second`"""
    return _extend(_copy(first), second)[0]


def repeated(frame: Frame, a: Any, b: Any) -> Growing | None:
    """`[number] * count`, if that is what this is and the list is long."""
    items, count = (a, b) if isinstance(a, list) else (b, a)
    if not (isinstance(items, list) and len(items) == 1 and isinstance(count, Num)):
        return None
    if not count.element.is_integer or count.shape or not is_long(frame, length := as_index(greatest(count, 0))):
        return None
    return growing.collected(length, lambda _: (TRUE, items[0]), frame.here)


def are_equal(a: Any, b: Any) -> Num:
    """One of them is in memory."""
    if not (isinstance(a, list | Growing) and isinstance(b, list | Growing)):
        raise Refusal(f"cannot compare {describe(a)} with {describe(b)}", "Compare np.array(...) of it.")
    return as_num(emitter().inline(lists.are_equal, _grown(a), _grown(b)))


def _copy(items: Items) -> Items:
    return growing.copy_of(items, growing.as_view(items)) if isinstance(items, Growing) else list(items)


def _grown(items: Items) -> Growing:
    """For a method whose effect depends on data."""
    if grown := items if isinstance(items, Growing) else growing.from_list(items, emitter().site):
        return grown
    raise Refusal("this needs a list of numbers, or of tuples of like numbers", "Use an array.")


def _append(items: Items, item: Any, /) -> Changed:
    if isinstance(items, list):
        return [*items, item], None
    growing.put(longer := growing.resized(items, 1), items.length, item)
    return longer, None


def _extend(items: Items, others: Items, /) -> Changed:
    if isinstance(items, list) and isinstance(others, list):
        return items + others, None
    if isinstance(others, list):
        return reduce(lambda longer, item: _append(longer, item)[0], others, items), None
    items = _grown(items)
    if others.element:
        growing.admit(items, growing.example(others))
        items = growing.resized(items, others.length)
        emitter().inline(lists.copy_to_end, items, others)
    return items, None


def _is_static(items: Items, index: Num) -> bool:
    return isinstance(items, list) and index.depends is not None


def _insert(items: Items, index: Any, item: Any, /) -> Changed:
    if _is_static(items, index := as_scalar_index(index, "the index of a list")):
        assert isinstance(items, list)
        gap = constant(index, "the index of a list")
        return [*items[:gap], item, *items[gap:]], None
    longer = growing.resized(_grown(items), 1)
    growing.put(longer, emitter().inline(lists.open_gap, longer, index), item)
    return longer, None


def _pop(items: Items, index: Any = -1, /) -> Changed:
    if _is_static(items, index := as_scalar_index(index, "the index of a list")):
        assert isinstance(items, list)
        if not -len(items) <= (gap := constant(index, "the index of a list")) < len(items):
            raise DeadEnd(lambda: IndexError("pop index out of range"), emitter().site)
        shorter = list(items)
        return shorter, shorter.pop(gap)
    grown = _grown(items)
    item = growing.item_at(grown, gap := growing.position_of(grown, index))
    if not (index.is_constant and index.data == -1):
        emitter().inline(lists.close_gap, grown, gap)
    return growing.resized(grown, -1), item


def _remove(items: Items, item: Any, /) -> Changed:
    grown = _grown(items)
    return _pop(grown, _index(grown, item))[0], None


def _clear(items: Items) -> Changed:
    return replace(items, length=Num.of(np.int64(0), INDEX)) if isinstance(items, Growing) else [], None


def _reverse(items: Items) -> Changed:
    if isinstance(items, list):
        return items[::-1], None
    emitter().inline(lists.reverse, items)
    return items, None


def _sort(items: Items, *, reverse: Any = FALSE) -> Changed:
    emitter().inline(lists.sort, grown := _grown(items), constant(reverse, "`reverse`"))
    if isinstance(items, Growing):
        return grown, None
    return [growing.item_at(grown, as_index(k)) for k in range(len(items))], None


def _index(items: Items, item: Any, /) -> Any:
    return emitter().inline(lists.index, *_comparable(items, item))


def _count(items: Items, item: Any, /) -> Any:
    return emitter().inline(lists.count, *_comparable(items, item))


def _comparable(items: Items, item: Any) -> tuple[Growing, Any]:
    grown, row = _grown(items), (len(item),) if type(item) is tuple else getattr(item, "shape", None)
    if grown.element and row != growing.row_of(grown):
        raise Refusal(f"cannot look for {describe(item)} in a list of other items")
    return grown, item


_MUTATORS: dict[str, Callable[..., Changed]] = {
    "append": _append,
    "clear": _clear,
    "extend": _extend,
    "insert": _insert,
    "pop": _pop,
    "remove": _remove,
    "reverse": _reverse,
    "sort": _sort,
}
_READERS: dict[str, Callable[..., Any]] = {"copy": _copy, "count": _count, "index": _index}
