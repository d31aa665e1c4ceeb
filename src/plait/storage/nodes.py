"""Finding cells in a sparse tree, and the changes to its topology."""

from collections.abc import Sequence
from math import prod

import numpy as np

from plait.storage.addressing import Positions, mesh, whole
from plait.storage.dtypes import Array
from plait.storage.fieldtype import Header, Tiling
from plait.storage.masks import are_mostly_unmarked, unmark
from plait.storage.skeleton import Skeleton
from plait.storage.summaries import nonzero
from plait.storage.system import uninterrupted

_COPIED = 1024
"""Nodes at a time."""


class Nodes(Skeleton):
    """Callers hold `lock`.

    A change first works out what it will write. It then writes that `uninterrupted`, so Ctrl-C never finds a node that
    is neither in a table nor free, nor a free one that still holds values.
    """

    def find_one(self, position: Sequence[int]) -> int:
        """The slot of a cell's block, or 0."""
        slot = 0
        for table, fanout, entry in self._path:
            slot = table[slot * fanout + entry(position)]
        return slot

    def activate_one(self, position: Sequence[int]) -> int:
        """The slot of a cell's block, which is made if there is none."""
        if (slot := self.find_one(position)) >= self.shared(len(self.hops) - 1):
            return slot
        return int(self.find(list(map(np.array, position)), activate=True))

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
        """The slots that cells lead to after `depth` hops, by default those of their blocks; or shared ones."""
        slots = np.zeros((), np.int64)
        for hop, table in enumerate(self._tables[:depth]):
            entries = self.entries_of(hop, slots, at)
            found = table.flat.take(entries)
            if activate and (is_missing := found < self.shared(hop)).any():
                self._grow(hop, _distinct(entries[is_missing]))
                found = table.flat.take(entries)
            slots = np.asarray(found, np.int64)
        return slots

    def release(self, at: Positions, depth: int) -> None:
        """Release the nodes that cells, given as flat arrays, lead to after `depth` hops, and those left empty."""
        slots, path = np.zeros((), np.int64), []
        for hop, table in enumerate(self._tables[:depth]):
            path.append(np.broadcast_to(self.entries_of(hop, slots, at), at[0].shape))
            slots = table.flat[path[-1]].astype(np.int64)

        def release() -> None:
            cells = np.flatnonzero(slots >= self.shared(depth - 1))
            for hop in reversed(range(depth)):
                self._drop(hop, np.unique(path[hop][cells]))
                if hop:
                    parents, firsts = np.unique(path[hop][cells] // self._fanouts[hop], return_index=True)
                    cells = cells[firsts[~self._tables[hop].nodes[parents].any(axis=1)]]

        uninterrupted(release)

    def reset(self, at: Positions) -> Array:
        """Give cells the background in every member and in the mask. Gives the slots of their blocks."""
        slots, places = np.broadcast_arrays(self.find(at), self.in_block.of_many(at), *at)[:2]
        for pool in self.pools:
            elements = pool.nodes.reshape(len(pool.nodes), -1, self.block_cells)
            elements[slots, :, places] = elements[0, :, 0]
        if self.gates[-1].test == "mask":
            unmark(self.state, slots, places)
        return slots

    def filled_lists(self) -> Array:
        """Where the lengths that are not 0 lie."""
        return nonzero(self.state.nodes[: [1, *self._used()][self.gates[-1].depth]].reshape(-1))

    def list_rows(self, at: Positions) -> Array:
        """Where the lengths of the lists that hold these cells lie."""
        hop = self.gates[-1].depth
        return np.asarray(self.entries_of(hop, self.find(at, hop), at) // self.list_entries)

    def places(self) -> Array:
        """Where each cell of a block, in row-major order, lies in it."""
        return np.broadcast_to(self.in_block.of_many(mesh(whole(self.block_shape))), self.block_shape).ravel()

    def blocks(self, depth: int | None = None) -> tuple[Array, Array]:
        """The slot of each active block, or of each node after `depth` hops, and its lowest cell as a row."""
        slots = np.zeros(1, np.int64)
        corners = np.zeros((1, len(self.shape)), np.int64)
        for hop, count in enumerate([1, *self._used()][: len(self.hops[:depth])]):
            table, rows = self._tables[hop], np.full(count, -1)
            rows[slots] = np.arange(len(slots))
            parents, entries = np.divmod(self._summaries[hop].filled(count), table.node.size)
            slots = table.nodes[parents, entries]
            reached = (rows[parents] >= 0) & (slots >= self.shared(hop))
            slots, corners = slots[reached], self.moved(hop, corners[rows[parents[reached]]], entries[reached])
        return slots, corners

    def moved(self, hop: int, corners: Array, entries: Array) -> Array:
        """The corners of some nodes of a hop's tables, changed to those of a child of each."""
        for digit in self.hops[hop].digits:
            corners[:, digit.axis] += self.hops[hop].value_of(digit, entries) * digit.divisor
        return corners

    def expand_tiles(self) -> None:
        """Give each active tile its blocks."""
        if self.tiling != Tiling.ACTIVE:
            return

        def entries_in(hop: int) -> Array:
            first, stop = (self.shared(hop - 1), self._used()[hop - 1]) if hop else (0, 1)
            slots = self._tables[hop].nodes[first:stop].reshape(-1)
            is_tile = (slots >= self._words[Header.INACTIVE.of(hop)]) & (slots < self.shared(hop))
            return np.flatnonzero(is_tile) + first * self._fanouts[hop]

        hops = range(len(self.hops))
        self.check_room(self.blocks_held + sum(len(entries_in(hop)) * prod(self._fanouts[hop + 1 :]) for hop in hops))
        for hop in hops:
            self._grow(hop, entries_in(hop))
        self._words[Header.TILING] = Tiling.INACTIVE

    def clear(self) -> None:
        """Deactivate everything. Blocks with few marked cells are left stale, for a kernel's threads to wipe."""
        self._zero_stale()
        used = self._used()
        if used[0] == 1 and len(self._root) == 1 and not self.tiling:
            return
        is_plain = self.gates[-1].test == "mask" and not self.tiling and self.shared(len(used) - 1) == 1
        is_stale = is_plain and not self.gpu and are_mostly_unmarked(self.state, self.block_cells, used[-1])
        uninterrupted(lambda: self._empty(used, is_stale))

    def settle(self) -> None:
        """Wait for the GPU that the tree may be on, and take note of the slots that its threads have taken."""

        def adopt() -> None:
            for hop, (children, used) in enumerate(zip(self._children, self._used(), strict=True)):
                if (backed := children.group.adopt(used)) != self._words[Header.BACKED.of(hop)]:
                    self._words[Header.BACKED.of(hop)] = backed
            for hop in range(len(self.hops)) if self._words[Header.LOST] else ():
                self._free_lost(hop)
                self._words[Header.LOST] = hop + 1 < len(self.hops)

        if self.gpu:
            self.gpu.synchronize()
            uninterrupted(adopt)

    def _free_lost(self, hop: int) -> None:
        """Release the slots that are neither in a table nor free."""
        used, free = [1, *self._used()], self._free(hop)
        linked = self._tables[hop].flat[self._summaries[hop].filled(used[hop])]
        lost = np.setdiff1d(np.arange(self.shared(hop), used[hop + 1]), np.concatenate((linked, free)))
        for pool in self._children[hop].contents:
            pool.nodes[lost] = 0
        self._children[hop].free.flat[len(free) : len(free) + len(lost)] = lost
        self._words[Header.SPARE.of(hop)] = len(free) + len(lost)

    def _empty(self, used: Sequence[int], is_stale: bool) -> None:
        self._words[Header.LISTED] = -1
        for pool in self._root:
            pool.zero(0, 1)
        for hop, children in enumerate(self._children[: len(used) - is_stale]):
            for pool in children.contents:
                pool.zero(self.shared(hop), used[hop])
        for summary, count in zip(self._summaries, [1, *used], strict=False):
            summary.forget(count)
        for pool in self._children[-1].contents if self._resident > used[-1] else ():
            pool.give_back(used[-1], self._resident)
        self._words[Header.WIPED], self._words[Header.TILING] = 0, Tiling.NONE
        self._words[Header.STALE] = self._resident = stale = used[-1] * is_stale
        for hop, children in enumerate(self._children):
            self._words[Header.SPARE.of(hop)] = 0
            self._words[Header.USED.of(hop)] = shared = self.shared(hop)
            self._words[Header.BACKED.of(hop)] = kept = children.group.kept(max(stale * (hop == len(used) - 1), shared))
            children.group.shrink(kept)

    def _zero_stale(self) -> None:
        def zero() -> None:
            for pool in self._children[-1].contents:
                pool.zero(1, count)
            self._words[Header.STALE] = self._resident = 0

        if count := self._words[Header.STALE]:
            uninterrupted(zero)

    def _grow(self, hop: int, entries: Array) -> None:
        """Give each of these entries of a hop's table a copy of the shared node that it leads to."""
        self._zero_stale()
        free, start = self._free(hop), self._words[Header.USED.of(hop)]
        reused = free[max(len(free) - len(entries), 0) :]
        stop = start + len(entries) - len(reused)
        self._make_room(hop, stop)
        slots = np.concatenate((reused, np.arange(start, stop, dtype=free.dtype)))
        self._summaries[hop].note(entries)
        tiles = np.flatnonzero(sources := self._tables[hop].flat[entries])

        def link() -> None:
            self._words[Header.LISTED] = -1
            for pool in self._filled if hop == len(self.hops) - 1 else ():
                pool.nodes[start:stop] = pool.nodes[reused] = pool.nodes[0]
            for pool in self._children[hop].contents:
                for some in np.split(tiles, range(_COPIED, len(tiles), _COPIED)):
                    pool.nodes[slots[some]] = pool.nodes[sources[some]]
            self._words[Header.SPARE.of(hop)] = len(free) - len(reused)
            self._words[Header.USED.of(hop)] = stop
            self._tables[hop].flat[entries] = slots

        uninterrupted(link)

    def _drop(self, hop: int, entries: Array) -> None:
        """Release the nodes at these entries of a hop's table, and all below them."""
        table, spare = self._tables[hop].flat, self._words[Header.SPARE.of(hop)]
        entries = entries[table[entries] >= self.shared(hop)]
        if not len(entries):
            return
        slots = table[entries].astype(np.int64)
        if hop + 1 < len(self.hops):
            parents, below = np.nonzero(self._tables[hop + 1].nodes[slots])
            self._drop(hop + 1, slots[parents] * self._fanouts[hop + 1] + below)

        def unlink() -> None:
            self._words[Header.LISTED] = -1
            table[entries] = 0
            for pool in self._children[hop].contents:
                pool.nodes[slots] = 0
            self._children[hop].free.flat[spare : spare + len(slots)] = slots
            self._words[Header.SPARE.of(hop)] = spare + len(slots)

        uninterrupted(unlink)


def _distinct(values: Array) -> Array:
    """The sorted values of an array that may be changed, each once. `np.unique` hashes, which is far slower."""
    values.sort()
    return values[np.concatenate(([True], values[1:] != values[:-1]))]
