"""Pools of equal nodes that never move: all the address space is reserved at once, and pages come as they are used."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plait.storage.dtypes import Array, DType
from plait.storage.system import Buffer, address_of, can_reserve, physical_memory

_SLOT_LIMIT = 2**31 - 1

_KEPT = 32 << 20
"""The bytes of a pool that stay in memory when it is emptied, since a simulation is about to fill them again."""

_KEPT_SCATTERED = 1 << 20
"""The same for a table, most of whose pages may never have been touched."""

_LEAST_STALE = 1 << 21
"""In cells."""


class NodeType(NamedTuple):
    dtype: DType
    size: int
    scattered: bool = False
    """Whether a node's entries are mostly left alone, as a table's are."""

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Pool:
    """Room for `capacity` nodes of zero bytes."""

    def __init__(self, node: NodeType, capacity: int) -> None:
        self.node = node
        self.capacity = capacity
        self._buffer = Buffer(capacity * node.nbytes, scattered=node.scattered)
        self.flat: Array = self._buffer.bytes.view(node.dtype)
        self.nodes: Array = self.flat.reshape(capacity, node.size)
        self.address = address_of(self.flat)

    def zero(self, start: int, stop: int) -> None:
        """Make the nodes from `start` up to `stop` zero bytes again."""
        keep = _KEPT_SCATTERED if self.node.scattered else _KEPT
        self._buffer.zero(start * self.node.nbytes, stop * self.node.nbytes, keep)

    def give_back(self, start: int, stop: int) -> None:
        """The same, keeping none of their pages."""
        self._buffer.zero(start * self.node.nbytes, stop * self.node.nbytes, 0)


def are_mostly_unmarked(masks: Pool, count: int) -> bool:
    """Whether the first so many blocks are many, and zeroing the marked cells is much less work than zeroing all."""
    if masks.node.size % 64 or count * masks.node.size < _LEAST_STALE:
        return False
    eights = masks.nodes[:count].view(np.uint64).reshape(-1)
    sample = eights[:: len(eights) // 1000 | 1]
    return bool(np.count_nonzero(sample) < len(sample) // 6)


def reserve(wanted: Sequence[tuple[int, Sequence[NodeType]]]) -> list[list[Pool]]:
    """For each count and its node types, pools of one capacity: the count, or as near to it as memory allows.

    Where address space is limited, the pools leave at least as much of it as they take.
    """
    budget = physical_memory()
    slots = [sum(node.nbytes for node in nodes) for _, nodes in wanted]
    while True:
        counts = [min(count, _SLOT_LIMIT, budget // slot) for (count, _), slot in zip(wanted, slots, strict=True)]
        for (count, _), granted, slot in zip(wanted, counts, slots, strict=True):
            if granted < min(count, 2):
                raise MemoryError(
                    f"one node of this tree takes {slot:,} bytes, more than there is room for; "
                    "split its largest level in two, with a pointer between them"
                )
        if can_reserve(2 * sum(count * slot for count, slot in zip(counts, slots, strict=True))):
            return [[Pool(node, count) for node in nodes] for count, (_, nodes) in zip(counts, wanted, strict=True)]
        budget //= 2
