"""What is made of NumPy's plain reductions: moments, norms, counts, and the reductions that skip NaN."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from plait._language import new_array, prange
from plait.algorithms.indices import ceiling
from plait.algorithms.sorting import searchsorted
from plait.prelude.arithmetic import length


def _count(a: Any, axis: Any) -> Any:
    return a.size if axis is None else math.prod([a.shape[k] for k in normalize_axis_tuple(axis, a.ndim)])


def _squared(a: Any) -> Any:
    return a.real * a.real + a.imag * a.imag if a.dtype.kind == "c" else a * a


def _float_type(dtype: Any) -> Any:
    return np.dtype(np.float64) if dtype.kind in "biu" else dtype


def _as_floats(a: Any) -> Any:
    return a.astype(np.float64) if a.dtype.kind in "biu" else a


def var(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    values = _as_floats(a) if dtype is None else a.astype(dtype)
    squares = _squared(values - np.mean(values, axis, keepdims=True))
    return np.sum(squares, axis, keepdims=keepdims) / max(_count(a, axis) - ddof, 0)


def std(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    return length(var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


def average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return np.mean(a, axis)
    lined = weights if weights.ndim == a.ndim else np.moveaxis(weights[(..., *[None] * (a.ndim - 1))], 0, axis)
    total = np.sum(_as_floats(lined), axis)
    if np.any(total == 0):
        raise ZeroDivisionError("the weights sum to zero")
    return np.sum(_as_floats(a) * _as_floats(lined), axis) / total


def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


def count_nonzero(a: Any, axis: Any = None) -> Any:
    return np.sum(a != 0, axis)


def contains(a: Any, item: Any) -> Any:
    return np.any(a == item)


def array_equal(a1: Any, a2: Any) -> Any:
    return np.shape(a1) == np.shape(a2) and bool(np.all(a1 == a2))


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    return bool(np.all(np.isclose(a, b, rtol, atol)))


def nansum(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(np.where(a == a, a, 0), axis, keepdims=keepdims)


def nanmean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return nansum(a, axis, keepdims=keepdims) / np.sum(a == a, axis, keepdims=keepdims)


def nanvar(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    squares, count = _squared(a - nanmean(a, axis, keepdims=True)), np.sum(a == a, axis, keepdims=keepdims) - ddof
    return np.where(count > 0, np.sum(np.where(a == a, squares, 0), axis, keepdims=keepdims) / count, np.nan)


def nanstd(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    return length(nanvar(a, axis, ddof=ddof, keepdims=keepdims))


def nanmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    if a.dtype.kind in "biu":
        return np.max(a, axis, keepdims=keepdims)
    most = np.max(np.where(a == a, a, -np.inf), axis, keepdims=keepdims)
    return np.where(np.any(a == a, axis, keepdims=keepdims), most, np.nan)


def nanmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.min(a, axis, keepdims=keepdims) if a.dtype.kind in "biu" else -nanmax(-a, axis, keepdims=keepdims)


def nanprod(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.prod(np.where(a == a, a, 1), axis, keepdims=keepdims)


def nancumsum(a: Any, axis: Any = None) -> Any:
    return np.cumsum(np.where(a == a, a, 0), axis)


def nancumprod(a: Any, axis: Any = None) -> Any:
    return np.cumprod(np.where(a == a, a, 1), axis)


def nanargmax(a: Any, axis: Any = None) -> Any:
    return np.argmax(_without_nan(a, axis, -np.inf), axis)


def nanargmin(a: Any, axis: Any = None) -> Any:
    return np.argmin(_without_nan(a, axis, np.inf), axis)


def _without_nan(a: Any, axis: Any, worst: float) -> Any:
    if a.dtype.kind in "biu":
        return a
    if np.any(np.all(a != a, axis)):
        raise ValueError("All-NaN slice encountered")
    return np.where(a == a, a, worst)


def trace(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return np.sum(np.diagonal(a, offset, axis1, axis2), -1)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    values = _as_floats(x)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if len(axes) == 1 and ord in (None, 2) and x.dtype.kind != "c":
        lengths = length(np.vecdot(values, values, axis=axes[0]))  # type: ignore[call-overload]
        return np.expand_dims(lengths, axes) if keepdims else lengths
    if (ord is None and (axis is None or len(axes) <= 2)) or (len(axes), ord) in ((1, 2), (2, "fro")):
        return length(np.sum(_squared(values), axes, keepdims=keepdims))
    sizes = np.abs(values)
    if len(axes) == 2 and ord in (1, -1, np.inf, -np.inf):
        sums = np.sum(sizes, axes[0] if abs(ord) == 1 else axes[1], keepdims=True)
        return np.max(sums, axes, keepdims=keepdims) if ord > 0 else np.min(sums, axes, keepdims=keepdims)
    if len(axes) != 1 or isinstance(ord, str):
        raise ValueError("this norm is not one of a vector, or needs the singular values of a large matrix")
    if ord in (np.inf, -np.inf):
        return np.max(sizes, axes, keepdims=keepdims) if ord > 0 else np.min(sizes, axes, keepdims=keepdims)
    if ord in (0, 1):
        return np.sum(sizes if ord else (sizes != 0).astype(sizes.dtype), axes, keepdims=keepdims)
    return np.sum(sizes**ord, axes, keepdims=keepdims) ** (1 / ord)


def distance(p: Any, q: Any, /) -> Any:
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    return float(norm(np.asarray(p, np.float64) - np.asarray(q, np.float64)))


def _gram(rows: Any) -> Any:
    """`rows @ rows.T.conj()`, in bands. What lies below a band is the mirror of what lies beside it."""
    result, height = new_array((len(rows), len(rows)), rows.dtype), max(ceiling(len(rows), 4), 256)
    for top in range(0, len(rows), height):
        bottom = min(top + height, len(rows))
        result[top:bottom, top:] = band = rows[top:bottom] @ rows[top:].T.conj()
        result[bottom:, top:bottom] = band[:, bottom - top :].T.conj()
    return result


def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Any:
    rows = m[None] if m.ndim == 1 else m if rowvar else m.T
    if y is not None:
        rows = np.concatenate((rows, y[None] if y.ndim == 1 else y if rowvar else y.T))
    values = rows.astype(np.result_type(rows, np.float64))
    centred = values - np.mean(values, axis=1, keepdims=True)
    result = _gram(centred)
    result /= max(rows.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    return result[0, 0] if m.ndim == 1 and y is None else result


def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariances = cov(x, y, rowvar)
    deviations = np.sqrt(np.diag(covariances))
    return np.clip(covariances / deviations[:, None] / deviations, -1, 1)


def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    if x.ndim != 1 or x.dtype.kind not in "biu":
        raise ValueError("bincount takes an array of integers with one axis")
    if minlength < 0 or (len(x) > 0 and np.min(x) < 0):
        raise ValueError("bincount takes no negative numbers")
    if weights is not None and weights.shape != x.shape:
        raise ValueError("the weights and the list do not have the same length")
    bins = max(int(np.max(x)) + 1 if len(x) else 0, minlength)
    counts = new_array(bins, np.int64 if weights is None else np.float64)
    counts[:] = 0
    for i in prange(len(x)):
        counts[np.int64(x[i])] += 1 if weights is None else weights[i]
    return counts


def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    values = a.ravel()
    if weights is not None and weights.shape != a.shape:
        raise ValueError("weights should have the same shape as a")
    edges = _even_edges(values, bins, range) if np.ndim(bins) == 0 else np.array(bins)
    if np.ndim(bins) and np.any(edges[1:] < edges[:-1]):
        raise ValueError("the bins must increase")
    terms, last = None if weights is None else weights.ravel(), len(edges) - 2
    counts = new_array(last + 1, np.int64 if weights is None else weights.dtype)
    counts[:] = 0
    low, high = edges[0], edges[-1]
    bin_of = _even_bin(edges) if np.ndim(bins) == 0 else lambda x: min(searchsorted(edges, x, "right") - 1, last)
    for i in prange(len(values)):
        if low <= values[i] <= high:
            counts[bin_of(values[i])] += 1 if terms is None else terms[i]
    return (counts / np.diff(edges).astype(np.float64) / counts.sum() if density else counts), edges


def _even_bin(edges: Any) -> Any:
    """The function that gives a value's bin. Only near an edge can rounding move its estimate, and then by one."""
    low, high, bins, limits = np.float64(edges[0]), np.float64(edges[-1]), len(edges) - 1, np.finfo(edges.dtype)
    doubt = 16 * (limits.eps * max(-low, high) + limits.tiny) / (high - low) * bins

    def bin_of(x: Any) -> Any:
        estimate = (np.float64(x) - low) / (high - low) * bins
        k: Any = min(np.int64(estimate), bins - 1)
        if not doubt < estimate - k < 1 - doubt:
            k = k - 1 if x < edges[k] else k + 1 if k < bins - 1 and x >= edges[k + 1] else k
        return k

    return bin_of


def _even_edges(values: Any, bins: Any, span: Any) -> Any:
    if bins < 1:
        raise ValueError("the number of bins must be positive")
    if span is not None:
        first, last = span[0], span[1]
    elif len(values):
        first, last = np.min(values), np.max(values)
    else:
        first, last = values.dtype.type(0), values.dtype.type(1)
    real = _float_type(np.result_type(first, last)).type  # NumPy spaces them in the precision of the ends
    low, high = real(first), real(last)
    if not (np.isfinite(low) and np.isfinite(high) and low <= high):
        raise ValueError(f"the range [{low}, {high}] of a histogram must be finite, and in order")
    margin = real(0.5 if low == high else 0.0)
    edges = new_array(bins + 1, _float_type(np.result_type(first, last, values)))
    edges[:] = np.linspace(low - margin, high + margin, bins + 1)
    if np.any(edges[1:] <= edges[:-1]):
        raise ValueError(f"the range of this histogram is too narrow for {bins} bins")
    return edges
