"""Write a .vdb file, in the order in which `reader` takes it."""

import re
import struct
import uuid
from collections.abc import Mapping
from itertools import chain, compress
from typing import Any, BinaryIO

import numpy as np

from plait.files.attributes import checked
from plait.files.vdb.grids import LEAF, SIDES, Grid, as_grid, batches
from plait.files.vdb.metadata import metadata_bytes, transform_bytes
from plait.files.vdb.stream import GRID_TYPES, HALF, MAGIC, SEPARATOR, WRITTEN, sized
from plait.files.vdb.values import ACTIVE_ONLY, BLOSC, ZIP, Coding, default_flags, node_bytes
from plait.storage import Field
from plait.storage.dtypes import Array
from plait.storage.masks import packed, unpacked

_LIBRARY = 10, 0
"""The version of OpenVDB whose files these are like."""
_METHODS = {"zip": ZIP, "blosc": BLOSC, "active values": ACTIVE_ONLY, "none": 0}
"""As the metadata "file_compression" names them."""
_TYPES = {dtype: name for name, dtype in GRID_TYPES.items()}


def write(file: BinaryIO, fields: Mapping[str, Any]) -> None:
    header = struct.pack("<8s3I?", MAGIC, WRITTEN, *_LIBRARY, True) + str(uuid.uuid4()).encode()
    file.write(header + metadata_bytes({}, "") + struct.pack("<I", len(fields)))
    for name, field in fields.items():
        _write_grid(file, name, field)


def _write_grid(file: BinaryIO, name: str, field: Any) -> None:
    dtype = np.dtype((np.float32 if field.dtype == np.float16 else field.dtype, field.cell))
    if not isinstance(field, Field) or dtype not in _TYPES:
        raise TypeError(
            f"a .vdb file cannot hold `{name}`, whose cells are {np.dtype((field.dtype, field.cell))}; it takes "
            "float16, float32, float64, int32, int64 and bool, and 3-vectors of floats or of int32."
        )
    if field.ndim != 3:
        raise ValueError(
            f"a .vdb file cannot hold `{name}`, which has {field.ndim} axes and not 3; for vectors, give cell=1"
        )
    attrs, grid = checked(field.attrs, name), as_grid(field, name)
    transform, flags = transform_bytes(attrs.pop("transform", np.eye(4)), name), _flags(attrs, name)
    wants_halves = field.dtype == np.float16 or attrs.get("is_saved_as_half_float", False)
    is_half = bool(wants_halves) and dtype.base.kind == "f" and _fits_halves(grid)
    tree = _Tree(grid, Coding(grid.background.astype(dtype.base), flags, is_half), name)
    leaves, nodes = tree.leaves(), tree.root()

    numbered = re.fullmatch(r"(.*)\[(\d+)\]", name)
    attrs = {key: value for key, value in attrs.items() if not key.startswith("file_")} | tree.statistics()
    attrs["name"], attrs["is_saved_as_half_float"] = numbered[1] if numbered else name, is_half
    attrs["file_compression"] = " + ".join(method for method, flag in _METHODS.items() if flags & flag) or "none"
    descriptor = (
        sized(SEPARATOR.join(numbered.groups()) if numbered else name)
        + sized(_TYPES[dtype] + HALF * is_half)
        + sized("")
    )
    topology = struct.pack("<I", flags) + metadata_bytes(attrs, name) + transform + nodes
    start = file.tell() + len(descriptor) + struct.calcsize("<3q")
    offsets = struct.pack("<3q", start, start + len(topology), start + len(topology) + sum(map(len, leaves)))
    file.writelines([descriptor, offsets, topology, *leaves])


def _flags(attrs: Mapping[str, Any], name: str) -> int:
    if "file_compression" not in attrs:
        return default_flags()
    methods = [method.strip() for method in str(attrs["file_compression"]).split("+")]
    if not _METHODS.keys() >= {*methods} or {"zip", "blosc"} <= {*methods}:
        raise ValueError(
            f"{name}.attrs['file_compression'] must be 'none', 'zip' or 'blosc', perhaps + 'active values'"
        )
    return sum({_METHODS[method] for method in methods})


def _fits_halves(grid: Grid) -> bool:
    """Whether 16 bits lose nothing of what they would hold."""

    @np.errstate(over="ignore")
    def fit(values: Array) -> bool:
        return np.array_equal(values.astype(np.float16), values, equal_nan=True)

    own = (grid.background, *(each.values for each in grid.tiles))
    return all(map(fit, own)) and all(fit(grid.leaves(numbers)[1]) for numbers in batches(len(grid.corners)))


class _Tree:
    def __init__(self, grid: Grid, coding: Coding, name: str) -> None:
        self.grid, self.coding = grid, coding
        every = np.concatenate([grid.corners, *(each.corners for each in grid.tiles)])
        if every.size and not -(2**31) <= every.min() <= every.max() < 2**31:
            raise ValueError(f"a .vdb file cannot hold `{name}`, whose coordinates do not fit 32 bits")
        self.order = np.lexsort([(grid.corners[:, axis] // side) for side in SIDES for axis in range(3)][::-1])
        self.corners, self.masks = grid.corners[self.order], np.zeros((len(self.order), LEAF // 8), np.uint8)
        self.kept = np.ones(len(self.order), bool)
        """A leaf is left out if all of it is inactive background."""

    def leaves(self) -> list[bytes]:
        """This comes first, since it finds the masks."""
        parts, background = [], self.coding.background
        for numbers in batches(len(self.order)):
            masks, values = self.grid.leaves(self.order[numbers])
            values = np.ascontiguousarray(values, background.dtype)
            self.masks[numbers] = masks
            for empty in np.flatnonzero(~masks.any(axis=1)):
                self.kept[numbers[empty]] = values[empty].tobytes() != background.tobytes() * LEAF
            if background.dtype == bool:
                rows = np.hstack([masks, self.corners[numbers].astype("<i4").view(np.uint8), packed(values)])
                parts.append(rows[self.kept[numbers]].tobytes())
            else:
                pairs = zip(
                    masks.view(f"V{LEAF // 8}").ravel().tolist(), node_bytes(self.coding, masks, values), strict=True
                )
                parts.append(b"".join(chain.from_iterable(compress(pairs, self.kept[numbers].tolist()))))
        self.corners, self.masks = self.corners[self.kept], self.masks[self.kept]
        return parts

    def root(self) -> bytes:
        tiles, background = self.grid.tiles[0], self.coding.background
        contents = [*(each.corners for each in self.grid.tiles[1:]), self.corners]
        children = _grouped(contents, [np.arange(len(each)) for each in contents], SIDES[0])
        parts = [struct.pack("<I", 1), background.tobytes(), struct.pack("<2I", len(tiles.corners), len(children))]
        for corner, active, value in zip(*tiles, strict=True):
            parts += corner.astype("<i4").tobytes(), value.astype(background.dtype).tobytes(), active.tobytes()
        for corner, numbers in children.items():
            parts += struct.pack("<3i", *corner), self.node(1, contents, numbers)
        return b"".join(parts)

    def node(self, level: int, contents: list[Array], numbers: list[Array]) -> bytes:
        """One whose children have the side `SIDES[level]`. It holds its own tiles, smaller ones, and leaves."""
        tiles, side, background = self.grid.tiles[level], SIDES[level - 1] // SIDES[level], self.coding.background

        def places(corners: Any) -> Any:
            return np.ravel_multi_index(
                tuple(np.reshape(corners, (-1, 3)).astype(np.int64).T // SIDES[level] % side), (side,) * 3
            )

        flags, values = np.zeros((2, side**3), bool), np.full((side**3, *background.shape), background)
        own = places(tiles.corners[numbers[0]])
        flags[1, own], values[own] = tiles.active[numbers[0]], tiles.values[numbers[0]]
        if level + 1 < len(SIDES):
            children = _grouped(contents[1:], numbers[1:], SIDES[level])
            flags[0, places([*children])] = True
            below = [self.node(level + 1, contents[1:], each) for each in children.values()]
        else:
            flags[0, places(self.corners[numbers[1]])] = True
            below = [self.masks[numbers[1]].tobytes()]
        masks = packed(flags)
        return b"".join([masks.tobytes(), *node_bytes(self.coding, masks[1:], values[None]), *below])

    def statistics(self) -> dict[str, Any]:
        """What tools show of a file without loading it. The box of no voxels is OpenVDB's empty one."""
        count, lows, highs = (
            int(np.bitwise_count(self.masks).sum()),
            [np.full((1, 3), 2**31 - 1)],
            [np.full((1, 3), -(2**31))],
        )
        for tiles, side in zip(self.grid.tiles, SIDES, strict=True):
            count += int(tiles.active.sum()) * side**3
            lows, highs = [*lows, tiles.corners[tiles.active]], [*highs, tiles.corners[tiles.active] + side - 1]
        planes = self.masks.view(np.uint64)
        planes, corners = planes[is_marked := planes.any(axis=1)], self.corners[is_marked]
        rows = np.bitwise_or.reduce(planes, axis=1, keepdims=True).view(np.uint8)
        along = np.stack([planes != 0, rows != 0, unpacked(np.bitwise_or.reduce(rows, axis=1, keepdims=True), 8)], 1)
        low, high = (
            np.concatenate([*lows, corners + along.argmax(2)]),
            np.concatenate([*highs, corners + 7 - along[..., ::-1].argmax(2)]),
        )
        return {
            "file_bbox_min": low.min(0).astype("<i4"),
            "file_bbox_max": high.max(0).astype("<i4"),
            "file_voxel_count": count,
        }


def _grouped(contents: list[Array], numbers: list[Array], side: int) -> dict[tuple[int, ...], list[Array]]:
    """Some rows of several arrays of corners, by the corners of the nodes that hold them, in row-major order."""
    groups: dict[tuple[int, ...], list[Array]] = {}
    for kind, (corners, own) in enumerate(zip(contents, numbers, strict=True)):
        homes = corners[own] // side * side
        order = np.lexsort(homes.T[::-1])
        firsts = np.flatnonzero(np.diff(homes[order], axis=0, prepend=homes[order[:1]] - 1).any(axis=1))
        for home, members in zip(homes[order[firsts]].tolist(), np.split(own[order], firsts[1:]), strict=False):
            groups.setdefault(tuple(home), [each[:0] for each in numbers])[kind] = members
    return dict(sorted(groups.items()))
