"""Take the inactive values out of nodes, and put them back.

Values are flat arrays of unsigned integers, of which a cell has `width`. Masks are flat uint64. Every array is
longer than what the compiler would take for a fixed shape, so one compilation serves all nodes.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from plait import vector
from plait.runtime import Const, kernel, prange
from plait.storage.dtypes import Array
from plait.storage.fieldtype import SHORT


def words(values: Array) -> Array:
    """A view of the bits."""
    return values.reshape(-1).view(f"u{values.itemsize}")


def padded(values: Array) -> Array:
    return np.concatenate([values.reshape(-1), np.zeros(SHORT + 1, values.dtype)])


@kernel
def expand(
    values: Any, stored: Any, starts: Any, masks: Any, inactive: Any, selections: Any, cells: int, width: Const[int]
) -> None:
    """A cell whose bit is set takes the next that is `stored`, and any other one of two `inactive` values."""
    for node in prange(len(values) // (cells * width)):
        at = starts[node]
        for word in range(node * cells // 64, (node + 1) * cells // 64):
            for k in range(width):
                first, second = inactive[2 * node * width + k], inactive[(2 * node + 1) * width + k]
                chosen = np.where(selections[word] >> np.arange(64, dtype=np.uint64) & 1 != 0, second, first)
                vector.scatter(values, 64 * word * width + k, width * np.arange(64), True, chosen)
            for cell in _marked(masks, word):
                for k in range(width):
                    values[cell * width + k] = stored[at * width + k]
                at += 1


@kernel
def compress(values: Any, stored: Any, starts: Any, masks: Any, cells: int, width: Const[int]) -> None:
    """The inverse, for the cells whose bit is set."""
    for node in prange(len(values) // (cells * width)):
        at = starts[node]
        for word in range(node * cells // 64, (node + 1) * cells // 64):
            for cell in _marked(masks, word):
                for k in range(width):
                    stored[at * width + k] = values[cell * width + k]
                at += 1


def _marked(masks: Any, word: int) -> Iterator[Any]:
    mask = masks[word]
    while mask:
        yield 64 * word + np.int64(vector.ctzg(mask))
        mask &= mask - np.uint64(1)
