"""The record of a sparse tree: its active blocks by their coordinates, with nothing of the pools and tables.

levels      as for a `Tree`
device      its name; "cpu" if this is missing
corners     the lowest cell of each of the n active blocks, counted from the origin, as an n x ndim array
members     for each field, its "dtype", a cell of "background", and its "blocks", of the shape (n, *block, *cell)
masks       which cells of the blocks are active, if the leaves are bitmasked; or else None
lengths     that of the list which each block is part of, if the leaves are lists; or else None
branches    pairs of a level above the blocks and the corners of its active nodes, since these may have no block
tiles       None if all inactive cells hold the background. Or else groups of tiles, each as the hops that lead to one,
            their corners, whether each is active, and for each member a cell for each
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from plait.storage.blocks import reordered
from plait.storage.checkpoints.plain import Record, plain_array, plain_levels, typed_array, typed_levels
from plait.storage.dtypes import Array, as_dtype
from plait.storage.fieldtype import Gate
from plait.storage.gpu.driver import as_device
from plait.storage.masks import packed, unpacked
from plait.storage.nodes import Nodes
from plait.storage.options import Shape, as_options
from plait.storage.skeleton import Member
from plait.storage.tiles import Tiles, plant, tiles_of


def describe_nodes(nodes: Nodes, wanted: Sequence[int] | None = None) -> Record:
    """With the members that have the `wanted` numbers, by default all."""
    leaf, wanted = nodes.gates[-1].test, wanted or range(len(nodes.members))
    with nodes.lock:
        slots, corners = nodes.blocks()
        members = [
            describe_member(nodes.members[k], _as_blocks(nodes, nodes.pools[k].nodes[slots], nodes.members[k].cell))
            for k in wanted
        ]
        branches = branch_levels(nodes.gates, len(nodes.hops))
        tiles = [(*group[:3], [plain_array(group.values[k]) for k in wanted]) for group in tiles_of(nodes)]
        return {
            "kind": "nodes",
            "levels": plain_levels(nodes.levels),
            "device": nodes.gpu.name if nodes.gpu else "cpu",
            "corners": corners,
            "members": members,
            "masks": _masks(nodes, slots) if leaf == "mask" else None,
            "lengths": nodes.state.flat[_rows(nodes, corners)] if leaf == "length" else None,
            "branches": [(level, nodes.blocks(depth)[1]) for level, depth in branches],
            "tiles": tiles if nodes.tiling else None,
        }


def describe_member(member: Member, blocks: Array) -> Record:
    dtype, cell, data = member
    background = np.frombuffer(data, dtype).reshape(cell) if data else np.zeros(cell, dtype)
    return {"dtype": dtype.name, "background": plain_array(background), "blocks": plain_array(blocks)}


def branch_levels(gates: tuple[Gate, ...], hops: int) -> list[tuple[int, int]]:
    """Each level whose children are nodes above the blocks, and the hops that lead to those."""
    pointers = [(level, gate.depth) for level, gate in enumerate(gates) if gate.is_own and gate.test == "slot"]
    return [(level, depth) for level, depth in pointers if depth < hops]


def restore_nodes(record: Record) -> Nodes:
    nodes = Nodes(
        typed_levels(record["levels"]),
        [_member(each) for each in record["members"]],
        as_device(record.get("device", "cpu")),
    )
    fill_nodes(nodes, record)
    return nodes


def fill_nodes(nodes: Nodes, record: Record) -> None:
    """Give a new tree the contents of a record."""
    if (tiles := record.get("tiles")) is not None:
        dtypes = [member.dtype for member in nodes.members]
        plant(
            nodes,
            [Tiles(depth, at, active, list(map(typed_array, values, dtypes))) for depth, at, active, values in tiles],
        )
    for level, corners in record["branches"]:
        _activate(nodes, corners, nodes.gates[level].depth)
    slots = _activate(nodes, record["corners"], len(nodes.hops))
    for member, pool, stored in zip(nodes.members, nodes.pools, record["members"], strict=True):
        runs = _as_runs(nodes, typed_array(stored["blocks"], member.dtype), prod(member.cell))
        pool.nodes.reshape(-1, *runs.shape[1:])[slots] = runs
    if record["masks"] is not None:
        nodes.state.nodes[slots] = packed(_as_runs(nodes, record["masks"], 1)[:, 0])
    if record["lengths"] is not None:
        nodes.state.flat[_rows(nodes, record["corners"])] = record["lengths"]


def _member(record: Record) -> Member:
    background = typed_array(record["background"], dtype := as_dtype(record["dtype"]))
    return Member(dtype, background.shape, as_options((), dtype, background.shape, 0, "error", background).background)


def _activate(nodes: Nodes, corners: Array, depth: int) -> Array:
    """Gives the slots of the nodes."""
    if not len(corners):
        return np.zeros(0, np.int64)
    if not ((corners >= 0) & (corners < nodes.shape)).all():
        raise ValueError("this stored field is damaged: it has a block outside its tree")
    return np.broadcast_to(nodes.find(list(corners.T), depth, activate=True), len(corners))


def _rows(nodes: Nodes, corners: Array) -> Array:
    return np.broadcast_to(nodes.list_rows(list(corners.T)), len(corners))


def _masks(nodes: Nodes, slots: Array) -> Array:
    return _as_blocks(nodes, unpacked(nodes.state.nodes[slots], nodes.block_cells), ())


def _as_blocks(nodes: Nodes, rows: Array, cell: Shape) -> Array:
    """In a pool, each element of the cell has a run of its own, in the order of the tree's last levels."""
    runs = rows.reshape(len(rows), prod(cell), nodes.block_cells)
    return reordered(runs, nodes.places()).swapaxes(1, 2).reshape(len(rows), *nodes.block_shape, *cell)


def _as_runs(nodes: Nodes, blocks: Array, elements: int) -> Array:
    cells = blocks.reshape(len(blocks), nodes.block_cells, elements)
    return reordered(cells.swapaxes(1, 2), np.argsort(nodes.places()))
