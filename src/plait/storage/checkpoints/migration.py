"""Open the pickles of Plait 0.1.0, which spell out its private modules and hold its pools as they lay in memory.

`pickle.loads` imports those names itself, so `install` supplies each one that no longer exists, from `NAMES`. A module
or a class can therefore be moved or renamed freely. A class that can no longer take what 0.1.0 gave it needs a new
name, and a function here that stands in for the old one. Contents are turned into records of version 1.
"""

import sys
from importlib import import_module
from math import prod
from types import ModuleType
from typing import Any

import numpy as np

from plait.layout import Layout, Swizzle
from plait.storage.checkpoints.blocks import branch_levels, describe_member, fill_nodes
from plait.storage.checkpoints.plain import Record, plain_array, plain_layout
from plait.storage.checkpoints.records import VERSION, describe, restore
from plait.storage.dtypes import Array
from plait.storage.fields import Field
from plait.storage.fieldtype import Digit, FieldType, Stage
from plait.storage.geometry import Tiles
from plait.storage.host import Tiled
from plait.storage.levels import Level, letters_of, runs_of, shape_of
from plait.storage.lists import Listed
from plait.storage.masked import Masked
from plait.storage.nodes import Nodes
from plait.storage.options import Options, Shape
from plait.storage.plans import plan_of
from plait.storage.skeleton import Member
from plait.storage.sparse import Sparse
from plait.storage.store import Store
from plait.storage.trees import Tree


def _strided(values: Array, strides: Shape, ndim: int, given: Layout | None) -> Any:
    layout = None if given is None else plain_layout(given)
    contents = {"values": plain_array(values), "strides": strides, "layout": layout}
    return restore(1, {"kind": "strided", "dtype": values.dtype.name, "device": "cpu", "ndim": ndim, **contents})


def _tiled(flat: Array, tiles: Tiles) -> Any:
    # The type that 0.1.0 compiled for is dropped, and made anew from the layout.
    return restore(VERSION, describe(Tiled(flat, tiles)))


def _on_gpu(store: Store, device: str) -> Any:
    return restore(VERSION, describe(store) | {"device": device})


def _set_state(nodes: Nodes, state: Any) -> None:
    fill_nodes(nodes, _contents(nodes.levels, nodes.members, *state))


def _contents(levels: tuple[Level, ...], members: tuple[Member, ...], root: Any, hops: Any) -> Record:
    """Walk down the stored tables, and gather the coordinates of the nodes that they lead to.

    `root` has the (places, values) of the filled entries of the first table, and then of any lengths beside it. For
    each hop, `hops` has the pools that it points into: the next table and any lengths, or the members and any masks.
    """
    kept, gates = plan_of(levels)  # 0.1.0 cut masks and lists into blocks by this rule, too
    (*runs, block), letters, leaf = runs_of(kept), letters_of(kept), gates[-1]
    pools: list[Array] = []
    slots, lengths = np.zeros(1, np.int64), None
    corners, side = [np.zeros((1, len(letters)), np.int64)], np.array(shape_of(kept, letters))
    for depth, run in enumerate(runs):
        if depth:
            parents, entries = np.nonzero(table := pools[0][slots])
            children = table[parents, entries]
        else:
            (entries, children), parents = root[0], np.zeros(len(root[0][0]), np.int64)
        if leaf.test == "length" and depth == leaf.depth:
            rows = entries // run[-1].sizes[0]
            lengths = pools[1][slots[parents], rows] if depth else _looked_up(rows, *root[1])
        elif lengths is not None:
            lengths = lengths[parents]
        corners.append(corners[-1][parents])
        axes, sizes = _digits(run, letters)
        for axis, size, index in zip(axes, sizes, np.unravel_index(entries, sizes), strict=True):
            side[axis] //= size
            corners[-1][:, axis] += index * side[axis]
        pools, slots = hops[depth][0], children

    def blocks(pool: Array, cell: Shape) -> Array:
        axes, sizes = _digits(block, letters)
        stored = pool[slots].reshape(len(slots), prod(cell), *sizes)
        return stored.transpose(0, *(2 + np.argsort(axes, kind="stable")), 1).reshape(len(slots), *side, *cell)

    return {
        "corners": corners[-1],
        "members": [describe_member(each, blocks(pool, each.cell)) for each, pool in zip(members, pools, strict=False)],
        "masks": blocks(pools[-1], ()) if leaf.test == "mask" else None,
        "lengths": lengths,
        "branches": [(level, corners[depth]) for level, depth in branch_levels(gates, len(runs))],
    }


def _digits(run: list[Level], letters: list[str]) -> tuple[list[int], list[int]]:
    """The axis and the size of each digit of a place in one node, the slowest first."""
    return [letters.index(a) for level in run for a in level.axes], [size for level in run for size in level.sizes]


def _looked_up(wanted: Array, places: Array, values: Array) -> Array:
    known = dict(zip(places.tolist(), values.tolist(), strict=True))
    return np.array([known.get(place, 0) for place in wanted.tolist()], np.int64)


NAMES: dict[str, dict[str, Any]] = {
    "plait.layout._layout": {"Layout": Layout},
    "plait.layout._swizzle": {"Swizzle": Swizzle},
    "plait.storage.fields": {"Field": Field},
    "plait.storage.fieldtype": {"Digit": Digit, "FieldType": FieldType, "Stage": Stage},
    "plait.storage.geometry": {"Tiles": Tiles},
    "plait.storage.gpu.store": {"_restore": _on_gpu},
    "plait.storage.levels": {"Level": Level},
    "plait.storage.lists": {"Listed": Listed},
    "plait.storage.masked": {"Masked": Masked},
    "plait.storage.nodes": {"Nodes": Nodes},
    "plait.storage.options": {"Options": Options},
    "plait.storage.skeleton": {"Member": Member},
    "plait.storage.sparse": {"Sparse": Sparse},
    "plait.storage.strided": {"_restore": _strided},
    "plait.storage.tiled": {"_restore": _tiled},
    "plait.storage.trees": {"Tree": Tree},
}
"""Every name that those pickles can hold, and what it means today. The names must never change."""


def install() -> None:
    """Any of those imports loads `plait.storage` first, which calls this."""
    Nodes.__setstate__ = _set_state  # type: ignore[attr-defined]
    for path, names in NAMES.items():
        try:
            module = import_module(path)
        except ModuleNotFoundError:
            module = sys.modules[path] = ModuleType(path)
        for name, meaning in names.items():
            vars(module).setdefault(name, meaning)
