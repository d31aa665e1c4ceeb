"""Sort, and search what is sorted. All sorts are stable, and put NaN last."""

from typing import Any

import numpy as np

from plait._language import detach, is_differentiated, new_array, prange
from plait.algorithms.indices import unravel
from plait.algorithms.radix import sort_line


def _sort_lines(axis: Any, *arrays: Any) -> None:
    """In place, by the first array."""
    lines = [np.moveaxis(array, axis, -1) for array in arrays]
    shape = lines[0].shape
    if len(shape) == 1:
        sort_line(lines)
    else:
        for number in prange(lines[0].size // max(shape[-1], 1)):
            sort_line([each[unravel(number, shape[:-1])] for each in lines])


def _copy(a: Any) -> Any:
    copy = new_array(a.shape, a.dtype)
    copy[...] = a
    return copy


def sort_in_place(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    if is_differentiated() and a.dtype.kind in "fV":  # only a gather has to be reversed
        a[...] = np.take_along_axis(a, argsort(detach(a), axis), axis)
    else:
        _sort_lines(axis, a)


def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    result = _copy(a.ravel() if axis is None else a)
    sort_in_place(result, -1 if axis is None else axis)
    return result


def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    numbers, axis = (_copy(a.ravel()), -1) if axis is None else (_copy(a), axis)
    order = new_array(numbers.shape, np.int64)
    np.moveaxis(order, axis, -1)[...] = np.arange(numbers.shape[axis])
    _sort_lines(axis, numbers, order)
    return order


def _is_before(x: Any, y: Any) -> Any:
    return x < y or (y != y and x == x)


def _search(a: Any, value: Any, side: str) -> Any:
    low, high = 0, len(a)
    while low < high:
        middle = (low + high) // 2
        if _is_before(a[middle], value) if side == "left" else not _is_before(value, a[middle]):
            low = middle + 1
        else:
            high = middle
    return np.int64(low)


def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    if side not in ("left", "right") or a.ndim != 1:
        raise ValueError('searchsorted takes an array of one axis, and "left" or "right" as its side')
    if np.ndim(v) == 0:
        return _search(a, v, side)
    values = np.asarray(v).ravel()
    places = new_array(len(values), np.int64)
    for i in prange(len(values)):
        places[i] = _search(a, values[i], side)
    return places.reshape(np.shape(v))


def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    if np.any(bins[1:] < bins[:-1]):
        raise ValueError("in a kernel, the bins of digitize must increase")
    return searchsorted(bins, x, "left" if right else "right")


def unique(ar: Any) -> Any:
    ordered = sort(ar, None)
    is_first = new_array(len(ordered), np.bool_)
    for i in prange(len(ordered)):
        is_first[i] = i == 0 or _is_before(ordered[i - 1], ordered[i])
    return ordered[is_first]


def median(a: Any, axis: Any = None) -> Any:
    ordered = np.moveaxis(sort(a, axis), -1 if axis is None else axis, 0)
    if len(ordered) == 0:
        raise ValueError("an empty array has no median")
    middle = np.mean(ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1], axis=0)
    return np.where(ordered[-1] != ordered[-1], np.nan, middle)


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    if len(xp) != len(fp) or len(xp) == 0:
        raise ValueError("interp takes as many values as points, and at least one")
    below = np.minimum(np.maximum(searchsorted(xp, x, "right") - 1, 0), len(xp) - 1)
    above = np.minimum(below + 1, len(xp) - 1)
    start, low = np.float64(xp[below]), np.float64(fp[below])
    line = (fp[above] - low) / (xp[above] - start) * (x - start) + low
    inside = np.where((x == start) & (line != low) | (above == below), low, line)
    first, last = fp[0] if left is None else left, fp[-1] if right is None else right
    return np.where(
        x < xp[0], np.float64(first), np.where(x > xp[-1], np.float64(last), np.where(x != x, np.nan, inside))
    )


def quantile(a: Any, q: Any, axis: Any = None) -> Any:
    """By linear interpolation, from the nearer of the two neighbours."""
    ordered, fractions = np.moveaxis(sort(a, axis), -1 if axis is None else axis, 0), np.array(q, np.float64)
    if len(ordered) == 0 or not np.all((fractions >= 0) & (fractions <= 1)):
        raise ValueError("a quantile lies between 0 and 1, a percentile between 0 and 100, and an empty array has none")
    places = fractions * (len(ordered) - 1)
    below = np.ravel(np.minimum(places.astype(np.int64), len(ordered) - 1))
    low, high = np.take(ordered, below, 0), np.take(ordered, np.minimum(below + 1, len(ordered) - 1), 0)
    weights = (np.ravel(places) - below)[(..., *[None] * (ordered.ndim - 1))]
    between = np.where(weights < 0.5, low + (high - low) * weights, high - (high - low) * (1 - weights))
    dtype = a.dtype if a.dtype.kind == "f" and np.ndim(q) == 0 else np.float64
    values = np.where(ordered[-1] != ordered[-1], np.nan, between).astype(dtype)
    return values[0] if np.ndim(q) == 0 else values.reshape((*np.shape(q), *ordered.shape[1:]))


def percentile(a: Any, q: Any, axis: Any = None) -> Any:
    return quantile(a, np.array(q, np.float64) / 100, axis)


def isin(element: Any, test_elements: Any) -> Any:
    known = sort(np.asarray(test_elements), None)
    return (searchsorted(known, element) < searchsorted(known, element, "right")) & (element == element)
