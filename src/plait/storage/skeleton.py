"""The memory of a sparse tree, which the fields of one `place` call share: its pools, and the header that counts them.

Compiled code changes the same tables and header, so they are the only state: nothing here is cached.
"""

import threading
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from math import prod
from typing import NamedTuple

import numpy as np

from plait.storage.addressing import DigitSum
from plait.storage.dtypes import Array, DType
from plait.storage.fieldtype import NARROW_LIMIT, Gate, Header
from plait.storage.gpu.driver import Gpu
from plait.storage.levels import Level, letters_of, runs_of, shape_of, stages_of
from plait.storage.masks import mask_bytes
from plait.storage.options import Shape
from plait.storage.plans import plan_of
from plait.storage.pools import NodeType, Pool, PoolGroup, reserve
from plait.storage.summaries import Summary, summary_types
from plait.storage.system import Buffer, address_of, after_fork, array_at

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
    group: PoolGroup
    """All of these, and the summary or the list of blocks."""


class Skeleton:
    """The tables of a tree and a pool of blocks for each member."""

    state: Pool
    """The masks or the lengths, if the tree has any."""

    def __init__(self, levels: tuple[Level, ...], members: Sequence[Member], gpu: Gpu | None = None) -> None:
        self.lock: AbstractContextManager[object] = threading.RLock()
        self.gpu = gpu
        self.levels = levels
        self.members = tuple(members)
        kept, self.gates = plan_of(levels)
        if gpu:
            _check_fit_for(gpu, self.gates[-1])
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
        self.cells_visited = 0
        """By the operations that could have been compiled."""
        self._reserve()
        self._fill_first_blocks()
        self._write_header()
        _living[address_of(self.header)] = self

    @property
    def narrow(self) -> bool:
        """Whether every index into a table fits in an int32."""
        return all(table.capacity * table.node.size < NARROW_LIMIT for table in self._tables)

    @property
    def table_bytes(self) -> int:
        """The memory in use for anything but blocks."""
        others = [[pool for pool in children.contents if pool not in self.pools] for children in self._children]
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

    @property
    def tiling(self) -> int:
        return self._words[Header.TILING]

    def node_shape(self, depth: int) -> Shape:
        """The cells below a node that so many hops lead to."""
        levels = [level for run in self._runs for level in run]
        return shape_of([level for run in self._runs[depth:] for level in run], letters_of(levels))

    def shared(self, hop: int) -> int:
        return self._words[Header.SHARED.of(hop)]

    def held_slots(self) -> Array | slice:
        """An index for the active blocks in a member's pool."""
        used, free = self.blocks_used, self._free(len(self.hops) - 1)
        return np.delete(np.arange(1, used), free - 1) if len(free) else slice(1, used)

    def check_room(self, blocks: int) -> None:
        """Raise MemoryError unless the pools can hold this many blocks in all."""
        if blocks >= self._list.capacity:
            raise self._exhausted(len(self.hops) - 1, blocks)

    def _reserve(self) -> None:
        tables = [[NodeType(_SLOT, fanout, scattered=True)] for fanout in self._fanouts]
        blocks = [NodeType(member.dtype, prod(self.block_shape + member.cell)) for member in self.members]
        contents, leaf = [*tables, blocks], self.gates[-1]
        if leaf.test == "mask":
            blocks.append(NodeType(np.dtype(np.uint8), mask_bytes(self.block_cells)))
        elif leaf.test == "length":
            tables[leaf.depth].append(NodeType(_WORD, self._fanouts[leaf.depth] // self.list_entries, scattered=True))
        records = [[], *[[NodeType(_SLOT, 1), NodeType(_WORD, 1)] for _ in self.hops]]
        indices = [*map(summary_types, self._fanouts), [NodeType(_WORD, len(self.shape))]]
        counts = [1, *(1 + prod(self._fanouts[: hop + 1]) for hop in range(len(self.hops)))]
        # Room for the nodes that tiles share. A tree with tiles is too vast to fill with blocks.
        if leaf.test == "mask":
            counts[1:-1] = [2 * count for count in counts[1:-1]]
        groups = reserve(
            [(n, a + b + c) for n, a, b, c in zip(counts, contents, records, indices, strict=True)], self.gpu
        )
        self._root = groups[0].pools[: len(contents[0])]
        self._children = [
            _Children(group.pools[:n], group.pools[n], group.pools[n + 1], group)
            for group, n in zip(groups[1:], map(len, contents[1:]), strict=True)
        ]
        self._list = groups[-1].pools[-1]
        self._tables = [group.pools[0] for group in groups[:-1]]
        self._summaries = [
            Summary(group.pools[0], group.pools[-1] if index else None)
            for group, index in zip(groups[:-1], indices, strict=False)
        ]
        self.pools = groups[-1].pools[: len(self.members)]
        if leaf.test in ("mask", "length"):
            self.state = groups[leaf.depth].pools[len(contents[leaf.depth]) - 1]
        steps = zip(self._tables, self._fanouts, self._entries, strict=True)
        self._path = [(table.items(), fanout, entry.of_one) for table, fanout, entry in steps]

    def _fill_first_blocks(self) -> None:
        self._filled: list[Pool] = []
        for member, pool in zip(self.members, self.pools, strict=True):
            if member.background:
                pool.nodes[0] = np.repeat(np.frombuffer(member.background, member.dtype), prod(self.block_shape))
                self._filled.append(pool)

    def _write_header(self) -> None:
        fills, members = (
            [word for pool in pools for word in (pool.address, pool.node.nbytes, pool.flat.itemsize)]
            for pools in (self._filled, self.pools)
        )
        length, lists = Header.TABLE.of(len(self.hops)), [*fills, 0, *members, 0]
        self.header: Array = _zero_words(length + len(lists), self.gpu)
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
            words[Header.USED.of(hop)] = words[Header.SHARED.of(hop)] = words[Header.INACTIVE.of(hop)] = 1
            words[Header.NODE.of(hop)] = table.node.nbytes
            words[Header.CAPACITY.of(hop)] = children.free.capacity
            words[Header.FREE.of(hop)] = children.free.address
            words[Header.STAMPS.of(hop)] = children.stamps.address
            words[Header.BACKED.of(hop)] = children.group.backed
            words[Header.GROUP.of(hop)] = id(children.group)

    def _make_room(self, hop: int, count: int) -> None:
        """Give memory to the first so many nodes that a hop points into, or raise MemoryError."""
        if count > self._words[Header.BACKED.of(hop)]:
            self._words[Header.BACKED.of(hop)] = backed = self._children[hop].group.grow(count)
            if count > backed:
                raise self._exhausted(hop, count - 1)

    def _held(self, hop: int) -> int:
        return self._words[Header.USED.of(hop)] - self._words[Header.SPARE.of(hop)]

    def _free(self, hop: int) -> Array:
        return self._children[hop].free.flat[: self._words[Header.SPARE.of(hop)]]

    def _used(self) -> list[int]:
        return [self._words[Header.USED.of(hop)] for hop in range(len(self.hops))]

    def _exhausted(self, hop: int, needed: int) -> MemoryError:
        return MemoryError(
            f"the tree would need {needed:,} nodes below {self._runs[hop][-1]}, more than memory has room for; "
            "activate fewer cells, or use smaller blocks"
        )


def _check_fit_for(gpu: Gpu, leaf: Gate) -> None:
    if leaf.test == "length":
        raise ValueError("a tree with a dynamic level cannot live on a GPU; keep it on 'cpu', or use a bitmasked level")
    if not gpu.pages_on_demand:
        raise ValueError(
            f"a sparse field needs memory whose pages are made on demand, which the driver of {gpu.name} lacks, as on "
            "Windows and WSL; keep it on 'cpu', or use a tree whose levels are all dense"
        )


def _zero_words(count: int, gpu: Gpu | None) -> Array:
    if gpu is None:
        return Buffer(count * _WORD.itemsize).bytes.view(_WORD)
    memory = gpu.managed(count * _WORD.itemsize)
    words = array_at(memory.address, memory, _WORD, (count,), (_WORD.itemsize,))
    words[:] = 0
    return words


class _Unreachable(nullcontext[None]):
    """The lock of a tree on a GPU in a forked child, which does not have that memory."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu

    def __enter__(self) -> None:
        self._gpu.enter()


_living: "weakref.WeakValueDictionary[int, Skeleton]" = weakref.WeakValueDictionary()
"""By the addresses of their headers."""


def tree_at(header: int) -> Skeleton:
    return _living[header]


def _release_locks() -> None:
    """In a forked child, the threads that held locks or were listing blocks are gone."""
    for nodes in _living.values():
        if nodes.gpu:
            nodes.lock = _Unreachable(nodes.gpu)
            continue
        nodes.lock = threading.RLock()
        nodes.header[[Header.LOCK.of(hop) for hop in range(len(nodes.hops))]] = 0
        nodes.header[[Header.LISTED, Header.WIPED]] = -1, 0


after_fork(_release_locks)
