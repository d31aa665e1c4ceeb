"""Tiles, as OpenVDB calls them: stretches of a bitmasked tree that hold one value, and have no node of their own.

The table's entry for a tile leads to a shared, read-only node, as an empty one leads to slot 0. So a read needs no
branch, and activation copies that node. `Header.SHARED` has the order of the slots.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plait.storage.dtypes import Array
from plait.storage.fieldtype import Header, Tiling
from plait.storage.masks import packed
from plait.storage.nodes import Nodes


class Tiles(NamedTuple):
    """Some tiles of one size."""

    depth: int
    """The hops that lead to one."""
    corners: Array
    """The lowest cell of each, as a row."""
    active: Array
    values: Sequence[Array]
    """For each member of the tree, a cell for each tile."""


def plant(nodes: Nodes, groups: Sequence[Tiles]) -> None:
    """Give a new tree its tiles, before any block. From then on, its inactive cells may hold any value."""
    words, last = nodes.header, len(nodes.hops) - 1
    groups = [group for group in groups if len(group.corners)]
    words[Header.TILING] = Tiling.ACTIVE if any(group.active.any() for group in groups) else Tiling.INACTIVE
    if not groups:
        return
    depths = np.concatenate([np.full(len(group.corners), group.depth) for group in groups])
    corners, active = (np.concatenate(part) for part in zip(*(group[1:3] for group in groups), strict=True))
    values = [np.concatenate(part) for part in zip(*(group.values for group in groups), strict=True)]
    keys = np.hstack([column.reshape(len(active), -1).view(np.uint8) for column in (active, *values)])
    _, firsts, kinds = np.unique(keys.view(f"V{keys.shape[1]}").ravel(), return_index=True, return_inverse=True)

    needed = [np.unique(kinds[depths <= hop + 1]) for hop in range(last + 1)]
    for hop, own in enumerate(needed):
        nodes._make_room(hop, 1 + len(own))
        words[Header.USED.of(hop)] = words[Header.SHARED.of(hop)] = 1 + len(own)
        words[Header.INACTIVE.of(hop)] = 1 + np.count_nonzero(~active[firsts[own]])
        if hop < last:
            nodes._tables[hop + 1].nodes[1 : 1 + len(own)] = 1 + np.searchsorted(needed[hop + 1], own)[:, None]
    for pool, column in zip(nodes.pools, values, strict=True):
        runs = pool.nodes[1 : 1 + len(firsts)].reshape(len(firsts), -1, nodes.block_cells)
        runs[...] = column[firsts].reshape(len(firsts), -1, 1)
    nodes.state.nodes[1 : 1 + len(firsts)] = packed(np.repeat(active[firsts, None], nodes.block_cells, axis=1))

    for hop in np.unique(depths - 1).tolist():
        at = list(corners[depths == hop + 1].T)
        entries = nodes.entries_of(hop, nodes.find(at, hop, activate=True), at)
        nodes._tables[hop].flat[entries] = 1 + np.searchsorted(needed[hop], kinds[depths == hop + 1])


def tiles_of(nodes: Nodes) -> list[Tiles]:
    """Those of each size, the largest first."""
    groups = []
    for hop in range(len(nodes.hops) if nodes.tiling else 0):
        parents, lows = nodes.blocks(hop)
        table = nodes._tables[hop].nodes[parents]
        rows, entries = np.nonzero((table > 0) & (table < nodes.shared(hop)))
        slots, corners = table[rows, entries], nodes.moved(hop, lows[rows], entries)
        active = slots >= nodes.header[Header.INACTIVE.of(hop)]
        for below in nodes._tables[hop + 1 :]:
            slots = below.nodes[slots, 0]
        pairs = zip(nodes.pools, nodes.members, strict=True)
        values = [pool.nodes[slots, :: nodes.block_cells].reshape(len(slots), *each.cell) for pool, each in pairs]
        groups.append(Tiles(hop + 1, corners, active, values))
    return groups
