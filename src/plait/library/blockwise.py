"""Reduce some axes of a sparse field, in a time that follows its active blocks and with next to no scratch memory.

The blocks with the same coordinates on the kept axes are a column. Each kept cell of a column visits its blocks in
row-major order, with a stack for each reduced axis. Level k of a stack holds the sum of 2**k runs of cells, until its
sibling in the even-odd tree is complete. No loop in the language can say this: a scatter would have another order.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait.ops import Shape
from plait.runtime import grid, kernel
from plait.storage import Field, asfield
from plait.storage.fieldtype import SHORT
from plait.storage.sparse import Sparse

_LONGEST_RUN = 4
_MOST_TASKS = 256
_STACK_BYTES = 2**22


class Operation(NamedTuple):
    """One reduction to one dtype."""

    start: Any
    term: Callable[[Any], Any]
    """Converts a cell."""
    combine: Callable[[Any, Any], Any]
    of_vector: Callable[..., Any]


def reduce_columns(operation: Operation, x: Field, axes: Shape, out: NDArray[Any]) -> None:
    """`out` has the axes of `x`, the reduced ones with a length of 1. Where no cell is active, it is left alone."""
    store = x._store
    assert isinstance(store, Sparse)
    sides, kept = store.nodes.block_shape, [axis for axis in range(x.ndim) if axis not in axes]
    if not len(blocks := store.corners()):
        return
    blocks //= sides
    blocks = blocks[np.lexsort([blocks[:, axis] for axis in reversed([*kept, *axes])])]
    is_first = np.any([blocks[1:, axis] != blocks[:-1, axis] for axis in kept], axis=0)
    columns = np.flatnonzero(np.r_[True, is_first, True])
    levels = max((x.shape[axis] for axis in axes), default=0).bit_length() + 1
    shape = len(axes), levels, *(sides[axis] for axis in kept), *x.cell
    affordable = _STACK_BYTES // max(math.prod(shape) * operation.start.itemsize, 1)
    tasks = max(min(affordable, len(columns) + SHORT, _MOST_TASKS), 1)  # a short axis would be compiled in
    bounds = columns[np.searchsorted(columns, np.arange(tasks + 1) * len(blocks) // tasks)]
    stacks = asfield(np.full((tasks, *shape), operation.start), cell=len(x.cell))
    x = asfield(x, origin=0, boundary="constant")
    by_columns = _kernel(operation, axes, sides, x.cell, x._type.gate().test == "slot")
    operands = asfield(blocks.reshape(-1)), asfield(bounds), stacks, asfield(out, cell=len(x.cell))
    by_columns(x, *(moved := [operand.to(x.device) for operand in operands]))
    if store.gpu:
        out[...] = moved[-1].to_numpy()


@cache
def _kernel(operation: Operation, axes: Shape, sides: Shape, cell: Shape, are_whole: bool) -> Any:
    """Blocks `are_whole` if all their cells are active."""
    start, term, combine, of_vector = operation
    ndim, kept = len(sides), [axis for axis in range(len(sides)) if axis not in axes]
    places = [1 + kept.index(axis) if axis in kept else 0 for axis in range(ndim)]
    fastest = max(axes, default=-1)
    run = math.gcd(sides[fastest], _LONGEST_RUN) if axes else 1

    def end_of(blocks: Any, first: Any, stop: Any, same: Sequence[int]) -> Any:
        """The end of the run of blocks whose coordinates on some axes are those of the first."""
        end = first + 1
        while end < stop and all(blocks[end * ndim + axis] == blocks[first * ndim + axis] for axis in same):
            end += 1
        return end

    def leaves(x: Any, blocks: Any, first: Any, stop: Any, at: Any, stacks: Any, own: Any) -> Any:
        cells = [tuple(at[axis] + k * (axis == fastest) for axis in range(ndim)) for k in range(run)]
        are_active = [(np.array(p) < x.shape).all() if are_whole else x.is_active(p) for p in cells]
        terms = [np.where(is_active, term(x[p]), start) for p, is_active in zip(cells, are_active, strict=True)]
        return of_vector(np.array(terms), axis=0).astype(start.dtype), np.array(are_active).any()

    def along(depth: int, below: Callable[..., Any]) -> Callable[..., Any]:
        axis, step = axes[depth], run if depth == len(axes) - 1 else 1

        def carry(stacks: Any, own: Any, total: Any, apart: Any) -> Any:
            """Merge the stack's levels below the highest bit of `apart`, the xor of two keys. Gives that level too."""
            level = 0
            while apart > 1:
                total = combine(stacks[own[0], depth, level, *own[1:]], total)
                stacks[own[0], depth, level, *own[1:]] = start
                level, apart = level + 1, apart >> 1
            return total, level

        def tree(x: Any, blocks: Any, first: Any, stop: Any, at: Any, stacks: Any, own: Any) -> Any:
            total, last, is_found = np.full(cell, start), 0, False
            while first < stop:
                end = end_of(blocks, first, stop, [axis])
                lowest = blocks[first * ndim + axis] * (sides[axis] // step)
                for key in range(lowest, lowest + sides[axis] // step):
                    total, level = carry(stacks, own, total, last ^ key)
                    stacks[own[0], depth, level, *own[1:]] = total
                    there = [key * step if other == axis else at[other] for other in range(ndim)]
                    total, has_cells = below(x, blocks, first, end, there, stacks, own)
                    last, is_found = key, is_found | has_cells
                first = end
            return carry(stacks, own, total, 1 << (stacks.shape[2] - 1))[0], is_found

        return tree

    column: Callable[..., Any] = leaves
    for depth in reversed(range(len(axes))):
        column = along(depth, column)

    @kernel
    def by_columns(x: Any, blocks: Any, bounds: Any, stacks: Any, out: Any) -> None:
        for own in grid(len(bounds) - 1, *[sides[axis] for axis in kept]):
            first, stop = bounds[own[0]], bounds[own[0] + 1]
            while first < stop:
                end = end_of(blocks, first, stop, kept)
                at = [blocks[first * ndim + a] * sides[a] + own[k] if k else 0 for a, k in enumerate(places)]
                total, is_found = column(x, blocks, first, end, at, stacks, list(own))
                if is_found:
                    out[tuple(at)] = combine(start, total).astype(out.dtype)
                first = end

    return by_columns
