"""An OpenVDB grid as leaves and tiles, and the field that it becomes or comes from.

A root holds upper nodes of 32^3 children, which hold lower nodes of 16^3, which hold leaves of 8^3 voxels. Children and
voxels are in row-major order. A tile is a value in the place of a child.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from plait.storage import Field, asfield, root
from plait.storage.blocks import covering
from plait.storage.dtypes import Array
from plait.storage.masks import packed
from plait.storage.sparse import Sparse
from plait.storage.tiles import Tiles, plant, tiles_of

SIDES = (4096, 128, 8)
"""In voxels, of an upper node, a lower node and a leaf."""
LEAF, BATCH = 512, 1024
"""The voxels of a leaf, and the leaves that are handled at a time."""
_ROOM = 1000


class Stretches(NamedTuple):
    """The tiles of one size."""

    corners: Array
    active: Array
    values: Array


class Grid(NamedTuple):
    background: Array
    tiles: Sequence[Stretches]
    """For each of the `SIDES`."""
    corners: Array
    """Of the leaves."""
    leaves: Callable[[Array], tuple[Array, Array]]
    """Gives the masks and the values of the leaves with some numbers."""


def as_field(grid: Grid) -> Field:
    """Its leaves are asked for in order. The tree is the same for all grids near the origin, so they share kernels."""
    groups = zip([*(each.corners for each in grid.tiles), grid.corners], [*SIDES, SIDES[-1]], strict=True)
    reach = max((max(-corners.min(), corners.max() + side) for corners, side in groups if len(corners)), default=0)
    half = max(1 << int(reach + _ROOM - 1).bit_length(), SIDES[0])
    counts = [2 * half // SIDES[1]] if half == SIDES[0] else [2 * half // SIDES[0], 32]
    while len(counts) > 1 and counts[0] > 32:
        counts[:1] = counts[0] // 16, 16
    tree, background = root, grid.background
    for count in (*counts, 16):
        tree = tree.pointer("ijk", count)
    dtype = np.dtype((background.dtype, background.shape))
    field = tree.bitmasked("ijk", 8).place(dtype, origin=-half, background=background, boundary="constant")
    nodes = field._nodes
    assert nodes
    depths = enumerate(grid.tiles, len(nodes.hops) - 2)
    plant(nodes, [Tiles(depth, each.corners + half, each.active, [each.values]) for depth, each in depths])
    slots = nodes.find(list(grid.corners.T + half), activate=True)
    runs = nodes.pools[0].nodes.reshape(-1, background.size, LEAF)
    for numbers in batches(len(grid.corners)):
        nodes.state.nodes[slots[numbers]], values = grid.leaves(numbers)
        runs[slots[numbers]] = values.reshape(len(numbers), LEAF, -1).swapaxes(1, 2)
    return field


def batches(count: int) -> list[Array]:
    return np.split(np.arange(count), range(BATCH, count, BATCH)) if count else []


def as_grid(field: Field, name: str) -> Grid:
    store, origin, background = field._store, np.array(field.origin, np.int64), field._background
    tiles = [Stretches(np.zeros((0, 3), np.int64), np.zeros(0, bool), np.zeros((0, *field.cell), field.dtype))] * 3
    if not isinstance(store, Sparse):
        corners = covering(
            np.zeros((int(all(field.shape)), 3), np.int64), field.shape, field.shape, (8, 8, 8), field.origin
        )
        return Grid(background, tiles, corners, _gatherer(field, corners))
    nodes, sides = store.nodes, store.nodes.block_shape
    slots, corners = nodes.blocks()
    is_whole = sides == (8, 8, 8) and field.shape == nodes.shape and not (origin % 8).any()
    if not (is_whole and nodes.gates[-1].test == "mask" and np.array_equal(nodes.places(), np.arange(LEAF))):
        if nodes.tiling:
            raise ValueError(
                f"a .vdb file cannot hold `{name}`, whose tiles are trimmed or moved; change its transform"
            )
        corners = covering(store.corners(), sides, field.shape, (8, 8, 8), field.origin)
        return Grid(background, tiles, corners, _gatherer(field, corners))
    for group, level in zip(tiles_of(nodes)[::-1], (2, 1, 0), strict=False):
        if ((group.corners + origin) % SIDES[level]).any():
            raise ValueError(
                f"a .vdb file cannot hold `{name}`, whose tiles have been moved; change its transform instead"
            )
        tiles[level] = Stretches(group.corners + origin, group.active, group.values[store._member])

    def leaves(numbers: Array) -> tuple[Array, Array]:
        runs = store._pool.nodes[slots[numbers]].reshape(len(numbers), -1, LEAF)
        return nodes.state.nodes[slots[numbers]], np.ascontiguousarray(runs.swapaxes(1, 2)).reshape(
            -1, LEAF, *field.cell
        )

    return Grid(background, tiles, corners + origin, leaves)


def _gatherer(field: Field, corners: Array) -> Callable[[Array], tuple[Array, Array]]:
    """For any layout."""
    padded = asfield(field.to("cpu"), boundary="constant")

    def leaves(numbers: Array) -> tuple[Array, Array]:
        steps = np.indices((8, 8, 8), sparse=True)
        at = tuple(corners[numbers, axis, None, None, None] + step for axis, step in enumerate(steps))
        return packed(padded.is_active(at).reshape(-1, LEAF)), padded[at].reshape(-1, LEAF, *field.cell)

    return leaves
