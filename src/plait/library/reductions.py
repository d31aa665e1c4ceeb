"""`sum`, `prod`, `min` and `max`: NumPy's rules for their arguments, and the loops that a user would write."""

import builtins
import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

import numpy as np
from numpy.exceptions import AxisError
from numpy.typing import DTypeLike, NDArray

from plait import ops
from plait.library import chunked
from plait.library.blockwise import Operation, reduce_columns
from plait.library.operands import LITERALS
from plait.ops import DType, Shape
from plait.runtime import Const, grid, kernel
from plait.storage import Field, Gpu, View, as_dtype, asfield, borrowed
from plait.storage.fieldtype import SHORT

Axes: TypeAlias = SupportsIndex | Sequence[SupportsIndex] | None
Array: TypeAlias = NDArray[Any]

_COMBINE: dict[str, Callable[[Any, Any], Any]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "min": np.minimum,
    "max": np.maximum,
}

_FEW_CELLS = 32
_MANY_CELLS = 2**15
"""With so many cells in all, it pays to compile in the length of rows that have only a few."""
_GPU_BLOCKS, _GPU_THREADS = 2**10, 2**18
"""So many keep a large GPU busy."""
_BLOCK_CELLS, _THREAD_CELLS = 2**12, 32
"""The fewest cells for each."""


def sum(x: Any, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False) -> Any:
    """The sum of the active cells along some axes, or all. The types are NumPy's.

    Floats are added in the even-odd order, so the bits depend on neither layout, thread count nor CPU.
    """
    return _reduce("sum", x, axis, dtype, keepdims)


def prod(x: Any, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False) -> Any:
    """The product of the active cells along some axes, or all, in the order of `sum`. The types are NumPy's."""
    return _reduce("prod", x, axis, dtype, keepdims)


def min(x: Any, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False) -> Any:
    """The least active cell along some axes, or all; the background where none is active. NaN wins, and -0 < +0."""
    return _reduce("min", x, axis, dtype, keepdims)


def max(x: Any, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False) -> Any:
    """The greatest active cell along some axes, or all; the background where none is active. NaN wins, and -0 < +0."""
    return _reduce("max", x, axis, dtype, keepdims)


class _Kernels(NamedTuple):
    """One reduction to one dtype, of cells of one shape."""

    start: Any
    whole: Callable[..., Any]
    into: Callable[..., Any]
    by_rows: Callable[..., Any]
    along: Callable[..., Any]
    operation: Operation


@cache
def _kernels(name: str, dtype: DType, cell: tuple[int, ...]) -> _Kernels:
    combine, of_vector = _COMBINE[name], getattr(np, name)
    wide = np.dtype(np.float32) if ops.kind(dtype) == "f" and dtype.itemsize == 2 else dtype
    first = _start(name, wide)

    def term(value: Any) -> Any:
        return value.astype(dtype).astype(wide)

    def fold(cells: Any, read: Callable[[Any], Any]) -> Any:
        total = np.full(cell, first)
        for p in cells:
            value = read(p)
            if name == "sum":
                total += value
            elif name == "prod":
                total *= value
            elif name == "min":
                total = np.minimum(total, value)
            else:
                total = np.maximum(total, value)
        return total

    def line(x: Any, at: Any, axes: Any, extents: Any, run: Any) -> Any:
        ranges = [range(extent) for extent in extents or [x.shape[axis] for axis in axes]]
        if run is not None:
            low = at[axes[0]] * run
            ranges = [range(low, builtins.min(low + run, x.shape[axes[0]])), *ranges[1:]]
        return fold(grid(*ranges), lambda q: term(x[_replaced(at, axes, _items(q))]))

    @kernel
    def whole(x: Any) -> Any:
        return fold(x, lambda p: term(x[p])).astype(dtype)

    @kernel
    def into(x: Any, out: Any) -> None:
        """`out` has the shape of a cell."""
        out[...] = fold(x, lambda p: term(x[p])).astype(out.dtype)

    @kernel
    def by_rows(x: Any) -> Any:
        """The same tree, with each row as one vector."""
        return fold(grid(x.shape[:-1]), lambda p: of_vector(term(x[p])).astype(wide)).astype(dtype)

    @kernel
    def along(x: Any, out: Any, axes: Const[Any], extents: Const[Any], run: Any) -> None:
        """`out` has the axes of `x`. With a `run`, as on a GPU, it gets a result for each so many cells of `axes[0]`.

        `extents` are those of the axes if they are short, so that the inner loop is unrolled, and else empty.
        """
        for p in grid(out.shape[: x.ndim]):
            out[p] = line(x, _items(p), axes, extents, run).astype(out.dtype)

    return _Kernels(first, whole, into, by_rows, along, Operation(first, term, combine, of_vector))


def _items(coordinate: Any) -> list[Any]:
    return list(coordinate) if coordinate.shape else [coordinate]


def _replaced(index: Sequence[Any], axes: Sequence[int], values: Sequence[Any]) -> tuple[Any, ...]:
    for axis, value in zip(axes, values, strict=True):
        index = [*index[:axis], value, *index[axis + 1 :]]
    return tuple(index)


def _start(name: str, dtype: DType) -> Any:
    if name in ("sum", "prod") or dtype == np.bool_:
        return dtype.type(name in ("prod", "min"))
    return ops.identity(f"{name}imum", dtype)


def _result_dtype(name: str, dtype: DType) -> DType:
    if name in ("min", "max") or ops.kind(dtype) == "f":
        return dtype
    return np.dtype(np.uint64 if dtype.kind == "u" else np.int64)


@cache
def _plain_kernels(name: str, dtype: DType) -> _Kernels:
    return _kernels(name, _result_dtype(name, as_dtype(dtype)), ())


def _reduce(name: str, x: Any, axis: Axes, dtype: DTypeLike | None, keepdims: bool) -> Any:
    if type(x) is np.ndarray and axis is dtype is None and not keepdims and x.size:
        plain = _plain_kernels(name, x.dtype)
        has_short_rows = x.size >= _MANY_CELLS and SHORT < x.shape[-1] <= _FEW_CELLS and x.flags.c_contiguous
        return plain.by_rows(x) if has_short_rows else plain.whole(x)
    if chunked.is_chunked(x):
        x, own = chunked.without_empty_chunks(x), _result_dtype(name, as_dtype(x.dtype))
        listed = range(x.ndim) if axis is None else _as_axes(axis, x.shape)
        return chunked.reduce_chunks(
            partial(_reduce, name), x, listed, as_dtype(own if dtype is None else dtype), keepdims
        )
    if type(x) is not np.ndarray:
        x = np.asarray(x) if isinstance(x, LITERALS) else borrowed(x)
    cell, is_sparse = (x.cell, x._type.sparse) if isinstance(x, Field) else ((), False)
    result_dtype = _result_dtype(name, as_dtype(x.dtype)) if dtype is None else as_dtype(dtype)
    kernels, shape = _kernels(name, result_dtype, cell), x.shape
    axes = range(len(shape)) if axis is None else _as_axes(axis, shape)
    is_extreme = name in ("min", "max")
    if is_extreme and not is_sparse and 0 in shape and any(not shape[axis] for axis in axes):
        raise ValueError(
            f"cannot take the {name} along an axis of length 0, as in the shape {shape}; "
            "test for that first, or write the loop in a kernel, with a value to start from"
        )
    if isinstance(x, Field) and x._store.gpu and not is_sparse:
        return _reduce_on_gpu(name, x, tuple(axes), result_dtype, bool(keepdims))
    if len(axes) < len(shape):
        field = asfield(x)
        reduce_axes = _reduce_sparse if is_sparse else _reduce_box
        result = reduce_axes(name, field, tuple(axes), result_dtype)
        return _beside(x, result if keepdims else result.squeeze(tuple(axes)))
    total = kernels.whole(x)
    if is_sparse and is_extreme and np.all(total == kernels.start) and not _has_cells(x):
        total = x._background.astype(result_dtype)[()]
    return _beside(x, np.reshape(total, (1,) * len(shape) + cell) if keepdims and shape else total)


def _beside(x: Any, result: Any) -> Any:
    """The result for a tree on a GPU is a field there."""
    is_on_gpu = isinstance(x, Field) and x._store.gpu
    return asfield(np.asarray(result), cell=len(x.cell)).to(x.device) if is_on_gpu else result


def _as_axes(axis: Any, shape: tuple[int, ...]) -> list[int]:
    axes = []
    for item in axis if isinstance(axis, tuple | list) else (axis,):
        if isinstance(item, bool | np.bool_) or not hasattr(item, "__index__"):
            raise TypeError(f"axis is {axis!r}; give an integer, a tuple of integers, or None for all axes")
        if not -len(shape) <= (number := operator.index(item)) < len(shape):
            advice = f"give one from {-len(shape)} to {len(shape) - 1}" if shape else "leave axis out"
            raise AxisError(f"axis {number} is out of bounds for the shape {shape}; {advice}")
        axes.append(number % len(shape))
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis is {axis!r}, which has a duplicate; name each axis once")
    return sorted(axes)


def _reduce_box(name: str, x: Field, axes: tuple[int, ...], dtype: DType) -> Array:
    """Reduce every cell along some axes, which the result keeps with a length of 1."""
    kernels = _kernels(name, dtype, x.cell)
    x = asfield(x, origin=0) if any(x.origin) else x
    shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
    out = np.empty((*shape, *x.cell), dtype)
    extents = tuple(x.shape[axis] for axis in axes)
    is_short = math.prod(extents) <= _FEW_CELLS and math.prod(x.shape) >= _MANY_CELLS
    kernels.along(x, out, axes, extents if is_short else (), None)
    return out


def _reduce_sparse(name: str, x: Field, axes: tuple[int, ...], dtype: DType) -> Array:
    """As `_reduce_box`, for the active cells only."""
    kernels = _kernels(name, dtype, x.cell)
    out = np.empty((*(1 if axis in axes else extent for axis, extent in enumerate(x.shape)), *x.cell), dtype)
    out[...] = x._background if name in ("min", "max") else kernels.start
    reduce_columns(kernels.operation, x, axes, out)
    return out


@kernel
def _has_cells(x: Any) -> Any:
    found = False
    for _ in x:
        found |= True
    return found


# On a GPU


class _Stage(NamedTuple):
    """One call of `kernel(x, out, *arguments)`, whose `out` is the next one's `x`."""

    kernel: Callable[..., None]
    out: View
    arguments: tuple[Any, ...]


def _reduce_on_gpu(name: str, x: Field, axes: Shape, dtype: DType, keepdims: bool) -> Field:
    """The result stays on the GPU."""
    shape, cell = x.shape, x.cell
    fastest = next((digit.axis for digit in x._type.block.digits if digit.axis < x.ndim), 0)
    stages, result = _stages(x._store.gpu, name, shape, cell, fastest, axes, dtype, keepdims)
    x = asfield(x, origin=0) if any(x.origin) else x
    for stage, view, arguments in stages:
        stage(x, out := view.new(), *arguments)
        x = asfield(out, cell=len(cell)) if cell else out
    return asfield(result.of(x), cell=len(cell)) if cell else result.of(x)


@lru_cache(maxsize=512)
def _stages(
    gpu: Gpu, name: str, shape: Shape, cell: Shape, fastest: int, axes: Shape, dtype: DType, keepdims: bool
) -> tuple[list[_Stage], View]:
    """The stages, and the result as a view of what the last one gives."""
    kernels, stages = _kernels(name, dtype, cell), list[_Stage]()
    ends = tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))

    def subtrees(axes: Shape) -> None:
        """Add a stage that reduces runs of the first of these axes, and all of the others, if that is worth it."""
        nonlocal kernels, shape, fastest
        if run := _subtree_length(shape, fastest, axes):
            shape = tuple(-(-n // run) if axis == axes[0] else 1 if axis in axes else n for axis, n in enumerate(shape))
            stages.append(_Stage(kernels.along, View(gpu, kernels.start.dtype, 0, shape + cell), (axes, (), run)))
            kernels = _kernels(name, kernels.start.dtype, cell)
            fastest = builtins.max((axis for axis, extent in enumerate(shape) if extent > 1), default=len(shape) - 1)

    if fastest in axes[:-1]:
        subtrees(axes[-1:])  # the first axis to be reduced is not the contiguous one, which the threads then take
    if len(axes) == len(shape):
        stages.append(_Stage(kernels.into, View(gpu, dtype, 0, cell), ()))
    else:
        subtrees(axes)
        stages.append(_Stage(kernels.along, View(gpu, dtype, 0, ends + cell), (axes, (), None)))
    kept = ends if keepdims else tuple(extent for axis, extent in enumerate(ends) if axis not in axes)
    return stages, View(gpu, dtype, 0, kept + cell)


def _subtree_length(shape: Shape, fastest: int, axes: Sequence[int]) -> int | None:
    """Few results leave most of a GPU idle, so their first axis is cut into subtrees of this many cells."""
    if not axes or not (cells := math.prod(shape)):
        return None
    length, others = shape[axes[0]], math.prod(shape[axis] for axis in axes[1:])
    wanted, least = (_GPU_BLOCKS, _BLOCK_CELLS) if fastest in axes else (_GPU_THREADS, _THREAD_CELLS)
    run = 1 << (builtins.max(cells // wanted // others, least // others, 1) - 1).bit_length()
    return run if 4 * run <= length else None
