"""Reductions of Dask arrays, with the bits of the one-machine result for any chunking.

Along an axis, every aligned power-of-two run is a subtree of the even-odd tree. Each chunk reduces the largest runs
that it holds, and neighbours are then merged a few at a time until the whole tree is left.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np

from plait import ops
from plait.ops import DType
from plait.storage.dtypes import Array

Reduce: TypeAlias = Callable[[Any, Any, DType, bool], Any]
"""One of the reductions in memory, as a function of `x, axis, dtype, keepdims`."""
Run: TypeAlias = tuple[int, int]

_MERGED = 4
"""The chunks that one task merges."""


def is_chunked(x: Any) -> bool:
    return isinstance(x, getattr(sys.modules.get("dask.array"), "Array", ()))


def without_empty_chunks(x: Any) -> Any:
    if any(np.isnan(x.shape)):
        raise ValueError("the sizes of this Dask array's chunks are unknown; call its compute_chunk_sizes() first")
    return x.rechunk(tuple(tuple(filter(None, sizes)) for sizes in x.chunks), method="tasks") if x.size else x


def reduce_chunks(reduce: Reduce, x: Any, axes: Sequence[int], dtype: DType, keepdims: bool) -> Any:
    """A lazy result. `axes` are in rising order."""
    if not x.size:
        nothing = np.asarray(reduce(np.empty(x.shape, x.dtype), tuple(axes), dtype, keepdims))
        return sys.modules["dask.array"].from_array(nothing)
    is_half = ops.kind(dtype) == "f" and dtype.itemsize == 2
    if is_half or not axes:
        x = _converted(reduce, x, dtype)
    for axis in reversed(axes):
        x = _along(reduce, x, axis, np.dtype(np.float32) if is_half else dtype)
    x = _converted(reduce, x, dtype)
    # With query planning, Dask's arrays have no `squeeze`.
    return x if keepdims or not axes else x[tuple(0 if axis in axes else slice(None) for axis in range(x.ndim))]


def _converted(reduce: Reduce, x: Any, dtype: DType) -> Any:
    """Cast as a kernel does, by reducing over no axes."""
    if x.dtype == dtype:
        return x
    return x.map_blocks(partial(_convert, reduce, dtype), meta=np.empty((0,) * x.ndim, dtype))


def _convert(reduce: Reduce, dtype: DType, block: Array) -> Array:
    return np.asarray(reduce(block, (), dtype, False))


def _along(reduce: Reduce, x: Any, axis: int, dtype: DType) -> Any:
    def mapped(function: Callable[..., Array], x: Any, runs: list[list[Run]]) -> Any:
        chunks = (*x.chunks[:axis], tuple(map(len, runs)), *x.chunks[axis + 1 :])
        return x.map_blocks(function, chunks=chunks, meta=np.empty((0,) * x.ndim, dtype))

    spans = list(pairwise(accumulate(x.chunks[axis], initial=0)))
    runs = [_subtrees(*span) for span in spans] if len(spans) > 1 else [spans]
    x = mapped(partial(_reduce_runs, reduce, axis, dtype, runs), x, runs)
    while len(runs) > 1:
        given = [[run for own in runs[k : k + _MERGED] for run in own] for k in range(0, len(runs), _MERGED)]
        spans = [(own[0][0], own[-1][1]) for own in given]
        runs = [_subtrees(*span) for span in spans] if len(spans) > 1 else [spans]
        x = x.rechunk({axis: tuple(map(len, given))}, method="tasks")
        x = mapped(partial(_merge_runs, reduce, axis, given, runs), x, runs)
    return x


def _subtrees(start: int, stop: int) -> list[Run]:
    """The fewest aligned power-of-two runs that make up a span."""
    runs = []
    while start < stop:
        size = 1 << (stop - start).bit_length() - 1
        size = min(size, start & -start or size)
        runs.append((start, start + size))
        start += size
    return runs


def _reduce_runs(
    reduce: Reduce, axis: int, dtype: DType, runs: list[list[Run]], block: Array, block_id: Any = None
) -> Array:
    own = runs[block_id[axis]]
    parts = np.split(block, [start - own[0][0] for start, _ in own[1:]], axis)
    return np.concatenate([reduce(part, axis, dtype, True) for part in parts], axis)


def _merge_runs(
    reduce: Reduce, axis: int, given: list[list[Run]], wanted: list[list[Run]], block: Array, block_id: Any = None
) -> Array:
    known = {run: place for place, run in enumerate(given[block_id[axis]])}

    def tree(start: int, stop: int) -> Array:
        if (start, stop) in known:
            return block.take([known[start, stop]], axis)
        middle = start + (1 << (stop - start - 1).bit_length() - 1)
        halves = np.stack([tree(start, middle), tree(middle, stop)])
        merged: Array = reduce(halves.reshape(2, -1), 0, block.dtype, False).reshape(halves.shape[1:])
        return merged

    return np.concatenate([tree(*run) for run in wanted[block_id[axis]]], axis)
