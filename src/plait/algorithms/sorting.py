"""Sort, and search what is sorted. All sorts are stable, and put NaN last."""

from collections.abc import Callable
from typing import Any

import numpy as np

from plait._language import detach, is_differentiated, new_array, prange
from plait.algorithms.indices import unravel
from plait.algorithms.radix import sort_line, sort_line_in_place


def _each_line(axis: Any, visit: Callable[..., None], *arrays: Any) -> None:
    """Call `visit` with a line of each array, which have one shape."""
    lines = [np.moveaxis(array, axis, -1) for array in arrays]
    shape = lines[0].shape
    if len(shape) == 1:
        visit(*lines)
    else:
        for number in prange(lines[0].size // max(shape[-1], 1)):
            visit(*[each[unravel(number, shape[:-1])] for each in lines])


def sort_in_place(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    if _has_derivative(a):
        a[...] = sort(a, axis)
    else:
        _each_line(axis, lambda line: sort_line_in_place((line,)), a)


def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    numbers, axis = (a.ravel(), -1) if axis is None else (a, axis)
    if _has_derivative(a):  # only a gather has to be reversed
        return np.take_along_axis(numbers, argsort(detach(numbers), axis), axis)
    result = new_array(numbers.shape, a.dtype)
    _each_line(axis, lambda source, target: sort_line((source,), (target,)), numbers, result)
    return result


def _has_derivative(a: Any) -> bool:
    return is_differentiated() and a.dtype.kind in "fV"


def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    numbers, axis = (a.ravel(), -1) if axis is None else (a, axis)
    order, places = new_array(numbers.shape, np.int64), new_array(numbers.shape[axis], np.int64)
    places[:] = np.arange(len(places))

    def order_line(source: Any, target: Any) -> None:
        sort_line((source, places), (new_array(len(source), a.dtype), target))

    _each_line(axis, order_line, numbers, order)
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
    return _mapped(lambda value: _search(a, value, side), v, np.int64)


def _mapped(function: Callable[[Any], Any], given: Any, dtype: Any) -> Any:
    """A function of one number, for a number or for each element of an array."""
    if np.ndim(given) == 0:
        return function(given)
    values = np.asarray(given).ravel()
    results = new_array(len(values), dtype)
    for i in prange(len(values)):
        results[i] = function(values[i])
    return results.reshape(np.shape(given))


def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    if np.any(bins[1:] < bins[:-1]):
        raise ValueError("in a kernel, the bins of digitize must increase")
    return searchsorted(bins, x, "left" if right else "right")


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    if np.ndim(xp) != 1 or len(xp) != len(fp) or len(xp) == 0:
        raise ValueError("interp takes as many values as points, and at least one")
    first, last = np.float64(fp[0] if left is None else left), np.float64(fp[-1] if right is None else right)

    def at(x: Any) -> Any:
        below = max(_search(xp, x, "right") - 1, 0)
        above = min(below + 1, len(xp) - 1)
        start, low = np.float64(xp[below]), np.float64(fp[below])
        line = (fp[above] - low) / (xp[above] - start) * (x - start) + low
        inside = np.where((x == start) & (line != low) | (above == below), low, line)
        return np.where(x < xp[0], first, np.where(x > xp[-1], last, np.where(x != x, np.nan, inside)))

    return _mapped(at, x, np.float64)
