"""The store of a field whose leaves are bitmasked."""

from math import prod

import numpy as np

from plait.storage import masks
from plait.storage.addressing import PIECE, Positions
from plait.storage.blocks import reordered
from plait.storage.dtypes import Array
from plait.storage.fieldtype import Gate
from plait.storage.sparse import Sparse
from plait.storage.system import uninterrupted

_FARTHEST_COMPILED = 32
"""Compiled code dilates one cell at a time."""
_WORTH_COMPILING = 1 << 19
"""NumPy takes about as long for so many cells as the compiler does for a tree."""


class Masked(Sparse):
    def set_one(self, position: tuple[int, ...], value: Array) -> None:
        nodes = self.nodes
        with nodes.lock:
            # The mark comes first, so that Ctrl-C leaves no value in a cell without one.
            slot, place = nodes.activate_one(position), nodes.in_block.of_one(position)
            nodes.state.nodes[slot, place >> 3] |= 1 << (place & 7)
            self._pool.flat[slot * self._block_size + self._in_block.of_one(position)] = value

    def fill(self, cell: Array) -> None:
        nodes = self.nodes
        with nodes.lock:
            if self._partial:
                super().fill(cell)
                return
            used, cells = nodes.blocks_used, nodes.block_cells
            values = self._pool.nodes[:used].reshape(used, cell.size, cells)
            np.copyto(values, cell.reshape(-1, 1), where=masks.unpacked(nodes.state.nodes[:used, None], cells))

    def active(self) -> Positions:
        shape = self.extents[: self.ndim]
        with self.nodes.lock:
            self.nodes.expand_tiles()
            slots, corners = self.nodes.blocks()
            batch = max(16 * PIECE // self.nodes.block_cells, 1)
            parts = [
                self._cells(slots[start : start + batch], corners[start : start + batch])
                for start in range(0, len(slots) or 1, batch)
            ]
        cells = [np.concatenate(axis) for axis in zip(*parts, strict=True)]
        inside = np.all([axis < extent for axis, extent in zip(cells, shape, strict=True)], axis=0)
        cells = [axis[inside] for axis in cells]
        if 0 < prod(shape) < 2**62:
            return np.unravel_index(np.sort(np.ravel_multi_index(cells, shape)), shape)
        order = np.lexsort(cells[::-1])
        return [axis[order] for axis in cells]

    def is_active_one(self, position: tuple[int, ...]) -> bool:
        nodes, place = self.nodes, self.nodes.in_block.of_one(position)
        with nodes.lock:
            return bool(nodes.state.nodes[nodes.find_one(position), place >> 3] >> (place & 7) & 1)

    def dilate(self, cells: int, wrap: bool) -> None:
        self._dilate_cells(cells, wrap)

    def is_worth_compiling(self, reach: int = 0) -> bool:
        self.nodes.cells_visited += self.nodes.blocks_held * self.nodes.block_cells
        return self.nodes.cells_visited >= _WORTH_COMPILING and reach <= _FARTHEST_COMPILED

    def _weights(self, slots: Array) -> Array:
        return np.asarray(np.bitwise_count(self.nodes.state.nodes[slots]).sum(axis=1))

    def _passes(self, at: Positions, gate: Gate) -> Array:
        if gate.test != "mask":
            return super()._passes(at, gate)
        return masks.are_marked(self.nodes.state, self.nodes.find(at), self.nodes.in_block.of_many(at))

    def _open(self, at: Positions) -> Array:
        slots = super()._open(at)
        masks.mark(self.nodes.state, slots, self.nodes.in_block.of_many(at))
        return slots

    def _close(self, at: Positions, gate: Gate) -> None:
        self.nodes.expand_tiles()
        if gate.test != "mask":
            super()._close(at, gate)
            return
        nodes, is_active = self.nodes, self._passes(at, gate)
        at = [axis[is_active] for axis in at]

        def close() -> None:
            slots, firsts = np.unique(nodes.reset(at), return_index=True)
            emptied = firsts[~nodes.state.nodes[slots].any(axis=1) & (not nodes.tiling)]
            nodes.release([axis[emptied] for axis in at], gate.depth)

        uninterrupted(close)

    def _cells(self, slots: Array, corners: Array) -> list[Array]:
        nodes = self.nodes
        flags = reordered(masks.unpacked(nodes.state.nodes[slots], nodes.block_cells), nodes.places())
        block, *within = np.unravel_index(np.flatnonzero(flags), (len(slots), *nodes.block_shape))
        return [corners[block, axis] + places for axis, places in enumerate(within)]
