"""Pools of equal nodes that never move: each has a place for all that it may hold, and gets memory as they come."""

import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

from plait.storage.dtypes import Array, DType
from plait.storage.gpu.driver import Gpu
from plait.storage.gpu.reservations import InManagedMemory
from plait.storage.reservations import Isolated, Overcommitted, Reservation, Small, kind_of_reservation
from plait.storage.system import HUGE_PAGE, MAPPED, address_limit, array_at, can_reserve, physical_memory

_SLOT_LIMIT = 2**31 - 1

_KEPT = 32 << 20
"""The bytes of a pool that stay in memory when it is emptied, since a simulation is about to fill them again."""

_KEPT_SCATTERED = 1 << 20
"""The same for a table, most of whose pages may never have been touched."""

_FIRST_STEP, _LARGEST_STEP = 16 << 10, 64 << 20
"""Where memory costs before it is touched, a pool starts with so many bytes, and doubles by at most so many."""

_ADDRESS_SPACE = 1 << 47
_SHARES = (2, 128, 8192, 8192)
"""A new tree may reserve one such share of the address space that is left, by how many quarters of it trees have."""

_reserved = 0

_Kind = Callable[[int, bool], Reservation]


class NodeType(NamedTuple):
    dtype: DType
    size: int
    scattered: bool = False
    """Whether a node's entries are mostly left alone, as a table's are."""

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Pool:
    """Room for `capacity` nodes of zero bytes.

    `flat` and `nodes` show those that have memory, and are replaced when that changes. Their data does not move.
    """

    flat: Array
    nodes: Array

    def __init__(self, node: NodeType, capacity: int, kind: _Kind) -> None:
        self.node = node
        self.capacity = capacity
        self._room = kind(capacity * node.nbytes, node.scattered)
        self.address = self._room.address
        self.is_free = self._room.is_free
        self._whole = array_at(self.address, self._room, node.dtype, (capacity * node.size,), (node.dtype.itemsize,))
        self._show(0)

    def items(self) -> memoryview:
        """For reading single elements quickly. It spans the capacity, so it stays right when the pool grows."""
        return self._whole.data

    def resize(self, count: int) -> None:
        """Have memory for the first so many nodes. Those beyond must be zero."""
        self._show(min(count, len(self.nodes)))
        self._room.resize(count * self.node.nbytes)
        self._show(count)

    def adopt(self, count: int) -> None:
        self._room.adopt(count * self.node.nbytes)

    def zero(self, start: int, stop: int) -> None:
        """Make the nodes from `start` up to `stop` zero bytes again."""
        self._zero(start, stop, _KEPT_SCATTERED if self.node.scattered else _KEPT)

    def give_back(self, start: int, stop: int) -> None:
        """The same, keeping none of their pages."""
        self._zero(start, stop, 0)

    def _zero(self, start: int, stop: int, keep: int) -> None:
        self._room.zero(start * self.node.nbytes, min(stop, len(self.nodes)) * self.node.nbytes, keep)

    def _show(self, count: int) -> None:
        self.flat = self._whole[: count * self.node.size]
        self.nodes = self.flat.reshape(count, self.node.size)


class PoolGroup:
    """The pools that the same slots index, and that grow together. The first `backed` slots have memory."""

    backed: int

    def __init__(self, nodes: Sequence[NodeType], capacity: int, kind: _Kind) -> None:
        self.pools = [Pool(node, capacity, kind) for node in nodes]
        self.capacity = capacity
        self._is_free = all(pool.is_free for pool in self.pools)
        self._largest = max(node.nbytes for node in nodes)
        self._resize(min(self._count_in(HUGE_PAGE if self._is_free else _FIRST_STEP), capacity))

    def grow(self, needed: int) -> int:
        """Find memory for at least so many slots, if there is any, and give `backed`. Compiled code calls this too."""
        backed = self.backed
        if not backed < needed <= self.capacity:
            return backed
        step = self.capacity if self._is_free else min(backed, self._count_in(_LARGEST_STEP))
        while True:
            try:
                self._resize(min(max(backed + step, needed), self.capacity))
            except MemoryError:
                self._resize(backed)
                if backed + step > needed:
                    step //= 2
                    continue
            return self.backed

    def adopt(self, count: int) -> int:
        """Count as backed the slots that a GPU has taken and filled, get more ready, and give `backed`."""
        if count > self.backed:
            for pool in self.pools:
                pool.adopt(count)
            self._resize(count)
        return self.grow(count + 1)

    def kept(self, needed: int) -> int:
        """How many slots should keep their memory when only so many are in use."""
        return self.backed if self._is_free else min(self.backed, max(needed, self._count_in(_KEPT)))

    def shrink(self, count: int) -> None:
        if not self._is_free:
            self.backed = count
            self._resize(count)

    def _count_in(self, size: int) -> int:
        return max(size // self._largest, 1)

    def _resize(self, count: int) -> None:
        for pool in self.pools:
            pool.resize(count)
        self.backed = count


def reserve(wanted: Sequence[tuple[int, Sequence[NodeType]]], gpu: Gpu | None) -> list[PoolGroup]:
    """For each count and its node types, a group whose capacity is the count, or as near to it as memory allows."""
    kind = None if gpu else kind_of_reservation()
    budget = min(physical_memory(), address_limit() or _ADDRESS_SPACE, gpu.memory // 2 if gpu else _ADDRESS_SPACE)

    def room(size: int, scattered: bool) -> Reservation:
        return InManagedMemory(gpu, size) if gpu else (kind if kind and size >= MAPPED else Small)(size, scattered)

    share = (_ADDRESS_SPACE - _reserved) // _SHARES[4 * _reserved // _ADDRESS_SPACE]
    slots = [sum(node.nbytes for node in nodes) for _, nodes in wanted]
    while True:
        counts = [min(count, _SLOT_LIMIT, budget // slot) for (count, _), slot in zip(wanted, slots, strict=True)]
        for (count, _), granted, slot in zip(wanted, counts, slots, strict=True):
            if granted < min(count, 2):
                raise MemoryError(
                    f"one node of this tree takes {slot:,} bytes, more than there is room for; "
                    "split its largest level in two, with a pointer between them"
                )
        size = sum(count * slot for count, slot in zip(counts, slots, strict=True))
        if kind is Isolated:
            size = 0  # it reserves nothing
        # Some machines have a smaller address space, or never overcommit. There, a tree leaves as much as it takes.
        if size <= share and (kind is not Overcommitted or size < MAPPED or can_reserve(2 * size)):
            groups = [PoolGroup(nodes, count, room) for count, (_, nodes) in zip(counts, wanted, strict=True)]
            _count_reserved(size)
            weakref.finalize(groups[-1], _count_reserved, -size).atexit = False
            return groups
        budget = budget * 3 // 4


def _count_reserved(size: int) -> None:
    global _reserved
    _reserved += size
