"""What `Field.dilate` and `Field.active` run on a large bitmasked field."""

from typing import Any

import numpy as np

from plait.library.operands import Array
from plait.runtime import Const, kernel, prange
from plait.storage import Field, asfield
from plait.storage.blocks import cells_of
from plait.storage.sparse import Sparse


@kernel
def dilate(x: Any, cells: int) -> None:
    x.dilate(cells)


def active(x: Field) -> Array:
    """A row of coordinates for each axis."""
    store = x._store
    assert isinstance(store, Sparse)
    *others, length = store.nodes.block_shape
    with store.nodes.lock:
        starts = cells_of(store.corners(), (*others, 1), x.shape)
        rows = tuple(asfield(axis + low).to(x.device) for axis, low in zip(starts, x.origin, strict=True))
        return np.array(
            _active_in_rows(asfield(x, boundary="constant"), rows, length), copy=True if store.gpu else None
        )


@kernel
def _active_in_rows(x: Any, rows: Any, length: Const[int]) -> Any:
    """The rows of the blocks are in row-major order, so their counts say where their cells go."""
    counts = np.empty(len(rows[0]), np.int64)
    for row in prange(len(counts)):
        count = 0
        for step in range(length):
            count += x.is_active(_cell(rows, row, step))
        counts[row] = count
    ends = np.cumsum(counts)
    cells = np.empty((x.ndim, counts.sum()), np.int64)
    for row in prange(len(counts)):
        place, step = ends[row] - counts[row], 0
        while place < ends[row]:
            if x.is_active(cell := _cell(rows, row, step)):
                cells[:, place] = cell
                place += 1
            step += 1
    return cells


def _cell(rows: Any, row: int, step: int) -> Any:
    return (*[axis[row] for axis in rows[:-1]], rows[-1][row] + step)
