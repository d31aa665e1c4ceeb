"""The masks of a tree's blocks: a bit for each cell in storage order, the lowest first, in whole words of 64."""

import numpy as np

from plait.storage.dtypes import Array
from plait.storage.pools import Pool

_LEAST_STALE = 1 << 21
"""In cells."""


def mask_bytes(cells: int) -> int:
    """Those that a block takes."""
    return -(-cells // 64) * 8


def packed(flags: Array) -> Array:
    """The masks of blocks, from a row of bools for each."""
    if not flags.shape[1] % 64:
        return np.packbits(flags.reshape(-1), bitorder="little").reshape(len(flags), flags.shape[1] // 8)
    rows = np.zeros((len(flags), mask_bytes(flags.shape[1])), np.uint8)
    rows[:, : -(-flags.shape[1] // 8)] = np.packbits(flags, axis=1, bitorder="little")
    return rows


def unpacked(masks: Array, cells: int) -> Array:
    return np.unpackbits(masks, axis=-1, count=cells, bitorder="little").view(bool)


def are_marked(masks: Pool, slots: Array, places: Array) -> Array:
    where, bits = _located(masks, slots, places)
    return np.asarray(masks.flat.take(where) & bits != 0)


def mark(masks: Pool, slots: Array, places: Array) -> None:
    np.bitwise_or.at(masks.flat, *_located(masks, slots, places))


def unmark(masks: Pool, slots: Array, places: Array) -> None:
    where, bits = _located(masks, slots, places)
    np.bitwise_and.at(masks.flat, where, ~bits)


def are_mostly_unmarked(masks: Pool, cells: int, count: int) -> bool:
    """Whether the first so many blocks are many, and zeroing the marked cells is much less work than zeroing all."""
    if cells % 64 or count * cells < _LEAST_STALE:
        return False
    eights = masks.nodes[:count].reshape(-1)
    sample = eights[:: len(eights) // 1000 | 1]
    return bool(np.count_nonzero(sample) < len(sample) // 6)


def _located(masks: Pool, slots: Array, places: Array) -> tuple[Array, Array]:
    """The byte of each cell, and its bit in that."""
    return slots * masks.node.size + (places >> 3), np.uint8(1) << np.asarray(places & 7, np.uint8)
