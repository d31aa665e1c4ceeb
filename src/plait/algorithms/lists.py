"""The array behind a list that grows."""

from typing import Any

from plait._language import new_array


def with_room(items: Any, length: Any) -> Any:
    """An array that starts with the same items, and has room for one more."""
    if length < len(items):
        return items
    larger = new_array((2 * length + 1, *items.shape[1:]), items.dtype)
    for position in range(length):
        larger[position] = items[position]
    return larger
