"""`matmul`: NumPy's rules for its arguments, and a kernel for each shape of product."""

from collections.abc import Callable
from functools import lru_cache, partial
from math import prod
from typing import Any

import numpy as np

from plait import vector
from plait.algorithms import products
from plait.algorithms.blocking import Tiling, has_chains, narrowed, sum_of_chains, tiling_of, widened
from plait.algorithms.products import LITTLE, within
from plait.library import matvec
from plait.library.copies import plain_copy
from plait.library.operands import Operand, extents_of, gpu_of, product_dtype, source
from plait.library.results import Product, assign, produce, produce_on_gpu
from plait.ops import DType, Shape
from plait.runtime import Const, get_threads, grid, kernel
from plait.runtime.targets import registers
from plait.storage import SHORT, Field
from plait.vector._products import CHAIN, SHORT_DOT

_TINY = 256
"""Products of up to so many multiply-adds do not fill a tile."""
_CACHED = 256 << 10
"""A right operand of up to so many bytes is not worth packing."""
_FEW = 4
"""The rows of the smallest register tile."""
_ALIASED = 2048
"""Rows that lie a multiple of so many bytes apart compete for the same few places in the cache."""
_SWEEP, _STEPS = 16 << 10, 8
"""For `_by_sweeps`: the bytes of sums that fit the first-level cache, and the steps of k in one pass over them."""

_by_elements, _by_blocks = kernel(products.by_elements), kernel(products.by_blocks)


def matmul(a: Any, b: Any, out: Any = None) -> Any:
    """The matrix product, as `np.matmul`: batches broadcast, and a 1-D operand is a row or a column.

    With a 1-D operand of more than 16 elements, each element is the even-odd sum of its products. Otherwise k is cut
    into chains of 1,024 steps `acc = fma(a, b, acc)` from +0, whose sums are added in order. Floats are summed in at
    least float32. So the bits depend on neither layout, thread count nor CPU.
    """
    if type(a) is not np.ndarray or type(b) is not np.ndarray:
        a, b = source(a), source(b)
        if gpu_of(a=a, b=b):
            return _on_gpu(a, b, out)
        a, b = _matrices(a), _matrices(b)
    has_rows = type(b) is np.ndarray and b.strides[-1:] == (b.itemsize,)
    shape, dtype, compute = _plan(a.shape, b.shape, a.dtype, b.dtype, has_rows)
    return produce(compute, a, b, shape, dtype, out)


def _matrices(x: Operand) -> Operand:
    """A field that a kernel cannot index as matrices becomes an array."""
    return plain_copy(x) if isinstance(x, Field) and (x.cell or x.ndim < 2) else x


def _on_gpu(a: Operand, b: Operand, out: Any) -> Any:
    """A 1-D operand gets an axis of length 1, and so does the result."""
    left, right = extents_of(a), extents_of(b)
    shape, dtype = _result_shape(left, right), product_dtype(a.dtype, b.dtype)
    tiling, operands = tiling_of(dtype, registers()), {"a": a, "b": b}
    rows, columns, last = len(left) == 1, len(right) == 1, max(len(left), len(right), 2) - 1
    if _is_even_odd(left, right, dtype):
        compute, new = partial(_with_weights, matvec.by_definition, tiling), (0,) * (rows and columns)
        return produce_on_gpu(compute, operands, shape, dtype, out, (new, (), new))
    axes = (0,) * rows, (1,) * columns, (last - 1,) * rows + (last,) * columns
    return produce_on_gpu(
        partial(_by_elements, tiling, has_chains(tiling, left[-1])), operands, shape, dtype, out, axes
    )


def _is_even_odd(a: Shape, b: Shape, dtype: DType) -> bool:
    return min(len(a), len(b)) == 1 and a[-1] > SHORT_DOT and dtype != np.bool_


def _result_shape(a: Shape, b: Shape) -> Shape:
    refusal = f"cannot multiply `a` of shape {a} by `b` of shape {b}"
    if not a or not b:
        raise ValueError(f"{refusal}: each needs at least one axis; use * for a scalar")
    if a[-1] != b[-2:][0]:
        raise ValueError(f"{refusal}: the rows of `a` have {a[-1]} elements, and the columns of `b` {b[-2:][0]}")
    try:
        batch = np.broadcast_shapes(a[:-2], b[:-2])
    except ValueError:
        raise ValueError(f"{refusal}: their batches {a[:-2]} and {b[:-2]} do not broadcast") from None
    return batch + a[-2:-1] + b[1:][-1:]


@lru_cache(maxsize=512)
def _plan(a: Shape, b: Shape, a_dtype: DType, b_dtype: DType, has_rows: bool) -> tuple[Shape, DType, Product]:
    """The result's shape and dtype, and what computes it. `has_rows` says that those of `b` are contiguous."""
    shape, dtype = _result_shape(a, b), product_dtype(a_dtype, b_dtype)
    tiling, rows, depth, columns = tiling_of(dtype, registers()), prod(a[-2:-1]), a[-1], prod(b[1:][-1:])
    is_whole = rows >= _FEW and columns >= tiling.lanes and a_dtype == b_dtype == tiling.wide
    is_long = has_chains(tiling, depth)
    compute: Product
    if _is_even_odd(a, b, dtype):
        return shape, dtype, partial(_into_array, partial(_with_long_vector, tiling), dtype)
    if rows * columns * depth <= _TINY or rows == columns == 1 or max(depth, columns) <= SHORT:
        compute = partial(_by_elements, tiling, is_long)
    elif is_whole and has_rows and depth * columns * dtype.itemsize <= _CACHED:
        height, width = tiling.narrow if columns >= tiling.narrow[1] else (2 * _FEW, tiling.lanes)
        compute = partial(_by_tiles, tiling, is_long, (height if rows >= height else _FEW, width))
    elif rows == 1 or columns == 1:
        compute = partial(_with_tile, tiling, is_long, rows == 1)
    elif prod(shape) * depth <= LITTLE:
        compute = partial(_by_elements, tiling, is_long)
    else:
        compute = partial(_by_blocks, tiling)
    if min(len(a), len(b)) == 1:
        compute = partial(_into_array, partial(_with_short_vector, compute), dtype)
    return shape, dtype, compute


def _into_array(compute: Product, dtype: DType, a: Operand, b: Operand, c: Operand) -> None:
    """For a product that adds axes to its result, which only an array can have."""
    if isinstance(c, Field):
        assign(produce(compute, a, b, c.shape, dtype, None), c)
    else:
        compute(a, b, c)


def _with_short_vector(compute: Product, a: Any, b: Any, c: Any) -> None:
    """A 1-D operand, which is an array, gets an axis of length 1, and so does the result."""
    b, c = (b[:, None], c[..., None]) if b.ndim == 1 else (b, c)
    a, c = (a[None], c[..., None, :]) if a.ndim == 1 else (a, c)
    compute(a, b, c)


def _with_long_vector(tiling: Tiling, a: Any, b: Any, c: Any) -> None:
    """Of two 1-D operands, the first becomes a matrix of one row."""
    a, c = (a[None], c[None]) if a.ndim == b.ndim else (a, c)
    _with_weights(matvec.by_trees, tiling, a, b, c)


def _with_weights(compute: Callable[..., None], tiling: Tiling, a: Any, b: Any, c: Any) -> None:
    """Pass the operands as a matrix and a vector, whichever side the vector is on."""
    is_row = a.ndim == 1
    compute(tiling, is_row, b if is_row else a, a if is_row else b, c)


def _with_tile(tiling: Tiling, is_long: bool, is_row: bool, a: Operand, b: Operand, c: Operand) -> None:
    """A tile has several registers of sums, since each multiply-add waits for the last one of its chain."""
    matrix, axis, lanes = (b if is_row else a), (-1 if is_row else -2), tiling.lanes
    length, pitch = c.shape[axis], matrix.strides[axis] if isinstance(matrix, np.ndarray) else 0
    if pitch != matrix.dtype.itemsize:
        tile = 2 * lanes if pitch % _ALIASED and length > 4 * lanes else lanes, lanes
        _by_vector(tiling, is_long, is_row, tile, a, b, c)
    elif length * a.shape[-1] * pitch > _CACHED and length >= 64 * lanes and c.dtype == tiling.result == tiling.wide:
        share = -(-length // (2 * lanes * get_threads())) * 2 * lanes
        chains = np.empty(c.shape, c.dtype) if is_long else c
        _by_sweeps(tiling, is_long, is_row, min(share, _SWEEP // tiling.wide.itemsize), a, b, chains, c)
    else:
        tile = lanes * next(n for n in (8, 4, 2, 1) if n == 1 or length >= n * lanes), 1
        _by_vector(tiling, is_long, is_row, tile, a, b, c)


def _advance(tiling: Tiling, is_row: bool, a: Any, b: Any, batch: Any, at: Any, k: Any, steps: int, sums: Any) -> Any:
    """The sums from `at` on of a result that is a row or a column, after some steps from `k` on."""
    if is_row:
        weights = vector.load(a, (*within(a, batch), 0, k), steps)
        matrix = vector.load(b, (*within(b, batch), k, at), (steps, len(sums)), fill=0)
    else:
        weights = vector.load(b, (*within(b, batch), k, 0), (steps, 1))[:, 0]
        matrix = vector.load(a, (*within(a, batch), at, k), (len(sums), steps), fill=0).T
    return vector.contract(widened(weights, tiling), widened(matrix, tiling), sums, einsum="k,ki->i", kind=tiling.kind)


def _put(is_row: bool, c: Any, batch: Any, at: Any, values: Any) -> None:
    vector.store(c, (*batch, 0, at) if is_row else (*batch, at, 0), values if is_row else values[:, None])


def _get(is_row: bool, c: Any, batch: Any, at: Any, count: int) -> Any:
    place, shape = ((*batch, 0, at), (1, count)) if is_row else ((*batch, at, 0), (count, 1))
    return vector.load(c, place, shape, fill=0).reshape(count)


@kernel
def _by_vector(
    tiling: Const[Tiling], is_long: Const[bool], is_row: Const[bool], tile: Const[Shape], a: Any, b: Any, c: Any
) -> None:
    """The result is a row or a column. Each element of the matrix is used once, so nothing is packed."""
    length, stride = tile
    zeros = np.zeros(length, tiling.wide)

    def part(batch: Any, at: Any) -> Any:
        def chain(first: Any, count: Any) -> Any:
            sums = zeros
            for group in range(count // stride):
                sums = _advance(tiling, is_row, a, b, batch, at, first + group * stride, stride, sums)
            for k in range(first + count - count % stride, first + count):
                sums = _advance(tiling, is_row, a, b, batch, at, k, 1, sums)
            return sums

        return sum_of_chains(zeros, a.shape[-1], is_long, chain)

    for p in grid(*c.shape[:-2], 1, range(0, c.shape[-1 if is_row else -2], length)):
        *batch, _, at = p
        _put(is_row, c, batch, at, narrowed(part(batch, at), tiling, c.dtype))


@kernel
def _by_sweeps(
    tiling: Const[Tiling], is_long: Const[bool], is_row: Const[bool], width: int, a: Any, b: Any, chains: Any, c: Any
) -> None:
    """The same with the sums in memory, so that a matrix that lies along them is read in long stretches.

    `chains` holds those of the open chain. If there is only one, it is `c` itself.
    """
    length, depth, lanes = c.shape[-1 if is_row else -2], a.shape[-1], 2 * tiling.lanes

    def sweep(batch: Any, first: Any, k: Any, steps: int) -> None:
        places = grid(range(first, min(first + width, length), lanes))
        for at in places:
            sums = _get(is_row, chains, batch, at, lanes) if (k % CHAIN if is_long else k) else np.zeros(lanes, c.dtype)
            _put(is_row, chains, batch, at, _advance(tiling, is_row, a, b, batch, at, k, steps, sums))
        if is_long and ((k + steps) % CHAIN == 0 or k + steps == depth):
            for at in places:
                sums = _get(is_row, chains, batch, at, lanes)
                _put(is_row, c, batch, at, _get(is_row, c, batch, at, lanes) + sums if k >= CHAIN else sums)

    for p in grid(*c.shape[:-2], 1, range(0, length, width)):
        *batch, _, first = p
        for group in range(depth // _STEPS):
            sweep(batch, first, group * _STEPS, _STEPS)
        for k in range(depth - depth % _STEPS, depth):
            sweep(batch, first, k, 1)


@kernel
def _by_tiles(tiling: Const[Tiling], is_long: Const[bool], shape: Const[Shape], a: Any, b: Any, c: Any) -> None:
    """`b` fits the cache, so nothing is packed. A tile at a ragged edge is moved back to overlap the one before."""
    (height, width), (rows, columns), zeros = shape, c.shape[-2:], np.zeros(shape, tiling.wide)

    def tile(batch: Any, i: Any, j: Any) -> Any:
        def chain(first: Any, count: Any) -> Any:
            sums = zeros
            for k in range(first, first + count):
                left = vector.load(a, (*within(a, batch), i, k), (height, 1))[:, 0]
                sums = vector.outerproduct(left, vector.load(b, (*within(b, batch), k, j), width), sums)
            return sums

        return sum_of_chains(zeros, a.shape[-1], is_long, chain)

    for part in range(4):
        downward, across = _starts(rows, height, part // 2), _starts(columns, width, part % 2)
        for p in grid(*c.shape[:-2], downward, across):
            *batch, i, j = p
            vector.store(c, (*batch, i, j), tile(batch, i, j).astype(c.dtype))


def _starts(extent: Any, size: int, is_edge: Any) -> range:
    """Where the whole tiles along an axis start or, for the edge, the one tile that covers the remainder."""
    return range(extent - size if is_edge else 0, extent - size + (extent % size > 0 or not is_edge), size)
