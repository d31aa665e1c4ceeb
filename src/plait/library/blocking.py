"""The blocked matrix product that `matmul` and `conv` share. They differ only in how they fetch and store tiles.

A worker takes a block of the result. For each stretch of k it packs the block's columns of the right operand into a
panel that stays in the cache, and then multiplies one strip of the left operand after another by that panel, a
register tile at a time. No stretch crosses the end of a chain, and a chain carries on from one stretch to the
next, so the bits are the same whatever the blocks are.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from plait import ops, vector
from plait.layout import Layout, make_layout, row_major, tile_to_shape
from plait.library.operands import Array
from plait.ops import FLOAT32, DType
from plait.runtime import atomic_add, grid
from plait.runtime.targets import registers
from plait.storage import Field, field
from plait.storage.fieldtype import CACHE_LINE
from plait.vector._products import CHAIN

_PANEL_BYTES = 1 << 20
_DEPTH = CHAIN // 2
_MOST_ROWS = 528
_WORK_A_THREAD = 1 << 18
"""Fewer multiply-adds than this are done before another thread has started."""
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


@cache
def tiling_of(result: DType) -> Tiling:
    """A tile is two registers wide. Its sums, one row of the right operand and one broadcast take all registers."""
    wide = np.promote_types(result, FLOAT32) if ops.kind(result) == "f" else np.dtype(f"i{max(result.itemsize, 4)}")
    number, nbytes = registers()
    lanes, height = nbytes // wide.itemsize, 6 * (number // 16)
    strip, columns = 2 * int(np.lcm(height, lanes)), _PANEL_BYTES // (_DEPTH * wide.itemsize)
    kind = "or" if result == np.bool_ else "add"
    return Tiling(result, wide, kind, lanes, height, 2 * lanes, strip, _DEPTH, columns)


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


def unravel(number: Any, shape: Any) -> tuple[Any, ...]:
    """The coordinate that has this place in row-major order."""
    coordinate: tuple[Any, ...] = ()
    for extent in shape[:0:-1]:
        number, coordinate = number // extent, (number % extent, *coordinate)
    return (number, *coordinate)[: len(shape)]


class Buffers(NamedTuple):
    """The first axis of each field is the worker."""

    panel: Field
    strip: Field
    sums: Field
    """The sums of the current chain. After the last chain, the results."""
    totals: Field
    """The sums of the finished chains."""
    ticket: Array
    """The number of the next block."""


@contextmanager
def buffers(tiling: Tiling, workers: int) -> Iterator[Buffers]:
    """Buffers that no other call is using. They are kept for the next, and only the pages that are used take memory."""
    room = max(1 << (workers - 1).bit_length(), 8)
    spare = _spare(tiling, room)
    try:
        taken = spare.pop()
    except IndexError:
        taken = _new_buffers(tiling, room)
    yield taken
    spare.append(taken)


@cache
def _spare(tiling: Tiling, workers: int) -> list[Buffers]:
    return []


def _new_buffers(tiling: Tiling, workers: int) -> Buffers:
    def each_worker(layout: Layout) -> Field:
        """The worker's axis is split in two, because the strides of a nested layout are compile-time constants."""
        dealt = Layout((2, workers // 2), (layout.cosize * workers // 2, layout.cosize))
        return field(make_layout(dealt, *layout), tiling.wide)

    # Tiles are packed whole, so there is room for one to stick out. That also keeps rows in different cache sets.
    line = CACHE_LINE // tiling.wide.itemsize
    depth = tiling.depth + line
    panel = tile_to_shape(row_major((depth, tiling.width)), (depth, tiling.columns))
    strip = row_major((tiling.strip, depth))
    sums = row_major((_MOST_ROWS, tiling.columns + line))
    return Buffers(each_worker(panel), each_worker(strip), each_worker(sums), each_worker(sums), np.zeros(1, np.int64))


class Schedule(NamedTuple):
    workers: int
    height: int
    width: int
    """A block's height in strips, and its width in register tiles."""


@lru_cache(maxsize=512)
def schedule_of(tiling: Tiling, batches: int, rows: int, columns: int, depth: int, threads: int) -> Schedule:
    """The block size that minimises the busiest worker's time. Small blocks balance better, but pack more often."""
    workers = max(min(threads, batches * rows * columns * depth // _WORK_A_THREAD), 1)

    def even_parts(count: int, most: int) -> set[int]:
        fewest = ceiling(count, most)
        return {ceiling(count, parts) for parts in range(fewest, fewest + workers)}

    def time(blocks: Schedule) -> int:
        height, width = blocks.height * tiling.strip, blocks.width * tiling.width
        count = batches * ceiling(rows, height) * ceiling(columns, width)
        return int(ceiling(count, workers) * (height * width + _PACKING_COST * (height + width)))

    heights = even_parts(ceiling(rows, tiling.strip), _MOST_ROWS // tiling.strip)
    widths = even_parts(ceiling(columns, tiling.width), tiling.columns // tiling.width)
    return min((Schedule(workers, height, width) for height in sorted(heights) for width in sorted(widths)), key=time)


def ceiling(count: Any, size: Any) -> Any:
    return (count + size - 1) // size


def _clamp(count: Any, most: int) -> Any:
    """A count whose range the compiler knows, so that accesses to the buffers need no checks."""
    return max(min(count, most), 0)


Mover = Callable[..., None]


def multiply(
    tiling: Tiling, room: Buffers, blocks: Schedule, size: Any, pack_left: Mover, pack_right: Mover, put: Mover
) -> None:
    """The body of a kernel. `size` is (batches, rows, columns, depth), and none of them is 0.

    `pack_left(worker, batch, i, rows, k, depth)` fills the strip, `pack_right(worker, batch, k, depth, j, columns)`
    fills the panel, and `put(worker, batch, row, i, rows, j, columns)` stores the finished sums from `row` on.
    """
    batches, all_rows, all_columns, all_depth = size
    height, width = blocks.height * tiling.strip, blocks.width * tiling.width
    down, across = ceiling(all_rows, height), ceiling(all_columns, width)
    chain = min(all_depth, CHAIN)
    stretch = ceiling(ceiling(chain, ceiling(chain, tiling.depth)), tiling.lanes) * tiling.lanes
    room.ticket[0] = 0
    for worker in grid(_clamp(blocks.workers, room.panel.shape[0])):
        while (block := atomic_add(room.ticket, 0, 1)) < batches * down * across:
            batch, top, j = block // (down * across), block // across % down * height, block % across * width
            columns = _clamp(min(width, all_columns - j), tiling.columns)
            for stretches in range(ceiling(all_depth, stretch)):
                k = stretches * stretch
                depth = _clamp(min(stretch, all_depth - k), tiling.depth)
                pack_right(worker, batch, k, depth, j, columns)
                for strips in range(ceiling(min(height, all_rows - top), tiling.strip)):
                    i = top + strips * tiling.strip
                    rows = _clamp(all_rows - i, tiling.strip)
                    row = _clamp(strips if depth < all_depth else 0, _MOST_ROWS // tiling.strip - 1) * tiling.strip
                    pack_left(worker, batch, i, rows, k, depth)
                    _multiply_strip(tiling, room, worker, row, rows, columns, k, depth, all_depth)
                    if k + depth == all_depth:
                        put(worker, batch, row, i, rows, j, columns)


def _multiply_strip(
    tiling: Tiling,
    room: Buffers,
    worker: Any,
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
    shape = height, width = tiling.height, tiling.width
    for j in range(0, columns, width):
        for i in range(0, rows, height):
            sums = np.zeros(shape, tiling.wide)
            if first % CHAIN:
                sums = vector.load(room.sums, (worker, row + i, j), shape)
            for k in range(depth):
                left = vector.load(room.strip, (worker, i, k), (height, 1))[:, 0]
                sums = vector.outerproduct(left, vector.load(room.panel, (worker, k, j), width), sums, kind=tiling.kind)
            if ends_chain and first >= CHAIN:
                sums = vector.load(room.totals, (worker, row + i, j), shape) + sums
            if ends_chain and not is_last:
                vector.store(room.totals, (worker, row + i, j), sums)
            else:
                vector.store(room.sums, (worker, row + i, j), sums)
