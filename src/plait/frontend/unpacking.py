"""Spread a sequence over several targets, as in `a, (b, *c) = value`."""

import ast
from collections.abc import Callable
from typing import Any

from plait.frontend import lanes
from plait.frontend.conversion import as_num
from plait.frontend.diagnostics import Refusal, counted
from plait.frontend.frame import Frame
from plait.frontend.ranges import items_of
from plait.frontend.values import Num
from plait.frontend.views import Stored
from plait.frontend.walks import is_walked


def values_of(value: Any) -> list[Any]:
    """The items of a sequence that is taken apart rather than looped over: an array is then used whole."""
    if isinstance(value, Stored) and is_walked(value) and value.ndim > 1:
        return items_of(value)  # its rows are views
    if isinstance(value, Stored):
        return [Num(element.data) for element in lanes.elements(as_num(value))]
    return lanes.elements(value) if isinstance(value, Num) else items_of(value)


def unpack(
    frame: Frame, target: ast.Tuple | ast.List, value: Any, bind: Callable[[Frame, ast.expr, Any], None]
) -> None:
    frame.at(target)
    items, names = values_of(value), list(target.elts)
    for position, name in enumerate(names):
        if isinstance(name, ast.Starred) and len(items) >= len(names) - 1:
            end = len(items) - (len(names) - 1 - position)
            items[position:end], names[position] = [items[position:end]], name.value
    if len(items) != len(names):
        raise Refusal(f"cannot unpack {counted(len(items), 'value')} into {counted(len(names), 'name')}")
    for name, item in zip(names, items, strict=True):
        frame.at(name)
        bind(frame, name, item)
