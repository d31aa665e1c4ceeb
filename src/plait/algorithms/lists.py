"""The array behind a list that grows. A list of tuples has a row for each."""

from typing import Any

import numpy as np

from plait._language import new_array


def with_room(items: Any, length: Any, wanted: Any) -> Any:
    """An array that starts with the same items, and has room for that many."""
    if wanted <= len(items):
        return items
    larger = new_array((length + wanted, *items.shape[1:]), items.dtype)
    for position in range(length):
        larger[position] = items[position]
    return larger


def close_gap(items: Any, gap: Any) -> None:
    for position in range(gap, len(items) - 1):
        items[position] = items[position + 1]


def open_gap(items: Any, index: Any) -> Any:
    """Where `insert` puts an item. The last of the items has no value yet."""
    last = len(items) - 1
    gap = max(index + last, 0) if index < 0 else min(index, last)
    for position in range(last, gap, -1):
        items[position] = items[position - 1]
    return gap


def copy_to_end(items: Any, others: Any) -> None:
    items[len(items) - len(others) :] = others


def reverse(items: Any) -> None:
    items[:] = items[::-1]


def sort(items: Any, reverse: bool) -> None:
    """Tuples by their first members, then by their second, and so on."""
    line = items[::-1] if reverse else items
    if items.ndim == 1:
        line.sort()
    else:
        line[:] = np.take(line, np.lexsort(line.T[::-1]), 0)


def index(items: Any, item: Any) -> Any:
    for position in range(len(items)):
        if np.all(items[position] == item):
            return position
    raise ValueError("the item is not in the list")


def count(items: Any, item: Any) -> Any:
    return int(np.sum(items == item if items.ndim == 1 else np.all(items == item, 1)))


def are_equal(first: Any, second: Any) -> Any:
    return len(first) == len(second) and (len(first) == 0 or np.array_equal(first, second))
