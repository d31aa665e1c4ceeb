"""How a tree's levels are kept in memory: as dense and pointer levels, with at most a mask or lengths beside them.

A bitmasked level means what a pointer does, so above the leaves it is kept as one. At the leaves it is a dense level
and a mask with a bit for each cell. A list is a length, and pointers to its chunks.
"""

from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import NamedTuple

from plait.storage.fieldtype import Gate
from plait.storage.levels import Level, hops_through, letters_of, runs_of, shape_of
from plait.storage.masks import mask_bytes

_SLOT, _LENGTH = 4, 8
"""The bytes of a table's entry, and of a list's length."""

_LARGEST_MASKED_BLOCK = 1 << 15
_MASKED_BLOCK = 1 << 12
"""A masked block that is too large, or hangs from no pointer, is cut into blocks of about so many cells."""

_CHUNK_OF_MANY = 32
_CHUNK_OF_ONE = 1024
"""The cells in a list's chunk and the entries in its tables: few where there are many lists, as most are short."""


class Plan(NamedTuple):
    levels: tuple[Level, ...]
    """Dense and pointer levels only. They may span more of a list's axis than its limit."""
    gates: tuple[Gate, ...]
    """One for each level as it was written."""


@lru_cache(maxsize=256)
def plan_of(levels: tuple[Level, ...]) -> Plan:
    kept: list[Level] = []
    gates: list[Gate] = []
    for number, level in enumerate(levels):
        is_leaf = all(below.kind == "dense" and prod(below.sizes) == 1 for below in levels[number + 1 :])
        if level.kind == "dense":
            kept.append(level)
            gates.append(replace(gates[-1], is_own=False) if gates else Gate("none", 0, is_own=False))
        elif level.kind == "dynamic":
            gates.append(Gate("length", hops_through(kept), axis=letters_of(levels).index(level.axes)))
            kept += _chunks(level, has_many=bool(letters_of(kept)))
        elif level.kind == "bitmasked" and is_leaf:
            kept = _with_masked_block([*kept, replace(level, kind="dense")])
            gates.append(Gate("mask", hops_through(kept)))
        else:
            kept.append(replace(level, kind="pointer"))
            gates.append(Gate("slot", hops_through(kept)))
    return Plan(tuple(kept), tuple(gates))


def level_bytes(levels: tuple[Level, ...], itemsize: int) -> list[int]:
    """The size of one node of each level, with all that it holds in place."""
    sizes = [itemsize]
    for level, gate in zip(levels[::-1], plan_of(levels).gates[::-1], strict=True):
        if gate.test == "length":
            sizes.append(_LENGTH + _SLOT * runs_of(plan_of(levels).levels)[gate.depth][-1].sizes[0])
        else:
            children, own = prod(level.sizes), gate.test if gate.is_own else "none"
            sizes.append(children * (_SLOT if own == "slot" else sizes[-1]) + mask_bytes(children) * (own == "mask"))
    return sizes[:0:-1]


def total_bytes(levels: tuple[Level, ...], itemsize: int) -> tuple[int, int]:
    """The memory of one scalar field when it is empty and when it is full, the nodes of background included."""
    kept, gates = plan_of(levels)
    runs, empty, full, nodes = runs_of(kept), 0, 0, 1
    for depth, run in enumerate(runs):
        children = prod(size for level in run for size in level.sizes)
        size = children * (itemsize if run is runs[-1] else _SLOT)
        size += mask_bytes(children) * (run is runs[-1] and gates[-1].test == "mask")
        if gates[-1].test == "length" and depth == gates[-1].depth:
            size += children // run[-1].sizes[0] * _LENGTH
        empty, full, nodes = empty + size, full + size * (nodes + (depth > 0)), nodes * children
    return empty, full


def _chunks(level: Level, *, has_many: bool) -> list[Level]:
    most, (left,) = _CHUNK_OF_MANY if has_many else _CHUNK_OF_ONE, level.sizes
    sizes: list[int] = []
    while left > 1 or len(sizes) < 2:
        sizes.append(min(left, most))
        left = -(-left // most)
    chunk, *tables = sizes
    return [*(Level("pointer", level.axes, (size,)) for size in tables[::-1]), Level("dense", level.axes, (chunk,))]


def _with_masked_block(levels: list[Level]) -> list[Level]:
    """The same cells, ending in a block that is a fit unit of work."""
    run = runs_of(levels)[-1]
    letters = "".join(reversed(dict.fromkeys(letter for level in run[::-1] for letter in level.axes[::-1])))
    shape = shape_of(run, letters)
    if hops_through(levels) and prod(shape) <= _LARGEST_MASKED_BLOCK:
        return levels
    target = round(_MASKED_BLOCK ** (1 / max(sum(extent > 4 for extent in shape), 1)))
    sides = tuple(_side(extent, target) for extent in shape)
    counts = tuple(extent // side for extent, side in zip(shape, sides, strict=True))
    return [*levels[: -len(run)], Level("pointer", letters, counts), Level("dense", letters, sides)]


def _side(extent: int, target: int) -> int:
    """A divisor near the target, by preference one that fills SIMD registers; the extent itself if there is none."""
    divisors = [side for side in range(max(target // 4, 1), min(2 * target, extent) + 1) if extent % side == 0]
    return max(divisors or [extent], key=lambda side: (min(side & -side, 8), side <= target, -abs(side - target)))
