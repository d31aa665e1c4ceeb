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
from plait.storage.plans import plan_of
from plait.storage.pools import NodeType, Pool, are_mostly_unmarked, reserve
from plait.storage.summaries import Summary, nonzero
from plait.storage.system import Buffer, address_of, after_fork

_SLOT = np.dtype(np.int32)
_WORD = np.dtype(np.int64)


class Member(NamedTuple):
    """One of the fields placed together."""

    dtype: DType
    cell: Shape
    background: bytes


class _Children(NamedTuple):
    """What one hop points into."""

    contents: list[Pool]
    """The next table or the members' blocks, and the masks or lengths that go with them."""
    free: Pool
    stamps: Pool


class Nodes:
    """The tables of a tree and a pool of blocks for each member. Callers hold `lock`."""

    state: Pool
    """The masks or the lengths, if the tree has any."""

    def __init__(self, levels: tuple[Level, ...], members: Sequence[Member]) -> None:
        self.lock = threading.RLock()
        self.levels = levels
        self.members = tuple(members)
        kept, self.gates = plan_of(levels)
        *self.hops, self.block = stages_of(kept)
        self._runs = runs_of(kept)
        self.shape = shape_of(kept, letters_of(kept))
        self.block_shape = shape_of(self._runs[-1], letters_of(kept))
        self.block_cells = prod(self.block_shape)
        self.in_block = DigitSum(self.block.digits)
        leaf = self.gates[-1]
        self.list_entries = self._runs[leaf.depth][-1].sizes[0] if leaf.test == "length" else 1
        """A list's entries in its first table."""
        self.list_span = self.shape[leaf.axis] // self.list_entries
        """The cells below one of those."""
        self._fanouts = [hop.size or 1 for hop in self.hops]
        self._entries = [DigitSum(hop.digits) for hop in self.hops]
        self._resident = 0
        """The blocks whose pages the last `clear` has kept."""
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
        others = [[pool for pool in contents if pool not in self.pools] for contents, _, _ in self._children]
        counts = [1, *map(self._held, range(len(self.hops)))]
        pairs = zip([self._root, *others], counts, strict=True)
        tables = sum(pool.node.nbytes * count for pools, count in pairs for pool in pools)
        return tables + max(self._words[Header.LISTED], 0) * self._list.node.nbytes

    @property
    def blocks_used(self) -> int:
        """The slots ever taken from each member's pool, that of the background included."""
        return self._words[Header.USED.of(len(self.hops) - 1)]

    @property
    def blocks_held(self) -> int:
        """Those that have not been released."""
        return self._held(len(self.hops) - 1)

    def held_slots(self) -> Array | slice:
        """An index for the active blocks in a member's pool."""
        used, free = self.blocks_used, self._free(len(self.hops) - 1)
        return np.delete(np.arange(1, used), free - 1) if len(free) else slice(1, used)

    def find_one(self, position: Sequence[int]) -> int:
        """The slot of a cell's block, or 0."""
        slot = 0
        for table, fanout, entry in self._path:
            slot = table[slot * fanout + entry(position)]
        return slot

    def entry_of_one(self, hop: int, position: Sequence[int]) -> int:
        """Where a cell's path goes through the tables of a hop."""
        slot = 0
        for table, fanout, entry in self._path[:hop]:
            slot = table[slot * fanout + entry(position)]
        return slot * self._fanouts[hop] + self._entries[hop].of_one(position)

    def entries_of(self, hop: int, slots: Array, at: Positions) -> Array:
        """The same for many cells, given the slots that the hops before lead to."""
        entries = self._entries[hop].of_many(at)
        return np.asarray(slots * self._fanouts[hop] + entries) if hop else entries

    def find(self, at: Positions, depth: int | None = None, *, activate: bool = False) -> Array:
        """The slots that cells lead to after `depth` hops, by default those of their blocks; 0 where inactive."""
        slots = np.zeros((), np.int64)
        for hop, table in enumerate(self._tables[:depth]):
            entries = self.entries_of(hop, slots, at)
            found = table.flat.take(entries)
            if activate and not found.all():
                self._grow(hop, _distinct(entries[found == 0]))
                found = table.flat.take(entries)
            slots = np.asarray(found, np.int64)
        return slots

    def release(self, at: Positions, depth: int) -> None:
        """Release the nodes that cells, given as flat arrays, lead to after `depth` hops, and those left empty."""
        slots, path = np.zeros((), np.int64), []
        for hop, table in enumerate(self._tables[:depth]):
            path.append(np.broadcast_to(self.entries_of(hop, slots, at), at[0].shape))
            slots = table.flat[path[-1]].astype(np.int64)
        cells = np.flatnonzero(slots)
        for hop in reversed(range(depth)):
            self._drop(hop, np.unique(path[hop][cells]))
            if hop:
                parents, firsts = np.unique(path[hop][cells] // self._fanouts[hop], return_index=True)
                cells = cells[firsts[~self._tables[hop].nodes[parents].any(axis=1)]]

    def reset(self, at: Positions) -> Array:
        """Give cells the background in every member and in the mask. Gives the slots of their blocks."""
        slots, places = np.broadcast_arrays(self.find(at), self.in_block.of_many(at), *at)[:2]
        for pool in self._children[-1].contents:
            elements = pool.nodes.reshape(pool.capacity, -1, self.block_cells)
            elements[slots, :, places] = elements[0, :, 0]
        return slots

    def filled_lists(self) -> Array:
        """Where the lengths that are not 0 lie."""
        return nonzero(self.state.nodes[: [1, *self._used()][self.gates[-1].depth]].reshape(-1))

    def blocks(self) -> tuple[Array, Array]:
        """The slot of each active block, and its lowest cell as a row."""
        slots = np.zeros(1, np.int64)
        corners = np.zeros((1, len(self.shape)), np.int64)
        for hop, table, summary, count in zip(
            self.hops, self._tables, self._summaries, [1, *self._used()], strict=False
        ):
            rows = np.full(count, -1)
            rows[slots] = np.arange(len(slots))
            parents, entries = np.divmod(summary.filled(count), table.node.size)
            reached = rows[parents] >= 0
            parents, entries = parents[reached], entries[reached]
            slots, corners = table.nodes[parents, entries], corners[rows[parents]]
            for digit in hop.digits:
                corners[:, digit.axis] += hop.value_of(digit, entries) * digit.divisor
        return slots, corners

    def check_room(self, blocks: int) -> None:
        """Raise MemoryError unless the pools can hold this many blocks in all."""
        if blocks >= self._list.capacity:
            raise self._exhausted(len(self.hops) - 1, blocks)

    def clear(self) -> None:
        """Deactivate everything. Blocks with few marked cells are left stale, for a kernel's threads to wipe."""
        self._zero_stale()
        used = self._used()
        if used[0] == 1 and len(self._root) == 1:
            return
        # The root goes first and the counts last, so that the tree is valid wherever this is interrupted.
        self._words[Header.LISTED] = -1
        for pool in self._root:
            pool.zero(0, 1)
        is_stale = self.gates[-1].test == "mask" and are_mostly_unmarked(self.state, used[-1])
        for children, count in zip(self._children[: len(used) - is_stale], used, strict=False):
            for pool in children.contents:
                pool.zero(1, count)
        for summary, count in zip(self._summaries, [1, *used], strict=False):
            summary.forget(count)
        for pool in self._children[-1].contents if self._resident > used[-1] else ():
            pool.give_back(used[-1], self._resident)
        self._words[Header.WIPED] = 0
        self._words[Header.STALE] = self._resident = used[-1] * is_stale
        for hop in reversed(range(len(self.hops))):
            self._words[Header.SPARE.of(hop)] = 0
            self._words[Header.USED.of(hop)] = 1

    def __reduce__(self) -> tuple[Any, ...]:
        with self.lock:
            root = [(entries := nonzero(pool.flat), pool.flat[entries]) for pool in self._root]
            hops = [
                ([pool.nodes[:count].copy() for pool in children.contents], self._free(hop).copy())
                for hop, (children, count) in enumerate(zip(self._children, self._used(), strict=True))
            ]
            return Nodes, (self.levels, self.members), (root, hops)

    def __setstate__(self, state: tuple[list[tuple[Array, Array]], list[tuple[list[Array], Array]]]) -> None:
        root, hops = state
        for hop, (children, (saved, free)) in enumerate(zip(self._children, hops, strict=True)):
            count = len(saved[0])
            if count > children.free.capacity:
                raise self._exhausted(hop, count - 1)
            for pool, nodes in zip(children.contents, saved, strict=True):
                pool.nodes[:count] = nodes
            self._words[Header.USED.of(hop)] = count
            self._push(hop, free)
        for pool, (entries, values) in zip(self._root, root, strict=True):
            pool.flat[entries] = values
        filled = [root[0][0], *(nonzero(saved[0].reshape(-1)) for saved, _ in hops[:-1])]
        for summary, entries in zip(self._summaries, filled, strict=True):
            summary.note(entries)

    def _reserve(self) -> None:
        tables = [[NodeType(_SLOT, fanout, scattered=True)] for fanout in self._fanouts]
        blocks = [NodeType(member.dtype, prod(self.block_shape + member.cell)) for member in self.members]
        contents, leaf = [*tables, blocks], self.gates[-1]
        if leaf.test == "mask":
            blocks.append(NodeType(np.dtype(bool), self.block_cells))
        elif leaf.test == "length":
            tables[leaf.depth].append(NodeType(_WORD, self._fanouts[leaf.depth] // self.list_entries, scattered=True))
        records = [[], *[[NodeType(_SLOT, 1), NodeType(_WORD, 1)] for _ in self.hops]]
        records[-1].append(NodeType(_WORD, len(self.shape)))
        counts = [1, *(1 + prod(self._fanouts[: hop + 1]) for hop in range(len(self.hops)))]
        groups = reserve([(count, a + b) for count, a, b in zip(counts, contents, records, strict=True)])
        self._list = groups[-1].pop()
        self._root = groups[0]
        self._children = [_Children(pools[:-2], *pools[-2:]) for pools in groups[1:]]
        self._tables = [pools[0] for pools in groups[:-1]]
        self._summaries = list(map(Summary, self._tables))
        self.pools = groups[-1][: len(self.members)]
        if leaf.test in ("mask", "length"):
            self.state = groups[leaf.depth][len(contents[leaf.depth]) - 1]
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
        blocks = self._children[-1].contents
        members = [word for pool in blocks for word in (pool.address, pool.node.nbytes, pool.flat.itemsize)]
        length, lists = Header.TABLE.of(len(self.hops)), [*fills, 0, *members, 0]
        self.header: Array = Buffer((length + len(lists)) * _WORD.itemsize).bytes.view(_WORD)
        self.header[length:] = lists
        words = self._words = self.header.data
        words[Header.LISTED] = -1
        words[Header.LIST] = self._list.address
        words[Header.FILLS] = address_of(self.header[length:])
        words[Header.MEMBERS] = address_of(self.header[length + len(fills) + 1 :])
        words[Header.STATE] = self.state.address if hasattr(self, "state") else 0
        for hop, (table, children) in enumerate(zip(self._tables, self._children, strict=True)):
            words[Header.TABLE.of(hop)] = table.address
            words[Header.SUMMARY.of(hop)] = self._summaries[hop].address
            words[Header.USED.of(hop)] = 1
            words[Header.CAPACITY.of(hop)] = children.free.capacity
            words[Header.FREE.of(hop)] = children.free.address
            words[Header.STAMPS.of(hop)] = children.stamps.address

    def _zero_stale(self) -> None:
        if count := self._words[Header.STALE]:
            for pool in self._children[-1].contents:
                pool.zero(1, count)
            self._words[Header.STALE] = self._resident = 0

    def _held(self, hop: int) -> int:
        return self._words[Header.USED.of(hop)] - self._words[Header.SPARE.of(hop)]

    def _free(self, hop: int) -> Array:
        return self._children[hop].free.flat[: self._words[Header.SPARE.of(hop)]]

    def _push(self, hop: int, slots: Array) -> None:
        spare = self._words[Header.SPARE.of(hop)]
        self._children[hop].free.flat[spare : spare + len(slots)] = slots
        self._words[Header.SPARE.of(hop)] = spare + len(slots)

    def _used(self) -> list[int]:
        return [self._words[Header.USED.of(hop)] for hop in range(len(self.hops))]

    def _grow(self, hop: int, entries: Array) -> None:
        """Give each of these empty entries of a hop's table a new node."""
        self._zero_stale()
        free, start = self._free(hop), self._words[Header.USED.of(hop)]
        reused = free[max(len(free) - len(entries), 0) :]
        stop = start + len(entries) - len(reused)
        if stop > self._words[Header.CAPACITY.of(hop)]:
            raise self._exhausted(hop, stop - 1)
        self._words[Header.LISTED] = -1
        if hop == len(self.hops) - 1:
            for pool in self._filled:
                pool.nodes[start:stop] = pool.nodes[reused] = pool.nodes[0]
        self._words[Header.SPARE.of(hop)] -= len(reused)
        self._words[Header.USED.of(hop)] = stop
        self._summaries[hop].note(entries)
        self._tables[hop].flat[entries] = np.concatenate((reused, np.arange(start, stop, dtype=_SLOT)))

    def _drop(self, hop: int, entries: Array) -> None:
        """Release the nodes at these filled entries of a hop's table, and all below them."""
        if not len(entries):
            return
        table = self._tables[hop].flat
        slots = table[entries].astype(np.int64)
        self._words[Header.LISTED] = -1
        table[entries] = 0
        if hop + 1 < len(self.hops):
            parents, below = np.nonzero(self._tables[hop + 1].nodes[slots])
            self._drop(hop + 1, slots[parents] * self._fanouts[hop + 1] + below)
        for pool in self._children[hop].contents:
            pool.nodes[slots] = 0
        self._push(hop, slots)

    def _exhausted(self, hop: int, needed: int) -> MemoryError:
        return MemoryError(
            f"the tree would need {needed:,} nodes below {self._runs[hop][-1]}, but memory has room for "
            f"{self._words[Header.CAPACITY.of(hop)] - 1:,}; activate fewer cells, or use smaller blocks"
        )


def _distinct(values: Array) -> Array:
    """The sorted values of an array that may be changed, each once. `np.unique` hashes, which is far slower."""
    values.sort()
    return values[np.concatenate(([True], values[1:] != values[:-1]))]


_living: "weakref.WeakSet[Nodes]" = weakref.WeakSet()


def _release_locks() -> None:
    """In a forked child, the threads that held locks or were listing blocks are gone."""
    for nodes in _living:
        nodes.lock = threading.RLock()
        nodes.header[[Header.LOCK.of(hop) for hop in range(len(nodes.hops))]] = 0
        nodes.header[[Header.LISTED, Header.WIPED]] = -1, 0


after_fork(_release_locks)
