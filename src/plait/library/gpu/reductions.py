"""`sum` and its kin on a GPU, whose results stay there."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from plait.library.gpu.operands import new_field
from plait.ops import DType
from plait.storage import Field, asfield, restrided

_BLOCKS, _THREADS = 2**10, 2**18
"""What keeps a large GPU busy."""
_LEAST_RUN = 32
_LEAST_CELLS = 2**12
"""Of a block."""


def reduce(kernels_for: Callable[[DType], Any], x: Field, axes: Sequence[int], dtype: DType, keepdims: bool) -> Field:
    """`kernels_for` gives the library's kernels for one type of result."""
    gpu, kernels, cell = x._store.gpu, kernels_for(dtype), x.cell
    assert gpu
    shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
    kept = tuple(shape) if keepdims else tuple(n for axis, n in enumerate(shape) if axis not in axes)
    out = new_field(gpu, kept, dtype, cell)
    if len(axes) == len(shape):
        kernels.into(x, out)
        return out
    x = asfield(x, origin=0) if any(x.origin) else x
    if run := _run(x, axes, prod(shape)):
        chunks = [-(-extent // run) if axis == axes[0] else shape[axis] for axis, extent in enumerate(x.shape)]
        subtrees = new_field(gpu, tuple(chunks), kernels.start.dtype, cell)
        kernels.along(x, subtrees, tuple(axes), (), run)
        kernels, x = kernels_for(subtrees.dtype), subtrees
    extents = (*shape, *cell)
    strides = tuple(prod(extents[axis + 1 :]) for axis in range(len(extents)))
    kernels.along(x, restrided(out, 0, extents, strides), tuple(axes), (), None)
    return out


def _run(x: Field, axes: Sequence[int], results: int) -> int | None:
    """Few results leave most of a GPU idle, so their first axis is cut into subtrees of this many cells."""
    if not axes or not results or not prod(x.shape):
        return None
    fastest = next(digit.axis for digit in x._type.block.digits if digit.axis < x.ndim)
    length, others = x.shape[axes[0]], prod(x.shape[axis] for axis in axes[1:])
    wanted, least = (_BLOCKS, _LEAST_CELLS) if fastest in axes else (_THREADS, _LEAST_RUN)
    run = 1 << (max(length * results // wanted, least // others, 1) - 1).bit_length()
    return run if 4 * run <= length else None
