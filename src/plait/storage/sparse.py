"""The store of one field in a sparse tree."""

from math import prod
from typing import Any

import numpy as np

from plait.errors import LayoutError
from plait.storage import blocks
from plait.storage.addressing import (
    PIECE,
    Box,
    DigitSum,
    Positions,
    axis_words,
    common_shape,
    interned,
    mesh,
    whole,
)
from plait.storage.dtypes import Array
from plait.storage.fieldtype import NARROW_LIMIT, Digit, FieldType, Gate, Header, Stage
from plait.storage.levels import letters_of, shape_of
from plait.storage.nodes import Nodes
from plait.storage.options import Options, Shape
from plait.storage.pictures import blocks_picture
from plait.storage.store import Store
from plait.storage.system import address_of


class Sparse(Store):
    """One member of `nodes`. In a block, each element of the cell has a run of its own, so that it loads as a vector.

    A `partial` store is a trimmed view: the cells beyond its shape belong to another field and are not just padding.
    Here every cell of an active block is active; `Masked` and `Listed` know better.
    """

    nodes: Nodes

    def __init__(self, tree: Any, nodes: Nodes, member: int, shape: Shape, partial: bool = False) -> None:
        self.nodes, self.gpu = nodes, nodes.gpu
        self.dtype, self._cell, background = nodes.members[member]
        self.extents = shape + self._cell
        self.ndim = len(shape)
        self._tree = tree
        self._member = member
        self._partial = partial
        self._background = np.frombuffer(background, self.dtype).reshape(self._cell) if background else None
        self._pool = nodes.pools[member]
        self._block_size = self._pool.node.size
        strides = [prod(nodes.block_shape + self._cell[k + 1 :]) for k in range(len(self._cell))]
        outer = [Digit(self.ndim + k, 1, None, stride) for k, stride in enumerate(strides)]
        self._digits = (*nodes.block.digits, *reversed(outer))
        self._in_block = DigitSum(self._digits)

    def describe(self, options: Options) -> tuple[FieldType, tuple[int, ...]]:
        if options.background != self.nodes.members[self._member].background:
            raise ValueError("a sparse field's inactive cells hold its background, so give that to tree.place()")
        elements = self._pool.capacity * self._block_size
        field_type = FieldType(
            dtype=self.dtype,
            ndim=self.ndim,
            extents=self.extents,
            origin=options.origin + (0,) * len(self._cell),
            block=Stage(self._digits, self._block_size),
            unit=self.dtype.itemsize,
            hops=tuple(self.nodes.hops),
            boundary=options.boundary,
            background=options.background,
            narrow=self.nodes.narrow and max(elements, *self.nodes.shape) < NARROW_LIMIT,
            gates=self.nodes.gates,
            device=self.gpu.name if self.gpu else "cpu",
        )
        words = (self._pool.address, address_of(self.nodes.header), *axis_words(self.extents, options.origin))
        return interned(field_type), words

    def narrowed(self, extents: Shape, ndim: int) -> Store:
        if ndim != self.ndim:
            raise LayoutError("the cell of a sparse field cannot change; give tree.place() a dtype with that cell")
        is_partial = self._partial or extents != self.extents
        return type(self)(self._tree, self.nodes, self._member, extents[:ndim], is_partial)

    @property
    def layout(self) -> Any:
        return self._tree

    @property
    def nbytes(self) -> int:
        with self.nodes.lock:
            return self.nodes.blocks_held * self._pool.node.nbytes + self.nodes.table_bytes // len(self.nodes.members)

    @property
    def has_tree_to_itself(self) -> bool:
        """Whether the tree holds no values but this store's."""
        return len(self.nodes.members) == 1 and not self._partial

    def why_unwritable(self) -> None:
        return None

    def get_one(self, position: tuple[int, ...]) -> Any:
        with self.nodes.lock:
            return self._pool.flat[self.nodes.find_one(position) * self._block_size + self._in_block.of_one(position)]

    def set_one(self, position: tuple[int, ...], value: Array) -> None:
        nodes = self.nodes
        with nodes.lock:
            slot = nodes.activate_one(position)
            self._pool.flat[slot * self._block_size + self._in_block.of_one(position)] = value

    def get(self, at: Positions) -> Array:
        with self.nodes.lock:
            return np.asarray(self._pool.flat.take(self._offsets(self.nodes.find(at), at)))

    def set(self, at: Positions, values: Array) -> None:
        if all(common_shape(at)):
            with self.nodes.lock:
                offsets = self._offsets(self._open(at), at)  # first, since it may replace `flat`
                self._pool.flat[offsets] = values

    def read(self, box: Box) -> Array:
        with self.nodes.lock:
            cells = prod(map(len, box[: self.ndim]))
            if not self.nodes.tiling and cells > max(PIECE, 8 * self.nodes.blocks_used * prod(self.nodes.block_shape)):
                return self._read_mostly_empty(box)
            return super().read(box)

    def write(self, box: Box, values: Array) -> None:
        if not all(box):
            return
        touched = tuple(map(_one_in_each_block, box, self.nodes.block_shape))
        with self.nodes.lock:
            # Activating everything first means that running out of memory changes no value.
            self.nodes.check_room(prod(map(len, touched)))
            self.nodes.find(mesh(touched), activate=True)
            super().write(box, values)

    def fill(self, cell: Array) -> None:
        with self.nodes.lock:
            if self._partial:
                self._fill_cells(cell)
            else:
                runs = self._pool.nodes.reshape(-1, cell.size, self.nodes.block_cells)
                runs[self.nodes.held_slots()] = cell.reshape(-1, 1)

    def active(self) -> Positions:
        return blocks.cells_of(self.corners(), self.nodes.block_shape, self.extents[: self.ndim])

    def corners(self) -> Array:
        """The lowest cell of each active block, as a row."""
        with self.nodes.lock:
            self.nodes.expand_tiles()
            _, corners = self.nodes.blocks()
        inside: Array = corners[(corners < self.extents[: self.ndim]).all(axis=1)]
        return inside

    def blocks(self) -> Array:
        """The last level may be smaller than a block, or have been cut into several."""
        shape, levels = self.extents[: self.ndim], self.nodes.levels
        sides = shape_of(levels[-1:], letters_of(levels))
        return blocks.covering(self.corners(), self.nodes.block_shape, shape, sides)

    def is_active_one(self, position: tuple[int, ...]) -> bool:
        with self.nodes.lock:
            return self.nodes.find_one(position) != 0

    def is_active(self, at: Positions, gate: Gate) -> Array:
        with self.nodes.lock:
            return np.array(np.broadcast_to(self._passes(at, gate), common_shape(at)))

    def activate(self, at: Positions, gate: Gate) -> None:
        if all(common_shape(at)):
            with self.nodes.lock:
                if gate.test in ("mask", "length"):
                    self._open(at)
                else:
                    self.nodes.find(at, gate.depth, activate=True)

    def deactivate(self, at: Positions, gate: Gate) -> None:
        if all(common_shape(at)):
            with self.nodes.lock:
                self._close([np.ravel(axis) for axis in np.broadcast_arrays(*at)], gate)

    def dilate(self, cells: int, wrap: bool) -> None:
        nodes, shape = self.nodes, self.extents[: self.ndim]
        with nodes.lock:
            if len(corners := self.corners()):
                corners = blocks.dilated(corners, nodes.block_shape, shape, cells, wrap, nodes.check_room)
                nodes.find(list(corners.T), activate=True)

    def picture(self, origin: Shape) -> str:
        nodes, shape = self.nodes, self.extents[: self.ndim]
        with nodes.lock:
            slots, corners = nodes.blocks()
            inside = (corners < shape).all(axis=1)
            return blocks_picture(corners[inside], self._weights(slots[inside]), nodes.block_shape, shape, origin)

    def _weights(self, slots: Array) -> Array:
        """How full some blocks are."""
        return np.ones(len(slots))

    def _passes(self, at: Positions, gate: Gate) -> Array:
        """Whether cells pass a gate, in a shape that broadcasts to theirs."""
        if gate.test == "none":
            return np.array(True)
        return np.asarray(self.nodes.find(at, gate.depth) >= self.nodes.header[Header.INACTIVE.of(gate.depth - 1)])

    def _open(self, at: Positions) -> Array:
        """Activate cells, and give the slots of their blocks."""
        return self.nodes.find(at, activate=True)

    def _close(self, at: Positions, gate: Gate) -> None:
        """Deactivate the nodes that hold some cells, given as flat arrays."""
        self.nodes.release(at, gate.depth)

    def _fill_cells(self, cell: Array) -> None:
        with self.nodes.lock:
            at = [axis.reshape(-1, *[1] * len(self._cell)) for axis in self.active()]
            self.set([*at, *mesh(whole(self._cell))], cell)

    def _dilate_cells(self, cells: int, wrap: bool) -> None:
        nodes, shape = self.nodes, self.extents[: self.ndim]

        def check_room(count: int) -> None:
            nodes.check_room(count // nodes.block_cells)

        with nodes.lock:
            if len(active := np.stack(self.active(), axis=1)):
                self._open(list(blocks.dilated(active, (1,) * self.ndim, shape, cells, wrap, check_room).T))

    def _offsets(self, slots: Array, at: Positions) -> Array:
        return np.broadcast_to(slots * self._block_size + self._in_block.of_many(at), common_shape(at))

    def _read_mostly_empty(self, box: Box) -> Array:
        """Start from the background, and visit the active cells in place of the box's."""
        outer, inner = box[: self.ndim], np.ix_(*box[self.ndim :])
        result = np.zeros([len(axis) for axis in box], self.dtype)
        if self._background is not None:
            result[...] = self._background[inner]
        corners, block = self.corners(), self.nodes.block_shape
        batch = max(PIECE // prod(block), 1)
        for start in range(0, len(corners), batch):
            at = blocks.cells_of(corners[start : start + batch], block, self.extents[: self.ndim])
            where = [(cells - axis.start) // axis.step for cells, axis in zip(at, outer, strict=True)]
            inside = np.ones(len(at[0]), bool)
            for cells, n, axis in zip(at, where, outer, strict=True):
                inside &= (n >= 0) & (n < len(axis)) & (n * axis.step == cells - axis.start)
            at = [cells[inside].reshape(-1, *[1] * len(inner)) for cells in at]
            result[tuple(n[inside] for n in where)] = self.get([*at, *inner])
        return result


def _one_in_each_block(axis: range, side: int) -> range:
    """A cell of each block that a range passes through."""
    low, high = sorted((axis[0], axis[-1]))
    return axis if abs(axis.step) >= side else range(low // side * side, high + 1, side)
