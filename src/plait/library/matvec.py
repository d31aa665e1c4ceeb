"""A matrix times a long vector: each result is the even-odd sum of its products.

Every aligned run of k whose length is a power of two is a subtree of that sum. So a tile of the matrix is folded in
registers, a stack merges the tiles' sums, and threads can take runs of k, all without changing a bit.

The kernels take `matrix` with its batches, `weights` with one axis, and `out` with the shape of the result. If
`is_row`, the weights are the left operand, and k is the matrix's last axis but one.
"""

from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from plait import vector
from plait.algorithms.blocking import Tiling, narrowed, widened
from plait.algorithms.indices import ceiling, unravel
from plait.library import reductions
from plait.library.operands import Array, Operand
from plait.ops import Shape
from plait.runtime import Const, get_threads, grid, kernel
from plait.storage import SHORT

_SWEEP, _STEPS = 32 << 10, 8
"""For a column-major matrix: the most bytes of a column that are read at once, and the columns read together."""
_ROWS = 128
"""For a row-major matrix: the rows that a task takes at once."""
_WORK_A_TASK = 1 << 16
_TASKS_A_THREAD = 4
_SHUFFLE_BYTES = 16
"""Shuffles are cheapest within a part of a register of this size."""


def by_definition(tiling: Tiling, is_row: bool, matrix: Any, weights: Any, out: Any) -> None:
    """The plain loops. Threads take the results if there are many, and otherwise the products of each."""
    (_many_sums if prod(out.shape) > SHORT else _few_sums)(tiling, is_row, matrix, weights, out)


def _sum_at(tiling: Tiling, is_row: bool, matrix: Any, weights: Any, batch: Any, i: Any) -> Any:
    total = np.zeros((), tiling.wide)
    for k in grid(len(weights)):
        total += widened(matrix[(*batch, k, i) if is_row else (*batch, i, k)], tiling) * widened(weights[k], tiling)
    return total


@kernel
def _many_sums(tiling: Const[Tiling], is_row: Const[bool], matrix: Any, weights: Any, out: Any) -> None:
    for p in grid(*out.shape, 1):
        *batch, i, _ = p
        out[(*batch, i)] = narrowed(_sum_at(tiling, is_row, matrix, weights, batch, i), tiling, out.dtype)


@kernel
def _few_sums(tiling: Const[Tiling], is_row: Const[bool], matrix: Any, weights: Any, out: Any) -> None:
    for number in range(prod(out.shape)):
        *batch, i = unravel(number, out.shape)
        out[(*batch, i)] = narrowed(_sum_at(tiling, is_row, matrix, weights, batch, i), tiling, out.dtype)


class _Tiles(NamedTuple):
    results: int
    steps: int
    """A tile's length along k. The remainder is taken one step at a time."""
    is_down_columns: bool
    """Whether neighbouring results have their elements side by side in the matrix."""
    is_swept: bool
    """Whether one stretch of k is done for many results before the next."""


class _Schedule(NamedTuple):
    tasks: int
    width: int
    """The results that a task takes at once."""
    run: int
    """The steps of k that make one sum in `out`."""
    stack: int
    """The elements of a task's stack."""


def by_trees(tiling: Tiling, is_row: bool, matrix: Operand, weights: Array, out: Array) -> None:
    """The same bits on a CPU, in tiles of several results, except for the shapes that suit the plain loops better."""
    is_down_columns = isinstance(matrix, np.ndarray) and matrix.strides[-1 if is_row else -2] == matrix.itemsize
    if out.shape[-1] <= SHORT or (is_down_columns and tiling.lanes <= out.shape[-1] <= 4 * tiling.lanes):
        by_definition(tiling, is_row, matrix, weights, out)
        return
    tiles, plan = _plan(tiling, is_down_columns, out.shape, len(weights), get_threads())
    stacks, runs = np.empty(plan.tasks * plan.stack, tiling.wide), ceiling(len(weights), plan.run)
    if runs == 1:
        _trees(tiling, is_row, tiles, plan, stacks, matrix, weights, out[None])
        return
    subtrees = np.empty((runs, *out.shape), tiling.wide)
    _trees(tiling._replace(result=tiling.wide), is_row, tiles, plan, stacks, matrix, weights, subtrees)
    with np.errstate(over="ignore"):
        out[...] = narrowed(reductions.sum(subtrees, 0), tiling, out.dtype)


@lru_cache(maxsize=512)
def _plan(tiling: Tiling, is_down_columns: bool, shape: Shape, depth: int, threads: int) -> tuple[_Tiles, _Schedule]:
    """k is cut into runs only where the results alone would make too few tasks."""
    lanes, length = tiling.lanes, shape[-1]
    if not is_down_columns:
        tiles, most = _Tiles(lanes, lanes, False, False), _ROWS
    elif length > lanes:
        tiles, most = _Tiles(2 * lanes, _STEPS, True, True), _SWEEP // tiling.wide.itemsize
    else:
        tiles, most = _Tiles(lanes, 2 * _STEPS, True, False), length
    width = ceiling(length, ceiling(length, most) * tiles.results) * tiles.results
    tasks = max(min(prod(shape) * depth // _WORK_A_TASK, _TASKS_A_THREAD * threads), 1) if threads > 1 else 1
    runs = ceiling(tasks, prod(shape[:-1]) * ceiling(length, width))
    run = 1 << (ceiling(depth, runs) - 1).bit_length()
    return tiles, _Schedule(tasks, width, run, run.bit_length() * width)


@kernel
def _trees(
    tiling: Const[Tiling],
    is_row: Const[bool],
    tiles: Const[_Tiles],
    plan: _Schedule,
    stacks: Any,
    matrix: Any,
    weights: Any,
    out: Any,
) -> None:
    """The first axis of `out` is the run.

    A stack counts the steps of k in binary: where bit n of the count is set, level n holds the sums of 2**n products.
    """
    length = out.shape[-1]
    shape = *out.shape[:-1], ceiling(length, plan.width)

    def add_up(stack: Any, run: Any, batch: Any, first: Any) -> None:
        places = grid(range(0, min(plan.width, length - first), tiles.results))
        start, done = run * plan.run, 0
        depth = min(plan.run, len(weights) - start)

        def get(level: Any, at: Any) -> Any:
            return vector.load(stacks, stack + level * plan.width + at, tiles.results)

        def put(level: Any, at: Any, sums: Any) -> None:
            vector.store(stacks, stack + level * plan.width + at, sums)

        def leaves(at: Any, k: Any, steps: int) -> Any:
            return _tile_sums(tiling, is_row, tiles, matrix, weights, batch, first + at, start + k, steps)

        def push(at: Any, k: Any, steps: int) -> None:
            sums, low, high = leaves(at, k, steps), vector.ctzg(steps), vector.ctzg(k + steps)
            for level in range(low, high):
                sums = get(level, at) + sums
            put(high, at, sums)

        def sweep(k: Any, steps: int) -> None:
            """`push` for all places. The rarer merges have loops of their own, which keeps the first one tight."""
            low, high = vector.ctzg(steps), vector.ctzg(k + steps)
            for at in places:
                sums = leaves(at, k, steps)
                put(high, at, get(low, at) + sums if low < high else sums)
            for level in range(low + 1, high):
                for at in places:
                    put(high, at, get(level, at) + get(high, at))

        for steps in tiles.steps, 1:
            numbers, done = range(done // steps, depth // steps), depth - depth % steps
            if tiles.is_swept:
                for number in numbers:
                    sweep(number * steps, steps)
            else:
                for at in places:
                    for number in numbers:
                        push(at, number * steps, steps)
        for at in places:
            sums, bits = np.zeros(tiles.results, tiling.wide), depth
            while bits:
                sums = get(vector.ctzg(bits), at) + sums
                bits &= bits - 1
            vector.store(out, (run, *batch, first + at), narrowed(sums, tiling, out.dtype))

    for task in grid(plan.tasks):
        for number in range(prod(shape) * task // plan.tasks, prod(shape) * (task + 1) // plan.tasks):
            run, *batch, part = unravel(number, shape)
            add_up(task * plan.stack, run, batch, part * plan.width)


def _tile_sums(
    tiling: Tiling, is_row: bool, tiles: _Tiles, matrix: Any, weights: Any, batch: Any, i: Any, k: Any, steps: int
) -> Any:
    """The subtrees of some steps from `k` on, for the results from `i` on."""
    if is_row:
        values = vector.load(matrix, (*batch, k, i), (steps, tiles.results), fill=0).T
    else:
        values = vector.load(matrix, (*batch, i, k), (tiles.results, steps), fill=0)
    values, factors = widened(values, tiling), widened(vector.load(weights, k, steps), tiling)
    if tiles.is_down_columns or steps == 1:
        return _pairwise([values[:, step] * factors[step] for step in range(steps)])
    return _row_sums([row * factors for row in values])


def _levels(count: int) -> tuple[int, ...]:
    """1, 2, 4, ... below a power of two: the size of the subtrees that each level of its tree adds."""
    return tuple([1 << level for level in range(count) if 1 << level < count])


def _pairs(items: list[Any]) -> Any:
    return zip(items[0::2], items[1::2])  # noqa: B905


def _pairwise(terms: list[Any]) -> Any:
    """The even-odd sum of some vectors."""
    for _ in _levels(len(terms)):
        terms = [even + odd for even, odd in _pairs(terms)]
    return terms[0]


def _row_sums(rows: list[Any]) -> Any:
    """The even-odd sum of each row of a square, whose rows are registers.

    Two registers fold into one by adding neighbours: first the elements within each part of them, and then the parts.
    """
    lanes, part = len(rows), _SHUFFLE_BYTES // rows[0].dtype.itemsize
    for covered in _levels(lanes):
        shape = (lanes // part, part, 1) if covered < part else (1, lanes // part, part)
        joined = [np.concatenate([a.reshape(shape), b.reshape(shape)], axis=1) for a, b in _pairs(rows)]
        rows = [both[:, 0::2].reshape(lanes) + both[:, 1::2].reshape(lanes) for both in joined]
    return rows[0]
