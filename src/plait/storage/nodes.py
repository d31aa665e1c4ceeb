"""The memory of a sparse tree, which the fields of one `place` call share, and the changes to its topology.

Compiled code changes the same tables and header, so they are the only state: nothing here is cached.
"""

import threading
import weakref
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from plait.storage.addressing import DigitSum, Positions
from plait.storage.dtypes import Array, DType
from plait.storage.fieldtype import NARROW_LIMIT, Header
from plait.storage.levels import Level, letters_of, runs_of, shape_of, stages_of
from plait.storage.options import Shape
from plait.storage.pools import NodeType, Pool, reserve
from plait.storage.system import Buffer, address_of, after_fork

_SLOT = np.dtype(np.int32)
_WORD = np.dtype(np.int64)


class Member(NamedTuple):
    """One of the fields placed together."""

    dtype: DType
    cell: Shape
    background: bytes


class Nodes:
    """The tables of a tree and a pool of blocks for each member. Callers hold `lock`."""

    def __init__(self, levels: tuple[Level, ...], members: Sequence[Member]) -> None:
        self.lock = threading.RLock()
        self.levels = levels
        self.members = tuple(members)
        *self.hops, self.block = stages_of(levels)
        self.shape = shape_of(levels, letters_of(levels))
        self.block_shape = shape_of(runs_of(levels)[-1], letters_of(levels))
        self._fanouts = [hop.size or 1 for hop in self.hops]
        self._entries = [DigitSum(hop.digits) for hop in self.hops]
        self._reserve()
        self._fill_first_blocks()
        self._write_header()
        _living.add(self)

    @property
    def narrow(self) -> bool:
        """Whether every index into a table fits in an int32."""
        return all(table.flat.size < NARROW_LIMIT for table in self._tables)

    @property
    def table_bytes(self) -> int:
        """The memory in use for anything but blocks."""
        tables = sum(nodes.nbytes for nodes in self._tables_in_use())
        return tables + max(self._words[Header.LISTED], 0) * self._list.node.nbytes

    @property
    def blocks_used(self) -> int:
        """The slots in use in each member's pool, that of the background included."""
        return self._words[Header.USED.of(len(self.hops) - 1)]

    def find_one(self, position: Sequence[int]) -> int:
        """The slot of a cell's block, or 0."""
        slot = 0
        for table, fanout, entry in self._path:
            slot = table[slot * fanout + entry(position)]
        return slot

    def find(self, at: Positions, depth: int | None = None, *, activate: bool = False) -> Array:
        """The slots that cells lead to after `depth` hops, by default those of their blocks; 0 where inactive."""
        slots = np.zeros((), np.int64)
        for hop, table in enumerate(self._tables[:depth]):
            entries = self._entries[hop].of_many(at)
            if hop:
                entries = np.asarray(slots * self._fanouts[hop] + entries)
            found = table.flat.take(entries)
            if activate and not found.all():
                self._grow(hop, _distinct(entries[found == 0]))
                found = table.flat.take(entries)
            slots = np.asarray(found, np.int64)
        return slots

    def corners(self) -> Array:
        """The lowest cell of each active block, a row for each."""
        slots = np.zeros(1, np.int64)
        corners = np.zeros((1, len(self.shape)), np.int64)
        for hop, nodes in zip(self.hops, self._tables_in_use(), strict=True):
            rows = np.full(len(nodes), -1)
            rows[slots] = np.arange(len(slots))
            parents, entries = np.divmod(_nonzero(nodes.reshape(-1)), nodes.shape[1])
            reached = rows[parents] >= 0
            parents, entries = parents[reached], entries[reached]
            slots, corners = nodes[parents, entries], corners[rows[parents]]
            for digit in hop.digits:
                size = digit.size or self.shape[digit.axis] // digit.divisor
                corners[:, digit.axis] += entries // (digit.stride or 1) % size * digit.divisor
        return corners

    def check_room(self, blocks: int) -> None:
        """Raise MemoryError unless the pools can hold this many blocks in all."""
        if blocks >= self._list.capacity:
            raise self._exhausted(len(self.hops) - 1, blocks)

    def clear(self) -> None:
        """Deactivate everything."""
        used = self._used()
        if used[0] == 1:
            return
        # The root goes first and the counts last, so that the tree is valid wherever this is interrupted.
        self._words[Header.LISTED] = -1
        self._tables[0].zero(0, 1)
        for pools, count in zip(self._children(), used, strict=True):
            for pool in pools:
                pool.zero(1, count)
        for hop in reversed(range(len(self.hops))):
            self._words[Header.USED.of(hop)] = 1

    def __reduce__(self) -> tuple[Any, ...]:
        with self.lock:
            root = self._tables[0].flat
            entries = _nonzero(root)
            pairs = zip(self._children(), self._used(), strict=True)
            contents = [[pool.nodes[:count].copy() for pool in pools] for pools, count in pairs]
            return Nodes, (self.levels, self.members), (entries, root[entries], contents)

    def __setstate__(self, state: tuple[Array, Array, list[list[Array]]]) -> None:
        entries, slots, contents = state
        for hop, (pools, saved) in enumerate(zip(self._children(), contents, strict=True)):
            count = len(saved[0])
            if count > pools[0].capacity:
                raise self._exhausted(hop, count - 1)
            for pool, nodes in zip(pools, saved, strict=True):
                pool.nodes[:count] = nodes
            self._words[Header.USED.of(hop)] = count
        self._tables[0].flat[entries] = slots

    def _reserve(self) -> None:
        tables = [[NodeType(_SLOT, fanout, scattered=True)] for fanout in self._fanouts]
        blocks = [NodeType(member.dtype, prod(self.block_shape + member.cell)) for member in self.members]
        listed = NodeType(_WORD, len(self.shape))
        counts = [1, *(1 + prod(self._fanouts[: hop + 1]) for hop in range(len(self.hops)))]
        *inner, last = reserve(list(zip(counts, [*tables, [*blocks, listed]], strict=True)))
        self._tables = [pools[0] for pools in inner]
        *self.pools, self._list = last
        steps = zip(self._tables, self._fanouts, self._entries, strict=True)
        self._path = [(table.flat.data, fanout, entry.of_one) for table, fanout, entry in steps]

    def _fill_first_blocks(self) -> None:
        self._filled: list[Pool] = []
        for member, pool in zip(self.members, self.pools, strict=True):
            if member.background:
                pool.nodes[0] = np.repeat(np.frombuffer(member.background, member.dtype), prod(self.block_shape))
                self._filled.append(pool)

    def _write_header(self) -> None:
        fills = [word for pool in self._filled for word in (pool.address, pool.node.nbytes)]
        length = Header.TABLE.of(len(self.hops))
        self.header: Array = Buffer((length + len(fills) + 1) * _WORD.itemsize).bytes.view(_WORD)
        self.header[length:-1] = fills
        words = self._words = self.header.data
        words[Header.LISTED] = -1
        words[Header.LIST] = self._list.address
        words[Header.FILLS] = address_of(self.header[length:])
        for hop, (table, pools) in enumerate(zip(self._tables, self._children(), strict=True)):
            words[Header.TABLE.of(hop)] = table.address
            words[Header.USED.of(hop)] = 1
            words[Header.CAPACITY.of(hop)] = pools[0].capacity

    def _children(self) -> list[list[Pool]]:
        """The pools that each hop points into."""
        return [*([table] for table in self._tables[1:]), self.pools]

    def _used(self) -> list[int]:
        return [self._words[Header.USED.of(hop)] for hop in range(len(self.hops))]

    def _tables_in_use(self) -> list[Array]:
        return [table.nodes[:count] for table, count in zip(self._tables, [1, *self._used()], strict=False)]

    def _grow(self, hop: int, entries: Array) -> None:
        """Give each of these empty entries of a hop's table a new node."""
        start = self._words[Header.USED.of(hop)]
        stop = start + len(entries)
        if stop > self._words[Header.CAPACITY.of(hop)]:
            raise self._exhausted(hop, stop - 1)
        self._words[Header.LISTED] = -1
        if hop == len(self.hops) - 1:
            for pool in self._filled:
                pool.nodes[start:stop] = pool.nodes[0]
        self._words[Header.USED.of(hop)] = stop
        self._tables[hop].flat[entries] = np.arange(start, stop, dtype=_SLOT)

    def _exhausted(self, hop: int, needed: int) -> MemoryError:
        return MemoryError(
            f"the tree would need {needed:,} nodes below {runs_of(self.levels)[hop][-1]}, but memory has room for "
            f"{self._words[Header.CAPACITY.of(hop)] - 1:,}; activate fewer cells, or use smaller blocks"
        )


def _distinct(values: Array) -> Array:
    """The sorted values of an array that may be changed, each once. `np.unique` hashes, which is far slower."""
    values.sort()
    return values[np.concatenate(([True], values[1:] != values[:-1]))]


def _nonzero(entries: Array) -> Array:
    """`np.flatnonzero`, which is several times faster on booleans, without a large array of them."""
    step = 1 << 20
    return np.concatenate([np.flatnonzero(entries[n : n + step] != 0) + n for n in range(0, len(entries), step)])


_living: "weakref.WeakSet[Nodes]" = weakref.WeakSet()


def _release_locks() -> None:
    """In a forked child, the threads that held locks or were listing blocks are gone."""
    for nodes in _living:
        nodes.lock = threading.RLock()
        nodes.header[Header.LOCK] = 0
        nodes.header[Header.LISTED] = -1


after_fork(_release_locks)
