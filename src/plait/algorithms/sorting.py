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


def partition(a: Any, kth: Any, axis: Any = -1) -> Any:
    """NumPy leaves the order on each side of `kth` open. Here it is sorted."""
    _check_ranks(a, kth, axis)
    return sort(a, axis)


def argpartition(a: Any, kth: Any, axis: Any = -1) -> Any:
    _check_ranks(a, kth, axis)
    return argsort(a, axis)


def _check_ranks(a: Any, kth: Any, axis: Any) -> None:
    length = a.size if axis is None else a.shape[axis]
    if a.size and np.any((np.asarray(kth) < -length) | (np.asarray(kth) >= length)):
        raise ValueError("kth is out of bounds")


def lexsort(keys: Any) -> Any:
    order = np.arange(len(keys[0]))
    for key in keys[:]:
        if np.shape(key) != order.shape:
            raise ValueError("in a kernel, the keys of lexsort have one axis and one length")
        order = np.take(order, argsort(np.take(key, order)))
    return order


def is_before(x: Any, y: Any) -> Any:
    return x < y or (y != y and x == x)


def _search(a: Any, value: Any, side: str) -> Any:
    low, high = 0, len(a)
    while low < high:
        middle = (low + high) // 2
        if is_before(a[middle], value) if side == "left" else not is_before(value, a[middle]):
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
