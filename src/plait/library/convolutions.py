"""`conv`: a matrix product whose rows are the result's pixels, and whose k runs over the taps and channels."""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from math import prod
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from plait import vector
from plait.algorithms.blocking import (
    Room,
    Tiling,
    has_chains,
    multiply,
    narrowed,
    store_in_panel,
    tiling_of,
    widened,
)
from plait.algorithms.indices import unravel
from plait.library.copies import plain_copy
from plait.library.operands import Operand, gpu_of, product_dtype, source
from plait.library.results import assign, produce, produce_on_gpu
from plait.ops import Shape
from plait.runtime import Const, grid, kernel
from plait.runtime.targets import registers
from plait.storage import SHORT, Field, asfield
from plait.vector._products import CHAIN

Option: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

_FEW = 4
"""A pixel's channels must fill so many registers to be worth a loop of their own."""
_LARGEST_OPTION = 2**31 - 1


def conv(x: Any, w: Any, out: Any = None, *, stride: Option = 1, padding: Option = 0, dilation: Option = 1) -> Any:
    """The cross-correlation of `x` (n,[d,]h,w,c) with the filters `w` (k,[t,]r,s,c), of shape (n,[z,]p,q,k).

    Those are coordinates: the operands may have any layout. An option is one integer, or one for each spatial axis,
    and the padding is zeros. Each element has the order of a product of matrices, with ([t,] r, s, c) in row-major
    order as its k.
    """
    x, w = source(x), source(w)
    gpu = gpu_of(x=x, w=w)
    x, w = _tensor(x), _tensor(w)
    if x.ndim not in (4, 5) or w.ndim != x.ndim:
        raise ValueError(
            f"cannot convolve `x` of shape {x.shape} with `w` of shape {w.shape}; "
            "give (n,h,w,c) and (k,r,s,c), or (n,d,h,w,c) and (k,t,r,s,c)"
        )
    rank = x.ndim - 2
    options = _each("stride", stride, rank, 1), _each("padding", padding, rank, 0), _each("dilation", dilation, rank, 1)
    shape, dtype = _result_shape(x.shape, w.shape, *options), product_dtype(x.dtype, w.dtype)

    if gpu:
        new_axes = [(1,) if rank == 2 else ()] * 3
        return produce_on_gpu(
            partial(_by_definition, options, tiling_of(dtype, registers())),
            {"x": x, "w": w},
            shape,
            dtype,
            out,
            new_axes,
        )

    def compute(x: Operand, w: Operand, y: Operand) -> None:
        if not x.shape[-1]:
            assign(np.broadcast_to(np.zeros((), dtype), shape), y)
            return
        tiling = tiling_of(dtype, registers())
        if max(shape[-1], x.shape[-1]) <= SHORT and not any(isinstance(operand, Field) for operand in (x, w, y)):
            _with_three_axes(x, w, y, *options, tiling)
            return
        _by_blocks(*_with_long_taps(x, w, *options), y, tiling)

    return produce(compute, x, w, shape, dtype, out)


def _tensor(x: Operand) -> Operand:
    return plain_copy(x) if isinstance(x, Field) and x.cell else x


def _each(name: str, option: Any, rank: int, least: int) -> Shape:
    """An option's value on each spatial axis."""
    try:
        values = tuple(map(operator.index, option)) if np.iterable(option) else (operator.index(option),) * rank
    except TypeError:
        raise TypeError(f"{name} is {option!r}; give an integer, or one for each spatial axis") from None
    if len(values) != rank:
        raise ValueError(f"{name} is {option!r}, but `x` has {rank} spatial axes; give one integer, or {rank}")
    if not all(least <= value <= _LARGEST_OPTION for value in values):
        raise ValueError(f"{name} is {option!r}; it must be from {least} to {_LARGEST_OPTION}")
    return values


@lru_cache(maxsize=512)
def _result_shape(x: Shape, w: Shape, stride: Shape, padding: Shape, dilation: Shape) -> Shape:
    refusal = f"cannot convolve `x` of shape {x} with `w` of shape {w}"
    if x[-1] != w[-1]:
        raise ValueError(f"{refusal}: their last axes, the channels, differ")
    if not all(w[1:-1]):
        raise ValueError(f"{refusal}: the filter has no taps")
    padded = tuple(extent + 2 * pad for extent, pad in zip(x[1:-1], padding, strict=True))
    reach = tuple((taps - 1) * step + 1 for taps, step in zip(w[1:-1], dilation, strict=True))
    if any(map(operator.gt, reach, padded)):
        raise ValueError(f"{refusal}: the filter spans {reach}, but the padded input only {padded}")
    return x[0], *((room - span) // step + 1 for room, span, step in zip(padded, reach, stride, strict=True)), w[0]


def _with_long_taps(x: Any, w: Any, stride: Shape, padding: Shape, dilation: Shape) -> tuple[Any, ...]:
    """Where the taps along the last spatial axis lie end to end, make them one tap of more channels."""
    channels = x.shape[-1]
    is_packed = all(isinstance(a, np.ndarray) and a.strides[-2] == channels * a.strides[-1] for a in (x, w))
    if not is_packed or dilation[-1] > 1:
        return x, w, stride, padding, dilation
    x, w = (a.reshape(*a.shape[:-2], a.shape[-2] * channels) for a in (x, w))
    return x, w, (*stride[:-1], stride[-1] * channels), (*padding[:-1], padding[-1] * channels), dilation[:-1]


def _with_three_axes(x: Any, w: Any, y: Any, stride: Shape, padding: Shape, dilation: Shape, tiling: Tiling) -> None:
    if x.ndim == 4:
        x, w, y = x[:, None], w[:, None], y[:, None]
    _by_definition((stride, padding, dilation), tiling, x, w, y)


def _by_definition(options: Sequence[Shape], tiling: Tiling, x: Any, w: Any, y: Any) -> None:
    """The operands have three spatial axes, of which the options may leave out the first."""
    stride, padding, dilation = ((*[none] * (3 - len(own)), *own) for own, none in zip(options, (1, 0, 1), strict=True))
    is_long = has_chains(tiling, prod(w.shape[1:]))
    _by_elements(asfield(x, boundary="constant"), w, y, stride, padding, dilation, tiling, is_long)


@kernel
def _by_elements(
    x: Any,
    w: Any,
    y: Any,
    stride: Const[Shape],
    padding: Shape,
    dilation: Shape,
    tiling: Const[Tiling],
    is_long: Const[bool],
) -> None:
    """The definition. With few filters its lanes run over the pixels."""
    for n, z, p, q, k in y:
        chain, corner = np.zeros((), tiling.wide), np.array([z, p, q]) * stride - padding
        total, steps = -chain, 0
        for t in range(w.shape[1]):
            for r in range(w.shape[2]):
                for s in range(w.shape[3]):
                    for c in range(w.shape[4]):
                        if is_long:
                            if steps == CHAIN:
                                total, chain, steps = total + chain, np.zeros((), tiling.wide), 0
                            steps += 1
                        left, right = x[n, corner + np.array([t, r, s]) * dilation, c], w[k, t, r, s, c]
                        chain = vector.outerproduct(
                            widened(left, tiling), widened(right, tiling), chain, kind=tiling.kind
                        )
        y[n, z, p, q, k] = narrowed(total + chain if is_long else chain, tiling, y.dtype)


def _each_run(shape: Any, first: Any, count: Any, visit: Callable[[Any, Any, Any], None]) -> None:
    """Cut some consecutive pixels into runs along the last axis. `visit` gets a run's place, length and first pixel."""
    place = 0
    while place < count:
        pixel = unravel(first + place, shape)
        length = min(count - place, shape[-1] - pixel[-1])
        visit(place, length, pixel)
        place += length


def _each_register(pixels: Any, channels: Any, lanes: int, move: Callable[[Any, Any], None]) -> None:
    if channels < _FEW * lanes:
        for c in range(0, channels, lanes):
            for q in range(pixels):
                move(q, c)
    else:
        for q in range(pixels):
            for c in grid(range(0, channels, lanes)):
                move(q, c)


@kernel
def _by_blocks(
    x: Any,
    w: Any,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    y: Any,
    tiling: Const[Tiling],
) -> None:
    """An implicit GEMM: the matrix of pixels and taps is packed from `x` one strip at a time.

    If `x` has fewer axes than `y`, the last stride and padding are along its channels. Tiles are packed whole and with
    k ascending, so what one writes past its tap's channels the next tap overwrites.
    """
    channels, side, spatial = w.shape[-1], tiling.lanes, x.ndim - 2

    def taps_of(first: Any, depth: Any) -> range:
        return range(first // channels, (first + depth - 1) // channels + 1)

    def channels_of(tap: Any, first: Any, depth: Any) -> tuple[Any, Any, Any]:
        """The first of a tap's channels in a stretch of k, their number, and where in the stretch they lie."""
        low, high = max(first - tap * channels, 0), min(first + depth - tap * channels, channels)
        return low, high - low, tap * channels + low - first

    def pack_left(room: Room, batch: Any, top: Any, rows: Any, first: Any, depth: Any) -> None:
        def pack_tap(i: Any, length: Any, pixel: Any, tap: Any) -> None:
            corner, (low, count, k) = np.array(pixel[1:]) * stride - padding, channels_of(tap, first, depth)
            at = corner[:spatial] + np.array(unravel(tap, w.shape[1:-1])) * dilation

            def move(q: Any, c: Any) -> None:
                if x.ndim < y.ndim:
                    place = *at, corner[-1] + q * stride[-1] + low + c
                else:
                    place = *at[:-1], at[-1] + q * stride[-1], low + c
                values = vector.load(x, (pixel[0], *place), side, fill=0)
                room.strip[i + q, k + c : k + c + side] = widened(values, tiling)

            _each_register(length, count, side, move)

        def pack_run(i: Any, length: Any, pixel: Any) -> None:
            for tap in taps_of(first, depth):
                pack_tap(i, length, pixel, tap)

        _each_run(y.shape[:-1], top, rows, pack_run)

    def pack_right(room: Room, batch: Any, first: Any, depth: Any, left: Any, columns: Any) -> None:
        for tap in taps_of(first, depth):
            low, count, k = channels_of(tap, first, depth)
            at = unravel(tap, w.shape[1:-1])
            for j, c in grid(range(0, columns, side), range(0, count, side)):
                tile = vector.load(w, (left + j, *at, low + c), (side, *[1] * spatial, side), fill=0)
                store_in_panel(tiling, room, k + c, j, widened(tile.reshape(side, side).T, tiling))

    def put(room: Room, batch: Any, row: Any, top: Any, rows: Any, left: Any, columns: Any) -> None:
        def put_run(i: Any, length: Any, pixel: Any) -> None:
            def move(q: Any, j: Any) -> None:
                sums = vector.load(room.sums, (row + i + q, j), side)
                vector.store(y, (*pixel[:-1], pixel[-1] + q, left + j), narrowed(sums, tiling, y.dtype))

            _each_register(length, columns, side, move)

        _each_run(y.shape[:-1], top, rows, put_run)

    size = 1, prod(y.shape[:-1]), y.shape[-1], prod(w.shape[1:])
    multiply(tiling, size, pack_left, pack_right, put)
