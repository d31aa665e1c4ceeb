"""Functions of samples along an axis: padding, convolution, integrals and polynomials."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from plait._language import grid, new_array, prange
from plait.algorithms.indices import along, unravel


def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    if mode not in ("constant", "edge", "wrap", "reflect") or np.ndim(constant_values):
        raise ValueError('in a kernel, pad takes one constant, or the mode "edge", "wrap" or "reflect"')
    widths = np.array(pad_width) + np.zeros((array.ndim, 2), np.int64)
    if widths.shape != (array.ndim, 2) or np.any(widths < 0):
        raise ValueError("pad takes two widths for each axis, and none that is negative")
    axes = [(widths[k, 0], extent, widths[k, 1]) for k, extent in enumerate(array.shape)]
    if mode != "constant":
        sources = [_sources(np.arange(-before, extent + after), extent, mode) for before, extent, after in axes]
        return array[tuple([each[(..., *[None] * (array.ndim - 1 - k))] for k, each in enumerate(sources)])]
    result = new_array([sum(axis) for axis in axes], array.dtype)
    result[...] = constant_values
    result[tuple([slice(before, before + extent) for before, extent, _ in axes])] = array
    return result


def _sources(positions: Any, extent: Any, mode: str) -> Any:
    if extent == 0:
        raise ValueError("an empty axis can be padded only with a constant")
    if mode == "reflect":
        return extent - 1 - np.abs(positions % max(2 * extent - 2, 1) - (extent - 1))
    return positions % extent if mode == "wrap" else np.clip(positions, 0, extent - 1)


def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    first, second = np.ascontiguousarray(a), np.ascontiguousarray(v)
    if mode not in ("full", "same", "valid") or first.ndim != 1 or second.ndim != 1 or 0 in (len(a), len(v)):
        raise ValueError('convolve takes two arrays of one axis that are not empty, and "full", "same" or "valid"')
    dtype = np.result_type(first, second)
    long, short = first.astype(dtype, copy=False), second.astype(dtype, copy=False)
    if len(long) < len(short):
        long, short = short, long
    reach = len(short) - 1
    margins = (reach, reach) if mode == "full" else (0, 0) if mode == "valid" else (reach - reach // 2, reach // 2)
    before, inner = margins[0], len(long) - reach
    result = new_array(inner + sum(margins), dtype)
    weights = short[::-1].copy()
    for i in prange(inner):
        total = dtype.type(0)
        for k in range(len(weights)):
            total += long[i + k] * weights[k]
        result[before + i] = total
    for edge in prange(sum(margins)):  # padding with zeros would make NaN of an infinite weight
        start = (edge if edge < before else edge + inner) - before
        low, high = max(start, 0), min(start + len(weights), len(long))
        result[before + start] = long[low:high] @ weights[low - start : high - start]
    return result


def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    first, second = np.asarray(a), np.conj(np.asarray(v))
    if len(first) < len(second):  # NumPy centres it on the longer one
        return convolve(second, first[::-1], mode)[::-1].copy()
    return convolve(first, second[::-1], mode)


def conv(x: Any, w: Any, *, stride: Any = 1, padding: Any = 0, dilation: Any = 1) -> Any:
    """`pt.conv`, as the product of the filters with a row for each pixel of the result."""
    rank = x.ndim - 2
    if rank not in (2, 3) or w.ndim != x.ndim or x.shape[-1] != w.shape[-1]:
        raise ValueError("conv takes (n,h,w,c) and (k,r,s,c), or (n,d,h,w,c) and (k,t,r,s,c)")
    steps, pads, gaps = (np.array(each) + np.zeros(rank, np.int64) for each in (stride, padding, dilation))
    sides = [
        (x.shape[k + 1] + 2 * pads[k] - (w.shape[k + 1] - 1) * gaps[k] - 1) // max(steps[k], 1) + 1 for k in range(rank)
    ]
    if min(steps.min(), gaps.min(), pads.min() + 1, *sides, *w.shape[1:-1]) < 1:
        raise ValueError(
            "conv takes a stride and a dilation from 1, a padding from 0, and a filter that fits the input"
        )
    pixels, depth = math.prod(sides), math.prod(w.shape[1:])
    rows = new_array((len(x), pixels, math.prod(w.shape[1:-1]), w.shape[-1]), x.dtype)
    for n, pixel, tap in grid(rows.shape[:-1]):
        corner, offset = unravel(pixel, sides), unravel(tap, w.shape[1:-1])
        at = [corner[k] * steps[k] - pads[k] + offset[k] * gaps[k] for k in range(rank)]
        is_inside = all([0 <= at[k] < x.shape[k + 1] for k in range(rank)])  # noqa: C419
        for c in prange(x.shape[-1]):
            rows[n, pixel, tap, c] = x[(n, *at, c)] if is_inside else 0
    return (rows.reshape(len(x) * pixels, depth) @ w.reshape(len(w), depth).T).reshape(len(x), *sides, len(w))


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    pairs = y[along(axis, y.ndim, slice(1, None))] + y[along(axis, y.ndim, slice(None, -1))]
    if x is not None and x.ndim == 1:
        return np.sum(np.diff(x) * np.moveaxis(pairs, axis, -1) / 2.0, -1)
    return np.sum((dx if x is None else np.diff(x, axis=axis)) * pairs / 2.0, axis)


def gradient(f: Any, *varargs: Any, axis: Any = None) -> Any:
    axes = tuple(range(f.ndim)) if axis is None else normalize_axis_tuple(axis, f.ndim)
    steps = varargs if len(varargs) > 1 else (varargs[0] if varargs else 1.0,) * len(axes)
    slopes = [_slopes(f, number, step) for number, step in zip(axes, steps, strict=True)]
    return tuple(slopes) if slopes[1:] else slopes[0]


def _slopes(f: Any, axis: int, step: Any) -> Any:
    if np.ndim(step) or f.shape[axis] < 2:
        raise ValueError("in a kernel, gradient takes even spacings, and at least two samples")
    result = new_array(f.shape, np.float64 if f.dtype.kind in "biu" else f.dtype)
    values, slopes = np.moveaxis(f, axis, 0).astype(result.dtype, copy=False), np.moveaxis(result, axis, 0)
    slopes[1:-1] = (values[2:] - values[:-2]) / (2.0 * step)
    slopes[0], slopes[-1] = (values[1] - values[0]) / step, (values[-1] - values[-2]) / step
    return result


def unwrap(p: Any, *, axis: int = -1, period: Any = 2 * math.pi) -> Any:
    result = p.astype(np.result_type(p, period))
    if result.dtype.kind != "f":
        raise ValueError("in a kernel, unwrap takes a period that is a float")
    steps, half = np.diff(result, axis=axis), period / 2
    wrapped = (steps + half) % period - half
    jumps = np.where((wrapped == -half) & (steps > 0), half, wrapped) - steps
    result[along(axis, p.ndim, slice(1, None))] += np.cumsum(np.where(np.abs(steps) < half, 0, jumps), axis)
    return result


def _centred(M: Any) -> Any:
    """The points of a window, from -1 to 1."""
    return np.arange(1 - M, M, 2).astype(np.float64) / max(M - 1, 1)


def bartlett(M: Any) -> Any:
    return 1 - np.abs(_centred(M))


def hanning(M: Any) -> Any:
    return 0.5 + 0.5 * np.cos(math.pi * _centred(M))


def hamming(M: Any) -> Any:
    return 0.54 + 0.46 * np.cos(math.pi * _centred(M))


def blackman(M: Any) -> Any:
    return 0.42 + 0.5 * np.cos(math.pi * _centred(M)) + 0.08 * np.cos(2 * math.pi * _centred(M))


def logspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0) -> Any:
    return base ** np.linspace(start, stop, num, endpoint)


def polyval(p: Any, x: Any) -> Any:
    value = np.zeros_like(x, np.result_type(p, x))
    for coefficient in p[:]:
        value = value * x + coefficient
    return value
