"""`sum` and its kin on a GPU, whose results stay there."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from plait.library.gpu.operands import new_field
from plait.ops import DType
from plait.storage import Field, asfield, restrided

_BLOCKS, _THREADS = 2**10, 2**18
"""What keeps a large GPU busy."""
_LEAST_CELLS, _LEAST_RUN = 2**12, 32
"""Of a block, and of a thread."""


def reduce(kernels_for: Callable[[DType], Any], x: Field, axes: Sequence[int], dtype: DType, keepdims: bool) -> Field:
    """`kernels_for` gives the library's kernels for one type of result."""
    gpu, kernels, cell = x._store.gpu, kernels_for(dtype), x.cell
    assert gpu

    def subtrees(x: Field, kernels: Any, axes: Sequence[int], run: int) -> tuple[Field, Any]:
        """Of so many cells along the first of some axes, and all of the others. Gives the kernels for them too."""
        shape = [-(-n // run) if axis == axes[0] else 1 if axis in axes else n for axis, n in enumerate(x.shape)]
        out = new_field(gpu, tuple(shape), kernels.start.dtype, cell)
        kernels.along(asfield(x, origin=0), out, tuple(axes), (), run)
        return out, kernels_for(out.dtype)

    shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
    kept = tuple(shape) if keepdims else tuple(n for axis, n in enumerate(shape) if axis not in axes)
    out = new_field(gpu, kept, dtype, cell)
    if len(axes) > 1 and _fastest_axis(x) in axes[:-1] and (run := _run(x, axes[-1:])):
        x, kernels = subtrees(x, kernels, axes[-1:], run)  # the tree starts across memory, so threads go along it
    if len(axes) == len(shape):
        kernels.into(x, out)
        return out
    if run := _run(x, axes):
        x, kernels = subtrees(x, kernels, axes, run)
    extents = (*shape, *cell)
    strides = tuple(prod(extents[axis + 1 :]) for axis in range(len(extents)))
    kernels.along(
        asfield(x, origin=0) if any(x.origin) else x, restrided(out, 0, extents, strides), tuple(axes), (), None
    )
    return out


def _fastest_axis(x: Field) -> int:
    return next(digit.axis for digit in x._type.block.digits if digit.axis < x.ndim)


def _run(x: Field, axes: Sequence[int]) -> int | None:
    """Few results leave most of a GPU idle, so their first axis is cut into subtrees of this many cells."""
    if not axes or not (cells := prod(x.shape)):
        return None
    length, others = x.shape[axes[0]], prod(x.shape[axis] for axis in axes[1:])
    wanted, least = (_BLOCKS, _LEAST_CELLS) if _fastest_axis(x) in axes else (_THREADS, _LEAST_RUN)
    run = 1 << (max(cells // wanted // others, least // others, 1) - 1).bit_length()
    return run if 4 * run <= length else None
