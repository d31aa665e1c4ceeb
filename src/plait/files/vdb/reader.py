"""Read a .vdb file: a header, and for each grid a descriptor, its metadata, its transform, its nodes and its leaves."""

import os
from typing import BinaryIO

import numpy as np

from plait.files.vdb.grids import LEAF, SIDES, Grid, Stretches, as_field
from plait.files.vdb.metadata import read_metadata, read_transform
from plait.files.vdb.stream import GRID_TYPES, HALF, MAGIC, MASK_GRID, NEWEST, OLDEST, SEPARATOR, Stream, damaged
from plait.files.vdb.values import Coding, read_nodes
from plait.storage import Field
from plait.storage.dtypes import Array
from plait.storage.masks import unpacked

_BYTE, _COORDINATE = np.dtype(np.uint8), np.dtype(("<i4", 3))
_UUID = 36


def read(file: BinaryIO) -> dict[str, Field]:
    if file.read(len(MAGIC)) != MAGIC:
        raise ValueError("it is not an OpenVDB file")
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    stream = Stream(file.read(size))
    _, version, _, _, has_offsets = stream.numbers("8s3I?")
    if not OLDEST <= version <= NEWEST:
        raise ValueError(f"it has version {version} of OpenVDB's format, and Plait reads {OLDEST} to {NEWEST}")
    stream.take(_UUID)
    read_metadata(stream)
    fields: dict[str, Field] = {}
    for _ in range(stream.count()):
        unique, type, parent = stream.string(), stream.string(), stream.string()
        *_, end, flags = stream.numbers("3qI")
        name, attrs = _shown(unique), read_metadata(stream)
        attrs["transform"] = read_transform(stream)
        if parent and _shown(parent) not in fields:
            raise damaged(f"the grid {name!r} shares the tree of one that it lacks")
        field = fields[_shown(parent)] if parent else as_field(_Tree(stream, name, type, flags).grid())
        if has_offsets and stream.at != end:
            raise damaged(f"the grid {name!r} does not end where its descriptor says")
        if name in fields or not name:
            name = next(each for number in range(len(fields) + 1) if (each := f"{name}[{number}]") not in fields)
        fields[name] = Field(field._store, field._options)
        fields[name].attrs = attrs
    return fields


def _shown(unique: str) -> str:
    name, separator, number = unique.partition(SEPARATOR)
    return f"{name}[{number}]" if separator else name


class _Tree:
    def __init__(self, stream: Stream, name: str, type: str, flags: int) -> None:
        self.stream, self.type = stream, type.removesuffix(HALF)
        if "ptdataidx" in type or "ptidx" in type:
            raise ValueError(
                f"{name!r} is a grid of points, and Plait reads only volumes; export the points as an array"
            )
        if self.type not in (*GRID_TYPES, MASK_GRID):
            raise ValueError(f"the grid {name!r} has the type {type[:60]!r}, which Plait does not read")
        stream.count()  # of the buffers in a leaf, which is 1
        background = np.asarray(stream.array(GRID_TYPES.get(self.type, np.dtype(bool)))[0])
        self.coding = Coding(background, flags, type.endswith(HALF))
        none = Stretches(np.zeros((0, 3), np.int64), np.zeros(0, bool), background[None][:0])
        self.tiles, self.corners = [[none] for _ in SIDES], [none.corners]

    def grid(self) -> Grid:
        stream, (tiles, children) = self.stream, self.stream.numbers("2I")
        rows = stream.array(np.dtype([("corner", _COORDINATE), ("value", self.coding.dtype), ("active", _BYTE)]), tiles)
        self.add_tiles(0, rows["corner"].astype(np.int64), rows["active"] != 0, rows["value"].copy())
        tops = []
        for _ in range(children):
            tops.append(stream.array(_COORDINATE)[0].tolist())
            self.node(1, np.array(tops[-1]))
        every = np.array([*tops, *rows["corner"].tolist()], np.int64).reshape(-1, 3)
        if (every % SIDES[0]).any() or tops != sorted(tops) or len(np.unique(every, axis=0)) < len(every):
            raise damaged("the children of a root are out of place")
        groups = [Stretches(*map(np.concatenate, zip(*own, strict=True))) for own in self.tiles]
        return Grid(self.coding.background, groups, np.concatenate(self.corners), self.leaves)

    def node(self, level: int, corner: Array) -> None:
        """One whose children have the side `SIDES[level]`."""
        stream, side = self.stream, SIDES[level - 1] // SIDES[level]
        masks = stream.array(_BYTE, 2 * side**3 // 8).reshape(2, -1)
        has_child, active = unpacked(masks, side**3)
        values = read_nodes(stream, self.coding, side**3, masks[1:], are_leaves=False)[1][0]

        def corners(places: Array) -> Array:
            return np.asarray(corner + SIDES[level] * np.stack(np.unravel_index(places, (side,) * 3), axis=1))

        places = np.flatnonzero(~has_child & (active | self.differ(values)))
        self.add_tiles(level, corners(places), active[places], values[places])
        children = corners(np.flatnonzero(has_child))
        if level + 1 < len(SIDES):
            for child in children:
                self.node(level + 1, child)
        else:
            self.corners.append(children)
            stream.take(len(children) * LEAF // 8)  # their masks, which come again with their values

    def differ(self, values: Array) -> Array:
        """From the background, in their bits."""
        background, word = self.coding.background, f"u{values.itemsize}"
        return np.asarray(
            (values.reshape(-1, background.size).view(word) != background.reshape(-1).view(word)).any(axis=1)
        )

    def add_tiles(self, level: int, corners: Array, active: Array, values: Array) -> None:
        kept = active | self.differ(values)
        self.tiles[level].append(Stretches(corners[kept], active[kept], values[kept]))

    def leaves(self, numbers: Array) -> tuple[Array, Array]:
        """The next ones. A leaf of bools has its mask, its corner and, unless they are that mask, its values."""
        size = LEAF // 8
        if self.coding.background.dtype != bool:
            return read_nodes(self.stream, self.coding, LEAF, np.zeros((len(numbers), size), _BYTE), are_leaves=True)
        width = size + _COORDINATE.itemsize + size * (self.type != MASK_GRID)
        rows = self.stream.array(_BYTE, len(numbers) * width).reshape(-1, width)
        return rows[:, :size], unpacked(rows[:, :size] if self.type == MASK_GRID else rows[:, -size:], LEAF)
