"""The blocked matrix product that `matmul` and `conv` share. They differ only in how they fetch and store tiles.

A worker takes a block of the result. For each stretch of k it packs the block's columns of the right operand into a
panel that stays in the cache, and then multiplies one strip of the left operand after another by that panel, a
register tile at a time. No stretch crosses the end of a chain, and a chain carries on from one stretch to the
next, so the bits are the same whatever the blocks are.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from plait import ops, vector
from plait._language import atomic_add, grid, new_array, task_count
from plait.algorithms.indices import ceiling
from plait.ops import FLOAT32, DType
from plait.storage.fieldtype import CACHE_LINE
from plait.vector._products import CHAIN

_PANEL_BYTES = 1 << 19
_HEIGHT = 6
_MOST_ROWS = 1056
_AN_OPERATION = 16
"""So many multiply-adds count as one operation, when threads are given work."""
_PACKING_COST = 12
"""Packing one element costs as much as so many multiply-adds."""


class Tiling(NamedTuple):
    """How products of one dtype fill the registers and the caches."""

    result: DType
    wide: DType
    """The dtype of the accumulators."""
    kind: str
    """The `kind` for `vector.outerproduct`."""
    lanes: int
    height: int
    width: int
    """The register tile."""
    strip: int
    """The rows that are packed at once."""
    depth: int
    columns: int
    """The panel."""

    @property
    def narrow(self) -> tuple[int, int]:
        """The same tile in rows of two registers, for few columns."""
        return self.height * self.width // (2 * self.lanes), 2 * self.lanes


@cache
def tiling_of(result: DType, registers: tuple[int, int]) -> Tiling:
    """For so many registers of so many bytes.

    A tile's sums take three quarters of them. That leaves room for a row of the right operand and a broadcast.
    """
    wide = np.promote_types(result, FLOAT32) if ops.kind(result) == "f" else np.dtype(f"i{max(result.itemsize, 4)}")
    number, nbytes = registers
    lanes, depth = nbytes // wide.itemsize, CHAIN // (2 if nbytes >= CACHE_LINE else 4)
    strip, columns = int(np.lcm(2 * _HEIGHT, 2 * lanes)), _PANEL_BYTES // (depth * wide.itemsize)
    kind = "or" if result == np.bool_ else "add"
    return Tiling(result, wide, kind, lanes, _HEIGHT, number // 8 * lanes, strip, depth, columns)


def widened(values: Any, tiling: Tiling) -> Any:
    """Operands as they are multiplied."""
    return values.astype(tiling.result).astype(tiling.wide)


def narrowed(sums: Any, tiling: Tiling, dtype: DType) -> Any:
    """Sums as they are stored."""
    return sums.astype(tiling.result).astype(dtype)


def has_chains(tiling: Tiling, depth: int) -> bool:
    """Whether sums over so many steps of k are cut into several chains. Integers have no order to keep."""
    return depth > CHAIN and ops.kind(tiling.wide) == "f"


def sum_of_chains(zeros: Any, depth: Any, is_long: bool, chain: Callable[[Any, Any], Any]) -> Any:
    """In a kernel, the sums over all of k. `chain(first, count)` gives those over some steps, from `zeros`.

    The last chain has code of its own, since the compiler proves no index in a loop whose length varies.
    """
    if not is_long:
        return chain(0, depth)
    total, whole = -zeros, (depth - 1) // CHAIN  # adding to -0 changes no bit of the first chain
    for number in range(whole):
        total += chain(number * CHAIN, CHAIN)
    return total + chain(whole * CHAIN, depth - whole * CHAIN)


class Room(NamedTuple):
    """The arrays that one worker has to itself."""

    panel: Any
    """By columns of register tiles."""
    strip: Any
    sums: Any
    """The sums of the current chain. After the last chain, the results."""
    totals: Any
    """The sums of the finished chains."""


def _new_room(tiling: Tiling) -> Room:
    """Tiles are packed whole, so there is room for one to stick out. That also keeps rows in different cache sets."""
    line = CACHE_LINE // tiling.wide.itemsize
    depth, sums = tiling.depth + line, (_MOST_ROWS, tiling.columns + line)
    shapes = (tiling.columns // tiling.width, depth, tiling.width), (tiling.strip, depth), sums, sums
    return Room(*[new_array(shape, tiling.wide) for shape in shapes])


def store_in_panel(tiling: Tiling, room: Room, k: Any, j: Any, tile: Any) -> None:
    vector.store(room.panel, (j // tiling.width, k, j % tiling.width), tile)


def _block_shape(tiling: Tiling, workers: Any, batches: Any, rows: Any, columns: Any) -> tuple[Any, Any]:
    """The one that minimises the busiest worker's time. Small blocks balance better, but pack more often."""
    strips, tiles = ceiling(rows, tiling.strip), ceiling(columns, tiling.width)
    fewest = ceiling(strips, _MOST_ROWS // tiling.strip), ceiling(tiles, tiling.columns // tiling.width)
    best, least = (0, 0), np.inf
    for downward in range(fewest[0], fewest[0] + workers):
        for across in range(fewest[1], fewest[1] + workers):
            height, width = ceiling(strips, downward) * tiling.strip, ceiling(tiles, across) * tiling.width
            count = batches * ceiling(rows, height) * ceiling(columns, width)
            time = float(ceiling(count, workers)) * (height * width + _PACKING_COST * (height + width))
            if time <= least:
                best, least = (height, width), time
    return best


def _clamp(count: Any, most: int) -> Any:
    """A count whose range the compiler knows, so that accesses to the buffers need no checks."""
    return max(min(count, most), 0)


Mover = Callable[..., None]


def multiply(tiling: Tiling, size: Any, pack_left: Mover, pack_right: Mover, put: Mover) -> None:
    """The body of a kernel. `size` is (batches, rows, columns, depth), and none of them is 0.

    `pack_left(room, batch, i, rows, k, depth)` fills the strip, `pack_right(room, batch, k, depth, j, columns)`
    fills the panel, and `put(room, batch, row, i, rows, j, columns)` stores the finished sums from `row` on.
    """
    batches, all_rows, all_columns, all_depth = size
    workers = task_count(int(min(float(batches) * all_rows * all_columns * all_depth / _AN_OPERATION, 2.0**40)))
    height, width = _block_shape(tiling, workers, batches, all_rows, all_columns)
    down, across = ceiling(all_rows, height), ceiling(all_columns, width)
    chain = min(all_depth, CHAIN)
    stretch = ceiling(ceiling(chain, ceiling(chain, tiling.depth)), tiling.lanes) * tiling.lanes
    ticket = new_array(1, np.int64)
    ticket[0] = 0
    for _ in grid(workers):
        room = _new_room(tiling)
        while (block := atomic_add(ticket, 0, 1)) < batches * down * across:
            batch, top, j = block // (down * across), block // across % down * height, block % across * width
            columns = _clamp(min(width, all_columns - j), tiling.columns)
            for stretches in range(ceiling(all_depth, stretch)):
                k = stretches * stretch
                depth = _clamp(min(stretch, all_depth - k), tiling.depth)
                pack_right(room, batch, k, depth, j, columns)
                for strips in range(ceiling(min(height, all_rows - top), tiling.strip)):
                    i = top + strips * tiling.strip
                    rows = _clamp(all_rows - i, tiling.strip)
                    row = _clamp(strips if depth < all_depth else 0, _MOST_ROWS // tiling.strip - 1) * tiling.strip
                    pack_left(room, batch, i, rows, k, depth)
                    _multiply_strip(tiling, room, row, rows, columns, k, depth, all_depth)
                    if k + depth == all_depth:
                        put(room, batch, row, i, rows, j, columns)


def _multiply_strip(
    tiling: Tiling,
    room: Room,
    row: Any,
    rows: Any,
    columns: Any,
    first: Any,
    depth: Any,
    all_depth: Any,
) -> None:
    """Take `depth` steps of k from `first` on."""
    is_last = first + depth == all_depth
    ends_chain = is_last or (first + depth) % CHAIN == 0

    def tiles(shape: tuple[int, int], left_end: Any, right_end: Any) -> None:
        height, width = shape
        for i in range(0, rows, height):  # these rows stay in the first cache while the panel streams past them
            for number in range(left_end, right_end):
                j, sums = number * tiling.width, np.zeros(shape, tiling.wide)
                if first % CHAIN:
                    sums = vector.load(room.sums, (row + i, j), shape)
                for k in range(depth):
                    left = vector.load(room.strip, (i, k), (height, 1))[:, 0]
                    right = vector.load(room.panel, (number, k, 0), width)
                    sums = vector.outerproduct(left, right, sums, kind=tiling.kind)
                if ends_chain and first >= CHAIN:
                    sums = vector.load(room.totals, (row + i, j), shape) + sums
                if ends_chain and not is_last:
                    vector.store(room.totals, (row + i, j), sums)
                else:
                    vector.store(room.sums, (row + i, j), sums)

    shape, across = (tiling.height, tiling.width), ceiling(columns, tiling.width)
    if tiling.narrow == shape:
        tiles(shape, 0, across)
    else:
        wide = ceiling(max(columns - tiling.narrow[1], 0), tiling.width)
        tiles(shape, 0, wide)
        tiles(tiling.narrow, wide, across)
