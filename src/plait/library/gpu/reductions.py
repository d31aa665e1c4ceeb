"""`sum` and its kin on a GPU, whose results stay there."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from plait.library.operands import fastest_axis
from plait.ops import DType, Shape
from plait.storage import Field, Gpu, View, asfield

_BLOCKS, _THREADS = 2**10, 2**18
"""What keeps a large GPU busy."""
_LEAST_CELLS, _LEAST_RUN = 2**12, 32
"""Of a block, and of a thread."""

Kernels = Callable[[str, DType, Shape], Any]
"""Gives the library's kernels for a reduction's name, the type of its result and the shape of a cell."""


class _Stage(NamedTuple):
    """One call of `kernel(x, out, *arguments)`, whose `out` is the next one's `x`."""

    kernel: Callable[..., None]
    out: View
    arguments: tuple[Any, ...]


def reduce(kernels: Kernels, name: str, x: Field, axes: Shape, dtype: DType, keepdims: bool) -> Field:
    shape, cell = x.shape, x.cell
    stages, result = _plan(x._store.gpu, kernels, name, shape, cell, fastest_axis(x), axes, dtype, keepdims)
    x = asfield(x, origin=0) if any(x.origin) else x
    for kernel, view, arguments in stages:
        kernel(x, out := view.new(), *arguments)
        x = asfield(out, cell=len(cell)) if cell else out
    return asfield(result.of(x), cell=len(cell)) if cell else result.of(x)


@lru_cache(maxsize=512)
def _plan(
    gpu: Gpu,
    kernels_for: Kernels,
    name: str,
    shape: Shape,
    cell: Shape,
    fastest: int,
    axes: Shape,
    dtype: DType,
    keepdims: bool,
) -> tuple[list[_Stage], View]:
    """The stages, and the result as a view of what the last one gives."""
    kernels, stages = kernels_for(name, dtype, cell), list[_Stage]()
    ends = tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))

    def subtrees(axes: Shape) -> None:
        """Of some cells along the first of these axes and all of the others, if that makes more work for threads."""
        nonlocal kernels, shape, fastest
        if run := _run(shape, fastest, axes):
            shape = tuple(-(-n // run) if axis == axes[0] else 1 if axis in axes else n for axis, n in enumerate(shape))
            stages.append(_Stage(kernels.along, View(gpu, kernels.start.dtype, 0, shape + cell), (axes, (), run)))
            kernels = kernels_for(name, kernels.start.dtype, cell)
            fastest = max((axis for axis, extent in enumerate(shape) if extent > 1), default=len(shape) - 1)

    if fastest in axes[:-1]:
        subtrees(axes[-1:])  # the tree starts across memory, so threads go along it
    if len(axes) == len(shape):
        stages.append(_Stage(kernels.into, View(gpu, dtype, 0, cell), ()))
    else:
        subtrees(axes)
        stages.append(_Stage(kernels.along, View(gpu, dtype, 0, ends + cell), (axes, (), None)))
    kept = ends if keepdims else tuple(extent for axis, extent in enumerate(ends) if axis not in axes)
    return stages, View(gpu, dtype, 0, kept + cell)


def _run(shape: Shape, fastest: int, axes: Sequence[int]) -> int | None:
    """Few results leave most of a GPU idle, so their first axis is cut into subtrees of this many cells."""
    if not axes or not (cells := prod(shape)):
        return None
    length, others = shape[axes[0]], prod(shape[axis] for axis in axes[1:])
    wanted, least = (_BLOCKS, _LEAST_CELLS) if fastest in axes else (_THREADS, _LEAST_RUN)
    run = 1 << (max(cells // wanted // others, least // others, 1) - 1).bit_length()
    return run if 4 * run <= length else None
